"""If, Loop and Scan."""

from collections.abc import Sequence
from dataclasses import replace

from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.errors import GeError, GeTypeError, UnsupportedError
from geruntime.graph import composites, dims
from geruntime.graph.bodies import Body
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_ELEMENTS, LimitError
from geruntime.onnx.containers import Subgraph, TensorSequence, Value
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.trips import repeat, row_at

_Arm = tuple[Body, Sequence[Node]]


def _truth(b: OnnxBuilder, condition: Value) -> Node:
    if not isinstance(condition, Node) or condition.dtype is not BOOL:
        b.fail("a condition must be a tensor of bool", GeTypeError)
    return b.reshape(condition, ())


def _tensors(b: OnnxBuilder, values: Sequence[Value | None]) -> list[Node]:
    tensors = [value for value in values if isinstance(value, Node)]
    if len(tensors) < len(values):
        b.fail("only tensors can be scanned or stacked", GeTypeError)
    return tensors


@lowers("If", varying="cond", containers=True)
def _if(b: OnnxBuilder, cond: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    condition = _truth(b, cond)
    truth = b.entry(condition)
    if isinstance(truth, Node) or b.is_bound(truth):
        return _branch(b, condition, then_branch, else_branch)
    # Exporters branch on sizes for the sake of an axis of 0 or 1. The graph is for the usual case.
    usual = dims.when_large(truth)
    b.assume(truth, usual)
    return (then_branch if usual else else_branch)()


def _branch(b: OnnxBuilder, condition: Node, *branches: Subgraph) -> list[Value]:
    """Add an `if`. A branch that does not fit its inputs' shapes is an error only when it is taken."""
    bodies, given, errors = list[Body](), list[Sequence[Value]](), list[tuple[Body, GeError]]()
    origin = b.origin
    for branch in branches:
        try:
            with b.body() as body:
                given.append(branch())
        except (UnsupportedError, LimitError):
            raise
        except GeError as error:
            if errors:
                raise
            errors.append((body := Body(), error))
        bodies.append(body)
    if len(given[0]) != len(given[-1]):
        b.fail("its branches give different numbers of values")
    if [*map(_kind, given[0])] != [*map(_kind, given[-1])]:
        raise UndecidedError
    arms = []
    for body, values in zip(bodies, (given[0], given[-1]), strict=True):
        with b.body(body):
            tensors = [x for value in values for x in _contents(value)]
            if errors and body is errors[0][0]:
                b.origin = replace(origin, name=f"{origin.name}, in whose branch {errors[0][1]}")
                b.check_indices(b.scalar(1, INT64), 1, Fault.SIZE)
                b.origin = origin
                tensors = [composites.full(b, _outside(b, x.shape), 0, x.dtype) for x in tensors]
        arms.append((body, tensors))
    results = iter(b.branch(condition, *_in_one_shape(b, condition, *arms)))
    return [_refilled(value, [next(results) for _ in _contents(value)]) for value in given[0]]


def _outside(b: OnnxBuilder, shape: Shape) -> Shape:
    return tuple(0 if b.is_bound(size) else size for size in shape)


def _contents(value: Value) -> list[Node]:
    if isinstance(value, TensorSequence):
        return [*value.items, *([value.rows] if value.rows else [])]
    return [value] if isinstance(value, Node) else []


def _refilled(value: Value, contents: Sequence[Node]) -> Value:
    if isinstance(value, TensorSequence):
        return replace(value, items=tuple(contents[: len(value.items)]), rows=value.rows and contents[-1])
    return contents[0] if contents else value


def _kind(value: Value) -> object:
    """Return all that must be the same whichever branch runs."""
    layout = (len(value.items), value.earlier) if isinstance(value, TensorSequence) else type(value)
    return layout, [(x.dtype, x.rank) for x in _contents(value)]


def _in_one_shape(b: OnnxBuilder, condition: Node, then: _Arm, otherwise: _Arm) -> list[_Arm]:
    """Give each size on which the branches differ a new symbol, which a first `if` computes."""
    places = [
        (position, axis)
        for position, (x, y) in enumerate(zip(then[1], otherwise[1], strict=True))
        for axis in range(x.rank)
        if x.shape[axis] != y.shape[axis]
    ]
    if not places:
        return [then, otherwise]
    measures = []
    for body, values in (then, otherwise):
        with b.body(body):
            measures.append((body, [b.scalar(values[at].shape[axis], INT64) for at, axis in places]))
    sizes = dict(
        zip(places, (b.bind_size(x, MAX_ELEMENTS) for x in b.branch(condition, *measures)), strict=True)
    )
    arms: list[_Arm] = []
    for body, values in (then, otherwise):
        shapes = [
            tuple(sizes.get((at, axis), n) for axis, n in enumerate(x.shape)) for at, x in enumerate(values)
        ]
        with b.body(body):
            arms.append((body, [_resized(b, x, shape) for x, shape in zip(values, shapes, strict=True)]))
    return arms


def _resized(b: OnnxBuilder, x: Node, shape: Shape) -> Node:
    """Return x, which has `shape` if its branch is taken. This stays within bounds in the other case too."""
    shared = b.assume_shape(x, tuple(map(dims.minimum, x.shape, shape)))
    return b.update_slice(composites.full(b, shape, 0, x.dtype), shared, (0,) * x.rank, (1,) * x.rank)


@lowers("Loop", varying="M cond", containers=True, optional=2)
def _loop(
    b: OnnxBuilder, M: Value | None = None, cond: Value | None = None, *initial: Value, body: Subgraph
) -> list[Value]:
    def step(trip: Node, carried: Sequence[Value]) -> tuple[Node, Sequence[Value], list[Node]]:
        go_on, *results = body(trip, b.scalar(True, BOOL), *carried)
        return _truth(b, go_on), results[: len(carried)], _tensors(b, results[len(carried) :])

    limit = None if M is None else b.entry(*_tensors(b, [M]))
    finals, stacks = repeat(b, limit, 1 if cond is None else b.entry(_truth(b, cond)), initial, step)
    return [*finals, *stacks]


def flipped(b: OnnxBuilder, x: Node, axis: int, is_reversed: int = 1) -> Node:
    """Return x with one axis backwards, if it is to be."""
    return composites.slice_axes(b, x, {axis: slice(None, None, -1)}) if is_reversed else x


def moved(b: OnnxBuilder, x: Node, source: int, destination: int) -> Node:
    """Return x with one axis in another place."""
    order = list(range(x.rank))
    order.insert(b.axis(destination, x.rank), order.pop(b.axis(source, x.rank)))
    return b.transpose(x, order)


def _scanned(b: OnnxBuilder, states: Sequence[Node], rows: Sequence[Node], body: Subgraph) -> list[Node]:
    """Run `body` on the states and on each entry along the first axis of `rows`."""
    length: Dim = rows[0].shape[0]
    for x in rows:
        b.require(x.shape[0], [length], "it scans axes of {} and {} elements", length, x.shape[0])

    def step(trip: Node, carried: Sequence[Value]) -> tuple[None, list[Node], list[Node]]:
        entries = (row_at(b, b.assume_shape(x, (length, *x.shape[1:])), trip) for x in rows)
        results = _tensors(b, body(*carried, *entries))
        return None, results[: len(states)], results[len(states) :]

    finals, stacks = repeat(b, length, 1, states, step)
    return [*_tensors(b, finals), *stacks]


@lowers("Scan", optional=1, limits="no sequence_lens, which only opset 8 has")
def _scan(
    b: OnnxBuilder,
    *inputs: Node,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Node]:
    if b.opset < 9 and inputs[0] is not None:
        b.refuse("sequence_lens")
    operands = _tensors(b, inputs[b.opset < 9 :])
    if not 0 < num_scan_inputs <= len(operands):
        b.fail(f"it cannot scan {num_scan_inputs} of {len(operands)} inputs")
    count, plain = len(operands) - num_scan_inputs, [0] * num_scan_inputs

    def scan(*given: Value) -> list[Node]:
        tensors = _tensors(b, given)
        ways = zip(scan_input_axes or plain, scan_input_directions or directions or plain, strict=True)
        rows = [
            flipped(b, moved(b, x, axis, 0), 0, way)
            for x, (axis, way) in zip(tensors[count:], ways, strict=True)
        ]
        results = _scanned(b, tensors[:count], rows, body)
        stacks, zeros = results[count:], [0] * (len(results) - count)
        along = zip(stacks, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
        return [*results[:count], *(moved(b, flipped(b, x, 0, way), 0, axis) for x, axis, way in along)]

    # In opset 8, all that it takes and gives has a batch axis first.
    return _scanned(b, [], operands, scan) if b.opset < 9 else scan(*operands)
