"""Runs a notebook cell, and does what the options of `%%npu` ask."""

import ast
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from geruntime.capture.deferred import pending
from geruntime.capture.executing import CompiledGraphs
from geruntime.capture.instrument import HOOKS, instrumented_cell, names_in
from geruntime.capture.loops.comprehensions import is_hidden
from geruntime.capture.loops.hooks import Loops
from geruntime.capture.models import Models
from geruntime.capture.operations import ARRAY_TYPES
from geruntime.capture.recording.cells import record_cell
from geruntime.capture.records import CellOptions, CellRun, GraphRun
from geruntime.capture.running import running
from geruntime.capture.scheduler import Scheduler
from geruntime.capture.variables import Variables
from geruntime.core.errors import GeValueError
from geruntime.graph.ir import Graph
from geruntime.runtime.introspection import note_call
from geruntime.runtime.model import Model, compile, define
from geruntime.runtime.recent import Recent

# So many cells are kept compiled for their next run.
MAX_CELLS = 16
# A loop is compiled if Python would take this long over it.
WORTH_SECONDS = 0.003


class KnownCell:
    """What one run of a cell leaves for the next. It holds none of the notebook's arrays."""

    def __init__(self, source: str, filename: str, options: CellOptions, flags: int) -> None:
        definition = define(Graph((), {}, {}), device=options.device, precision=options.precision)
        self.options = replace(options, device=definition.device)
        self.rewritten = instrumented_cell(
            source, filename, flags, is_one_graph=bool(options.name) or options.strict
        )
        self.syntax = ast.parse(source, filename)
        self.hidden = [
            name
            for loop in self.rewritten.sources.values()
            for name in loop.read | loop.assigned
            if is_hidden(name)
        ]
        self.models = Models(definition)
        self.loops = Loops(self.models.model_of, 0 if self.options.needs_graphs else WORTH_SECONDS)


def run_cell(
    source: str,
    namespace: dict[str, Any],
    *,
    filename: str,
    options: CellOptions,
    flags: int = 0,
    earlier: Recent[Hashable, KnownCell] | None = None,
) -> CellRun:
    """Execute `source` in `namespace`, with its array operations compiled. `flags` are `__future__`'s."""
    # A bad option fails before the cell has done anything.
    make = partial(KnownCell, source, filename, options, flags)
    known = earlier.get((source, options, flags), make) if earlier else make()
    cell, options, loops = known.syntax, known.options, known.loops
    compile_graph = partial(compile, device=options.device, precision=options.precision)
    _check_names(cell, namespace, options)
    if not options.run:
        graph, feeds = record_cell(cell, namespace, filename, flags, options)
        start = perf_counter()
        record = GraphRun(graph, model := compile_graph(graph), feeds)
        model.plan(feeds)
        record.compile_seconds = perf_counter() - start
        _name(model, feeds, namespace, options.name)
        return CellRun([record], [], None)

    scheduler = Scheduler(Variables(namespace), filename, options, CompiledGraphs(known.models.recorded))
    looped = loops.begin_account()
    # Only these options may leave a name without its new value.
    names = names_in([cell], ast.Store) if options.outputs or options.strict else ()
    before = {name: namespace[name] for name in names if name in namespace}
    try:
        with running(scheduler, loops) as hooks:
            exec(loops.bound(known.rewritten, filename, {HOOKS: hooks}), namespace)
            changed = scheduler.variables.changed_names() if options.outputs else ()
            kept = options.outputs or ()
            unset = tuple(x for x in changed if x not in kept and type(namespace[x]) in ARRAY_TYPES)
            for name in unset:
                _unbind(name, namespace, before)
        if options.name and scheduler.model:
            graph = scheduler.model.finish(options.name, options.outputs, hooks.result, cell)
            start = perf_counter()
            _name(compile_graph(graph), scheduler.model.feeds, namespace, options.name)
            if last := next(reversed(scheduler.executions.graphs.values()), None):
                last.compile_seconds += perf_counter() - start
        result, hooks.result = hooks.result, None
        graphs = [*scheduler.executions.graphs.values(), *looped.values()]
        return CellRun(graphs, list(scheduler.fallbacks.values()), result, loops.account(), unset)
    except BaseException:
        for name in [name for name, value in namespace.items() if pending(value) is not None]:
            _unbind(name, namespace, before)
        raise
    finally:
        scheduler.close()
        for name in known.hidden:
            namespace.pop(name, None)
        loops.end_account()
        known.models.release_arenas()


def _check_names(cell: ast.Module, namespace: dict[str, Any], options: CellOptions) -> None:
    name = options.name
    if name and (name in names_in([cell]) or not isinstance(namespace.get(name), Model | None)):
        raise GeValueError(
            f"the Model would replace the variable {name!r}. Give it another name; to choose the arrays that are "
            f"kept, write -o {name} or -o a,b"
        )
    for output in options.outputs or ():
        if output not in names_in([cell], ast.Store):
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
