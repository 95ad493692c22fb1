"""Graphs on the CPU: vector C, the system's compiler, and the thread pool."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from geruntime.codegen.source import KernelSource, Nest
from geruntime.codegen.vocabulary import is_covered
from geruntime.compiler.attention_forms import TiledAttention
from geruntime.compiler.channel_blocks import is_blockable
from geruntime.compiler.options import NARROW_PASSES, Options, Target
from geruntime.compiler.tile_layout import TileLayout
from geruntime.compiler.tiling import Tiling
from geruntime.devices.backend import Backend
from geruntime.devices.cpu.attention import attention_kernels
from geruntime.devices.cpu.compiler import CCompiler, compiler_command
from geruntime.devices.cpu.dialect import emit_kernel
from geruntime.devices.cpu.instruction_sets import INSTRUCTION_SETS
from geruntime.devices.cpu.nests import is_writable, write_nest
from geruntime.devices.cpu.products import active_products
from geruntime.devices.cpu.tiling import choose_tiling
from geruntime.devices.kernel_cache import load_kernels
from geruntime.graph.control import Loop
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Node
from geruntime.graph.scatter import Scatter
from geruntime.tasks.executor import Executor, Workspaces
from geruntime.tasks.task_def import ModelTaskDef
from geruntime.transfer.variants import active_variant

# The smallest first- and second-level caches of current processors, less room for what streams through.
NEAR_BYTES = 32 << 10
FAR_BYTES = 256 << 10

_missing_compilers: set[str] = set()


class CpuBackend(Backend):
    """Compiles for the instruction set that the copy kernels use."""

    takes_patches = True

    def __init__(self) -> None:
        isa = INSTRUCTION_SETS[active_variant()]
        self.target = Target(isa.register_bytes, NEAR_BYTES, FAR_BYTES, block_vectors=isa.block_vectors)
        command = compiler_command()
        self._compiler = CCompiler(command, isa.flags) if command else None
        self.has_kernels = self._compiler is not None
        wanted = os.environ.get("CC") or "cc"
        if not command and wanted not in _missing_compilers:
            _missing_compilers.add(wanted)
            warnings.warn(
                f"geruntime found no C compiler {wanted!r}, so graphs run slowly on the NumPy reference engine. "
                "Install GCC 12 or later, or Clang, or set CC to one.",
                RuntimeWarning,
                stacklevel=2,
            )

    def configure(self, options: Options) -> Options:
        self._blocks_channels = "block_channels" not in options.disabled
        if "pack_weights" in options.disabled or not self._compiler:
            options = replace(options, disabled=options.disabled | NARROW_PASSES)
        # The reference engine would store every term of a thin product.
        return options if self._compiler else replace(options, disabled=options.disabled | {"thin_products"})

    def takes_whole(self, node: Node) -> bool:
        if isinstance(node.op, Loop):
            return self.has_kernels and is_writable(node)
        if isinstance(node.op, TiledAttention):
            return self.has_kernels
        if isinstance(node.op, Scatter):
            return not self.has_kernels
        return self._blocks_channels and is_blockable(node)

    def emit_nest(self, loop: Node) -> Nest:
        return write_nest(loop, self.target)

    def prebuilt(self) -> Mapping[str, int]:
        return attention_kernels()

    def supports(self, node: Node) -> bool:
        return self._compiler is not None and is_covered(node)

    def tiling(self, cases: Sequence[TileLayout], sizes: Sizes, threads: int) -> Tiling:
        return choose_tiling(cases, sizes, self.target, threads)

    def emit(self, cases: Sequence[TileLayout]) -> KernelSource:
        return emit_kernel(cases, self.target)

    def compile(self, sources: Sequence[KernelSource]) -> Mapping[str, int]:
        return load_kernels(self._compiler, sources) if self._compiler else {}

    def executor(self, task_def: ModelTaskDef, workspaces: Workspaces) -> Executor:
        return Executor(task_def, workspaces, active_products())
