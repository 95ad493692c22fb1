"""Average and max pools."""

from collections.abc import Sequence

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import bounds
from geruntime.graph.table import Max, Min, Sum
from geruntime.graph.windows import Widths
from geruntime.onnx.ops.windows import PADDED_AWAY, SlidingWindow, added
from geruntime.onnx.rules import OnnxBuilder, lowers

# ONNX's reference counts the overhang of ceil_mode as padding, and ONNX Runtime and PyTorch do not. Undilated
# pools follow PyTorch, which exports them; for dilated ones nothing tells which the author meant.
_DISPUTED = "count_include_pad with a dilated window that ceil_mode lets overhang"


@lowers("AveragePool", widens=True, limits=f"not {PADDED_AWAY}, nor {_DISPUTED}")
def average_pool(
    b: OnnxBuilder,
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str,
    ceil_mode: int = 0,
    count_include_pad: int,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    """Return the mean of each window."""
    window = SlidingWindow.of(kernel_shape, strides, dilations)
    widths = window.padding(x, auto_pad, pads)
    overhang = window.overhang(b, x, widths, ceil_mode)
    within = range(x.rank, 2 * x.rank - 2)

    def sums(values: Node, padding: Widths) -> Node:
        return b.reduce(Sum, window.over(b, values, padding, b.scalar(0, x.dtype)), within)

    counted, uncounted = x.shape[2:], added(widths, overhang)
    totals = sums(x, uncounted)
    if count_include_pad and b.opset < 19 and not ceil_mode:  # ONNX Runtime then counts an overhang too
        uncounted = []
    elif count_include_pad:
        if any(gap > 1 and pair != (0, 0) for gap, pair in zip(window.dilations, overhang, strict=True)):
            b.refuse(_DISPUTED)
        counted, uncounted = tuple(n + sum(pair) for n, pair in zip(counted, widths, strict=True)), overhang
    counts: Node | Dim = dims.product(kernel_shape)
    if any(pair != (0, 0) for pair in uncounted):
        counts = sums(composites.full(b, (1, 1, *counted), 1, x.dtype), uncounted)
    return composites.drop_axes(b, b.apply("divide", totals, counts), within)


@lowers("MaxPool", widens=True, limits=f"not {PADDED_AWAY}")
def _max_pool(
    b: OnnxBuilder,
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
) -> list[Node]:
    window = SlidingWindow.of(kernel_shape, strides, dilations)
    widths = window.padding(x, auto_pad, pads)
    widths = added(widths, window.overhang(b, x, widths, ceil_mode))
    within = range(x.rank, 2 * x.rank - 2)
    candidates = window.over(b, x, widths, b.scalar(bounds(x.dtype.numpy)[0], x.dtype))
    results = [b.reduce(Max, candidates, within)]
    if b.output_count > 1:
        count, nowhere = dims.product(x.shape), b.scalar(np.iinfo(np.int64).max, INT64)
        places = window.over(b, b.reshape(b.iota(count), x.shape), widths, nowhere)
        is_peak = b.apply("equal", candidates, results[0])
        if x.dtype.kind == "f":
            is_peak = b.apply("bitwise_or", is_peak, b.apply("isnan", candidates))
        first = b.reduce(Min, b.where(is_peak, places, nowhere), within)
        if storage_order:
            flipped = b.reshape(b.iota(count), (*x.shape[:2], *x.shape[:1:-1]))
            column_major = b.transpose(flipped, (0, 1, *range(x.rank - 1, 1, -1)))
            first = composites.take(b, composites.flattened(b, column_major), first, 0)
        results.append(first)
    return [composites.drop_axes(b, result, within) for result in results]
