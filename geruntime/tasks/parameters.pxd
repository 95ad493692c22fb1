cimport cython
from libc.stdint cimport int64_t

from geruntime.core.descriptors cimport RtTensor
from geruntime.core.tensor cimport Tensor

# Room for the value of a scalar argument.
ctypedef double complex Scalar


@cython.final
cdef class Parameter:
    cdef RtTensor descriptor
    cdef object scalar_type
    cdef int type_number
    # In bytes: the strides, or None if it is dense; how far into its span the first element lies; and that span.
    cdef tuple strides
    cdef int64_t start, nbytes
    cdef bint is_written

    cdef bint accepts(self, value) except -1
    cdef bint _has_strides(self, object array) except -1
    cdef char *address_of(self, value, Scalar *room) noexcept


cdef bint writes_over_another(list parameters, tuple arguments) except -1
cpdef bint is_aligned(Tensor tensor) noexcept
