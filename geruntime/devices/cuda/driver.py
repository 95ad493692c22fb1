"""The CUDA driver, through NVIDIA's bindings: statuses become GeErrors, and handles free themselves."""

import ctypes
import os
import weakref
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from cuda.bindings import driver

from geruntime.core.device import NoDeviceError
from geruntime.core.errors import GeError, GeMemoryError, GeRuntimeError
from geruntime.core.memory import DEVICE_CACHES

api: Any = driver

# Work that is given no stream goes on the legacy default one. Our other streams are blocking ones, so the driver
# orders each of them with it, in both directions. It is PyTorch's and CuPy's default too.
DEFAULT_STREAM = 1
# The kernels come from an NVRTC of this major version, and only a driver of the same or a later one loads them.
OLDEST_DRIVER = 13_000
_FORKED = "CUDA does not work in a process that was forked after CUDA had started; start workers with spawn"
_GetAttribute = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.c_int, ctypes.c_uint64)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of the driver, and return its result if it has one."""
    returned = function(*arguments)
    if returned[0] is api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        make_room()
        returned = function(*arguments)
    return check(function, returned)


def make_room() -> None:
    """Give the driver our idle blocks. It needs memory for itself too: for modules, streams and cuBLAS."""
    for empty in DEVICE_CACHES:
        empty()


def check(function: Callable[..., Any], returned: tuple[Any, ...]) -> Any:
    """Raise if a call has failed, and else return its result."""
    status, *results = returned
    if status:
        raise failure(function.__name__, status)
    return results[0] if results else None


def failure(function: str, status: Any) -> GeError:
    """Return the error for a status of the driver or of NVRTC."""
    kind = GeMemoryError if status is api.CUresult.CUDA_ERROR_OUT_OF_MEMORY else GeRuntimeError
    cause = f": {_FORKED}" if status is api.CUresult.CUDA_ERROR_NOT_INITIALIZED else ""
    return kind(f"{function} failed with {status.name}{cause}")


@cache
def entry_point(name: str) -> int:
    """Return the address of a function of the driver."""
    return int(call(api.cuGetProcAddress, name.encode(), OLDEST_DRIVER, 0))


def device_count() -> int:
    """Start the driver, and return how many GPUs it has."""
    try:
        call(api.cuInit, 0)
        version, count = call(api.cuDriverGetVersion), call(api.cuDeviceGetCount)
    except GeRuntimeError as error:
        raise NoDeviceError(f"the NVIDIA driver found no GPU to use ({error})") from None
    except RuntimeError:
        raise NoDeviceError("no NVIDIA driver is installed") from None
    if version < OLDEST_DRIVER:
        raise NoDeviceError(
            f"the NVIDIA driver is for CUDA {version // 1000}, and {OLDEST_DRIVER // 1000} is needed"
        )
    return int(count)


def pointer_attribute(name: str, address: int) -> int | None:
    """Return an attribute of the memory at `address`, or None if the driver does not know that memory."""
    which = getattr(api.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    # Not through the bindings: from 13.2 to 13.4 they say that all memory is on the first GPU.
    value, get = ctypes.c_int(), _GetAttribute(entry_point("cuPointerGetAttribute"))
    return None if get(value, int(which), address) else value.value


class Context:
    """The primary context of a GPU, which other libraries share. `with` lends it to the calling thread."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._device = call(api.cuDeviceGet, ordinal)
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child, which has the handles but nothing behind them."""
        return os.getpid() != self._process

    def require_own(self) -> None:
        """Raise in a forked child."""
        if self.is_inherited:
            raise GeRuntimeError(_FORKED)

    @cached_property
    def _handle(self) -> Any:  # late, since a context takes memory on its GPU
        return call(api.cuDevicePrimaryCtxRetain, self._device)

    def __enter__(self) -> None:
        self.require_own()
        call(api.cuCtxPushCurrent, self._handle)

    def __exit__(self, *_: object) -> None:
        api.cuCtxPopCurrent()

    def attribute(self, name: str) -> int:
        """Return an attribute of the GPU."""
        which = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(api.cuDeviceGetAttribute, which, self._device))

    def stream(self, *, is_blocking: bool = True) -> "Resource":
        """Return a new stream."""
        with self:
            return Resource(self, call(api.cuStreamCreate, int(not is_blocking)), api.cuStreamDestroy)

    def event(self, *, is_timed: bool = False) -> "Resource":
        """Return a new event."""
        flags = 0 if is_timed else int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        with self:
            return Resource(self, call(api.cuEventCreate, flags), api.cuEventDestroy)

    def order(self, earlier: int, later: int) -> None:
        """Make the stream `later` wait for the work that `earlier` has now."""
        if earlier != later:
            event = self.event()
            with self:
                call(api.cuEventRecord, event.handle, earlier)
                call(api.cuStreamWaitEvent, later, event.handle, 0)

    def join_streams(self) -> None:
        """Make the default stream wait for the work that any stream has now, other libraries' too."""
        event = self.event()
        with self:
            call(api.cuCtxRecordEvent, self._handle, event.handle)
            call(api.cuStreamWaitEvent, DEFAULT_STREAM, event.handle, 0)


class Resource:
    """A stream or an event. The driver lets work that is under way finish when one is destroyed."""

    def __init__(self, context: Context, handle: Any, destroy: Callable[[Any], object]) -> None:
        self.handle = handle
        weakref.finalize(self, _destroy, context, handle, destroy).atexit = False


def _destroy(context: Context, handle: Any, destroy: Callable[[Any], object]) -> None:
    if not context.is_inherited:
        with context:
            destroy(handle)
