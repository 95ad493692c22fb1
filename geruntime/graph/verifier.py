"""Checks that a graph is sound: the tests run it after every pass, and loading a file runs its last part."""

from collections.abc import Set
from typing import NoReturn

from geruntime.core.errors import GeError, GeValueError
from geruntime.graph import dims, table
from geruntime.graph.checks import Checks
from geruntime.graph.control import Result
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Graph, Node


class UnsoundGraphError(GeValueError):
    """A graph breaks the rules of the IR."""


def verify(graph: Graph) -> None:
    """Raise UnsoundGraphError unless each node follows its inputs, and is what its op's rule makes of them."""
    verify_nodes(graph)
    verify_interface(graph)


def verify_nodes(graph: Graph) -> None:
    """Check all but the interface, which a body on its own cannot show to be sound."""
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
        for body in node.bodies:
            verify_nodes(body)
        known.add(node)


def verify_interface(graph: Graph) -> None:
    """Raise UnsoundGraphError unless the inputs and the results fit the nodes, and the inputs give the sizes."""
    labels = {
        dims.label_of(size) for x in graph.inputs.values() for size in x.shape if not isinstance(size, int)
    }
    _verify_scope(graph, {label for label in labels if label}, is_body=False)
    labels |= {label for node in graph.nodes for label in node.op.binds}
    if None in labels or not all(fact.labels <= labels for fact in graph.requirements):
        raise UnsoundGraphError("a dimension does not follow from the inputs' shapes")
    for target, value in graph.updates.items():
        is_alike = (target.dtype, target.shape) == (value.dtype, value.shape)
        if not is_alike or not isinstance(target.op, table.Variable | table.Input):
            raise UnsoundGraphError(f"{value.name} cannot be assigned to {target.name}")


def _verify_scope(graph: Graph, labels: Set[str], *, is_body: bool) -> None:
    """Check the ends of a graph or a body, and that its nodes use only the symbols that are bound by then."""
    if strays := {*graph.results, *graph.updates, *graph.aliases.values()}.difference(graph.nodes):
        raise UnsoundGraphError(f"{strays.pop().name} is not among the graph's nodes")
    fed = {node for node in graph.nodes if isinstance(node.op, table.Input)}
    if len(graph.inputs) != len(fed) or set(graph.inputs.values()) != fed:
        raise UnsoundGraphError("the list of inputs does not match the input nodes")
    read = [source for node in graph.nodes if not isinstance(node.op, Result) for source in node.inputs]
    if any(node.has_results for node in (*read, *graph.results)):
        raise UnsoundGraphError("a loop, a branch or a host task is read other than through its results")
    results = [(node.op, node.inputs) for node in graph.nodes if isinstance(node.op, Result)]
    if len(set(results)) < len(results):
        raise UnsoundGraphError("two nodes give one result of a loop or a branch")
    for node in graph.nodes:
        if node.op.binds:
            if not labels.isdisjoint(node.op.binds) or len(set(node.op.binds)) < len(node.op.binds):
                raise UnsoundGraphError(f"{node.name} binds a size a second time")
            labels = labels | set(node.op.binds)
        if is_body and isinstance(node.op, table.Variable):
            raise UnsoundGraphError(f"the variable {node.name} is in a body")
        if not node.is_static and not dims.symbols_among([node.shape, *node.op.symbolic_dims]) <= labels:
            raise UnsoundGraphError(
                f"{node.name} has a size that nothing binds: it does not follow from the inputs' shapes"
            )
        for body in node.bodies:
            _verify_scope(body, labels, is_body=True)


class _NodeChecks(Checks):
    def __init__(self, node: Node) -> None:
        self._node = node

    def fail(self, message: str, error: type[GeError] = GeValueError) -> NoReturn:
        raise UnsoundGraphError(f"{self._node}: {message}")

    def defer(self, dim: Dim, allowed: Shape, message: str, details: tuple[Dim | Shape, ...]) -> None:
        """Let it pass: it may follow from the graph's requirements without being one of them."""
