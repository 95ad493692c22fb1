"""Traces the NumPy functions that make, convert, rearrange, join and split arrays."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import as_dims, as_ints, as_tracer, dtype_argument, lenient_axis, lift
from geruntime.tracing.handlers import handles
from geruntime.tracing.layout import is_dense
from geruntime.tracing.promotion import Operands, convert, promoted_arrays
from geruntime.tracing.recording import Recording
from geruntime.tracing.tracer import Tracer, laid_out_like, new_array

handles(np.shape)(lambda recording, a: a.shape)
handles(np.ndim)(lambda recording, a: a.ndim)
handles(np.size)(lambda recording, a, axis=None: a.size if axis is None else a.shape[axis])


@handles(np.result_type)
def _result_type(recording: Recording, *items: Any) -> np.dtype[Any]:
    values = [np.zeros((), item) if isinstance(item, np.dtype | type | str) else item for item in items]
    return Operands(recording, values).common_dtype().numpy


# Making and converting


@handles(np.full_like)
def _full_like(
    recording: Recording, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None
) -> Tracer:
    model = lift(recording, a)
    value = convert(recording, fill_value, dtype_argument(recording, dtype, model.dtype))
    node = recording.broadcast_to(value, model.shape if shape is None else as_dims(shape))
    return new_array(recording, node, a if node.rank == model.rank else None)


@handles(np.zeros_like, np.empty_like)
def _zeros_like(recording: Recording, a: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    return _full_like(recording, a, 0, dtype, shape=shape)


@handles(np.ones_like)
def _ones_like(recording: Recording, a: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    return _full_like(recording, a, 1, dtype, shape=shape)


@handles(np.astype, np.ndarray.astype)
def _astype(recording: Recording, a: Tracer, dtype: Any, order: str = "K", *, copy: bool = True) -> Tracer:
    wanted = dtype_argument(recording, dtype)
    if order == "C" and copy:
        return Tracer(recording, Memory(recording.cast(a.node, wanted)), is_scalar=a.is_scalar)
    if order != "K":
        recording.refuse(f"order={order!r} with copy={copy} cannot be traced")
    if not copy and wanted is a.last_node.dtype:
        return a
    result = laid_out_like(recording, recording.cast(a.node, wanted), a)
    result.is_scalar = a.is_scalar
    return result


@handles(np.asarray, np.asanyarray)
def _asarray(recording: Recording, a: Any, dtype: Any = None) -> Tracer:
    if isinstance(a, Tracer) and not a.is_scalar:
        return a if dtype is None else _astype(recording, a, dtype, copy=False)
    return _array(recording, a, dtype)


@handles(np.array)
def _array(recording: Recording, object: Any, dtype: Any = None) -> Tracer:
    node = (
        lift(recording, object)
        if dtype is None
        else convert(recording, object, dtype_argument(recording, dtype))
    )
    return new_array(recording, node, object)


handles(np.copy)(lambda recording, a: _array(recording, a))


@handles(np.ndarray.copy)
def _copy(recording: Recording, a: Tracer) -> Tracer:
    return Tracer(recording, Memory(a.node), is_scalar=a.is_scalar)


@handles(np.real)
def _real(recording: Recording, val: Tracer) -> Tracer:
    if val.dtype.kind == "c":
        recording.refuse("a view of the real part cannot be traced; astype gives a copy of it")
    return val


@handles(np.ndarray.fill)
def _fill(recording: Recording, a: Tracer, value: Any) -> None:
    node = convert(recording, value, a.last_node.dtype)
    if node.rank:
        recording.fail(f"fill takes one number, not an array of shape {node.shape}")
    if not a.is_scalar:
        a.write(node)


# Views


@handles(np.reshape)
def _reshape(recording: Recording, a: Tracer, /, shape: Any, order: str = "C") -> Tracer:
    if order != "C":
        recording.refuse(f"order={order!r} cannot be traced")
    return a.viewed(lambda x: recording.reshape(x, as_dims(shape)))


@handles(np.ndarray.reshape)
def _reshape_method(recording: Recording, a: Tracer, first: Any, *rest: Any, order: str = "C") -> Tracer:
    return _reshape(recording, a, (first, *rest) if rest else first, order)


@handles(np.ravel, np.ndarray.ravel)
def _ravel(recording: Recording, a: Tracer) -> Tracer:
    shares = not a.is_scalar and is_dense(a.last_node.shape, a.steps)
    return _reshape(recording, a, a.size) if shares else _flatten(recording, a)


@handles(np.ndarray.flatten)
def _flatten(recording: Recording, a: Tracer) -> Tracer:
    return Tracer(recording, Memory(composites.flattened(recording, a.node)))


@handles(np.transpose)
def _transpose(recording: Recording, a: Tracer, axes: Any = None) -> Tracer:
    return a.viewed(lambda x: recording.transpose(x, range(x.rank)[::-1] if axes is None else as_ints(axes)))


@handles(np.ndarray.transpose)
def _transpose_method(recording: Recording, a: Tracer, first: Any = None, *rest: int) -> Tracer:
    return _transpose(recording, a, (first, *rest) if rest else first)


@handles(np.swapaxes, np.ndarray.swapaxes)
def _swapaxes(recording: Recording, a: Tracer, axis1: int, axis2: int) -> Tracer:
    order = list(range(a.ndim))
    first, second = recording.axis(axis1, a.ndim), recording.axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return _transpose(recording, a, order)


@handles(np.matrix_transpose)
def _matrix_transpose(recording: Recording, x: Tracer) -> Tracer:
    return _swapaxes(recording, x, -1, -2)


@handles(np.moveaxis)
def _moveaxis(recording: Recording, a: Tracer, source: Any, destination: Any) -> Tracer:
    sources, places = (recording.axes(as_ints(axes), a.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        recording.fail("source and destination must have the same number of axes")
    moved = dict(zip(places, sources, strict=True))
    staying = (axis for axis in range(a.ndim) if axis not in sources)
    return _transpose(
        recording, a, [moved[place] if place in moved else next(staying) for place in range(a.ndim)]
    )


@handles(np.squeeze, np.ndarray.squeeze)
def _squeeze(recording: Recording, a: Tracer, axis: Any = None) -> Tracer:
    if lenient_axis(a.ndim, axis) is None:
        shape = a.last_node.shape
        if not all(isinstance(size, int) for size in shape):
            recording.refuse("which axes go would depend on a dynamic size; pass axis=")
        axis = [index for index, size in enumerate(shape) if size == 1]
    return a.viewed(lambda x: composites.drop_axes(recording, x, as_ints(axis)))


@handles(np.expand_dims)
def _expand_dims(recording: Recording, a: Any, axis: Any) -> Tracer:
    return as_tracer(recording, a).viewed(lambda x: composites.insert_axes(recording, x, as_ints(axis)))


@handles(np.broadcast_to)
def _broadcast_to(recording: Recording, array: Any, shape: Any) -> Tracer:
    return as_tracer(recording, array).viewed(
        lambda x: recording.broadcast_to(x, as_dims(shape)), is_read_only=True
    )


@handles(np.flip)
def _flip(recording: Recording, m: Tracer, axis: Any = None) -> Node | Tracer:
    if not m.ndim and axis is None:
        return m.node
    axes = range(m.ndim) if axis is None else as_ints(axis)
    return m.viewed(lambda x: composites.slice_axes(recording, x, dict.fromkeys(axes, slice(None, None, -1))))


handles(np.flipud)(lambda recording, m: _flip(recording, m, 0))
handles(np.fliplr)(lambda recording, m: _flip(recording, m, 1))


def _at_least(rank: int, recording: Recording, a: Any) -> Tracer:
    array = as_tracer(recording, a)
    return array if array.ndim >= rank else _expand_dims(recording, array, range(rank - array.ndim))


handles(np.atleast_1d)(partial(_at_least, 1))
handles(np.atleast_2d)(partial(_at_least, 2))


# Joining and splitting


@handles(np.concatenate)
def _concatenate(recording: Recording, arrays: Any, /, axis: int | None = 0) -> Tracer:
    if axis is None:
        parts = [
            composites.flattened(recording, part) for part in Operands(recording, list(arrays)).promoted()
        ]
        return new_array(recording, recording.concat(parts, 0))
    return new_array(recording, recording.concat(promoted_arrays(recording, *arrays), axis), *arrays)


@handles(np.stack)
def _stack(recording: Recording, arrays: Any, axis: int = 0) -> Tracer:
    return _concatenate(recording, [_expand_dims(recording, array, axis) for array in arrays], axis)


@handles(np.vstack)
def _vstack(recording: Recording, tup: Any) -> Tracer:
    return _concatenate(recording, [_at_least(2, recording, array) for array in tup], 0)


@handles(np.hstack)
def _hstack(recording: Recording, tup: Any) -> Tracer:
    parts = [_at_least(1, recording, array) for array in tup]
    return _concatenate(recording, parts, 0 if parts[0].ndim == 1 else 1)


@handles(np.column_stack)
def _column_stack(recording: Recording, tup: Any) -> Tracer:
    parts = [_at_least(1, recording, array) for array in tup]
    return _concatenate(recording, [_expand_dims(recording, x, 1) if x.ndim == 1 else x for x in parts], 1)


@handles(np.append)
def _append(recording: Recording, arr: Any, values: Any, axis: int | None = None) -> Tracer:
    return _concatenate(recording, [as_tracer(recording, x) for x in (arr, values)], axis)


def _cut(recording: Recording, a: Tracer, edges: Sequence[Any], axis: int) -> list[Tracer]:
    def piece(part: slice) -> Tracer:
        return a.viewed(lambda x: composites.slice_axes(recording, x, {axis: part}))

    return [piece(slice(*ends)) for ends in pairwise([None, *edges, None])]


@handles(np.split)
def _split(recording: Recording, ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    if np.ndim(indices_or_sections):
        return _cut(recording, ary, as_dims(indices_or_sections), axis)
    count = _sections(recording, indices_or_sections)
    size = ary.last_node.shape[recording.axis(axis, ary.ndim)]
    recording.require(
        size % count, [0], f"an axis of size {{}} does not split into {count} equal parts", size
    )
    return _cut(recording, ary, [size // count * index for index in range(1, count)], axis)


@handles(np.array_split)
def _array_split(recording: Recording, ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    if np.ndim(indices_or_sections):
        return _split(recording, ary, indices_or_sections, axis)
    count = _sections(recording, indices_or_sections)
    length, longer = divmod(int(ary.shape[recording.axis(axis, ary.ndim)]), count)
    return _cut(
        recording, ary, list(accumulate(length + (index < longer) for index in range(count - 1))), axis
    )


def _sections(recording: Recording, count: Any) -> int:
    if int(count) < 1:
        recording.fail("the number of sections must be at least 1")
    return int(count)
