"""Compiles and runs the graphs of one cell. A loop's graphs are compiled once."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from geruntime.frontends.cells.deferred import pending
from geruntime.frontends.cells.journal import Journal
from geruntime.frontends.cells.records import CellOptions, GraphRun
from geruntime.frontends.cells.segment import Real, Segment
from geruntime.graph import table
from geruntime.graph.ir import Graph, Node
from geruntime.graph.tracing.tracer import Tracer
from geruntime.runtime.model import Model, compile


class Executions:
    """The graphs that a cell has run."""

    def __init__(self, journal: Journal, options: CellOptions) -> None:
        self.graphs: list[GraphRun] = []
        self.runs = 0
        self._journal = journal
        self._options = options
        # For each structure: its record, and the latest model with the constants that it holds.
        self._known: dict[Hashable, tuple[GraphRun, Model, Hashable]] = {}
        self._offered: Graph | None = None

    @property
    def different_graphs(self) -> int:
        return len(self.graphs)

    def run(self, segment: Segment, *, is_whole: bool, is_last: bool = False) -> None:
        """Compute what a segment owes. It `is_whole` if nothing before it has run in NumPy."""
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

    def _compute(self, graph: Graph, feeds: dict[str, Real]) -> list[Real]:
        start = perf_counter()
        structure, constants = _signature(graph)
        record, model, held = self._known.get(structure, (None, None, None))
        if model is None or held != constants:
            model = compile(graph, **self._options.compile)
        else:
            graph = model._source
        if record is None:
            record = GraphRun(graph, model, feeds)
            self.graphs.append(record)
        self._known[structure] = (record, model, constants)
        feeds = dict(zip(graph.inputs, feeds.values(), strict=True))
        model.plan(feeds)
        planned = perf_counter()
        record.compile_seconds += planned - start
        if not self._options.run:
            return []
        results = model.run(feeds)
        record.run_seconds += perf_counter() - planned
        record.count += 1
        self.runs += 1
        return list(results.values())

    def _offer(self, segment: Segment, named: Mapping[str, Tracer], is_whole: bool) -> None:
        """Keep this segment's graph as the one to name, if it is the largest so far."""
        if self._offered and len(self._offered.nodes) >= len(segment.recording.nodes):
            return
        outputs = {name: named[name].node for name in self._options.outputs or named if name in named}
        if not outputs:
            owed = [tracer for deferred in segment.owed.values() if (tracer := pending(deferred)) is not None]
            outputs = {"result": owed[-1].node} if owed else {}
            outputs |= {item.node.name: item.tracer.node for item in segment.written}
        if outputs:
            graph, feeds = segment.graph(outputs, self._journal.labels)
            made_here = {
                name: array for name, array in feeds.items() if id(array) not in self._journal.labels
            }
            self._offered = _with_constants(graph, made_here if is_whole else {})

    def named_model(self) -> Model | None:
        """Return the cell as a Model: from the notebook's arrays that it reads to the variables that it assigns."""
        if self._offered is None:
            return None
        for record in self.graphs:
            ends = ((list(g.inputs.items()), list(g.outputs.items())) for g in (record.graph, self._offered))
            if next(ends) == next(ends):
                return record.model
        return compile(self._offered, **self._options.compile)


def _with_constants(graph: Graph, arrays: Mapping[str, Any]) -> Graph:
    """Return the graph with a copy of each of `arrays` in place of the input of that name."""
    if not arrays:
        return graph
    values = {graph.inputs[name]: np.array(array, order="C") for name, array in arrays.items()}
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        new[node] = replace(node, inputs=tuple(new[source] for source in node.inputs))
        if node in values:
            new[node].op, new[node].attributes = table.CONSTANT, {"value": values[node]}
    inputs, outputs, aliases = (
        {name: new[node] for name, node in group.items()}
        for group in (graph.inputs, graph.outputs, graph.aliases)
    )
    inputs = {name: node for name, node in inputs.items() if name not in arrays}
    return Graph(tuple(new.values()), inputs, outputs, aliases=aliases)


def _signature(graph: Graph) -> tuple[Hashable, Hashable]:
    """Return two keys. Graphs that agree in the first share their kernels, and in both, their results."""
    number = {node: index for index, node in enumerate(graph.nodes)}

    def describe(node: Node) -> Hashable:
        attributes = () if node.op is table.CONSTANT else tuple(node.attributes.items())
        return node.op, node.dtype, node.shape, attributes, *map(number.get, node.inputs)

    ends = (tuple(map(number.get, group.values())) for group in (graph.inputs, graph.outputs))
    constants = (node.attributes["value"].tobytes() for node in graph.nodes if node.op is table.CONSTANT)
    return (*map(describe, graph.nodes), *ends), tuple(constants)
