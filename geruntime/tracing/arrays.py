"""Traces the NumPy functions that make, convert, rearrange, join and split arrays."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import (
    as_axes,
    as_dims,
    as_ints,
    as_tracer,
    dtype_argument,
    lenient_axis,
    lift,
)
from geruntime.tracing.handlers import handles
from geruntime.tracing.memory_order import is_dense
from geruntime.tracing.promotion import Operands, convert, promoted_arrays, stored
from geruntime.tracing.results import laid_out_by, new_array, rehearsed
from geruntime.tracing.trace import Trace, as_int
from geruntime.tracing.tracer import Tracer, is_weak

handles(np.shape)(lambda trace, a: a.shape)
handles(np.ndim)(lambda trace, a: a.ndim)


@handles(np.size)
def _size(trace: Trace, a: Tracer, axis: Any = None) -> Any:
    return (
        a.size if axis is None else math.prod(a.shape[along] for along in trace.axes(as_ints(axis), a.ndim))
    )


@handles(np.result_type)
def _result_type(trace: Trace, *items: Any) -> np.dtype[Any]:
    values = [np.zeros((), item) if isinstance(item, np.dtype | type | str) else item for item in items]
    return Operands(trace, values).common_dtype().numpy


# Making and converting


def _copy_of(trace: Trace, node: Node, model: Any, order: Any, *, as_array: bool = True) -> Tracer:
    """Return `node` as a copy of `model` in this `order` would be laid out."""
    if order not in ("K", "C", "F", "A"):
        trace.refuse(f"order={order!r} cannot be traced; give one of 'K', 'C', 'F' and 'A'")
    lay_out = rehearsed if order == "F" else laid_out_by
    shape = (2,) * node.rank
    return lay_out(
        trace, node, lambda a: np.empty_like(a, order=order, shape=shape), model, as_array=as_array
    )


@handles(np.full_like)
def _full_like(
    trace: Trace, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Tracer:
    model = lift(trace, a)
    value = convert(trace, fill_value, dtype_argument(trace, dtype, model.dtype))
    return _copy_of(
        trace, trace.broadcast_to(value, model.shape if shape is None else as_dims(shape)), a, order
    )


@handles(np.zeros_like, np.empty_like)
def _zeros_like(trace: Trace, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Tracer:
    return _full_like(trace, a, 0, dtype, order, shape=shape)


@handles(np.ones_like)
def _ones_like(trace: Trace, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Tracer:
    return _full_like(trace, a, 1, dtype, order, shape=shape)


@handles(np.astype, np.ndarray.astype)
def _astype(trace: Trace, a: Tracer, dtype: Any, order: Any = "K", *, copy: bool = True) -> Tracer:
    wanted = dtype_argument(trace, dtype)
    if not copy and a.dtype == wanted.numpy:
        if order == "K" or (order == "C" and is_dense(a.last_node.shape, a.steps)):
            return a
        trace.refuse(f"order={order!r} cannot be traced with copy=False; leave that out")
    return _copy_of(trace, convert(trace, a, wanted), a, order, as_array=not a.is_scalar)


@handles(np.asarray, np.asanyarray)
def _asarray(trace: Trace, a: Any, dtype: Any = None) -> Tracer:
    if isinstance(a, list | tuple) or is_weak(a):
        return _array(trace, a, dtype)
    array = as_tracer(trace, a)
    return array if dtype is None else _astype(trace, array, dtype, copy=False)


@handles(np.array)
def _array(
    trace: Trace, object: Any, dtype: Any = None, *, copy: bool = True, order: Any = "K", ndmin: int = 0
) -> Tracer:
    if copy is not True:
        trace.refuse("only copy=True can be traced; use np.asarray")
    node = lift(trace, object) if dtype is None else convert(trace, object, dtype_argument(trace, dtype))
    return _at_least(ndmin, trace, _copy_of(trace, node, object, order))


def _contiguous(order: str, trace: Trace, a: Any, dtype: Any = None) -> Tracer:
    array = _at_least(1, trace, _asarray(trace, a, dtype))
    step = 1 if order == "C" else -1
    return (
        array
        if is_dense(array.node.shape[::step], array.steps[::step])
        else _array(trace, array, order=order)
    )


handles(np.ascontiguousarray)(partial(_contiguous, "C"))
handles(np.asfortranarray)(partial(_contiguous, "F"))


handles(np.copy)(lambda trace, a, order="K": _array(trace, a, order=order))


@handles(np.ndarray.copy)
def _copy(trace: Trace, a: Tracer, order: Any = "C") -> Tracer:
    return _copy_of(trace, a.node, a, order, as_array=not a.is_scalar)


@handles(np.ndarray.fill)
def _fill(trace: Trace, a: Tracer, value: Any) -> None:
    node = stored(trace, value, a.last_node.dtype)
    if node.rank:
        trace.fail(f"fill takes one number, not an array of shape {node.shape}")
    if not a.is_scalar:
        a.write(node)


# Views


def _require_c_order(trace: Trace, order: Any) -> None:
    if order != "C":
        trace.refuse(f"order={order!r} cannot be traced; transpose the array instead")


@handles(np.reshape)
def _reshape(trace: Trace, a: Tracer, /, shape: Any, order: str = "C") -> Tracer:
    _require_c_order(trace, order)
    return a.viewed(lambda x: trace.reshape(x, as_dims(shape)))


@handles(np.ndarray.reshape)
def _reshape_method(trace: Trace, a: Tracer, first: Any, /, *rest: Any, order: str = "C") -> Tracer:
    return _reshape(trace, a, (first, *rest) if rest else first, order)


@handles(np.ravel, np.ndarray.ravel)
def _ravel(trace: Trace, a: Tracer, order: str = "C") -> Tracer:
    _require_c_order(trace, order)
    if is_dense(a.last_node.shape, a.steps):
        return _reshape(trace, a, a.size)
    return a.copied(composites.flattened(trace, a.node))


@handles(np.ndarray.flatten)
def _flatten(trace: Trace, a: Tracer, order: str = "C") -> Tracer:
    _require_c_order(trace, order)
    return new_array(trace, composites.flattened(trace, a.node))


@handles(np.transpose)
def _transpose(trace: Trace, a: Tracer, axes: Any = None) -> Tracer:
    return a.viewed(lambda x: trace.transpose(x, range(x.rank)[::-1] if axes is None else as_ints(axes)))


@handles(np.ndarray.transpose)
def _transpose_method(trace: Trace, a: Tracer, first: Any = None, /, *rest: int) -> Tracer:
    return _transpose(trace, a, (first, *rest) if rest else first)


@handles(np.swapaxes, np.ndarray.swapaxes)
def _swapaxes(trace: Trace, a: Tracer, axis1: int, axis2: int) -> Tracer:
    order = list(range(a.ndim))
    first, second = trace.axis(axis1, a.ndim), trace.axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return _transpose(trace, a, order)


@handles(np.matrix_transpose)
def _matrix_transpose(trace: Trace, x: Tracer) -> Tracer:
    return _swapaxes(trace, x, -1, -2)


@handles(np.moveaxis)
def _moveaxis(trace: Trace, a: Tracer, source: Any, destination: Any) -> Tracer:
    sources, places = (trace.axes(as_ints(axes), a.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        trace.fail("source and destination must have the same number of axes")
    moved = dict(zip(places, sources, strict=True))
    staying = (axis for axis in range(a.ndim) if axis not in sources)
    return _transpose(
        trace, a, [moved[place] if place in moved else next(staying) for place in range(a.ndim)]
    )


@handles(np.squeeze, np.ndarray.squeeze)
def _squeeze(trace: Trace, a: Tracer, axis: Any = None) -> Tracer:
    if lenient_axis(a.ndim, axis) is None:
        shape = a.node.shape
        if not all(isinstance(size, int) for size in shape):
            trace.refuse("which axes go would depend on a dynamic size; pass axis=")
        axis = tuple(index for index, size in enumerate(shape) if size == 1)
    axes = as_axes(axis)
    return a.viewed(lambda x: composites.drop_axes(trace, x, axes)) if axes else a


@handles(np.expand_dims)
def _expand_dims(trace: Trace, a: Any, axis: Any) -> Tracer:
    return as_tracer(trace, a).viewed(lambda x: composites.insert_axes(trace, x, as_ints(axis)))


@handles(np.broadcast_to)
def _broadcast_to(trace: Trace, array: Any, shape: Any) -> Tracer:
    return as_tracer(trace, array).viewed(lambda x: trace.broadcast_to(x, as_dims(shape)), is_read_only=True)


@handles(np.flip)
def _flip(trace: Trace, m: Tracer, axis: Any = None) -> Node | Tracer:
    if not m.ndim and axis is None:
        return m.node
    axes = range(m.ndim) if axis is None else as_ints(axis)
    return m.viewed(lambda x: composites.slice_axes(trace, x, dict.fromkeys(axes, slice(None, None, -1))))


handles(np.flipud)(lambda trace, m: _flip(trace, m, 0))
handles(np.fliplr)(lambda trace, m: _flip(trace, m, 1))


def _at_least(rank: int, trace: Trace, a: Any) -> Tracer:
    array = as_tracer(trace, a)
    return array if array.ndim >= rank else _expand_dims(trace, array, range(rank - array.ndim))


handles(np.atleast_1d)(partial(_at_least, 1))
handles(np.atleast_2d)(partial(_at_least, 2))


# Joining and splitting


@handles(np.concatenate)
def _concatenate(trace: Trace, arrays: Any, /, axis: int | None = 0) -> Tracer:
    if axis is None:
        parts = [composites.flattened(trace, part) for part in Operands(trace, list(arrays)).promoted()]
        return new_array(trace, trace.concat(parts, 0))
    arrays = list(arrays)
    joined = trace.concat(promoted_arrays(trace, *arrays), axis)
    return laid_out_by(trace, joined, lambda *parts: np.concatenate(parts, axis), *arrays)


@handles(np.stack)
def _stack(trace: Trace, arrays: Any, axis: int = 0) -> Tracer:
    return _concatenate(trace, [_expand_dims(trace, array, as_int(axis)) for array in arrays], axis)


@handles(np.vstack)
def _vstack(trace: Trace, tup: Any) -> Tracer:
    return _concatenate(trace, [_at_least(2, trace, array) for array in tup], 0)


@handles(np.hstack)
def _hstack(trace: Trace, tup: Any) -> Tracer:
    parts = [_at_least(1, trace, array) for array in tup]
    return _concatenate(trace, parts, 0 if parts[0].ndim == 1 else 1)


@handles(np.column_stack)
def _column_stack(trace: Trace, tup: Any) -> Tracer:
    parts = [_at_least(1, trace, array) for array in tup]
    return _concatenate(trace, [_expand_dims(trace, x, 1) if x.ndim == 1 else x for x in parts], 1)


@handles(np.append)
def _append(trace: Trace, arr: Any, values: Any, axis: int | None = None) -> Tracer:
    return _concatenate(trace, [as_tracer(trace, x) for x in (arr, values)], axis)


def _cut(trace: Trace, a: Tracer, edges: Sequence[Any], axis: int) -> list[Tracer]:
    def piece(part: slice) -> Tracer:
        return a.viewed(lambda x: composites.slice_axes(trace, x, {axis: part}))

    return [piece(slice(*ends)) for ends in pairwise([None, *edges, None])]


@handles(np.split)
def _split(trace: Trace, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    ary = as_tracer(trace, ary)
    if np.ndim(indices_or_sections):
        return _cut(trace, ary, as_dims(indices_or_sections), axis)
    count = _sections(trace, indices_or_sections)
    size = ary.last_node.shape[trace.axis(axis, ary.ndim)]
    trace.require(size % count, [0], f"an axis of size {{}} does not split into {count} equal parts", size)
    return _cut(trace, ary, [size // count * index for index in range(1, count)], axis)


@handles(np.array_split)
def _array_split(trace: Trace, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    ary = as_tracer(trace, ary)
    if np.ndim(indices_or_sections):
        return _split(trace, ary, indices_or_sections, axis)
    count = _sections(trace, indices_or_sections)
    length, longer = divmod(int(ary.shape[trace.axis(axis, ary.ndim)]), count)
    return _cut(trace, ary, list(accumulate(length + (index < longer) for index in range(count - 1))), axis)


def _sections(trace: Trace, count: Any) -> int:
    if int(count) < 1 or int(count) != count:
        trace.fail(f"the number of sections must be a whole number, and at least 1, not {count}")
    return int(count)
