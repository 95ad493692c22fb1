"""Sends models to other processes: the graph travels, and each process compiles it once."""

import os
from collections.abc import Callable
from typing import Any, Protocol

from geruntime.graph.ir import Graph
from geruntime.graph.table import Variable
from geruntime.runtime.definition import Definition
from geruntime.runtime.recent import Recent

# Each task of a pool may bring the model again, and nothing else holds it between two tasks.
MAX_RECEIVED = 4


class Travelling(Protocol):
    """What pickling needs of a Model."""

    _definition: Definition


_received: Recent[bytes, Travelling] = Recent(MAX_RECEIVED)
_interpreter = os.urandom(16)


def this_process() -> tuple[bytes, int]:
    """Return what tells this process from every other."""
    return _interpreter, os.getpid()  # a fork has the same bytes, and another machine may have the same pid


def reduce_model(model: Travelling) -> tuple[Callable[..., Travelling], tuple[Any, ...]]:
    """Return what `Model.__reduce__` does."""
    return receive_model, (type(model), model._definition, this_process())


def receive_model(
    kind: Callable[[Definition], Travelling], definition: Definition, sender: tuple[bytes, int]
) -> Travelling:
    """Return the model that was pickled. It compiles when first called, so a scheduler that passes it on does not."""
    model, source = kind(definition), definition.source
    # Variables arrive with their latest values, so a model that uses any is new each time.
    has_variables = isinstance(source, Graph) and any(isinstance(node.op, Variable) for node in source.nodes)
    if sender == this_process() or has_variables:
        return model
    return _received.get(definition.id, lambda: model)
