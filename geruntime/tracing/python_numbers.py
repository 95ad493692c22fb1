"""Traces Python's own operators on its numbers, such as dynamic sizes. They raise or grow where NumPy's do not."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product, starmap
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64, INT64
from geruntime.graph import dims
from geruntime.graph.bounds import bounds_of
from geruntime.graph.faults import USE_FLOATS, Fault
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.handlers import handles
from geruntime.tracing.offsets import SizingTrace
from geruntime.tracing.promotion import Operands
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import PYTHON_OPERATOR, Tracer
from geruntime.tracing.ufuncs import call_ufunc

# Any other operator takes True for 1.
_LOGICAL = {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_DIVIDING = {np.divide, np.floor_divide, np.remainder}
_GROWING = {
    np.add,
    np.subtract,
    np.multiply,
    np.negative,
    np.absolute,
    np.power,
    np.left_shift,
    np.floor_divide,
}
_SHIFTS = {np.left_shift, np.right_shift}
_MONOTONIC = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul}


@handles(PYTHON_OPERATOR)
def _python_operator(trace: Trace, ufunc: np.ufunc, *values: Any) -> Tracer:
    if ufunc not in _LOGICAL:
        values = tuple(_as_number(trace, value) for value in values)
    if ufunc is np.power and type(values[1]) is int and values[1] < 0:
        values = values[0], float(values[1])
    operands = Operands(trace, values).promoted()
    kind = operands[0].dtype.kind
    if kind == "i" and (ufunc is np.left_shift or (ufunc is np.power and isinstance(values[1], Tracer))):
        if not isinstance(trace, SizingTrace):  # only a loop can hand over to Python
            trace.refuse(f"Python's result may not be an int64 here; {USE_FLOATS}")
        if ufunc is np.power:
            trace.forbid(_is_negative(trace, operands[1]), Fault.LONG_INTEGER)  # Python gives a float
    if ufunc in _DIVIDING and _may(values[1], lambda divisor: divisor == 0):
        trace.forbid(_is_zero(trace, operands[1]), Fault.ZERO_DIVISION)
    if ufunc in _SHIFTS and kind == "i" and _may(values[1], lambda count: count < 0):
        trace.forbid(_is_negative(trace, operands[1]), Fault.NEGATIVE_SHIFT)
    if ufunc in _GROWING and kind == "i" and _may_overflow(trace, ufunc, operands):
        trace.forbid(_overflows(trace, ufunc, operands), Fault.LONG_INTEGER)
    if ufunc is np.power and kind != "i":
        return python_number(trace, _power(trace, values[1], *operands))
    return python_number(trace, call_ufunc(trace, ufunc, *operands).node)


def python_number(trace: Trace, node: Node) -> Tracer:
    """Return a 0-d value as a Python number."""
    number = Tracer(trace, Memory(node), is_scalar=True)
    number.is_weak = True
    return number


def _as_number(trace: Trace, value: Any) -> Any:
    if not isinstance(value, bool):
        return value
    return python_number(trace, trace.cast(value.node, INT64)) if isinstance(value, Tracer) else int(value)


def _may(number: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(number, Tracer) or test(number)


def _is_zero(trace: Trace, x: Node) -> Node:
    return trace.apply("equal", x, trace.scalar(0, x.dtype))


def _is_negative(trace: Trace, x: Node) -> Node:
    return trace.apply("less", x, trace.scalar(0, x.dtype))


def _may_overflow(trace: Trace, ufunc: np.ufunc, operands: Sequence[Node]) -> bool:
    ranges = [_range_of(trace, operand) for operand in operands]
    if ufunc is np.floor_divide:  # only the lowest integer, by -1
        return ranges[0][0] <= -(2**63) and ranges[1][0] <= -1 <= ranges[1][1]
    if ufunc not in _MONOTONIC:
        return True
    return not all(-(2**63) <= corner < 2**63 for corner in starmap(_MONOTONIC[ufunc], product(*ranges)))


def _range_of(trace: Trace, x: Node) -> list[int]:
    """Return bounds as numbers. A small multiple of the size of an axis is far from the ends of int64."""
    ends = []
    for sign, end in zip((-1, 1), bounds_of(trace.bounds, x), strict=True):
        if isinstance(end, dims.Expr):
            is_small = all(len(factors) < 2 and abs(scale) < 64 for factors, scale in end.terms)
            end = sign * (2**56 if is_small else 2**63)
        ends.append(end)
    return ends


def _overflows(trace: Trace, ufunc: np.ufunc, operands: Sequence[Node]) -> Node:
    if ufunc is np.left_shift:
        restored = trace.apply("right_shift", trace.apply("left_shift", *operands), operands[1])
        return trace.apply("not_equal", restored, operands[0])
    if ufunc is np.floor_divide:
        ends = (trace.scalar(end, INT64) for end in (-(2**63), -1))
        return trace.apply("bitwise_and", *map(partial(trace.apply, "equal"), operands, ends))
    if ufunc is np.power:
        estimate = trace.apply("power", *(trace.cast(x, FLOAT64) for x in operands))
        return trace.apply("less", trace.scalar(2.0**62, FLOAT64), trace.apply("absolute", estimate))
    if ufunc.nin == 1:  # only the lowest integer has no opposite
        return trace.apply("subtract_overflows", trace.scalar(0, INT64), *operands)
    return trace.apply(f"{ufunc.__name__}_overflows", *operands)


def _power(trace: Trace, given_exponent: Any, base: Node, exponent: Node) -> Node:
    if (
        base.dtype.kind == "c"
        and type(given_exponent) is int
        and 0 < given_exponent <= 4
        and isinstance(trace, SizingTrace)
    ):
        result = reduce(partial(trace.apply, "multiply"), [base] * given_exponent)
        trace.forbid(trace.apply("invert", trace.apply("isfinite", result)), Fault.POWER_OUT_OF_RANGE)
        return result
    if base.dtype.kind == "c":
        trace.refuse("a power of Python's complex numbers cannot be traced; use np.power")
    result = trace.apply("power", base, exponent)
    is_sound = trace.apply("isfinite", result)
    if _may(given_exponent, lambda power: power < 0):
        is_pole = trace.apply("bitwise_and", _is_zero(trace, base), _is_negative(trace, exponent))
        trace.forbid(is_pole, Fault.ZERO_DIVISION)
        is_sound = trace.apply("bitwise_or", is_sound, is_pole)
    are_finite = trace.apply("bitwise_and", trace.apply("isfinite", base), trace.apply("isfinite", exponent))
    trace.forbid(trace.apply("less", is_sound, are_finite), Fault.POWER_OUT_OF_RANGE)
    return result
