"""Ops that put elements in their places."""

import math
from collections.abc import Sequence

from geruntime.core.dtypes import FLOAT64, INT64, UINT64
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, dims, windows
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Node
from geruntime.graph.scatter import Scatter
from geruntime.onnx.ops.control import moved
from geruntime.onnx.ops.windows import NOT_SPATIAL, SlidingWindow
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of

_COMBINERS = {"none": "", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _fitted(b: OnnxBuilder, updates: Node, shape: Shape) -> Node:
    for size, wanted in zip((updates.rank, *updates.shape), (len(shape), *shape), strict=False):
        b.require(size, [wanted], "the updates have shape {}, and need {}", updates.shape, shape)
    return b.assume_shape(updates, shape)


def _integers(b: OnnxBuilder, indices: Node) -> Node:
    if indices.dtype.kind not in "iu":
        b.fail(f"indices must be integers, not {indices.dtype}", GeTypeError)
    return b.cast(indices, INT64)


def _scattered(b: OnnxBuilder, x: Node, updates: Node, indices: Sequence[Node], reduction: str) -> Node:
    """Write each entry of `updates` where the vectors `indices` point along x's first axes."""
    axes = tuple(range(len(indices)))
    if reduction != "mean":
        if reduction not in _COMBINERS:
            b.refuse(f"reduction={reduction!r}")
        return b.add(Scatter(axes, _COMBINERS[reduction]), x, updates, *indices)
    wide = FLOAT64 if x.dtype.kind == "f" else UINT64 if x.dtype is UINT64 else INT64
    ones = composites.full(b, (*x.shape[: len(axes)], *[1] * (x.rank - len(axes))), 1, wide)
    each = composites.full(b, (updates.shape[0], *ones.shape[len(axes) :]), 1, wide)
    counts = _scattered(b, ones, each, indices, "add")
    own = composites.take_points(b, counts, indices, 0)

    def total(op: str) -> Node:
        # Each term is divided first, since a mean fits where the sum may not.
        old, new = b.apply(op, b.cast(x, wide), counts), b.apply(op, b.cast(updates, wide), own)
        return _scattered(b, old, new, indices, "add")

    if wide is FLOAT64:
        return b.cast(total("divide"), x.dtype)
    return b.cast(
        b.apply("add", total("floor_divide"), b.apply("floor_divide", total("remainder"), counts)), x.dtype
    )


@lowers("ScatterND")
def _scatter_nd(b: OnnxBuilder, x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    *outer, depth = indices.shape
    depth, count = b.fixed(depth), dims.product(outer)
    if depth > x.rank:
        b.fail(f"indices of shape {indices.shape} cannot index shape {x.shape}")
    entries = b.reshape(_fitted(b, updates, (*outer, *x.shape[depth:])), (count, *x.shape[depth:]))
    if not depth:
        whole = composites.insert_axes(b, x, [0])
        return b.reshape(
            _scattered(b, whole, entries, [composites.full(b, [count], 0, INT64)], reduction), x.shape
        )
    table = b.reshape(_integers(b, indices), (count, depth))
    columns = [b.reshape(composites.span(b, table, 1, at, 1), [count]) for at in range(depth)]
    return _scattered(b, x, entries, columns, reduction)


@lowers("Scatter", limits="opsets 9 and 10")
@lowers("ScatterElements")
def _scatter_elements(
    b: OnnxBuilder, x: Node, indices: Node, updates: Node, *, axis: int, reduction: str = "none"
) -> Node:
    axis = b.axis(axis, x.rank)
    for own, (reach, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if own != axis:
            b.require_at_most(reach, size, "indices of shape {} reach beyond {}", indices.shape, x.shape)
    along = [
        _integers(b, indices) if own == axis else composites.positions(b, indices, own)
        for own in range(x.rank)
    ]
    columns = [composites.flattened(b, b.broadcast_to(at, indices.shape)) for at in along]
    return _scattered(b, x, composites.flattened(b, _fitted(b, updates, indices.shape)), columns, reduction)


@lowers("TensorScatter")
def _tensor_scatter(
    b: OnnxBuilder, x: Node, update: Node, starts: Node | None = None, *, axis: int, mode: str
) -> Node:
    axis = b.axis(axis, x.rank)
    if not axis or mode not in ("linear", "circular"):
        b.fail(f"it cannot write along axis {axis} in the mode {mode!r}")
    batch, size, length = x.shape[0], x.shape[axis], update.shape[axis]
    update = _fitted(b, update, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    b.require_at_most(length, size, "{} entries do not fit in {}", length, size)
    if starts is None:
        return b.update_slice(x, update, (0,) * x.rank, (1,) * x.rank)
    places = b.apply("add", b.reshape(_integers(b, starts), (batch, 1)), b.iota(length))
    places = b.apply("remainder", places, size) if mode == "circular" else b.nonnegative(places)
    batches = b.broadcast_to(composites.positions(b, places, 0), places.shape)
    entries = moved(b, update, axis, 1)
    entries = b.reshape(entries, (batch * length, *entries.shape[2:]))
    return b.add(Scatter((0, axis)), x, entries, *(composites.flattened(b, at) for at in (batches, places)))


@lowers("MaxUnpool", static="output_shape")
def _max_unpool(
    b: OnnxBuilder,
    x: Node,
    indices: Node,
    output_shape: Node | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    window = SlidingWindow.of(kernel_shape, strides, ())
    along = zip(x.shape[2:], window.strides, kernel_shape, window.padding(x, "", pads), strict=True)
    shape = [
        *x.shape[:2],
        *((length - 1) * stride + size - sum(pair) for length, stride, size, pair in along),
    ]
    shape = b.sizes(output_shape) if output_shape else shape
    zeros = composites.flattened(b, composites.full(b, shape, 0, x.dtype))
    places = b.nonnegative(composites.flattened(b, _integers(b, indices)))
    return b.reshape(
        _scattered(b, zeros, composites.flattened(b, _fitted(b, x, indices.shape)), [places], "none"), shape
    )


@lowers("Col2Im", static="image_shape block_shape", widens=True)
def _column_to_image(
    b: OnnxBuilder,
    x: Node,
    image_shape: Node,
    block_shape: Node,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    image, block, (batch, rows, columns) = b.sizes(image_shape), b.ints(block_shape), x.shape
    window, taps = SlidingWindow.of(block, strides, dilations), math.prod(block)
    # Slide the window over the pixels' numbers. What lands in the padding goes to one more place, past the end.
    area, rank = dims.product(image), len(image)
    pixels = b.reshape(b.iota(area), (1, 1, *image))
    padded = windows.pad(
        b, pixels, [*NOT_SPATIAL, *window.padding(pixels, "", pads)], value=b.scalar(area, INT64)
    )
    places = windows.slide_axes(b, padded, 2, block, window.strides, window.dilations)
    blocks = dims.product(places.shape[2 : 2 + rank])
    b.require(columns, [blocks], "it has {} blocks, and the image has room for {}", columns, blocks)
    channels = rows // taps
    entries = b.transpose(b.reshape(x, (batch * channels, taps, blocks)), (2, 1, 0))
    sums = _scattered(
        b,
        composites.full(b, (area + 1, batch * channels), 0, x.dtype),
        b.reshape(entries, (blocks * taps, batch * channels)),
        [composites.flattened(b, places)],
        "add",
    )
    return b.reshape(b.transpose(composites.span(b, sums, 0, 0, area), (1, 0)), (batch, channels, *image))


@lowers("OneHot", static="depth")
def _one_hot(b: OnnxBuilder, indices: Node, depth: Node, values: Node, *, axis: int) -> Node:
    axis, (size,) = b.axis(axis, indices.rank + 1), b.sizes(b.cast(depth, INT64))
    b.require_at_most(1, size, "the depth must be positive, not {}", size)
    wanted = composites.insert_axes(b, b.cast(indices, INT64), [axis])
    wanted = b.where(b.apply("less", wanted, 0), b.apply("add", wanted, size), wanted)
    places = b.reshape(b.iota(size), (size, *[1] * (indices.rank - axis)))
    off, on = (b.reshape(composites.span(b, b.reshape(values, [2]), 0, at, 1), ()) for at in (0, 1))
    return b.where(b.apply("equal", wanted, places), on, off)


@lowers("EyeLike", unread="x")
def _eye_like(b: OnnxBuilder, x: Node, *, dtype: int | None = None, k: int) -> Node:
    rows, columns = (composites.positions(b, b.transpose(x, (0, 1)), axis) for axis in (0, 1))
    is_one = b.apply("equal", b.apply("subtract", columns, rows), k)
    return b.cast(is_one, x.dtype if dtype is None else dtype_of(dtype, b.origin))


@lowers("ReverseSequence")
def _reverse_sequence(b: OnnxBuilder, x: Node, lengths: Node, *, batch_axis: int, time_axis: int) -> Node:
    if {batch_axis, time_axis} != {0, 1}:
        b.fail("batch_axis and time_axis must be 0 and 1, in either order")
    steps, own = composites.positions(b, x, time_axis), composites.positions(b, x, batch_axis)
    lengths = b.reshape(_integers(b, lengths), own.shape)
    b.check_indices(b.nonnegative(lengths), x.shape[time_axis] + 1)
    mirrored = b.apply("subtract", b.apply("subtract", lengths, 1), steps)
    return b.gather(x, b.where(b.apply("less", steps, lengths), mirrored, steps), time_axis)
