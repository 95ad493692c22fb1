"""A body while it is built, when it still uses the values around it, and its closing into a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from geruntime.graph import table
from geruntime.graph.ir import Graph, Node, Requirement
from geruntime.graph.op import Kind


@dataclass(eq=False, slots=True)
class Body:
    """What was added to a builder within `with builder.body()`."""

    nodes: list[Node] = field(default_factory=list)
    requirements: dict[Requirement, None] = field(default_factory=dict)

    def captured(self, outputs: Iterable[Node]) -> list[Node]:
        """Return the values from around it that it needs as operands."""
        return [node for node in self._outer(outputs) if not _is_copied_in(node)]

    def closed(self, parameters: Sequence[Node], captured: Sequence[Node], outputs: Sequence[Node]) -> Graph:
        """Return the graph that takes its own `parameters`, and then a stand-in for each value in `captured`."""
        new = {node: replace(node) for node in parameters}
        new |= {x: replace(x, op=table.Input(x.dtype, x.shape), inputs=()) for x in captured}
        inputs = list(new.values())
        for node in (*self._outer(outputs), *self.nodes):
            if node not in new:
                new[node] = replace(node, inputs=tuple(new[source] for source in node.inputs))
        return body_graph(new.values(), inputs, [new[node] for node in outputs])

    def _outer(self, outputs: Iterable[Node]) -> list[Node]:
        own = set(self.nodes)
        used = dict.fromkeys([*(source for node in self.nodes for source in node.inputs), *outputs])
        outer: dict[Node, None] = {}
        for node in (node for node in used if node not in own):
            chain = [node]
            while chain[-1].inputs and _is_copied_in(chain[-1]):
                chain.append(chain[-1].inputs[0])
            outer |= dict.fromkeys(reversed(chain))
        return list(outer)


def _is_copied_in(node: Node) -> bool:
    """Tell whether a body is better off with a node of its own, which passes and kernels can see through."""
    if isinstance(node.op, table.Reshape):  # across the axes of a view, it is a copy
        before, after = ([size for size in x.shape if size != 1] for x in (*node.inputs, node))
        return before == after or node.inputs[0].op.kind is not Kind.VIEW
    return node.op.kind in (Kind.VIEW, Kind.INDEX) or isinstance(node.op, table.Constant)


def body_graph(nodes: Iterable[Node], inputs: Iterable[Node], outputs: Iterable[Node]) -> Graph:
    """Return a body. Its inputs and outputs go by position."""
    ins, outs = ({str(at): node for at, node in enumerate(ends)} for ends in (inputs, outputs))
    return Graph(tuple(nodes), ins, outs)
