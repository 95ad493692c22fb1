"""Runs a cell from start to end."""

import gc
from typing import Any

import numpy as np

from geruntime.capture.holders import replace_within, with_values
from geruntime.capture.instrument import bound, instrumented_cell
from geruntime.capture.interpreter import Interpreter
from geruntime.capture.journal import Journal
from geruntime.capture.operations import ARRAY_TYPES
from geruntime.capture.records import CellOptions, CellRun
from geruntime.capture.scheduler import Scheduler
from geruntime.capture.segment import can_feed
from geruntime.core.errors import GeValueError
from geruntime.core.tensor import tensor
from geruntime.graph.builder import Builder
from geruntime.runtime.introspection import set_example_feeds
from geruntime.runtime.model import compile


def run_cell(
    source: str, namespace: dict[str, Any], *, filename: str, options: CellOptions, flags: int = 0
) -> CellRun:
    """Execute `source` in `namespace`, with its array operations compiled. `flags` are `__future__`'s.

    If it fails, the namespace and all that the cell has read from it are as they were.
    """
    compile(Builder().finish({}), **options.compile)  # a bad option fails before the cell has done anything
    code = instrumented_cell(source, filename, flags)
    journal = Journal(namespace)
    scheduler = Scheduler(journal, filename, options)
    hooks = Interpreter(scheduler)
    try:
        exec(bound(code, hooks), namespace)
        _check_model_name(journal, options.name)
        _drop_unwanted(scheduler, options)
        scheduler.finish()
        named = scheduler.executions.named_model()
        if options.name and named is None:
            raise GeValueError(f"the cell computes no array, so there is no model to call {options.name!r}")
    except BaseException as error:
        journal.roll_back()
        if diagnosis := scheduler.diagnosis_of(error):
            raise diagnosis.with_traceback(error.__traceback__) from None
        raise
    else:
        result = _hand_over(scheduler, hooks) if options.run else None
        if not options.run:
            journal.roll_back()
        if options.name and named:
            model, feeds = named
            namespace[options.name] = model
            # The views look an input up by its name. Only where that fails need the model hold on to arrays.
            if any(namespace.get(name) is not array for name, array in feeds.items()):
                set_example_feeds(model, feeds)
        graphs, fallbacks = list(scheduler.executions.graphs), list(scheduler.fallbacks.values())
        return CellRun(graphs, fallbacks, result)
    finally:
        hooks.result = None
        scheduler.close()


def _check_model_name(journal: Journal, name: str | None) -> None:
    if name in journal.changed_names() or (name and id(journal.namespace.get(name)) in journal.labels):
        raise GeValueError(
            f"the Model would replace the cell's variable {name!r}. Give it another name; to choose the arrays "
            f"that are kept, write -o {name} or -o a,b"
        )


def _drop_unwanted(scheduler: Scheduler, options: CellOptions) -> None:
    if options.outputs is None:
        return
    journal = scheduler.journal
    changed = journal.changed_names()
    for name in options.outputs:
        if name not in changed and name not in scheduler.assigned:
            raise GeValueError(f"-o names {name!r}, which the cell does not assign")
    for name in changed:
        if name not in options.outputs and type(journal.namespace[name]) in ARRAY_TYPES:
            journal.restore_name(name)


def _hand_over(scheduler: Scheduler, hooks: Interpreter) -> Any:
    """Put real values wherever the cell has left deferred ones, and return that of its last expression."""
    journal = scheduler.journal
    if scheduler.alive:
        journal.fill_in_values()
        hooks.result = with_values(hooks.result)
    result = hooks.result
    if scheduler.saw_tensor:
        values = {name: journal.namespace[name] for name in journal.changed_names()}
        tensors = {
            id(value): tensor(value)
            for value in [*values.values(), result]
            if type(value) is np.ndarray and can_feed(value) and id(value) not in journal.labels
        }
        journal.namespace.update({name: tensors.get(id(value), value) for name, value in values.items()})
        result = tensors.get(id(result), result)
    if scheduler.alive:
        # Only a search of the whole heap finds those that went into an object which no variable leads to.
        for holder in gc.get_referrers(*scheduler.alive.values()):
            replace_within(holder)
    return result
