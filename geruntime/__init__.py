"""A tensor-graph compiler and runtime for NumPy and ONNX that shows its work."""

from geruntime.core import hooks
from geruntime.core.device import Stream
from geruntime.core.errors import GeError
from geruntime.core.memory import Allocator, MemBlock, empty_cache, memory_stats
from geruntime.core.pool import set_num_threads
from geruntime.core.tensor import Tensor, empty, tensor, zeros

# The function hides the subpackage of the same name, so reach that with `from geruntime.devices import ...`.
from geruntime.devices import devices

hooks.TARGETS.update(
    find_device="geruntime.devices:find_device",
    find_dlpack_device="geruntime.devices:find_dlpack_device",
)

__all__ = [
    "Allocator",
    "GeError",
    "MemBlock",
    "Stream",
    "Tensor",
    "devices",
    "empty",
    "empty_cache",
    "memory_stats",
    "set_num_threads",
    "tensor",
    "zeros",
]
