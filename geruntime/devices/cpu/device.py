"""The CPU behind the device seam."""

from collections.abc import Sequence

from geruntime.core.device import CopyItem, Device, Stream
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor
from geruntime.devices.cpu.backend import CpuBackend
from geruntime.transfer.batch_memcpy import copy_items
from geruntime.transfer.copying import assign


class CpuDevice(Device):
    """The host. Work runs on the thread pool and is over when its call returns, so nothing is queued."""

    name = "cpu"
    allocator = Allocator()
    dlpack_device = (1, 0)
    asynchronous = False

    def copy(self, item: CopyItem, stream: Stream | None) -> None:
        copy_items([item])

    def copy_batch(self, items: Sequence[CopyItem], stream: Stream | None) -> None:
        copy_items(items)

    def copy_strided(self, dst: Tensor, src: Tensor, stream: Stream | None, saturate: bool) -> None:
        assign(dst, src, saturate=saturate)

    def create_queue(self) -> None:
        return None

    def synchronize(self, stream: Stream) -> None:
        pass

    def backend(self) -> CpuBackend:
        return CpuBackend()


def discover() -> list[Device]:
    """List the one CPU device."""
    return [CpuDevice()]
