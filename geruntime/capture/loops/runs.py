"""Takes a compiled loop as far as it goes, a stretch of trips at a time.

The graph writes into nothing, so the results of a stretch are a checkpoint. A stretch that fails is halved until
the trip at fault is known, and Python makes that one. The user's arrays and variables change only at the end.
"""

import threading
from collections.abc import Hashable, Sequence
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from geruntime.capture.holders import walk
from geruntime.capture.loops.frames import assign_locals
from geruntime.capture.loops.rewriting import BROKEN, EXHAUSTED
from geruntime.capture.loops.variants import Variant
from geruntime.core.errors import GeError
from geruntime.graph.faults import Fault
from geruntime.graph.reference_ops import Array
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.staging.sources import counting_of
from geruntime.tracing.staging.staged import COUNTER, NEVER
from geruntime.tracing.staging.statements import BROKE, RESULT, RETURNED
from geruntime.tracing.staging.surroundings import GLOBALS, LOCALS, SEQUENCE
from geruntime.tracing.staging.windows import base_of

# Stop loses the stretch that it interrupts, so each is to take about this long.
STRETCH_SECONDS = 0.2
# A stretch is at most this many times as long as those that its pace is known from.
GROWTH = 16
# The most that a stretch has room for to append, unless one trip needs more.
MAX_STACKED_BYTES = 64 << 20
# Python makes all the trips from a marked one on if they are no more than this, and else only that one.
NEAR = 2
# A run gives up after two stretches in a row that each took this long, and this many times as long as Python would.
TELLING_SECONDS, SLOWER = 0.002, 1.5


class Checkpoint(NamedTuple):
    """The state of a loop after some trips."""

    trips: int
    results: Sequence[Any] | None
    # The state of each generator, and how many items each list has gained.
    streams: list[Any]
    lengths: list[int]
    # How the loop has ended, if it has.
    ending: int | None = None


class Run:
    """One entry into a compiled loop, with `first` of its items gone. It has come as far as `here`."""

    def __init__(
        self, variant: Variant, slots: list[Any], feeds: list[Any], sizes: Hashable, first: int
    ) -> None:
        self.variant, self.feeds, self.slots = variant, feeds, slots
        # What has kept the graph from the next trip.
        self.error: Exception | None = None
        sequence = slots[SEQUENCE]
        step = counting_of(sequence)[0]
        self._step = step or 1
        self._start: int = sequence.start + first * step if step else first
        feeds[variant.counter] = np.int64(self._start)
        staged = variant.staged
        self._generators = [*{id(x := slots[slot].bit_generator): x for slot in staged.generators}.values()]
        self._items: list[list[Any]] = [[] for _ in staged.lists]
        self.here = Checkpoint(0, None, [x.state for x in self._generators], [0] * len(staged.lists))
        # The checkpoint that the generators are at, if any.
        self._current: Checkpoint | None = self.here
        # For each mark: how many trips came before the one that it names, and a checkpoint no later.
        self._marked: dict[Memory, tuple[int, Checkpoint]] = {}
        self.is_far_back = self.is_slow = self._was_slow = False
        self._item_bytes = 1
        self.compile_seconds = self.seconds = 0.0
        # Where others may be writing other parts of an array meanwhile, only what the loop has changed goes back.
        self._snapshots: dict[int, Array] = {}
        arrays, has_company = variant.arrays_in(slots), _has_company()
        for index, position in variant.written.items():
            if has_company or base_of(arrays[index]).base is not None:
                feeds[position] = self._snapshots[id(arrays[index])] = arrays[index].copy()
        if sizes != variant.sizes:
            variant.sizes, variant.pace, variant.trips = sizes, 0.0, 0

    def example(self) -> dict[str, Any]:
        """Return feeds by name, for the trips that have been made, or else for one."""
        feeds, trips = self.feeds.copy(), max(self.here.trips, 1)
        feeds[self.variant.end] = np.int64(self._start + trips * self._step)
        if self.variant.room is not None:
            feeds[self.variant.room] = _room_for(
                max(self.here.lengths) if self.here.trips else self.variant.appends
            )
        return dict(zip(self.variant.staged.graph.inputs, feeds, strict=True))

    def go(self, count: int, theirs: Sequence[Array], pace: float) -> None:
        """Make up to `count` trips, unless they are clearly slower than Python's `pace`, where that is known.

        The caller may hold the arrays `theirs`, so none of them may be lost.
        """
        variant, kept = self.variant, int(bool(self.variant.staged.marks))
        most = count
        while (done := self.here.trips) < count and self.here.ending is None:
            # A loop that hands over to Python, as to print, tends to do so at even intervals.
            end = min(variant.interval, count) if done < variant.interval else count
            left = 1 if done and done == variant.interval else end - done
            trips = min(most, left - kept if left > kept else left, self._stretch(done))
            try:
                ahead = self._attempt(self.here, trips)
                if variant.staged.moving and self._loses(ahead, theirs):
                    variant.first_trips = min(variant.first_trips + 1, len(variant.staged.moving))
                    break
            except Exception as error:  # of a check, or of a library that the graph calls
                self.error, count, most = error.with_traceback(None), done + trips - 1, max(trips // 2, 1)
                continue
            for mark in variant.staged.marks:
                if ahead.results and (counter := int(ahead.results[variant.places[mark]])) != NEVER:
                    self._marked[mark] = (counter - self._start) // self._step, self.here
            self.here, most = ahead, max((count - ahead.trips + 1) // 2, 1) if self.error else most
            is_slow = variant.pace > SLOWER * pace > 0 and variant.pace * trips > TELLING_SECONDS
            if is_slow and self._was_slow:
                self.is_slow = True
                break
            self._was_slow = is_slow
        variant.trips = self.here.trips
        variant.interval = self.here.trips if self.error else variant.interval

    def _loses(self, ahead: Checkpoint, theirs: Sequence[Array]) -> bool:
        arrays = self.variant.arrays_in(self.slots)
        lost = [arrays[index] for index in self.variant.lost(ahead.results or ())]
        if not lost or self.variant.staged.detours:  # in which Python may have put one anywhere
            return bool(lost)
        source = self.variant.source
        left = [self.slots[LOCALS if x in source.local_names else GLOBALS].get(x) for x in source.left]
        held = [base_of(x) for x in walk([*theirs, *left]) if type(x) is np.ndarray]
        return any(x.base is not None or any(x is other for other in held) for x in lost)

    def _stretch(self, done: int) -> int:
        variant = self.variant
        if not variant.pace:
            return 1
        trips = min(STRETCH_SECONDS / variant.pace, max(GROWTH * done, variant.trips + 1))
        if self._was_slow:
            trips = min(trips, 2 * TELLING_SECONDS / variant.pace)
        if variant.room is not None:
            trips = min(trips, MAX_STACKED_BYTES / self._item_bytes / variant.appends)
        return max(int(trips), 1)

    def _attempt(self, start: Checkpoint, trips: int) -> Checkpoint:
        """Return the checkpoint `trips` further on, or raise the graph's error."""
        variant, feeds = self.variant, self.feeds
        if start.results is not None:
            feeds = feeds.copy()
            for position, place in variant.carried:
                feeds[position] = start.results[place]
        feeds[variant.end] = np.int64(self._start + (start.trips + trips) * self._step)
        began = perf_counter()
        results = (
            self._run(start, feeds) if variant.room is None else self._run_with_room(start, feeds, trips)
        )
        made = (int(results[variant.places[COUNTER]]) - self._start) // self._step
        variant.pace = (perf_counter() - began) / max(made - start.trips, 1)
        ending = EXHAUSTED if made < start.trips + trips else None
        if variant.may_break and variant.value(BROKE, results):
            ending = variant.value(RESULT, results) if variant.value(RETURNED, results) else BROKEN
        for items, length, appended in zip(self._items, start.lengths, variant.staged.lists, strict=True):
            items[length:] = variant.items(appended, results)
        streams = [x.state for x in self._generators]
        self._current = Checkpoint(made, results, streams, list(map(len, self._items)), ending)
        return self._current

    def _run_with_room(self, start: Checkpoint, feeds: list[Any], trips: int) -> Sequence[Any]:
        variant = self.variant
        while True:
            feeds[variant.room or 0] = _room_for(trips * variant.appends)
            room = len(feeds[variant.room or 0])
            try:
                results = self._run(start, feeds)
                break
            except GeError as error:
                is_full = getattr(error, "fault", None) is Fault.STACK_FULL
                if not is_full or (trips > 1 and room * self._item_bytes > MAX_STACKED_BYTES):
                    raise
                variant.appends *= 4
        stacked = (results[variant.places[x]] for appended in variant.staged.lists for x in appended.memories)
        self._item_bytes = max(sum(x.nbytes for x in stacked) // room, 1)
        return results

    def _run(self, start: Checkpoint, feeds: list[Any]) -> Sequence[Any]:
        self._rewind(start)
        self._current, held = None, []
        try:
            for generator in self._generators:
                generator.lock.acquire()
                held.append(generator.lock)
            results = self.variant.model(*feeds)
        finally:
            for lock in held:
                lock.release()
        return results if type(results) is tuple else (results,)

    def _rewind(self, checkpoint: Checkpoint) -> None:
        if self._current is not checkpoint:
            for generator, state in zip(self._generators, checkpoint.streams, strict=True):
                generator.state = state
            self._current = checkpoint

    def step_back(self, *, is_stopped: bool) -> int:
        """Go back to before the first of the marked trips, and return how many trips from there Python has to make."""
        trips = self.here.trips
        marked = [
            x for x in self._marked.values() if x[0] < trips and (trips - x[0] <= NEAR or not is_stopped)
        ]
        if not marked:
            return 0
        target, self.here = min(marked, key=lambda mark: mark[0])
        if self.here.trips < target:
            self.here = self._attempt(self.here, target - self.here.trips)
        self.is_far_back = trips - target > NEAR
        return 1 if self.is_far_back else trips - target

    def deliver(self, frame: FrameType) -> None:
        """Bring the user's variables, arrays, lists and generators to the checkpoint, even if Stop comes meanwhile."""
        lists = [(x := self.slots[appended.slot], len(x)) for appended in self.variant.staged.lists]
        try:
            self._deliver(frame, lists)
        except KeyboardInterrupt:
            self._deliver(frame, lists)
            raise

    def _deliver(self, frame: FrameType, lists: list[tuple[list[Any], int]]) -> None:
        variant, here = self.variant, self.here
        self._rewind(here)
        if here.results is None:
            return
        variables, writes = variant.outcome(here.results, variant.arrays_in(self.slots))
        for array, elements in writes:
            if (before := self._snapshots.get(id(array))) is None:
                array[...] = elements
            else:
                np.copyto(array, elements, where=_differs(elements, before))
        for (target, old), items, length in zip(lists, self._items, here.lengths, strict=True):
            target[old:] = items[:length]
        own = {name: variables.pop(name) for name in variant.source.local_names.intersection(variables)}
        frame.f_globals.update(variables)
        if own:
            assign_locals(frame, own)


def _has_company() -> bool:
    """Tell whether other threads may be at work. A notebook's own are daemons."""
    if threading.active_count() == 1:
        return False
    own = threading.current_thread()
    return any(thread is not own and not thread.daemon for thread in threading.enumerate())


def _differs(a: Array, b: Array) -> Any:
    """Tell where the bits of two arrays differ."""
    if a.dtype.kind == "c":
        return _differs(a.real, b.real) | _differs(a.imag, b.imag)
    return np.not_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def _room_for(items: float) -> Array:
    """Return the input that gives the stacks their room. It has few sizes, since each takes a plan."""
    return np.empty((1 << int(items).bit_length(), 0), bool)
