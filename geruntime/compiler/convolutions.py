"""Passes on convolutions that do not depend on a layout."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from geruntime.compiler.constants import constant_value
from geruntime.compiler.schedule import SHORT_WINDOW
from geruntime.graph import composites, table
from geruntime.graph.builder import Builder
from geruntime.graph.convolution import Conv
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Graph, Node
from geruntime.graph.reference_ops import Array
from geruntime.graph.rewriting import Rewriter, rewrite

# A product computes 16 output channels for each group, however few of them there are.
MAX_POOLED_OUTPUTS = 4


class _Chain(NamedTuple):
    """`steps` ops that give conv * scale + shift, with a constant of each for each channel."""

    conv: Node
    scale: Array
    shift: Array
    steps: int


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold the constant scales and shifts of each channel that follow a convolution into its filters and one bias.

    Each weight and the bias take one more rounding, so a result moves by about an ulp of the sum of its terms'
    magnitudes. No weight grows, so nothing overflows that did not: what a scale has above 1 stays behind the bias, as
    a power of two. Nothing is folded if a weight would fall below the normal range.
    """
    if not any(isinstance(node.op, Conv) for node in graph.nodes):
        return graph
    with np.errstate(all="ignore"):
        chains = _longest_chains(graph)
        return rewrite(
            graph, lambda b, node: _folded(b, chains[b.original]) if b.original in chains else None
        )


def _longest_chains(graph: Graph) -> dict[Node, _Chain]:
    """Return, by its last node, each chain whose earlier values nobody else reads."""
    readers = Counter([*graph.results, *(source for node in graph.nodes for source in node.inputs)])
    chains: dict[Node, _Chain] = {}
    for node in graph.nodes:
        if isinstance(node.op, Conv):
            chains[node] = _Chain(node, np.ones(1), np.zeros(1), 0)
        elif (step := _channel_step(node)) and step[0] in chains and readers[step[0]] == 1:
            before, scale, shift = chains.pop(step[0]), *step[1:]
            chains[node] = _Chain(
                before.conv, before.scale * scale, before.shift * scale + shift, before.steps + 1
            )
    return chains


def _folded(b: Rewriter, chain: _Chain) -> Node | None:
    conv = b.current.get(chain.conv)
    if conv is None:  # the chain is the convolution alone
        return None
    gain = np.exp2(np.ceil(np.log2(np.maximum(np.abs(chain.scale), 1))))
    bias, gain_left = (
        x.astype(conv.dtype.numpy).reshape(-1, *[1] * (conv.rank - 2)) for x in (chain.shift / gain, gain)
    )
    steps = [("add", bias)] * bool(bias.any()) + [("multiply", gain_left)] * bool((gain > 1).any())
    if len(steps) >= chain.steps or not (np.isfinite(bias).all() and np.isfinite(gain_left).all()):
        return None
    result = _with_scaled_filters(b, conv, chain.scale / gain)
    for name, operand in steps:
        result = result and b.apply(name, result, b.constant(operand))
    return result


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
    """Turn a convolution into a weighted pool, if its groups are so small that it has hardly a matrix product in it."""
    if not isinstance(node.op, Conv):
        return None
    x, filters = node.inputs
    groups, (outputs, channels, *sizes) = node.op.groups, filters.shape
    if (outputs, channels) == (groups, 1):  # Its channels stay one axis, so that they can be in blocks.
        x, filters = b.cast(x, node.dtype), b.cast(filters, node.dtype)  # bytes are summed in int32
        weights = b.reshape(filters, (groups, *[1] * len(sizes), *sizes))
        return _weighted_sum(b, node.op.windows(b, x, filters), weights, len(sizes))
    if node.op.strides[-1] > 1 or not _has_small_groups(filters, groups):
        return None
    grouped = b.reshape(x, (x.shape[0], groups, 1, channels, *x.shape[2:]))
    seen = node.op.windows(b, grouped, filters, 4)
    # From (N, G, 1, C, *places, *taps) to (N, G, 1, *places, C, *taps).
    taps = 4 + len(sizes)
    seen = b.transpose(seen, (0, 1, 2, *range(4, taps), 3, *range(taps, seen.rank)))
    weights = b.reshape(filters, (groups, outputs // groups, *[1] * len(sizes), channels, *sizes))
    return b.reshape(_weighted_sum(b, seen, weights, 1 + len(sizes)), node.shape)


def _has_small_groups(filters: Node, groups: int) -> bool:
    if groups == 1 or filters.dtype.kind != "f" or not filters.is_static:
        return False
    outputs, *window = NO_SIZES.shape(filters.shape)
    return 0 < outputs <= groups * MAX_POOLED_OUTPUTS and 0 < math.prod(window) <= SHORT_WINDOW


def _weighted_sum(b: Builder, windows: Node, weights: Node, rank: int) -> Node:
    """Sum the products over the last `rank` axes."""
    within = range(windows.rank - rank, windows.rank)
    return composites.drop_axes(b, b.reduce(table.Sum, b.apply("multiply", windows, weights), within), within)
