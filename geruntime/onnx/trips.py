"""Repeats a step: as one `loop` if the step keeps its types from trip to trip, and else by unrolling it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.errors import GeError, GeTypeError
from geruntime.graph import composites, dims, table
from geruntime.graph.bodies import Body
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_ELEMENTS, MAX_UNROLLED, LimitError
from geruntime.onnx.containers import TensorSequence, Value
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.rules import OnnxBuilder

# Takes the trip's number and the carried values. Gives whether to go on, their successors, and the items to stack.
Step: TypeAlias = Callable[[Node, Sequence[Value]], tuple[Node | None, Sequence[Value], Sequence[Node]]]

# A loop that may stop early has room for all the trips that it may take, if they are no more than this.
_MOST_SPARE_TRIPS = 4096


def row_at(b: OnnxBuilder, x: Node, trip: Node) -> Node:
    """Return the entry along x's first axis that belongs to a trip. The loop's limit keeps it within x."""
    if x.shape[0] == 0:  # no trip will look
        return composites.full(b, x.shape[1:], 0, x.dtype)
    if isinstance(trip.op, table.Constant):
        return b.reshape(composites.span(b, x, 0, int(trip.op.value), 1), x.shape[1:])
    if b.is_bound(
        x.shape[0]
    ):  # A slice would need an entry to be there, and no other graph stands in if none is.
        return composites.take(b, x, trip, 0)
    place = table.DynamicSlice((1, *x.shape[1:]), (0,) * x.rank, (1,) * x.rank, (0,))
    return b.reshape(b.add(place, x, trip), x.shape[1:])


def repeat(
    b: OnnxBuilder, limit: Dim | Node | None, go: Dim | Node, initial: Sequence[Value], step: Step
) -> tuple[list[Value], list[Node]]:
    """Take up to `limit` trips if `go` is 1. Return the last carried values, and each item of all trips, stacked."""
    if go != 0 and not (isinstance(limit, int) and limit <= 0):
        with suppress(UndecidedError):
            return _rolled(b, limit, go, initial, step)
    return _unrolled(b, limit, go, initial, step)


@dataclass(slots=True)
class _Trip:
    """A body, before it has room for its items."""

    body: Body
    number: Node
    go_on: Node
    # Each parameter, the number first, with its initial value and its successor.
    carried: dict[Node, tuple[Node, Node]]
    items: list[Node] = field(default_factory=list)

    def run(self, b: OnnxBuilder, go: Node, capacity: Dim) -> list[Node]:
        """Return the last value of each parameter, and then the stacks."""
        carried = dict(self.carried)
        for item in self.items:
            room, _ = b.stack(item.dtype, item.shape, dims.maximum(capacity, 1))
            place = table.DynamicUpdateSlice((0,) * room.rank, (1,) * room.rank, (0,))
            with b.body(self.body):
                stack = b.parameter(room.dtype, room.shape)
                carried[stack] = room, b.add(place, stack, b.reshape(item, (1, *item.shape)), self.number)
        return b.loop(go, self.body, self.go_on, carried)


def _rolled(
    b: OnnxBuilder, limit: Dim | Node | None, go: Dim | Node, initial: Sequence[Value], step: Step
) -> tuple[list[Value], list[Node]]:
    zero, begins = b.scalar(0, INT64), b.cast(b.as_node(go), BOOL)
    if limit is not None:
        begins = b.apply("bitwise_and", begins, b.apply("less", zero, b.as_node(limit)))
    with b.body() as body:
        number = b.parameter(INT64, ())
        parameters = [_parameter(b, value) for value in initial]
        with b.on_trip(number):
            wanted, successors, items = step(number, parameters)
        following = b.apply("add", number, 1)
        stops_early = wanted is not None and b.entry(wanted) != 1
        go_on = b.scalar(True, BOOL) if limit is None else b.apply("less", following, b.as_node(limit))
        if wanted is not None and stops_early:
            go_on = b.apply("bitwise_and", go_on, b.reshape(wanted, ()))
        trip = _Trip(body, number, go_on, {number: (zero, following)}, list(items))
        for first, own, successor in zip(initial, parameters, successors, strict=True):
            if isinstance(own, Node) and isinstance(first, Node):
                trip.carried[own] = first, _fitted(b, successor, own)
            else:
                trip.items += _appended(b, own, successor)
        if _has_size_from(body, trip.items):
            raise UndecidedError

    most = None if limit is None or isinstance(limit, Node) else dims.maximum(limit, 0)
    count: Dim | None = None
    if most is not None and not stops_early and not isinstance(go, Node):
        most = count = most * go
    elif trip.items and (most is None or (isinstance(most, int) and most > _MOST_SPARE_TRIPS)):
        # A first run only counts. The compiler drops from it all that the condition does not need.
        most = count = b.bind_size(replace(trip, items=[]).run(b, begins, 0)[0], MAX_ELEMENTS)
    taken, *results = trip.run(b, begins, most or 0)
    lasts, stacks = iter(results), results[len(trip.carried) - 1 :]
    if stacks:
        count = b.bind_size(taken, most or 0) if count is None else count
        stacks = [composites.span(b, stack, 0, 0, count) for stack in stacks]
    appended = iter(stacks[len(items) :])
    finals: list[Value] = []
    for first, successor in zip(initial, successors, strict=True):
        if isinstance(first, TensorSequence) and isinstance(successor, TensorSequence):
            has_grown = successor.items or successor.rows
            finals.append(_extended(b, first, next(appended)) if has_grown else first)
        else:
            finals.append(next(lasts) if isinstance(first, Node) else first)
    return finals, stacks[: len(items)]


def _has_size_from(body: Body, items: Sequence[Node]) -> bool:
    inner = {label for node in body.nodes for label in node.op.binds}
    return not inner.isdisjoint(dims.symbols_among(item.shape for item in items))


def _parameter(b: OnnxBuilder, value: Value) -> Value:
    if isinstance(value, TensorSequence):
        return TensorSequence(value.dtype, earlier=object())
    return b.parameter(value.dtype, value.shape) if isinstance(value, Node) else value


def _fitted(b: OnnxBuilder, successor: Value, parameter: Node) -> Node:
    """Return a successor in its parameter's shape, which may be spelt differently."""
    if not isinstance(successor, Node) or successor.rank != parameter.rank:
        raise UndecidedError
    if successor.dtype is not parameter.dtype:
        b.fail(f"a carried value of {parameter.dtype} becomes {successor.dtype}", GeTypeError)
    for size, wanted in zip(successor.shape, parameter.shape, strict=True):
        b.assume(size, wanted)
    return b.assume_shape(successor, parameter.shape)


def _appended(b: OnnxBuilder, parameter: Value, successor: Value) -> list[Node]:
    """Return, as one item, what a trip appends to a carried sequence. It may do nothing else to it."""
    match parameter, successor:
        case TensorSequence(earlier=own), TensorSequence(_, items, rows, earlier) as grown if earlier is own:
            return [replace(grown, earlier=None).stacked(b)] if items or rows else []
    if successor != parameter:
        raise UndecidedError
    return []


def _extended(b: OnnxBuilder, first: TensorSequence, stack: Node) -> TensorSequence:
    rows = b.reshape(stack, (dims.product(stack.shape[:2]), *stack.shape[2:]))
    if first.items or first.rows:
        before = replace(first, earlier=None).stacked(b)
        if before.shape[1:] != rows.shape[1:]:
            raise UndecidedError
        rows = b.concat([before, rows], 0)
    return replace(first, items=(), rows=rows)


def _unrolled(
    b: OnnxBuilder, limit: Dim | Node | None, go: Dim | Node, initial: Sequence[Value], step: Step
) -> tuple[list[Value], list[Node]]:
    values, rows = initial, list[Sequence[Node]]()
    while go != 0 and (limit is None or len(rows) < b.fixed(limit)) and b.fixed(go):
        if len(rows) == MAX_UNROLLED:
            b.fail(f"a loop whose shapes change takes at most {MAX_UNROLLED:,} trips", LimitError)
        wanted, values, items = step(b.scalar(len(rows), INT64), values)
        go = 1 if wanted is None else b.entry(wanted)
        rows.append(items)
    if rows:
        columns = zip(*rows, strict=True)
        return list(values), [
            b.concat([b.reshape(x, (1, *x.shape)) for x in column], 0) for column in columns
        ]
    # Without a trip, the items' types come from a body that is thrown away. It need not fit these shapes.
    items = []
    with suppress(GeError), b.body() as body:
        items = step(b.scalar(0, INT64), values)[2]
    if _has_size_from(body, items):
        b.refuse("a loop with no trips whose stacked results have no known shape")
    return list(values), [composites.full(b, (0, *item.shape), 0, item.dtype) for item in items]
