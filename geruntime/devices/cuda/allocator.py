"""Caching allocators for a GPU's memory and for pinned host memory.

The cache is ordered by the default stream. A block is free once no tensor holds it. Work on another stream holds
its tensors until it is done, and what is still queued on the default stream comes before the block's next use.
Only a block that another library has seen may still be in use elsewhere, so its next use waits for every stream.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from contextlib import suppress
from threading import RLock

from geruntime.core.errors import GeMemoryError
from geruntime.core.integers import round_up
from geruntime.core.memory import DEVICE_CACHES, Allocator, MemBlock
from geruntime.devices.cuda.driver import DEFAULT_STREAM, Context, api, call

SMALLEST_BLOCK = 512


def capacity_for(size: int) -> int:
    """Round a size up to one of eight steps between powers of two, so that similar requests share blocks."""
    granule = max(1 << size.bit_length() >> 4, SMALLEST_BLOCK)
    return round_up(max(size, 1), granule)


class CachingAllocator(Allocator):
    """Keeps freed blocks, since the driver takes long to make one and stops the GPU to take one back."""

    def __init__(self, context: Context, *, is_pinned: bool) -> None:
        self._context = context
        self._take, self._give = (
            (api.cuMemAllocHost, api.cuMemFreeHost) if is_pinned else (api.cuMemAlloc, api.cuMemFree)
        )
        self._place = "pinned host memory" if is_pinned else f"memory on cuda:{context.ordinal}"
        self._capacities: dict[int, int] = {}
        self._starts: list[int] = []
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._exported: set[int] = set()
        self._quarantined: list[int] = []  # exported, and since freed
        self._lock = RLock()  # `free` takes none: the collector may call it at any moment
        DEVICE_CACHES.append(self.empty_cache)

    def malloc(self, size: int) -> MemBlock:
        self._context.require_own()  # A forked child may not even have the cached pinned blocks mapped.
        capacity = capacity_for(size)
        if not self._idle[capacity]:
            self._end_quarantine()
        with suppress(IndexError):
            return MemBlock(self._idle[capacity].pop(), size)
        try:
            with self._context:
                address = int(call(self._take, capacity))
        except GeMemoryError:
            raise GeMemoryError(
                f"cannot allocate {size:,} bytes of {self._place}; {self.live_bytes:,} are in use"
            ) from None
        with self._lock:
            self._capacities[address] = capacity
            insort(self._starts, address)
        return MemBlock(address, size)

    def free(self, block: MemBlock) -> None:
        address = block.address
        super().free(block)
        if address in self._exported:
            self._exported.remove(address)
            self._quarantined.append(address)
        else:
            self._idle[self._capacities[address]].append(address)

    def owns(self, address: int) -> bool:
        """Tell whether `address` lies in one of this allocator's blocks."""
        return self._block_at(address) is not None

    def note_export(self, address: int) -> None:
        """Remember that another library may queue work on the block that `address` lies in."""
        if (start := self._block_at(address)) is not None:
            self._exported.add(start)

    def _block_at(self, address: int) -> int | None:
        with self._lock:
            position = bisect_right(self._starts, address)
            start = self._starts[position - 1] if position else None
            return start if start is not None and address - start < self._capacities[start] else None

    def _end_quarantine(self) -> None:
        if freed := _drained(self._quarantined):
            self._context.join_streams()
            for address in freed:
                self._idle[self._capacities[address]].append(address)

    @property
    def live_bytes(self) -> int:
        """The capacity of the blocks that are in use."""
        with self._lock:
            idle = sum(capacity * len(addresses) for capacity, addresses in list(self._idle.items()))
            return sum(self._capacities.values()) - idle

    def empty_cache(self) -> None:
        """Return the idle blocks to the driver, once the work that last used them is done."""
        if self._context.is_inherited:
            return
        with self._lock:
            self._end_quarantine()
            retired = [address for addresses in list(self._idle.values()) for address in _drained(addresses)]
            if not retired:
                return
            with self._context:
                call(api.cuStreamSynchronize, DEFAULT_STREAM)
                for address in retired:
                    call(self._give, address)
                    del self._capacities[address]
            self._starts = sorted(self._capacities)


def _drained(addresses: list[int]) -> list[int]:
    """Take all that a list holds, though `free` and other threads may change it meanwhile."""
    taken = []
    with suppress(IndexError):
        while True:
            taken.append(addresses.pop())
    return taken
