"""Keeps the graphs of one loop, and the reasons why it has none for other variables."""

from collections.abc import Callable, Hashable, Mapping
from time import perf_counter
from typing import Any

from geruntime.capture.loops.runs import Run
from geruntime.capture.loops.variants import Variant
from geruntime.compiler.program import ReferenceInstruction
from geruntime.core.errors import GeError
from geruntime.graph.ir import Graph
from geruntime.graph.verifier import verify_interface
from geruntime.runtime.definition import PythonFunction
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model
from geruntime.tracing.staging.numbers import Kinds, kinds_of
from geruntime.tracing.staging.sources import LoopSource
from geruntime.tracing.staging.staged import Declined, StagedLoop, stage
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

    def known(self, first_slots: FirstSlots, position: int) -> Run | None:
        """Return a run of a graph that has been compiled before."""
        for variant in self.variants:
            if run := _run_of(variant, first_slots, position):
                return run
        return None

    def new(
        self, first_slots: FirstSlots, position: int, kinds: dict[str, Kinds] | None, *, is_first: bool
    ) -> Run | None:
        """Return a run of a new graph, which also takes numbers of these `kinds`; or None before a first trip."""
        values = self._carried_in(*first_slots[:2])
        if outgrown := [name for name, x in values.items() if type(x) is int and not -(2**63) <= x < 2**63]:
            raise Declined(self._source.origin, f"{min(outgrown)} has outgrown 64 bits")
        types = tuple(map(type, values.values()))
        for seen, declined in self._declined:
            if seen == types and declined.reads and declined.reads.repeat(*first_slots):
                raise declined.with_traceback(None)
        began, self.count = perf_counter(), self.count + 1
        try:
            staged = self._staged(first_slots, kinds or {}, is_first=is_first)
            run = staged and self._compiled(staged, first_slots, position)
        except Declined as declined:
            bare = Declined(declined.origin, declined.reason, declined.reads)  # whose frames hold nothing
            self._declined = [(types, bare), *self._declined[: MAX_VARIANTS - 1]]
            raise
        if run:
            self.variants = [run.variant, *self.variants[: MAX_VARIANTS - 1]]
            run.compile_seconds = perf_counter() - began
        return run

    def _staged(
        self, first_slots: FirstSlots, kinds: dict[str, Kinds], *, is_first: bool
    ) -> StagedLoop | None:
        hints = Hints(has_whole_windows=self._has_whole_windows, kinds=kinds, is_first=is_first)
        hints.detours = None if self._strict else {}
        return stage(self._source, first_slots, hints, _is_transparent)

    def _compiled(self, staged: StagedLoop, first_slots: FirstSlots, position: int) -> Run:
        origin = self._source.origin
        run = _run_of(Variant(self._source, staged, self._model_of(staged.graph)), first_slots, position)
        if run is None:
            raise Declined(
                origin, "the sizes of its arrays do not fit all of its lines, or a number is too large"
            )
        try:
            verify_interface(staged.graph)
            plan = run.variant.model.plan(run.example())
        except GeError as error:
            raise Declined(origin, str(error), staged.reads) from None
        for instruction in plan.program.instructions:
            if isinstance(instruction, ReferenceInstruction) and instruction.node.bodies:
                node = instruction.node
                raise Declined(
                    node.origin, plan.program.refusals.get(node, "no kernel can run it"), staged.reads
                )
        return run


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
