"""Compiles and runs pending work. Graphs that are alike, as those of a loop are, are compiled once."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from time import perf_counter
from types import FrameType
from typing import Any

from geruntime.capture.delivery import empty_home, storage_order
from geruntime.capture.pending import PendingWork
from geruntime.capture.records import CellOptions, GraphRun
from geruntime.capture.segment import Real
from geruntime.capture.variables import Variables
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Graph, Node
from geruntime.graph.reference import run_reference
from geruntime.graph.rewriting import rewrite
from geruntime.runtime.introspection import run_into
from geruntime.runtime.model import Model
from geruntime.runtime.recent import Recent
from geruntime.tracing.aliasing import Memory

MAX_KEPT = 64


@dataclass(frozen=True, slots=True)
class _Reusable:
    """What runs the graphs of one structure. The constants that differ among them are fed to it as inputs."""

    graph: Graph
    model: Model
    # The name of the input that stands for the constant at each of these positions.
    varying: dict[int, str] = field(default_factory=dict)


class CompiledGraphs:
    """The models of one cell, or of all the calls of one function."""

    def __init__(self, compile: Callable[[Graph], Model]) -> None:
        self.compile = compile
        self._known: Recent[Hashable, list[_Reusable]] = Recent(MAX_KEPT)

    def model_for(self, graph: Graph, arrays: list[Real]) -> tuple[Graph, Model, dict[str, Any]]:
        """Return the first graph that was like this one, a model that computes this one, and its feeds."""
        latest = self._known.get(structure(graph), lambda: [_Reusable(graph, self.compile(graph))])
        known = latest[0]
        differing = {
            index: f"<constant {index}>"
            for index, (old, new) in enumerate(zip(known.graph.nodes, graph.nodes, strict=True))
            if isinstance(old.op, table.Constant) and isinstance(new.op, table.Constant) and old is not new
            if index not in known.varying and old.op.value.tobytes() != new.op.value.tobytes()
        }
        if differing:
            varying = known.varying | differing
            known = latest[0] = _Reusable(known.graph, self.compile(_fed(known.graph, varying)), varying)
        constants = {name: graph.nodes[index].op.reference(NO_SIZES) for index, name in known.varying.items()}
        return known.graph, known.model, dict(zip(known.graph.inputs, arrays, strict=True)) | constants


class Executions:
    """The graphs that one cell or one call has run."""

    def __init__(self, variables: Variables, options: CellOptions, compiled: CompiledGraphs) -> None:
        self.graphs: dict[Graph, GraphRun] = {}
        self.runs = 0
        self._variables, self._options, self._compiled = variables, options, compiled

    def prepare(self, work: PendingWork, *, in_numpy: bool = False) -> Callable[[], None]:
        """Compile what `work` owes, which changes nothing. Return what computes and delivers it."""
        memories = work.owed_memories(work.named_values(self._variables.namespace))
        outputs = {name: work.stored(memory) for name, memory in memories.items()}
        if not outputs and not work.written:
            return lambda: work.deliver({})
        graph, feeds = work.fed_graph(outputs, self._variables.reading_order())

        def deliver(results: list[Any]) -> None:
            pairs = zip(memories.values(), results, strict=True)
            work.deliver({memory: work.home_of(memory, result) for memory, result in pairs})

        if in_numpy:
            return lambda: deliver(_run_in_numpy(graph, feeds))
        start = perf_counter()
        first, model, all_feeds = self._compiled.model_for(graph, list(feeds.values()))
        model.plan(all_feeds)
        if first not in self.graphs:
            self.graphs[first] = GraphRun(graph, model, all_feeds)
        record = self.graphs[first]
        record.compile_seconds += perf_counter() - start

        def run() -> None:
            start = perf_counter()
            if self._options.device == "cpu":
                work.deliver(_run_on_host(model, all_feeds, list(memories.values())))
            else:
                deliver(list(model.run(all_feeds).values()))
            record.run_seconds += perf_counter() - start
            record.count += 1
            self.runs += 1

        return run

    def close(self) -> None:
        """Let go of the models and their feeds."""
        self.graphs, self._compiled = {}, CompiledGraphs(self._compiled.compile)


def nodes_running_in(frame: FrameType) -> list[Node]:
    """Return the nodes of the pending work that a frame is compiling or running, if it is. Any thread may ask."""
    is_ours = frame.f_code.co_qualname in ("Executions.prepare", "Executions.prepare.<locals>.run")
    return list(frame.f_locals["work"].trace.nodes) if is_ours else []


def _run_on_host(model: Model, feeds: Mapping[str, Any], memories: list[Memory]) -> dict[Memory, Real]:
    """Compute memories into arrays of NumPy's own, which can be resized and have no base."""
    homes = {memory: empty_home(memory) for memory in memories}
    run_into(model, feeds, [home.transpose(storage_order(memory)) for memory, home in homes.items()])
    return dict(homes)


def _run_in_numpy(graph: Graph, feeds: Mapping[str, Real]) -> list[Any]:
    written = {name: graph.updates[node] for name, node in graph.inputs.items() if node in graph.updates}
    outputs = {str(at): node for at, node in enumerate([*graph.outputs.values(), *written.values()])}
    results = list(run_reference(replace(graph, outputs=outputs, updates={}), feeds).values())
    for name, value in zip(written, results[len(graph.outputs) :], strict=True):
        feeds[name][...] = value
    return results[: len(graph.outputs)]


def _fed(graph: Graph, names: Mapping[int, str]) -> Graph:
    """Return a copy of the graph in which the constants at these positions are inputs."""
    inputs = {graph.nodes[index]: name for index, name in names.items()}

    def swap(b: Builder, node: Node) -> Node | None:
        return b.input(inputs[node], node.dtype, node.shape) if node in inputs else None

    return rewrite(graph, swap)


def structure(graph: Graph) -> Hashable:
    """Return a key that is equal for graphs which differ only in names and in the values of constants."""
    number = {node: index for index, node in enumerate(graph.nodes)}

    def describe(node: Node) -> Hashable:
        op = None if isinstance(node.op, table.Constant) else node.op
        return op, node.dtype, node.shape, *map(number.get, node.inputs)

    ends = (graph.inputs.values(), graph.outputs.values(), graph.updates, graph.updates.values())
    return *map(describe, graph.nodes), *(tuple(map(number.get, group)) for group in ends), graph.requirements
