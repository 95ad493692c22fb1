"""Copies between the host and a GPU.

A GPU reads only pinned memory. Small and pageable items go through a pinned ring of two halves, so that the thread
pool fills or empties one while the other is on the bus. Large pinned items go as they are, in one batch.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from threading import Lock
from typing import NamedTuple

from geruntime.core.device import CopyItem, Direction
from geruntime.core.errors import GeValueError
from geruntime.core.integers import round_up
from geruntime.core.tensor import Tensor, allocate
from geruntime.devices.cuda.allocator import CachingAllocator
from geruntime.devices.cuda.driver import (
    DEFAULT_STREAM,
    Context,
    Resource,
    api,
    call,
    check,
    pointer_attribute,
)
from geruntime.transfer.batch_memcpy import copy_items

HALF_RING_BYTES = 8 << 20
# Smaller items are staged without asking the driver whether they are pinned.
LARGE_BYTES = 64 << 10


class _Span(NamedTuple):
    host: int
    device: int
    size: int


class _Half(NamedTuple):
    memory: Tensor
    is_idle: Resource


class Transfers:
    """The ring of one GPU."""

    def __init__(self, context: Context, pinned: CachingAllocator) -> None:
        self._context = context
        self._pinned = pinned
        self._lock = Lock()
        self._turn = 0
        # A batch takes host addresses for the GPU's own. Those of registered memory are not, under WSL 2.
        self._can_batch = bool(context.attribute("CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM"))

    @cached_property
    def _ring(self) -> list[_Half]:
        return [
            _Half(allocate(HALF_RING_BYTES, "uint8", self._pinned), self._context.event()) for _ in range(2)
        ]

    @cached_property
    def _side(self) -> Resource:
        return self._context.stream(is_blocking=False)

    def run(self, items: Sequence[CopyItem], stream: Resource | None) -> None:
        """Make copies that all go one way. With a stream, uploads and pinned downloads may only be queued."""
        is_upload = items[0].attribute is Direction.TO_DEVICE
        direct: list[_Span] = []
        staged: list[_Span] = []
        with self._context, self._lock:
            for number, (destination, capacity, source, size, _) in enumerate(items):
                if not 0 <= size <= capacity:
                    raise GeValueError(f"copy {number}: source has {size} bytes, destination {capacity}")
                span = _Span(source, destination, size) if is_upload else _Span(destination, source, size)
                (direct if self._is_pinned(span) else staged).append(span)
            queue = int(stream.handle) if stream else DEFAULT_STREAM
            try:
                self._send(direct, is_upload, queue)
                (self._upload if is_upload else self._download)(staged, queue)
            finally:
                if direct and stream is None:
                    call(api.cuStreamSynchronize, queue)

    def _is_pinned(self, span: _Span) -> bool:
        if span.size < LARGE_BYTES:
            return False
        ends = (span.host, span.host + span.size - 1)
        return self._pinned.owns(span.host) or all(pointer_attribute("MEMORY_TYPE", end) for end in ends)

    def _upload(self, spans: list[_Span], queue: int) -> None:
        for half, moves, pieces in self._fillings(spans, Direction.TO_DEVICE):
            copy_items(moves)
            self._send(pieces, True, queue)
            call(api.cuEventRecord, half.is_idle.handle, queue)

    def _download(self, spans: list[_Span], queue: int) -> None:
        arriving: list[tuple[_Half, list[CopyItem]]] = []

        def unpack() -> None:
            half, moves = arriving.pop(0)
            call(api.cuEventSynchronize, half.is_idle.handle)
            copy_items(moves)

        for half, moves, pieces in self._fillings(spans, Direction.TO_HOST):
            self._send(pieces, False, queue)
            call(api.cuEventRecord, half.is_idle.handle, queue)
            arriving.append((half, moves))
            if len(arriving) == 2:
                unpack()
        if arriving:
            unpack()

    def _fillings(
        self, spans: list[_Span], direction: Direction
    ) -> Iterator[tuple[_Half, list[CopyItem], list[_Span]]]:
        """Yield an idle half, the host's copies to or from it, and the GPU's, until `spans` are used up."""
        waiting = [span for span in reversed(spans) if span.size]
        while waiting:
            self._turn ^= 1
            half, moves, pieces, used = self._ring[self._turn], [], [], 0
            while waiting and used < HALF_RING_BYTES:
                host, device, size = waiting.pop()
                place, taken = half.memory.address + used, min(size, HALF_RING_BYTES - used)
                if taken < size:
                    waiting.append(_Span(host + taken, device + taken, size - taken))
                to, source = (place, host) if direction is Direction.TO_DEVICE else (host, place)
                moves.append(CopyItem(to, taken, source, taken, direction))
                pieces.append(_Span(place, device, taken))
                used += round_up(taken, 64)
            call(api.cuEventSynchronize, half.is_idle.handle)
            yield half, moves, pieces

    def _send(self, spans: list[_Span], is_upload: bool, queue: int) -> None:
        if len(spans) > 1 and self._can_batch:
            # The batch call does not take the default stream.
            taken = int(self._side.handle) if queue == DEFAULT_STREAM else queue
            self._context.order(queue, taken)
            self._can_batch = _send_batch(spans, is_upload, taken)
            self._context.order(taken, queue)
            if self._can_batch:
                return
        for host, device, size in spans:
            if is_upload:
                call(api.cuMemcpyHtoDAsync, device, host, size, queue)
            else:
                call(api.cuMemcpyDtoHAsync, host, device, size, queue)


def _send_batch(spans: list[_Span], is_upload: bool, queue: int) -> bool:
    """Queue the copies in one call, or return False if the driver has no such call."""
    hosts, devices = ([api.CUdeviceptr(span[side]) for span in spans] for side in (0, 1))
    attributes = api.CUmemcpyAttributes()
    attributes.srcAccessOrder = api.CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    ends, sizes = (devices, hosts) if is_upload else (hosts, devices), [span.size for span in spans]
    try:
        result = api.cuMemcpyBatchAsync(*ends, sizes, len(spans), [attributes], [0], 1, queue)
    except RuntimeError:  # how the bindings say that they did not find a function
        return False
    if result[0] == api.CUresult.CUDA_ERROR_NOT_SUPPORTED:
        return False
    check(api.cuMemcpyBatchAsync, result)
    return True
