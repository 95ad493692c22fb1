"""Sends models to other processes: the graph or the function travels, and each process compiles it once."""

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any, Protocol

from geruntime.graph.ir import Graph
from geruntime.graph.table import Variable
from geruntime.runtime.definition import Definition
from geruntime.runtime.recent import Recent
from geruntime.tracing.functions import TracedFunction

# Each task of a pool may bring the model again, and nothing else holds it between two tasks.
MAX_RECEIVED = 4


class Travelling(Protocol):
    """What pickling needs of a Model."""

    _definition: Definition
    _variable_use: set[bool]

    @property
    def _undecorated(self) -> Any: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...


_received: Recent[bytes, list[Travelling]] = Recent(MAX_RECEIVED)
_interpreter = os.urandom(16)


def _this_process() -> tuple[bytes, int]:
    return _interpreter, os.getpid()  # a fork has the same bytes, and another machine may have the same pid


def reduce_model(model: Travelling) -> tuple[Callable[..., Travelling], tuple[Any, ...]]:
    """Return what `Model.__reduce__` does."""
    definition = model._definition
    if isinstance(definition.source, TracedFunction) and _has_taken_its_name(model):
        definition = replace(definition, source=TracedFunction(model._undecorated, definition.source.dynamic))
    return receive_model, (type(model), definition, _this_process())


def receive_model(
    kind: Callable[[Definition], Travelling], definition: Definition, sender: tuple[bytes, int]
) -> Travelling:
    """Return the model that was pickled. It compiles when first called, so a scheduler that passes it on does not."""
    model, source = kind(definition), definition.source
    if isinstance(source, TracedFunction):
        functools.update_wrapper(model, source.function, updated=())
    # Variables arrive with their latest values, so a model that uses any is new each time.
    has_variables = isinstance(source, Graph) and any(isinstance(node.op, Variable) for node in source.nodes)
    if sender == _this_process() or has_variables:
        return model
    slot = _received.get(definition.id, lambda: [model])
    if isinstance(source, TracedFunction) and slot[0]._variable_use != {False}:
        slot[0] = model
    return slot[0]


def _has_taken_its_name(model: Travelling) -> bool:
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
