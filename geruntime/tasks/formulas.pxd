cimport cython
from libc.stdint cimport int64_t

ctypedef enum Operation:
    NUMBER, SYMBOL, ADD, MULTIPLY, POSITIVE, QUOTIENT, BROADCAST

# Computes the slot of its own number from two earlier slots. A NUMBER has its value in `a`.
ctypedef struct Step:
    int64_t operation, a, b


@cython.final
cdef class Formulas:
    cdef readonly tuple labels
    cdef dict _slots
    cdef object _steps
    cdef int count

    cpdef int slot(self, dim) except -1
    cdef int _step(self, Operation operation, a, b) except -1
    cdef bint evaluate(self, int64_t *slots) noexcept
