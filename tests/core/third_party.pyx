"""What another project's Cython module might do with geruntime's .pxd files."""

from libc.stdint cimport int64_t

from geruntime.core.pool cimport parallel_for, thread_count
from geruntime.core.tensor cimport Tensor, allocate, as_tensor


cdef struct Negation:
    char *source
    int64_t stride
    double *result


cdef void negate_one(void *context, int64_t index, int worker) noexcept nogil:
    cdef Negation *job = <Negation *>context
    job.result[index] = -(<double *>(job.source + index * job.stride))[0]


def negate(array):
    cdef Tensor source = as_tensor(array)
    if source.rank != 1 or source.dtype != "float64" or not source.block.on_host:
        raise TypeError("expected a float64 vector on the host")
    cdef Tensor result = allocate(source.extents[0], source.dtype)
    cdef Negation job = Negation(source.data, source.byte_strides[0], <double *>result.data)
    with nogil:
        parallel_for(source.extents[0], thread_count(), negate_one, &job)
    return result
