"""Compiles and runs the graphs of one cell. A loop's graphs are compiled once."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from geruntime.capture.deferred import pending
from geruntime.capture.journal import Journal
from geruntime.capture.records import CellOptions, GraphRun
from geruntime.capture.segment import Real, Segment
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Graph, Node
from geruntime.graph.rewriting import rewrite
from geruntime.runtime.model import Model, compile
from geruntime.tracing.tracer import Tracer


@dataclass(slots=True)
class _Reusable:
    """What runs the graphs of one structure. The constants that differ among them are fed to it as inputs."""

    record: GraphRun
    model: Model
    # The name of the input that stands for the constant at each of these positions.
    varying: dict[int, str] = field(default_factory=dict)


class Executions:
    """The graphs that a cell has run."""

    def __init__(self, journal: Journal, options: CellOptions) -> None:
        self.graphs: list[GraphRun] = []
        self.runs = 0
        self._journal = journal
        self._options = options
        self._known: dict[Hashable, _Reusable] = {}
        self._offered: tuple[Graph, dict[str, Real]] | None = None

    def run(self, segment: Segment, *, is_whole: bool, is_last: bool = False) -> None:
        """Compute the live-out values of a segment. It `is_whole` if nothing before it has run in NumPy."""
        named = segment.named_values(self._journal.namespace)
        memories = segment.owed_memories(named)
        if self._options.name:
            self._offer(segment, named, is_whole)
        outputs = {name: segment.stored(memory) for name, memory in memories.items()}
        results = self._compute(*segment.graph(outputs, self._journal.labels)) if outputs else []
        if self._options.run:
            if not is_last:
                self._journal.before_writing(item.array for item in segment.written)
            segment.deliver(dict(zip(memories.values(), results, strict=True)))

    def named_model(self) -> tuple[Model, dict[str, Real]] | None:
        """Return the cell as a Model, from the notebook's arrays to the variables that it assigns, and its feeds."""
        if self._offered is None:
            return None
        graph, feeds = self._offered
        same = (record.model for record in self.graphs if _ends(record.graph) == _ends(graph))
        return next(same, None) or compile(graph, **self._options.compile), feeds

    def close(self) -> None:
        """Let go of the graphs and their feeds."""
        self.graphs, self._known, self._offered = [], {}, None

    def _compute(self, graph: Graph, feeds: dict[str, Real]) -> list[Real]:
        start = perf_counter()
        structure = _structure(graph)
        if structure not in self._known:
            model = compile(graph, **self._options.compile)
            self.graphs.append(GraphRun(graph, model, feeds))
            self._known[structure] = _Reusable(self.graphs[-1], model)
        known = self._known[structure]
        record = known.record
        feeds = dict(zip(record.graph.inputs, feeds.values(), strict=True)) | self._varying_feeds(
            known, graph
        )
        known.model.plan(feeds)
        planned = perf_counter()
        record.compile_seconds += planned - start
        if not self._options.run:
            return []
        results = known.model.run(feeds)
        record.run_seconds += perf_counter() - planned
        record.count += 1
        self.runs += 1
        return list(results.values())

    def _varying_feeds(self, known: _Reusable, graph: Graph) -> dict[str, Any]:
        """Return the values of the constants that vary, after compiling again if yet another one does."""
        first = known.record.graph
        differing = {
            index: f"<constant {index}>"
            for index, (old, new) in enumerate(zip(first.nodes, graph.nodes, strict=True))
            if isinstance(old.op, table.Constant) and isinstance(new.op, table.Constant) and old is not new
            if old.op.value.tobytes() != new.op.value.tobytes()
        }
        if differing.keys() - known.varying.keys():
            known.varying |= differing
            inputs = {**first.inputs, **{name: first.nodes[index] for index, name in known.varying.items()}}
            known.model = compile(_with_sources(first, inputs, {}), **self._options.compile)
        return {name: graph.nodes[index].op.reference(NO_SIZES) for index, name in known.varying.items()}

    def _offer(self, segment: Segment, named: Mapping[str, Tracer], is_whole: bool) -> None:
        """Keep this segment's graph as the one to name, if it is the largest so far."""
        if self._offered and len(self._offered[0].nodes) >= len(segment.trace.nodes):
            return
        outputs = {name: named[name].node for name in self._options.outputs or named if name in named}
        if not outputs:
            live_out = [
                tracer for deferred in segment.live_out.values() if (tracer := pending(deferred)) is not None
            ]
            outputs = {"result": live_out[-1].node} if live_out else {}
            outputs |= {item.node.name: item.tracer.node for item in segment.written}
        if not outputs:
            return
        graph, feeds = segment.graph(outputs, self._journal.labels)
        # After a fallback, an array that the cell made may depend on the notebook's, and has to stay an input.
        made_here = [
            name for name, array in feeds.items() if is_whole and id(array) not in self._journal.labels
        ]
        if constants := {graph.inputs[name]: np.array(feeds.pop(name), order="C") for name in made_here}:
            graph = _with_sources(graph, {name: graph.inputs[name] for name in feeds}, constants)
        self._offered = graph, feeds


def _ends(graph: Graph) -> list[tuple[str, Node]]:
    return [*graph.inputs.items(), *graph.outputs.items()]


def _with_sources(graph: Graph, inputs: Mapping[str, Node], constants: Mapping[Node, Any]) -> Graph:
    """Return a copy of the graph in which these nodes are the inputs, and those are constants."""
    names = {node: name for name, node in inputs.items() if not isinstance(node.op, table.Input)}

    def swap(b: Builder, node: Node) -> Node | None:
        if node in constants:
            return b.constant(constants[node])
        return b.input(names[node], node.dtype, node.shape) if node in names else None

    return rewrite(graph, swap)


def _structure(graph: Graph) -> Hashable:
    """Return a key that is equal for graphs which differ only in names and in the values of constants."""
    number = {node: index for index, node in enumerate(graph.nodes)}

    def describe(node: Node) -> Hashable:
        op = None if isinstance(node.op, table.Constant) else node.op
        return op, node.dtype, node.shape, *map(number.get, node.inputs)

    return *map(describe, graph.nodes), *(number[node] for _, node in _ends(graph))
