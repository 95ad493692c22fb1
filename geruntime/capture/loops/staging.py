"""Keeps the graphs of one loop, and the reasons why it has none for other variables."""

from collections.abc import Callable, Hashable, Mapping
from time import perf_counter
from typing import Any

from geruntime.capture.loops.runs import Run
from geruntime.capture.loops.variants import Misfit, Variant
from geruntime.compiler.program import ReferenceInstruction
from geruntime.graph.ir import Graph
from geruntime.graph.verifier import verify
from geruntime.runtime.definition import PythonFunction
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model
from geruntime.tracing.staging.attempts import stage
from geruntime.tracing.staging.numbers import Kinds, kinds_of
from geruntime.tracing.staging.sources import LoopSource
from geruntime.tracing.staging.staged import Declined, StagedLoop
from geruntime.tracing.staging.trace import Hints
from geruntime.tracing.staging.values import UNBOUND

MAX_VARIANTS = 8

# The loop's locals, its globals, and its sequence.
FirstSlots = tuple[Mapping[str, Any], Mapping[str, Any], Any]


class Stager:
    """Gives the runs of one loop."""

    def __init__(
        self, source: LoopSource, model_of: Callable[[Graph], Model], *, strict: bool = False
    ) -> None:
        self.variants: list[Variant] = []
        # How often the loop has been staged.
        self.count = 0
        self._source, self._model_of = source, model_of
        self._declined: list[tuple[Hashable, Declined]] = []
        self._has_whole_windows, self._strict = True, strict

    def _carried_in(self, own: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
        source = self._source
        return {x: (own if x in source.local_names else shared).get(x, UNBOUND) for x in source.carried}

    def kinds_in(self, own: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Kinds]:
        """Return the type of each number that the loop carries."""
        return {name: kinds for name, x in self._carried_in(own, shared).items() if (kinds := kinds_of(x))}

    def expect_short_slices(self) -> None:
        """Have `y[i : i + n]` be compiled so that the end of the axis may cut it short."""
        if self._has_whole_windows:
            self._has_whole_windows, self.variants = False, []

    def run(
        self, first_slots: FirstSlots, position: int, kinds: dict[str, Kinds], *, may_stage: bool
    ) -> Run | None:
        """Return a run for the variables as they are, or None for now. Raise Declined if there will be none.

        A new graph also takes numbers of these `kinds`.
        """
        misfit, bases = None, frozenset[int]()
        for variant in self.variants:
            try:
                if run := _run_of(variant, first_slots, position):
                    return run
            except Misfit as error:
                misfit = error.with_traceback(None)
        while may_stage:
            if misfit and not position:  # as where two variables begin as one array
                break
            if misfit and (misfit.bases <= bases or self.count >= MAX_VARIANTS):
                raise Declined(self._source.origin, str(misfit))
            bases |= misfit.bases if misfit else bases
            try:
                return self._new(first_slots, position, Hints(kinds=kinds, bases=bases))
            except Misfit as error:
                misfit = error.with_traceback(None)
        return None

    def _new(self, first_slots: FirstSlots, position: int, hints: Hints) -> Run | None:
        values = self._carried_in(*first_slots[:2])
        if outgrown := [name for name, x in values.items() if type(x) is int and not -(2**63) <= x < 2**63]:
            raise Declined(self._source.origin, f"{min(outgrown)} has outgrown 64 bits")
        types = tuple(map(type, values.values()))
        for seen, declined in self._declined:
            if seen == types and declined.reads and declined.reads.repeat(*first_slots):
                raise declined.bare()
        began, self.count = perf_counter(), self.count + 1
        try:
            hints.has_whole_windows, hints.is_first = self._has_whole_windows, not position
            hints.detours = None if self._strict else {}
            staged = stage(self._source, first_slots, hints, _is_transparent)
            run = self._compiled(staged, first_slots, position) if staged else None
        except Declined as declined:
            self._declined = [(types, declined.bare()), *self._declined[: MAX_VARIANTS - 1]]
            raise
        if run:
            run.compile_seconds = perf_counter() - began
        return run

    def _compiled(self, staged: StagedLoop, first_slots: FirstSlots, position: int) -> Run:
        origin, variant = self._source.origin, Variant(self._source, staged, self._model_of(staged.graph))
        try:
            run = _run_of(variant, first_slots, position)
        except Misfit:  # other arrays may do
            self._keep(variant)
            raise
        if run is None:
            shapes = [array.shape for array in variant.arrays_in(staged.reads.repeat(*first_slots) or ())]
            staged.reads.require(lambda slots: [array.shape for array in variant.arrays_in(slots)] == shapes)
            raise Declined(
                origin, "the sizes of its arrays or its numbers do not fit all of its lines", staged.reads
            )
        try:
            verify(staged.graph)
            plan = variant.model.plan(run.example())
        except Exception as error:  # as where there is no C compiler
            raise Declined(origin, f"compiling it failed: {error}", staged.reads) from None
        for instruction in plan.program.instructions:
            if isinstance(instruction, ReferenceInstruction) and instruction.node.bodies:
                node = instruction.node
                raise Declined(
                    node.origin, plan.program.refusals.get(node, "no kernel can run it"), staged.reads
                )
        self._keep(variant)
        return run

    def _keep(self, variant: Variant) -> None:
        self.variants = [variant, *self.variants[: MAX_VARIANTS - 1]]


def _run_of(variant: Variant, first_slots: FirstSlots, position: int) -> Run | None:
    slots = variant.staged.reads.repeat(*first_slots)
    fitting = slots and variant.feeds(slots)
    return Run(variant, slots, *fitting, position) if slots and fitting else None


def _is_transparent(function: Any) -> bool:
    """Tell whether this is a `jit` function whose own options would make no difference."""
    if not isinstance(function, Model):
        return False
    definition = definition_of(function)
    return isinstance(definition.source, PythonFunction) and definition.may_join("cpu")
