"""The value of any node of any stage of a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from geruntime.capture.jit import JitFunction, model_for
from geruntime.core.errors import GeValueError
from geruntime.core.tensor import Tensor, tensor
from geruntime.graph import table
from geruntime.graph.feeds import coerce_feeds
from geruntime.graph.ir import Graph, Node
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model, compile


def flat_call(model: Model, feeds: Mapping[str, Any]) -> tuple[Model, Mapping[str, Any]]:
    """Return a model whose inputs are all that the call reads, and those. A `jit` function may reach for more."""
    return model_for(model, feeds) if isinstance(model, JitFunction) else (model, feeds)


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
