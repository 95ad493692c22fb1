"""An NVIDIA GPU behind the device seam."""

from collections.abc import Sequence

from geruntime.core.device import CopyItem, Device, Direction, Stream
from geruntime.core.errors import GeValueError
from geruntime.core.tensor import Tensor
from geruntime.devices.cuda.backend import CudaBackend
from geruntime.devices.cuda.driver import DEFAULT_STREAM, Context, Resource, api, call
from geruntime.devices.cuda.gpu import Gpu

DLPACK_CUDA = 2
NO_HANDSHAKE = -1


class CudaDevice(Device):
    """Work with no stream is queued on the default one, where whatever reads its result waits for it."""

    asynchronous = True

    def __init__(self, ordinal: int) -> None:
        self.gpu = gpu = Gpu(ordinal)
        self.name, self.dlpack_device = gpu.name, (DLPACK_CUDA, ordinal)
        self.allocator, self.pinned = gpu.allocator, gpu.pinned

    def copy(self, item: CopyItem, stream: Stream | None) -> None:
        self.copy_batch([item], stream)

    def copy_batch(self, items: Sequence[CopyItem], stream: Stream | None) -> None:
        self.gpu.transfers.run(items, _queue(stream) if stream else None)
        if stream is None and items[0].attribute is Direction.TO_DEVICE:
            self.gpu.let_go(item.destination for item in items)

    def copy_strided(self, dst: Tensor, src: Tensor, stream: Stream | None, saturate: bool) -> None:
        if not dst.size:
            return
        queue = int(_queue(stream).handle) if stream else DEFAULT_STREAM
        with self.gpu.context:
            scratch = self.gpu.copier.copy(dst, src, saturate, queue)
        if stream:
            stream.hold(*scratch)
        else:
            self.gpu.let_go((dst.address, src.address))

    def create_queue(self) -> Resource:
        return self.gpu.context.stream()

    def synchronize(self, stream: Stream) -> None:
        with self.gpu.context:
            call(api.cuStreamSynchronize, _queue(stream).handle)

    def current(self) -> Context:
        return self.gpu.context

    def hand_over(self, address: int, consumer: int | None) -> None:
        if consumer is not None and (
            not isinstance(consumer, int) or (consumer < 1 and consumer != NO_HANDSHAKE)
        ):
            raise GeValueError(
                f"stream must be -1, 1 for the default stream, or a stream's handle, not {consumer!r}"
            )
        self.gpu.allocator.note_export(address)
        if consumer not in (None, NO_HANDSHAKE):
            self.gpu.context.order(DEFAULT_STREAM, consumer)

    def backend(self) -> CudaBackend:
        return CudaBackend(self.gpu)


def _queue(stream: Stream) -> Resource:
    assert isinstance(stream.queue, Resource)
    return stream.queue
