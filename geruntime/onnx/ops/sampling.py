"""Ops that read an image between its pixels."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from geruntime.core.dtypes import BOOL, INT64
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.table import Max, Sum
from geruntime.onnx.ops.control import moved
from geruntime.onnx.ops.resize import kernel_weights
from geruntime.onnx.ops.windows import SlidingWindow
from geruntime.onnx.rules import OnnxBuilder, lowers

_MODES = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
# Coordinates are held to this, so that a NaN or an infinity is a pixel far outside.
_FARTHEST = 2**40


@dataclass(frozen=True, slots=True)
class _Taps:
    """The pixels along one axis that make each sample. They lie along a last axis, and may be outside the image."""

    places: Node
    weights: Node


def _part(b: OnnxBuilder, x: Node, axis: int, at: int) -> Node:
    return composites.drop_axes(b, composites.span(b, x, b.axis(axis, x.rank), at, 1), [axis])


def _clamped(b: OnnxBuilder, x: Node, low: Dim, high: Dim) -> Node:
    return b.apply("minimum", b.apply("maximum", x, low), high)


def _taps(b: OnnxBuilder, coordinates: Node, radius: int = 1) -> _Taps:
    at = composites.insert_axes(b, coordinates, [-1])
    if radius:
        offsets = b.apply("add", b.cast(b.iota(2 * radius), at.dtype), 1 - radius)
        places = b.apply("add", b.apply("floor", at), offsets)
        distance = b.apply("absolute", b.apply("subtract", places, at))
        weights = kernel_weights(b, distance, "linear" if radius == 1 else "cubic", -0.75)
    else:
        places, weights = b.apply("rint", at), composites.full(b, at.shape, 1, at.dtype)
    return _Taps(b.cast(b.apply("fmin", b.apply("fmax", places, -_FARTHEST), _FARTHEST), INT64), weights)


def _terms(b: OnnxBuilder, x: Node, images: Node, along: Sequence[_Taps]) -> Node:
    """Return each weighted pixel of each sample, as (*samples, taps, channels). Those outside the image are 0."""
    rank, zero = len(along), b.scalar(0, x.dtype)
    rows, is_inside, weights = (
        composites.insert_axes(b, images, range(-rank, 0)),
        b.scalar(True, BOOL),
        b.scalar(1, x.dtype),
    )
    for axis, (taps, size) in enumerate(zip(along, x.shape[2:], strict=True)):
        others = [other - rank for other in range(rank) if other != axis]
        places, own = (composites.insert_axes(b, part, others) for part in (taps.places, taps.weights))
        nearest = _clamped(b, places, 0, size - 1)
        rows = b.apply("add", b.apply("multiply", rows, size), nearest)
        is_inside = b.apply("bitwise_and", is_inside, b.apply("equal", places, nearest))
        weights = b.apply("multiply", weights, own)
    shape = (*rows.shape[:-rank], dims.product(rows.shape[-rank:]))
    # With the channels last, a tap is one contiguous read.
    pixels = b.reshape(moved(b, x, 1, -1), (x.shape[0] * dims.product(x.shape[2:]), x.shape[1]))
    picked = composites.take(b, pixels, b.reshape(rows, shape), 0)
    is_inside, weights = (
        b.reshape(b.broadcast_to(part, rows.shape), (*shape, 1)) for part in (is_inside, weights)
    )
    return b.where(is_inside, b.apply("multiply", picked, weights), zero)


def _summed(b: OnnxBuilder, x: Node, *axes: int) -> Node:
    return composites.drop_axes(b, b.reduce(Sum, x, axes), axes)


def _folded_in(b: OnnxBuilder, places: Node, size: Dim, padding_mode: str, align_corners: int) -> Node:
    if padding_mode != "reflection":
        return {"zeros": places, "border": _clamped(b, places, 0, size - 1)}[padding_mode]
    period = dims.maximum(2 * (size - align_corners), 1)
    phase = b.apply("remainder", places, period)
    return b.apply("minimum", phase, b.apply("subtract", period - 1 + align_corners, phase))


@lowers("GridSample", widens=True)
def _grid_sample(
    b: OnnxBuilder, x: Node, grid: Node, *, align_corners: int, mode: str, padding_mode: str
) -> Node:
    x, align_corners = x if x.dtype.kind == "f" else b.cast(x, grid.dtype), int(bool(align_corners))
    for size, wanted in ((grid.rank, x.rank), (grid.shape[0], x.shape[0]), (grid.shape[-1], x.rank - 2)):
        b.require(size, [wanted], "a grid of shape {} does not fit shape {}", grid.shape, x.shape)
    grid, along = b.cast(b.assume_shape(grid, (x.shape[0], *grid.shape[1:])), x.dtype), []
    for axis, size in enumerate(x.shape[2:]):
        shifted = b.apply("add", _part(b, grid, -1, x.rank - 3 - axis), 1)
        stretched = b.apply("multiply", shifted, size - align_corners)
        taps = _taps(b, b.apply("divide", b.apply("subtract", stretched, 1 - align_corners), 2), _MODES[mode])
        along.append(_Taps(_folded_in(b, taps.places, size, padding_mode, align_corners), taps.weights))
    images = composites.positions(b, _part(b, grid, -1, 0), 0)
    return moved(b, _summed(b, _terms(b, x, images, along), -2), -1, 1)


@lowers("AffineGrid", static="size", widens=True)
def _affine_grid(b: OnnxBuilder, theta: Node, size: Node, *, align_corners: int) -> Node:
    batch, _, *lengths = b.sizes(size)
    rank = len(lengths)
    for own, wanted in zip(theta.shape, (batch, rank, rank + 1), strict=True):
        b.require(own, [wanted], "theta of shape {} does not fit the size {}", theta.shape, (batch, *lengths))
    columns = [
        b.reshape(_part(b, theta, 2, at), (theta.shape[0], *[1] * rank, rank)) for at in range(rank + 1)
    ]
    grid = columns[-1]
    for axis, length in enumerate(lengths):
        doubled = b.apply(
            "add", b.apply("multiply", b.cast(b.iota(length), theta.dtype), 2), int(not align_corners)
        )
        line = b.apply(
            "subtract", b.apply("divide", doubled, dims.maximum(length - bool(align_corners), 1)), 1
        )
        line = b.reshape(line, (length, *[1] * (rank - axis)))
        grid = b.apply("add", grid, b.apply("multiply", line, columns[rank - 1 - axis]))
    return grid


def _images(b: OnnxBuilder, x: Node, indices: Node) -> Node:
    """Return checked indices into x's batch."""
    return composites.take(b, b.iota(x.shape[0]), b.nonnegative(b.cast(indices, INT64)), 0)


@lowers("RoiAlign", varying="rois", widens=True)
def _roi_align(
    b: OnnxBuilder,
    x: Node,
    rois: Node,
    batch_indices: Node,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Node:
    shift, count = (
        {"half_pixel": 0.5, "output_half_pixel": 0}[coordinate_transformation_mode or "output_half_pixel"],
        rois.shape[0],
    )
    if sampling_ratio < 0:
        b.fail(f"sampling_ratio cannot be {sampling_ratio}")
    corners = b.apply(
        "subtract", b.apply("multiply", b.reshape(rois, (count, 1, 1, 4)), spatial_scale), shift
    )
    along, used, samples = [], [], []
    for axis, (bins, size) in enumerate(zip((output_height, output_width), x.shape[2:], strict=True)):
        start, end = _part(b, corners, 3, 1 - axis), _part(b, corners, 3, 3 - axis)
        extent = b.apply("subtract", end, start)
        width = b.apply("divide", extent if shift else b.apply("maximum", extent, 1), bins)
        own = (
            b.scalar(sampling_ratio, x.dtype)
            if sampling_ratio
            else b.apply("fmax", b.apply("ceil", width), 0)
        )
        # Every region has room for as many samples as the largest takes.
        most = b.apply("maximum", b.reduce(Max, b.cast(own, INT64), range(own.rank)), 1)
        steps = b.cast(b.iota(b.sizes(most)[0]), x.dtype)
        within = b.apply(
            "divide", b.apply("multiply", b.apply("add", steps, 0.5), width), b.apply("maximum", own, 1)
        )
        before = b.apply("multiply", b.reshape(b.cast(b.iota(bins), x.dtype), (bins, 1)), width)
        at = b.apply("add", b.apply("add", start, before), within)
        is_near = b.apply("equal", at, _clamped(b, at, -1, size))
        # The samples are (regions, rows, columns, down a bin, across it).
        others = [2, 4] if axis == 0 else [1, 3]
        at, is_near = (composites.insert_axes(b, part, others) for part in (at, is_near))
        along.append(_taps(b, b.where(is_near, _clamped(b, at, 0, size - 1), b.scalar(-2, x.dtype))))
        is_used = b.broadcast_to(b.apply("less", steps, own), (count, 1, *steps.shape))
        used.append(composites.insert_axes(b, is_used, [*others, 5, 6]))
        samples.append(own)
    terms = _terms(b, x, b.reshape(_images(b, x, batch_indices), (count, 1, 1, 1, 1)), along)
    total = b.reshape(b.broadcast_to(b.apply("multiply", *samples), (count, 1, 1)), (count, 1, 1, 1))
    # ONNX's max is that of the weighted pixels, and not of the samples.
    reduction, nothing = {"avg": (Sum, 0.0), "max": (Max, -math.inf)}[mode]
    terms = b.where(b.apply("bitwise_and", *used), terms, b.scalar(nothing, x.dtype))
    result = composites.drop_axes(b, b.reduce(reduction, terms, [3, 4, 5]), [3, 4, 5])
    result = b.apply("divide", result, total) if mode == "avg" else result
    return moved(b, b.where(total, result, b.scalar(0, x.dtype)), -1, 1)


@lowers("MaxRoiPool", widens=True)
def _max_roi_pool(
    b: OnnxBuilder, x: Node, rois: Node, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Node:
    count = rois.shape[0]
    scaled = b.apply("multiply", b.reshape(rois, (count, 1, 1, 5)), spatial_scale)
    corners = b.apply("trunc", b.apply("add", scaled, b.apply("copysign", 0.5, scaled)))
    y, is_filled = composites.take(b, x, _images(b, x, _part(b, rois, 1, 0)), 0), []
    # Each round takes the largest in each bin of axis 2, and puts the bins last.
    for axis, (bins, size) in enumerate(zip(pooled_shape, x.shape[2:], strict=True)):
        start, end = _part(b, corners, 3, 2 - axis), _part(b, corners, 3, 4 - axis)
        width = b.apply(
            "divide", b.apply("maximum", b.apply("add", b.apply("subtract", end, start), 1), 1), bins
        )
        numbers = b.cast(b.iota(bins), x.dtype)
        places = b.apply("subtract", b.reshape(b.cast(b.iota(size), x.dtype), (size, 1)), start)
        is_in = b.apply(
            "bitwise_and",
            b.apply("less_equal", b.apply("floor", b.apply("multiply", numbers, width)), places),
            b.apply("less", places, b.apply("ceil", b.apply("multiply", b.apply("add", numbers, 1), width))),
        )
        is_in = composites.insert_axes(b, is_in, [1, 3])
        candidates = b.where(is_in, composites.insert_axes(b, y, [-1]), b.scalar(-math.inf, x.dtype))
        y, has_any = (composites.drop_axes(b, b.reduce(Max, part, [2]), [2]) for part in (candidates, is_in))
        is_filled.append(has_any)
    return b.where(
        b.apply("bitwise_and", moved(b, is_filled[0], 3, 2), is_filled[1]), y, b.scalar(0, x.dtype)
    )


@lowers("DeformConv", widens=True)
def _deformable_convolution(
    b: OnnxBuilder,
    x: Node,
    filters: Node,
    offset: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int,
    kernel_shape: Sequence[int] = (),
    offset_group: int,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    window = SlidingWindow.of_filters(b, filters, kernel_shape, strides, dilations)
    (batch, channels, *lengths), sizes, widths = x.shape, window.sizes, window.padding(x, "", pads)
    rank, images, depth = len(sizes), batch * offset_group, dims.product(filters.shape[1:])
    outs = [
        (length + sum(pair) - reach) // stride + 1
        for length, pair, reach, stride in zip(lengths, widths, window.reaches, window.strides, strict=True)
    ]
    offsets, along = b.reshape(offset, (images, *sizes, rank, *outs)), []
    for axis, ((before, _), stride, gap) in enumerate(
        zip(widths, window.strides, window.dilations, strict=True)
    ):
        own = _part(b, offsets, 1 + rank, axis)
        steps = (
            b.apply("multiply", composites.positions(b, own, at), step)
            for at, step in ((1 + axis, gap), (1 + rank + axis, stride))
        )
        regular = b.apply("subtract", functools.reduce(functools.partial(b.apply, "add"), steps), before)
        along.append(_taps(b, b.apply("add", b.cast(regular, x.dtype), own)))
    grouped = b.reshape(x, (images, channels // offset_group, *lengths))
    samples = _summed(b, _terms(b, grouped, composites.positions(b, own, 0), along), -2)
    if mask:
        samples = b.apply("multiply", samples, b.reshape(mask, (*own.shape, 1)))
    columns = b.reshape(moved(b, samples, -1, 1), (batch, group, depth, dims.product(outs)))
    product = b.matmul(b.reshape(filters, (group, filters.shape[0] // group, depth)), columns)
    y = b.reshape(product, (batch, filters.shape[0], *outs))
    return b.apply("add", y, b.reshape(bias, (y.shape[1], *[1] * rank))) if bias else y
