"""Graphs on a GPU: CUDA C++, NVRTC, cuBLAS, and a list of commands for each plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from geruntime.codegen.source import KernelSource, Nest
from geruntime.codegen.vocabulary import is_covered
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.options import NARROW_PASSES, Options
from geruntime.compiler.tile_layout import TileLayout
from geruntime.core.device import get_device
from geruntime.core.forks import cached_property
from geruntime.devices.backend import Backend
from geruntime.devices.cuda.cases import TARGET, cases_for
from geruntime.devices.cuda.dialect import emit_kernel
from geruntime.devices.cuda.executor import CudaExecutor
from geruntime.devices.cuda.gpu import Gpu
from geruntime.devices.cuda.residence import Residence
from geruntime.devices.cuda.tiling import BlockTiling, choose_blocks
from geruntime.devices.kernel_cache import load_kernels
from geruntime.graph import table
from geruntime.graph.control import Loop
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Node
from geruntime.graph.scatter import Scatter
from geruntime.tasks.executor import Workspaces
from geruntime.tasks.task_def import ModelTaskDef

# cuBLAS packs for itself, and a subgraph saves barriers between the CPU's threads. A check of a batch's size has to
# stop the kernels behind it, and a GPU reports only later.
CPU_PASSES = frozenset(
    {"pack_weights", "subgraphs", "block_channels", "split_batches", "pointwise_loops", *NARROW_PASSES}
)


class CudaBackend(Backend):
    """Compiles one graph for one GPU."""

    target = TARGET

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._residence = gpu, Residence(gpu)
        self._nests: set[KernelSource] = set()

    def configure(self, options: Options) -> Options:
        self._residence.tf32 = options.tf32
        return replace(options, disabled=options.disabled | CPU_PASSES)

    def takes_whole(self, node: Node) -> bool:
        if isinstance(node.op, Loop):
            return self._host.takes_whole(node)
        return isinstance(node.op, Scatter)  # on the host, since its loop would be a launch for each index

    @cached_property
    def _host(self) -> Backend:
        backend: Backend = get_device("cpu").backend()
        return backend

    def emit_nest(self, loop: Node) -> Nest:
        nest = self._host.emit_nest(loop)
        self._nests.add(nest.source)
        return nest

    def supports(self, node: Node) -> bool:
        return is_covered(node) and not (isinstance(node.op, table.Prod) and node.dtype.kind == "c")

    def cases(self, ir: LoopIR) -> list[TileLayout]:
        return cases_for(ir)

    def tiling(self, cases: Sequence[TileLayout], sizes: Sizes, threads: int) -> BlockTiling:
        has_cublas = cases[0].schedule.ir.product is not None and self._gpu.cublas_library is not None
        return choose_blocks(cases, sizes, self._gpu.processors, has_cublas=has_cublas)

    def emit(self, cases: Sequence[TileLayout]) -> KernelSource:
        return emit_kernel(cases)

    def compile(self, sources: Sequence[KernelSource]) -> Mapping[str, int]:
        nests, kernels = (
            [x for x in sources if x in self._nests],
            [x for x in sources if x not in self._nests],
        )
        self._residence.sources |= {source.symbol: source for source in kernels}
        return {**load_kernels(self._gpu.compiler, kernels), **(self._host.compile(nests) if nests else {})}

    def executor(self, task_def: ModelTaskDef, workspaces: Workspaces) -> CudaExecutor:
        return CudaExecutor(self._residence, task_def, workspaces.allocator)
