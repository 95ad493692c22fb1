"""From launches to a flat list of tasks on streams, and the loop that runs it."""
