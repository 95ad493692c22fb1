"""Zero-copy exchange with NumPy through its C API."""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

import numpy as np

from geruntime.core.dtypes cimport DType, as_dtype
from geruntime.core.strided cimport Strided


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject *kind, cnp.dtype dtype, int rank, const cnp.npy_intp *shape, const cnp.npy_intp *strides,
        void *data, int flags, PyObject *parent,
    )

cnp.import_array()

cdef dict BITS_DTYPES = {np.dtype(code).itemsize: np.dtype(code) for code in ("u1", "u2", "u4", "u8", "c16")}

# NumPy allocates when it is given no address, and other libraries give none to an empty tensor.
cdef double complex nowhere


cdef bint is_ndarray(object value) noexcept:
    return cnp.PyArray_Check(value)


cdef bint is_native(object array) noexcept:
    return cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>array)


cdef object bits_dtype(DType dtype):
    """Return a NumPy dtype that can move elements of `dtype` without knowing what they mean."""
    return BITS_DTYPES[dtype.itemsize]


cdef int copy_layout(Strided target, cnp.ndarray array, DType dtype) except -1:
    cdef int64_t *extents = <int64_t *>cnp.PyArray_DIMS(array)
    return target.set_layout(dtype, cnp.PyArray_NDIM(array), extents, <int64_t *>cnp.PyArray_STRIDES(array))


cdef bint is_view(cnp.ndarray array) noexcept:
    """An iterator's temporary copy has a base too, which is where it will be written back."""
    return cnp.PyArray_BASE(array) != NULL and not cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA)


cdef int import_ndarray(Strided target, object array) except -1:
    """Make the new `target` share the memory of an ndarray in native byte order."""
    cdef cnp.ndarray source = <cnp.ndarray>array
    cdef char *data = <char *>cnp.PyArray_DATA(source)
    cdef bint readonly = not cnp.PyArray_ISWRITEABLE(source)
    copy_layout(target, source, as_dtype(<object>cnp.PyArray_DESCR(source)))

    # Memory that comes back to us rejoins its block, so round trips build no chain of owners.
    root = array
    while cnp.PyArray_Check(root) and is_view(<cnp.ndarray>root):
        root = <object>cnp.PyArray_BASE(<cnp.ndarray>root)
    if type(root) is memoryview:
        root = root.obj
    if isinstance(root, Strided):
        target.share((<Strided>root).block, data, readonly)
        return 0
    return target.adopt(data, readonly, array)


cdef int import_proxy(Strided target, object proxy, DType dtype, Strided source) except -1:
    """Make the new `target` the view of `source` that NumPy has worked out as `proxy`."""
    copy_layout(target, <cnp.ndarray?>proxy, dtype)
    target.share(source.block, <char *>cnp.PyArray_DATA(<cnp.ndarray>proxy), source.readonly)
    return 0


cdef object export_ndarray(Strided source, object numpy_dtype):
    """Return an ndarray over the memory of `source`, which it keeps alive."""
    Py_INCREF(numpy_dtype)  # The call steals a reference.
    array = PyArray_NewFromDescr(
        &PyArray_Type, <cnp.dtype>numpy_dtype, source.rank, <cnp.npy_intp *>source.extents,
        <cnp.npy_intp *>source.byte_strides, <void *>source.data if source.data else <void *>&nowhere,
        0 if source.readonly else cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(<cnp.ndarray>array, source)
    return array
