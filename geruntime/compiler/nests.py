"""Chooses the loops that a device should run as nests: each one plain function, with no kernels and no tiles."""

from collections.abc import Iterator

from geruntime.graph import dims, table
from geruntime.graph.control import BindSize, If
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind

# With more elements or multiply-adds than this in one op, kernels make up for what it costs to launch them.
MAX_NEST_WORK = 2048


def suits_a_nest(loop: Node) -> bool:
    """Tell whether a loop works on scalars and small arrays, or on sizes that no kernel could be tiled for."""
    (body,) = loop.bodies
    return bool(size_bound_in(loop)) or all(work_of(node) <= MAX_NEST_WORK for node in body.walk())


def size_bound_in(holder: Node) -> Node | None:
    """Return a node that binds a size in a loop or a branch, other than in a loop within it."""
    return next((node for node in _own_nodes(holder) if isinstance(node.op, BindSize)), None)


def _own_nodes(holder: Node) -> Iterator[Node]:
    for body in holder.bodies:
        for node in body.nodes:
            yield from _own_nodes(node) if isinstance(node.op, If) else [node]


def constants_in(loop: Node) -> list[Node]:
    """Return the constants that have axes, at any depth. A nest is given them after the loop's operands."""
    (body,) = loop.bodies
    return [node for node in body.walk() if isinstance(node.op, table.Constant) and node.rank]


def work_of(node: Node) -> int:
    """Return about how many elements or multiply-adds a node takes, if every symbol is large."""
    if node.op.kind in (Kind.LOAD, Kind.VIEW, Kind.INDEX, Kind.CONTROL):
        return 0
    if node.op.kind is Kind.MATMUL:
        return dims.when_large(dims.product(node.shape) * node.inputs[0].shape[-1])
    if isinstance(node.op, table.Update):
        node = node.inputs[1]
    elif node.op.kind is Kind.REDUCE:
        node = node.inputs[0]
    return dims.when_large(dims.product(node.shape))
