"""The value of any node of any stage of a model."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from geruntime.capture.jit import JitFunction, model_for
from geruntime.core.errors import GeValueError
from geruntime.core.tensor import Tensor, empty, tensor
from geruntime.graph import table
from geruntime.graph.feeds import coerce_feeds
from geruntime.graph.ir import Graph, Node
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model, compile


def flat_call(model: Model, feeds: Mapping[str, Any]) -> tuple[Model, Mapping[str, Any]]:
    """Return a model whose inputs are all that the call reads, and those. A `jit` function may reach for more."""
    return model_for(model, feeds) if isinstance(model, JitFunction) else (model, feeds)


def frozen(value: Any) -> Any:
    """Return a copy of an input. An array's has the same strides, and so the same plan."""
    if not isinstance(value, np.ndarray) or not value.size:
        return value.copy() if isinstance(value, Tensor) else deepcopy(value)
    low, high = byte_bounds(value)
    # Only the pages that are written take memory.
    copy = np.ndarray(
        value.shape,
        value.dtype,
        empty((high - low,), "uint8").numpy().data,
        value.ctypes.data - low,
        value.strides,
    )
    copy[...] = value
    return copy


def value_of(node: Node, graph: Graph, model: Model | None, feeds: Mapping[str, Any]) -> Tensor:
    """Compute a node of `graph`, which is one of the stages of `model`. No variable changes."""
    if isinstance(node.op, table.Constant):
        return tensor(node.op.value)
    if node.has_results or node not in graph.nodes:
        raise GeValueError(f"{node.name} has no one value; choose a result of its loop, branch or call")
    arrays = coerce_feeds(graph, {name: feeds[name] for name in graph.inputs})
    given = {name: tensor(array) for name, array in zip(graph.inputs, arrays, strict=True)}
    if isinstance(node.op, table.Input):
        return next(given[name] for name, own in graph.inputs.items() if own is node)
    # It runs once, so packing the weights would cost more than it saves.
    side = compile(
        replace(graph, outputs={node.name: node}, updates={}),
        device=definition_of(model).device if model else None,
        session=definition_of(model).session if model else None,
        disable="pack_weights",
    )
    return tensor(side.run(given)[node.name])
