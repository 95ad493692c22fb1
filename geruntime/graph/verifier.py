"""Checks that a graph is sound: the tests run it after every pass, and loading a file runs its last part."""

from collections.abc import Set
from typing import NoReturn

from geruntime.core.errors import GeError, GeValueError
from geruntime.graph import dims, table
from geruntime.graph.checks import Checks
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Graph, Node


class UnsoundGraphError(GeValueError):
    """A graph breaks the rules of the IR."""


def verify(graph: Graph) -> None:
    """Raise UnsoundGraphError unless each node follows its inputs, and is what its op's rule makes of them."""
    known: set[Node] = set()
    for node in graph.nodes:
        check = _NodeChecks(node)
        if node in known or not known.issuperset(node.inputs):
            check.fail("it comes twice, or before one of its inputs")
        try:
            dtype, shape = node.op.infer(check, *node.inputs)
        except TypeError as error:  # the wrong number of inputs
            check.fail(str(error))
        if (dtype, shape) != (node.dtype, node.shape):
            check.fail(f"its op gives {dtype}{dims.format_shape(shape)}")
        node.op.check_bounds(check, *node.inputs)
        known.add(node)
    sizes = {size for node in graph.nodes for size in (*node.shape, *node.op.symbolic_dims)}
    verify_interface(graph, frozenset[str]().union(*map(dims.symbols_in, sizes)))


def verify_interface(graph: Graph, symbols: Set[str]) -> None:
    """Raise UnsoundGraphError unless the inputs and the results fit the nodes, and the inputs give `symbols`."""
    if strays := {*graph.results, *graph.updates, *graph.aliases.values()}.difference(graph.nodes):
        raise UnsoundGraphError(f"{strays.pop().name} is not among the graph's nodes")
    fed = {node for node in graph.nodes if isinstance(node.op, table.Input)}
    if len(graph.inputs) != len(fed) or set(graph.inputs.values()) != fed:
        raise UnsoundGraphError("the list of inputs does not match the input nodes")
    labels = {dims.label_of(size) for node in fed for size in node.shape if not isinstance(size, int)}
    if None in labels or not symbols <= labels:
        raise UnsoundGraphError("a dimension does not follow from the inputs' shapes")
    for target, value in graph.updates.items():
        is_alike = (target.dtype, target.shape) == (value.dtype, value.shape)
        if not is_alike or not isinstance(target.op, table.Variable | table.Input):
            raise UnsoundGraphError(f"{value.name} cannot be assigned to {target.name}")


class _NodeChecks(Checks):
    def __init__(self, node: Node) -> None:
        self._node = node

    def fail(self, message: str, error: type[GeError] = GeValueError) -> NoReturn:
        raise UnsoundGraphError(f"{self._node}: {message}")

    def defer(self, dim: Dim, allowed: Shape, message: str, details: tuple[Dim | Shape, ...]) -> None:
        """Let it pass: it may follow from the graph's requirements without being one of them."""
