"""Turns plain NumPy code into a graph by running it on tracers."""

# Importing these fills the tables that a Tracer dispatches through.
from geruntime.tracing import (  # noqa: F401
    arrays,
    assignment,
    complex_parts,
    creation,
    indexing,
    masked_reductions,
    patterns,
    products,
    python_numbers,
    reductions,
    selections,
    ufuncs,
)

# These build on the handlers of those.
from geruntime.tracing import (  # noqa: F401  # isort: skip
    arranging,
    choosing,
    compacting,
    counting,
    fourier,
    linear_algebra,
    ordering,
    polynomials,
    reduction_options,
    searching,
    statistics,
    ufunc_forms,
    windows,
)
