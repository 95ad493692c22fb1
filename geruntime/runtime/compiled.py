"""One graph compiled for one device: all that does not depend on input shapes, and a plan for those seen lately."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

from geruntime.compiler.arena import plan_arena
from geruntime.compiler.launches import make_launches
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.lowering import lower
from geruntime.compiler.nests import Works, small_loops, works_of_loops
from geruntime.compiler.program import KernelInstruction, NestInstruction, Program
from geruntime.compiler.strides import Pattern, Strides, pattern_of, widened, with_strides
from geruntime.compiler.tiling import Tiling
from geruntime.compiler.weights import with_stored_weights
from geruntime.core.device import get_device
from geruntime.core.errors import GeMemoryError, GeValueError
from geruntime.core.pool import num_threads
from geruntime.devices.backend import Backend
from geruntime.graph.dims import Sizes, when_large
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
# So many patterns of strides get kernels of their own. Later ones share kernels for a pattern that only ever widens,
# so a graph is compiled at most once more for each axis of its inputs.
MAX_PATTERNS = 8

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Patterns: TypeAlias = tuple[Pattern, ...]


class _Kernels:
    """A graph's program for one pattern of strides of each input, compiled."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.program = program
        irs = dict.fromkeys(x.ir for x in program.instructions if isinstance(x, KernelInstruction))
        self.cases = {ir: backend.cases(ir) for ir in irs}
        self.sources = {ir: backend.emit(cases) for ir, cases in self.cases.items()}
        self.nests = {
            x: backend.emit_nest(x.node) for x in program.instructions if isinstance(x, NestInstruction)
        }
        functions = backend.compile([*self.sources.values(), *(nest.source for nest in self.nests.values())])
        self.generator = TaskGenerator(program, self.sources, functions, self.nests)
        # Jumps need one list to jump in, and draws keep their order.
        self.is_serial = any(x.node.bodies or x.node.op.has_effect for x in program.instructions)


class Compiled:
    """A graph that the passes have finished with, and its kernels and plans so far."""

    def __init__(
        self, graph: Graph, definition: Definition, workspaces: dict[Session | None, Workspaces]
    ) -> None:
        """`workspaces` holds the arenas that the graphs of one model share."""
        self.graph = graph = with_stored_weights(graph)
        self._backend: Backend = get_device(definition.device).backend()
        self.options = options = replace(
            self._backend.configure(definition.options), takes_whole=self._backend.takes_whole
        )
        with _holding_constants():
            *_, (_, optimised) = options.stages(graph)
            self._optimised = with_stored_weights(optimised)
        self.variables = variables_of(optimised)
        self.session = definition.session or (self.variables[0].session if self.variables else None)
        if any(variable.session is not self.session for variable in self.variables):
            raise GeValueError("the graph uses a variable of another session; sessions share nothing")
        self.device = definition.device
        self.allocator = self.session.allocator if self.session else None
        self.reads_views = self._backend.has_kernels
        self._workspaces = workspaces.setdefault(self.session, Workspaces(self.allocator))
        self._dense: Patterns = (None,) * len(graph.inputs)
        self._loops = works_of_loops(self._optimised)
        self._kernels: dict[tuple[Patterns, Works], _Kernels] = {}
        self._widest: tuple[tuple[Patterns, Works], _Kernels] | None = None
        self._plans: Recent[object, Plan] = Recent(MAX_PLANS)

    def compile_for_dense_inputs(self) -> None:
        """Do now what the first call with dense inputs would."""
        self._kernels_for(self._dense, small_loops(self._loops, when_large))

    def at(self, feeds: Mapping[str, Any]) -> "Compiled":
        """Return what plans for these feeds. Their shapes are enough, unless a size depends on values."""
        return self

    def sizes_for(self, shapes: Shapes) -> Sizes:
        """Return the size of each symbol, or raise if the graph cannot take inputs of these shapes."""
        return bind_sizes(self.graph, shapes)

    def plan(self, shapes: Shapes, strides: tuple[Strides, ...]) -> Plan:
        """Return the plan for inputs of these shapes and strides."""
        try:
            return self._plans.get((shapes, strides, num_threads()), lambda: self.new_plan(shapes, strides))
        except OverflowError:  # as a task's numbers are written into its table
            raise LimitError(
                f"with inputs of shapes {shapes}, a size or a step does not fit in 64 bits"
            ) from None

    def new_plan(
        self,
        shapes: Shapes,
        strides: tuple[Strides, ...],
        points: tuple[str | None, str | None] | None = None,
    ) -> Plan:
        """Plan for such inputs. With `points`, the names of fp and bp or None, plan for profiling."""
        sizes, threads, disabled = self.sizes_for(shapes), num_threads(), self.options.disabled
        kernels = self._kernels_for(tuple(map(pattern_of, shapes, strides)), small_loops(self._loops, sizes))
        program = kernels.program
        sizes = with_strides(sizes, program, shapes, strides)

        @cache
        def tile(ir: LoopIR, threads: int) -> Tiling:
            return self._backend.tiling(kernels.cases[ir], sizes, threads)

        launches = make_launches(program, sizes, tile, threads, subgraphs="subgraphs" not in disabled)
        limit = 1 if kernels.is_serial else self.options.streams or paying_streams(launches, threads)
        streams = StreamPlan(launches, limit)
        memory = plan_arena(
            launches,
            streams.order,
            lambda buffer: sizes(buffer.nbytes),
            reuse="memory_reuse" not in disabled,
            in_place="in_place" not in disabled,
        )
        named = [None if name is None else program.graph.find(name) for name in points or ()]
        task_def = kernels.generator.generate(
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
            program=program,
            sources=kernels.sources,
            nests=kernels.nests,
            sizes=sizes,
            launches=launches,
            streams=streams,
            memory=memory,
            task_def=task_def,
            executor=self._backend.executor(task_def, self._workspaces),
            session_id=self.session.id if self.session else 0,
        )

    def _kernels_for(self, patterns: Patterns, small: Works) -> _Kernels:
        if (key := (patterns, small)) in self._kernels:
            return self._kernels[key]
        if len(self._kernels) < MAX_PATTERNS or patterns == self._dense:
            return self._kernels.setdefault(key, self._compile(*key))
        widest = self._widest  # read once, since another thread may replace it
        key = tuple(map(widened, widest[0][0], patterns)) if widest else patterns, small
        if widest is None or widest[0] != key:
            widest = self._widest = key, self._compile(*key)
        return widest[1]

    def _compile(self, patterns: Patterns, small: Works) -> _Kernels:
        with _holding_constants():
            program = lower(
                self._optimised, self._backend.supports, replace(self.options, small=small), patterns
            )
        return _Kernels(program, self._backend)


@contextmanager
def _holding_constants() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise GeMemoryError(f"there is no memory for the model's constants: {error}") from None
