"""One graph compiled for one device: all that does not depend on input shapes, and plans for those seen lately."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias

from geruntime.compiler.launches import make_launches
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.lowering import lower
from geruntime.compiler.nests import Works, small_loops, works_of_loops
from geruntime.compiler.strides import Pattern, Strides, pattern_of, widened, with_strides
from geruntime.compiler.tiling import Tiling
from geruntime.compiler.weights import with_stored_weights
from geruntime.core.device import get_device
from geruntime.core.errors import GeMemoryError, GeValueError
from geruntime.core.pool import num_threads
from geruntime.devices.backend import Backend, Runner
from geruntime.graph.dims import Sizes, when_large
from geruntime.graph.feeds import bind_sizes
from geruntime.graph.ir import Graph
from geruntime.graph.limits import FormulaLimitError, LimitError
from geruntime.runtime.buckets import plan_bucket, varying_symbols
from geruntime.runtime.definition import Definition
from geruntime.runtime.kernels import Kernels
from geruntime.runtime.plan import Plan
from geruntime.runtime.recent import Recent
from geruntime.runtime.session import Session, variables_of
from geruntime.tasks.executor import Workspaces
from geruntime.tasks.patcher import Patcher
from geruntime.tasks.profiling import find_points
from geruntime.tasks.task_def import ModelTaskDef

# An exact plan takes about 250 bytes for each node, so a large graph keeps fewer, down to the least.
MAX_PLANS, MIN_PLANS, MAX_PLANNED_NODES = 256, 8, 50_000
MAX_BUCKETS = 16
# So many patterns of strides get kernels of their own. Later ones share kernels for a pattern that only ever widens,
# so a graph is compiled at most once more for each axis of its inputs.
MAX_PATTERNS = 8

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Patterns: TypeAlias = tuple[Pattern, ...]


@dataclass(frozen=True, slots=True)
class PatchedPlan:
    """What runs one call in a bucket."""

    compiled: "Compiled"
    patcher: Patcher
    strides: tuple[Strides, ...]
    task_def: ModelTaskDef
    executor: Runner

    @property
    def source(self) -> Graph:
        """The graph before the passes."""
        return self.compiled.graph

    @property
    def plan(self) -> Plan:
        """For the views, the exact plan of the bucket's latest call."""
        inputs = self.patcher.latest.bound[: len(self.strides)]
        return self.compiled.plan(tuple(tensor.shape for tensor in inputs), self.strides)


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
        self._kernels: dict[tuple[Patterns, Works], Kernels] = {}
        self._widest: tuple[tuple[Patterns, Works], Kernels] | None = None
        self._plans: Recent[object, Plan] = Recent(
            min(max(MAX_PLANNED_NODES // (len(optimised.nodes) + 1), MIN_PLANS), MAX_PLANS)
        )
        self._sizes: Recent[Shapes, Sizes] = Recent(MIN_PLANS)
        # The newest first. It is replaced whole, so threads need no lock.
        self._buckets: tuple[tuple[Kernels, Patcher], ...] = ()
        self._last_planned: Sizes | None = None
        self._new_executor = partial(self._backend.executor, workspaces=self._workspaces)

    def compile_for_dense_inputs(self) -> None:
        """Do now what the first call with dense inputs would."""
        self._kernels_for(self._dense, small_loops(self._loops, when_large))

    def at(self, feeds: Mapping[str, Any]) -> "Compiled":
        """Return what plans for these feeds. Their shapes are enough, unless a size depends on values."""
        return self

    def sizes_for(self, shapes: Shapes) -> Sizes:
        """Return the size of each symbol, or raise if the graph cannot take inputs of these shapes."""
        return self._sizes.get(shapes, lambda: bind_sizes(self.graph, shapes))

    def plan(self, shapes: Shapes, strides: tuple[Strides, ...]) -> Plan:
        """Return the plan for inputs of these shapes and strides."""
        try:
            return self._plans.get((shapes, strides, num_threads()), lambda: self.new_plan(shapes, strides))
        except OverflowError:  # as a task's numbers are written into its table
            raise LimitError(
                f"with inputs of shapes {shapes}, a size or a step does not fit in 64 bits"
            ) from None

    def runnable(self, shapes: Shapes, strides: tuple[Strides, ...]) -> Plan | PatchedPlan:
        """Return what runs such inputs. The first sizes and those that keep coming have a plan, and others a bucket."""
        if self._backend.takes_patches and (shapes, strides, num_threads()) not in self._plans:
            with suppress(OverflowError, FormulaLimitError):  # which the exact sizes may be spared
                if patched := self._patched(shapes, strides):
                    return patched
        return self.plan(shapes, strides)

    def _patched(self, shapes: Shapes, strides: tuple[Strides, ...]) -> PatchedPlan | None:
        (kernels, sizes), threads = self._sized(shapes, strides), num_threads()
        for own, patcher in self._buckets:
            if own is kernels and patcher.latest.threads == threads and (task_def := patcher.patched(sizes)):
                break
        else:
            varying = varying_symbols(self.graph, self._last_planned, sizes)
            new = varying and plan_bucket(
                self.graph, kernels, self._loops, sizes, varying, threads, self._new_executor
            )
            if not new or not (task_def := new.patched(sizes)):
                return None
            patcher, self._last_planned = new, sizes
            self._buckets = ((kernels, patcher), *self._buckets[: MAX_BUCKETS - 1])
        if patcher.is_worn(sizes):
            return None
        return PatchedPlan(self, patcher, strides, task_def, self._new_executor(task_def))

    def _sized(self, shapes: Shapes, strides: tuple[Strides, ...]) -> tuple[Kernels, Sizes]:
        sizes = self.sizes_for(shapes)
        kernels = self._kernels_for(tuple(map(pattern_of, shapes, strides)), small_loops(self._loops, sizes))
        return kernels, with_strides(sizes, kernels.program, shapes, strides)

    def new_plan(
        self,
        shapes: Shapes,
        strides: tuple[Strides, ...],
        points: tuple[str | None, str | None] | None = None,
    ) -> Plan:
        """Plan for such inputs. With `points`, the names of fp and bp or None, plan for profiling."""
        (kernels, sizes), threads = self._sized(shapes, strides), num_threads()
        program, self._last_planned = kernels.program, sizes

        @cache
        def tile(ir: LoopIR, threads: int) -> Tiling:
            return kernels.tiling(ir, sizes, threads)

        launches = make_launches(
            program, sizes, tile, threads, subgraphs="subgraphs" not in self.options.disabled
        )
        named = [None if name is None else program.graph.find(name) for name in points or ()]
        streams, memory, task_def = kernels.schedule(
            launches,
            sizes,
            threads,
            lambda x: sizes(x.nbytes),
            find_points(launches, *named) if points else {},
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
            executor=self._new_executor(task_def),
            session_id=self.session.id if self.session else 0,
        )

    def _kernels_for(self, patterns: Patterns, small: Works) -> Kernels:
        if (key := (patterns, small)) in self._kernels:
            return self._kernels[key]
        if len(self._kernels) < MAX_PATTERNS or patterns == self._dense:
            return self._kernels.setdefault(key, self._compile(*key))
        widest = self._widest  # read once, since another thread may replace it
        key = tuple(map(widened, widest[0][0], patterns)) if widest else patterns, small
        if widest is None or widest[0] != key:
            widest = self._widest = key, self._compile(*key)
        return widest[1]

    def _compile(self, patterns: Patterns, small: Works) -> Kernels:
        with _holding_constants():
            program = lower(
                self._optimised, self._backend.supports, replace(self.options, small=small), patterns
            )
        return Kernels(program, self._backend, self.options)


@contextmanager
def _holding_constants() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise GeMemoryError(f"there is no memory for the model's constants: {error}") from None
