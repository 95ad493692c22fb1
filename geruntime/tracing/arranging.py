"""Traces the NumPy functions that arrange arrays by means of simpler views and joins."""

from typing import Any

import numpy as np

from geruntime.core.integers import ceil_div
from geruntime.graph import composites, dims
from geruntime.graph.dims import Shape
from geruntime.tracing.arguments import (
    as_dims,
    as_ints,
    as_tracer,
    holds_tracer,
    lift_along,
    require_elements,
)
from geruntime.tracing.composing import Array, along, composes
from geruntime.tracing.handlers import HANDLERS, handles, wraps
from geruntime.tracing.hosting import hosted, new_size, on_host
from geruntime.tracing.memory_order import is_dense
from geruntime.tracing.promotion import convert
from geruntime.tracing.results import new_array
from geruntime.tracing.trace import Trace, as_int
from geruntime.tracing.tracer import Tracer

# Views


@composes(np.rot90)
def _rotated(trace: Trace, m: Tracer, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = trace.axes(as_ints(axes), m.ndim)
    turned = m[...]
    for _ in range(as_int(k) % 4):
        turned = np.swapaxes(np.flip(turned, second), first, second)
    return turned


@composes(np.rollaxis)
def _rollaxis(trace: Trace, a: Array, axis: int, start: int = 0) -> Any:
    source = trace.axis(axis, a.ndim)
    place = start if start == a.ndim else trace.axis(start, a.ndim)
    return np.moveaxis(a, source, place - (source < place))


@composes(np.atleast_3d)
def _atleast_3d(trace: Trace, a: Tracer, /) -> Any:
    return a if a.ndim > 2 else np.atleast_2d(a)[..., None]


@composes(np.broadcast_arrays)
def _broadcast_arrays(trace: Trace, *args: Any) -> tuple[Any, ...]:
    arrays = [as_tracer(trace, x) for x in args]
    shape = trace.broadcast_shapes(*(x.node.shape for x in arrays))
    return tuple(
        x
        if x.node.shape == shape
        else x.viewed(lambda node: trace.broadcast_to(node, shape), is_read_only=True)
        for x in arrays
    )


@composes(np.meshgrid)
def _meshgrid(trace: Trace, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        trace.fail("Valid values for `indexing` are 'xy' and 'ij'.")
    rank = len(xi)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    grids = [
        as_tracer(trace, x).reshape([np.size(x) if at == axis else 1 for at in range(rank)])
        for x, axis in zip(xi, axes, strict=True)
    ]
    whole = grids if sparse else _broadcast_arrays(trace, *grids)
    return tuple(grid.copy() for grid in whole) if copy else whole


def _register_split(function: Any, axis: int, least_rank: int) -> None:
    @composes(function)
    def split(trace: Trace, ary: Tracer, indices_or_sections: Any) -> Any:
        if ary.ndim < least_rank:
            trace.fail(f"it only works on arrays of {least_rank} or more dimensions")
        return np.split(ary, indices_or_sections, min(axis, ary.ndim - 1))


_register_split(np.vsplit, 0, 2)
_register_split(np.hsplit, 1, 1)
_register_split(np.dsplit, 2, 3)
composes(np.unstack)(lambda trace, x, /, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@wraps(np.reshape, np.ndarray.reshape, np.ravel, np.ndarray.ravel, np.ndarray.flatten)
def _in_any_order(usual: Any, trace: Trace, a: Any, *arguments: Any, **keywords: Any) -> Any:
    if arguments and isinstance(arguments[-1], str):
        *arguments, keywords["order"] = arguments  # type: ignore[assignment]
    if keywords.get("order") != "F":
        return usual(trace, a, *arguments, **keywords)
    del keywords["order"]
    shape = [keywords.pop("shape")] if "shape" in keywords else arguments
    if len(shape) == 1 and np.ndim(shape[0]):
        shape = shape[0]
    return usual(trace, a.T, *([tuple(shape)[::-1]] if len(shape) else ()), **keywords).T


@handles(np.diagonal, np.ndarray.diagonal)
def _diagonal(trace: Trace, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if a.ndim < 2:
        trace.fail("diag requires an array of at least two dimensions")
    axes, offset = trace.axes((axis1, axis2), a.ndim), as_int(offset)
    stack: Any = np.moveaxis(a, axes, (-2, -1))
    if not is_dense(stack.node.shape[-2:], stack.steps[-2:]):
        stack, offset = stack.mT, -offset
    *batch, rows, columns = stack.node.shape
    if not isinstance(columns, int) or not is_dense((rows, columns), stack.steps[-2:]):
        trace.refuse("only the diagonal of a dense matrix can be traced; index it with np.arange twice")
    start = max(offset, 0) + max(-offset, 0) * columns
    count = dims.maximum(dims.minimum(rows - max(-offset, 0), columns - max(offset, 0)), 0)
    part = {len(batch): slice(start, start + count * (columns + 1), columns + 1)}
    return stack.viewed(
        lambda x: composites.slice_axes(trace, trace.reshape(x, (*batch, rows * columns)), part),
        is_read_only=True,
    )


# New arrays


@composes(np.diag)
def _diag(trace: Trace, v: Tracer, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        trace.fail("Input must be 1- or 2-d.")
    if v.ndim == 2:
        return np.diagonal(v, k)
    line: Any = np.pad(v, (max(as_int(k), 0), max(-k, 0))) if k else v
    return np.triu(np.tril(line, k), k)


composes(np.diagflat)(lambda trace, v, k=0: np.diag(v.flatten(), k))


@composes(np.trace, np.ndarray.trace)
def _trace(trace: Trace, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    if a.ndim < 2:
        trace.fail("a trace needs at least two dimensions")
    stack: Any = np.moveaxis(a, trace.axes((axis1, axis2), a.ndim), (0, 1))
    stack = stack[max(-as_int(offset), 0) :, max(offset, 0) :]
    steps = trace.iota(dims.minimum(*stack.node.shape[:2]))
    return new_array(trace, composites.take_points(trace, stack.node, [steps, steps], 0)).sum(0, dtype).node


@composes(np.dstack)
def _dstack(trace: Trace, tup: Any) -> Any:
    return np.concatenate([_atleast_3d(trace, as_tracer(trace, x)) for x in tup], 2)


@composes(np.block)
def _block(trace: Trace, arrays: Any) -> Any:
    def depths(item: Any) -> set[tuple[int, int]]:
        """Return how deep each array lies, and its rank."""
        if isinstance(item, tuple) or (isinstance(item, list) and not item):
            trace.refuse("the blocks must be in lists that are not empty")
        return (
            {(1 + d, rank) for x in item for d, rank in depths(x)}
            if isinstance(item, list)
            else {(0, np.ndim(item))}
        )

    levels, ranks = zip(*depths(arrays), strict=True)
    if len(set(levels)) > 1:
        trace.fail("List depths are mismatched.")
    rank = max(*levels, *ranks)

    def joined(item: Any, level: int) -> Any:
        if level:
            return np.concatenate([joined(x, level - 1) for x in item], -level)
        return np.expand_dims(as_tracer(trace, item), tuple(range(rank - np.ndim(item))))

    return joined(arrays, levels[0]).node


@composes(np.resize)
def _resize(trace: Trace, a: Tracer, new_shape: Any) -> Any:
    shape, flat = as_dims(new_shape), a.flatten()
    require_elements(trace, flat.node.shape[0])
    for size in shape:
        trace.require_at_most(0, size, "all elements of `new_shape` must be non-negative")
    count = dims.product(shape)
    copies = trace.broadcast_to(flat.node, (ceil_div(count, flat.node.shape[0]), *flat.node.shape))
    return new_array(
        trace, trace.reshape(composites.span(trace, composites.flattened(trace, copies), 0, 0, count), shape)
    )


def _is_constant(index: Any) -> bool:
    parts = [index.start, index.stop, index.step] if isinstance(index, slice) else [index]
    return not holds_tracer(parts)


def _remaining_shape(trace: Trace, arr: Tracer, obj: Tracer, axis: Any = None) -> Shape:
    x, at = lift_along(trace, arr, axis)
    size = dims.maximum(x.shape[at] - 1, 0) if not obj.ndim else new_size(trace)
    return (*x.shape[:at], size, *x.shape[at + 1 :])


_delete_on_host = hosted(np.delete, _remaining_shape, trial={"obj": np.zeros_like})


@composes(np.delete)
def _delete(trace: Trace, arr: Tracer, obj: Any, axis: Any = None) -> Any:
    x, at = lift_along(trace, arr, axis)
    if not (_is_constant(obj) and isinstance(size := x.shape[at], int)):
        return _delete_on_host(
            trace, arr, np.zeros(0, int) if isinstance(obj, list) and not obj else obj, axis
        )
    kept = composites.take(trace, x, trace.constant(np.delete(np.arange(size), obj)), at)
    return (
        kept if isinstance(obj, list | np.ndarray) and np.size(obj) != 1 else _fortran_like(trace, kept, arr)
    )


def _fortran_like(trace: Trace, node: Any, model: Tracer) -> Any:
    """Return a new array that is in Fortran order if `model` is, and else in C order."""
    shape = model.node.shape
    is_fortran = is_dense(shape[::-1], model.steps[::-1]) and not is_dense(shape, model.steps)
    return HANDLERS[np.array](trace, node, order="F" if is_fortran else "C")


@composes(np.insert)
def _insert(trace: Trace, arr: Tracer, obj: Any, values: Any, axis: Any = None) -> Any:
    x, at = lift_along(trace, arr, axis)
    if type(obj) is not int:
        trace.refuse("only one constant position can be traced")
    size, message = x.shape[at], "index {} is out of bounds for an axis of size {}"
    if isinstance(size, int) and abs(obj) > size:
        raise IndexError(message.format(obj, size))
    trace.require_in_range(dims.maximum(size, abs(obj)), size, message, obj, size)
    old = new_array(trace, x)
    new: Array = new_array(trace, convert(trace, values, x.dtype))
    new = np.moveaxis(np.expand_dims(new, tuple(range(x.rank - new.ndim))), 0, at)
    new = np.broadcast_to(new, (*old.shape[:at], new.shape[at], *old.shape[at + 1 :]))
    joined: Any = np.concatenate([along(old, at, obj), new, along(old, at, obj, None)], at)
    return _fortran_like(trace, joined.node, arr)


def _repeated_shape(trace: Trace, a: Tracer, repeats: Tracer, axis: Any = None) -> Shape:
    x, at = lift_along(trace, a, axis)
    return (*x.shape[:at], new_size(trace), *x.shape[at + 1 :])


_repeat_on_host = hosted(np.repeat, _repeated_shape)


@wraps(np.repeat, np.ndarray.repeat)
def _repeat(usual: Any, trace: Trace, a: Any, repeats: Any, axis: Any = None) -> Any:
    is_counted = holds_tracer([repeats]) and np.ndim(repeats) > 0
    return (_repeat_on_host if is_counted else usual)(trace, a, repeats, axis)


@on_host(np.packbits, fails_by=())
def _packed(trace: Trace, a: Tracer, /, axis: Any = None, bitorder: str = "big") -> Shape:
    x, at = lift_along(trace, a, axis)
    return (*x.shape[:at], (x.shape[at] + 7) // 8, *x.shape[at + 1 :])


@on_host(np.unpackbits, fails_by=())
def _unpacked(trace: Trace, a: Tracer, /, axis: Any = None, *, bitorder: str = "big") -> Shape:
    x, at = lift_along(trace, a, axis)
    return (*x.shape[:at], 8 * x.shape[at], *x.shape[at + 1 :])
