"""Decides which trips of a loop a graph makes. Python makes the first, and their time shows whether compiling pays."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from time import perf_counter
from types import FrameType
from typing import Any

from geruntime.capture import float_errors
from geruntime.capture.loops.frames import locals_of
from geruntime.capture.loops.runs import Run
from geruntime.capture.loops.staging import Stager
from geruntime.capture.loops.variants import Misfit, Variant
from geruntime.capture.records import GraphRun
from geruntime.graph.faults import Fault
from geruntime.tracing.staging.sources import MAX_POSITION, LoopSource, items_from
from geruntime.tracing.staging.staged import Declined

# What it costs to enter a graph and to leave it. A loop that Python makes in less is not even timed.
ENTRY_SECONDS = 30e-6
# Such a loop is timed again once in so many entries.
MAX_SKIPS = 255
# Python's first trips are slow, so no verdict rests on less time than this.
PROBE_SECONDS = 250e-6
# A loop is compiled once it has taken this long in all, even if no entry is long, or a loop around it is being timed.
PATIENCE_SECONDS = 0.1
# Where a graph has been slower than Python, Python gets this many times the loss before the graph's next chance.
REPAYMENT = 8
# Where a graph hands over to Python within fewer trips than this, Python makes twice as many each time.
MIN_TRIPS = 4

TOO_SMALL = "it takes too little time to repay a compile"

# How the latest loop of each thread has ended, for the code after it.
endings = threading.local()

# What Python is to step through next. The value is whatever it is left with for good.
Chunks = Generator[Iterable[Any], None, Iterable[Any] | None]


@dataclass(slots=True, eq=False)
class Shared:
    """What the loops of one cell or function have in common."""

    # A loop is compiled if Python would need this long for it. With 0 it is, without a trip in Python.
    worth: float
    # Is told of each loop that is declined, and may raise.
    on_decline: Callable[[Declined], None]
    # The innermost loop that Python is making trips of. Threads may confuse this, which only affects speed.
    current: "Site | None" = None
    # Where a cell wants them, the graphs that have run.
    graphs: dict[Variant, GraphRun] | None = None


class Site:
    """One loop, and all that has been learned about it."""

    def __init__(self, source: LoopSource, stager: Stager, shared: Shared) -> None:
        self.source, self.stager, self._shared = source, stager, shared
        # Up to `few` trips are not worth a look, `skips` more times. If `is_brief`, it tends to break off that soon.
        self.few, self.skips, self.is_brief = 0, 0, False
        # Of the latest entry: the loop around it, and its account.
        self.around: Site | None = None
        self.verdict: Variant | Declined | None = None
        self.compiled_trips = 0
        self.is_entered = self._is_probing = False
        # Python's seconds for a trip, and in all.
        self._pace = self._spent = 0.0
        # The seconds and the trips of a run that was slower than Python, and Python's seconds since.
        self._loss: tuple[float, int] | None = None
        self._repaid = 0.0

    def decline(self, reason: str) -> None:
        """Note a reason, of the loop as a whole, that leaves it to Python."""
        self.is_entered, self.around = True, self._shared.current
        self._note_decline(Declined(self.source.origin, reason))

    def _note_decline(self, declined: Declined) -> None:
        self.verdict = declined
        self._shared.on_decline(declined)

    def chunks(self, frame: FrameType, sequence: Any, position: int = 0) -> Iterator[Iterable[Any]]:
        """Yield the items, from `position` on, of the trips that Python has to make."""
        if (rest := (yield from self.first_chunks(frame, sequence, position))) is not None:
            yield rest

    def first_chunks(self, frame: FrameType, sequence: Any, position: int = 0) -> Chunks:
        """Do so until the loop is over or declined. A `while` has no `sequence`."""
        shared = self._shared
        self.around, shared.current = shared.current, self
        self.is_entered, self.is_brief, self.compiled_trips = True, False, 0
        try:
            return (yield from self._chunks(frame, sequence, position))
        finally:
            shared.current, self._is_probing = self.around, False

    def _chunks(self, frame: FrameType, sequence: Any, position: int) -> Chunks:
        items: Iterator[Any] | None = None
        kinds = None if self.stager.variants else self.stager.kinds_in(locals_of(frame), frame.f_globals)
        first, elapsed, stride, theirs = position, 0.0, 1, None
        while (left := (MAX_POSITION if sequence is None else len(sequence)) - position) > 0:
            may_stage = self._is_worth_compiling(
                elapsed, position - first, left if sequence is not None else 0
            )
            stop, trips, run = None, stride, None
            if may_stage or (self.stager.variants and not self._is_in_debt()):
                try:
                    run = self._entered(
                        frame, sequence, position, may_stage, kinds, is_first=position == first
                    )
                except Declined as declined:
                    self._note_decline(declined)
                    break
            if run:
                theirs = theirs or run.variant.arrays_in(run.slots)
                if position - first >= run.variant.first_trips:
                    repeated, stop = self._go(run, left, theirs, frame)
                    position, items = position + run.here.trips, None if run.here.trips else items
                    if run.here.ending is not None:
                        self._end(run.here.ending)
                        return None
                    stride = 1 if run.here.trips >= MIN_TRIPS and not self._loss else stride
                    trips = repeated + stride * (stop is None and run.here.trips + repeated < left)
                    if not trips and stop is None:
                        return None
            self._is_probing, run = not self.stager.variants, None
            items = items or _items(sequence, position)
            began, trips = perf_counter(), min(trips, left)
            try:
                yield islice(items, trips)
            except GeneratorExit:  # as by a `break`
                self._note_time(perf_counter() - began, elapsed, None)
                raise
            if stop is not None:
                raise stop
            elapsed += self._note_time(perf_counter() - began, elapsed, trips)
            position, stride = position + trips, 2 * stride
        if left <= 0 and elapsed < ENTRY_SECONDS and not self.compiled_trips and self._shared.worth:
            self.skips = MAX_SKIPS
        return items or (sequence if sequence is not None and not position else _items(sequence, position))

    def _note_time(self, seconds: float, elapsed: float, trips: int | None) -> float:
        """Note the time of some trips in Python. Their number is not known if the loop has broken off."""
        self._spent, self._repaid = self._spent + seconds, self._repaid + seconds
        if trips and self._shared.worth:
            self._pace = seconds / trips
            self.few = int(ENTRY_SECONDS / self._pace)
        elif elapsed + seconds < ENTRY_SECONDS and not self.compiled_trips and self._shared.worth:
            self.is_brief, self.skips, self.few = True, MAX_SKIPS, max(self.few, 1)
        return seconds

    def _is_worth_compiling(self, elapsed: float, made: int, left: int) -> bool:
        if not (worth := self._shared.worth):
            return True
        if not made or self._is_in_debt():
            return False
        expected = elapsed + left * self._pace if elapsed > PROBE_SECONDS else elapsed
        # Each graph beyond the first few has to promise more, so that ever new ones stop being compiled.
        reluctance = 4 ** max(self.stager.count - 3, 0)
        if expected > ENTRY_SECONDS and self._spent + expected > reluctance * PATIENCE_SECONDS:
            return True
        return expected > reluctance * worth and not self._is_within_probe()

    def _is_within_probe(self) -> bool:
        return self.around is not None and self.around._is_probing

    def _is_in_debt(self) -> bool:
        if self._loss and self._repaid >= REPAYMENT * (self._loss[0] - self._loss[1] * self._pace):
            self._loss = None
        return self._loss is not None

    def _entered(
        self, frame: FrameType, sequence: Any, position: int, may_stage: bool, kinds: Any, *, is_first: bool
    ) -> Run | None:
        """Return a run of the graph for the variables as they are, if there is one. Raise if there will be none."""
        if float_errors.handling() is not float_errors.Handling.PRINTED:
            raise Declined(
                self.source.origin, "np.errstate or a warnings filter asks for floating-point errors"
            )
        first_slots = locals_of(frame), frame.f_globals, sequence
        try:
            run = self.stager.known(first_slots, position)
            if run is None and may_stage:
                run = self.stager.new(first_slots, position, kinds, is_first=is_first)
        except Misfit as misfit:
            if is_first:  # as where two variables begin as one array
                return None
            raise Declined(self.source.origin, str(misfit)) from None
        return run

    def _go(self, run: Run, left: int, theirs: Any, frame: FrameType) -> tuple[int, BaseException | None]:
        """Make trips in a graph. Return how many of them Python has to repeat, and what has stopped it, if anything."""
        stop, repeated, began = None, 0, perf_counter()
        try:
            try:
                run.go(left, theirs)
            except KeyboardInterrupt as interrupt:
                if not run.variant.staged.last_trips or run.here.ending is not None:
                    raise
                stop = interrupt
            repeated = run.step_back()
        finally:
            run.deliver(frame)
        seconds, trips = perf_counter() - began, run.here.trips
        self.verdict, self.compiled_trips = run.variant, self.compiled_trips + trips
        if getattr(run.error, "fault", None) is Fault.SHORT_SLICE:
            self.stager.expect_short_slices()
        elif seconds > trips * self._pace > 0 and run.is_warm:
            self._loss, self._repaid = (seconds, trips), 0.0
        if self._shared.graphs is not None:
            self._note_graph(self._shared.graphs, run, seconds)
        return repeated, stop

    def _note_graph(self, graphs: dict[Variant, GraphRun], run: Run, seconds: float) -> None:
        variant = run.variant
        if variant not in graphs:
            graphs[variant] = GraphRun(variant.staged.graph, variant.model, run.example(), is_loop=True)
        record = graphs[variant]
        record.count, record.run_seconds = record.count + 1, record.run_seconds + seconds
        record.compile_seconds += run.compile_seconds

    def _end(self, ending: int) -> None:
        if self.source.has_sequel:
            endings.latest = ending


def _items(sequence: Any, position: int) -> Iterator[Any]:
    return repeat(()) if sequence is None else items_from(sequence, position)
