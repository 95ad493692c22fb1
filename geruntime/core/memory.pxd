cimport cython
from libc.stdint cimport int64_t


@cython.final
@cython.no_gc
cdef class MemBlock:
    cdef char *data
    cdef readonly int64_t size
    cdef readonly str device
    cdef bint on_host
    cdef int64_t generation  # Rises whenever the count reaches 0, which tells a borrower that it is too late.
    cdef int64_t _count
    cdef int64_t _counted_by_hand  # The part of the count that `free` may take away; tensors hold the rest.
    cdef size_t _capacity  # Not 0 if `data` came from the host cache.
    cdef object _owner
    cdef object _allocator

    cdef void retain(self) noexcept
    cdef void release(self) noexcept
    cdef void _discard(self) noexcept


cdef class Allocator:
    pass


# Both return a block with a count of 1, which the caller must release.
cdef MemBlock allocate_block(int64_t size, object allocator, str device)
cdef MemBlock foreign_block(char *data, int64_t size, object owner)
