"""Convolutions, and transposed ones."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from geruntime.core.integers import ceil_div
from geruntime.graph import composites, convolution, dims
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import cast
from geruntime.graph.table import Cast, Constant
from geruntime.graph.transposed_convolution import conv_by_phases
from geruntime.graph.windows import Widths
from geruntime.onnx.ops.windows import NOT_SPATIAL, SlidingWindow, added, pad_or_crop, shared_out
from geruntime.onnx.rules import OnnxBuilder, lowers

# A transposed convolution takes a kernel for each phase, whose vectors run along the output channels of a group.
_MOST_PHASES, _FEWEST_PHASE_OUTPUTS = 16, 8


@lowers("Conv")
def convolve(
    b: OnnxBuilder,
    x: Node,
    filters: Node,
    bias: Node | None = None,
    *,
    auto_pad: str,
    dilations: Sequence[int] = (),
    group: int,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    """Return the convolution that ONNX's attributes describe."""
    window = SlidingWindow.of_filters(b, filters, kernel_shape, strides, dilations)
    widths = window.padding(x, auto_pad, pads)
    return convolution.conv(
        b, x, filters, bias, widths=widths, strides=window.strides, dilations=window.dilations, groups=group
    )


@lowers("ConvTranspose", widens=True)
def _conv_transpose(
    b: OnnxBuilder,
    x: Node,
    filters: Node,
    bias: Node | None = None,
    *,
    auto_pad: str,
    dilations: Sequence[int] = (),
    group: int,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    if x.rank < 3 or filters.rank != x.rank:
        b.fail(
            f"expected (N, C, ...) and (C, O / groups, ...) of one rank, got {x.shape} and {filters.shape}"
        )
    b.require(x.shape[1], [filters.shape[0]], "filters of shape {} do not fit {}", filters.shape, x.shape)
    window, lengths = SlidingWindow.of_filters(b, filters, kernel_shape, strides, dilations), x.shape[2:]
    extras = output_padding or [0] * len(lengths)
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Sequence[Dim] = output_shape[-len(lengths) :] or [
            n * stride for n, stride in zip(lengths, window.strides, strict=True)
        ]
        along = zip(_reached(x, window), extras, wanted, strict=True)
        totals = [reached + extra - length for reached, extra, length in along]
        # An output longer than the windows reach grows at its end.
        crops = shared_out([dims.maximum(total, 0) for total in totals], auto_pad)
        crops = added(crops, [(0, dims.minimum(total, 0)) for total in totals])
    else:
        crops = window.padding(x, auto_pad, pads)
    widths = [(-front, extra - back) for (front, back), extra in zip(crops, extras, strict=True)]
    starts = [front for front, _ in crops if isinstance(front, int)]
    if len(starts) == len(crops) and _may_gather(filters, window, group):
        kept = [reached + sum(pair) for reached, pair in zip(_reached(x, window), widths, strict=True)]
        for length in kept:
            b.require_at_most(0, length, "the padding leaves {} elements of the result", length)
        steps = {"strides": window.strides, "dilations": window.dilations}
        y = conv_by_phases(b, x, filters, starts=starts, lengths=kept, groups=group, **steps)
    else:
        y = _scattered(b, x, filters, window, group, widths)
    return y if bias is None else b.apply("add", y, b.reshape(bias, (y.shape[1], *[1] * len(lengths))))


def _reached(x: Node, window: SlidingWindow) -> list[Dim]:
    """Return how far the windows of a transposed convolution reach along each axis."""
    along = zip(x.shape[2:], window.strides, window.reaches, strict=True)
    return [(length - 1) * stride + reach for length, stride, reach in along]


def _may_gather(filters: Node, window: SlidingWindow, group: int) -> bool:
    """Tell whether a convolution for each phase is the quicker way, and as right: its padding must meet no infinity."""
    stored = filters.inputs[0] if isinstance(filters.op, Cast) else filters
    if not isinstance(stored.op, Constant) or not stored.op.value.size:
        return False
    phases, is_depthwise = math.prod(window.strides), filters.shape[:2] == (group, 1)
    has_outputs = is_depthwise or stored.op.value.shape[1] >= _FEWEST_PHASE_OUTPUTS
    is_quicker = phases == 1 or (has_outputs and phases <= _MOST_PHASES)
    return is_quicker and bool(np.isfinite(cast(stored.op.value, filters.dtype)).all())


def _scattered(
    b: OnnxBuilder, x: Node, filters: Node, window: SlidingWindow, group: int, widths: Widths
) -> Node:
    """Multiply each element by each tap of the filters, and add the products up where they land."""
    (batch, _, *lengths), (channels, per_group, *sizes), rank = x.shape, filters.shape, len(widths)
    taps = b.reshape(filters, (group, channels // group, per_group * dims.product(sizes)))
    columns = b.reshape(x, (batch, group, channels // group, dims.product(lengths)))
    products = composites.matmul(b, b.transpose(taps, (0, 2, 1)), columns)
    y = b.reshape(products, (batch, group * per_group, *sizes, *lengths))
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True)):
        y = _overlap_add(b, y, 2 + axis, 2 + rank + axis, stride, dilation)
    interleaved = b.transpose(y, (0, 1, *(at for axis in range(2, 2 + rank) for at in (axis + rank, axis))))
    spans = [y.shape[axis] * y.shape[axis + rank] for axis in range(2, 2 + rank)]
    y = b.reshape(interleaved, (*y.shape[:2], *spans))
    rests = [(0, reached - span) for reached, span in zip(_reached(x, window), spans, strict=True)]
    return pad_or_crop(b, y, [*NOT_SPATIAL, *added(widths, rests)])


def _overlap_add(b: OnnxBuilder, x: Node, taps: int, places: int, stride: int, dilation: int) -> Node:
    """Add x[tap, place] to the position place * stride + tap * dilation, along two of its axes.

    In the result those axes hold the remainder and the quotient of a position by the stride.
    """
    count = b.fixed(x.shape[taps])
    shape, starts, steps = list(x.shape), [0] * x.rank, [1] * x.rank
    shape[taps], shape[places] = stride, x.shape[places] + (count - 1) * dilation // stride
    steps[taps] = dilation
    zeros, layers, first = composites.full(b, shape, 0, x.dtype), [], 0
    while first < count:  # The taps that share a quotient do not overlap, and are placed together.
        starts[places], starts[taps] = divmod(first * dilation, stride)
        together = min(ceil_div(stride - starts[taps], dilation), count - first)
        part = composites.span(b, x, taps, first, together)
        layers.append(b.update_slice(zeros, part, tuple(starts), tuple(steps)))
        first += together
    return functools.reduce(functools.partial(b.apply, "add"), layers)
