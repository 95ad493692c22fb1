from libc.stdint cimport int64_t

from geruntime.core.dtypes cimport DType


cdef extern from "copy/kernels.h" nogil:
    enum:
        CAST_GROUP "GE_CAST_GROUP"
        CACHE_LINE "GE_CACHE_LINE"
        MAX_AXES "GE_MAX_AXES"

    ctypedef struct Axis:
        int64_t extent
        int64_t dst_stride
        int64_t src_stride

    ctypedef void (*CastLoop)(char *dst, const char *src, int64_t count, bint saturate) noexcept nogil

    ctypedef struct Kernels:
        const char *name
        CastLoop ***narrow_casts
        CastLoop ***wide_casts
        void (*move)(char *dst, const char *src, const Axis *axes, int rank, int64_t itemsize) noexcept nogil
        void (*stream)(char *dst, const char *src, int64_t size) noexcept nogil
        void (*fence)() noexcept nogil


cdef const Kernels *active_kernels() noexcept
cdef CastLoop find_cast(DType dst, DType src) noexcept
