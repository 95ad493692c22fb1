"""Passes on convolutions that do not depend on a layout."""

from collections import Counter

import numpy as np

from geruntime.compiler.constants import constant_value
from geruntime.graph import composites, table
from geruntime.graph.builder import Builder
from geruntime.graph.convolution import Conv
from geruntime.graph.ir import Graph, Node
from geruntime.graph.reference_ops import Array
from geruntime.graph.rewriting import rewrite


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold the constant scales and shifts of each channel that follow a convolution into its filters and one bias.

    Each weight and the bias take one more rounding for each op folded, so a result moves by at most that many ulps
    of the sum of its terms' magnitudes, and is finite whenever that sum is. Nothing is folded if a weight would
    overflow or fall below the normal range, or the bias overflow.
    """
    readers = Counter(source.name for node in graph.nodes for source in node.inputs)
    readers.update(node.name for node in graph.results)

    def fold(b: Builder, node: Node) -> Node | None:
        if (outer := _channel_step(node)) is None:
            return None
        source, scale, shift = outer
        inner = _channel_step(source)
        conv = inner[0] if inner else source
        if not isinstance(conv.op, Conv) or max(readers[source.name], readers[conv.name]) > 1:
            return None
        if inner:
            scale, shift = inner[1] * scale, inner[2] * scale + shift
        elif (scale == 1).all():
            return None
        bias = shift.astype(node.dtype.numpy).reshape(-1, *[1] * (node.rank - 2))
        scaled = _with_scaled_filters(b, conv, scale) if np.isfinite(bias).all() else None
        return scaled and b.apply("add", scaled, b.constant(bias))

    with np.errstate(all="ignore"):
        return rewrite(graph, fold) if any(isinstance(node.op, Conv) for node in graph.nodes) else graph


def _channel_step(node: Node) -> tuple[Node, Array, Array] | None:
    """Return (x, scale, shift) if `node` is x * scale + shift, with a constant of each for each channel."""
    name = node.op.name
    if name not in ("add", "subtract", "multiply", "divide") or node.rank < 3 or node.dtype.kind != "f":
        return None
    for x, other in (node.inputs, node.inputs[::-1]) if name in ("add", "multiply") else (node.inputs,):
        batch, _, *spatial = (1,) * (node.rank - other.rank) + other.shape
        if (
            x.shape == node.shape
            and {batch, *spatial} == {1}
            and (value := constant_value(other)) is not None
        ):
            value = value.astype(np.float64).ravel()
            if name in ("add", "subtract"):
                return x, np.ones(1), value if name == "add" else -value
            return x, value if name == "multiply" else 1 / value, np.zeros(1)
    return None


def _with_scaled_filters(b: Builder, conv: Node, scale: Array) -> Node | None:
    if (scale == 1).all():
        return conv
    filters = constant_value(conv.inputs[1])
    if filters is None:
        return None
    scaled = (filters * scale.reshape(-1, *[1] * (conv.rank - 1))).astype(filters.dtype)
    has_lost_digits = (np.abs(scaled) < np.finfo(scaled.dtype).smallest_normal) & (filters != 0)
    if not np.isfinite(scaled).all() or has_lost_digits.any():
        return None
    return b.add(conv.op, conv.inputs[0], b.constant(scaled))


def expand_depthwise(b: Builder, node: Node) -> Node | None:
    """Turn a convolution that keeps its channels apart into a weighted pool: it has no matrix product in it."""
    if not isinstance(node.op, Conv) or node.inputs[1].shape[:2] != (node.op.groups, 1):
        return None
    x, filters = node.inputs
    within = range(x.rank, 2 * x.rank - 2)
    weights = b.reshape(filters, (filters.shape[0], *[1] * len(within), *filters.shape[2:]))
    terms = b.apply("multiply", node.op.windows(b, x, filters), weights)
    return composites.drop_axes(b, b.reduce(table.Sum, terms, within), within)
