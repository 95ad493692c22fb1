cdef class Step:
    cdef readonly Py_ssize_t slot
    cdef bint run(self, list slots) except -1


cdef tuple gather(list slots, tuple positions)
cdef Py_ssize_t first_failure(tuple steps, list slots) except -2
