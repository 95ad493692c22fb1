"""Runs a call that is not one graph as a cell is run, with what can be compiled in between."""

from collections.abc import Callable, Iterable
from typing import Any

from geruntime.capture.executing import CompiledGraphs
from geruntime.capture.pending import SMALL_ARRAY, work_of
from geruntime.capture.records import CallRun, CellOptions, GraphRun
from geruntime.capture.running import running
from geruntime.capture.scheduler import Scheduler
from geruntime.capture.variables import Variables
from geruntime.graph.ir import Graph, Origin
from geruntime.graph.op import Kind
from geruntime.tracing.functions import positional_names

# NumPy computes this many elements in about the time that the interpreter takes to pass an operation on.
_ELEMENTS_AN_OPERATION = 2000


def interpret(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    *,
    filename: str,
    options: CellOptions,
    compiled: CompiledGraphs,
) -> tuple[Any, CallRun, bool]:
    """Make a call. Return its result, its account, and whether the graphs were worth the interpreter's time."""
    variables = Variables(dict(zip(positional_names(function), arguments, strict=False)) | keywords)
    for name, value in variables.namespace.items():
        variables.note_read(name, value)
    scheduler = Scheduler(variables, filename, options, compiled)
    try:
        with running(scheduler) as hooks:
            hooks.result = hooks.call(function, *arguments, **keywords)()
        result, hooks.result = hooks.result, None
        graphs = list(scheduler.executions.graphs.values())
        largest = max(graphs, key=lambda run: len(run.graph.nodes), default=None)
        account = CallRun(
            compiled=lines_of(run.graph for run in graphs),
            fallbacks=tuple(scheduler.fallbacks.values()),
            plan=largest.plan if largest else None,
        )
        return result, account, sum(map(_gain, graphs)) > hooks.operations * _ELEMENTS_AN_OPERATION
    finally:
        scheduler.close()


def _gain(run: GraphRun) -> int:
    return run.count * (work_of(run.graph.nodes) - SMALL_ARRAY * len(lines_of([run.graph], by_call=True)))


def lines_of(graphs: Iterable[Graph], *, by_call: bool = False) -> tuple[Origin, ...]:
    """Return an origin for each line whose work some graphs do, or for each of its calls."""
    origins = (node.origin for graph in graphs for node in graph.nodes if node.op.kind is not Kind.LOAD)
    unique = {(x.file, x.line, id(x) if by_call else 0): x for x in origins if x.line}
    return tuple(unique.values())
