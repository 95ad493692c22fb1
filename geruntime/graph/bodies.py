"""A body while it is built, when it still uses the values around it, and its closing into a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from geruntime.graph import table
from geruntime.graph.ir import Graph, Node, Requirement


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
        new |= {node: replace(node) for node in self._outer(outputs) if node not in new}
        for node in self.nodes:
            if node not in new:
                new[node] = replace(node, inputs=tuple(new[source] for source in node.inputs))
        return body_graph(new.values(), inputs, [new[node] for node in outputs])

    def _outer(self, outputs: Iterable[Node]) -> list[Node]:
        own = set(self.nodes)
        used = dict.fromkeys([*(source for node in self.nodes for source in node.inputs), *outputs])
        return [node for node in used if node not in own]


def _is_copied_in(node: Node) -> bool:
    """Tell whether a body is better off with a node of its own, which passes and kernels can see through."""
    return isinstance(node.op, table.Constant | table.Size | table.Iota)


def body_graph(nodes: Iterable[Node], inputs: Iterable[Node], outputs: Iterable[Node]) -> Graph:
    """Return a body. Its inputs and outputs go by position."""
    ins, outs = ({str(at): node for at, node in enumerate(ends)} for ends in (inputs, outputs))
    return Graph(tuple(nodes), ins, outs)
