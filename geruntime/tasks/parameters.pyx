"""Which arguments a plan can take as they are, with no check or conversion in Python."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_CheckExact

from geruntime.core.dtypes cimport DType

cnp.import_array()


@cython.final
cdef class Parameter:
    """An input of a plan."""

    def __init__(self, RtTensor descriptor not None):
        cdef cnp.dtype dtype = descriptor.dtype.to_numpy()
        self.descriptor, self.type_number = descriptor, dtype.type_num
        self.scalar_type = dtype.type if cnp.PyTypeNum_ISNUMBER(dtype.type_num) else None

    cdef bint accepts(self, value) except -1:
        cdef tuple shape = self.descriptor.shape
        if not cnp.PyArray_CheckExact(value):
            if shape:
                return False
            if PyFloat_CheckExact(value):
                return self.type_number == cnp.NPY_DOUBLE or self.type_number == cnp.NPY_FLOAT
            return type(value) is self.scalar_type
        cdef cnp.ndarray array = <cnp.ndarray>value
        if cnp.PyArray_NDIM(array) != len(shape) or cnp.PyArray_TYPE(array) != self.type_number:
            return False
        cdef int axis
        for axis in range(len(shape)):
            if cnp.PyArray_DIM(array, axis) != <cnp.npy_intp>shape[axis]:
                return False
        return (
            cnp.PyArray_ISNOTSWAPPED(array)
            and cnp.PyArray_IS_C_CONTIGUOUS(array)
            and <size_t>cnp.PyArray_DATA(array) % alignment(self.descriptor.dtype) == 0
        )

    cdef char *address_of(self, value, Scalar *room) noexcept:
        """Return where kernels find an accepted argument. A scalar is put in `room`."""
        if cnp.PyArray_CheckExact(value):
            return cnp.PyArray_BYTES(<cnp.ndarray>value)
        if not PyFloat_CheckExact(value):
            cnp.PyArray_ScalarAsCtype(value, room)
        elif self.type_number == cnp.NPY_DOUBLE:
            (<double *>room)[0] = PyFloat_AS_DOUBLE(value)
        else:
            (<float *>room)[0] = <float>PyFloat_AS_DOUBLE(value)
        return <char *>room


cdef inline int alignment(DType dtype) noexcept:
    return min(dtype.itemsize, 8)


cpdef bint is_aligned(Tensor tensor) noexcept:
    """Tell whether a tensor begins where kernels can load its elements."""
    return <size_t>tensor.data % alignment(tensor.dtype) == 0
