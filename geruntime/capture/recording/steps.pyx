"""The steps of a replay: a straight-line program over a list of slots, which finds values and checks them."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.function cimport PyFunction_GetCode, PyFunction_GetGlobals
from cpython.object cimport PyObject, PyObject_CallObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.math cimport signbit

import builtins
import warnings

cnp.import_array()

cdef dict BUILTINS = vars(builtins)


cdef class Step:
    """Fills its slot, or checks what is in it."""

    cdef bint run(self, list slots) except -1:
        raise NotImplementedError


cdef tuple gather(list slots, tuple positions):
    """Return what is in some slots."""
    cdef tuple values = PyTuple_New(len(positions))
    cdef Py_ssize_t at
    for at in range(len(positions)):
        value = slots[<Py_ssize_t>positions[at]]
        Py_INCREF(value)
        PyTuple_SET_ITEM(values, at, value)
    return values


cdef Py_ssize_t first_failure(tuple steps, list slots) except -2:
    """Run the steps, and return the position of the first that fails or raises, or -1."""
    cdef Py_ssize_t position = 0
    try:
        for position in range(len(steps)):
            if not (<Step>steps[position]).run(slots):
                return position
    except Exception:
        return position
    return -1


# Steps that fill a slot


@cython.final
cdef class Constant(Step):
    cdef object value

    def __init__(self, Py_ssize_t slot, value):
        self.slot, self.value = slot, value

    cdef bint run(self, list slots) except -1:
        slots[self.slot] = self.value
        return True


@cython.final
cdef class Global(Step):
    """Looks a name up as a function does: in its globals, and then among the built-ins."""

    cdef dict namespace
    cdef str name

    def __init__(self, Py_ssize_t slot, dict namespace not None, str name not None):
        self.slot, self.namespace, self.name = slot, namespace, name

    cdef bint run(self, list slots) except -1:
        cdef PyObject *found = PyDict_GetItemWithError(self.namespace, self.name)
        slots[self.slot] = <object>found if found else BUILTINS[self.name]
        return True


@cython.final
cdef class Attribute(Step):
    cdef Py_ssize_t owner
    cdef str name

    def __init__(self, Py_ssize_t slot, Py_ssize_t owner, str name not None):
        self.slot, self.owner, self.name = slot, owner, name

    cdef bint run(self, list slots) except -1:
        slots[self.slot] = getattr(slots[self.owner], self.name)
        return True


@cython.final
cdef class Item(Step):
    cdef Py_ssize_t container
    cdef object key

    def __init__(self, Py_ssize_t slot, Py_ssize_t container, key):
        self.slot, self.container, self.key = slot, container, key

    cdef bint run(self, list slots) except -1:
        slots[self.slot] = slots[self.container][self.key]
        return True


@cython.final
cdef class Call(Step):
    cdef object function
    cdef tuple arguments

    def __init__(self, Py_ssize_t slot, function, tuple arguments not None):
        self.slot, self.function, self.arguments = slot, function, arguments

    cdef bint run(self, list slots) except -1:
        slots[self.slot] = PyObject_CallObject(self.function, gather(slots, self.arguments))
        return True


# Steps that check one


@cython.final
cdef class Is(Step):
    cdef object value

    def __init__(self, Py_ssize_t slot, value):
        self.slot, self.value = slot, value

    cdef bint run(self, list slots) except -1:
        return slots[self.slot] is self.value


@cython.final
cdef class IsSlot(Step):
    cdef Py_ssize_t other

    def __init__(self, Py_ssize_t slot, Py_ssize_t other):
        self.slot, self.other = slot, other

    cdef bint run(self, list slots) except -1:
        return slots[self.slot] is slots[self.other]


@cython.final
cdef class HasType(Step):
    cdef object kind

    def __init__(self, Py_ssize_t slot, kind):
        self.slot, self.kind = slot, kind

    cdef bint run(self, list slots) except -1:
        return type(slots[self.slot]) is self.kind


@cython.final
cdef class HasLength(Step):
    cdef Py_ssize_t length

    def __init__(self, Py_ssize_t slot, Py_ssize_t length):
        self.slot, self.length = slot, length

    cdef bint run(self, list slots) except -1:
        return len(slots[self.slot]) == self.length


@cython.final
cdef class Equals(Step):
    """Tells 1 from 1.0 and True, and 0.0 from -0.0."""

    cdef object value

    def __init__(self, Py_ssize_t slot, value):
        self.slot, self.value = slot, value

    cdef bint run(self, list slots) except -1:
        found = slots[self.slot]
        if found is self.value:
            return True
        if type(found) is not type(self.value) or not found == self.value:
            return False
        return type(found) is not float or signbit(<double>found) == signbit(<double>self.value)


@cython.final
cdef class RunsCode(Step):
    """A function that has this code and these globals, though its defaults and its closure may be others."""

    cdef object code, namespace

    def __init__(self, Py_ssize_t slot, code, namespace):
        self.slot, self.code, self.namespace = slot, code, namespace

    cdef bint run(self, list slots) except -1:
        found = slots[self.slot]
        code, namespace = PyFunction_GetCode(found), PyFunction_GetGlobals(found)
        return code == <PyObject *>self.code and namespace == <PyObject *>self.namespace


@cython.final
cdef class HandlesFloatErrors(Step):
    """`handling()` gives what it gives now. It is asked again only if NumPy's `state` or the filters have changed."""

    cdef object handling, expected, get_state, state, filters

    def __init__(self, Py_ssize_t slot, handling, state):
        self.slot, self.handling, self.expected, self.get_state = slot, handling, handling(), state.get

    cdef bint run(self, list slots) except -1:
        state, filters = self.get_state(), warnings.filters
        if state is not self.state or filters != self.filters:
            if self.handling() is not self.expected:
                return False
            self.state, self.filters = state, list(filters)
        return True


@cython.final
cdef class IsArray(Step):
    """A plain ndarray of this dtype and shape, where -1 is any size. `layout` is "C", "F", or the strides."""

    cdef cnp.dtype dtype
    cdef tuple shape, strides
    cdef int order

    def __init__(self, Py_ssize_t slot, cnp.dtype dtype not None, tuple shape not None, layout):
        self.slot, self.dtype, self.shape = slot, dtype, shape
        self.order = {"C": cnp.NPY_ARRAY_C_CONTIGUOUS, "F": cnp.NPY_ARRAY_F_CONTIGUOUS}.get(layout, 0)
        self.strides = () if self.order else layout

    cdef bint run(self, list slots) except -1:
        found = slots[self.slot]
        if not cnp.PyArray_CheckExact(found):
            return False
        cdef cnp.ndarray array = <cnp.ndarray>found
        if cnp.PyArray_NDIM(array) != len(self.shape) or not cnp.PyArray_CHKFLAGS(array, self.order):
            return False
        cdef int axis
        cdef cnp.npy_intp size
        for axis in range(len(self.shape)):
            size = self.shape[axis]
            if size >= 0 and size != cnp.PyArray_DIM(array, axis):
                return False
        for axis in range(len(self.strides)):
            if <cnp.npy_intp>self.strides[axis] != cnp.PyArray_STRIDE(array, axis):
                return False
        return array.descr is self.dtype or cnp.PyArray_EquivTypes(array.descr, self.dtype)


@cython.final
cdef class IsApart(Step):
    """An array that may be written, and whose memory is none of the others'."""

    cdef tuple others

    def __init__(self, Py_ssize_t slot, tuple others not None):
        self.slot, self.others = slot, others

    cdef bint run(self, list slots) except -1:
        cdef cnp.ndarray written = slots[self.slot]
        low, high = extent(written)
        for other in self.others:
            other_low, other_high = extent(slots[other])
            if low < other_high and other_low < high:
                return False
        return cnp.PyArray_ISWRITEABLE(written)


cdef (size_t, size_t) extent(cnp.ndarray array) noexcept:
    """Return the address of an array's lowest byte, and that past its highest."""
    cdef size_t low = <size_t>cnp.PyArray_DATA(array)
    cdef size_t high = low + cnp.PyArray_ITEMSIZE(array)
    cdef cnp.npy_intp reach
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, axis) == 0:
            return 0, 0
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high
