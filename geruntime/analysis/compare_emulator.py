"""Runs a graph in NumPy with any set of its layers narrow. A trial compiles nothing, and every value can be seen."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geruntime.compiler.options import Options
from geruntime.compiler.precision import Precision, with_narrow_bodies
from geruntime.compiler.quantizing import Quantizer
from geruntime.core.errors import GeIndexError
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.control import Result
from geruntime.graph.feeds import bind_sizes, coerce_feeds, with_bound_sizes
from geruntime.graph.ir import Graph, Holder, Node
from geruntime.graph.layers import Layer, find_layers, select_nodes, view_chain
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
    """One graph with one choice of `precision`, `weights` and `compute`. What `keep` selects is never narrow."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        self.layers = find_layers(graph)
        self._precision = options.precision
        self._kept = select_nodes(graph, options.keep) if options.keep else set()
        self._rounded_constants: Values = {}
        # For each node that `weights` or `compute` replaces, what computes it, with the result last.
        self._quantized: dict[Node, list[Node]] = {}
        if options.weights or options.compute:
            quantizer = Quantizer(options.weights, options.compute, self._kept)
            for node in graph.nodes:
                b = Builder()
                if node.bodies:
                    self._quantize_bodies(node, quantizer)
                elif result := quantizer.rule(b, node):
                    self._quantized[node] = b.nodes[: b.nodes.index(result) + 1]

    def _quantize_bodies(self, node: Node, quantizer: Quantizer) -> None:
        assert isinstance(node.op, Holder)
        bodies = [replace(quantizer.narrowed(body), requirements=()) for body in node.bodies]
        if any(
            sum(1 for _ in new.walk()) != sum(1 for _ in old.walk())
            for new, old in zip(bodies, node.bodies, strict=True)
        ):
            self._quantized[node] = [replace(node, op=node.op.with_bodies(bodies))]

    def narrows(self, layer: Layer) -> bool:
        """Tell whether a layer rounds anything, so that keeping it makes a difference."""
        rounds = self._precision is not None and self._precision.applies_to(layer)
        return layer.nodes[0] not in self._kept and (rounds or any(x in self._quantized for x in layer.nodes))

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
        is_narrow = is_narrow and layer.nodes[0] not in self._kept
        precision = self._precision if is_narrow else None
        if layer.nodes[0].bodies:
            return self._run_holder(layer, values, run, is_narrow=is_narrow)

        def round_all(precision: Precision, nodes: list[Node]) -> None:
            for node in (node for node in nodes if node not in self._kept):
                before, values[node] = values[node], self._rounded(precision, node, values[node])
                if losses is not None:
                    losses.overflows += precision.count_overflows(before)
                    losses.flushed += int(np.count_nonzero((before != 0) & (values[node] == 0)))

        if precision:
            round_all(precision, precision.operands(layer))
        for node in layer.nodes:
            for step in self._quantized.get(node, [node]) if is_narrow else [node]:
                values[node] = values[step] = run.evaluate(step, [values[x] for x in step.inputs])
        if precision:
            round_all(precision, precision.results(layer))
        return [values[node] for node in layer.results]

    def _run_holder(self, layer: Layer, values: Values, run: "_Run", *, is_narrow: bool) -> list[Array]:
        """Run a loop or a branch with all of its layers narrow, or none."""
        holder = layer.nodes[0]
        (holder,) = self._quantized.get(holder, [holder]) if is_narrow else [holder]
        assert isinstance(holder.op, Holder)
        op = (
            with_narrow_bodies(holder.op, self._precision, self._kept)
            if is_narrow and self._precision
            else holder.op
        )
        results = evaluate_all(replace(holder, op=op), [values[x] for x in holder.inputs], run.sizes)
        return [results[x.op.index] if isinstance(x.op, Result) else np.empty(0) for x in layer.results]

    def _rounded(self, precision: Precision, node: Node, value: Array) -> Array:
        if not isinstance(view_chain(node)[-1].op, table.Constant):
            return precision.round_array(value, is_constant=False)
        if not all(isinstance(size, int) for view in view_chain(node) for size in view.shape):
            return precision.round_array(value, is_constant=True)
        if node not in self._rounded_constants:
            self._rounded_constants[node] = precision.round_array(value, is_constant=True)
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
