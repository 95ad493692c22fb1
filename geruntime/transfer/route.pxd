cimport cython

from geruntime.core.tensor cimport Tensor
from geruntime.transfer.walk cimport Walk


@cython.final
cdef class Route:
    cdef Walk *walks
    cdef Py_ssize_t count

    cdef int run(self, char *dst, const char *src) except -1


# Copies between host tensors that have passed the checks and do not overlap.
cdef int copy_apart(Tensor dst, Tensor src, bint saturate) except -1
