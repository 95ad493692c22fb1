"""Decides which trips of a loop a graph makes. Python makes the first, and their time shows whether compiling pays."""

import math
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from time import perf_counter
from types import FrameType
from typing import Any

from geruntime.capture import float_errors
from geruntime.capture.loops.frames import locals_of
from geruntime.capture.loops.rewriting import has_hooks
from geruntime.capture.loops.runs import Run
from geruntime.capture.loops.staging import Stager
from geruntime.capture.loops.variants import Variant
from geruntime.capture.records import GraphRun
from geruntime.graph.faults import Fault
from geruntime.tracing.staging.sources import MAX_POSITION, LoopSource, items_from
from geruntime.tracing.staging.staged import Declined

# What it costs to enter a graph and to leave it. A loop that Python makes in less is not even timed.
ENTRY_SECONDS = 30e-6
# Such a loop is timed again once in so many entries.
MAX_SKIPS = 255
# Trips shorter than this have nothing in them that is worth a graph of its own, and so run without hooks.
BARE_SECONDS = 3 * ENTRY_SECONDS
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
    # NumPy's state and the warning filters when floating-point errors were last found to be only printed.
    _printed: tuple[Any, Any] = (None, None)

    def are_float_errors_printed(self) -> bool:
        """Tell whether a graph, which raises none, may do the work. To find out anew takes as long as a short run."""
        state = float_errors.NUMPYS_STATE.get()
        if state is not self._printed[0] or warnings.filters != self._printed[1]:
            if float_errors.handling() is not float_errors.Handling.PRINTED:
                return False
            self._printed = state, list(warnings.filters)
        return True


class Switch:
    """Tells rewritten code which of a loop's two bodies to run."""

    __slots__ = ("is_bare",)

    def __init__(self) -> None:
        self.is_bare = False


class Site:
    """One loop, and all that has been learned about it."""

    def __init__(self, source: LoopSource, stager: Stager, shared: Shared) -> None:
        self.source, self.stager, self._shared = source, stager, shared
        self.switch, self.has_hooks = Switch(), has_hooks(source.loop)
        # Up to `few` trips are not worth a look, `skips` more times.
        self.few = self.skips = 0
        # Of the latest entry: the loop around it, and its account.
        self.around: Site | None = None
        self.verdict: Variant | Declined | None = None
        self.compiled_trips = 0
        self.is_entered = False
        # A loop within is compiled only if it takes longer than this. It is part of this one's graph, or soon will be.
        self._bar = 0.0
        # Python's seconds for a trip, and in all.
        self._pace = self._spent = 0.0
        # The seconds and the trips of a run that was slower than Python, and Python's seconds since.
        self._loss: tuple[float, int] | None = None
        self._repaid, self._has_lost = 0.0, False

    def decline(self, reason: str) -> None:
        """Note a reason, of the loop as a whole, that leaves it to Python."""
        self.is_entered, self.around = True, self._shared.current
        self._note_decline(Declined(self.source.origin, reason))

    def _note_decline(self, declined: Declined) -> None:
        self.verdict = declined.bare()
        self._shared.on_decline(declined)

    def chunks(self, frame: FrameType, sequence: Any) -> Iterator[Iterable[Any]]:
        """Yield the items of the trips that Python has to make. A `while` has no `sequence`."""
        if (rest := (yield from self.first_chunks(frame, sequence))) is not None:
            yield from self.rest(rest)

    def rest(self, items: Iterable[Any]) -> Iterator[Iterable[Any]]:
        """Yield items that no graph will take. Their time says whether the loops within are worth their hooks."""
        if not self.has_hooks:
            yield items
            return
        ended: list[bool] = []
        remaining, trips, self.switch.is_bare = chain(items, _noting_end(ended)), 1, False
        while not ended:
            began = perf_counter()
            yield islice(remaining, trips)
            self.switch.is_bare = perf_counter() - began < trips * BARE_SECONDS and bool(self._shared.worth)
            trips *= 4

    def first_chunks(self, frame: FrameType, sequence: Any) -> Chunks:
        """Yield items until the loop is over or declined."""
        shared = self._shared
        self.around, shared.current = shared.current, self
        self.is_entered, self.switch.is_bare, self.compiled_trips = True, False, 0
        try:
            return (yield from self._chunks(frame, sequence))
        finally:
            shared.current, self._bar = self.around, 0.0

    def _chunks(self, frame: FrameType, sequence: Any) -> Chunks:
        items: Iterator[Any] | None = None
        stager, position, elapsed, stride, theirs = self.stager, 0, 0.0, 1, None
        kinds = {} if stager.variants else stager.kinds_in(locals_of(frame), frame.f_globals)
        count = MAX_POSITION if sequence is None else len(sequence)
        # Only Python's own iterator knows where it is in a list that has changed its length.
        while (left := count - position) > 0 and (sequence is None or len(sequence) == count):
            may_stage = self._is_worth_compiling(elapsed, position, left if sequence is not None else 0)
            stop, trips, run, began = None, stride, None, perf_counter()
            try:
                if may_stage or (stager.variants and not self.is_in_debt()):
                    run = self._entered(frame, sequence, position, may_stage, kinds)
            except Declined as declined:
                self._note_decline(declined)
                break
            if run:
                theirs = theirs or run.variant.arrays_in(run.slots)
                if position >= run.variant.first_trips:
                    repeated, stop = self._go(run, left, theirs, frame, began)
                    made, ending = run.here.trips, run.here.ending
                    if ending is not None or made == left:
                        self._end(ending)
                        return None
                    position, items = position + made, None if made else items
                    stride = 1 if made >= MIN_TRIPS and not self._loss else stride
                    trips = repeated + stride * (stop is None and not run.is_far_back)
            self._bar = math.inf if not stager.variants else run.seconds / 2 if run else 0.0
            run = None
            items = items or _items(sequence, position)
            began, trips = perf_counter(), min(trips, left)
            try:
                yield islice(items, trips)
            finally:  # also after a `break`
                seconds = perf_counter() - began
                self._spent, self._repaid = self._spent + seconds, self._repaid + seconds
                is_brief = (
                    elapsed + seconds < ENTRY_SECONDS and not self.compiled_trips and not self.has_hooks
                )
                self.skips = MAX_SKIPS * is_brief
            if stop is not None:
                raise stop
            if seconds > ENTRY_SECONDS or not stager.variants:  # a trip or two say more of the clock
                self._note_pace(seconds / trips)
            position, elapsed, stride = position + trips, elapsed + seconds, max(2 * stride, self.few)
        if left > 0 and not self.has_hooks:
            self.skips = MAX_SKIPS
        return items or (sequence if sequence is not None and not position else _items(sequence, position))

    def _note_pace(self, seconds: float) -> None:
        if self._shared.worth and seconds:
            self._pace, self.few = seconds, int(ENTRY_SECONDS / seconds)
            self.switch.is_bare = seconds < BARE_SECONDS

    def _is_worth_compiling(self, elapsed: float, made: int, left: int) -> bool:
        if not (worth := self._shared.worth):
            return True
        if not made or self.is_in_debt():
            return False
        expected = elapsed + left * self._pace if elapsed > PROBE_SECONDS else elapsed
        # Each graph beyond the first few has to promise more, so that ever new ones stop being compiled.
        reluctance = 4 ** max(self.stager.count - 3, 0)
        if expected > ENTRY_SECONDS and self._spent + expected > reluctance * PATIENCE_SECONDS:
            return True
        return expected > max(reluctance * worth, self.around._bar if self.around else 0.0)

    def is_in_debt(self) -> bool:
        """Tell whether the graph has yet to make up for having been slower than Python."""
        if self._loss and self._repaid >= REPAYMENT * (self._loss[0] - self._loss[1] * self._pace):
            self._loss = None
        return self._loss is not None

    def _entered(
        self, frame: FrameType, sequence: Any, position: int, may_stage: bool, kinds: Any
    ) -> Run | None:
        """Return a run of the graph for the variables as they are, if there is one. Raise if there will be none."""
        if not self._shared.are_float_errors_printed():
            raise Declined(
                self.source.origin, "np.errstate or a warnings filter asks for floating-point errors"
            )
        return self.stager.run(
            (locals_of(frame), frame.f_globals, sequence), position, kinds, may_stage=may_stage
        )

    def _go(
        self, run: Run, left: int, theirs: Any, frame: FrameType, began: float
    ) -> tuple[int, BaseException | None]:
        """Make trips in a graph. Return how many of them Python has to repeat, and what has stopped it, if anything."""
        stop = None
        try:
            try:
                run.go(left, theirs, self._pace)
            except KeyboardInterrupt as interrupt:
                if not run.variant.staged.marks or run.here.ending is not None:
                    raise
                stop = interrupt
            trips, repeated = run.here.trips, run.step_back(is_stopped=stop is not None)
        finally:
            run.deliver(frame)
        seconds = run.seconds = perf_counter() - began - run.compile_seconds
        self.verdict, self.compiled_trips = run.variant, self.compiled_trips + trips
        if getattr(run.error, "fault", None) is Fault.SHORT_SLICE:
            self.stager.expect_short_slices()
        # One slow run says little: it may have compiled kernels for new sizes.
        had_lost, self._has_lost = (
            self._has_lost,
            seconds > trips * self._pace > 0 and not run.compile_seconds,
        )
        if run.is_slow or (had_lost and self._has_lost):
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

    def _end(self, ending: int | None) -> None:
        if self.source.has_sequel and ending is not None:
            endings.latest = ending


def _noting_end(ended: list[bool]) -> Iterator[Any]:
    ended.append(True)
    yield from ()


def _items(sequence: Any, position: int) -> Iterator[Any]:
    return repeat(()) if sequence is None else items_from(sequence, position)
