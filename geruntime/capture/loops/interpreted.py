"""The loops of code that the interpreter runs. Each has its body twice: as the user wrote it, and rewritten."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, repeat
from operator import length_hint
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any

from geruntime.capture.cutting import MAX_NODES, MAX_UNROLLED
from geruntime.capture.deferred import Deferred, resolved
from geruntime.capture.holders import walk, with_values
from geruntime.capture.instrument import Pattern
from geruntime.capture.loops.frames import assign_locals, locals_of
from geruntime.capture.loops.hooks import NO_SEQUENCE, Loops, not_a_sequence
from geruntime.capture.operations import ARRAY_TYPES
from geruntime.capture.pending import SMALL_ARRAY
from geruntime.capture.scheduler import Scheduler
from geruntime.core.tensor import Tensor
from geruntime.tracing.staging.sources import Combined, LoopSource, is_sequence

# To trace a trip and to run its graph takes about a millisecond, and a compile some hundreds.
SLOW_TRIP_SECONDS, SLOW_LOOP_SECONDS = 0.002, 0.1
# The first graph of a loop is compiled with its floats as constants, and the second with them as inputs.
_COMPILING_TRIPS = 2
_GUESSED_TRIPS = 100


class InterpretedLoops:
    """Chooses between unrolling a loop, compiling it, tracing it trip by trip, and leaving it to the user's code."""

    def __init__(self, scheduler: Scheduler, loops: Loops, iterate: Callable[[Any, Pattern], Any]) -> None:
        self._scheduler, self._loops, self._iterate = scheduler, loops, iterate

    def trips(self, source: LoopSource, pattern: Pattern, sequence: Any = NO_SEQUENCE) -> Iterable[Any]:
        """`for pattern in sequence`, and `while`"""
        frame, sequence = sys._getframe(1), resolved(sequence)
        if self._is_unrolled(source, frame, sequence):
            return self._traced(sequence, pattern)
        return chain.from_iterable(self._chunks(source, frame, sequence, pattern))

    def _traced(self, sequence: Any, pattern: Pattern) -> Iterable[Any]:
        items: Iterable[Any] = repeat(()) if sequence is NO_SEQUENCE else self._iterate(sequence, pattern)
        return items

    def _is_unrolled(self, source: LoopSource, frame: FrameType, sequence: Any) -> bool:
        scheduler, options = self._scheduler, self._scheduler.options
        if options.has_own_floats or not scheduler.is_open:
            return True
        is_sized = is_sequence(sequence) or type(sequence) in ARRAY_TYPES
        count = len(sequence) if is_sized and getattr(sequence, "ndim", 1) != 0 else None
        if options.name:  # a Model is one graph of fixed sizes
            return count is None or count <= MAX_NODES
        if count is None and sequence is not NO_SEQUENCE:
            return options.needs_graphs or 0 < length_hint(sequence) <= MAX_UNROLLED
        if count is None or count > MAX_UNROLLED or source.has_inner_flow:
            return False
        return options.needs_graphs or scheduler.is_pending or _has_large(_arrays_of(source, frame, sequence))

    def _chunks(
        self, source: LoopSource, frame: FrameType, sequence: Any, pattern: Pattern
    ) -> Iterator[Iterable[Any]]:
        scheduler, site = self._scheduler, self._loops.site(source)
        with scheduler.resting():
            sequence = _with_real_parts(sequence)
            self._settle(frame)
            if scheduler.model and any(
                map(scheduler.model.depends_on_inputs, _arrays_of(source, frame, sequence))
            ):
                scheduler.model.obstacle = (
                    f"line {source.origin.line}: loop: it has more than {MAX_NODES} trips"
                )
            rest = sequence
            if sequence is NO_SEQUENCE or is_sequence(sequence):
                rest = yield from site.first_chunks(frame, None if sequence is NO_SEQUENCE else sequence)
            else:
                site.decline(not_a_sequence(sequence))
            if rest is None:
                return
            # NumPy would bring a device's arrays to the host on each trip.
            is_traced = scheduler.options.strict or any(
                map(_is_on_device, _arrays_of(source, frame, sequence))
            )
            if not is_traced:
                plain = yield from _timed(rest := iter(rest))
                is_slow = (
                    plain > SLOW_TRIP_SECONDS
                    and plain * length_hint(rest, _GUESSED_TRIPS) > SLOW_LOOP_SECONDS
                )
                if not is_slow or scheduler.model or not _has_large(_arrays_of(source, frame, sequence)):
                    yield from site.rest(rest)
                    return
        if is_traced:
            yield rest if sequence is NO_SEQUENCE else self._iterate(rest, pattern)
            return
        for number, item in enumerate(rest):
            began = perf_counter()
            yield (item,)
            scheduler.flush()
            if number >= _COMPILING_TRIPS and perf_counter() - began > plain:
                break
        with scheduler.resting():
            self._settle(frame)
            yield from site.rest(rest)

    def _settle(self, frame: FrameType) -> None:
        """Put real arrays into a function's variables."""
        if self._scheduler.alive and (variables := locals_of(frame)):
            assign_locals(frame, with_values(variables))


def _timed(items: Iterator[Any]) -> Any:
    """Yield two trips, and return the seconds of the quicker."""
    seconds = []
    for item in islice(items, 2):
        began = perf_counter()
        yield (item,)
        seconds.append(perf_counter() - began)
    return min(seconds, default=0.0)


def _with_real_parts(sequence: Any) -> Any:
    if type(sequence) is Combined:
        return replace(sequence, parts=tuple(map(_with_real_parts, sequence.parts)))
    return with_values(sequence) if type(sequence) in (Deferred, list, tuple) else sequence


def _is_on_device(array: Any) -> bool:
    return type(array) is Tensor and array.device != "cpu"


def _has_large(arrays: list[Any]) -> bool:
    return any(array.size >= SMALL_ARRAY for array in arrays)


def _arrays_of(source: LoopSource, frame: FrameType, sequence: Any) -> list[Any]:
    """Return the arrays that a loop and the helpers which it names may reach."""
    variables = frame.f_globals | locals_of(frame)
    values = [variables.get(name) for name in source.read]
    values += [
        x.__globals__.get(name) for x in values if type(x) is FunctionType for name in x.__code__.co_names
    ]
    found = walk([*values, getattr(sequence, "parts", sequence)], skips_long=True)
    return [x for x in found if type(x) in ARRAY_TYPES]
