"""The emulated driver's streams and events.

Work runs as late as it can: when something waits for it, and then only what that depends on.
"""

import itertools
import mmap
import time
from ctypes import c_float, c_uint, c_uint64
from dataclasses import dataclass, field

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, INVALID_HANDLE = 1, 2, 100, 201, 400
ILLEGAL_ADDRESS, NOT_SUPPORTED, UNKNOWN = 700, 801, 999
DEFAULT_STREAM = 1


class DriverError(Exception):
    pass


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise DriverError(status)


@dataclass(eq=False)
class Work:
    run: object
    after: list
    is_done: bool = False


@dataclass(eq=False)
class Queue:
    is_blocking: bool = True
    last: Work = None


@dataclass(eq=False)
class Event:
    is_timed: bool
    last: Work = None
    reached: list = field(default_factory=list)


def in_order(last):
    """Return the work that `last` still needs, in one order that its dependencies allow."""
    ordered, seen, stack = [], set(), [(last, False)]
    while stack:
        work, is_ready = stack.pop()
        if is_ready:
            ordered.append(work)
        elif work and not work.is_done and work not in seen:
            seen.add(work)
            stack += [(work, True), *((earlier, False) for earlier in work.after)]
    return ordered


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def function(signature, *, needs_context=True):
    """Mark a function of the driver. In `signature`, p is a pointer or a size, and u is 32 bits wide."""

    def mark(method):
        method.arguments = [{"p": c_uint64, "u": c_uint}[letter] for letter in signature]
        method.needs_context = needs_context
        return method

    return mark


class Streams:
    """The part of the driver that orders work. A subclass has the memory, and its `protect` opens and shuts it."""

    def __init__(self):
        self.numbers = itertools.count(1 << 20)
        self.objects = {DEFAULT_STREAM: Queue()}

    def new(self, address, thing):
        number = next(self.numbers)
        self.objects[number] = thing
        put(address, number)

    def get(self, handle, kind):
        require(isinstance(self.objects.get(handle), kind), INVALID_HANDLE)
        return self.objects[handle]

    # Order

    def enqueue(self, handle, run=None, after=None):
        queue, default = self.get(handle, Queue), self.objects[DEFAULT_STREAM]
        earlier = [queue.last, after]
        if queue is default:
            earlier += [x.last for x in list(self.objects.values()) if isinstance(x, Queue) and x.is_blocking]
        elif queue.is_blocking:
            earlier.append(default.last)
        queue.last = Work(run, earlier)
        return queue.last

    def all_work(self):
        return Work(None, [x.last for x in list(self.objects.values()) if isinstance(x, Queue)])

    def finish(self, last):
        self.protect(mmap.PROT_READ | mmap.PROT_WRITE)
        try:
            for work in in_order(last):
                run, work.run, work.after, work.is_done = work.run, None, [], True
                if run:
                    run()
        finally:
            self.protect(0)

    # Streams and events

    @function("pu")
    def cuStreamCreate(self, out, flags):
        self.new(out, Queue(is_blocking=not flags))

    @function("p")
    def cuStreamDestroy(self, handle):
        self.finish(self.objects.pop(handle).last)

    @function("p")
    def cuStreamSynchronize(self, handle):
        self.finish(self.enqueue(handle))

    @function("")
    def cuCtxSynchronize(self):
        self.finish(self.all_work())

    @function("pu")
    def cuEventCreate(self, out, flags):
        self.new(out, Event(is_timed=not flags & 2))

    @function("p")
    def cuEventDestroy(self, handle):
        del self.objects[handle]

    @function("pp")
    def cuEventRecord(self, handle, stream):
        event = self.get(handle, Event)
        event.last = self.enqueue(stream, lambda: event.reached.append(time.perf_counter()))

    @function("pp", needs_context=False)
    def cuCtxRecordEvent(self, context, handle):
        self.get(handle, Event).last = self.all_work()

    @function("ppu")
    def cuStreamWaitEvent(self, stream, handle, flags):
        self.enqueue(stream, after=self.get(handle, Event).last)

    @function("p")
    def cuEventSynchronize(self, handle):
        self.finish(self.get(handle, Event).last)

    @function("ppp")
    def cuEventElapsedTime(self, out, *handles):
        start, end = events = [self.get(handle, Event) for handle in handles]
        require(all(event.is_timed and event.reached for event in events), INVALID_HANDLE)
        put(out, (end.reached[-1] - start.reached[-1]) * 1e3, c_float)
