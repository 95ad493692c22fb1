"""One launch of a generated kernel, with its arguments laid out as `ge_launch` in block.h has them."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from geruntime.codegen.source import KernelSource
from geruntime.devices.cuda.compiler import CudaCompiler
from geruntime.devices.cuda.dialect import with_wide_indices
from geruntime.devices.cuda.driver import api, call
from geruntime.devices.cuda.gemm import workspace_operand
from geruntime.devices.cuda.tiling import BlockTiling
from geruntime.devices.kernel_cache import load_kernels


class Pointer(NamedTuple):
    """`offset` bytes past the address that device memory holds at `base`; with a `base` of 0, an address."""

    base: int
    offset: int


class KernelCall:
    """A kernel with its grid and its tiling data."""

    def __init__(
        self, compiler: CudaCompiler, source: KernelSource, tiling: BlockTiling, data: Sequence[int]
    ) -> None:
        source = with_wide_indices(source) if tiling.is_wide else source
        self._function = api.CUfunction(load_kernels(compiler, [source])[source.symbol])
        self._shape = (tiling.grid, 1, 1, tiling.block, 1, 1, tiling.tile_bytes)
        self._operand_count = workspace_operand(tiling.layout.schedule.ir) + 1
        self._data = [*data, *[0] * (2 + max(map(len, source.fields)) - len(data))]

    def queue(self, operands: Sequence[Pointer], stream: Any, *, fault: int = 0, task: int = 0) -> None:
        """Put the kernel on a stream of the current context. `fault` is where it records a bad index."""
        if self._shape[0]:
            unused = [0, 0] * (self._operand_count - len(operands))
            arguments = array("q", [fault, task, *chain.from_iterable(operands), *unused, *self._data])
            pointers = array("Q", arguments.buffer_info()[:1])
            call(api.cuLaunchKernel, self._function, *self._shape, stream, pointers.buffer_info()[0], 0)
