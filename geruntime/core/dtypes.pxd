cimport cython


@cython.final
cdef class DType:
    cdef readonly str name
    cdef readonly str kind
    cdef readonly int itemsize
    cdef readonly int code
    cdef object _numpy

    cdef object to_numpy(self)


cpdef DType as_dtype(object spec)
