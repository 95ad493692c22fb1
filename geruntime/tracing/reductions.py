"""Traces NumPy's reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from geruntime.graph import composites, table
from geruntime.graph.ir import Node
from geruntime.graph.table import Op
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import as_ints, dtype_argument, lenient_axis, lift
from geruntime.tracing.handlers import HANDLERS, handles
from geruntime.tracing.recording import Recording
from geruntime.tracing.tracer import Tracer, laid_out_like
from geruntime.tracing.ufuncs import call_ufunc, deliver


def _axes(recording: Recording, x: Node, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.rank)) if axis is None else recording.axes(as_ints(axis), x.rank)


def _finish(
    recording: Recording, a: Any, result: Node, axes: tuple[int, ...], keepdims: bool, out: Any = None
) -> Tracer:
    """Return what reducing `a` gives, from a `result` that still has the reduced axes."""
    steps = laid_out_like(recording, result, a).memory.strides
    if not keepdims:
        result = composites.drop_axes(recording, result, axes)
        steps = steps and tuple(step for axis, step in enumerate(steps) if axis not in axes)
    if out is None:
        return Tracer(recording, Memory(result, strides=steps or None), is_scalar=not result.rank)
    # NumPy accumulates in the dtype of `out`, and does not broadcast to it.
    if isinstance(out, Tracer) and (out.last_node.dtype, out.last_node.shape) != (result.dtype, result.shape):
        recording.refuse(f"out= can be traced only if it is {result.dtype} of shape {result.shape}")
    return deliver(recording, result, out)


def _inexact(recording: Recording, a: Any, dtype: Any = None) -> Node:
    x = lift(recording, a)
    wanted = dtype_argument(recording, dtype, x.dtype if x.dtype.kind in "fc" else FLOAT64)
    if wanted.kind not in "fc":
        recording.refuse(f"dtype={wanted} cannot be traced here")
    return recording.cast(x, wanted)


def accumulator(dtype: DType) -> DType:
    """Return the dtype that NumPy gives a sum or a product of `dtype`."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def _accumulate(
    op: Op,
    recording: Recording,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
) -> Tracer:
    x = lift(recording, a)
    wanted = dtype_argument(recording, dtype, accumulator(x.dtype))
    axes = _axes(recording, x, lenient_axis(x.rank, axis))
    total = recording.reduce(op, composites.widened(recording, recording.cast(x, wanted)), axes)
    return _finish(recording, a, recording.cast(total, wanted), axes, keepdims, out)


def _require_elements(recording: Recording, op: Op, x: Node, axes: tuple[int, ...]) -> None:
    for axis in axes:
        recording.require_at_most(1, x.shape[axis], f"an empty axis of shape {{}} has no {op.name}", x.shape)


def _extreme(
    op: Op, recording: Recording, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False
) -> Tracer:
    x = lift(recording, a)
    axes = _axes(recording, x, lenient_axis(x.rank, axis))
    _require_elements(recording, op, x, axes)
    return _finish(recording, a, recording.reduce(op, x, axes), axes, keepdims, out)


def _truth(
    op: Op, recording: Recording, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False
) -> Tracer:
    x = recording.cast(lift(recording, a), BOOL)
    axes = _axes(recording, x, lenient_axis(x.rank, axis))
    return _finish(recording, a, recording.reduce(op, x, axes), axes, keepdims, out)


def _arg_extreme(
    op: Op, recording: Recording, a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Tracer:
    x = lift(recording, a)
    if (axis := lenient_axis(x.rank, axis)) is None:
        flat = composites.arg_extreme(recording, op, composites.flattened(recording, x), 0)
        found = recording.reshape(flat, [1] * x.rank)
    else:
        found = composites.arg_extreme(recording, op, x, axis)
    return _finish(recording, None, found, _axes(recording, x, axis), keepdims, out)


@handles(np.mean, np.ndarray.mean)
def _mean(
    recording: Recording, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tracer:
    x = _inexact(recording, a, dtype)
    axes = _axes(recording, x, axis)
    return _finish(recording, a, composites.mean(recording, x, axes), axes, keepdims, out)


def _spread(
    take_root: bool,
    recording: Recording,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tracer:
    x = _real(recording, _inexact(recording, _real(recording, lift(recording, a)), dtype))
    axes = _axes(recording, x, axis)
    wide = composites.widened(recording, x)
    deviation = recording.apply("subtract", wide, composites.mean(recording, wide, axes))
    result = composites.mean(
        recording, recording.apply("multiply", deviation, deviation), axes, correction=ddof
    )
    result = recording.apply("sqrt", result) if take_root else result
    return _finish(recording, a, recording.cast(result, x.dtype), axes, keepdims, out)


def _real(recording: Recording, x: Node) -> Node:
    if x.dtype.kind == "c":
        recording.refuse("this call cannot be traced on complex numbers")
    return x


@handles(np.linalg.norm)
def _norm(recording: Recording, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tracer:
    source = _real(recording, _inexact(recording, x))
    axes = _axes(recording, source, axis)
    wide = composites.widened(recording, source)
    if axis is not None and len(axes) not in (1, 2):
        recording.fail(f"a norm is taken over one axis or two, not {len(axes)}")
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        result = recording.apply(
            "sqrt", recording.reduce(table.SUM, recording.apply("multiply", wide, wide), axes)
        )
    elif ord in (1, np.inf, -np.inf) and len(axes) == 1:
        op = {1: table.SUM, np.inf: table.MAX, -np.inf: table.MIN}[ord]
        result = recording.reduce(op, recording.apply("absolute", wide), axes)
        if op is table.MIN:
            _require_elements(recording, op, source, axes)
        elif op is table.MAX:  # of nothing, it is 0
            result = recording.apply("maximum", result, recording.scalar(0, wide.dtype))
    else:
        recording.refuse(f"ord={ord!r} over {len(axes)} axes cannot be traced")
    return _finish(recording, x, recording.cast(result, source.dtype), axes, keepdims)


@handles(np.count_nonzero)
def _count_nonzero(recording: Recording, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    is_set = laid_out_like(recording, recording.cast(lift(recording, a), BOOL), a)
    return _accumulate(table.SUM, recording, is_set, axis, keepdims=keepdims)


@handles(np.ptp)
def _peak_to_peak(recording: Recording, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    ends = (_extreme(op, recording, a, axis, keepdims=keepdims) for op in (table.MAX, table.MIN))
    return call_ufunc(recording, np.subtract, *ends)


@handles(np.nansum)
def _nansum(recording: Recording, a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    x = a.node
    if x.dtype.kind in "fc":
        x = recording.where(recording.apply("isnan", x), recording.scalar(0, x.dtype), x)
    return _accumulate(table.SUM, recording, laid_out_like(recording, x, a), axis, keepdims=keepdims)


@handles(np.nanmean)
def _nanmean(recording: Recording, a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    x = _inexact(recording, a)
    wide = laid_out_like(recording, composites.widened(recording, x), a)
    total = _nansum(recording, wide, axis, keepdims=keepdims)
    count = _count_nonzero(recording, recording.apply("equal", x, x), axis, keepdims=keepdims).node
    mean = recording.apply("divide", total.node, recording.cast(count, total.node.dtype))
    return laid_out_like(recording, recording.cast(mean, x.dtype), total)


def _along_first_axis(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Return the handler for `ufunc.reduce`, which differs from the function only in its default axis."""

    def reduce(recording: Recording, a: Any, axis: Any = 0, dtype: Any = None, keepdims: bool = False) -> Any:
        if dtype is None:
            return handler(recording, a, axis, keepdims=keepdims)
        wanted = dtype_argument(recording, dtype)
        result = handler(recording, recording.cast(lift(recording, a), wanted), axis, keepdims=keepdims)
        return recording.cast(result.node, wanted)

    return reduce


for _name, _handler, _ufunc in [
    ("sum", partial(_accumulate, table.SUM), np.add),
    ("prod", partial(_accumulate, table.PROD), np.multiply),
    ("max", partial(_extreme, table.MAX), np.maximum),
    ("min", partial(_extreme, table.MIN), np.minimum),
    ("any", partial(_truth, table.MAX), np.logical_or),
    ("all", partial(_truth, table.MIN), np.logical_and),
    ("argmax", partial(_arg_extreme, table.MAX), None),
    ("argmin", partial(_arg_extreme, table.MIN), None),
    ("var", partial(_spread, False), None),
    ("std", partial(_spread, True), None),
]:
    handles(getattr(np, _name), getattr(np.ndarray, _name))(_handler)
    if _ufunc:
        handles((_ufunc, "reduce"))(_along_first_axis(_handler))
handles(np.amax)(HANDLERS[np.max])
handles(np.amin)(HANDLERS[np.min])
