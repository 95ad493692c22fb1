cimport cython

from geruntime.core.strided cimport Strided


@cython.no_gc
cdef class Operand(Strided):
    cdef object values(self)
