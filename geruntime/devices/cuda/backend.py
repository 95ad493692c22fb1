"""Graphs on a GPU: CUDA C++, NVRTC, cuBLAS, and a CUDA graph for each plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from geruntime.codegen.source import KernelSource
from geruntime.codegen.vocabulary import is_covered
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.options import Options
from geruntime.compiler.tile_layout import TileLayout
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor, allocate
from geruntime.devices.backend import Backend
from geruntime.devices.cuda.cases import TARGET, cases_for
from geruntime.devices.cuda.dialect import emit_kernel
from geruntime.devices.cuda.executor import GraphExecutor
from geruntime.devices.cuda.tiling import BlockTiling, choose_blocks
from geruntime.devices.kernel_cache import load_kernels
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array
from geruntime.tasks.executor import Workspaces
from geruntime.tasks.task_def import ModelTaskDef
from geruntime.transfer.batch import to_device

if TYPE_CHECKING:
    from geruntime.devices.cuda.device import CudaDevice

# cuBLAS packs for itself, and a subgraph saves barriers between the CPU's threads.
CPU_PASSES = frozenset({"pack_weights", "subgraphs", "block_channels"})
ARENA_ALIGNMENT = 256


class CudaBackend(Backend):
    """Compiles one graph for one GPU, and holds what its plans share there: the constants and the arena."""

    target = TARGET

    def __init__(self, device: CudaDevice) -> None:
        self.device = device
        self.tf32 = False
        self.sources: dict[str, KernelSource] = {}
        self._constants: list[Tensor] | None = None
        self._arena: Tensor | None = None

    def configure(self, options: Options) -> Options:
        self.tf32 = options.tf32
        return replace(options, disabled=options.disabled | CPU_PASSES)

    def supports(self, node: Node) -> bool:
        return is_covered(node)

    def cases(self, ir: LoopIR) -> list[TileLayout]:
        return cases_for(ir)

    def tiling(self, cases: Sequence[TileLayout], sizes: Sizes, threads: int) -> BlockTiling:
        has_cublas = cases[0].schedule.ir.product is not None and self.device.cublas is not None
        return choose_blocks(cases, sizes, self.device.processors, has_cublas=has_cublas)

    def emit(self, cases: Sequence[TileLayout]) -> KernelSource:
        return emit_kernel(cases)

    def compile(self, sources: Sequence[KernelSource]) -> Mapping[str, int]:
        self.sources |= {source.symbol: source for source in sources}
        return load_kernels(self.device.compiler, sources)

    def executor(self, task_def: ModelTaskDef, workspaces: Workspaces) -> GraphExecutor:
        return GraphExecutor(self, task_def, workspaces.allocator)

    def constants(self, arrays: Sequence[Array]) -> list[Tensor]:
        """Return the graph's constants on the GPU."""
        if self._constants is None:
            self._constants = to_device(arrays, self.device.name, allocator=self.device.allocator)
        return self._constants

    def arena(self, size: int, allocator: Allocator | None) -> Tensor:
        """Return at least `size` aligned bytes. Runs follow each other on the default stream, so one serves all."""
        if self._arena is None or self._arena.nbytes < size:
            self._arena = None
            whole = allocate(size + ARENA_ALIGNMENT, "uint8", allocator, self.device.name)
            self._arena = whole[-whole.address % ARENA_ALIGNMENT :]
        return self._arena
