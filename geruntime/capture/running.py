"""Runs rewritten code from start to end. However it ends, it leaves what Python would have left."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from geruntime.capture.cutting import MAX_WORK
from geruntime.capture.holders import replace_within, with_values
from geruntime.capture.interpreter import Interpreter
from geruntime.capture.loops.hooks import Loops
from geruntime.capture.scheduler import Scheduler
from geruntime.capture.stopping import uninterrupted

# Up to here NumPy finishes pending work about as soon as a compiler would start on it.
_WORK_FOR_NUMPY = MAX_WORK // 4


@contextmanager
def running(scheduler: Scheduler, loops: Loops) -> Iterator[Interpreter]:
    """Yield the hooks for some code. Afterwards all that it deferred is computed, and `result` is a real value."""
    hooks = Interpreter(scheduler, loops)
    try:
        yield hooks
        scheduler.raise_refusal()
        scheduler.flush()
    except BaseException as error:
        # What cannot be finished, or would outlast Stop, stays deferred for the caller to deal with.
        if (
            isinstance(error, Exception)
            or scheduler.work.work <= 4 * MAX_WORK
            or not scheduler.options.strict
        ):
            # To press Stop again adds nothing.
            with suppress(Exception, type(error)), uninterrupted():
                _finish(scheduler)
        raise
    finally:
        with uninterrupted():
            _hand_over(scheduler, hooks)
            hooks.calls.close()


def _finish(scheduler: Scheduler) -> None:
    work = scheduler.work
    # The reference engine copies a whole array for each write into it.
    copied = sum(item.array.size for item in work.written) * len(work.trace.nodes)
    prefers_numpy = work.work + copied <= _WORK_FOR_NUMPY and not scheduler.options.has_own_floats
    try:
        scheduler.flush(in_numpy=prefers_numpy)
    except Exception:  # it may be the compiler that has failed
        scheduler.flush(in_numpy=not prefers_numpy)


def _hand_over(scheduler: Scheduler, hooks: Interpreter) -> None:
    """Put real values wherever the code has left deferred ones."""
    if scheduler.alive:
        scheduler.variables.fill_in_values(everywhere=True)
        hooks.result = with_values(hooks.result)
    if scheduler.alive:
        # Only a search of the whole heap finds those that went into an object which no variable leads to.
        for holder in gc.get_referrers(*scheduler.alive.values()):
            replace_within(holder)
