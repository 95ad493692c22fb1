"""The front of every call of a `jit` function: it takes the first route whose guards hold."""

cimport cython
from cpython.object cimport PyObject_CallObject

from geruntime.capture.recording.steps cimport Step, first_failure, gather

from types import MethodType

cdef object DECLINED = object()
cdef long long clock = 0


cdef class Route:
    """Serves the calls that pass its guards by calling `function`, `remaining` more times, or always if that is -1.

    The guards find a call's arguments in slot 0, and its keywords in slot 1.
    """

    cdef readonly tuple guards
    cdef readonly Py_ssize_t slot_count
    cdef public object function, account
    cdef public long long remaining
    cdef readonly long long last_used  # 0 until a second call has taken it

    def __init__(self, tuple guards not None, Py_ssize_t slot_count, function, account):
        self.guards, self.slot_count, self.function, self.account = guards, slot_count, function, account
        self.remaining = -1

    cdef list _slots(self, tuple arguments, dict keywords):
        cdef list slots = [None] * self.slot_count
        slots[0], slots[1] = arguments, keywords
        return slots

    def attempt(self, tuple arguments not None, dict keywords not None):
        """Return the position of the guard that this call fails, or -1, and the slots as far as they are filled."""
        cdef list slots = self._slots(arguments, keywords)
        return first_failure(self.guards, slots), slots

    cdef object follow(self, list slots):
        return DECLINED


@cython.final
cdef class Replay(Route):
    """Runs `model` on the slots `inputs`, puts its results in the slots `outputs`, and goes on with `finish`.

    The slot `result` then holds what to return. If the model raises one of `recoverable`, `function` serves the call.
    """

    cdef readonly object model
    cdef readonly str failure  # what the model raised on the last call, or None
    cdef readonly tuple inputs
    cdef tuple outputs, finish, recoverable
    cdef Py_ssize_t result

    def __init__(
        self, guards, slot_count, function, account, *, model, inputs, outputs, finish, result, recoverable
    ):
        super().__init__(guards, slot_count, function, account)
        self.model, self.inputs, self.outputs, self.finish = model, inputs, outputs, finish
        self.result, self.recoverable = result, recoverable

    cdef object follow(self, list slots):
        try:
            results = PyObject_CallObject(self.model, gather(slots, self.inputs))
        except self.recoverable as error:
            self.failure = str(error)
            return DECLINED
        self.failure = None
        if len(self.outputs) == 1:
            slots[self.outputs[0]] = results
        elif self.outputs:
            for slot, result in zip(self.outputs, results):
                slots[slot] = result
        for step in self.finish:
            (<Step>step).run(slots)
        return slots[self.result]


cdef class Router:
    """Tries `_routes`, and asks `_new_route` if none fits. No frame of ours stands between a caller and a function."""

    def __call__(self, /, *arguments, **keywords):
        global clock
        cdef Route route
        cdef list slots
        for route in <tuple>self._routes:
            slots = route._slots(arguments, keywords)
            if route.remaining and first_failure(route.guards, slots) < 0:
                clock += 1
                route.last_used = clock
                route.remaining -= route.remaining > 0
                break
        else:
            route, slots = self._new_route(arguments, keywords)
        self._last_route = route
        result = route.follow(slots)
        return route.function(*arguments, **keywords) if result is DECLINED else result

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)


def constructed(instance, initialize):
    """Call `initialize`, and return `instance`. Being compiled, this leaves no frame for a constructor to find."""
    initialize()
    return instance
