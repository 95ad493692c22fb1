"""Ops that pick elements, or take their bits as they are."""

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.host import call_host
from geruntime.graph.ir import Node
from geruntime.graph.table import Constant
from geruntime.onnx.rules import OnnxBuilder, Static, lowers
from geruntime.onnx.tensors import dtype_of


@lowers("Slice", static="starts ends axes steps")
def _slice(
    b: OnnxBuilder,
    x: Node,
    starts: Static,
    ends: Static,
    axes: Static | None = None,
    steps: Static | None = None,
) -> Node:
    firsts, lasts = b.entries(starts), b.entries(ends)
    chosen = b.axes(range(len(firsts)) if axes is None else b.ints(axes), x.rank)
    strides = [1] * len(firsts) if steps is None else b.ints(steps)
    spans = [last - first for first, last in zip(b.formulas(starts), b.formulas(ends), strict=True)]
    parts = {}
    for axis, start, stop, step, span in zip(chosen, firsts, lasts, strides, spans, strict=True):
        if isinstance(start, Node) and b.trips and span == 1 and step > 0:
            x = _trips_element(b, x, axis, start)
        elif isinstance(start, Node) or isinstance(stop, Node):
            x = _computed_slice(b, x, axis, b.as_node(start), b.as_node(stop), step)
        else:
            if step < 0 and not dims.is_nonnegative(start) and start != -1:
                # Going backwards from before the first element takes that element, where Python takes none.
                start = dims.maximum(start, -x.shape[axis])
            parts[axis] = slice(start, stop, step)
    return composites.slice_axes(b, x, parts)


def _trips_element(b: OnnxBuilder, x: Node, axis: int, start: Node) -> Node:
    """Return x[i : i + 1] in a loop, which keeps its shapes only if that is never empty."""
    index = b.where(b.apply("equal", start, -1), b.as_node(x.shape[axis]), start)
    return composites.take(b, x, b.reshape(index, [1]), axis)


def _computed_slice(b: OnnxBuilder, x: Node, axis: int, start: Node, stop: Node, step: int) -> Node:
    """Slice between ends that need a run."""
    if step == 0:
        b.fail("a slice's step cannot be zero")
    size, is_backward = x.shape[axis], int(step < 0)

    def clamped(index: Node, lowest: int) -> Node:
        index = b.where(b.apply("less", index, 0), b.apply("add", index, size), index)
        return b.apply("minimum", b.apply("maximum", index, lowest), size - is_backward)

    start, stop = clamped(start, 0), clamped(stop, -is_backward)
    low, high = (b.apply("add", stop, 1), b.apply("add", start, 1)) if is_backward else (start, stop)
    length = dims.minimum(b.bind_size(b.apply("maximum", b.apply("subtract", high, low), 0), size), size)
    starts: list[Dim | Node] = [low if own == axis else 0 for own in range(x.rank)]
    part = b.dynamic_slice(x, starts, (1,) * x.rank, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    return composites.slice_axes(b, part, {axis: slice(None, None, step)})


@lowers("Gather")
def _gather(b: OnnxBuilder, x: Node, indices: Node, *, axis: int) -> Node:
    axis = b.axis(axis, x.rank)
    if isinstance(indices.op, Constant) and indices.rank == 0:
        # One known index is a view, which costs nothing and is checked before the run.
        (index,), size = b.ints(indices), x.shape[axis]
        message = f"index {index} is out of bounds for an axis of size {{}}"
        b.require_at_most(index + 1 if index >= 0 else -index, size, message, size)
        start = index if index >= 0 else size + index
        return composites.drop_axes(b, composites.span(b, x, axis, start, 1), [axis])
    return composites.take(b, x, indices, axis)


@lowers("GatherElements")
def _gather_elements(b: OnnxBuilder, x: Node, indices: Node, *, axis: int) -> Node:
    axis = b.axis(axis, x.rank)
    reached = (*indices.shape[:axis], x.shape[axis], *indices.shape[axis + 1 :])
    for wanted, size in zip(reached, x.shape, strict=True):
        b.require_at_most(wanted, size, "indices of shape {} reach beyond {}", indices.shape, x.shape)
    return b.gather(b.assume_shape(x, reached), indices, axis)


@lowers("GatherND")
def _gather_nd(b: OnnxBuilder, x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    last = indices.rank - 1
    count = b.fixed(indices.shape[last])
    if not (0 <= batch_dims <= last and 1 <= count <= x.rank - batch_dims):
        b.fail(f"indices of shape {indices.shape} with {batch_dims} batch axes cannot index shape {x.shape}")
    for size, wanted in zip(indices.shape[:batch_dims], x.shape, strict=False):
        b.require(size, [wanted], "the batch axes of shapes {} and {} differ", x.shape, indices.shape)
    columns = [composites.drop_axes(b, composites.span(b, indices, last, i, 1), [last]) for i in range(count)]
    batches = [composites.positions(b, columns[0], axis) for axis in range(batch_dims)]
    return composites.take_points(b, x, [*batches, *columns], 0)


@lowers("Trilu")
def _trilu(b: OnnxBuilder, x: Node, k: Node | None = None, *, upper: int) -> Node:
    rows, columns = (composites.positions(b, x, b.axis(axis, x.rank)) for axis in (-2, -1))
    diagonal = b.apply("subtract", columns, rows)
    edge = b.scalar(0, INT64) if k is None else b.reshape(k, ())
    is_kept = b.apply("less_equal", *((edge, diagonal) if upper else (diagonal, edge)))
    return b.where(is_kept, x, b.scalar(0, x.dtype))


@lowers("BitCast")
def _bit_cast(b: OnnxBuilder, x: Node, *, to: int) -> Node:
    dtype = dtype_of(to, b.origin)
    if dtype.itemsize != x.dtype.itemsize:
        b.fail(f"{x.dtype} and {dtype} differ in width", GeTypeError)
    if {x.dtype.kind, dtype.kind} <= {"i", "u"}:
        return b.cast(x, dtype)
    return call_host(b, "onnx.bit_cast", [(dtype, x.shape)], x, dtype)[0]
