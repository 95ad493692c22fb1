"""Text, HTML and SVG for tensors, graphs, plans and profiles. No script, no network, and no IPython."""
