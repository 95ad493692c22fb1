"""Measures how far narrow forms of a graph are from the graph as it is, compiled or emulated."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from geruntime.analysis.compare_emulator import Emulator, Observation
from geruntime.capture.jit import JitFunction, graph_for
from geruntime.compiler.options import Options
from geruntime.core import progress
from geruntime.core.errors import GeIndexError, GeTypeError, GeValueError
from geruntime.graph.feeds import bind_sizes, coerce_feeds
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.reference_ops import Array
from geruntime.onnx import family_of
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model, compile

Feeds: TypeAlias = Mapping[str, Any]
Metric: TypeAlias = Callable[[Any, Any], float]
# A model for each graph that the feeds call for.
Models: TypeAlias = Mapping[Graph, Model]


def check_measure(tolerance: Any, metric: Any) -> None:
    """Refuse a user's `tolerance=` or `metric=` if it makes no sense."""
    if not isinstance(tolerance, Real) or math.isnan(tolerance) or (tolerance < 0 and metric is None):
        raise GeValueError(f"tolerance= must be a number, at least 0 for the L2 error, got {tolerance!r}")
    if metric is not None and not callable(metric):
        raise GeTypeError(f"metric= must be a function of (expected, actual), not {type(metric).__name__}")


def relative_error(expected: Array, actual: Array) -> float:
    """Return |actual - expected| / |expected|. Equal infinities and NaNs are no error; any others are infinite."""
    if expected.shape != actual.shape:  # where a size depends on values
        return math.inf
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    expected, actual = expected.astype(wide).ravel(), actual.astype(wide).ravel()
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not finite.all():
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return math.inf
        expected, actual = expected[finite], actual[finite]
    peak = np.abs(expected).max(initial=0)
    if not peak:
        return math.inf if actual.any() else 0.0
    with np.errstate(over="ignore"):
        return float(np.linalg.norm((actual - expected) / peak) / np.linalg.norm(expected / peak))


def worst_error(expected: Iterable[Array], actual: Iterable[Array]) -> float:
    """Return the largest relative error of any pair."""
    return max((relative_error(*pair) for pair in zip(expected, actual, strict=True)), default=0.0)


@dataclass(frozen=True, slots=True)
class _Case:
    """One set of feeds, and what the graph gives for it as it is."""

    graph: Graph
    feeds: Feeds
    expected: list[Array]


class Bench:
    """Sets of feeds with their expected outputs. An error is the worst over all of them."""

    def __init__(self, source: Any, feeds: Any, metric: Metric | None) -> None:
        self._metric = metric
        self.device = definition_of(source).device if isinstance(source, Model) else None
        specialized = _specialize(source, feeds)
        self.graph = specialized[0][0]
        pure = {graph: _without_updates(graph) for graph, _ in specialized}
        self.graphs = list(pure.values())
        self.wide = self.compiled({})
        self._cases = [
            _Case(pure[graph], one, _run(self.wide[pure[graph]], one)) for graph, one in specialized
        ]

    def compiled(self, options: Mapping[str, Any]) -> Models:
        """Return the models for some options of `compile`."""
        return {graph: compile(graph, device=self.device, **options) for graph in self.graphs}

    def runs(self, models: Models) -> list[tuple[Model, Feeds]]:
        """Return each set of feeds with its model."""
        return [(models[case.graph], case.feeds) for case in self._cases]

    def error(self, models: Models) -> float:
        """Return the error of compiled models."""
        return self._error(lambda case: _run(models[case.graph], case.feeds))

    def wide_error(self) -> float:
        """Return what the metric makes of the expected outputs themselves."""
        return self._error(lambda case: case.expected)

    def _error(self, outputs_of: Callable[[_Case], list[Array]]) -> float:
        try:
            return max(self._measure(case, outputs_of(case)) for case in self._cases)
        except GeIndexError:  # an index was computed from floats, and a rounding took it out of range
            return math.inf

    def _measure(self, case: _Case, actual: list[Array]) -> float:
        if self._metric is None:
            return worst_error(case.expected, actual)
        # Copies, since a metric may work in place. NaN outputs are a finding here, and not worth a warning.
        copies = (tuple(map(np.array, outputs)) for outputs in (case.expected, actual))
        with np.errstate(all="ignore"):
            score = self._metric(*(outputs[0] if len(outputs) == 1 else outputs for outputs in copies))
        if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
            raise GeTypeError(f"metric= must return one real number, not a {type(score).__name__}")
        return math.inf if math.isnan(score) else float(score)


class Trials:
    """One choice of narrow options on a bench, with any set of layers narrow."""

    def __init__(self, bench: Bench, options: Options) -> None:
        self._bench, self._options = bench, options
        self._emulators = {graph: Emulator(graph, options) for graph in bench.graphs}
        # The layers that round something.
        self.layers, *others = ([*filter(own.narrows, own.layers)] for own in self._emulators.values())
        self.names = [layer.name for layer in self.layers]
        if any([layer.name for layer in layers] != self.names for layers in others):
            raise GeValueError("these feeds give graphs with different nodes; take them one at a time")

    def emulated_error(self, narrow: frozenset[str]) -> float:
        """Return the error in NumPy, when only the layers with these names are narrow."""
        progress.tick()
        return self._bench._error(lambda case: self._emulators[case.graph].outputs(case.feeds, narrow))

    def options(self, keep: Iterable[str]) -> dict[str, Any]:
        """Return the options of `compile` with some more layers kept."""
        kept = [*self._options.keep, *keep]
        return self._options.narrowing | ({"keep": kept} if kept else {})

    def observations(self) -> Iterator[Observation]:
        """Yield what becomes of each layer on each set of feeds."""
        for case in self._bench._cases:
            yield from self._emulators[case.graph].observe(case.feeds)


def _specialize(source: Any, feeds: Any) -> list[tuple[Graph, Feeds]]:
    """Return each set of feeds with its graph."""
    if not isinstance(source, Graph | GraphFamily | Model):
        raise GeTypeError(f"expected a graph or a Model, not {type(source).__name__}")
    sets = [feeds] if isinstance(feeds, Mapping) else list(feeds) if isinstance(feeds, Iterable) else []
    if not sets or not all(isinstance(one, Mapping) for one in sets):
        raise GeTypeError("feeds must be a dict of arrays by input name, or a list of at least one such dict")
    if isinstance(source, JitFunction):
        return [graph_for(source, one) for one in sets]
    if isinstance(source, Model):
        options, source = definition_of(source).options, definition_of(source).source
        if isinstance(source, Graph) and (options.weights or options.compute):
            raise GeValueError(
                "this model holds only narrow weights; give the graph that it was compiled from"
            )
    if isinstance(source, Graph):
        if all(_takes(source, one) for one in sets) or (family := family_of(source)) is None:
            return [(source, one) for one in sets]
        source = family
    graphs: dict[Hashable, Graph] = {}
    pairs: list[tuple[Graph, Feeds]] = []
    for one in sets:
        key = source.key(one)
        graph = graphs[key] = graphs.get(key) or source.specialize(one)
        pairs.append((graph, {name: one[name] for name in graph.inputs}))
    return pairs


def _takes(graph: Graph, feeds: Feeds) -> bool:
    try:
        bind_sizes(graph, [array.shape for array in coerce_feeds(graph, feeds)])
    except GeValueError:
        return False
    return True


def _without_updates(graph: Graph) -> Graph:
    """Return the graph that gives its variables' new values as further outputs, and leaves the variables alone."""
    extra = {f"{variable.name} (assigned)": value for variable, value in graph.updates.items()}
    return replace(graph, outputs={**graph.outputs, **extra}, updates={})


def _run(model: Model, feeds: Feeds) -> list[Array]:
    return [np.asarray(output) for output in model.run(feeds).values()]
