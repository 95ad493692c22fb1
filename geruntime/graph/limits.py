"""How large a graph may be. Each limit is far above any real model, and docs/limits.md gives them all.

They let a damaged or runaway graph be refused at once, before it takes all the memory or overflows an offset.
"""

from collections.abc import Sequence

from geruntime.core.errors import GeValueError

# Nodes of a graph, and of an ONNX model with its functions inlined.
MAX_NODES = 1_000_000
# NumPy calls and operators in one trace. Each takes tens of microseconds, so a runaway loop is refused in seconds.
MAX_CALLS = 250_000
# ONNX functions that call functions, and loops and branches within one another.
MAX_NESTING = 64
# Trips of an ONNX loop whose shapes change, each of which has nodes of its own, and tensors of a sequence taken apart.
MAX_UNROLLED = 10_000
# Axes of a value. Some of NumPy, which the reference engine runs on, stops here.
MAX_RANK = 32
# Elements of a value: far beyond any memory, and far enough below 2**63 that no byte offset wraps.
MAX_ELEMENTS = 2**44
# Elements that an import computes to find shapes, and that folding may make a constant grow to.
MAX_FOLDED_ELEMENTS = 2**26
# Divisions, maxima and broadcasts within one another in a dimension's formula.
MAX_FORMULA_DEPTH = 1000
# Factors in a dimension's formula once it is multiplied out. Each 64 bits of a coefficient count as one.
MAX_FORMULA_FACTORS = 10_000
# Streams that a plan is forced onto. Each keeps a clock for every other.
MAX_STREAMS = 256


class LimitError(GeValueError):
    """A graph is past one of the limits."""


class FormulaLimitError(LimitError):
    """A dimension's formula is past its limits. The same graph with fixed sizes would have none."""


def shape_violation(shape: Sequence[object]) -> str | None:
    """Return why no value can have `shape`, going by those of its sizes that are integers, or None."""
    if len(shape) > MAX_RANK:
        return f"a value has at most {MAX_RANK} axes, not {len(shape)}"
    elements = 1
    for size in shape:
        if isinstance(size, int) and size:  # an empty value's strides must not wrap either
            elements *= size
            if not 0 < elements <= MAX_ELEMENTS:
                return f"no array can have the shape {tuple(shape)}: it holds 0 to 2**44 elements"
    return None
