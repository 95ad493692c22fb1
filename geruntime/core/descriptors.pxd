cimport cython

from geruntime.core.dtypes cimport DType
from geruntime.core.memory cimport MemBlock


@cython.no_gc_clear
cdef class Described:
    cdef readonly DType dtype
    cdef readonly tuple shape
    cdef readonly tuple storage_shape
    cdef readonly object format
    cdef readonly object origin_format
    cdef readonly object c0
    cdef readonly object placement
    cdef readonly bint borrowed
    cdef MemBlock block  # None for a descriptor alone
    cdef char *data
    cdef bint readonly
    cdef long long generation

    cdef int check_alive(self) except -1
    cdef void attach(self, MemBlock block, char *data, bint readonly, bint borrowed) noexcept
    cdef Described convert(self, type kind, bint data, bint borrowed)


@cython.final
@cython.no_gc_clear
cdef class RtTensor(Described):
    pass


@cython.final
@cython.no_gc_clear
cdef class GeTensor(Described):
    cdef readonly dict attributes
