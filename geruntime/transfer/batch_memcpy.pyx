"""Many plain host copies in one launch of the thread pool."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from geruntime.core.pool cimport parallel_for, thread_count

from geruntime.core.errors import GeValueError

cdef enum:
    CHUNK_BYTES = 256 << 10  # Copying this much takes about as long as waking a thread.

# The items lie end to end on one line of bytes, which is cut into equal chunks whatever their sizes.
cdef struct Span:
    char *destination
    const char *source
    int64_t start, end

cdef struct Batch:
    Span *spans
    Py_ssize_t count


cdef void copy_chunk(void *context, int64_t chunk, int worker) noexcept nogil:
    cdef Batch *batch = <Batch *>context
    cdef int64_t start = chunk * CHUNK_BYTES, end = start + CHUNK_BYTES, first, last
    cdef Py_ssize_t index = 0, high = batch.count - 1, middle
    while index < high:
        middle = (index + high) // 2
        if batch.spans[middle].end <= start:
            index = middle + 1
        else:
            high = middle

    cdef Span span
    while index < batch.count and batch.spans[index].start < end:
        span = batch.spans[index]
        first, last = max(start, span.start) - span.start, min(end, span.end) - span.start
        memcpy(span.destination + first, span.source + first, last - first)
        index += 1


def copy_items(items):
    """Make the copies that a sequence of CopyItem describes, or none if one does not fit."""
    cdef tuple listed = tuple(items)
    cdef Batch batch = Batch(<Span *>PyMem_Malloc(len(listed) * sizeof(Span)), len(listed))
    if batch.spans == NULL:
        raise MemoryError
    cdef int64_t total = 0, capacity, size
    cdef uintptr_t destination, source
    try:
        for index in range(batch.count):
            destination, capacity, source, size = listed[index][:4]
            if not 0 <= size <= capacity:
                raise GeValueError(f"copy {index}: source has {size} bytes, destination {capacity}")
            batch.spans[index] = Span(<char *>destination, <const char *>source, total, total + size)
            total += size
        with nogil:
            parallel_for((total + CHUNK_BYTES - 1) // CHUNK_BYTES, thread_count(), copy_chunk, &batch)
    finally:
        PyMem_Free(batch.spans)
