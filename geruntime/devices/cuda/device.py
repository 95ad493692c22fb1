"""An NVIDIA GPU behind the device seam."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from threading import RLock
from typing import Any

from geruntime.core.device import CopyItem, Device, Direction, Stream
from geruntime.core.errors import GeError, GeValueError
from geruntime.core.tensor import Tensor, allocate
from geruntime.devices.cuda.allocator import CachingAllocator
from geruntime.devices.cuda.backend import CudaBackend
from geruntime.devices.cuda.compiler import CudaCompiler
from geruntime.devices.cuda.copies import Copier
from geruntime.devices.cuda.cublas import WORKSPACE_BYTES, Cublas
from geruntime.devices.cuda.driver import DEFAULT_STREAM, Context, Resource, api, call
from geruntime.devices.cuda.transfers import Transfers
from geruntime.graph.reference_ops import Array

DLPACK_CUDA = 2
NO_HANDSHAKE = -1


class CudaDevice(Device):
    """One GPU. Work with no stream is queued on the default one, where whatever reads its result waits for it."""

    allocator: CachingAllocator
    asynchronous = True

    def __init__(self, ordinal: int) -> None:
        self.name, self.dlpack_device = f"cuda:{ordinal}", (DLPACK_CUDA, ordinal)
        self.context = Context(ordinal)
        self.processors = self.context.attribute("MULTIPROCESSOR_COUNT")
        self.allocator = CachingAllocator(self.context, is_pinned=False)
        self.pinned = CachingAllocator(self.context, is_pinned=True)
        self._transfers = Transfers(self.context, self.pinned)
        # Held while a plan is captured or queued: plans share arenas, cuBLAS and the streams that capture.
        self.lock = RLock()
        self._capture_streams: list[Resource] = []
        self._workspaces: dict[int, Tensor] = {}

    @cached_property
    def compiler(self) -> CudaCompiler:
        """What builds and loads this GPU's kernels."""
        return CudaCompiler(self.context)

    @cached_property
    def copier(self) -> Copier:
        """What plans this GPU's copies."""
        return Copier(self.compiler, self.processors)

    @cached_property
    def cublas(self) -> Cublas | None:
        """The library for matrix products, if it is installed."""
        try:
            with self.context:
                return Cublas()
        except GeError:
            raise
        except (OSError, RuntimeError):
            message = (
                "geruntime found no cuBLAS, so matrix products on the GPU are slow. Install geruntime[cuda]."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None

    def capture_streams(self, count: int) -> list[Any]:
        """Return streams to capture on. They do not block, so other threads may go on using the default one."""
        while len(self._capture_streams) < count:
            self._capture_streams.append(self.context.stream(is_blocking=False))
        return [stream.handle for stream in self._capture_streams[:count]]

    def cublas_workspace(self, stream: int) -> Tensor:
        """Return the workspace for that stream of any plan. Plans run one after another, and so can share it."""
        if stream not in self._workspaces:
            self._workspaces[stream] = allocate(WORKSPACE_BYTES, "uint8", None, self.name)
        return self._workspaces[stream]

    def let_go(self, addresses: Iterable[int]) -> None:
        """Make it safe to drop what work on the default stream uses: only our own cache reuses memory in order."""
        if not all(map(self.allocator.owns, addresses)):
            with self.context:
                call(api.cuStreamSynchronize, DEFAULT_STREAM)

    def copy(self, item: CopyItem, stream: Stream | None) -> None:
        self.copy_batch([item], stream)

    def copy_batch(self, items: Sequence[CopyItem], stream: Stream | None) -> None:
        self._transfers.run(items, _queue(stream) if stream else None)
        if stream is None and items[0].attribute is Direction.TO_DEVICE:
            self.let_go(item.destination for item in items)

    def copy_strided(self, dst: Tensor, src: Tensor, stream: Stream | None, saturate: bool) -> None:
        if not dst.size:
            return
        with self.context:
            scratch = self.copier.copy(
                dst, src, saturate, _queue(stream).handle if stream else DEFAULT_STREAM
            )
            if stream:
                stream.hold(*scratch)
            else:
                self.let_go((dst.address, src.address))

    def create_queue(self) -> Resource:
        return self.context.stream()

    def synchronize(self, stream: Stream) -> None:
        with self.context:
            call(api.cuStreamSynchronize, _queue(stream).handle)

    def upload(self, address: int, array: Array) -> None:
        """Queue a copy of a dense array to `address`. The array may be dropped at once."""
        self.copy(CopyItem(address, array.nbytes, array.ctypes.data, array.nbytes, Direction.TO_DEVICE), None)

    def download(self, array: Array, address: int) -> None:
        """Fill a dense array from `address`, once the work on the default stream is done."""
        self.copy(CopyItem(array.ctypes.data, array.nbytes, address, array.nbytes, Direction.TO_HOST), None)

    def hand_over(self, consumer: int) -> None:
        if not isinstance(consumer, int) or (consumer < 1 and consumer != NO_HANDSHAKE):
            raise GeValueError(
                f"stream must be -1, 1 for the default stream, or a stream's handle, not {consumer!r}"
            )
        if consumer != NO_HANDSHAKE:
            self.context.order(DEFAULT_STREAM, consumer)

    def backend(self) -> CudaBackend:
        return CudaBackend(self)


def _queue(stream: Stream) -> Resource:
    assert isinstance(stream.queue, Resource)
    return stream.queue
