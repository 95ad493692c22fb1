"""Turns plain NumPy code into a graph by running it on tracers."""

# Importing these fills the tables that a Tracer dispatches through.
from geruntime.tracing import (
    arrays,
    creation,
    indexing,
    patterns,
    products,
    python_numbers,
    reductions,
    ufuncs,
)

__all__ = ["arrays", "creation", "indexing", "patterns", "products", "python_numbers", "reductions", "ufuncs"]
