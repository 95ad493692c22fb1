"""Ops that read, make or change shapes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from geruntime.core.dtypes import FLOAT32, INT64
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array
from geruntime.onnx.rules import OnnxBuilder, Static, lowers


@lowers("Constant", limits="no strings or sparse tensors")
def _constant(
    b: OnnxBuilder,
    *,
    value: Array | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Node:
    options = [(value_int, INT64), (value_ints, INT64), (value_float, FLOAT32), (value_floats, FLOAT32)]
    given = [np.array(numbers, dtype.numpy) for numbers, dtype in options if numbers is not None]
    (only,) = given if value is None else [value, *given]
    return b.constant(only)


@lowers("ConstantOfShape", static="shape")
def _constant_of_shape(b: OnnxBuilder, shape: Node, *, value: Array | None = None) -> Node:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return b.broadcast_to(b.constant(fill), b.dims(shape))


@lowers("Range", static="start limit delta", widens=True)
def _range(b: OnnxBuilder, start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    length: Dim
    if b.floats(delta) == [0] if start.dtype.kind == "f" else b.ints(delta) == [0]:
        b.fail("delta cannot be zero")
    if start.dtype.kind == "f":
        (first,), (last,), (step,) = map(b.floats, (start, limit, delta))
        length = math.ceil((last - first) / step)
    else:
        (low,), (high,), (stride,) = b.dims(start), b.dims(limit), b.ints(delta)
        length = ceil_div(high - low if stride > 0 else low - high, abs(stride))
    counts = b.cast(b.iota(dims.maximum(length, 0)), start.dtype)
    return b.apply("add", b.apply("multiply", counts, b.reshape(delta, ())), b.reshape(start, ()))


@lowers("Shape", unread="x")
def _shape(b: OnnxBuilder, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return b.vector(x.shape[start:end])


@lowers("Size", unread="x")
def _size(b: OnnxBuilder, x: Node) -> Node:
    return b.scalar(dims.product(x.shape), INT64)


@lowers("Reshape", static="shape")
def _reshape(b: OnnxBuilder, x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    sizes = b.dims(shape)
    if not allowzero:
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
        for size, own in zip(sizes, x.shape, strict=False):
            if isinstance(size, dims.Expr) and size != own:
                message = "a computed 0 in the target {} stands for a size of {}"
                b.require_at_most(dims.minimum(own, 1), size, message, tuple(sizes), x.shape)
    return b.reshape(x, sizes)


@lowers("Flatten")
def _flatten(b: OnnxBuilder, x: Node, *, axis: int) -> Node:
    axis = axis if axis == x.rank else b.axis(axis, x.rank)
    return b.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@lowers("Squeeze", static="axes")
def _squeeze(b: OnnxBuilder, x: Node, axes: Static | None = None) -> Node:
    chosen = b.ints(axes or ()) or [axis for axis, size in enumerate(x.shape) if b.fixed(size) == 1]
    return composites.drop_axes(b, x, chosen)


@lowers("Unsqueeze", static="axes")
def _unsqueeze(b: OnnxBuilder, x: Node, axes: Static) -> Node:
    return composites.insert_axes(b, x, b.ints(axes))


@lowers("Transpose")
def _transpose(b: OnnxBuilder, x: Node, *, perm: Sequence[int] | None = None) -> Node:
    return b.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@lowers("Expand", static="shape")
def _expand(b: OnnxBuilder, x: Node, shape: Node) -> Node:
    return b.broadcast_to(x, b.broadcast_shapes(x.shape, tuple(b.dims(shape))))


@lowers("Tile", static="repeats")
def _tile(b: OnnxBuilder, x: Node, repeats: Node) -> Node:
    pairs = list(zip(b.dims(repeats), x.shape, strict=True))
    spread = composites.insert_axes(b, x, range(0, 2 * x.rank, 2))
    copies = b.broadcast_to(spread, [size for pair in pairs for size in pair])
    return b.reshape(copies, [dims.product(pair) for pair in pairs])


@lowers("Concat")
def _concat(b: OnnxBuilder, *parts: Node, axis: int) -> Node:
    return b.concat(parts, axis)


@lowers("Split", static="split")
def _split(
    b: OnnxBuilder, x: Node, split: Static | None = None, *, axis: int, num_outputs: int | None = None
) -> list[Node]:
    axis = b.axis(axis, x.rank)
    size, count = x.shape[axis], b.output_count
    if num_outputs not in (None, count):
        b.fail(f"num_outputs is {num_outputs}, and the node has {count} outputs")
    if split is not None:
        lengths = b.dims(split)
    elif num_outputs is None:
        lengths = [size // count] * count
    else:
        chunk = ceil_div(size, count)
        lengths = [*[chunk] * (count - 1), size - chunk * (count - 1)]
    message = f"cannot split an axis of size {{}} into {count} parts of sizes {{}}"
    b.require(len(lengths), [count], message, size, tuple(lengths))
    b.require(sum(lengths), [size], message, size, tuple(lengths))
    parts = []
    for start, length in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False):
        b.require_at_most(0, length, message, size, tuple(lengths))
        parts.append(composites.span(b, x, axis, start, length))
    return parts


@lowers("DepthToSpace")
def _depth_to_space(b: OnnxBuilder, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    split, order = {
        "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = b.transpose(b.reshape(x, (batch, *split, height, width)), order)
    return b.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@lowers("SpaceToDepth")
def _space_to_depth(b: OnnxBuilder, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = b.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    return b.reshape(b.transpose(blocks, order), (batch, channels * blocksize**2, rows, columns))
