"""Python's own functions of numbers. Each takes a trace and then traced numbers, each of which has one type."""

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from geruntime.core.dtypes import COMPLEX128, FLOAT64, INT64
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import lift
from geruntime.tracing.handlers import HANDLERS
from geruntime.tracing.promotion import convert, require_fitting, stored
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.staging.numbers import NUMBERS, PYTHON_NUMBERS, boolean, number, truth_of
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.tracer import Tracer

_OPS = {
    "sqrt": "sqrt", "cbrt": "cbrt", "exp": "exp", "exp2": "exp2", "expm1": "expm1", "log2": "log2", "log10": "log10",
    "log1p": "log1p", "sin": "sin", "cos": "cos", "tan": "tan", "asin": "arcsin", "acos": "arccos", "atan": "arctan",
    "atan2": "arctan2", "sinh": "sinh", "cosh": "cosh", "tanh": "tanh", "asinh": "arcsinh", "acosh": "arccosh",
    "atanh": "arctanh", "erf": "erf", "erfc": "erfc", "pow": "power", "fmod": "fmod", "fabs": "absolute",
    "copysign": "copysign",
}  # fmt: skip
_NEVER_RAISE = {"cbrt", "arctan", "arctan2", "tanh", "arcsinh", "erf", "erfc", "absolute", "copysign"}


def _real(trace: LoopTrace, x: Any) -> Node:
    node = lift(trace, x)
    if node.rank or node.dtype.kind == "c":
        trace.refuse("it takes one real number")
    return node


def _function(op: str, trace: LoopTrace, *values: Any) -> Tracer:
    result = trace.apply(op, *(trace.cast(_real(trace, x), FLOAT64) for x in values))
    if op not in _NEVER_RAISE:  # Python raises for most of these, and knows for which
        trace.leave_to_python(trace.negation(trace.apply("isfinite", result)))
    return python_number(trace, result)


def _of_complex(op: str, trace: LoopTrace, x: Any, /) -> Tracer:
    result = trace.apply(op, trace.cast(trace.reshape(lift(trace, x), ()), COMPLEX128))
    trace.leave_to_python(trace.negation(trace.apply("isfinite", result)))
    return python_number(trace, result)


def _log(trace: LoopTrace, x: Any, *base: Any) -> Any:
    return reduce(operator.truediv, (_function("log", trace, value) for value in (x, *base)))


def _hypot(trace: LoopTrace, first: Any, *others: Any) -> Any:
    return reduce(partial(_function, "hypot", trace), others, _function("absolute", trace, first))


def _test(op: str, trace: LoopTrace, x: Any, /) -> Any:
    return boolean(trace, trace.apply(op, trace.cast(_real(trace, x), FLOAT64)))


def _whole(op: str, trace: LoopTrace, x: Any, /) -> Tracer:
    node = _real(trace, x)
    node = trace.apply(op, node) if node.dtype.kind == "f" and op != "trunc" else node
    require_fitting(trace, node, INT64)
    return python_number(trace, trace.cast(node, INT64))


def _float(trace: LoopTrace, x: Any, /) -> Tracer:
    return python_number(trace, trace.cast(_real(trace, x), FLOAT64))


def _complex(trace: LoopTrace, real: Any, imag: Any = 0.0, /) -> Any:
    parts = [_function("add", trace, part, -0.0) for part in (real, imag)]
    return parts[0] + parts[1] * 1j


def _round(trace: LoopTrace, x: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole("rint", trace, x)
    if x.__class__ in PYTHON_NUMBERS:
        trace.refuse("Python rounds its floats in decimal; use np.round")
    return np.round(x, ndigits)


def _as_numpys(kind: Any, trace: LoopTrace, x: Any, /) -> Any:
    if lift(trace, x).rank:
        return HANDLERS[np.asarray](trace, x, kind)
    if NUMBERS[kind].kind in "iu" and lift(trace, x).dtype.kind == "f":
        require_fitting(
            trace, lift(trace, x), NUMBERS[kind]
        )  # NumPy raises for some types, and wraps for others
    return number(trace, convert(trace, x, NUMBERS[kind]), kind)


def item(trace: LoopTrace, x: Tracer) -> Tracer:
    """Return `x.item()`."""
    node = trace.reshape(x.node, ())
    kind = type(node.dtype.numpy.type(0).item())
    return number(trace, stored(trace, number(trace, node, node.dtype.numpy.type), NUMBERS[kind]), kind)


ARITHMETIC: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): partial(_function, op) for name, op in _OPS.items()},
    **{getattr(math, name): partial(_test, name) for name in ("isnan", "isinf", "isfinite")},
    **{getattr(math, name): partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    **{kind: partial(_as_numpys, kind) for kind in NUMBERS if kind not in PYTHON_NUMBERS},
    **{getattr(cmath, name): partial(_of_complex, name) for name in ("exp", "sqrt", "log", "sin", "cos")},
    math.log: _log,
    math.hypot: _hypot,
    math.radians: lambda trace, x, /: _float(trace, x) * (math.pi / 180),
    math.degrees: lambda trace, x, /: _float(trace, x) * (180 / math.pi),
    abs: lambda trace, x, /: abs(x),
    bool: lambda trace, x, /: boolean(trace, truth_of(trace, x)),
    int: partial(_whole, "trunc"),
    float: _float,
    complex: _complex,
    round: _round,
    divmod: lambda trace, a, b, /: divmod(a, b),
}
