"""Runs a notebook cell, and does what the options of `%%npu` ask."""

import ast
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from geruntime.capture.deferred import pending
from geruntime.capture.executing import CompiledGraphs
from geruntime.capture.instrument import bound, instrumented_cell, names_in
from geruntime.capture.operations import ARRAY_TYPES
from geruntime.capture.recording.cells import record_cell
from geruntime.capture.records import CellOptions, CellRun, GraphRun
from geruntime.capture.running import running
from geruntime.capture.scheduler import Scheduler
from geruntime.capture.variables import Variables
from geruntime.core.errors import GeValueError
from geruntime.graph.builder import Builder
from geruntime.runtime.introspection import definition_of, note_call
from geruntime.runtime.model import Model, compile


def run_cell(
    source: str, namespace: dict[str, Any], *, filename: str, options: CellOptions, flags: int = 0
) -> CellRun:
    """Execute `source` in `namespace`, with its array operations compiled. `flags` are `__future__`'s."""
    compile_graph = partial(compile, device=options.device, precision=options.precision)
    # A bad option fails before the cell has done anything.
    options = replace(options, device=definition_of(compile_graph(Builder().finish({}))).device)
    code = instrumented_cell(source, filename, flags)
    cell = ast.parse(source, filename)
    _check_names(cell, namespace, options)
    if not options.run:
        graph, feeds = record_cell(cell, namespace, filename, flags, options)
        start = perf_counter()
        record = GraphRun(graph, model := compile_graph(graph), feeds)
        model.plan(feeds)
        record.compile_seconds = perf_counter() - start
        _name(model, feeds, namespace, options.name)
        return CellRun([record], [], None)

    scheduler = Scheduler(Variables(namespace), filename, options, CompiledGraphs(compile_graph))
    # Only these options may leave a name without its new value.
    names = names_in([cell], ast.Store) if options.outputs or options.strict else ()
    before = {name: namespace[name] for name in names if name in namespace}
    try:
        with running(scheduler) as hooks:
            exec(bound(code, hooks), namespace)
            for name in scheduler.variables.changed_names() if options.outputs else ():
                if name not in (options.outputs or ()) and type(namespace[name]) in ARRAY_TYPES:
                    _unbind(name, namespace, before)
        if options.name and scheduler.model:
            graph = scheduler.model.finish(options.name, options.outputs, hooks.result, cell)
            _name(compile_graph(graph), scheduler.model.feeds, namespace, options.name)
        result, hooks.result = hooks.result, None
        return CellRun(list(scheduler.executions.graphs.values()), list(scheduler.fallbacks.values()), result)
    except BaseException:
        for name in [name for name, value in namespace.items() if pending(value) is not None]:
            _unbind(name, namespace, before)
        raise
    finally:
        scheduler.close()


def _check_names(cell: ast.Module, namespace: dict[str, Any], options: CellOptions) -> None:
    name = options.name
    if name and (name in names_in([cell]) or not isinstance(namespace.get(name), Model | None)):
        raise GeValueError(
            f"the Model would replace the variable {name!r}. Give it another name; to choose the arrays that are "
            f"kept, write -o {name} or -o a,b"
        )
    assigned = names_in([cell], ast.Store)
    for output in options.outputs or ():
        if output not in assigned:
            raise GeValueError(f"-o names {output!r}, which the cell does not assign")


def _unbind(name: str, namespace: dict[str, Any], before: dict[str, Any]) -> None:
    """Let `name` mean what it meant before the cell, or nothing."""
    if name in before:
        namespace[name] = before[name]
    else:
        del namespace[name]


def _name(model: Model, feeds: dict[str, Any], namespace: dict[str, Any], name: str | None) -> None:
    if name:
        namespace[name] = model
        note_call(model, feeds, keep=(x for label, x in feeds.items() if namespace.get(label) is not x))
