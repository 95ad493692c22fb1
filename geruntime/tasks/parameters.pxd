cimport cython

from geruntime.core.descriptors cimport RtTensor
from geruntime.core.tensor cimport Tensor

# Room for the value of a scalar argument.
ctypedef double complex Scalar


@cython.final
cdef class Parameter:
    cdef RtTensor descriptor
    cdef object scalar_type
    cdef int type_number

    cdef bint accepts(self, value) except -1
    cdef char *address_of(self, value, Scalar *room) noexcept


cpdef bint is_aligned(Tensor tensor) noexcept
