"""One launch of a generated kernel, with its arguments laid out as `ge_launch` in block.h has them."""

from collections.abc import Sequence
from typing import NamedTuple

from geruntime.codegen.source import KernelSource
from geruntime.devices.cuda.commands import CommandList
from geruntime.devices.cuda.compiler import CudaCompiler
from geruntime.devices.cuda.dialect import with_wide_indices
from geruntime.devices.cuda.gemm import workspace_operand
from geruntime.devices.cuda.tiling import BlockTiling
from geruntime.devices.kernel_cache import load_kernels


class Pointer(NamedTuple):
    """`offset` bytes past one of the addresses that a replay is given; with no `base`, an address."""

    base: int | None
    offset: int

    def moved(self, nbytes: int) -> "Pointer":
        """Return the pointer that many bytes further on."""
        return Pointer(self.base, self.offset + nbytes)

    def resolved(self, bases: Sequence[int]) -> int:
        """Return the address."""
        return self.offset if self.base is None else bases[self.base] + self.offset


NULL = Pointer(None, 0)


class KernelCall:
    """A kernel with its grid and its tiling data."""

    def __init__(
        self, compiler: CudaCompiler, source: KernelSource, tiling: BlockTiling, data: Sequence[int]
    ) -> None:
        source = with_wide_indices(source) if tiling.is_wide else source
        self._function = load_kernels(compiler, [source])[source.symbol]
        self._tiling = tiling
        self._operand_count = workspace_operand(tiling.layout.schedule.ir) + 1
        self._data = [*data, *[0] * (2 + max(map(len, source.fields)) - len(data))]

    def add_to(
        self,
        commands: CommandList,
        stream: int,
        operands: Sequence[Pointer],
        *,
        fault: Pointer = NULL,
        task: int = 0,
    ) -> None:
        """Append the launch to a list. `fault` is where the kernel records a bad index, with `task`."""
        tiling = self._tiling
        if tiling.grid:
            pointers = [fault, *operands, *[NULL] * (self._operand_count - len(operands))]
            grid = (tiling.grid, tiling.block, tiling.tile_bytes)
            commands.launch(stream, self._function, grid, pointers, [task, *self._data])
