"""Proves that an index or a stored number is in range, or else has the graph check it."""

from collections.abc import Callable
from functools import cache

import numpy as np

from geruntime.core.dtypes import FLOAT64, INT64, DType
from geruntime.core.errors import GeIndexError
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind
from geruntime.tracing.trace import Bounds, Check, Trace

# How many ops back a proof looks. Each may double its cost.
_DEPTH = 6


def checked_indices(trace: Trace, indices: Node, size: Dim) -> Node:
    """Return integers as int64, and insist that each lies in an axis of `size`, whether it is read or not."""
    positions = trace.cast(indices, INT64)
    if not is_within(trace, positions, -size, size - 1):
        if isinstance(indices.op, table.Constant) and isinstance(size, int):
            values = indices.op.value.astype(np.int64)
            if (outside := values[(values < -size) | (values >= size)]).size:
                trace.fail(Fault.INDEX.message.format(outside[0], size), GeIndexError)
        trace.check(Check(positions, size, Fault.INDEX))
    return positions


def require_fitting(trace: Trace, number: Node, dtype: DType) -> None:
    """Insist that the integer `dtype` holds the whole part of a number, as Python's int() would have it."""
    limits = np.iinfo(dtype.numpy)
    if number.dtype.kind in "fc":
        whole = trace.apply("trunc", trace.cast(number, FLOAT64))
        trace.forbid(trace.apply("isnan", whole), Fault.NAN_AS_INTEGER)
        too_low = trace.apply("less", whole, trace.scalar(limits.min, FLOAT64))
        too_high = trace.apply("less_equal", trace.scalar(float(limits.max + 1), FLOAT64), whole)
        trace.forbid(trace.apply("bitwise_or", too_low, too_high), Fault.DOES_NOT_FIT)
    elif not is_within(trace, number, limits.min, limits.max):
        low, high = limits_of(number.dtype)
        clipped = trace.apply("maximum", number, trace.scalar(max(low, limits.min), number.dtype))
        clipped = trace.apply("minimum", clipped, trace.scalar(min(high, limits.max), number.dtype))
        trace.forbid(trace.apply("not_equal", number, clipped), Fault.DOES_NOT_FIT)


def is_within(trace: Trace, x: Node, low: Dim, high: Dim) -> bool:
    """Tell whether every element of x, which are integers, is sure to be from `low` to `high`."""
    return 0 in x.shape or _covers((low, high), _bounds(trace, x, _DEPTH))


def _covers(outer: Bounds, inner: Bounds) -> bool:
    return _is_ordered(outer[0], inner[0]) and _is_ordered(inner[1], outer[1])


def _is_ordered(low: Dim, high: Dim) -> bool:
    # No size is beyond int64.
    return (
        isinstance(high, int) and isinstance(low, dims.Expr) and high >= 2**63 - 1
    ) or dims.is_nonnegative(high - low)


@cache
def limits_of(dtype: DType) -> tuple[int, int]:
    """Return the least and the greatest value of an integer dtype, or of bool."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)


def _bounds(trace: Trace, x: Node, depth: int) -> Bounds:
    limits = limits_of(x.dtype)
    found = trace.bounds.get(x) or (_derived(trace, x, depth - 1) if depth else None)
    return found if found and _covers(limits, found) else limits  # or it may have wrapped


def _derived(trace: Trace, x: Node, depth: int) -> Bounds | None:
    op = x.op
    if isinstance(op, table.Constant):
        return (int(op.value.min()), int(op.value.max())) if op.value.size else None
    if isinstance(op, table.Size):
        return op.dim, op.dim
    if isinstance(op, table.Iota):
        return 0, x.shape[0] - 1
    if op.kind in (Kind.VIEW, Kind.GATHER) or (
        isinstance(op, table.Cast) and x.inputs[0].dtype.kind in "biu"
    ):
        return _bounds(trace, x.inputs[0], depth)
    if op.name in _RULES:
        return _RULES[op.name](*(_bounds(trace, operand, depth) for operand in x.inputs))
    return None


def _remainder(dividend: Bounds, divisor: Bounds) -> Bounds | None:
    return (0, divisor[1] - 1) if dims.is_nonnegative(divisor[0] - 1) else None


def _masked(a: Bounds, b: Bounds) -> Bounds | None:
    return next(((0, high) for low, high in (b, a) if dims.is_nonnegative(low)), None)


def _product(a: Bounds, b: Bounds) -> Bounds | None:
    return (a[0] * b[0], a[1] * b[1]) if dims.is_nonnegative(a[0]) and dims.is_nonnegative(b[0]) else None


_RULES: dict[str, Callable[[Bounds, Bounds], Bounds | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": _product,
    "maximum": lambda a, b: (dims.maximum(a[0], b[0]), dims.maximum(a[1], b[1])),
    "minimum": lambda a, b: (dims.minimum(a[0], b[0]), dims.minimum(a[1], b[1])),
    "remainder": _remainder,
    "bitwise_and": _masked,
}
