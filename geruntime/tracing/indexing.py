"""Traces reading and writing by index."""

import operator
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, INT64, UINT64
from geruntime.core.errors import GeIndexError, GeTypeError
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node, Requirement
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import as_dim, as_tracer, lift, lift_along
from geruntime.tracing.bounds import checked_indices
from geruntime.tracing.handlers import handles
from geruntime.tracing.promotion import convert, stored
from geruntime.tracing.results import laid_out_by, rehearsed
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import DynamicSize, Tracer

VIEW_BY_VALUE = "an array that a traced integer selects is read-only; call .copy()"

# One entry of an index: a new axis, a position, a slice, or an array of positions.
Entry = None | int | dims.Expr | slice | Node


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _entry(trace: Trace, item: Any) -> Any:
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        start, stop = (None if end is None else _end(end) for end in (item.start, item.stop))
        return slice(start, stop, None if item.step is None else operator.index(item.step))
    if issubclass(type(item), int | np.integer | DynamicSize) and type(item) is not bool:
        return as_dim(item)
    node = _positions(trace, item)
    if node.dtype is UINT64 and isinstance(item, np.generic):
        return stored(trace, item, INT64)
    if node.dtype is BOOL:
        trace.refuse("the shape of a masked selection depends on values; use np.where")
    return node


def _end(end: Any) -> Dim:
    return end.dim if isinstance(end, DynamicSize) else operator.index(end)


def _positions(trace: Trace, item: Any) -> Node:
    node = lift(trace, item)
    if isinstance(item, list | tuple) and 0 in node.shape:
        return trace.cast(node, INT64)
    if node.dtype.kind not in "biu":
        trace.fail(
            f"arrays used as indices must be of integer or boolean type, not {node.dtype}", GeIndexError
        )
    return node


def _parse(trace: Trace, key: Any, rank: int) -> tuple[list[Entry], bool]:
    """Return an index with every axis spelled out, and whether its arrays and positions stand side by side."""
    entries = [_entry(trace, item) for item in _items(key)]
    advanced = [at for at, entry in enumerate(entries) if isinstance(entry, int | dims.Expr | Node)]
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
            demand = dims.maximum(-margin, 0), (0,), Fault.INDEX.message, (index, size)
            trace.requirements.setdefault(Requirement(*demand, trace.origin, GeIndexError))
    return position


def _basic(trace: Trace, x: Node, entries: list[Entry]) -> Node:
    """Apply the positions, slices and new axes of an index. An axis that an array indexes is left whole."""
    sizes = iter(x.shape)
    bounds: list[tuple[Dim, int, Dim]] = []
    shape: list[Dim] = []
    for entry in entries:
        if entry is None:
            shape.append(1)
        elif isinstance(entry, slice | Node):
            bounds.append(
                composites.slice_bounds(
                    trace, entry if isinstance(entry, slice) else slice(None), next(sizes)
                )
            )
            shape.append(bounds[-1][2])
        else:
            bounds.append((_position(trace, entry, next(sizes)), 1, 1))
    return trace.reshape(trace.slice(x, *zip(*bounds, strict=True)) if bounds else x, shape)


@handles(operator.getitem)
def _getitem(trace: Trace, a: Tracer, key: Any) -> Node | Tracer:
    entries, adjacent = _parse(trace, key, a.ndim)
    remaining = [entry for entry in entries if not isinstance(entry, int | dims.Expr)]
    arrays = {axis: entry for axis, entry in enumerate(remaining) if isinstance(entry, Node)}
    if not arrays:
        view = as_tracer(trace, a).viewed(lambda x: _basic(trace, x, entries))
        has_ellipsis = any(item is Ellipsis for item in _items(key))
        return view if view.ndim or has_ellipsis else view.node
    x = _basic(trace, a.node, entries)
    indices = list(arrays.values())
    if 0 in (shape := trace.broadcast_shapes(*(index.shape for index in indices))):
        indices = [trace.broadcast_to(index, shape) for index in indices]  # NumPy reads none of them
    indices = [
        checked_indices(trace, index, x.shape[axis]) for axis, index in zip(arrays, indices, strict=True)
    ]
    if not adjacent:
        x = trace.transpose(x, [*arrays, *(axis for axis in range(x.rank) if axis not in arrays)])
    picked = composites.take_points(trace, x, indices, min(arrays) if adjacent else 0)
    if picked.rank and all(not index.rank for index in arrays.values()):
        a.memory.protection = a.memory.protection or VIEW_BY_VALUE
        return Tracer(trace, Memory(picked, VIEW_BY_VALUE))
    return _laid_out(trace, picked, a, _items(key))


def _laid_out(trace: Trace, picked: Node, a: Tracer, items: tuple[Any, ...]) -> Tracer:
    """Return what an index with arrays in it has picked, in the order that NumPy gives it."""
    places = [at for at, item in enumerate(items) if not isinstance(item, slice | NoneType | EllipsisType)]
    whole = (slice(None) if at in places else item for at, item in enumerate(items) if item is not None)
    sliced = _getitem(trace, a, tuple(whole))

    def pick(source: Any, *indices: Any) -> Any:
        small = dict(zip(places, indices, strict=True))
        return source[*(small.get(at, slice(None) if type(x) is slice else x) for at, x in enumerate(items))]

    has_ellipsis = any(item is Ellipsis for item in items)
    return rehearsed(trace, picked, pick, sliced, *(items[at] for at in places), as_array=has_ellipsis)


@handles(operator.setitem)
def _setitem(trace: Trace, a: Tracer, key: Any, value: Any) -> None:
    if a.is_scalar:
        trace.fail("a NumPy scalar does not support item assignment", GeTypeError)
    a.chain.require_writable(trace, a.memory)
    if isinstance(key, Tracer | np.ndarray) and key.dtype == np.bool_:
        mask, new = lift(trace, key), convert(trace, value, a.last_node.dtype)
        if new.rank:
            trace.refuse("only one number can be written through a mask; use np.where")
        if mask.shape != a.last_node.shape[: mask.rank]:
            trace.fail(f"a mask of shape {mask.shape} does not match shape {a.last_node.shape}", GeIndexError)
        a.write(trace.where(composites.insert_axes(trace, mask, range(mask.rank, a.ndim)), new, a.node))
        return
    entries, _ = _parse(trace, key, a.ndim)
    if any(isinstance(entry, Node) for entry in entries):
        trace.refuse("a write through an array of indices cannot be traced; use np.where")
    view = a.viewed(lambda x: _basic(trace, x, entries))
    if isinstance(value, Tracer) and value.memory is a.memory and value.chain.shows_same_as(view.chain):
        return  # the end of `a[i] += b`, which has already written through the view
    new = stored(trace, value, a.last_node.dtype)
    is_element = not view.ndim and not any(item is Ellipsis for item in _items(key))
    if new.rank > view.ndim and (is_element or isinstance(value, list | tuple)):
        trace.fail(f"a sequence of shape {new.shape} cannot be assigned to shape {view.last_node.shape}")
    view.write(composites.drop_axes(trace, new, range(new.rank - view.ndim)))


@handles(np.take, np.ndarray.take)
def _take(trace: Trace, a: Any, indices: Any, axis: int | None = None) -> Node:
    x, axis = lift_along(trace, a, axis)
    return composites.take(trace, x, checked_indices(trace, _positions(trace, indices), x.shape[axis]), axis)


@handles(np.take_along_axis)
def _take_along_axis(trace: Trace, arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    if not (isinstance(arr, np.ndarray) and isinstance(indices, np.ndarray) and indices.dtype.kind in "iu"):
        trace.fail("both operands must be arrays, and the indices integers", GeIndexError)
    x, along = lift_along(trace, arr, axis)
    picked = trace.gather(x, checked_indices(trace, lift(trace, indices), x.shape[along]), along)
    return laid_out_by(trace, picked, lambda a, b: np.take_along_axis(a, b, axis), arr, indices)
