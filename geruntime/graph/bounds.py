"""Proves that integers lie in a range, so that an index or a store needs no check."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeAlias

import numpy as np

from geruntime.core.dtypes import DType
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind

# The least and the greatest that some integers may be.
Bounds: TypeAlias = tuple[Dim, Dim]

# How many ops back a proof looks. Each may double its cost.
_DEPTH = 6
# How many ops back a float is searched for its sign.
_SIGN_DEPTH = 6


def is_within(known: Mapping[Node, Bounds], x: Node, low: Dim, high: Dim) -> bool:
    """Tell whether every element of x is sure to be from `low` to `high`, given some `known` bounds."""
    return 0 in x.shape or _covers((low, high), bounds_of(known, x))


def bounds_of(known: Mapping[Node, Bounds], x: Node) -> Bounds:
    """Return the least and the greatest that the elements of x may be, given some `known` bounds."""
    return _bounds(known, x, _DEPTH)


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


def _bounds(known: Mapping[Node, Bounds], x: Node, depth: int) -> Bounds:
    limits = limits_of(x.dtype)
    found = known.get(x) or (_derived(known, x, depth - 1) if depth else None)
    return found if found and _covers(limits, found) else limits  # or it may have wrapped


def _derived(known: Mapping[Node, Bounds], x: Node, depth: int) -> Bounds | None:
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
        return _bounds(known, x.inputs[0], depth)
    if isinstance(op, table.Cast) and _is_never_negative(x.inputs[0], _SIGN_DEPTH):
        return 0, limits_of(x.dtype)[1]  # it saturates, and NaN gives 0
    if op.name in _RULES:
        return _RULES[op.name](*(_bounds(known, operand, depth) for operand in x.inputs))
    return None


def _is_never_negative(x: Node, depth: int) -> bool:
    """Tell whether each element of a float is NaN, a zero or above."""
    name, inputs = x.op.name, x.inputs
    if x.dtype.kind != "f" or not depth:
        return False
    if isinstance(x.op, table.Constant):
        return not x.rank and bool(x.op.value >= 0)
    if name in ("sqrt", "absolute", "exp", "hypot") or (name == "multiply" and inputs[0] is inputs[1]):
        return True
    if name == "divide" and not (isinstance(divisor := inputs[1].op, table.Constant) and divisor.value.all()):
        return False  # which may be by -0.0
    signs = (_is_never_negative(source, depth - 1) for source in inputs)
    if name == "maximum":
        return any(signs)
    return name in ("add", "multiply", "divide", "minimum", "floor", "ceil", "rint", "cast") and all(signs)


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
