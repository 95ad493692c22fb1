"""Moving lists of tensors between the host and a device, as one batch of plain copies."""

import traceback
from collections.abc import Callable, Iterable

from geruntime.core.device import (
    BatchUnsupportedError,
    CopyItem,
    Device,
    Direction,
    Stream,
    check_stream,
    get_device,
)
from geruntime.core.formats import Format
from geruntime.core.lists import map_items
from geruntime.core.memory import Allocator, padded_size
from geruntime.core.tensor import (
    Tensor,
    allocate,
    allocate_padded,
    as_tensor,
    copy_elements,
    empty,
    wrap_storage,
)
from geruntime.transfer.batch_memcpy import pack_small


def to_device(
    tensors: Iterable[object],
    device: str,
    *,
    batch: bool = True,
    allocator: Allocator | None = None,
    stream: Stream | None = None,
) -> list[Tensor]:
    """Return a dense copy on `device` of each tensor or array, in blocks from `allocator`.

    The copies go as one batch, or with `batch=False` one by one. A tensor already on that GPU is not copied.
    """
    target = get_device(device)
    check_stream(stream, target.name)
    if batch and allocator is None and target.pinned and (packed := pack_small(tensors, target)):
        results, slab, staged = packed
        target.copy(
            CopyItem(slab.address, slab.nbytes, staged.address, slab.nbytes, Direction.TO_DEVICE), stream
        )
        if stream:
            stream.hold(slab, staged)
        return results
    supplier = target.allocator if allocator is None else allocator

    def upload(transfer: _Transfer, source: Tensor) -> Tensor:
        if source.device == target.name != "cpu":
            return source
        storage = allocate_padded(_stored(source).shape, source.dtype, supplier, target.name)
        return transfer.add(target, storage, padded_size(storage.nbytes), source.to("cpu"))

    return _run(tensors, upload, Direction.TO_DEVICE, batch, stream)


def to_host(tensors: Iterable[object], *, batch: bool = True, stream: Stream | None = None) -> list[Tensor]:
    """Return a dense copy of each tensor in 64-byte-aligned host memory, with one batch for each device."""

    def download(transfer: _Transfer, source: Tensor) -> Tensor:
        check_stream(stream, source.device)
        storage = allocate(_stored(source).shape, source.dtype)
        return transfer.add(get_device(source.device), storage, storage.nbytes, source)

    return _run(tensors, download, Direction.TO_HOST, batch, stream)


class _Transfer:
    """The copies of one call, gathered for each device that will make them."""

    def __init__(self, direction: Direction, stream: Stream | None) -> None:
        self.direction = direction
        self.stream = stream
        self.items: dict[Device, list[CopyItem]] = {}
        self.used: list[Tensor] = []

    def add(self, device: Device, storage: Tensor, capacity: int, source: Tensor) -> Tensor:
        """Arrange to fill `storage` from `source`, and return it in the format of `source`."""
        stored = _stored(source)
        self.used += (storage, stored)
        if not stored.is_dense and stored.device == storage.device:
            copy_elements(storage, stored)
        elif storage.nbytes:
            dense = stored if stored.is_dense else self._gather(stored)
            item = CopyItem(storage.address, capacity, dense.address, storage.nbytes, self.direction)
            self.items.setdefault(device, []).append(item)
        if source.format is Format.ND:
            return storage
        return wrap_storage(storage, source.format, source.shape, source.c0)

    def _gather(self, strided: Tensor) -> Tensor:
        dense = empty(strided.shape, strided.dtype, device=strided.device)
        self.used.append(dense)
        copy_elements(dense, strided, self.stream)
        return dense

    def submit(self, batch: bool) -> None:
        for device, items in self.items.items():
            if batch and len(items) > 1:
                try:
                    device.copy_batch(items, self.stream)
                    continue
                except BatchUnsupportedError:
                    pass
            for item in items:
                device.copy(item, self.stream)


def _stored(tensor: Tensor) -> Tensor:
    return tensor if tensor.format is Format.ND else tensor.storage()


def _run(
    tensors: Iterable[object],
    move: Callable[[_Transfer, Tensor], Tensor],
    direction: Direction,
    batch: bool,
    stream: Stream | None,
) -> list[Tensor]:
    transfer, results = _Transfer(direction, stream), []
    try:
        results = map_items(tensors, lambda tensor: move(transfer, as_tensor(tensor)))
        transfer.submit(batch)
    except BaseException as error:
        # A traceback keeps its frames, in a notebook until the next error. These must not pin any block.
        traceback.clear_frames(error.__traceback__)
        results.clear()
        raise
    finally:
        if isinstance(stream, Stream):
            stream.hold(*transfer.used)
        transfer.used.clear()
    return results
