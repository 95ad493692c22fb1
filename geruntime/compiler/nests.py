"""Chooses the loops that a device should run as nests: each one plain function, with no kernels and no tiles."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from geruntime.compiler.constants import viewed_constant
from geruntime.graph import dims, table
from geruntime.graph.control import If, Loop
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind

# With more elements or multiply-adds than this in one op, kernels make up for what it costs to launch them.
MAX_NEST_WORK = 1 << 15
# Kernels get a constant matrix packed, and make up for it far sooner: on Zen 3, from a GRU of 16 units on.
_CONSTANT_PRODUCT_WEIGHT = 64

# How much work each op in a loop is.
Works: TypeAlias = frozenset[Dim]


def works_of_loops(graph: Graph) -> list[Works]:
    """Return the works in each loop of a graph, at any depth."""
    bound = _bound_in(graph)
    return [_works(node.op.body, bound) for node in graph.walk() if isinstance(node.op, Loop)]


def _bound_in(graph: Graph) -> set[str]:
    return {label for node in graph.walk() for label in node.op.binds}


def _works(body: Graph, bound: set[str]) -> Works:
    """Leave out the ops on sizes that depend on values, which only a nest could run anyway."""
    works = [*map(work_of, body.walk())]
    if not any(node.op.kind in (Kind.CONTROL, Kind.CALL) for node in body.nodes):  # as in a recurrent layer
        products = (x for x in body.nodes if x.op.kind is Kind.MATMUL and viewed_constant(x.inputs[1]))
        works += (work_of(node) * _CONSTANT_PRODUCT_WEIGHT for node in products)
    return Works(work for work in works if not bound & dims.symbols_in(work))


def small_loops(loops: Iterable[Works], size: Callable[[Dim], int]) -> Works:
    """Return the works of those loops whose every op is small at these sizes."""
    return Works().union(*(works for works in loops if all(size(work) <= MAX_NEST_WORK for work in works)))


def suits_a_nest(loop: Node, small: Works) -> bool:
    """Tell whether a loop works on scalars and small arrays, or on sizes that no kernel could be tiled for."""
    (body,) = loop.bodies
    unsure = _works(body, _bound_in(body)) - small
    return bool(size_bound_in(loop)) or all(dims.when_large(work) <= MAX_NEST_WORK for work in unsure)


def size_bound_in(holder: Node) -> Node | None:
    """Return a node that binds a size in a loop or a branch, other than in a loop within it."""
    return next((node for node in _own_nodes(holder) if node.op.binds), None)


def _own_nodes(holder: Node) -> Iterator[Node]:
    for body in holder.bodies:
        for node in body.nodes:
            yield from _own_nodes(node) if isinstance(node.op, If) else [node]


def constants_in(loop: Node) -> list[Node]:
    """Return the constants that have axes, at any depth. A nest is given them after the loop's operands."""
    (body,) = loop.bodies
    return [node for node in body.walk() if isinstance(node.op, table.Constant) and node.rank]


def work_of(node: Node) -> Dim:
    """Return about how many elements or multiply-adds a node takes."""
    if node.op.kind in (Kind.LOAD, Kind.VIEW, Kind.INDEX, Kind.CONTROL):
        return 0
    if node.op.kind is Kind.MATMUL:
        return dims.product(node.shape) * node.inputs[0].shape[-1]
    if isinstance(node.op, table.Solve):
        return dims.product(node.inputs[0].shape) * sum(node.shape)
    if node.has_results:
        return sum(dims.product(x.shape) for x in node.inputs)
    if isinstance(node.op, table.Update):
        node = node.inputs[1]
    elif node.op.kind is Kind.REDUCE:
        node = node.inputs[0]
    return dims.product(node.shape)
