from collections.abc import Mapping
from typing import final

from geruntime.codegen.source import KernelSource, Nest
from geruntime.compiler.arena import MemoryPlan
from geruntime.compiler.launches import Launch
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.program import NestInstruction, Program
from geruntime.compiler.tiling import PARALLEL_FLOPS as PARALLEL_FLOPS
from geruntime.graph.dims import Sizes
from geruntime.tasks.definitions import Point
from geruntime.tasks.streams import StreamPlan
from geruntime.tasks.task_def import ModelTaskDef

MIN_POOLED_LAUNCHES: int

@final
class TaskGenerator:
    def __init__(
        self,
        program: Program,
        sources: Mapping[LoopIR, KernelSource],
        functions: Mapping[str, int],
        nests: Mapping[NestInstruction, Nest],
    ) -> None: ...
    def generate(
        self,
        launches: list[Launch],
        *,
        memory: MemoryPlan,
        sizes: Sizes,
        streams: StreamPlan,
        points: Mapping[Point, int | None],
        threads: int,
    ) -> ModelTaskDef: ...
