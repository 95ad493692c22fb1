"""Finds the length of a slice whose ends are traced integers, as in `y[i : i + 3]`."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from geruntime.core.dtypes import INT64
from geruntime.graph import dims, table
from geruntime.graph.bounds import is_within
from geruntime.graph.dims import Dim
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind
from geruntime.tracing.trace import Trace

# How many ops back two ends are compared.
_DEPTH = 6
# A slice this long that may be cut short is taken for a batch, and a shorter one for a sliding window.
_SMALLEST_BATCH = 16

# A multiple of each of some values, and a constant.
Linear: TypeAlias = tuple[Counter[Hashable], Dim]


class Window(NamedTuple):
    """The stretch of an axis that a slice steps through, from a start that only a run knows."""

    start: Node
    length: Dim


class SizingTrace(Trace):
    """A trace of loops, in whose bodies a size may depend on values."""

    # Whether `y[i : i + 3]` has 3 elements or else fails, which makes for better code than one that may be cut short.
    has_whole_windows = True

    def size_of(self, length: Node, capacity: Dim, *, batch: Dim = 0) -> Dim:
        """Return a 0-d int64, which is from 0 to `capacity`, as a size."""
        raise NotImplementedError


def window(trace: Trace, start: Node | None, stop: Node | None, step: int, size: Dim) -> Window:
    """Return `start:stop:step` on an axis of `size`, with the start counted from the front. The ends are int64."""
    length = _fixed_length(start, stop) if start and stop and step > 0 else 0
    if start and stop and length and (not isinstance(trace, SizingTrace) or trace.has_whole_windows):
        return _whole(trace, start, stop, length, size)
    first, last = (start, stop) if step > 0 else (stop, start)
    low = _clamped(trace, first, size, is_backward=step < 0) if first else trace.scalar(0, INT64)
    high = _clamped(trace, last, size, is_backward=step < 0) if last else trace.scalar(size, INT64)
    if first:
        high = trace.apply("subtract", high, low)
        high = trace.apply("maximum", high, trace.scalar(0, INT64)) if last else high
    if length and isinstance(trace, SizingTrace) and dims.when_large(length) >= _SMALLEST_BATCH:
        return Window(low, trace.size_of(high, size, batch=length))
    return Window(low, size_from(trace, high, length or size))


def size_from(trace: Trace, length: Node, capacity: Dim) -> Dim:
    """Return a 0-d int64 as a size. A run fails unless it is from 0 to `capacity`."""
    if isinstance(trace, SizingTrace):
        return trace.size_of(length, capacity)
    if (key := spelling(length)) not in trace.sizes:
        size = trace.bind_size(length, capacity)
        trace.admit(trace.nodes[-1], may_fail=True)
        trace.sizes[key] = size
    return trace.sizes[key]


def _fixed_length(start: Node, stop: Node) -> Dim:
    """Return how far apart two integers are, or 0 if that depends on values."""
    (terms, first), (other_terms, last) = _linear(start, _DEPTH), _linear(stop, _DEPTH)
    return last - first if terms == other_terms and dims.is_nonnegative(last - first) else 0


def _whole(trace: Trace, start: Node, stop: Node, length: Dim, size: Dim) -> Window:
    if not (is_within(trace.bounds, start, 0, size - length) and is_within(trace.bounds, stop, length, size)):
        start, stop = (_clamped(trace, end, size) for end in (start, stop))
        is_short = trace.apply("not_equal", trace.apply("subtract", stop, start), trace.scalar(length, INT64))
        trace.forbid(is_short, Fault.SHORT_SLICE)
        trace.bounds[start] = 0, size - length
    return Window(start, length)


def _clamped(trace: Trace, end: Node, size: Dim, *, is_backward: bool = False) -> Node:
    """Return the place between two elements where a slice ends. Going backward, that is after the one it names."""
    if not is_backward and is_within(trace.bounds, end, 0, size):
        return end
    lowest, limit = trace.scalar(-is_backward, INT64), trace.scalar(size, INT64)
    if not is_within(trace.bounds, end, 0, 2**63 - 1):
        is_negative = trace.apply("less", end, trace.scalar(0, INT64))
        end = trace.apply("maximum", trace.where(is_negative, trace.apply("add", end, limit), end), lowest)
    end = trace.apply("minimum", end, trace.scalar(size - is_backward, INT64))
    return trace.apply("subtract", end, lowest) if is_backward else end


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
    return Counter([spelling(x, _DEPTH)]), 0


def _scaled(terms: Counter[Hashable], factor: int) -> Counter[Hashable]:
    return Counter({term: count * factor for term, count in terms.items()})


def are_same(x: Node, y: Node) -> bool:
    """Tell whether two values are one, or the same expression written twice."""
    return x is y or spelling(x, _DEPTH) == spelling(y, _DEPTH)


def spelling(x: Node, depth: int = _DEPTH) -> Hashable:
    """Return a key that is equal for an expression and the same one written again, as `k[0]` is."""
    if isinstance(x.op, table.Constant) and not x.rank:
        return x.dtype, x.op.value.tobytes()
    if not depth or x.op.kind is Kind.LOAD or x.op.has_effect:
        return x
    return x.op, *(spelling(source, depth - 1) for source in x.inputs)
