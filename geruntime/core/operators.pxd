cimport cython

from geruntime.core.strided cimport Strided


@cython.no_gc
cdef class Operators(Strided):
    cdef object values(self)
