"""Recognises a loop that takes each element of its arrays through the trips with no regard for the others."""

from dataclasses import dataclass

from geruntime.graph import dims, table
from geruntime.graph.control import Loop
from geruntime.graph.dims import Shape
from geruntime.graph.draws import Draw, Shuffle
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind

# Fewer points are no worse off one by one, and more arrays would not stay in the nearest cache.
MIN_POINTS, MAX_ARRAYS = 64, 16
# A longer body is bound by its arithmetic as kernels too, and they compile side by side.
MAX_STEPS = 128


@dataclass(frozen=True)
class Pointwise:
    """The body of such a loop. Its nodes other than `state` and `steps` work on scalars, and read no point."""

    shape: Shape
    # The carried arrays, and the elementwise nodes of their shape.
    state: list[Node]
    steps: list[Node]
    # What these take from the other nodes: arrays from outside the loop, and scalars.
    arrays: list[Node]
    scalars: list[Node]
    # Whether every trip does the same to the points, so that one which changes nothing may be the last.
    may_settle: bool


def pointwise(loop: Loop) -> Pointwise | None:
    """Return the parts of a loop's body, if it is pointwise."""
    carried = dict(zip(loop.body.inputs.values(), loop.body.results[1:], strict=False))
    state = [node for node in carried if not _is_single(node)]
    if len({node.shape for node in state}) != 1:
        return None
    shape = state[0].shape
    steps = [node for node in loop.body.nodes if node.shape == shape and _is_vector_op(node)]
    points, varying = {*state, *steps}, set(carried)
    for node in loop.body.nodes:
        if node not in points and not (points.isdisjoint(node.inputs) and _is_scalar_op(node)):
            return None
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
    read = [*(source for node in steps for source in node.inputs), *(carried[node] for node in state)]
    given = [node for node in dict.fromkeys(read) if node not in points]
    scalars = [x for x in given if _is_single(x.inputs[0] if isinstance(x.op, table.Broadcast) else x)]
    arrays = [x for x in given if x.shape == shape and isinstance(x.op, table.Input | table.Constant)]
    fits = (
        len(scalars) + len(arrays) == len(given)
        and dims.when_large(dims.product(shape)) >= MIN_POINTS
        and len(state) + len(arrays) <= MAX_ARRAYS
        and len(steps) <= MAX_STEPS
        and any(node.dtype.itemsize >= 4 for node in steps)  # kernels pack narrower ones more tightly
    )
    return Pointwise(shape, state, steps, arrays, scalars, varying.isdisjoint(scalars)) if fits else None


def _is_single(node: Node) -> bool:
    return dims.product(node.shape) == 1


def _is_vector_op(node: Node) -> bool:
    if isinstance(node.op, table.Function):
        has_header = node.inputs[0].dtype.kind != "c" or node.op.complex_header is not None
        return has_header and not node.op.expression
    return isinstance(node.op, table.Cast | table.Where | table.ComplexPart)


def _is_scalar_op(node: Node) -> bool:
    """Tell whether a node takes next to no time, and may be computed any number of times."""
    if node.op.kind in (Kind.LOAD, Kind.VIEW, Kind.INDEX):
        return True
    if node.op.kind in (Kind.CONTROL, Kind.CALL) or isinstance(node.op, Draw | Shuffle):
        return False
    return _is_single(node) and (node.op.kind is Kind.GATHER or all(map(_is_single, node.inputs)))
