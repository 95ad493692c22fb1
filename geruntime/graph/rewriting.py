"""The one way to map a graph to a graph. A rule looks at a node and returns its replacement, or None."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Graph, Holder, Node
from geruntime.graph.op import Op


class Rewriter(Builder):
    """The builder that a rule adds to. New nodes are named after the one that the rule is looking at."""

    # That node as the old graph has it. The rule is given it with its inputs replaced.
    original: Node

    def __init__(self) -> None:
        super().__init__()
        # What stands for each node of the old graph so far.
        self.current: dict[Node, Node] = {}
        self.aliases: dict[str, Node] = {}
        self._known = 0

    def visit(self, old: Node, rule: "Rule") -> None:
        """Add what `rule` makes of a node whose inputs have been visited."""
        self.original, self.origin, self._known = old, old.origin, len(self.nodes)
        node = self._carried_over(old)
        new = self.current[old] = rule(self, node) or node
        assert (new.dtype, new.shape) == (node.dtype, node.shape), f"{new} cannot stand for {node}"
        if new is node:
            self.nodes.append(node)
        elif new in self.nodes[self._known :]:
            new.name = node.name
        elif new.name != node.name:
            self.aliases[node.name] = new

    def _carried_over(self, old: Node) -> Node:
        """Return a node with all that it holds of the old graph replaced, which is its inputs."""
        inputs = tuple(self.current[source] for source in old.inputs)
        return old if inputs == old.inputs else replace(old, inputs=inputs)

    def _new_name(self, op: Op) -> str:
        return f"{self.original.name}/{op.name}_{len(self.nodes) - self._known}"


Rule: TypeAlias = Callable[[Rewriter, Node], Node | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` to each node in order, after its inputs. A replacement answers to the old node's name.

    An input that the rule replaces is one no longer, and those that it adds come last. `graph` is left as it was.
    Bodies are graphs of their own: `everywhere` takes a pass through them.
    """
    b = Rewriter()
    for node in graph.nodes:
        b.visit(node, rule)
    new = b.current
    inputs = {name: new[node] for name, node in graph.inputs.items()}
    return replace(
        graph,
        nodes=tuple(b.nodes),
        inputs={name: node for name, node in inputs.items() if isinstance(node.op, table.Input)} | b.inputs,
        outputs={name: new[node] for name, node in graph.outputs.items()},
        updates={new[target]: new[value] for target, value in graph.updates.items()},
        requirements=tuple(dict.fromkeys([*graph.requirements, *b.requirements])),
        aliases={name: new[node] for name, node in graph.aliases.items()} | b.aliases,
    )


def everywhere(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """Apply a pass to each body, innermost first, and then to the graph. It must keep inputs and outputs in place."""

    def enter(b: Rewriter, node: Node) -> Node | None:
        if not isinstance(node.op, Holder):
            return None
        # What a pass requires follows from what was required before it.
        bodies = [replace(everywhere(body, transform), requirements=()) for body in node.bodies]
        return b.add(node.op.with_bodies(bodies), *node.inputs)

    return transform(rewrite(graph, enter) if graph.depth else graph)
