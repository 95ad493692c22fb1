"""Which arguments a plan can take as they are, with no check or conversion in Python."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_CheckExact

from geruntime.core.dtypes cimport DType

cnp.import_array()


@cython.final
cdef class Parameter:
    """An input of a plan."""

    def __init__(self, RtTensor descriptor not None, buffer, sizes, bint is_written):
        cdef cnp.dtype dtype = descriptor.dtype.to_numpy()
        self.descriptor, self.type_number = descriptor, dtype.type_num
        self.scalar_type = <object>dtype.typeobj if cnp.PyTypeNum_ISNUMBER(dtype.type_num) else None
        self.is_written, self.nbytes = is_written, descriptor.dtype.itemsize
        for size in descriptor.storage_shape:
            self.nbytes *= <int64_t>size
        if buffer.strides is not None:
            self.start = sizes(buffer.start) * dtype.itemsize
            self.strides = tuple([stride * dtype.itemsize for stride in sizes.shape(buffer.strides)])

    cdef bint accepts(self, value) except -1:
        cdef tuple shape = self.descriptor.shape
        if not cnp.PyArray_CheckExact(value):
            if shape or self.is_written:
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
            and self._has_strides(array)
            and (cnp.PyArray_ISWRITEABLE(array) or not self.is_written)
            and <size_t>cnp.PyArray_DATA(array) % alignment(self.descriptor.dtype) == 0
        )

    cdef bint _has_strides(self, object array) except -1:
        if self.strides is None:
            return cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array)
        cdef const cnp.npy_intp *shape = cnp.PyArray_DIMS(array)
        cdef const cnp.npy_intp *strides = cnp.PyArray_STRIDES(array)
        cdef int axis
        for axis in range(len(self.strides)):
            if shape[axis] > 1 and strides[axis] != <cnp.npy_intp>self.strides[axis]:
                return False
        return True

    cdef char *address_of(self, value, Scalar *room) noexcept:
        """Return where kernels find an accepted argument. A scalar is put in `room`."""
        if cnp.PyArray_CheckExact(value):
            return cnp.PyArray_BYTES(<cnp.ndarray>value) - self.start
        if not PyFloat_CheckExact(value):
            cnp.PyArray_ScalarAsCtype(value, room)
        elif self.type_number == cnp.NPY_DOUBLE:
            (<double *>room)[0] = PyFloat_AS_DOUBLE(value)
        else:
            (<float *>room)[0] = <float>PyFloat_AS_DOUBLE(value)
        return <char *>room


cdef bint writes_over_another(list parameters, tuple arguments) except -1:
    """Tell whether the span of an accepted argument that is written meets that of any other."""
    cdef Parameter target, other
    cdef Scalar room
    cdef char *begin
    cdef char *other_begin
    cdef int i, j
    for i, target in enumerate(parameters):
        if not target.is_written:
            continue
        begin = target.address_of(arguments[i], &room)
        for j, other in enumerate(parameters):
            other_begin = other.address_of(arguments[j], &room)
            if i != j and begin < other_begin + other.nbytes and other_begin < begin + target.nbytes:
                return True
    return False


cdef inline int alignment(DType dtype) noexcept:
    return min(dtype.itemsize, 8)


cpdef bint is_aligned(Tensor tensor) noexcept:
    """Tell whether a tensor begins where kernels can load its elements."""
    return <size_t>tensor.data % alignment(tensor.dtype) == 0
