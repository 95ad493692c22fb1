"""Padding, convolutions and pools."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, convolution, dims, windows
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import bounds
from geruntime.graph.table import Max, Min, Sum
from geruntime.graph.windows import Widths
from geruntime.onnx.rules import OnnxBuilder, Static, lowers

_NOT_SPATIAL = [(0, 0), (0, 0)]
# ONNX's reference counts the overhang of ceil_mode as padding, and ONNX Runtime and PyTorch do not. Undilated
# pools follow PyTorch, which exports them; for dilated ones nothing tells which the author meant.
_DISPUTED = "count_include_pad with a dilated window that ceil_mode lets overhang"
_PADDED_AWAY = "ceil_mode with end padding that holds a whole window"


def _pairs(pads: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """ONNX lists every axis's start, then every axis's end."""
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def _pad_or_crop(
    b: OnnxBuilder, x: Node, widths: Widths, mode: str = "constant", value: Node | None = None
) -> Node:
    def grown(x: Node) -> Node:
        return windows.pad(b, x, [(dims.maximum(p, 0), dims.maximum(q, 0)) for p, q in widths], mode, value)

    # A crop may eat into a constant border at the other end, while the other modes repeat only what is left.
    return _cropped(b, grown(x), widths) if mode == "constant" else grown(_cropped(b, x, widths))


def _cropped(b: OnnxBuilder, x: Node, widths: Widths) -> Node:
    for axis, pair in enumerate(widths):
        front, back = (dims.maximum(-width, 0) for width in pair)
        b.require_at_most(front + back, x.shape[axis], "cannot crop {} from shape {}", front + back, x.shape)
        x = composites.span(b, x, axis, front, x.shape[axis] - front - back)
    return x


@lowers("Pad", static="pads axes")
def _pad(
    b: OnnxBuilder,
    x: Node,
    pads: Static,
    constant: Node | None = None,
    axes: Node | None = None,
    *,
    mode: str,
    value: float = 0.0,
) -> Node:
    chosen = range(x.rank) if axes is None else b.axes(b.ints(axes), x.rank)
    widths = dict(zip(chosen, _pairs(b.dims(pads)), strict=True))
    fill = b.scalar(value, x.dtype) if constant is None else b.reshape(constant, ())
    return _pad_or_crop(b, x, [widths.get(axis, (0, 0)) for axis in range(x.rank)], mode, fill)


@dataclass(frozen=True, slots=True)
class _Window:
    """The attributes that convolutions and pools share, with their defaults filled in."""

    sizes: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]

    @classmethod
    def of(cls, sizes: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]) -> "_Window":
        if min([1, *strides, *dilations]) < 1:
            raise ValueError("strides and dilations must be positive")
        return cls(sizes, strides or [1] * len(sizes), dilations or [1] * len(sizes))

    @classmethod
    def of_filters(
        cls,
        b: OnnxBuilder,
        filters: Node,
        declared: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
    ) -> "_Window":
        sizes = filters.shape[2:]
        for size, wanted in zip(sizes, declared or sizes, strict=True):
            b.require(
                size,
                [wanted],
                "filters of shape {} do not have kernel_shape {}",
                filters.shape,
                tuple(declared),
            )
        return cls.of(sizes, strides, dilations)

    @property
    def reaches(self) -> list[Dim]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.sizes, self.dilations, strict=True)]

    def padding(self, x: Node, auto_pad: str, pads: Sequence[int]) -> Widths:
        """Return the padding of the spatial axes."""
        if not auto_pad.startswith("SAME"):
            return _pairs(pads if pads and auto_pad != "VALID" else [0, 0] * len(self.sizes))
        totals = [
            dims.maximum((length - 1) // stride * stride + reach - length, 0)
            for length, reach, stride in zip(x.shape[2:], self.reaches, self.strides, strict=True)
        ]
        return _shared_out(totals, auto_pad)

    def overhang(self, b: OnnxBuilder, x: Node, widths: Widths, ceil_mode: int) -> Widths:
        """Return the further padding for a last window that starts before the end padding and runs past it.

        Without `ceil_mode` only a first window may do so, by less than a stride.
        """
        extra: list[tuple[Dim, Dim]] = []
        for length, (before, after), reach, stride in zip(
            x.shape[2:], widths, self.reaches, self.strides, strict=True
        ):
            if ceil_mode and isinstance(after, int) and after >= b.fixed(reach):
                b.refuse(_PADDED_AWAY)
            slack = length + before + after - reach
            last = dims.minimum(ceil_div(slack, stride), (length + before - 1) // stride)
            if isinstance(slack, int) and -stride < slack < 0:
                extra.append((0, -slack))
            else:
                extra.append((0, dims.maximum(last * stride - slack, 0) if ceil_mode else 0))
        return extra

    def over(self, b: OnnxBuilder, x: Node, widths: Widths, fill: Node) -> Node:
        """Return the windows of x, padded with `fill`. Where the first overhangs by one stride, there are none."""
        padded = windows.pad(b, x, [*_NOT_SPATIAL, *widths], value=fill)
        along = zip(padded.shape[2:], self.reaches, self.strides, strict=True)
        counts = [_window_count(length - reach, stride) for length, reach, stride in along]
        if 0 in counts:
            return b.broadcast_to(fill, (*x.shape[:2], *counts, *self.sizes))
        return windows.slide_axes(b, padded, 2, self.sizes, self.strides, self.dilations)


def _window_count(slack: Dim, stride: int) -> Dim:
    """Count as ONNX Runtime does, whose division truncates. A formula leaves out a window that does not fit."""
    return ceil_div(slack, stride) + 1 if isinstance(slack, int) and slack < 0 else slack // stride + 1


def _shared_out(totals: Sequence[Dim], auto_pad: str) -> Widths:
    """Split each total between the two ends of its axis. `auto_pad` says which end gets an odd element."""
    halves = [(total // 2, total - total // 2) for total in totals]
    return halves if auto_pad == "SAME_UPPER" else [(more, less) for less, more in halves]


def _added(first: Widths, second: Widths) -> Widths:
    return [(a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True)]


@lowers("Conv")
def _conv(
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
    window = _Window.of_filters(b, filters, kernel_shape, strides, dilations)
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
    """Multiply each element by each tap of the filters, and add the products up where they land."""
    if x.rank < 3 or filters.rank != x.rank:
        b.fail(
            f"expected (N, C, ...) and (C, O / groups, ...) of one rank, got {x.shape} and {filters.shape}"
        )
    (batch, _, *lengths), (channels, per_group, *sizes) = x.shape, filters.shape
    window, rank = _Window.of_filters(b, filters, kernel_shape, strides, dilations), len(sizes)
    b.require(x.shape[1], [channels], "filters of shape {} do not fit {}", filters.shape, x.shape)
    taps = b.reshape(filters, (group, channels // group, per_group * dims.product(sizes)))
    columns = b.reshape(x, (batch, group, channels // group, dims.product(lengths)))
    products = composites.matmul(b, b.transpose(taps, (0, 2, 1)), columns)
    y = b.reshape(products, (batch, group * per_group, *sizes, *lengths))
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True)):
        y = _overlap_add(b, y, 2 + axis, 2 + rank + axis, stride, dilation)
    interleaved = b.transpose(y, (0, 1, *(at for axis in range(2, 2 + rank) for at in (axis + rank, axis))))
    spans = [y.shape[axis] * y.shape[axis + rank] for axis in range(2, 2 + rank)]
    y = b.reshape(interleaved, (*y.shape[:2], *spans))

    along = zip(lengths, window.strides, window.reaches, output_padding or [0] * rank, strict=True)
    whole = [(length - 1) * stride + reach + extra for length, stride, reach, extra in along]
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Sequence[Dim] = output_shape[-rank:] or [
            n * stride for n, stride in zip(lengths, window.strides, strict=True)
        ]
        totals = [full - length for full, length in zip(whole, wanted, strict=True)]
        # An output longer than the windows reach grows at its end.
        crops = _shared_out([dims.maximum(total, 0) for total in totals], auto_pad)
        crops = _added(crops, [(0, dims.minimum(total, 0)) for total in totals])
    else:
        crops = window.padding(x, auto_pad, pads)
    widths = [
        (-front, full - span - back) for (front, back), full, span in zip(crops, whole, spans, strict=True)
    ]
    y = _pad_or_crop(b, y, [*_NOT_SPATIAL, *widths])
    return y if bias is None else b.apply("add", y, b.reshape(bias, (y.shape[1], *[1] * rank)))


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


@lowers("AveragePool", widens=True, limits=f"not {_PADDED_AWAY}, nor {_DISPUTED}")
def _average_pool(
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
    window = _Window.of(kernel_shape, strides, dilations)
    widths = window.padding(x, auto_pad, pads)
    overhang = window.overhang(b, x, widths, ceil_mode)
    within = range(x.rank, 2 * x.rank - 2)

    def sums(values: Node, padding: Widths) -> Node:
        return b.reduce(Sum, window.over(b, values, padding, b.scalar(0, x.dtype)), within)

    counted, uncounted = x.shape[2:], _added(widths, overhang)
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


@lowers("MaxPool", widens=True, limits=f"not {_PADDED_AWAY}")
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
    window = _Window.of(kernel_shape, strides, dilations)
    widths = window.padding(x, auto_pad, pads)
    widths = _added(widths, window.overhang(b, x, widths, ceil_mode))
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
