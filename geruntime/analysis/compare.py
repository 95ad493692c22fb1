"""Compares a graph in low precision with the same graph as it is, and finds the nodes that must stay wide."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from geruntime.analysis.compare_emulator import Emulator, Observation
from geruntime.analysis.compare_search import Search
from geruntime.capture.jit import JitFunction, graph_for
from geruntime.compiler.precision import Precision, as_precision
from geruntime.core.errors import GeIndexError, GeTypeError, GeValueError
from geruntime.core.hooks import Displayable, hook
from geruntime.graph.feeds import bind_sizes, coerce_feeds
from geruntime.graph.ir import Graph, GraphFamily, Node, Origin
from geruntime.graph.reference_ops import Array
from geruntime.onnx import family_of
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model, compile

# A longer list is no answer to "which layer breaks?", and takes long to find.
MAX_KEEP = 32

Feeds: TypeAlias = Mapping[str, Any]
Metric: TypeAlias = Callable[[Any, Any], float]


@dataclass(frozen=True, slots=True)
class NodeError:
    """What low precision did to one ONNX node or NumPy call. Errors are relative L2, in the worst set of feeds."""

    name: str
    origin: Origin
    # What its own roundings add, given the operands that reach it.
    own_error: float
    # What it would be off by if it rounded nothing itself.
    inherited_error: float
    total_error: float
    # The elements that were too large for its roundings, and too small, over all the feeds. Constants count too.
    overflows: int
    flushed: int
    # The primitives of `Comparison.graph` that it became.
    nodes: tuple[Node, ...] = field(repr=False)

    @property
    def label(self) -> str:
        """The name for a reader: with the module path if the model has one, or with the line of code."""
        if self.origin.line:
            return f"{self.name} (line {self.origin.line})"
        return (
            f"{self.origin.scope} ({self.name})" if self.origin.scope and "/" not in self.name else self.name
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Displayable):
    """What `compare` found."""

    graph: Graph
    precision: str
    tolerance: float
    # The outputs' error with no node kept.
    error: float
    # By name, in running order.
    nodes: Mapping[str, NodeError]
    # None where the outputs are within tolerance.
    first_bad: str | None
    # Whether `first_bad` breaks the tolerance alone. If no node does, it is the one that does most harm.
    is_sole_cause: bool
    # Empty if nothing needs keeping, and None if no short list meets the tolerance.
    keep: list[str] | None
    # The outputs' error when compiled with `keep`.
    kept_error: float | None

    @property
    def verdict(self) -> list[str]:
        """The findings, as a few sentences."""
        side = "within" if self.error <= self.tolerance else "over"
        lines = [
            f"In {self.precision} the error is {self.error:.3g}, {side} the tolerance of {self.tolerance:g}."
        ]
        if self.first_bad is not None:
            culprit = self.nodes[self.first_bad]
            named = f"the {culprit.origin.op_type} node {culprit.label}"
            lines.append(
                f"The first to spoil the outputs is {named}."
                if self.is_sole_cause
                else f"No node spoils the outputs alone. Most harm is done by {named}."
            )
        if self.keep is None and self.first_bad is None:
            lines.append("No keep list can meet it: the metric is over the tolerance in float32 too.")
        elif self.keep is None:
            lines.append(f"No keep list of up to {MAX_KEEP} nodes was found that meets the tolerance.")
        elif self.keep:
            lines.append(f"With keep={self.keep} the error is {self.kept_error:.3g}.")
        return lines

    def __repr__(self) -> str:
        return str(hook("text")(self))


def compare(
    graph: Graph | GraphFamily | Model,
    feeds: Feeds | Sequence[Feeds],
    *,
    precision: Any = "float16",
    tolerance: float = 1e-2,
    metric: Metric | None = None,
) -> Comparison:
    """Run a graph in `precision` beside float32, and find the nodes that spoil its outputs.

    The error is the largest relative L2 error of any output on any set of `feeds`. `metric(expected, actual)`
    replaces that measure: it takes what the two models return, and gives a number that is lower for better.
    """
    rule = as_precision(precision)
    if rule is None:
        raise GeValueError(f"compare needs a precision of 16 or 8 bits, got {precision!r}")
    if not isinstance(tolerance, Real) or math.isnan(tolerance) or (tolerance < 0 and metric is None):
        raise GeValueError(f"tolerance= must be a number, at least 0 for the L2 error, got {tolerance!r}")
    if metric is not None and not callable(metric):
        raise GeTypeError(f"metric= must be a function of (expected, actual), not {type(metric).__name__}")
    bench = _Bench(graph, feeds, rule, metric)
    error = bench.compiled_error(())
    report = Comparison(
        graph=bench.graph,
        precision=rule.dtype.name,
        tolerance=float(tolerance),
        error=error,
        nodes=bench.node_errors(),
        first_bad=None,
        is_sole_cause=False,
        keep=[],
        kept_error=error,
    )
    if error <= tolerance:
        return report
    if not bench.names or bench.wide_error() > tolerance:  # the metric fails in float32 too
        return replace(report, keep=None, kept_error=None)
    search = Search(bench.names, bench.emulated_error, tolerance)
    spoiler = search.first_spoiler()
    keep, kept_error = _checked_keep(bench, search, tolerance)
    return replace(
        report,
        first_bad=spoiler or next(search.worst_first()),
        is_sole_cause=spoiler is not None,
        keep=keep,
        kept_error=kept_error,
    )


def _checked_keep(bench: _Bench, search: Search, tolerance: float) -> tuple[list[str] | None, float | None]:
    """Return a short list that meets the tolerance in compiled kernels, and the error with it."""
    suspects: list[str] = []
    failures = retry_at = 0
    for name in islice(search.worst_first(), MAX_KEEP):
        suspects.append(name)
        is_last = len(suspects) == min(len(bench.names), MAX_KEEP)
        if is_last or (len(suspects) >= retry_at and search.is_mended_by(suspects)):
            # Kernels sum in another order than NumPy, so a list at the very edge may fail. Then leave it slack.
            may_prune = not failures and search.is_mended_by(suspects)
            lists = [search.pruned(suspects), suspects] if may_prune else [suspects]
            for chosen in dict.fromkeys(map(frozenset, lists)):
                keep = [name for name in bench.names if name in chosen]
                if (error := bench.compiled_error(keep)) <= tolerance:
                    return keep, error
            retry_at, failures = len(suspects) + 2**failures, failures + 1
    return None, None


def relative_error(expected: Array, actual: Array) -> float:
    """Return |actual - expected| / |expected|. Equal infinities and NaNs are no error; any others are infinite."""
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


def _worst_error(expected: Iterable[Array], actual: Iterable[Array]) -> float:
    return max((relative_error(*pair) for pair in zip(expected, actual, strict=True)), default=0.0)


@dataclass(frozen=True, slots=True)
class _Case:
    """One set of feeds, and what the graph gives for it as it is."""

    emulator: Emulator
    feeds: Feeds
    expected: list[Array]


class _Bench:
    """Measures the outputs' error over all the feeds, compiled or emulated."""

    def __init__(self, source: Any, feeds: Any, precision: Precision, metric: Metric | None) -> None:
        self._precision, self._metric = precision, metric
        self._device = definition_of(source).device if isinstance(source, Model) else None
        specialized = _specialize(source, feeds)
        emulators = {graph: Emulator(_without_updates(graph), precision) for graph, _ in specialized}
        models = {graph: self._compile(emulator.graph) for graph, emulator in emulators.items()}
        self._cases = [_Case(emulators[graph], one, _run(models[graph], one)) for graph, one in specialized]
        self.graph = specialized[0][0]
        # The layers that round something.
        self.names, *others = (
            [layer.name for layer in emulator.layers if precision.applies_to(layer)]
            for emulator in emulators.values()
        )
        if any(names != self.names for names in others):
            raise GeValueError("these feeds give graphs with different nodes; compare them one at a time")

    def wide_error(self) -> float:
        return self._error(lambda case: case.expected)

    def emulated_error(self, narrow: frozenset[str]) -> float:
        return self._error(lambda case: case.emulator.outputs(case.feeds, narrow))

    def compiled_error(self, keep: Sequence[str]) -> float:
        graphs = dict.fromkeys(case.emulator.graph for case in self._cases)
        models = {graph: self._compile(graph, precision=self._precision.dtype, keep=keep) for graph in graphs}
        return self._error(lambda case: _run(models[case.emulator.graph], case.feeds))

    def node_errors(self) -> dict[str, NodeError]:
        rows: dict[str, NodeError] = {}
        for case in self._cases:
            for seen in case.emulator.observe(case.feeds):
                if not seen.layer.is_view and any(
                    x.dtype.kind == "f" for x in seen.layer.operands + seen.layer.results
                ):
                    rows[seen.layer.name] = _node_error(seen, rows.get(seen.layer.name))
        return rows

    def _compile(self, graph: Graph, **options: Any) -> Model:
        return compile(graph, device=self._device, **options)

    def _error(self, outputs_of: Callable[[_Case], list[Array]]) -> float:
        try:
            return max(self._measure(case, outputs_of(case)) for case in self._cases)
        except GeIndexError:  # an index was computed from floats, and a rounding took it out of range
            return math.inf

    def _measure(self, case: _Case, actual: list[Array]) -> float:
        if self._metric is None:
            return _worst_error(case.expected, actual)
        # Copies, since a metric may work in place. NaN outputs are a finding here, and not worth a warning.
        copies = (tuple(map(np.array, outputs)) for outputs in (case.expected, actual))
        with np.errstate(all="ignore"):
            score = self._metric(*(outputs[0] if len(outputs) == 1 else outputs for outputs in copies))
        if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
            raise GeTypeError(f"metric= must return one real number, not a {type(score).__name__}")
        return math.inf if math.isnan(score) else float(score)


def _specialize(source: Any, feeds: Any) -> list[tuple[Graph, Feeds]]:
    """Return each set of feeds with its graph."""
    if not isinstance(source, Graph | GraphFamily | Model):
        raise GeTypeError(f"compare takes a graph or a Model, not {type(source).__name__}")
    sets = [feeds] if isinstance(feeds, Mapping) else list(feeds) if isinstance(feeds, Iterable) else []
    if not sets or not all(isinstance(one, Mapping) for one in sets):
        raise GeTypeError("feeds must be a dict of arrays by input name, or a list of at least one such dict")
    if isinstance(source, JitFunction):
        return [graph_for(source, one) for one in sets]
    source = definition_of(source).source if isinstance(source, Model) else source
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


def _node_error(seen: Observation, earlier: NodeError | None) -> NodeError:
    """Return the row for a layer, taking in its row from earlier feeds."""
    layer = seen.layer
    row = earlier or NodeError(layer.name, layer.origin, 0.0, 0.0, 0.0, 0, 0, layer.nodes)
    return replace(
        row,
        own_error=max(row.own_error, _worst_error(seen.inherited, seen.actual)),
        inherited_error=max(row.inherited_error, _worst_error(seen.exact, seen.inherited)),
        total_error=max(row.total_error, _worst_error(seen.exact, seen.actual)),
        overflows=row.overflows + seen.losses.overflows,
        flushed=row.flushed + seen.losses.flushed,
    )
