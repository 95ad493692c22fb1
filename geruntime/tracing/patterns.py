"""Traces the NumPy functions that pad, repeat, shift and mask arrays, or run along an axis."""

from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, INT64
from geruntime.graph import composites, dims, table, windows
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_dim, as_dims, as_ints, dtype_argument, lift, lift_along
from geruntime.tracing.handlers import handles
from geruntime.tracing.indexing import as_offset
from geruntime.tracing.promotion import convert, stored
from geruntime.tracing.reductions import accumulator
from geruntime.tracing.results import laid_out_by, laid_out_like
from geruntime.tracing.trace import Trace, as_int
from geruntime.tracing.tracer import Tracer


@handles(np.pad)
def _pad(
    trace: Trace, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Tracer:
    x = lift(trace, array)
    value = stored(trace, constant_values, x.dtype)
    if mode not in windows.PAD_MODES or value.rank or isinstance(pad_width, dict):
        trace.refuse(f"only one constant, or the modes {', '.join(windows.PAD_MODES[1:])}, can be traced")
    widths = np.broadcast_to(np.array(_nested(pad_width), object), (x.rank, 2))
    padded = windows.pad(trace, x, widths.tolist(), mode, value)
    return laid_out_by(trace, padded, lambda a: np.pad(a, 1), array, as_array=True)


def _nested(sizes: Any) -> Any:
    return list(map(_nested, sizes)) if _is_sequence(sizes) else as_dim(sizes)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def _repeated(trace: Trace, x: Node, axis: int, count: dims.Dim, *, each: bool) -> Node:
    """Repeat each element along `axis`, or the whole of it."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = composites.insert_axes(trace, x, [axis + each])
    copies = trace.broadcast_to(spread, (*before, *((size, count) if each else (count, size)), *after))
    return trace.reshape(copies, (*before, size * count, *after))


@handles(np.tile)
def _tile(trace: Trace, A: Any, reps: Any) -> Tracer:
    x, counts = lift(trace, A), as_dims(reps)
    x = composites.insert_axes(trace, x, range(len(counts) - x.rank))
    for axis, count in enumerate(counts, x.rank - len(counts)):
        x = _repeated(trace, x, axis, count, each=False)
    few = [1 if count == 1 else 2 for count in counts]
    return laid_out_by(trace, x, lambda a: np.tile(a, few), A, as_array=True)


@handles(np.repeat, np.ndarray.repeat)
def _repeat(trace: Trace, a: Any, repeats: Any, axis: int | None = None) -> Node:
    x, axis = lift_along(trace, a, axis)
    counts = as_dims(repeats)
    if len(counts) == 1:
        return _repeated(trace, x, axis, counts[0], each=True)
    trace.require(x.shape[axis], [len(counts)], "an axis of size {} needs as many counts", x.shape[axis])
    return composites.take(trace, x, trace.constant(np.arange(len(counts)).repeat(as_ints(repeats))), axis)


@handles(np.roll)
def _roll(trace: Trace, a: Any, shift: Any, axis: Any = None) -> Tracer:
    whole = lift(trace, a)
    x = composites.flattened(trace, whole) if axis is None else whole
    shifts, axes = [*shift] if _is_sequence(shift) else [shift], as_ints(0 if axis is None else axis)
    for number, along in np.broadcast(range(len(shifts)), axes):
        along, steps = trace.axis(int(along), x.rank), shifts[number]
        if isinstance(steps, Tracer):
            x = trace.add(table.Roll((along,)), x, as_offset(trace, steps))
        elif steps := as_int(steps):
            x = trace.add(table.Roll((along,)), x, convert(trace, steps, INT64))
    return laid_out_by(trace, trace.reshape(x, whole.shape), lambda a: np.roll(a, 1, axis), a, as_array=True)


def _triangle(trace: Trace, m: Any, k: Any, *, lower: bool) -> Node:
    x = lift(trace, m)
    if not x.rank:
        trace.fail("a triangle needs at least one dimension")
    rows = composites.insert_axes(trace, trace.iota(x.shape[-min(x.rank, 2)]), [1])
    diagonal = trace.apply("add", rows, trace.scalar(as_dim(k), INT64))
    ends = [trace.iota(x.shape[-1]), diagonal]
    inside = trace.apply("less_equal", *(ends if lower else ends[::-1]))
    return trace.where(inside, x, trace.scalar(0, x.dtype))


@handles(np.tril)
def _tril(trace: Trace, m: Any, k: Any = 0) -> Tracer:
    return laid_out_by(trace, _triangle(trace, m, k, lower=True), np.tril, m)


@handles(np.triu)
def _triu(trace: Trace, m: Any, k: Any = 0) -> Tracer:
    return laid_out_by(trace, _triangle(trace, m, k, lower=False), np.triu, m)


@handles(np.diff)
def _diff(trace: Trace, a: Tracer, n: int = 1, axis: int = -1) -> Tracer:
    if as_int(n) < 0:
        trace.fail(f"the order must not be negative, but is {n}")
    x = a.node
    for _ in range(n):
        later, earlier = (
            composites.slice_axes(trace, x, {axis: part}) for part in (slice(1, None), slice(-1))
        )
        x = trace.apply("not_equal" if x.dtype is BOOL else "subtract", later, earlier)
    return laid_out_like(trace, x, a) if n else a


@handles(np.cumsum, np.ndarray.cumsum)
def _cumsum(trace: Trace, a: Any, axis: int | None = None, dtype: Any = None) -> Tracer:
    x, axis = lift_along(trace, a, axis)
    wanted = dtype_argument(trace, dtype, accumulator(x.dtype))
    sums = trace.cumsum(composites.widened(trace, trace.cast(x, wanted)), axis)
    return laid_out_like(trace, trace.cast(sums, wanted), a)


@handles(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(trace: Trace, x: Tracer, window_shape: Any, axis: Any = None) -> Tracer:
    axes = range(x.ndim) if axis is None else [trace.axis(along, x.ndim) for along in as_ints(axis)]

    def slide(node: Node) -> Node:
        for along, size in zip(axes, as_dims(window_shape), strict=True):
            node = trace.slide(node, along, size)
        return node

    return x.viewed(slide, is_read_only=True)
