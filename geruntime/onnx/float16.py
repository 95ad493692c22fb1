"""Holds a float16 model's values in float32 from one node to the next, as ONNX Runtime does on the CPU.

Converted models rely on it: the squares in a language model's norms are far beyond 65504.
"""

from collections.abc import Collection

from geruntime.core.dtypes import FLOAT16, FLOAT32
from geruntime.graph import table
from geruntime.graph.bodies import body_graph
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Graph, Holder, Node
from geruntime.graph.op import Kind

_EXPLICIT_CASTS = ("Cast", "CastLike", "QuantizeLinear")
_MOVES = (Kind.VIEW, Kind.GATHER, Kind.STORE)


def widen_float16(b: Builder, outputs: Collection[Node]) -> dict[Node, Node]:
    """Build the nodes of `b` again, and return what stands for each. Sources and `outputs` keep their dtypes."""
    old, b.nodes = b.nodes, []
    unrounded: dict[Node, Node] = {}
    rounded: dict[Node, Node] = {}
    for node in old:
        b.origin = node.origin
        unrounded[node] = _widened(b, node, [unrounded[x] for x in node.inputs])
        if node in outputs:
            rounded[node] = b.cast(unrounded[node], node.dtype)
    return unrounded | rounded


def _widened_body(body: Graph) -> Graph:
    b = Builder()
    b.nodes = list(body.nodes)
    new = widen_float16(b, body.results)
    return body_graph(b.nodes, body.inputs.values(), map(new.__getitem__, body.results))


def _widened(b: Builder, node: Node, inputs: list[Node]) -> Node:
    if not inputs:
        b.nodes.append(node)
        return node
    if node.has_results:  # What crosses into a body or a library is rounded, as in ONNX Runtime.
        op = (
            node.op.with_bodies([*map(_widened_body, node.bodies)])
            if isinstance(node.op, Holder)
            else node.op
        )
        return b.add(op, *(b.cast(x, own.dtype) for x, own in zip(inputs, node.inputs, strict=True)))
    if isinstance(node.op, table.Cast):
        is_implied = node.dtype is FLOAT16 and node.origin.op_type not in _EXPLICIT_CASTS
        return b.cast(inputs[0], FLOAT32 if is_implied else node.dtype)
    # Moving elements rounds nothing, so an embedding table is not widened to pick a row of it.
    if node.op.kind in _MOVES and all(
        x.dtype is own.dtype for x, own in zip(inputs, node.inputs, strict=True)
    ):
        return b.add(node.op, *inputs)
    return b.add(node.op, *(b.cast(x, FLOAT32) if x.dtype is FLOAT16 else x for x in inputs))
