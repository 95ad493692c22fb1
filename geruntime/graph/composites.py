"""Operations that both front ends need, written in the primitive ops."""

import math
from collections.abc import Sequence

from geruntime.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from geruntime.core.integers import ceil_div
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import is_narrow, largest_finite

# A search reads its array up to twice. From this length on, a few more small kernels cost less than that.
_LONG_SEARCH = 1 << 17
_SEARCH_BLOCK = 2048


def apply(b: Builder, op: str, *operands: Node | float) -> Node:
    """Apply an elementwise function to nodes and to numbers, which take the dtype of the first node."""
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    return b.apply(op, *(x if isinstance(x, Node) else b.scalar(x, dtype) for x in operands))


def widened(b: Builder, x: Node) -> Node:
    """Return a narrow float as float32, and anything else as it is."""
    return b.cast(x, FLOAT32) if is_narrow(x.dtype) else x


def as_floats(b: Builder, x: Node) -> Node:
    """Return integers and truth values as float64, and anything else as it is."""
    return x if x.dtype.kind in "fc" else b.cast(x, FLOAT64)


def full(b: Builder, shape: Sequence[Dim], value: complex | Dim, dtype: DType) -> Node:
    """Return `value` everywhere."""
    return b.broadcast_to(b.scalar(value, dtype), shape)


def saturating_cast(b: Builder, x: Node, dtype: DType) -> Node:
    """Convert a float to another, turning overflow and infinity into the largest finite value."""
    x = widened(b, x)
    limit = min(largest_finite(dtype), largest_finite(x.dtype))
    low, high = b.scalar(-limit, x.dtype), b.scalar(limit, x.dtype)
    return b.cast(b.apply("minimum", b.apply("maximum", x, low), high), dtype)


def flattened(b: Builder, x: Node) -> Node:
    """Return x with one axis."""
    return b.reshape(x, [dims.product(x.shape)])


def drop_axes(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """Remove axes of size 1."""
    axes = b.axes(axes, x.rank)
    for axis in axes:
        b.require(x.shape[axis], [1], f"axis {axis} of shape {{}} does not have size 1", x.shape)
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def insert_axes(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """Add axes of size 1, at these positions of the result."""
    rank = x.rank + len(axes)
    axes = b.axes(axes, rank)
    sizes = iter(x.shape)
    return b.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


def slice_bounds(b: Builder, part: slice, size: Dim) -> tuple[Dim, int, Dim]:
    """Return the start, step and length of a Python slice of an axis. Its start and stop may be symbolic."""
    step = 1 if part.step is None else part.step
    if step == 0:
        b.fail("a slice's step cannot be zero")
    if part == slice(None):
        return 0, 1, size
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp(index: Dim | None, default: Dim) -> Dim:
        if index is None:
            return default
        if isinstance(index, int) and abs(index) >= 2**62:  # how exporters write "to the end"
            return high if index > 0 else low
        if dims.is_nonnegative(index):
            return dims.minimum(index, high)
        if dims.is_nonnegative(-index - 1):
            return dims.maximum(index + size, low)
        is_negative = dims.minimum(dims.maximum(-index, 0), 1)
        return dims.minimum(dims.maximum(index + is_negative * size, low), high)

    start = clamp(part.start, low if step > 0 else high)
    stop = clamp(part.stop, high if step > 0 else low)
    # An end that overshoots leaves nothing, clamped or not. Unclamped, x[1:-1] and x[2:] have one length.
    first = part.start if isinstance(part.start, int) and 0 <= part.start < 2**62 else start
    last = size + part.stop if isinstance(part.stop, int) and -(2**62) < part.stop < 0 else stop
    span = dims.maximum(last - first if step > 0 else start - stop, 0)
    return start, step, ceil_div(span, abs(step))


def slice_axes(b: Builder, x: Node, parts: dict[int, slice]) -> Node:
    """Apply a Python slice to each of some axes."""
    parts = dict(zip(b.axes(list(parts), x.rank), parts.values(), strict=True))
    bounds = [slice_bounds(b, parts.get(axis, slice(None)), size) for axis, size in enumerate(x.shape)]
    return b.slice(x, *zip(*bounds, strict=True)) if bounds else x


def span(b: Builder, x: Node, axis: int, start: Dim, length: Dim, step: int = 1) -> Node:
    """Take `length` elements along one axis, from `start` on. The caller has kept them within x."""
    before, after = axis, x.rank - axis - 1
    starts, steps = (*[0] * before, start, *[0] * after), (*[1] * before, step, *[1] * after)
    return b.slice(x, starts, steps, (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def take(b: Builder, x: Node, indices: Node, axis: int) -> Node:
    """Replace `axis` with the axes of `indices`, as np.take does."""
    axis = b.axis(axis, x.rank)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    picks = indices.shape or (1,)
    source = b.reshape(x, (*x.shape[: axis + 1], *[1] * (len(picks) - 1), *after))
    spread = b.reshape(indices, (*[1] * len(before), *picks, *[1] * len(after)))
    return b.reshape(b.gather(source, spread, axis), (*before, *indices.shape, *after))


def take_points(b: Builder, x: Node, indices: Sequence[Node], axis: int) -> Node:
    """Index neighbouring axes, from `axis` on, with one array each. The arrays broadcast together."""
    if len(indices) == 1:
        return take(b, x, indices[0], axis)
    sizes = x.shape[axis : axis + len(indices)]
    flat = b.scalar(0, INT64)
    for index, size in zip(indices, sizes, strict=True):
        # Looking an index up in 0..size-1 checks it and wraps it, which the flat one could not do.
        checked = take(b, b.iota(size), index, 0)
        flat = b.apply("add", b.apply("multiply", flat, b.scalar(size, INT64)), checked)
    merged = b.reshape(x, (*x.shape[:axis], dims.product(sizes), *x.shape[axis + len(indices) :]))
    return take(b, merged, flat, axis)


def positions(b: Builder, x: Node, axis: int) -> Node:
    """Return each element's index along `axis`, shaped to broadcast against x."""
    return b.reshape(b.iota(x.shape[axis]), [size if i == axis else 1 for i, size in enumerate(x.shape)])


def mean(b: Builder, x: Node, axes: Sequence[int], *, correction: float = 0) -> Node:
    """Return the sum of floats along `axes`, which are kept, over their count less `correction`."""
    total = b.reduce(table.Sum, widened(b, x), axes)
    count = b.scalar(dims.product(x.shape[axis] for axis in axes), total.dtype)
    if correction:
        count = b.apply("subtract", count, b.scalar(correction, total.dtype))
        count = b.apply("maximum", count, b.scalar(0, total.dtype))
    return b.cast(b.apply("divide", total, count), x.dtype)


def arg_extreme(
    b: Builder, op: type[table.Reduce], x: Node, axis: int, *, last: bool = False, skips_nan: bool = False
) -> Node:
    """Return where along `axis`, which is kept, the Max or Min is first (or last) reached. NaN wins unless skipped."""
    axis = b.axis(axis, x.rank)
    b.require_at_most(
        1, x.shape[axis], "an empty axis of shape {} has no largest or smallest element", x.shape
    )
    is_given = isinstance((x.inputs[0] if isinstance(x.op, table.Reshape) else x).op, table.Input)
    if (
        is_given
        and x.rank == 1
        and isinstance(x.shape[0], int)
        and x.shape[0] >= _LONG_SEARCH
        and not skips_nan
    ):
        return _arg_extreme_by_blocks(b, op, x, x.shape[0], last=last)
    candidates = x
    if x.dtype.kind == "f" and skips_nan:
        worst = b.scalar(-math.inf if op is table.Max else math.inf, x.dtype)
        candidates = b.where(b.apply("isnan", x), worst, x)
    reached = b.apply("equal", x, b.reduce(op, candidates, [axis]))
    if x.dtype.kind == "f" and not skips_nan:
        reached = b.apply("bitwise_or", reached, b.apply("isnan", x))
    # With 32-bit positions a kernel keeps all its lanes, if the axis is short enough for them to become a constant.
    size = x.shape[axis]
    dtype = INT32 if x.dtype.itemsize <= 4 and isinstance(size, int) and size < 2**31 else INT64
    places = b.where(reached, b.cast(positions(b, x, axis), dtype), b.scalar(-1 if last else size, dtype))
    return b.cast(b.reduce(table.Max if last else table.Min, places, [axis]), INT64)


def _arg_extreme_by_blocks(b: Builder, op: type[table.Reduce], x: Node, size: int, *, last: bool) -> Node:
    """Read a long vector once to find the block that wins, and search only that. The last block overlaps."""
    count, length = size // _SEARCH_BLOCK, _SEARCH_BLOCK
    blocks = b.reduce(op, b.reshape(span(b, x, 0, 0, count * length), (count, length)), [1])
    tail = b.reduce(op, span(b, x, 0, size - length, length), [0])
    winner = arg_extreme(b, op, b.concat([flattened(b, blocks), tail], 0), 0, last=last)
    start = apply(b, "minimum", apply(b, "multiply", winner, length), size - length)
    block = b.gather(x, b.apply("add", start, b.iota(length)), 0)
    return b.apply("add", start, arg_extreme(b, op, block, 0, last=last))


def softmax(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """Return the softmax of floats over `axes`."""
    wide = widened(b, x)
    powers = b.apply("exp", b.apply("subtract", wide, b.reduce(table.Max, wide, axes)))
    return b.cast(b.apply("divide", powers, b.reduce(table.Sum, powers, axes)), x.dtype)


def matmul(b: Builder, left: Node, right: Node) -> Node:
    """Multiply as `@` does, on operands of one dtype. Narrow types accumulate in 32 bits."""
    if 0 in (left.rank, right.rank):
        b.fail("a matrix product needs operands of at least one dimension")
    dtype = left.dtype
    if dtype.itemsize < 4 and right.dtype is dtype:
        wide = FLOAT32 if dtype.kind == "f" else INT32
        return b.cast(matmul(b, b.cast(left, wide), b.cast(right, wide)), dtype)
    if right.rank == 1:
        # One dot product a row reads each element once: there is nothing for a matrix kernel to reuse.
        k = left.shape[-1]
        b.require(right.shape[0], [k], "the inner dimensions of {} and {} differ", left.shape, right.shape)
        products = b.apply("multiply", left, b.assume_shape(right, (k,)))
        return drop_axes(b, b.reduce(table.Sum, products, [-1]), [-1])
    if left.rank == 1:
        return drop_axes(b, b.matmul(insert_axes(b, left, [0]), right), [-2])
    return b.matmul(left, right)
