"""A graph as its author sees it: a layer for each ONNX node or NumPy call, whatever primitives that became."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby

from geruntime.core.errors import GeValueError, did_you_mean
from geruntime.graph.control import Result
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.op import Kind
from geruntime.graph.table import Reshape, Size


@dataclass(frozen=True, eq=False, slots=True)
class Layer:
    """The nodes that one ONNX node or NumPy call became. Inputs, constants and variables are in no layer."""

    # The ONNX node's name, or else that of its value.
    name: str
    nodes: tuple[Node, ...]
    # What it reads from outside, and what of its own is seen from outside.
    operands: tuple[Node, ...]
    results: tuple[Node, ...]

    @property
    def origin(self) -> Origin:
        """The ONNX node or NumPy call."""
        return self.nodes[0].origin

    @property
    def is_control(self) -> bool:
        """Whether it is a loop or a branch with its results, or binds a size."""
        return self.nodes[0].op.kind is Kind.CONTROL

    @property
    def is_view(self) -> bool:
        """Whether it only changes how its operand is addressed."""
        return all(node.op.kind is Kind.VIEW for node in self.nodes)


def find_layers(graph: Graph) -> list[Layer]:
    """Return the layers of a graph that no pass has touched, in order."""
    runs = list(_runs(graph))
    operands = []
    for run in runs:
        own = set(run)
        operands.append(tuple(dict.fromkeys(x for node in run for x in node.inputs if x not in own)))
    seen = set(graph.results).union(*operands)
    uses = Counter(run[0].origin.name for run in runs)
    return [
        Layer(
            run[0].origin.name if run[0].origin.name and uses[run[0].origin.name] == 1 else run[-1].name,
            run,
            read,
            tuple(node for node in run if node in seen or node is run[-1]),
        )
        for run, read in zip(runs, operands, strict=True)
    ]


def _runs(graph: Graph) -> Iterator[tuple[Node, ...]]:
    computed = (node for node in graph.nodes if node.op.kind is not Kind.LOAD)
    for _, group in groupby(computed, _layer_key):
        run, sizes = list(group), []
        while run and isinstance(
            run[-1].op, Size
        ):  # reading x.shape is no call, and trails the one before it
            sizes.append(run.pop())
        yield from (tuple(nodes) for nodes in (run, sizes[::-1]) if nodes)


def _layer_key(node: Node) -> int:
    """Return an identity, since two calls on one line have equal origins. A loop or a branch is a layer."""
    node = node.inputs[0] if isinstance(node.op, Result) else node
    return id(node.origin if node.origin.op_type and node.op.kind is not Kind.CONTROL else node)


def scope_of(node: Node) -> tuple[str, ...]:
    """Split a node's scope at its dots, except before a number: `encoder`, `layer.0`, `attention`."""
    parts = re.split(r"\.(?!\d)", node.origin.scope)[:16]
    return tuple(part for part in parts if part not in ("", "<locals>", "<module>"))


def dense_source(node: Node) -> Node:
    """Return the value whose memory `node` shares: a reshape of dense memory is that memory."""
    while isinstance(node.op, Reshape):
        node = node.inputs[0]
    return node


def view_chain(node: Node) -> list[Node]:
    """Return `node` and what it is a view of, down to the first value that is no view."""
    chain = [node]
    while chain[-1].op.kind is Kind.VIEW:
        chain.append(chain[-1].inputs[0])
    return chain


def select_nodes(graph: Graph, patterns: Iterable[str]) -> set[Node]:
    """Return the nodes that `keep=` means, at any depth: whole layers, and any inputs or constants that it names.

    A pattern is the name of a layer or a value if there is one, else an op type, a scope or a glob.
    """
    bodies = (body for node in graph.walk() for body in node.bodies)
    layers = [layer for own in (*bodies, graph) for layer in find_layers(own)]
    layer_of = {node: layer for layer in layers for node in layer.nodes}
    named = graph.names | {layer.name: layer.nodes[-1] for layer in layers}
    selected: set[Node] = set()
    for pattern in patterns:
        if pattern in named:
            found = view_chain(named[pattern])[-1:]
        else:
            found = [layer.nodes[0] for layer in layers if _matches(layer, pattern)]
        if not found:
            known = {*named, *(text for x in layers for text in (x.origin.op_type, x.origin.scope))}
            hint = did_you_mean(pattern, known)
            raise GeValueError(f"keep= matches no node, value, op type or scope with {pattern!r}{hint}")
        for node in found:
            selected.update(layer_of[node].nodes if node in layer_of else [node])
    return selected


def _matches(layer: Layer, pattern: str) -> bool:
    origin = layer.origin
    return bool(pattern) and (
        pattern.lower() == origin.op_type.lower()
        or fnmatchcase(layer.name, pattern)
        or fnmatchcase(origin.scope, pattern)
        or fnmatchcase(origin.scope, f"{pattern}.*")
    )
