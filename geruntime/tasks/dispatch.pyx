"""The front of every call of a model: one that is like a recent call goes straight to that call's executor."""

from cpython.weakref cimport PyWeakref_NewRef

from numbers import Number

from numpy import generic, ndarray

from geruntime.core.tensor import Tensor

# Only a notebook asks for it: NumPy will not resize an array in place while there is a weak reference to it.
cdef bint remembers_inputs = False
cdef int shortcuts_running = 0
# Enough for a program that takes turns among a few batch sizes. Each that does not fit costs about 0.1 us.
cdef int MAX_SHORTCUTS = 8


cdef class Dispatcher:
    """Serves calls with nothing but NumPy arrays by position. A subclass serves the others, in `_call`."""

    cdef tuple _shortcuts  # each an executor's or a patcher's `call`, and its plan; replaced whole, so it needs no lock
    cdef public object _last_plan
    cdef public object _last_inputs  # as `weakly` gives them, in order or by name; None before any call

    def __cinit__(self):
        self._shortcuts = ()

    def __call__(self, /, *arguments, **keywords):
        cdef list results = None if keywords else self._take_shortcut(arguments)
        return self._call(*arguments, **keywords) if results is None else as_returned(results)

    cpdef list _take_shortcut(self, tuple arguments):
        """Return the results, or None if no shortcut takes these arguments."""
        global shortcuts_running
        for call, plan in self._shortcuts:
            shortcuts_running += 1
            try:
                results = call(arguments)
            finally:
                shortcuts_running -= 1
            if results is not None:
                self._last_plan = plan
                self._last_inputs = [weakly(value) for value in arguments] if remembers_inputs else ()
                return results
        return None

    def _note_call(self, feeds):
        """Remember the inputs of a call, without keeping them alive."""
        self._last_inputs = {name: weakly(value) for name, value in feeds.items()} if remembers_inputs else ()

    def _add_shortcut(self, call, plan):
        """Let later calls try `call`, which must be right for any arrays that it takes."""
        others = [shortcut for shortcut in self._shortcuts if shortcut[0] != call]
        self._shortcuts = ((call, plan), *others[:MAX_SHORTCUTS - 1])


def remember_inputs(bint remembers):
    """Say whether models are to remember the inputs of their last call."""
    global remembers_inputs
    remembers_inputs = remembers


def is_taking_shortcut():
    """Tell a sampler whether a model is running by a shortcut, which leaves no frame on the stack."""
    return shortcuts_running > 0


cdef object weakly(value):
    """Return a weak reference to an array, a number as it is, and Ellipsis for anything else."""
    if isinstance(value, (ndarray, Tensor)):
        return PyWeakref_NewRef(value, None)
    return value if value is None or isinstance(value, (generic, Number)) else Ellipsis


cpdef object as_returned(list results):
    """Return a model's results as a function would: one alone, several in a tuple, and None for none."""
    return results[0] if len(results) == 1 else tuple(results) or None
