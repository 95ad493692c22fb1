"""The seam between geruntime and a device, and the streams that order work on one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from typing import Any, NamedTuple

from geruntime.core.errors import GeTypeError, GeValueError, UnsupportedError
from geruntime.core.hooks import hook
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor


class Direction(Enum):
    """Which way a copy goes. All the items of a batch go the same way."""

    TO_DEVICE = "to device"
    TO_HOST = "to host"


class CopyItem(NamedTuple):
    """One plain copy: `size` bytes from address `source` to `destination`, which holds `capacity`."""

    destination: int
    capacity: int
    source: int
    size: int
    attribute: Direction


class BatchUnsupportedError(Exception):
    """A device cannot copy in batches, and has copied nothing. The caller falls back to single copies."""


class NoDeviceError(Exception):
    """Why a machine has no device of some kind."""


class Device(ABC):
    """What a back end provides.

    With `stream=None`, a method's result is ready for whatever reads it next, and its operands may be dropped.
    With a stream, the caller passes what the work reads and writes to `Stream.hold`.
    """

    name: str
    allocator: Allocator
    dlpack_device: tuple[int, int]  # DLPack's device type and ordinal.
    asynchronous: bool  # Whether work on a stream can outlast the call that queued it.
    pinned: Allocator | None = None  # Host memory that it reads directly, if its copies prefer that.

    @abstractmethod
    def copy(self, item: CopyItem, stream: "Stream | None") -> None:
        """Copy bytes between the host and this device."""

    @abstractmethod
    def copy_batch(self, items: Sequence[CopyItem], stream: "Stream | None") -> None:
        """Make all the copies, in any order, or raise BatchUnsupportedError."""

    @abstractmethod
    def copy_strided(self, dst: Tensor, src: Tensor, stream: "Stream | None", saturate: bool) -> None:
        """Copy between two tensors that lie apart on this device, whatever their strides and dtypes."""

    @abstractmethod
    def create_queue(self) -> object:
        """Return what a Stream stands for on this device. Dropping it frees it."""

    @abstractmethod
    def synchronize(self, stream: "Stream") -> None:
        """Wait for all the work queued on `stream`."""

    def current(self) -> AbstractContextManager[None]:
        """Return a scope in which other libraries take this device for the calling thread's."""
        return nullcontext()

    def hand_over(self, address: int, consumer: int | None) -> None:
        """Let another library use the memory at `address`, on its stream as DLPack numbers them."""
        if consumer is not None:
            raise GeValueError(f"a tensor on {self.name} takes no stream")

    def backend(self) -> Any:
        """Return the `devices.backend.Backend` that compiles and launches graphs here."""
        raise UnsupportedError(f"graphs cannot run on {self.name}")


def get_device(name: str) -> Device:
    """Return the device called `name`, such as "cpu"."""
    device: Device = hook("find_device")(name)
    return device


class Stream:
    """A queue of work on one device, run in order. On the CPU, work has finished by the time it is queued."""

    def __init__(self, device: str = "cpu") -> None:
        self._held: list[object] = []
        self._device = get_device(device)
        self.queue = self._device.create_queue()

    @property
    def device(self) -> str:
        """The name of the device."""
        return self._device.name

    def hold(self, *users: object) -> None:
        """Keep alive what work that has just been queued reads and writes, until that work is done."""
        if self._device.asynchronous:
            self._held.extend(users)

    def synchronize(self) -> None:
        """Wait until everything queued so far is done."""
        # Another thread may queue more during the wait, and what that holds must stay.
        finished, self._held = self._held, []
        try:
            self._device.synchronize(self)
        except BaseException:
            self._held.extend(finished)
            raise

    def __del__(self) -> None:
        if self._held:
            self.synchronize()

    def __repr__(self) -> str:
        return f"Stream({self.device!r})"


def check_stream(stream: object, device: str) -> None:
    """Raise unless `stream` is None or a Stream on the device called `device`."""
    if stream is None:
        return
    if not isinstance(stream, Stream):
        raise GeTypeError(f"stream must be a geruntime.Stream, not {type(stream).__name__}")
    if stream.device != device:
        raise GeValueError(f"the work is on {device}, but the stream is on {stream.device}")
