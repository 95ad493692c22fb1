cimport cython
from libc.stdint cimport int64_t

from geruntime.core.dtypes cimport DType
from geruntime.core.memory cimport MemBlock

cdef enum:
    MAX_RANK = 64  # NumPy's limit
    INLINE_RANK = 8


# These fields never change once a tensor is made. They describe memory: for a blocked tensor, the storage.
@cython.no_gc
cdef class Strided:
    cdef char *data  # the element at index 0, 0, ...
    cdef int rank
    cdef int64_t *extents
    cdef int64_t *byte_strides
    cdef readonly DType dtype
    cdef readonly bint readonly
    cdef bint blocked
    cdef MemBlock block
    cdef int64_t _inline[2 * INLINE_RANK]

    cdef int set_layout(self, DType dtype, int rank, const int64_t *extents, const int64_t *steps) except -1
    cdef int set_dense_layout(self, DType dtype, object shape) except -1
    cdef void share(self, MemBlock block, char *data, bint readonly) noexcept
    cdef int adopt(self, char *data, bint readonly, object owner) except -1
    cdef int64_t element_count(self) noexcept nogil
    cdef bint dense(self) noexcept nogil


cdef tuple as_tuple(const int64_t *values, int count)
cpdef tuple as_shape(object shape)
