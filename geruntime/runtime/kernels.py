"""A graph's program for one pattern of strides of each input, compiled, and the steps from its launches to tasks."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from geruntime.compiler.arena import MemoryPlan, plan_arena
from geruntime.compiler.launches import Launch
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.options import Options
from geruntime.compiler.program import Buffer, KernelInstruction, NestInstruction, Program
from geruntime.compiler.tiling import Tiling
from geruntime.devices.backend import Backend
from geruntime.graph.dims import Sizes
from geruntime.tasks.definitions import Point
from geruntime.tasks.generator import TaskGenerator
from geruntime.tasks.streams import StreamPlan, paying_streams
from geruntime.tasks.task_def import ModelTaskDef


class Scheduled(NamedTuple):
    """When launches run, and where their values live."""

    streams: StreamPlan
    memory: MemoryPlan
    task_def: ModelTaskDef


class Kernels:
    """All of a program that does not depend on sizes."""

    def __init__(self, program: Program, backend: Backend, options: Options) -> None:
        self.program, self._backend, self._options = program, backend, options
        irs = dict.fromkeys(x.ir for x in program.instructions if isinstance(x, KernelInstruction))
        self.cases = {ir: backend.cases(ir) for ir in irs}
        self.sources = {ir: backend.emit(cases) for ir, cases in self.cases.items()}
        self.nests = {
            x: backend.emit_nest(x.node) for x in program.instructions if isinstance(x, NestInstruction)
        }
        functions = backend.compile([*self.sources.values(), *(nest.source for nest in self.nests.values())])
        self._generator = TaskGenerator(
            program, self.sources, {**functions, **backend.prebuilt()}, self.nests
        )
        # Jumps need one list to jump in, and draws keep their order.
        self._is_serial = any(x.node.bodies or x.node.op.has_effect for x in program.instructions)

    def tiling(self, ir: LoopIR, sizes: Sizes, threads: int) -> Tiling:
        """Return the device's tiling of one kernel."""
        return self._backend.tiling(self.cases[ir], sizes, threads)

    def schedule(
        self,
        launches: list[Launch],
        sizes: Sizes,
        threads: int,
        room_for: Callable[[Buffer], int],
        points: Mapping[Point, int | None],
    ) -> Scheduled:
        """Give the launches their streams, the buffers that much of the arena each, and write the tasks."""
        disabled = self._options.disabled
        limit = 1 if self._is_serial else self._options.streams or paying_streams(launches, threads)
        streams = StreamPlan(launches, limit)
        reuse, in_place = "memory_reuse" not in disabled, "in_place" not in disabled
        memory = plan_arena(launches, streams.order, room_for, reuse=reuse, in_place=in_place)
        task_def = self._generator.generate(
            launches, memory=memory, sizes=sizes, streams=streams, points=points, threads=threads
        )
        return Scheduled(streams, memory, task_def)
