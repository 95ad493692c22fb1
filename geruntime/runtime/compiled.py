"""One graph compiled for one device: all that does not depend on input shapes, and a plan for those seen lately."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from geruntime.compiler.arena import plan_arena
from geruntime.compiler.launches import make_launches
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.lowering import lower
from geruntime.compiler.program import KernelInstruction
from geruntime.compiler.tiling import Tiling
from geruntime.compiler.weights import with_stored_weights
from geruntime.core.device import get_device
from geruntime.core.errors import GeValueError
from geruntime.core.pool import num_threads
from geruntime.devices.backend import Backend
from geruntime.graph.feeds import bind_sizes
from geruntime.graph.ir import Graph
from geruntime.graph.limits import LimitError
from geruntime.runtime.definition import Definition
from geruntime.runtime.plan import Plan
from geruntime.runtime.recent import Recent
from geruntime.runtime.session import Session, variables_of
from geruntime.tasks.executor import Workspaces
from geruntime.tasks.generator import TaskGenerator
from geruntime.tasks.profiling import find_points
from geruntime.tasks.streams import StreamPlan, paying_streams

# A plan of MiniLM takes about 100 kB.
MAX_PLANS = 256


class Compiled:
    """The kernels of a graph."""

    def __init__(
        self, graph: Graph, definition: Definition, workspaces: dict[Session | None, Workspaces]
    ) -> None:
        """`workspaces` holds the arenas that the graphs of one model share."""
        self.graph = graph = with_stored_weights(graph)
        self._backend: Backend = get_device(definition.device).backend()
        self.options = options = replace(
            self._backend.configure(definition.options), takes_whole=self._backend.takes_whole
        )
        *_, (_, optimised) = options.stages(graph)
        self.program = lower(with_stored_weights(optimised), self._backend.supports, options)
        self.variables = variables_of(optimised)
        self.session = definition.session or (self.variables[0].session if self.variables else None)
        if any(variable.session is not self.session for variable in self.variables):
            raise GeValueError("the graph uses a variable of another session; sessions share nothing")
        self.device = definition.device
        self.allocator = self.session.allocator if self.session else None
        self._workspaces = workspaces.setdefault(self.session, Workspaces(self.allocator))
        irs = dict.fromkeys(
            instruction.ir
            for instruction in self.program.instructions
            if isinstance(instruction, KernelInstruction)
        )
        self._cases = {ir: self._backend.cases(ir) for ir in irs}
        self._sources = {ir: self._backend.emit(cases) for ir, cases in self._cases.items()}
        functions = self._backend.compile(list(self._sources.values()))
        self._generator = TaskGenerator(self.program, self._sources, functions)
        self._plans: Recent[object, Plan] = Recent(MAX_PLANS)

    def plan(self, shapes: tuple[tuple[int, ...], ...]) -> Plan:
        """Return the plan for inputs of these shapes."""
        try:
            return self._plans.get((shapes, num_threads()), lambda: self.new_plan(shapes))
        except OverflowError:  # as a task's numbers are written into its table
            raise LimitError(
                f"with inputs of shapes {shapes}, a size or a step does not fit in 64 bits"
            ) from None

    def new_plan(
        self,
        shapes: Sequence[tuple[int, ...]],
        points: tuple[str | None, str | None] | None = None,
    ) -> Plan:
        """Plan for inputs of these shapes. With `points`, the names of fp and bp or None, plan for profiling."""
        sizes, threads, disabled = bind_sizes(self.graph, shapes), num_threads(), self.options.disabled

        @cache
        def tile(ir: LoopIR, threads: int) -> Tiling:
            return self._backend.tiling(self._cases[ir], sizes, threads)

        launches = make_launches(self.program, sizes, tile, threads, subgraphs="subgraphs" not in disabled)
        streams = StreamPlan(launches, self.options.streams or paying_streams(launches, threads))
        memory = plan_arena(
            launches,
            streams.order,
            lambda buffer: sizes(buffer.nbytes),
            reuse="memory_reuse" not in disabled,
            in_place="in_place" not in disabled,
        )
        named = [None if name is None else self.program.graph.find(name) for name in points or ()]
        task_def = self._generator.generate(
            launches,
            memory=memory,
            sizes=sizes,
            streams=streams,
            points=find_points(launches, *named) if points else {},
            threads=threads,
        )
        return Plan(
            source=self.graph,
            options=self.options,
            program=self.program,
            sources=self._sources,
            sizes=sizes,
            launches=launches,
            streams=streams,
            memory=memory,
            task_def=task_def,
            executor=self._backend.executor(task_def, self._workspaces),
            session_id=self.session.id if self.session else 0,
        )
