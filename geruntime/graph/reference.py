"""The reference engine: runs a graph node by node in NumPy. Generated kernels are tested against it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from geruntime.core.errors import GeIndexError
from geruntime.graph.dims import Expr, Sizes
from geruntime.graph.feeds import bind_sizes, coerce_feeds
from geruntime.graph.ir import Graph, Node
from geruntime.graph.reference_ops import Array, cast, widen
from geruntime.graph.table import INPUT, VARIABLE, Kind

_COMPUTING = {Kind.ELEMENTWISE, Kind.REDUCE, Kind.SCAN, Kind.MATMUL}


def evaluate(node: Node, arguments: Sequence[Array], sizes: Sizes) -> Array:
    """Compute one node from the values of its inputs."""
    assert node.op.reference is not None
    if node.op.kind in _COMPUTING:
        arguments = [widen(argument) for argument in arguments]
    keywords = {key: _concrete(value, sizes) for key, value in node.attributes.items()}
    if node.op.kind is not Kind.ELEMENTWISE:
        keywords["shape"] = sizes.shape(node.shape)
    try:
        with np.errstate(all="ignore"):
            return cast(np.asarray(node.op.reference(*arguments, **keywords)), node.dtype)
    except GeIndexError as error:
        raise GeIndexError(f"{node.origin}: {error}") from None


def _concrete(attribute: Any, sizes: Sizes) -> Any:
    if isinstance(attribute, tuple):
        return tuple(_concrete(item, sizes) for item in attribute)
    return sizes(attribute) if isinstance(attribute, Expr) else attribute


def each_value(graph: Graph, feeds: Mapping[str, Any]) -> Iterator[tuple[Node, Array]]:
    """Yield every node with its value, in order, holding only the values that are still needed."""
    arrays = coerce_feeds(graph, feeds)
    sizes = bind_sizes(graph, [array.shape for array in arrays])
    values = {node: np.asarray(array) for node, array in zip(graph.inputs.values(), arrays, strict=True)}
    readers = Counter(source for node in graph.nodes for source in node.inputs)
    for node in graph.nodes:
        if node.op is VARIABLE:
            values[node] = np.asarray(node.attributes["variable"].value)
        elif node.op is not INPUT:
            values[node] = evaluate(node, [values[source] for source in node.inputs], sizes)
        yield node, values[node]
        readers.subtract(node.inputs)
        for finished in {node, *node.inputs}:
            if not readers[finished]:
                del values[finished]


def run_reference(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """Return the graph's outputs by name. Variables are read, never assigned."""
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in each_value(graph, feeds) if node in wanted}
    return {name: np.array(values[node], order="C") for name, node in graph.outputs.items()}
