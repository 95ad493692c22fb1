"""The reference engine: runs a graph node by node in NumPy. Generated kernels are tested against it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from geruntime.core.errors import GeError
from geruntime.graph.control import If, Loop
from geruntime.graph.dims import Sizes
from geruntime.graph.feeds import bind_sizes, coerce_feeds, with_bound_sizes
from geruntime.graph.host import HostCall
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.graph.reference_ops import Array, cast, widen

_COMPUTING = {Kind.ELEMENTWISE, Kind.REDUCE, Kind.SCAN, Kind.MATMUL}


def evaluate(node: Node, arguments: Sequence[Array], sizes: Sizes) -> Array:
    """Compute one node from the values of its inputs."""
    if node.op.kind in _COMPUTING:
        arguments = [widen(argument) for argument in arguments]
    return cast(np.asarray(_reference(node, sizes, *arguments)), node.dtype)


@np.errstate(all="ignore")  # as in a kernel
def _reference(node: Node, sizes: Sizes, *arguments: Array, **options: Any) -> Any:
    try:
        return node.op.reference(sizes, *arguments, **options)
    except GeError as error:
        error.args = (f"{node.origin}: {error}",)
        raise


def evaluate_into(node: Node, arguments: Sequence[Array], results: Sequence[Array], sizes: Sizes) -> None:
    """Compute a node's value, or its results, into the memory that they have in a plan."""
    values = evaluate_all(node, arguments, sizes, results[0] if len(results) == 1 else None)
    for result, value in zip(results, values, strict=True):
        if value is not result:
            result[...] = value


def evaluate_all(
    node: Node, arguments: Sequence[Array], sizes: Sizes, out: Array | None = None
) -> list[Array]:
    """Compute the results of a node that has several, or the one value of any other. A host task may use `out`."""
    match node.op:
        case HostCall():
            results: list[Array] = _reference(node, sizes, *arguments, out=out)
            return results
        case If(then, otherwise):
            return _run_body(then if arguments[0] else otherwise, arguments[1:], sizes)
        case Loop(body, count):
            (go, *carried), invariants = arguments[: 1 + count], arguments[1 + count :]
            while go:
                go, *carried = _run_body(body, [*carried, *invariants], sizes)
            return carried
    return [evaluate(node, arguments, sizes)]


def _run_body(body: Graph, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
    values = dict.fromkeys(body.results, np.empty(0))
    values.update((node, value) for node, value in _values(body, arguments, sizes) if node in values)
    return [values[node] for node in body.results]


def each_value(graph: Graph, feeds: Mapping[str, Any]) -> Iterator[tuple[Node, Array]]:
    """Yield every node with its value, in order, holding only the values that are still needed."""
    arrays = coerce_feeds(graph, feeds)
    sizes = bind_sizes(graph, [array.shape for array in arrays])
    return _values(graph, [np.asarray(array) for array in arrays], sizes)


def _values(graph: Graph, arrays: Sequence[Array], sizes: Sizes) -> Iterator[tuple[Node, Array]]:
    values: dict[Node, Any] = dict(zip(graph.inputs.values(), arrays, strict=True))
    readers = Counter(source for node in graph.nodes for source in node.inputs)
    for node in graph.nodes:
        if node not in values:
            arguments = [values[source] for source in node.inputs]
            values[node] = (evaluate_all if node.has_results else evaluate)(node, arguments, sizes)
        if node.op.binds:
            sizes = with_bound_sizes(graph, sizes, node, values[node])
        yield node, np.empty(0, bool) if node.has_results else values[node]
        readers.subtract(node.inputs)
        for finished in {node, *node.inputs}:
            if not readers[finished]:
                del values[finished]


def run_reference(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """Return the graph's outputs by name. Variables are read, never assigned."""
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in each_value(graph, feeds) if node in wanted}
    return {name: np.array(values[node], order="C") for name, node in graph.outputs.items()}
