"""Finds the fastest narrow form of a graph whose outputs stay within a tolerance, by trying them on this machine."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from geruntime.analysis.bench import Bench, Feeds, Metric, Models, Trials, check_measure
from geruntime.analysis.compare import MAX_KEEP, describe_narrowing
from geruntime.analysis.compare_search import Search
from geruntime.capture.jit import JitFunction
from geruntime.compiler.options import Options
from geruntime.compiler.quantizing import weight_chain
from geruntime.core import progress
from geruntime.core.errors import GeIndexError, GeValueError
from geruntime.core.hooks import Displayable, hook
from geruntime.graph import dims
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.layers import Layer
from geruntime.graph.op import Kind
from geruntime.runtime.introspection import definition_of, peek_plan
from geruntime.runtime.model import NO_CONSTANTS, Model, compile

# From the most accurate to the least. bfloat16 is float16's size and speed, with three bits fewer.
FORMS: list[dict[str, str]] = [
    {"weights": "float16"},
    {"weights": "int8"},
    {"weights": "int8", "compute": "int8"},
    {"weights": "int4"},
    {"weights": "int4", "compute": "int8"},
]
# A form has to be this much faster than a more accurate one, or it may only have been lucky.
MARGIN = 1.05
ROUNDS, TURN_SECONDS = 5, 0.04
# Runs in NumPy that the search for the harmful nodes of one form may take.
MAX_TRIALS = 80


@dataclass(frozen=True, slots=True)
class Candidate:
    """One form that was compiled and measured."""

    # For `compile`. Empty for the graph as it is.
    options: Mapping[str, Any]
    error: float
    # One run of each set of feeds, and the same for the graph as it is over that, timed in turns.
    seconds: float
    speedup: float
    # The constants that its kernels read.
    nbytes: int

    @property
    def label(self) -> str:
        """The options in words."""
        kept = len(self.options.get("keep", ()))
        return (describe_narrowing(self.options) or "as it is") + (f", {kept} kept wide" if kept else "")


@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Displayable):
    """What `tune` found. `compile(graph, **options)` gives `model` again."""

    model: Model
    options: dict[str, Any]
    error: float
    speedup: float
    tolerance: float
    # In the order that they were tried. The first is the graph as it is.
    candidates: list[Candidate]
    # From `%npu`: which inputs it used, and how a call that compiles the user's model again begins.
    inputs: str = ""
    recompile: str = "model = ge.compile(graph"

    def __repr__(self) -> str:
        return str(hook("text")(self))


def tune(
    graph: Graph | GraphFamily | Model,
    feeds: Feeds | Sequence[Feeds],
    *,
    tolerance: float = 1e-2,
    metric: Metric | None = None,
) -> Tuned:
    """Return the fastest of a graph's narrow forms that is within `tolerance` on `feeds`, or else the graph as it is.

    The error is measured as `compare` does. Where a form would be the fastest but for a few nodes, they stay wide.
    """
    if isinstance(graph, JitFunction):
        raise GeValueError(NO_CONSTANTS)
    check_measure(tolerance, metric)
    with progress.steps("tuning", 2 * len(FORMS) + 1) as step:
        tuner = _Tuner(Bench(graph, feeds, metric), tolerance)
        step()
        missed = []
        for form in FORMS:
            candidate = tuner.measure(form)
            if candidate and candidate.error > tolerance:
                missed.append(candidate)
            step()
        for candidate in missed:
            tuner.mend(candidate)
            step()
        source, best = definition_of(graph).source if isinstance(graph, Model) else graph, tuner.best
        assert isinstance(source, Graph | GraphFamily)
        options = {
            **best.options,
            **({} if tuner.bench.device in (None, "cpu") else {"device": tuner.bench.device}),
        }
        # The bench's own models assign no variable, and each takes only one kind of feeds.
        is_whole = tuner.bench.graph is source and not source.updates
        model = tuner.best_models[tuner.bench.graphs[0]] if is_whole else compile(source, **options)
    return Tuned(model, options, best.error, best.speedup, float(tolerance), tuner.candidates)


class _Tuner:
    def __init__(self, bench: Bench, tolerance: float) -> None:
        self.bench, self._tolerance = bench, tolerance
        seconds = statistics.median(self._turn(bench.wide) for _ in range(ROUNDS))
        self.best = Candidate({}, bench.wide_error(), seconds, 1.0, self._nbytes(bench.wide))
        self.best_models, self.candidates = bench.wide, [self.best]
        self._searched: list[Candidate] = []

    def measure(self, options: Mapping[str, Any]) -> Candidate | None:
        """Compile and time a form, unless it would change nothing, and take it if it is the best so far."""
        models = self.bench.compiled(options)
        if not any(_is_narrower(model, self.bench.wide[graph]) for graph, model in models.items()):
            return None
        error = self.bench.error(models)
        turns = [(self._turn(self.bench.wide), self._turn(models)) for _ in range(ROUNDS)]
        speedup = statistics.median(wide / narrow for wide, narrow in turns)
        seconds = statistics.median(narrow for _, narrow in turns)
        self.candidates.append(candidate := Candidate(options, error, seconds, speedup, self._nbytes(models)))
        if error <= self._tolerance and speedup > self.best.speedup * MARGIN:
            self.best, self.best_models = candidate, models
        return candidate

    def mend(self, missed: Candidate) -> None:
        """Keep a form's most harmful nodes wide, for as long as it could still be the fastest."""
        saved, needed = 1 - 1 / missed.speedup, 1 - 1 / (self.best.speedup * MARGIN)
        if saved <= needed or self.candidates[0].error > self._tolerance:
            return
        if any(x.error <= missed.error and missed.speedup < x.speedup * MARGIN for x in self._searched):
            return  # a better form has had its chance
        trials = Trials(self.bench, Options.checked(**missed.options))
        self._searched.append(missed)

        def compiled_error(keep: list[str]) -> float:
            return (self.measure(trials.options(keep)) or self.candidates[0]).error

        suspects = _affordable(_worst_first(trials), trials.layers, 1 - needed / saved)
        Search(trials.names, trials.emulated_error, self._tolerance).checked_keep(suspects, compiled_error)

    def _turn(self, models: Models) -> float:
        """Return the median time of the runs in one turn. The first warms the caches, unless it is the only one."""
        progress.tick()
        times: list[float] = []
        while sum(times) < TURN_SECONDS:
            start = time.perf_counter()
            with suppress(GeIndexError):  # which has already made the error infinite
                for model, feeds in self.bench.runs(models):
                    model.run(feeds)
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:] or times)

    def _nbytes(self, models: Models) -> int:
        plans = (peek_plan(model, feeds) for model, feeds in self.bench.runs(models))
        read = (
            buffer
            for plan in plans
            for instruction in plan.program.instructions
            for buffer in instruction.reads
        )
        return sum({id(x.data): x.data.nbytes for x in read if x.data is not None}.values())


class _OutOfTrialsError(Exception):
    pass


def _worst_first(trials: Trials) -> Iterator[str]:
    """Yield the layers that do most harm on their own, as far as MAX_TRIALS tell."""
    counter = count(1)

    def error_with(narrow: frozenset[str]) -> float:
        if next(counter) > MAX_TRIALS:
            raise _OutOfTrialsError
        return trials.emulated_error(narrow)

    with suppress(_OutOfTrialsError):
        yield from islice(Search(trials.names, error_with, 0).worst_first(), MAX_KEEP)


def _is_narrower(model: Model, wide: Model) -> bool:
    """Tell whether the options changed the graph, which always takes more nodes."""
    new, old = (definition_of(x).source for x in (model, wide))
    assert isinstance(new, Graph)
    assert isinstance(old, Graph)
    return len([*new.walk()]) > len([*old.walk()])


def _affordable(suspects: Iterator[str], layers: Sequence[Layer], share: float) -> Iterator[str]:
    """Yield suspects until they have more than `share` of the products' weights, and so of the time saved."""
    weights = {layer.name: _weight_count(layer) for layer in layers}
    budget = share * sum(weights.values())
    for name in suspects:
        budget -= weights[name]
        if budget < 0:
            return
        yield name


def _weight_count(layer: Layer) -> int:
    if any(node.op.kind is Kind.GATHER for node in layer.nodes):  # a lookup takes no time either way
        return 0
    return sum(dims.when_large(dims.product(x.shape)) for x in layer.operands if weight_chain(x))
