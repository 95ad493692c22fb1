from geruntime.core.dtypes cimport DType
from geruntime.core.strided cimport Strided


cdef bint is_ndarray(object value) noexcept
cdef bint is_native(object array) noexcept
cdef int import_ndarray(Strided target, object array) except -1
cdef int import_proxy(Strided target, object proxy, DType dtype, Strided source) except -1
cdef object export_ndarray(Strided source, object numpy_dtype)
cdef object bits_dtype(DType dtype)
