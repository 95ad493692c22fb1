"""Finds the length of a slice whose ends are traced integers, as in `y[i : i + 3]`."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from geruntime.core.dtypes import INT64
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind
from geruntime.tracing.bounds import is_within
from geruntime.tracing.trace import Trace

UNKNOWN_LENGTH = "the length of this slice depends on values; write it as y[i : i + n], or mask with np.where"
# How many ops back two ends are compared.
_DEPTH = 6

# A multiple of each of some values, and a constant.
Linear: TypeAlias = tuple[Counter[Hashable], Dim]


class Window(NamedTuple):
    """A slice of a known length, from a start that only a run knows."""

    start: Node
    length: Dim


def window(trace: Trace, start: Node, stop: Node, size: Dim) -> Window:
    """Return `start:stop` on an axis of `size`, with the start counted from the front. Both are 0-d int64."""
    (terms, first), (other_terms, last) = _linear(start, _DEPTH), _linear(stop, _DEPTH)
    length = last - first
    if terms != other_terms or not dims.is_nonnegative(length) or length == 0:
        trace.refuse(UNKNOWN_LENGTH)
    if not (is_within(trace.bounds, start, 0, size - length) and is_within(trace.bounds, stop, length, size)):
        start, stop = (_clamped(trace, end, size) for end in (start, stop))
        is_short = trace.apply("not_equal", trace.apply("subtract", stop, start), trace.scalar(length, INT64))
        trace.forbid(is_short, Fault.SHORT_SLICE)
        trace.bounds[start] = 0, size - length
    return Window(start, length)


def _clamped(trace: Trace, end: Node, size: Dim) -> Node:
    zero, limit = trace.scalar(0, INT64), trace.scalar(size, INT64)
    counted = trace.where(trace.apply("less", end, zero), trace.apply("add", end, limit), end)
    return trace.apply("minimum", trace.apply("maximum", counted, zero), limit)


def _linear(x: Node, depth: int) -> Linear:
    """Return an integer as a sum, as if nothing wrapped."""
    op = x.op
    if isinstance(op, table.Constant | table.Size):
        return Counter(), op.dim if isinstance(op, table.Size) else int(op.value)
    if depth and isinstance(op, table.Cast) and x.inputs[0].dtype.kind in "iu":
        return _linear(x.inputs[0], depth - 1)
    if depth and op.name in ("add", "subtract", "multiply"):
        (left, a), (right, b) = (_linear(operand, depth - 1) for operand in x.inputs)
        if op.name != "multiply":
            sign = 1 if op.name == "add" else -1
            left.update(_scaled(right, sign))
            return left, a + sign * b
        if isinstance(factor := b if left else a, int) and not (left and right):
            return _scaled(left or right, factor), a * b
    return Counter([_spelling(x, _DEPTH)]), 0


def _scaled(terms: Counter[Hashable], factor: int) -> Counter[Hashable]:
    return Counter({term: count * factor for term, count in terms.items()})


def _spelling(x: Node, depth: int) -> Hashable:
    """Return a key that is equal for an expression and the same one written again, as `k[0]` is."""
    if isinstance(x.op, table.Constant) and not x.rank:
        return x.dtype, x.op.value.item()
    if not depth or x.op.kind is Kind.LOAD:
        return x
    return x.op, *(_spelling(source, depth - 1) for source in x.inputs)
