"""The front of every call of a model: one that is like a recent call goes straight to that call's executor."""

# Enough for a program that takes turns among a few batch sizes. Each that does not fit costs about 0.1 us.
cdef int MAX_SHORTCUTS = 8


cdef class Dispatcher:
    """Serves calls with nothing but NumPy arrays by position. A subclass serves the others, in `_call`."""

    cdef tuple _shortcuts  # each a plan's `executor.call`, and the plan; replaced whole, so threads need no lock
    cdef public object _last_plan

    def __cinit__(self):
        self._shortcuts = ()

    def __call__(self, /, *arguments, **keywords):
        if not keywords:
            for call, plan in self._shortcuts:
                results = call(arguments)
                if results is not None:
                    self._last_plan = plan
                    return as_returned(results)
        return self._call(*arguments, **keywords)

    def _add_shortcut(self, plan):
        """Let later calls try `plan`, which must be right for any arrays of its inputs' shapes and dtypes."""
        others = [shortcut for shortcut in self._shortcuts if shortcut[1] is not plan]
        self._shortcuts = ((plan.executor.call, plan), *others[:MAX_SHORTCUTS - 1])


cpdef object as_returned(list results):
    """Return a model's results as a function would: one alone, several in a tuple, and None for none."""
    return results[0] if len(results) == 1 else tuple(results) or None
