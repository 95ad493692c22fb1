"""The half of the device seam that compiles and launches. `Device.backend` gives a device's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from geruntime.codegen.source import KernelSource, Nest
from geruntime.compiler.cases import schedules_for
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.options import Options, Target
from geruntime.compiler.tile_layout import TileLayout, lay_out
from geruntime.compiler.tiling import Tiling
from geruntime.core.descriptors import RtTensor
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Node
from geruntime.tasks.executor import Workspaces
from geruntime.tasks.task_def import ModelTaskDef


class Runner(Protocol):
    """One plan, ready to run. `tasks.executor.Executor` is the CPU's, and describes the methods."""

    def call(self, arguments: tuple[Any, ...]) -> list[NDArray[Any]] | None: ...
    def run(self, tensors: list[RtTensor]) -> None: ...
    def time(self, tensors: list[RtTensor]) -> NDArray[np.int64]: ...


class Backend(ABC):
    """Runs graphs on one device."""

    target: Target
    # Without any, the reference engine computes all, from dense inputs.
    has_kernels = True
    # Whether an executor costs so little to make that each call may have a patched task list of its own.
    takes_patches = False

    def configure(self, options: Options) -> Options:
        """Take note of a user's options, and return them with the passes off that do not suit the device."""
        return options

    def takes_whole(self, node: Node) -> bool:
        """Tell whether the device has its own way with a composite op, or can make a nest of a loop.

        If not, it gets the op's decomposition, or the loop's body as kernels.
        """
        return False

    def emit_nest(self, loop: Node) -> Nest:
        """Return the function for a loop that it takes whole."""
        raise NotImplementedError

    def prebuilt(self) -> Mapping[str, int]:
        """Return what launches each kernel that needs no compiling, by symbol."""
        return {}

    def cases(self, ir: LoopIR) -> list[TileLayout]:
        """Return the tiling cases of a kernel."""
        return [lay_out(case, self.target) for case in schedules_for(ir, self.target)]

    @abstractmethod
    def tiling(self, cases: Sequence[TileLayout], sizes: Sizes, threads: int) -> Tiling:
        """Choose among `cases` for one set of input shapes."""

    @abstractmethod
    def supports(self, node: Node) -> bool:
        """Tell whether generated code covers `node`. The reference engine computes the others."""

    @abstractmethod
    def emit(self, cases: Sequence[TileLayout]) -> KernelSource:
        """Return the source of a kernel."""

    @abstractmethod
    def compile(self, sources: Sequence[KernelSource]) -> Mapping[str, int]:
        """Return what launches each kernel, by symbol."""

    @abstractmethod
    def executor(self, task_def: ModelTaskDef, workspaces: Workspaces) -> Runner:
        """Return what runs a task list, in the arenas of its model."""
