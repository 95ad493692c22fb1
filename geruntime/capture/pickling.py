"""Sends a `jit` function to other processes. The function travels, and each process compiles its graphs once."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

from geruntime.capture.models import Models
from geruntime.runtime.definition import Definition, PythonFunction
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.pickling import MAX_RECEIVED, this_process
from geruntime.runtime.recent import Recent

_received: Recent[bytes, Models] = Recent(MAX_RECEIVED)


def reduce_function(model: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Return what its `__reduce__` does."""
    definition = definition_of(model)
    if isinstance(definition.source, PythonFunction) and _has_taken_its_name(model):
        definition = replace(definition, source=replace(definition.source, function=model._undecorated))
    return receive_function, (type(model), definition, this_process())


def receive_function(
    kind: Callable[[Definition, Models], Any], definition: Definition, sender: object
) -> Any:
    """Return the function that was pickled, with the state that came with it, and the graphs from the last time."""
    is_kept = sender != this_process() and definition.session is None
    models = _received.get(definition.id, lambda: Models(definition)) if is_kept else Models(definition)
    return kind(definition, models)


def _has_taken_its_name(model: Any) -> bool:
    """Tell whether `@jit` put the model where pickle would look for its function."""
    found: Any = sys.modules.get(model.__module__)
    for name in getattr(model, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is model and isinstance(getattr(model, "__wrapped__", None), FunctionType)


def undecorated(function: FunctionType) -> FunctionType:
    """Return a copy of a decorated function, named so that pickle finds it behind the model that has its name."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__dict__", "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    copy.__qualname__ = f"{function.__qualname__}._undecorated"
    return copy
