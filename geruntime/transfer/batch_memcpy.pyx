"""Many plain host copies in one launch of the thread pool, and many small tensors in one block."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from geruntime.core.ndarrays cimport is_ndarray
from geruntime.core.pool cimport parallel_for, thread_count
from geruntime.core.tensor cimport Tensor, allocate, share

from geruntime.core.errors import GeError, GeValueError
from geruntime.core.formats import Format

cdef enum:
    CHUNK_BYTES = 256 << 10  # Copying this much takes about as long as waking a thread.
    SMALL_BYTES = 64 << 10
    SLAB_BYTES = 8 << 20  # One survivor keeps its whole slab alive, so a slab stays modest.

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


def pack_small(tensors, device):
    """Lay a list of small, dense host arrays end to end in pinned memory, so that one copy uploads them all.

    Return the tensors that they will be on `device`, the slab there that these are parts of, and the pinned
    bytes to fill it with. For any other list, return None.
    """
    if type(tensors) not in (list, tuple) or len(tensors) < 2:
        return None
    cdef list sources = [], results = []
    cdef Tensor source, result
    cdef int64_t total = 0
    plain = Format.ND
    for item in tensors:
        if not (is_ndarray(item) or type(item) is Tensor):
            return None
        try:
            source = share(item)
        except GeError:
            return None
        if not (source.block.on_host and source.format is plain and source.dense()):
            return None
        total += padded_bytes(source)
        if source.element_count() * source.dtype.itemsize > SMALL_BYTES or total > SLAB_BYTES:
            return None
        sources.append(source)

    cdef str name = device.name
    cdef Tensor slab = allocate(total, "uint8", device.allocator, name)
    cdef Tensor staged = allocate(total, "uint8", device.pinned)
    total = 0
    for source in sources:
        if source.element_count():
            memcpy(staged.data + total, source.data, source.element_count() * source.dtype.itemsize)
        result = Tensor.__new__(Tensor)
        result.set_layout(source.dtype, source.rank, source.extents, NULL)
        result.adopt(slab.data + total, False, slab)
        result.block.device, result.block.on_host = name, False
        results.append(result)
        total += padded_bytes(source)
    return results, slab, staged


cdef inline int64_t padded_bytes(Tensor tensor) noexcept:
    return (tensor.element_count() * tensor.dtype.itemsize + 31) // 32 * 32 + 32
