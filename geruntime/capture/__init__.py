"""Runs a notebook cell with its array operations compiled, and its meaning unchanged.

The cell and the helpers that it calls are rewritten (`instrument`) to report each operation to an `Interpreter`.
Its `Scheduler` adds what it can to a graph (`Segment`) and answers with `Deferred` values. Before any other code
could tell the difference, the graph runs and real arrays take their place. A `Journal` undoes a cell that fails.
"""

from geruntime.capture.records import CellOptions, CellRun, Fallback, GraphRun
from geruntime.capture.running import run_cell

__all__ = ["CellOptions", "CellRun", "Fallback", "GraphRun", "run_cell"]
