"""Spreads launches over streams, and orders the streams with as few events as it can."""

from collections import defaultdict

from geruntime.compiler import tiling
from geruntime.compiler.arena import Order

cdef int MIN_STREAMED_WORK = 2 * tiling.PARALLEL_WORK


cdef class StreamPlan:
    """Each launch's stream, and the events that it waits for and records. Stream 0 starts and ends a run."""

    cdef readonly object order
    cdef readonly int stream_count
    cdef readonly dict waits
    cdef readonly dict records
    # The event that lets other streams start, if one has to wait for it, and those that stream 0 ends with.
    cdef readonly object start_event
    cdef readonly list join_events

    def __init__(self, launches, int limit):
        self.waits, self.records, self.join_events = {}, {}, []
        if limit == 1 or not launches:
            self.order, self.stream_count = Order.serial(len(launches)), 1
            return
        cdef list streams = [], finished = [], awaited = []
        cdef list clocks = [[0] * limit for _ in range(limit)]  # what each stream knows to have finished
        cdef list last = [-1] * limit
        cdef int number, stream
        for number, needs in enumerate(dependencies(launches)):
            stream = choose_stream(needs, last, streams, finished)
            awaited.append(catch_up(clocks[stream], needs, streams, finished))
            streams.append(stream)
            finished.append(tuple(clocks[stream]))
            clocks[stream][stream] = number + 1
            last[stream] = number
        self.order, self.stream_count = Order(streams, finished), max(streams) + 1

        # A stream's last launch is where it joins, and its first is where it starts, unless a wait implies that.
        joined = catch_up(clocks[0], [number for number in last if number >= 0], streams, finished)
        firsts = [streams.index(stream) for stream in range(1, self.stream_count)]
        unstarted = [number for number in firsts if not awaited[number]]
        if unstarted:
            self.start_event = 0
        recorded = sorted(set(joined).union(*awaited))
        self.records = {launch: event for event, launch in enumerate(recorded, 1 if unstarted else 0)}
        self.waits = {launch: [self.records[other] for other in own] for launch, own in enumerate(awaited) if own}
        self.waits.update({launch: [self.start_event] for launch in unstarted})
        self.join_events = [self.records[launch] for launch in joined]


def paying_streams(launches, int threads):
    """Return how many streams to use when the user has not said.

    A stream's kernels run on one thread, so streams pay only for many kernels that are each too small to share,
    in branches that can overlap.
    """
    if threads == 1 or not all([launch.tilings and not launch.tilings[0].is_parallel for launch in launches]):
        return 1
    cdef list costs = [launch.tilings[0].cost for launch in launches], finish = []
    if sum(costs) < MIN_STREAMED_WORK:
        return 1
    for own, needs in zip(costs, dependencies(launches)):
        finish.append(own + max([finish[need] for need in needs], default=0))
    return min(threads, round(sum(costs) / max(finish)))


cdef list dependencies(launches):
    """List for each launch the earlier ones that must have finished."""
    writers, readers = defaultdict(list), defaultdict(list)
    cdef list needs = []
    cdef int last_commit = 0
    for number, launch in enumerate(launches):
        reads, writes = launch.reads, launch.writes
        own = {writer for buffer in reads for writer in writers[buffer]}
        if launch.instructions[0].overwrites:
            own.update([other for buffer in writes for other in writers[buffer] + readers[buffer]])
            for buffer in writes:  # whoever waits for this launch has waited for those
                writers[buffer], readers[buffer] = [], []
            if launch.is_commit:  # an input or a variable changes only when nothing can fail any more
                own.update(range(last_commit, number))
                last_commit = number
        needs.append(own)
        for buffer in reads:
            readers[buffer].append(number)
        for buffer in writes:
            writers[buffer].append(number)
    return needs


cdef int choose_stream(set needs, list last, list streams, list finished) except -1:
    """Prefer a stream that the launch would have to wait for anyway, and else the one idle for longest."""
    cdef int stream
    for stream, number in enumerate(last):
        if number in needs:
            return stream
    for stream, number in enumerate(last):
        if number >= 0 and any([finished[need][stream] > number for need in needs]):
            return stream
    return last.index(min(last))


cdef list catch_up(list clock, needs, list streams, list finished):
    """Return the launches that a stream must wait for before `needs` have all finished, and advance its clock."""
    cdef list awaited = []
    # Latest first: waiting for a launch also waits for all that it waited for.
    for need in sorted(needs, reverse=True):
        if clock[streams[need]] <= need:
            awaited.append(need)
            clock[:] = map(max, clock, finished[need])
            clock[streams[need]] = need + 1
    return awaited
