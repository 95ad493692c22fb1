"""The reference engine: runs a graph node by node in NumPy. Generated kernels are tested against it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from geruntime.core.errors import GeError
from geruntime.graph.dims import Sizes
from geruntime.graph.feeds import bind_sizes, coerce_feeds
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.graph.reference_ops import Array, cast, widen

_COMPUTING = {Kind.ELEMENTWISE, Kind.REDUCE, Kind.SCAN, Kind.MATMUL}


def evaluate(node: Node, arguments: Sequence[Array], sizes: Sizes) -> Array:
    """Compute one node from the values of its inputs."""
    if node.op.kind in _COMPUTING:
        arguments = [widen(argument) for argument in arguments]
    try:
        with np.errstate(all="ignore"):
            return cast(np.asarray(node.op.reference(sizes, *arguments)), node.dtype)
    except GeError as error:
        raise type(error)(f"{node.origin}: {error}") from None


def each_value(graph: Graph, feeds: Mapping[str, Any]) -> Iterator[tuple[Node, Array]]:
    """Yield every node with its value, in order, holding only the values that are still needed."""
    arrays = coerce_feeds(graph, feeds)
    sizes = bind_sizes(graph, [array.shape for array in arrays])
    values = {node: np.asarray(array) for node, array in zip(graph.inputs.values(), arrays, strict=True)}
    readers = Counter(source for node in graph.nodes for source in node.inputs)
    for node in graph.nodes:
        if node not in values:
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
