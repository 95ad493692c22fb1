# The C interface to a Tensor, for geruntime's own modules and for yours. Its fields are in strided.pxd.

cimport cython

from geruntime.core.operators cimport Operators


@cython.final
@cython.no_gc
cdef class Tensor(Operators):
    cdef readonly object format
    cdef readonly object c0
    cdef tuple origin_shape  # None unless blocked
    cdef object __weakref__

    cdef Tensor alias(self)
    cdef Tensor unblocked(self)
    cdef object proxy(self)
    cdef Tensor from_proxy(self, object proxy)


# Shares an array's memory, and never copies. `name` is what an error calls the argument.
cpdef Tensor share(object array, str name=*)

# What `geruntime.tensor(value)` returns.
cpdef Tensor as_tensor(object value, str name=*)

# A dense tensor whose elements are not set.
cpdef Tensor allocate(object shape, object dtype, object allocator=*, str device=*)
