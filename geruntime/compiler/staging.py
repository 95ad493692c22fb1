"""Cuts a graph where it binds a size, into graphs whose sizes all follow from their inputs' shapes.

A node goes into the last stage that it can, where it fuses with its readers. Effects and checks keep their order.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from geruntime.compiler.dead_code import must_run
from geruntime.core.dtypes import BOOL
from geruntime.graph import dims, table
from geruntime.graph.control import results_of
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.op import Kind

# Each stage has its own of these, which cost nothing.
_REPEATED = (Kind.LOAD, Kind.VIEW, Kind.INDEX)


@dataclass(frozen=True, slots=True)
class Stage:
    """A part of a graph. Its inputs are the values `reads`, then an empty array (n, 0) for each size in `labels`."""

    graph: Graph
    reads: tuple[Node, ...]
    labels: tuple[str, ...]
    gives: tuple[Node, ...]
    has_work: bool


class Staging:
    """The stages of one graph: one before each node that binds a size, and the last."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._results = graph, results_of(graph)
        self.binders = [node for node in graph.nodes if node.op.binds]
        # The stage that computes each value, or after which a binder gives it.
        self._stage_of: dict[Node, int] = dict.fromkeys(graph.inputs.values(), -1)
        waiting: list[Node] = []
        number = 0
        for node in graph.nodes:
            if node.op.binds:
                self._place([*waiting, *node.inputs], number)
                self._stage_of |= dict.fromkeys([node, *self.values_of(node)], number)
                waiting, number = [], number + 1
            elif isinstance(node.op, table.Check) or must_run(node):
                waiting.append(node)
        self._place([*waiting, *graph.results], number)

    def values_of(self, binder: Node) -> list[Node]:
        """Return the values that a binder gives."""
        return self._results.get(binder, [binder])

    def stages(self) -> list[Stage]:
        """Return the stage before each binder."""
        wanted = set(self._reads(self._own(len(self.binders)), self._graph.results))
        stages: list[Stage] = []
        for number, binder in reversed([*enumerate(self.binders)]):
            wanted.update(self._reads([], binder.inputs))
            own = self._own(number)
            gives = [node for node in own if node in wanted]
            stages.insert(0, self._stage(own, {f"{x.name}#{at}": x for at, x in enumerate(gives)}, {}))
            wanted.update(stages[0].reads)
        return stages

    def last(self, outputs: Mapping[str, Node]) -> Stage:
        """Return the stage that gives these of the graph's outputs, and makes its writes."""
        return self._stage(self._own(len(self.binders)), outputs, self._graph.updates)

    def is_early(self, node: Node) -> bool:
        """Tell whether a value has an array of its own before the last stage."""
        return 0 <= self._stage_of.get(node, -1) < len(self.binders)

    def _place(self, roots: list[Node], number: int) -> None:
        seen = set()
        while roots:
            if (node := roots.pop()) not in self._stage_of and node not in seen:
                seen.add(node)
                roots += [*node.inputs, *self._results.get(node, ())]
        self._stage_of |= {node: number for node in seen if node.op.kind not in _REPEATED}

    def _own(self, number: int) -> list[Node]:
        given = {value for binder in self.binders for value in (binder, *self.values_of(binder))}
        return [x for x in self._graph.nodes if self._stage_of.get(x) == number and x not in given]

    def _with_sources(self, own: Collection[Node], ends: Iterable[Node]) -> list[Node]:
        """Return some nodes, with the views and constants that they need, and the values that those are of."""
        found, waiting = set(own), [*ends, *(source for node in own for source in node.inputs)]
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += () if node in self._stage_of else node.inputs
        return [node for node in self._graph.nodes if node in found]

    def _reads(self, own: list[Node], ends: Iterable[Node]) -> list[Node]:
        mine = set(own)
        return [x for x in self._with_sources(mine, ends) if x in self._stage_of and x not in mine]

    def _stage(self, own: list[Node], outputs: Mapping[str, Node], updates: Mapping[Node, Node]) -> Stage:
        ends = [*outputs.values(), *updates, *updates.values()]
        reads, nodes = self._reads(own, ends), self._with_sources(own, ends)
        inputs: dict[str, Node] = {}
        new: dict[Node, Node] = {}
        for at, node in enumerate(reads):
            # An input's sizes are bare symbols, so a formula comes back through a slice of the whole.
            shape = tuple(
                size if isinstance(size, int) or dims.label_of(size) else dims.symbol(f"{at}#{axis}")
                for axis, size in enumerate(node.shape)
            )
            fed = replace(node, op=table.Input(node.dtype, shape), inputs=(), shape=shape)
            inputs[f"<{at}> {node.name}"] = fed
            whole = table.Slice.plain(node.shape, (0,) * node.rank, (1,) * node.rank)
            new[node] = fed if shape == node.shape else replace(node, op=whole, inputs=(fed,))
        for node in nodes:
            if node not in new:
                new[node] = replace(node, inputs=tuple(map(new.__getitem__, node.inputs)))
        part = Graph(tuple(new.values()), {}, {})
        used = dims.symbols_among((*node.shape, *node.op.symbolic_dims) for node in part.walk())
        known = {*self._graph.given_labels, *(label for node in self.binders for label in node.op.binds)}
        labels = sorted((used & known) - dims.symbols_among(node.shape for node in inputs.values()))
        for label in labels:
            shape = (dims.symbol(label), 0)
            inputs[f"<{label}>"] = Node(table.Input(BOOL, shape), (), BOOL, shape, Origin("input"), label)
        graph = Graph(
            tuple(dict.fromkeys([*inputs.values(), *new.values()])),
            inputs,
            {name: new[node] for name, node in outputs.items()},
            {new[target]: new[value] for target, value in updates.items()},
            tuple(fact for fact in self._graph.requirements if fact.labels <= used),
        )
        return Stage(graph, tuple(reads), tuple(labels), tuple(outputs.values()), bool(own or ends))
