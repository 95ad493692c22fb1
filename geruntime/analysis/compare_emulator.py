"""Runs a graph in NumPy with any set of its layers narrow. A trial compiles nothing, and every value can be seen."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geruntime.compiler.precision import Precision, with_narrow_bodies
from geruntime.core.errors import GeIndexError
from geruntime.graph import table
from geruntime.graph.control import Result
from geruntime.graph.feeds import bind_sizes, coerce_feeds, with_bound_sizes
from geruntime.graph.ir import Graph, Holder, Node
from geruntime.graph.layers import Layer, find_layers, view_chain
from geruntime.graph.reference import evaluate, evaluate_all
from geruntime.graph.reference_ops import Array

Values = dict[Node, Array]


@dataclass(slots=True)
class Losses:
    """How many elements some roundings took out of range."""

    overflows: int = 0
    flushed: int = 0


@dataclass(frozen=True, slots=True)
class Observation:
    """The results of one layer, computed three ways."""

    layer: Layer
    # With nothing narrow; with all but this layer narrow; with everything narrow.
    exact: list[Array]
    inherited: list[Array]
    actual: list[Array]
    losses: Losses


class Emulator:
    """One graph at one precision."""

    def __init__(self, graph: Graph, precision: Precision) -> None:
        self.graph = graph
        self.layers = find_layers(graph)
        self._precision = precision
        self._rounded_constants: Values = {}

    def outputs(self, feeds: Mapping[str, Any], narrow: Collection[str]) -> list[Array]:
        """Return the outputs when only the layers with these names are narrow."""
        run = _Run(self.graph, self.layers, feeds)
        for layer in self.layers:
            run.advance(layer, self._compute(layer, run, is_narrow=layer.name in narrow))
        return [run.values[node] for node in self.graph.outputs.values()]

    def observe(self, feeds: Mapping[str, Any]) -> Iterator[Observation]:
        """Run with nothing narrow and with everything narrow, side by side."""
        wide, low = _Run(self.graph, self.layers, feeds), _Run(self.graph, self.layers, feeds)
        for layer in self.layers:
            losses = Losses()
            exact = self._compute(layer, wide, is_narrow=False)
            try:
                inherited = self._compute(layer, low, is_narrow=False)
                actual = self._compute(layer, low, is_narrow=True, losses=losses)
            except GeIndexError:  # an earlier rounding spoiled an index; start afresh, to see the rest
                inherited = actual = exact
            yield Observation(layer, exact, inherited, actual, losses)
            wide.advance(layer, exact)
            low.advance(layer, actual)

    def _compute(
        self, layer: Layer, run: "_Run", *, is_narrow: bool, losses: Losses | None = None
    ) -> list[Array]:
        values = {x: run.values[x] for x in layer.operands}
        if layer.nodes[0].bodies:
            return self._run_holder(layer, values, run, is_narrow=is_narrow)

        def round_all(nodes: list[Node]) -> None:
            for node in nodes if is_narrow else ():
                before, values[node] = values[node], self._rounded(node, values[node])
                if losses is not None:
                    losses.overflows += self._precision.count_overflows(before)
                    losses.flushed += int(np.count_nonzero((before != 0) & (values[node] == 0)))

        round_all(self._precision.operands(layer))
        for node in layer.nodes:
            values[node] = run.evaluate(node, [values[x] for x in node.inputs])
        round_all(self._precision.results(layer))
        return [values[node] for node in layer.results]

    def _run_holder(self, layer: Layer, values: Values, run: "_Run", *, is_narrow: bool) -> list[Array]:
        """Run a loop or a branch with all of its layers narrow, or none."""
        holder = layer.nodes[0]
        assert isinstance(holder.op, Holder)
        op = with_narrow_bodies(holder.op, self._precision) if is_narrow else holder.op
        results = evaluate_all(replace(holder, op=op), [values[x] for x in holder.inputs], run.sizes)
        return [results[x.op.index] if isinstance(x.op, Result) else np.empty(0) for x in layer.results]

    def _rounded(self, node: Node, value: Array) -> Array:
        if not isinstance(view_chain(node)[-1].op, table.Constant):
            return self._precision.round_array(value, is_constant=False)
        if not all(isinstance(size, int) for view in view_chain(node) for size in view.shape):
            return self._precision.round_array(value, is_constant=True)
        if node not in self._rounded_constants:
            self._rounded_constants[node] = self._precision.round_array(value, is_constant=True)
        return self._rounded_constants[node]


class _Run:
    """The values of a run that are still needed."""

    def __init__(self, graph: Graph, layers: list[Layer], feeds: Mapping[str, Any]) -> None:
        arrays = coerce_feeds(graph, feeds)
        self._graph, self.sizes = graph, bind_sizes(graph, [array.shape for array in arrays])
        self.values: Values = dict(zip(graph.inputs.values(), map(np.asarray, arrays), strict=True))
        for node in graph.nodes:
            if isinstance(node.op, table.Constant):
                self.values[node] = node.op.value
            elif isinstance(node.op, table.Variable):
                self.values[node] = node.op.variable.value
        self._readers = Counter([*graph.results, *(x for layer in layers for x in layer.operands)])

    def evaluate(self, node: Node, arguments: list[Array]) -> Any:
        value = (evaluate_all if node.has_results else evaluate)(node, arguments, self.sizes)
        if node.op.binds:
            self.sizes = with_bound_sizes(self._graph, self.sizes, node, value)
        return value

    def advance(self, layer: Layer, results: list[Array]) -> None:
        self.values.update(zip(layer.results, results, strict=True))
        self._readers.subtract(layer.operands)
        for node in (*layer.operands, *layer.results):
            if not self._readers[node]:
                del self.values[node]
