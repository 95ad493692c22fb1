"""Ops that read, make or change shapes."""

import functools
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_ELEMENTS
from geruntime.graph.reference_ops import Array
from geruntime.graph.table import Cast
from geruntime.onnx.folding import UndecidedError, is_unknown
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
    return b.broadcast_to(b.constant(fill), b.sizes(shape))


@lowers("Range", varying="start limit delta", widens=True)
def _range(b: OnnxBuilder, start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    start, limit, delta = (b.reshape(x, ()) for x in (start, limit, delta))
    try:
        length = dims.maximum(_known_length(b, start, limit, delta), 0)
    except UndecidedError:
        length = b.bind_size(_computed_length(b, start, limit, delta), MAX_ELEMENTS)
    return b.apply("add", b.apply("multiply", b.cast(b.iota(length), start.dtype), delta), start)


def _known_length(b: OnnxBuilder, start: Node, limit: Node, delta: Node) -> Dim:
    if b.floats(delta) == [0] if start.dtype.kind == "f" else b.ints(delta) == [0]:
        b.fail("delta cannot be zero")
    if start.dtype.kind == "f":
        with suppress(UndecidedError):
            (first,), (last,), (step,) = map(b.floats, (start, limit, delta))
            return math.ceil((last - first) / step)
        # Exporters write torch.arange(n, dtype=float) with n cast from a size.
        start, limit, delta = (_whole(b, x) for x in (start, limit, delta))
    (low,), (high,), (stride,) = b.formulas(start), b.formulas(limit), b.ints(delta)
    if is_unknown(high - low):  # Between position and position + n there are n, wherever that is.
        raise UndecidedError
    return ceil_div(high - low if stride > 0 else low - high, abs(stride))


def _whole(b: OnnxBuilder, x: Node) -> Node:
    """Return the integer that a float was cast from, or that it is."""
    if isinstance(x.op, Cast) and x.inputs[0] in b.folder.known and x.inputs[0].dtype.kind == "i":
        return x.inputs[0]
    (value,) = b.floats(x)
    if not value.is_integer():
        raise UndecidedError
    return b.scalar(int(value), INT64)


def _computed_length(b: OnnxBuilder, start: Node, limit: Node, delta: Node) -> Node:
    """Return the length as a value. Where delta is 0, or the length no number, it is -1, which no size can be."""
    is_float = start.dtype.kind == "f"
    start, limit, delta = (b.cast(x, FLOAT64 if is_float else INT64) for x in (start, limit, delta))
    back = b.apply("subtract", start, limit)
    quotient = (
        b.apply("floor", b.apply("divide", back, delta)) if is_float else b.apply("floor_divide", back, delta)
    )
    length = b.apply("maximum", b.apply("negative", quotient), 0)
    is_sound = b.apply("bitwise_and", b.cast(delta, BOOL), b.apply("equal", length, length))
    return b.where(is_sound, b.cast(length, INT64), b.scalar(-1, INT64))


@lowers("Shape", unread="x")
def _shape(b: OnnxBuilder, x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return b.vector(x.shape[start:end])


@lowers("Size", unread="x")
def _size(b: OnnxBuilder, x: Node) -> Node:
    return b.scalar(dims.product(x.shape), INT64)


@lowers("Reshape", static="shape")
def _reshape(b: OnnxBuilder, x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    entries = b.entries(shape)
    if not allowzero:
        entries = [x.shape[axis] if size == 0 else size for axis, size in enumerate(entries)]
        for axis, (size, own) in enumerate(zip(entries, x.shape, strict=False)):
            if isinstance(size, Node):
                entries[axis] = b.where(size, size, b.as_node(own))
            elif isinstance(size, dims.Expr) and size != own:
                message = "a computed 0 in the target {} stands for a size of {}"
                b.require_at_most(dims.minimum(own, 1), size, message, tuple(b.formulas(shape)), x.shape)
    return b.reshape(x, _target(b, x, entries))


def _target(b: OnnxBuilder, x: Node, entries: Sequence[Dim | Node]) -> list[Dim]:
    """Bind each size that needs a run. It may turn out to be -1."""

    def bound(size: Node) -> Dim:
        others = functools.reduce(functools.partial(b.apply, "multiply"), map(b.as_node, entries))
        rest = b.apply("floor_divide", dims.product(x.shape), b.apply("negative", others))
        return b.bind_size(b.where(b.apply("equal", size, -1), rest, size), MAX_ELEMENTS)

    return [bound(size) if isinstance(size, Node) else size for size in entries]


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
    return b.broadcast_to(x, b.broadcast_shapes(x.shape, tuple(b.sizes(shape))))


@lowers("Tile", static="repeats")
def _tile(b: OnnxBuilder, x: Node, repeats: Node) -> Node:
    pairs = list(zip(b.sizes(repeats), x.shape, strict=True))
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
        lengths = b.sizes(split)
    elif num_outputs is None:
        lengths = [size // count] * count
    else:
        chunk = ceil_div(size, count)
        lengths = [*[chunk] * (count - 1), size - chunk * (count - 1)]
    message = f"cannot split an axis of size {{}} into {count} parts of sizes {{}}"
    b.require(len(lengths), [count], message, size, tuple(lengths))
    return split_into(b, x, axis, lengths)


def split_into(b: OnnxBuilder, x: Node, axis: int, lengths: Sequence[Dim]) -> list[Node]:
    """Return the parts of x that have these lengths along `axis`."""
    size, message = (
        x.shape[axis],
        f"cannot split an axis of size {{}} into {len(lengths)} parts of sizes {{}}",
    )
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
