"""Sends models to other processes: the graph or the function travels, and each process compiles it once."""

import functools
import os
import sys
import uuid
from collections.abc import Callable
from types import FunctionType
from typing import Any

from geruntime.compiler.options import Options
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.table import VARIABLE
from geruntime.runtime.model import Model
from geruntime.runtime.recent import Recent
from geruntime.runtime.session import Session
from geruntime.tracing.functions import TracedFunction

# Each task of a pool may bring the model again, and nothing else holds it between two tasks.
MAX_RECEIVED = 4

_received: Recent[bytes, list[Model]] = Recent(MAX_RECEIVED)
_interpreter = uuid.uuid4()


def _this_process() -> tuple[uuid.UUID, int]:
    return _interpreter, os.getpid()  # a fork has the same UUID, and another machine may have the same pid


def reduce_model(model: Model) -> tuple[Callable[..., Model], tuple[Any, ...]]:
    """Return what `Model.__reduce__` does."""
    source = model._source
    if isinstance(source, TracedFunction) and _has_taken_its_name(model):
        source = TracedFunction(model._undecorated, source.dynamic)
    return receive_model, (model._id, _this_process(), source, model._options, model._device, model._session)


def receive_model(
    identity: bytes,
    sender: tuple[uuid.UUID, int],
    source: Graph | GraphFamily,
    options: Options,
    device: str,
    session: Session | None,
) -> Model:
    """Return the model that was pickled. It compiles when first called, so a scheduler that passes it on does not."""
    model = Model(source, options, device, session)
    model._id = identity
    if isinstance(source, TracedFunction):
        functools.update_wrapper(model, source.function, updated=())
    # Variables arrive with their latest values, so a model that uses any is new each time.
    has_variables = isinstance(source, Graph) and any(node.op is VARIABLE for node in source.nodes)
    if sender == _this_process() or has_variables:
        return model
    slot = _received.get(identity, lambda: [model])
    if isinstance(source, TracedFunction) and slot[0]._variable_use != {False}:
        slot[0] = model
    return slot[0]


def _has_taken_its_name(model: Model) -> bool:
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
