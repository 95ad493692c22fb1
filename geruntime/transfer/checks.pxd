from geruntime.core.tensor cimport Tensor


cdef tuple checked_operands(object dst, object src)
cpdef bint overlap(Tensor a, Tensor b) except -1
