"""Finds the node where a NaN or an infinity begins, by running the graph a node at a time in NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from geruntime.analysis.values import flat_call
from geruntime.core.errors import GeTypeError
from geruntime.core.hooks import Displayable
from geruntime.graph import table
from geruntime.graph.control import If, Loop
from geruntime.graph.dims import Sizes
from geruntime.graph.feeds import bind_sizes, coerce_feeds, with_bound_sizes
from geruntime.graph.ir import Graph, Node
from geruntime.graph.layers import Layer, find_layers
from geruntime.graph.op import Kind
from geruntime.graph.reference import evaluate, evaluate_all
from geruntime.graph.reference_ops import Array, widen
from geruntime.runtime.introspection import numbers_graph_of
from geruntime.runtime.model import Model, compile

NAN, INFINITY = "NaN", "infinity"


@dataclass(frozen=True, slots=True)
class Operand:
    """What a node read for the element at fault: one value, or for a product or a reduction, the range of all."""

    name: str
    # The least and the greatest, NaNs aside. They are the same for one value.
    low: Any
    high: Any
    nans: int
    size: int


class NanSource(Displayable, str):
    """The name of the first node that makes a NaN or an infinity, and what it was doing."""

    node: Node
    # "NaN" or "infinity", how many its result has, and the index of the first.
    kind: str
    number: int
    place: tuple[int, ...]
    operands: list[Operand]
    # The trip of each loop around it, outermost first and counted from 0.
    trips: tuple[int, ...]
    # Which inputs `%npu` gave the model.
    inputs = ""

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def find_nan(model: Model | Graph, feeds: Mapping[str, Any]) -> NanSource | None:
    """Return the name of the first node that makes a NaN or an infinity, or None. No Variable changes.

    An input that holds a NaN is named itself. An infinity that was given, as in a mask, counts only if an output is
    not finite. The name displays with its source line and its operands at the first such element.
    """
    if not isinstance(model, Model | Graph):
        raise GeTypeError(f"find_nan takes a Model or a graph, not {type(model).__name__}")
    model, feeds = flat_call(model if isinstance(model, Model) else compile(model), feeds)
    graph = numbers_graph_of(model, feeds)
    arrays = coerce_feeds(graph, {name: feeds[name] for name in graph.inputs})
    search = _Search()
    try:
        results = search.run(
            graph, list(map(np.asarray, arrays)), bind_sizes(graph, [x.shape for x in arrays]), ()
        )
    except _Found as found:
        return found.source
    return search.given if any(map(_worst, results)) else None


class _Found(Exception):
    def __init__(self, source: NanSource) -> None:
        self.source = source


class _Search:
    """Judges whole ONNX nodes and NumPy calls, since a step within one may overflow on purpose."""

    def __init__(self) -> None:
        # The first to hold an infinity that it did not make.
        self.given: NanSource | None = None
        self._layers: dict[Graph, dict[Node, Layer]] = {}

    def run(self, graph: Graph, arrays: Sequence[Array], sizes: Sizes, trips: tuple[int, ...]) -> list[Array]:
        if graph not in self._layers:
            self._layers[graph] = {layer.nodes[-1]: layer for layer in find_layers(graph)}
        layers, is_top = self._layers[graph], next(iter(self._layers)) is graph
        values: dict[Node, Any] = dict(zip(graph.inputs.values(), arrays, strict=True))
        readers = Counter([*graph.results, *(x for layer in layers.values() for x in layer.operands)])
        for node in graph.nodes:
            if node not in values:
                values[node] = self._evaluate(node, [values[x] for x in node.inputs], sizes, trips)
            if node.op.binds:
                sizes = with_bound_sizes(graph, sizes, node, values[node])
            if is_top and isinstance(node.op, table.Input | table.Variable):
                self._judge(node.name, node, values, (), trips)
            if layer := layers.get(node):
                for result in () if layer.is_view or layer.nodes[0].bodies else layer.results:
                    if not result.has_results:
                        self._judge(layer.name, result, values, layer.operands, trips, layer=layer)
                readers.subtract(layer.operands)
                for finished in (*layer.operands, *layer.nodes):
                    if not readers[finished]:
                        del values[finished]
        return [values[node] for node in graph.results]

    def _evaluate(self, node: Node, arguments: list[Array], sizes: Sizes, trips: tuple[int, ...]) -> Any:
        match node.op:
            case If(then, otherwise):
                return self.run(then if arguments[0] else otherwise, arguments[1:], sizes, trips)
            case Loop(body, count):
                (go, *carried), invariants, trip = arguments[: 1 + count], arguments[1 + count :], 0
                while go:
                    go, *carried = self.run(body, [*carried, *invariants], sizes, (*trips, trip))
                    trip += 1
                return carried
        return (evaluate_all if node.has_results else evaluate)(node, arguments, sizes)

    def _judge(
        self,
        name: str,
        node: Node,
        values: Mapping[Node, Any],
        operands: Sequence[Node],
        trips: tuple[int, ...],
        *,
        layer: Layer | None = None,
    ) -> None:
        if not (kind := _worst(values[node])):
            return
        read = {x: widen(np.asarray(values[x])) for x in operands if not x.has_results}
        is_given = kind == INFINITY and (layer is None or any(map(_worst, read.values())))
        if is_given and self.given:
            return
        value = widen(np.asarray(values[node]))
        faults = np.isnan(value) if kind == NAN else np.isinf(value)
        source = NanSource(name)
        source.node, source.kind, source.number, source.trips = node, kind, int(faults.sum()), trips
        source.place = tuple(map(int, np.unravel_index(faults.argmax(), value.shape)))
        source.operands = [
            _operand(x, _read_for(source.place, value, own, layer)) for x, own in read.items() if layer
        ]
        if not is_given:
            raise _Found(source)
        self.given = source


def _worst(value: Array) -> str:
    """Return NAN, INFINITY or ""."""
    value = widen(np.asarray(value))
    if value.dtype.kind not in "fc" or np.isfinite(value).all():
        return ""
    return NAN if np.isnan(value).any() else INFINITY


def _read_for(place: tuple[int, ...], result: Array, operand: Array, layer: Layer) -> Array:
    """Return the element of an operand that an elementwise layer read for one of its own, or else all of them."""
    kinds = {x.op.kind for x in layer.nodes}
    lines_up = all(
        own in (1, extent) for own, extent in zip(operand.shape[::-1], result.shape[::-1], strict=False)
    )
    if kinds <= {Kind.ELEMENTWISE, Kind.VIEW} and lines_up and operand.ndim <= result.ndim:
        return np.asarray(np.broadcast_to(operand, result.shape)[place])
    return operand


def _operand(node: Node, values: Array) -> Operand:
    is_nan = values != values
    numbers = values[~is_nan]
    low, high = (numbers.min(), numbers.max()) if numbers.size else (np.nan, np.nan)
    is_literal = isinstance(node.op, table.Constant) and not node.rank
    return Operand("a constant" if is_literal else node.name, low, high, int(is_nan.sum()), values.size)
