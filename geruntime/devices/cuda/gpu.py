"""What all the work on one GPU shares: its context, memory, compiler, streams and libraries."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from threading import RLock
from typing import Any

from geruntime.core.device import CopyItem, Direction
from geruntime.devices.cuda import cublas
from geruntime.devices.cuda.allocator import CachingAllocator
from geruntime.devices.cuda.compiler import CudaCompiler
from geruntime.devices.cuda.copies import Copier
from geruntime.devices.cuda.driver import DEFAULT_STREAM, Context, Resource, api, call
from geruntime.devices.cuda.transfers import Transfers
from geruntime.graph.reference_ops import Array


class Gpu:
    """One GPU. What costs time or memory is made when it is first used."""

    def __init__(self, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.context = Context(ordinal)
        self.processors = self.context.attribute("MULTIPROCESSOR_COUNT")
        self.allocator = CachingAllocator(self.context, is_pinned=False)
        self.pinned = CachingAllocator(self.context, is_pinned=True)
        self.transfers = Transfers(self.context, self.pinned)
        # Held while a plan is queued: plans share arenas, streams and the handles of cuBLAS.
        self.lock = RLock()
        self._side_streams: list[Resource] = []
        self._handles: dict[int, cublas.Cublas] = {}

    @cached_property
    def compiler(self) -> CudaCompiler:
        """What builds and loads this GPU's kernels."""
        return CudaCompiler(self.context)

    @cached_property
    def copier(self) -> Copier:
        """What plans this GPU's copies."""
        return Copier(self.compiler, self.processors)

    @cached_property
    def cublas_library(self) -> Any:
        """The library for matrix products, or None if it is not installed."""
        try:
            return cublas.load_library()
        except (OSError, RuntimeError):
            message = (
                "geruntime found no cuBLAS, so matrix products on the GPU are slow. Install geruntime[cuda]."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None

    def streams(self, count: int) -> list[int]:
        """Return the streams of a plan: the default one, and others that only events order with it."""
        while len(self._side_streams) < count - 1:
            self._side_streams.append(self.context.stream(is_blocking=False))
        return [DEFAULT_STREAM, *(int(stream.handle) for stream in self._side_streams[: count - 1])]

    def cublas(self, stream: int) -> cublas.Cublas:
        """Return the handle for one of those streams."""
        if stream not in self._handles:
            self._handles[stream] = cublas.Cublas(self.cublas_library, stream)
        return self._handles[stream]

    def let_go(self, addresses: Iterable[int]) -> None:
        """Make it safe to drop what work on the default stream uses: only our own cache reuses memory in order."""
        if not all(map(self.allocator.owns, filter(None, addresses))):
            with self.context:
                call(api.cuStreamSynchronize, DEFAULT_STREAM)

    def upload(self, address: int, array: Array) -> None:
        """Queue a copy of a dense array to `address`. The array may be dropped at once."""
        item = CopyItem(address, array.nbytes, array.ctypes.data, array.nbytes, Direction.TO_DEVICE)
        self.transfers.run([item], None)

    def download(self, array: Array, address: int) -> None:
        """Fill a dense array from `address`, once the work on the default stream is done."""
        item = CopyItem(array.ctypes.data, array.nbytes, address, array.nbytes, Direction.TO_HOST)
        self.transfers.run([item], None)
