"""Compares a graph in low precision with the same graph as it is, and finds the nodes that must stay wide."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from geruntime.analysis.bench import Bench, Feeds, Metric, Trials, check_measure, worst_error
from geruntime.analysis.compare_emulator import Observation
from geruntime.analysis.compare_search import Search
from geruntime.capture.jit import JitFunction
from geruntime.compiler.options import Options
from geruntime.core.errors import GeValueError
from geruntime.core.hooks import Displayable, hook
from geruntime.graph.ir import Graph, GraphFamily, Node, Origin
from geruntime.runtime.model import NO_CONSTANTS, Model

# A longer list is no answer to "which layer breaks?", and takes long to find.
MAX_KEEP = 32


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
    # Those of `precision`, `weights` and `compute` that were set.
    options: Mapping[str, str]
    tolerance: float
    # The outputs' error with no node kept but those that were asked for.
    error: float
    # By name, in running order.
    nodes: Mapping[str, NodeError]
    # None where the outputs are within tolerance.
    first_bad: str | None
    # Whether `first_bad` breaks the tolerance alone. If no node does, it is the one that does most harm.
    is_sole_cause: bool
    # What was asked for and what else needs keeping, or None if no short list meets the tolerance.
    keep: list[str] | None
    # The outputs' error when compiled with `keep`.
    kept_error: float | None
    # From `%npu`: which inputs it used, and how a call that compiles the user's model again begins.
    inputs: str = ""
    recompile: str = "model = ge.compile(graph"

    @property
    def precision(self) -> str:
        """What was compared with float32, as in "bfloat16" or "int4 weights and int8 products"."""
        return describe_narrowing(self.options)

    @property
    def verdict(self) -> list[str]:
        """The findings, as a few sentences."""
        side = "within" if self.error <= self.tolerance else "over"
        word = "In" if "precision" in self.options else "With"
        lines = [
            f"{word} {self.precision} the error is {self.error:.3g}, {side} the tolerance of {self.tolerance:g}."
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

    @property
    def advice(self) -> str | None:
        """The line of code that compiles within the tolerance, if one was found."""
        if self.keep is None:
            return None
        return call_with(self.recompile, {**self.options, **({"keep": self.keep} if self.keep else {})})

    def __repr__(self) -> str:
        return str(hook("text")(self))


def call_with(start: str, options: Mapping[str, Any]) -> str:
    """Return the code of a call that begins with `start`, and goes on with some keywords."""
    return ", ".join([start, *(f"{name}={value!r}" for name, value in options.items())]) + ")"


def describe_narrowing(options: Mapping[str, Any]) -> str:
    """Return the narrow options of `compile` in words."""
    nouns = {"precision": "", "weights": " weights", "compute": " products"}
    return " and ".join(options[name] + noun for name, noun in nouns.items() if name in options)


def compare(
    graph: Graph | GraphFamily | Model,
    feeds: Feeds | Sequence[Feeds],
    *,
    precision: Any = None,
    weights: Any = None,
    compute: Any = None,
    keep: str | Iterable[str] = (),
    tolerance: float = 1e-2,
    metric: Metric | None = None,
) -> Comparison:
    """Run a graph with the narrow options of `compile` beside the graph as it is, and find the nodes that spoil it.

    With none of `precision`, `weights` and `compute`, it is precision="float16". What `keep` selects stays wide from
    the start. The error is the largest relative L2 error of any output on any set of `feeds`. `metric(expected,
    actual)` replaces that measure: it takes what the two models return, and gives a number that is lower for better.
    """
    given = {"precision": precision, "weights": weights, "compute": compute}
    if all(value is None for value in given.values()):
        given = {"precision": "float16"}
    if not Options.checked(**given).narrowing:
        raise GeValueError("compare needs a precision of 16 or 8 bits, or narrow weights, or compute='int8'")
    options = Options.checked(**given, keep=keep)
    if isinstance(graph, JitFunction) and (options.weights or options.compute):
        raise GeValueError(NO_CONSTANTS)
    check_measure(tolerance, metric)
    bench = Bench(graph, feeds, metric)
    trials = Trials(bench, options)

    def compiled_error(more: Sequence[str]) -> float:
        return bench.error(bench.compiled(trials.options(more)))

    error = compiled_error(())
    report = Comparison(
        graph=bench.graph,
        options=options.narrowing,
        tolerance=float(tolerance),
        error=error,
        nodes=_node_errors(trials),
        first_bad=None,
        is_sole_cause=False,
        keep=[*options.keep],
        kept_error=error,
    )
    if error <= tolerance:
        return report
    if not trials.names or bench.wide_error() > tolerance:  # the metric fails in float32 too
        return replace(report, keep=None, kept_error=None)
    search = Search(trials.names, trials.emulated_error, tolerance)
    spoiler = search.first_spoiler()
    more, kept_error = search.checked_keep(islice(search.worst_first(), MAX_KEEP), compiled_error) or (
        None,
        None,
    )
    return replace(
        report,
        first_bad=spoiler or next(search.worst_first()),
        is_sole_cause=spoiler is not None,
        keep=more and [*options.keep, *more],
        kept_error=kept_error,
    )


def _node_errors(trials: Trials) -> dict[str, NodeError]:
    rows: dict[str, NodeError] = {}
    for seen in trials.observations():
        layer = seen.layer
        if not layer.is_view and any(x.dtype.kind == "f" for x in layer.operands + layer.results):
            rows[layer.name] = _node_error(seen, rows.get(layer.name))
    return rows


def _node_error(seen: Observation, earlier: NodeError | None) -> NodeError:
    """Return the row for a layer, taking in its row from earlier feeds."""
    layer = seen.layer
    row = earlier or NodeError(layer.name, layer.origin, 0.0, 0.0, 0.0, 0, 0, layer.nodes)
    return replace(
        row,
        own_error=max(row.own_error, worst_error(seen.inherited, seen.actual)),
        inherited_error=max(row.inherited_error, worst_error(seen.exact, seen.inherited)),
        total_error=max(row.total_error, worst_error(seen.exact, seen.actual)),
        overflows=row.overflows + seen.losses.overflows,
        flushed=row.flushed + seen.losses.flushed,
    )
