"""Traces the NumPy functions that choose among arrays, or write into one by a mask or by flat positions."""

from typing import Any

import numpy as np

from geruntime.core.errors import GeIndexError, GeTypeError
from geruntime.graph import dims
from geruntime.graph.dims import Shape
from geruntime.graph.faults import Fault
from geruntime.tracing.arguments import as_dims, as_tracer, lift, require_elements
from geruntime.tracing.compacting import nonzero
from geruntime.tracing.composing import Array, composes
from geruntime.tracing.handlers import HANDLERS, wraps
from geruntime.tracing.hosting import on_host, shape_of
from geruntime.tracing.memory_order import is_dense
from geruntime.tracing.promotion import Operands, convert, numpy_stand_in
from geruntime.tracing.results import new_array
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


@wraps(np.where)
def _where(usual: Any, trace: Trace, condition: Any, /, *choices: Any) -> Any:
    return usual(trace, condition, *choices) if choices else nonzero(trace, condition)


@composes(np.select)
def _select(trace: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Tracer:
    conditions = [lift(trace, condition) for condition in condlist]
    if not conditions or len(conditions) != len(choicelist):
        trace.fail("there must be as many choices as conditions, and at least one")
    if any(condition.dtype.kind != "b" for condition in conditions):
        trace.fail("each condition must be a boolean array", GeTypeError)
    *choices, result = Operands(trace, [*choicelist, default]).promoted()
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = trace.where(condition, choice, result)
    return new_array(trace, result)


@composes(np.piecewise)
def _piecewise(trace: Trace, x: Array, condlist: Any, funclist: Any) -> Any:
    conditions = [
        as_tracer(trace, c) for c in (condlist if isinstance(condlist, list | tuple) else [condlist])
    ]
    if not x.ndim or any(condition.ndim != x.ndim for condition in conditions):
        trace.refuse("each condition must be an array of the shape of x")
    masks = [condition.astype(bool) for condition in conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), axis=0))
    if len(funclist) != len(masks):
        trace.fail(
            f"with {len(masks)} condition(s), either {len(masks)} or {len(masks) + 1} functions are expected"
        )
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask]) if callable(piece) else piece
    return result


def _within(trace: Trace, index: Any, size: Any, mode: Any) -> Any:
    """Return positions that are wrapped or clipped to an axis, or for the mode "raise", as they are."""
    if mode not in ("raise", "wrap", "clip"):
        trace.refuse(f"mode={mode!r} cannot be traced")
    if index.dtype.kind not in "biu":
        trace.refuse("the indices must be integers")
    index = index.astype(np.int64)
    return index if mode == "raise" else index % size if mode == "wrap" else np.clip(index, 0, size - 1)


@composes(np.choose, np.ndarray.choose)
def _choose(trace: Trace, a: Tracer, choices: Any, *, mode: str = "raise") -> Any:
    options = Operands(trace, list(choices)).promoted()
    index = _within(trace, a, len(options), mode)
    if mode == "raise":
        trace.forbid(((index < 0) | (index >= len(options))).node, Fault.NO_SUCH_CHOICE)
    result = trace.broadcast_to(options[0], trace.broadcast_shapes(index.node.shape, options[0].shape))
    for number, option in enumerate(options[1:], 1):
        result = trace.where((index == number).node, option, result)
    return result


@wraps(np.take, np.ndarray.take)
def _take(usual: Any, trace: Trace, a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    if mode != "raise":
        a = as_tracer(trace, a)
        size = a.size if axis is None else a.shape[trace.axis(axis, a.ndim)]
        indices = _within(trace, as_tracer(trace, indices), size, mode)
    return usual(trace, a, indices, axis)


def _cycled(trace: Trace, values: Any, target: Tracer, count: Any) -> Any:
    """Return `count` values for an array, repeated as often as it takes. One alone is left to broadcast."""
    flat = new_array(trace, convert(trace, values, target.node.dtype)).flatten()
    (size,) = flat.node.shape
    if size != as_dims(count)[0]:
        require_elements(trace, size)
    if size == 1 or size == as_dims(count)[0]:
        return flat[0] if size == 1 else flat
    return flat[HANDLERS[np.arange](trace, count) % flat.size]


def _target(trace: Trace, a: Any) -> Tracer:
    if not isinstance(a, Tracer) or a.is_scalar:
        trace.refuse("a traced result cannot be written into a plain array")
    a.chain.require_writable(trace, a.memory)
    return a


@composes(np.put, np.ndarray.put)
def _put(trace: Trace, a: Any, ind: Tracer, v: Any, mode: str = "raise") -> None:
    is_view = is_dense(_target(trace, a).node.shape, a.steps)
    flat = a.reshape(a.size) if is_view else a.flatten()
    flat[_within(trace, ind.flatten(), a.size, mode)] = _cycled(trace, v, a, ind.size)
    if not is_view:
        a[...] = flat.reshape(a.shape)


def _flat_mask(trace: Trace, a: Tracer, mask: Tracer) -> Any:
    sizes = (dims.product(x.node.shape) for x in (a, mask))
    trace.require(next(sizes), [*sizes], "mask and data must be the same size")
    return mask.astype(bool).reshape(a.size)


@composes(np.putmask)
def _putmask(trace: Trace, a: Any, mask: Tracer, values: Any) -> None:
    flat = _target(trace, a).flatten()
    if isinstance(values, np.ndarray) and not np.can_cast(values.dtype, a.dtype):
        trace.fail(f"cannot cast the values from {values.dtype} to {a.dtype} safely", GeTypeError)
    a[...] = np.where(_flat_mask(trace, a, mask), _cycled(trace, values, a, a.size), flat).reshape(a.shape)


@composes(np.place)
def _place(trace: Trace, arr: Any, mask: Tracer, vals: Any) -> None:
    flat, chosen = _target(trace, arr).flatten(), _flat_mask(trace, arr, mask)
    if isinstance(vals, np.ndarray) and not np.can_cast(vals.dtype, arr.dtype):
        trace.fail(f"cannot cast the values from {vals.dtype} to {arr.dtype} safely", GeTypeError)
    new = _cycled(trace, vals, arr, arr.size)
    new = new[np.maximum(np.cumsum(chosen) - 1, 0)] if new.ndim else new
    arr[...] = np.where(chosen, new, flat).reshape(arr.shape)


@composes(np.put_along_axis)
def _put_along_axis(trace: Trace, arr: Any, indices: Tracer, values: Any, axis: int) -> None:
    if _target(trace, arr).ndim != indices.ndim:
        trace.fail("`indices` and `arr` must have the same number of dimensions")
    if indices.dtype.kind not in "iu":
        trace.fail("`indices` must be an integer array", GeIndexError)
    if axis is None:
        trace.refuse("axis=None cannot be traced; use np.put")
    key = list(_open_mesh(trace, *(HANDLERS[np.arange](trace, size) for size in arr.shape)))
    key[trace.axis(axis, arr.ndim)] = indices
    arr[tuple(key)] = values


@composes(np.copyto)
def _copyto(trace: Trace, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    wanted = _target(trace, dst).node.dtype
    given = (
        Operands(trace, [src, dst]).common_dtype()
        if np.isscalar(src) and not isinstance(src, np.generic)
        else lift(trace, src).dtype
    )
    if not np.can_cast(numpy_stand_in(given), numpy_stand_in(wanted), casting):
        trace.fail(f"cannot cast from {given} to {wanted} by the rule {casting!r}", GeTypeError)
    if (mask := lift(trace, where)).dtype.kind != "b":
        trace.fail(f"where= must be boolean, not {mask.dtype}", GeTypeError)
    new = convert(trace, src, wanted)
    dst[...] = new_array(trace, new if where is True else trace.where(mask, new, dst.node))


@composes(np.fill_diagonal)
def _fill_diagonal(trace: Trace, a: Any, val: Any) -> None:
    if _target(trace, a).ndim != 2:
        trace.refuse("only the diagonal of a matrix can be filled")
    steps = new_array(trace, trace.iota(dims.minimum(*a.node.shape)))
    new, columns = _cycled(trace, val, a, steps.size), a.shape[1]
    if type(columns) is int and is_dense(a.node.shape, a.steps):
        a.reshape(a.size)[: steps.size * (columns + 1) : columns + 1] = new
    else:
        a[steps, steps] = new


@composes(np.ix_)
def _open_mesh(trace: Trace, *sequences: Any) -> tuple[Tracer, ...]:
    lines = [as_tracer(trace, sequence) for sequence in sequences]
    if any(line.ndim != 1 for line in lines):
        trace.fail("Cross index must be 1 dimensional")
    lines = [
        line.astype(np.intp) if line.node.shape == (0,) and not isinstance(given, np.ndarray) else line
        for line, given in zip(lines, sequences, strict=True)
    ]
    lines = [nonzero(trace, line)[0] if line.dtype == bool else line for line in lines]
    return tuple(
        line[(*[None] * at, slice(None), *[None] * (len(lines) - at - 1))] for at, line in enumerate(lines)
    )


@composes(np.unravel_index)
def _unravel_index(trace: Trace, indices: Tracer, shape: Any) -> tuple[Any, ...]:
    sizes = as_dims(shape)
    if indices.dtype.kind not in "iu" or not sizes:
        trace.refuse("only integers, and a shape with axes, can be traced")
    flat, found = indices.astype(np.int64)[()], []
    if not dims.is_nonnegative((known := trace.bounds.get(flat.node, (-1, 0)))[0]) or not dims.is_nonnegative(
        dims.product(sizes) - 1 - known[1]
    ):
        total = new_array(trace, trace.scalar(dims.product(sizes), flat.node.dtype))
        trace.forbid(((flat < 0) | (flat >= total)).node, Fault.NO_SUCH_CHOICE)
    for size in sizes[::-1]:
        length = new_array(trace, trace.scalar(size, flat.node.dtype))
        flat, rest = flat // length, flat % length
        found.append(rest)
    return tuple(found[::-1])


@on_host(
    np.ravel_multi_index,
    trial={
        "multi_index": lambda parts: tuple(map(np.zeros_like, parts)),
        "dims": lambda sizes: [1] * np.size(sizes),
    },
)
def _flat_indices(trace: Trace, multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Shape:
    if not isinstance(multi_index, list | tuple) or not all(
        isinstance(x, np.ndarray | np.integer) for x in multi_index
    ):
        trace.refuse("the indices must be a tuple of arrays")
    return trace.broadcast_shapes(*(shape_of(trace, index) for index in multi_index))
