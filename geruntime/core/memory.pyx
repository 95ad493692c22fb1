"""Counted blocks of memory, and the allocators that supply them."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uintptr_t

import operator
from dataclasses import dataclass

from geruntime.core.errors import GeMemoryError, GeTypeError, GeValueError
from geruntime.core.quotas import usable_memory


cdef extern from "host_cache.h":
    ctypedef struct HostCache:
        size_t limit, bytes
    HostCache ge_cache
    void ge_cache_init(size_t limit)
    size_t ge_capacity_for(size_t size)
    void *ge_cache_take(size_t capacity, size_t size)
    void ge_cache_give(void *address, size_t capacity)
    void ge_cache_shrink(size_t bytes)

cdef extern from *:
    const int ACQ_REL "__ATOMIC_ACQ_REL"
    int64_t atomic_add "__atomic_add_fetch"(int64_t *count, int64_t step, int order)

cdef extern from "Python.h":
    bint interpreter_is_alive "Py_IsInitialized"()

cdef enum:
    MAX_DROP_DEPTH = 32

cdef list doomed_owners = []
cdef int drop_depth = 0
cdef int64_t live_blocks = 0, live_bytes = 0, allocations = 0

# A function that empties each cache of a device's.
DEVICE_CACHES = []


@cython.final
@cython.no_gc
cdef class MemBlock:
    """`size` bytes at `address`, and a count of their users. A new block has a count of 1.

    The address is taken on trust. `owner` is kept alive for as long as the memory is in use.
    """

    def __init__(self, address, size, *, owner=None):
        if self.device is not None:
            raise GeValueError("a MemBlock cannot be pointed at other memory")
        self.data = <char *><uintptr_t>byte_count(address, "address")
        self.size = byte_count(size, "size")
        self.device, self.on_host = "cpu", True
        self._owner = owner
        self._count = self._counted_by_hand = 1

    def __dealloc__(self):
        if self._capacity:
            return_to_cache(self.data, self._capacity, self.size)

    @property
    def address(self):
        """Where the memory starts, or 0 once it has been freed."""
        return <uintptr_t>self.data

    @property
    def count(self):
        """How many tensors, views, exported arrays and calls of `add_count` hold the block."""
        return self._count

    def add_count(self):
        """Hold the block until a matching call of `free`."""
        if self._count == 0:
            raise GeValueError("the block has been freed")
        self._counted_by_hand += 1
        self.retain()

    def free(self):
        """Drop a count that no tensor holds, if there is one. At 0 the memory is freed."""
        if self._counted_by_hand:
            self._counted_by_hand -= 1
            self.release()

    cdef void retain(self) noexcept:
        atomic_add(&self._count, 1, ACQ_REL)

    cdef void release(self) noexcept:
        if atomic_add(&self._count, -1, ACQ_REL):
            return
        self.generation += 1
        if self._allocator is None:
            self._discard()
        else:
            allocator, self._allocator = self._allocator, None
            try:
                allocator.free(self)
            except Exception:
                if interpreter_is_alive():  # Late in an exit, Python code finds even the built-ins gone.
                    raise

    cdef void _discard(self) noexcept:
        if self._capacity:
            return_to_cache(self.data, self._capacity, self.size)
        self.data, self._capacity = NULL, 0
        if self._owner is not None:
            doomed_owners.append(self._owner)
            self._owner = None
            drop_owners()

    def __repr__(self):
        return f"MemBlock(address={self.address:#x}, size={self.size}, count={self._count})"


cdef class Allocator:
    """A source of memory. This class serves 64-byte-aligned host memory from a cache; subclass it to serve
    your own, or to watch the traffic.
    """

    def malloc(self, size):
        """Return a MemBlock of at least `size` bytes."""
        cdef MemBlock block = host_block(byte_count(size, "size"))
        block._counted_by_hand = 1
        return block

    def free(self, MemBlock block not None):
        """Take back a block that `malloc` returned. It is called once, when the last user has gone."""
        if block._count > block._counted_by_hand:
            raise GeValueError(f"tensors still use {block!r}")
        block._count = block._counted_by_hand = 0
        block.generation += 1
        block._allocator = None
        block._discard()


cdef void drop_owners() noexcept:
    """An owner may hold another block, and so on for ever. Past some depth a caller further up takes over."""
    global drop_depth
    if drop_depth < MAX_DROP_DEPTH:
        drop_depth += 1
        while doomed_owners:
            doomed_owners.pop()
        drop_depth -= 1


cdef int64_t byte_count(value, str name) except -1:
    try:
        number = operator.index(value)
    except TypeError:
        raise GeTypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not 0 <= number <= INT64_MAX:
        raise GeValueError(f"{name} must be from 0 to 2**63 - 1, not {number}")
    return number


cdef MemBlock foreign_block(char *data, int64_t size, object owner):
    cdef MemBlock block = MemBlock.__new__(MemBlock)
    block.data, block.size, block._owner = data, size, owner
    block.device, block.on_host = "cpu", True
    block._count = 1
    return block


cdef MemBlock host_block(int64_t size):
    global live_blocks, live_bytes, allocations
    cdef MemBlock block = foreign_block(NULL, size, None)
    cdef size_t capacity = ge_capacity_for(size)
    block.data = <char *>ge_cache_take(capacity, size)
    if block.data == NULL:
        raise GeMemoryError(
            f"cannot allocate {size:,} bytes of host memory; tensors and arenas hold {live_bytes:,} already. "
            "Drop those that are no longer needed, or work on smaller pieces."
        )
    block._capacity = capacity
    live_blocks += 1
    live_bytes += size
    allocations += 1
    return block


cdef void return_to_cache(char *data, size_t capacity, int64_t size) noexcept:
    global live_blocks, live_bytes
    ge_cache_give(data, capacity)
    live_blocks -= 1
    live_bytes -= size


cdef MemBlock allocate_block(int64_t size, object allocator, str device):
    if allocator is None:
        return host_block(size)
    if not isinstance(allocator, Allocator):
        raise GeTypeError(f"allocator must be a geruntime.Allocator, not {type(allocator).__name__}")
    result = allocator.malloc(size)
    if not isinstance(result, MemBlock):
        raise refusal(allocator, size, f"{result!r}, not a MemBlock")
    cdef MemBlock block = <MemBlock>result
    if block._allocator is not None:
        raise refusal(allocator, size, f"{block!r}, which is still in use")
    if block._capacity and device != "cpu":
        raise refusal(allocator, size, f"host memory, not memory on {device}")

    # Take over the count that a new block starts with. A block that is being reused comes with none.
    block._allocator = allocator
    block.device, block.on_host = device, device == "cpu"
    block.retain()
    block.free()
    if block.size < size or (block.data == NULL and size):
        error = refusal(allocator, size, repr(block))
        block.release()
        raise error
    return block


cdef object refusal(allocator, int64_t size, str returned):
    return GeMemoryError(f"{type(allocator).__name__}.malloc({size}) returned {returned}")


def padded_size(size):
    """Return the size of a device block for `size` bytes: rounded up to 32, and 32 more."""
    return byte_count((<object>byte_count(size, "size") + 31) // 32 * 32 + 32, "a padded size")


@dataclass(frozen=True)
class MemoryStats:
    """The state of the host allocator. Memory shared from other libraries is not counted."""

    live_blocks: int
    live_bytes: int
    cached_bytes: int
    cache_limit: int
    allocations: int


def memory_stats():
    """Return the host allocator's live blocks and bytes, its cache's size and limit, and a running count."""
    return MemoryStats(live_blocks, live_bytes, ge_cache.bytes, ge_cache.limit, allocations)


def empty_cache():
    """Return all cached memory to the system, on the host and on devices."""
    ge_cache_shrink(0)
    for empty in DEVICE_CACHES:
        empty()


ge_cache_init(min(1 << 30, usable_memory() // 8))
