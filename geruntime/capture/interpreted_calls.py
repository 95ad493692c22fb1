"""Runs a call that is not one graph as a cell is run, with what can be compiled in between."""

from collections.abc import Callable, Iterable
from typing import Any

from geruntime.capture.executing import CompiledGraphs
from geruntime.capture.loops.hooks import Loops
from geruntime.capture.pending import work_of
from geruntime.capture.records import CallRun, CellOptions, GraphRun
from geruntime.capture.running import running
from geruntime.capture.scheduler import Scheduler
from geruntime.capture.variables import Variables
from geruntime.graph.ir import Graph, Origin
from geruntime.graph.op import Kind
from geruntime.tracing.functions import positional_names

# What the interpreter costs, as the number of elements of a cheap op that fusing saves as much time on. Measured on
# an AMD EPYC: 3 us to pass an operation on, 100 us to trace it, and 400 us around a graph, against 0.15 ns.
_OPERATION, _TRACED_OPERATION, _GRAPH = 20_000, 700_000, 2_700_000


def interpret(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    *,
    filename: str,
    options: CellOptions,
    compiled: CompiledGraphs,
    loops: Loops,
) -> tuple[Any, CallRun, bool]:
    """Make a call. Return its result, its account, and whether the graphs were worth the interpreter's time."""
    variables = Variables(dict(zip(positional_names(function), arguments, strict=False)) | keywords)
    for name, value in variables.namespace.items():
        variables.note_read(name, value)
    scheduler = Scheduler(variables, filename, options, compiled)
    try:
        with running(scheduler, loops) as hooks:
            hooks.result = hooks.call(function, *arguments, **keywords)()
        result, hooks.result = hooks.result, None
        graphs = list(scheduler.executions.graphs.values())
        largest = max(graphs, key=lambda run: len(run.graph.nodes), default=None)
        account = CallRun(
            compiled=lines_of(run.graph for run in graphs),
            fallbacks=tuple(scheduler.fallbacks.values()),
            plan=largest.plan if largest else None,
        )
        return result, account, sum(map(_gain, graphs)) > hooks.operations * _OPERATION
    finally:
        scheduler.close()


def _gain(run: GraphRun) -> int:
    # NumPy's products are about as quick as ours.
    fused = work_of(node for node in run.graph.nodes if node.op.kind is not Kind.MATMUL)
    calls = {id(node.origin) for node in run.graph.nodes if node.op.kind is not Kind.LOAD}
    return run.count * (fused - _TRACED_OPERATION * len(calls) - _GRAPH)


def lines_of(graphs: Iterable[Graph]) -> tuple[Origin, ...]:
    """Return an origin for each line whose work some graphs do."""
    origins = (node.origin for graph in graphs for node in graph.nodes if node.op.kind is not Kind.LOAD)
    return tuple({(origin.file, origin.line): origin for origin in origins if origin.line}.values())
