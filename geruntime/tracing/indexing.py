"""Traces reading by index."""

import operator
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.errors import GeIndexError, GeTypeError
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_dim, as_tracer, lift, lift_along
from geruntime.tracing.handlers import handles
from geruntime.tracing.offsets import window
from geruntime.tracing.promotion import require_fitting
from geruntime.tracing.results import laid_out_by, rehearsed
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


class Offset(NamedTuple):
    """A position, or with a `step` a slice, that only a run knows. Its ends are 0-d int64."""

    start: Node | None
    stop: Node | None = None
    step: int = 0


# One entry of an index: a new axis, a position, a slice, one of those two that is traced, or an array of positions.
Entry = None | int | dims.Expr | slice | Offset | Node


def items_of(key: Any) -> tuple[Any, ...]:
    """Return what stands between the commas of an index."""
    return key if isinstance(key, tuple) else (key,)


def _is_position(entry: Any) -> bool:
    return isinstance(entry, int | dims.Expr) or (isinstance(entry, Offset) and not entry.step)


def _entry(trace: Trace, item: Any) -> Any:
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        return _slice(trace, item)
    if issubclass(type(item), int | np.integer | DynamicSize) and type(item) is not bool:
        return as_dim(item)
    node = _positions(trace, item)
    if node.dtype is BOOL:
        trace.refuse("a truth value cannot be traced as an index")
    return node if node.rank else Offset(as_offset(trace, item))


def _slice(trace: Trace, part: slice) -> slice | Offset:
    ends, step = (part.start, part.stop), None if part.step is None else operator.index(part.step)
    if not any(isinstance(end, Tracer) and not isinstance(end, DynamicSize) for end in ends):
        start, stop = (
            x.dim if isinstance(x, DynamicSize) else x if x is None else operator.index(x) for x in ends
        )
        return slice(start, stop, step)
    if step == 0:
        trace.fail("a slice's step cannot be zero")
    first, last = (None if end is None else as_offset(trace, end) for end in ends)
    return Offset(first, last, step or 1)


def as_offset(trace: Trace, number: Any) -> Node:
    """Return an integer as a 0-d int64."""
    node = lift(trace, number)
    if node.rank or node.dtype.kind not in "iu":
        trace.fail(
            f"a shift or an end of a slice must be an integer, not {node.dtype} of shape {node.shape}",
            GeTypeError,
        )
    require_fitting(trace, node, INT64)
    return trace.cast(node, INT64)


def _positions(trace: Trace, item: Any) -> Node:
    node = lift(trace, item)
    if isinstance(item, list | tuple) and 0 in node.shape:
        return trace.cast(node, INT64)
    if node.dtype.kind not in "biu":
        trace.fail(
            f"arrays used as indices must be of integer or boolean type, not {node.dtype}", GeIndexError
        )
    return node


def _checked(trace: Trace, indices: Node, size: Dim) -> Node:
    """Return integers as int64, and insist that each lies in an axis of `size`, whether it is read or not."""
    positions = trace.cast(indices, INT64)
    trace.check_indices(positions, size)
    return positions


def parse_index(trace: Trace, key: Any, rank: int) -> tuple[list[Entry], bool]:
    """Return an index with every axis spelled out, and whether its arrays and positions stand side by side."""
    entries = [_entry(trace, item) for item in items_of(key)]
    advanced = [at for at, entry in enumerate(entries) if _is_position(entry) or isinstance(entry, Node)]
    adjacent = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1
    gaps = [at for at, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    indexed = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if len(gaps) > 1:
        trace.fail("an index can only have a single ellipsis", GeIndexError)
    if indexed > rank:
        trace.fail(
            f"too many indices: the array has {rank} dimensions, but {indexed} were indexed", GeIndexError
        )
    entries[gaps[0] : gaps[0] + 1] = [slice(None)] * (rank - indexed)
    return entries, adjacent


def _position(trace: Trace, index: Dim, size: Dim) -> Dim:
    position = index + size if dims.is_nonnegative(-index - 1) else index
    for margin in (position, size - 1 - position):
        if isinstance(margin, int) and margin < 0:
            trace.fail(Fault.INDEX.message.format(index, size), GeIndexError)
        if not dims.is_nonnegative(margin):
            trace.require_in_range(dims.maximum(-margin, 0), 0, Fault.INDEX.message, index, size)
    return position


def sliced(trace: Trace, x: Node, entries: list[Entry]) -> Node:
    """Apply the positions, slices and new axes of an index. An axis that an array indexes is left whole."""
    sizes = iter(x.shape)
    bounds: list[tuple[Any, int, Dim]] = []
    shape: list[Dim] = []
    strided: dict[int, slice] = {}
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        size = next(sizes)
        if isinstance(entry, slice | Node):
            bounds.append(
                composites.slice_bounds(trace, entry if isinstance(entry, slice) else slice(None), size)
            )
        elif not isinstance(entry, Offset):
            bounds.append((_position(trace, entry, size), 1, 1))
        elif not entry.step:
            bounds.append((entry.start, 1, 1))
        else:
            start, length = window(trace, entry.start, entry.stop, entry.step, size)
            bounds.append((start, 1, length))
            strided[len(shape)] = slice(None, None, entry.step)
        if not _is_position(entry):
            shape.append(bounds[-1][2])
    part = trace.reshape(trace.dynamic_slice(x, *zip(*bounds, strict=True)) if bounds else x, shape)
    return composites.slice_axes(trace, part, strided) if strided else part


def index_arrays(entries: list[Entry]) -> dict[int, Node]:
    """Return the arrays of an index, by the axis that each picks along in what `sliced` gives."""
    remaining = (entry for entry in entries if not _is_position(entry))
    return {axis: entry for axis, entry in enumerate(remaining) if isinstance(entry, Node)}


def checked_points(trace: Trace, x: Node, arrays: dict[int, Node]) -> list[Node]:
    """Return those arrays as int64, and insist that they broadcast together and lie within x."""
    indices = list(arrays.values())
    if 0 in (shape := trace.broadcast_shapes(*(index.shape for index in indices))):
        indices = [trace.broadcast_to(index, shape) for index in indices]  # NumPy reads none of them
    return [_checked(trace, index, x.shape[axis]) for axis, index in zip(arrays, indices, strict=True)]


@handles(operator.getitem)
def _getitem(trace: Trace, a: Tracer, key: Any) -> Node | Tracer:
    if a.is_weak:
        trace.fail("a Python number is not subscriptable", GeTypeError)
    entries, adjacent = parse_index(trace, key, a.ndim)
    arrays = index_arrays(entries)
    if not arrays:
        view = as_tracer(trace, a).viewed(lambda x: sliced(trace, x, entries))
        if not view.ndim and not any(item is Ellipsis for item in items_of(key)):
            return view.node
        # An array without axes counts as an integer, but for giving a copy.
        is_copy = any(isinstance(item, np.ndarray) for item in items_of(key))
        return laid_out_by(trace, view.node, np.copy, view, as_array=True) if is_copy else view
    x = sliced(trace, a.node, entries)
    indices = checked_points(trace, x, arrays)
    if not adjacent:
        x = trace.transpose(x, [*arrays, *(axis for axis in range(x.rank) if axis not in arrays)])
    picked = composites.take_points(trace, x, indices, min(arrays) if adjacent else 0)
    return _laid_out(trace, picked, a, items_of(key))


def _laid_out(trace: Trace, picked: Node, a: Tracer, items: tuple[Any, ...]) -> Tracer:
    """Return what an index with arrays in it has picked, in the order that NumPy gives it."""
    places = [at for at, item in enumerate(items) if not isinstance(item, slice | NoneType | EllipsisType)]
    whole = (slice(None) if at in places else item for at, item in enumerate(items) if item is not None)
    whole_axes = _getitem(trace, a, tuple(whole))

    def pick(source: Any, *indices: Any) -> Any:
        small = dict(zip(places, indices, strict=True))
        return source[*(small.get(at, slice(None) if type(x) is slice else x) for at, x in enumerate(items))]

    return rehearsed(trace, picked, pick, whole_axes, *(items[at] for at in places))


@handles(np.take, np.ndarray.take)
def _take(trace: Trace, a: Any, indices: Any, axis: int | None = None) -> Node:
    x, axis = lift_along(trace, a, axis)
    return composites.take(trace, x, _checked(trace, _positions(trace, indices), x.shape[axis]), axis)


@handles(np.take_along_axis)
def _take_along_axis(trace: Trace, arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    if not (isinstance(arr, np.ndarray) and isinstance(indices, np.ndarray) and indices.dtype.kind in "iu"):
        trace.fail("both operands must be arrays, and the indices integers", GeIndexError)
    x, along = lift_along(trace, arr, axis)
    picked = trace.gather(x, _checked(trace, lift(trace, indices), x.shape[along]), along)
    return laid_out_by(trace, picked, lambda a, b: np.take_along_axis(a, b, axis), arr, indices)
