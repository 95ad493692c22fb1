"""Traces NumPy's reductions."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, dims, table
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import as_axes, dtype_argument, lenient_axis, lift
from geruntime.tracing.handlers import HANDLERS, handles
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.results import laid_out_by, laid_out_like
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer
from geruntime.tracing.ufuncs import call_ufunc, deliver


def reduced_axes(trace: Trace, x: Node, axis: Any) -> tuple[int, ...]:
    """Return the axes that `axis` names, which for None are all."""
    return tuple(range(x.rank)) if axis is None else trace.axes(as_axes(axis), x.rank)


def finish(
    trace: Trace, a: Any, result: Node, axes: tuple[int, ...], keepdims: bool, out: Any = None
) -> Tracer:
    """Return what reducing `a` gives, from a `result` that still has the reduced axes."""
    steps = laid_out_like(trace, result, a).memory.strides
    if not operator.index(keepdims):
        result = composites.drop_axes(trace, result, axes)
        steps = steps and tuple(step for axis, step in enumerate(steps) if axis not in axes)
    if out is None:
        return Tracer(trace, Memory(result, strides=steps or None), is_scalar=not result.rank)
    # NumPy accumulates in the dtype of `out`, and does not broadcast to it.
    if isinstance(out, Tracer) and (out.last_node.dtype, out.last_node.shape) != (result.dtype, result.shape):
        trace.refuse(f"out= can be traced only if it is {result.dtype} of shape {result.shape}")
    return deliver(trace, result, out)


def _inexact(trace: Trace, a: Any, dtype: Any = None) -> Node:
    x = lift(trace, a)
    wanted = dtype_argument(trace, dtype, x.dtype if x.dtype.kind in "fc" else FLOAT64)
    if wanted.kind not in "fc":
        trace.refuse(f"dtype={wanted} cannot be traced here")
    return trace.cast(x, wanted)


def accumulator(dtype: DType) -> DType:
    """Return the dtype that NumPy gives a sum or a product of `dtype`."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def _accumulate(
    op: type[table.Reduce],
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
) -> Tracer:
    x = lift(trace, a)
    wanted = dtype_argument(trace, dtype, accumulator(x.dtype))
    axes = reduced_axes(trace, x, lenient_axis(x.rank, axis))
    total = trace.reduce(op, composites.widened(trace, trace.cast(x, wanted)), axes)
    return finish(trace, a, trace.cast(total, wanted), axes, keepdims, out)


def _require_elements(trace: Trace, op: type[table.Reduce], x: Node, axes: tuple[int, ...]) -> None:
    for axis in axes:
        trace.require_at_most(1, x.shape[axis], f"an empty axis of shape {{}} has no {op.name}", x.shape)


def _extreme(
    op: type[table.Reduce], trace: Trace, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False
) -> Tracer:
    x = lift(trace, a)
    axes = reduced_axes(trace, x, lenient_axis(x.rank, axis))
    _require_elements(trace, op, x, axes)
    return finish(trace, a, trace.reduce(op, x, axes), axes, keepdims, out)


def _truth(
    op: type[table.Reduce], trace: Trace, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False
) -> Tracer:
    x = trace.cast(lift(trace, a), BOOL)
    axes = reduced_axes(trace, x, lenient_axis(x.rank, axis))
    return finish(trace, a, trace.reduce(op, x, axes), axes, keepdims, out)


def _arg_extreme(
    op: type[table.Reduce],
    trace: Trace,
    a: Any,
    axis: int | None = None,
    out: Any = None,
    *,
    keepdims: bool = False,
) -> Tracer:
    x = lift(trace, a)
    if (axis := lenient_axis(x.rank, axis)) is None:
        flat = composites.arg_extreme(trace, op, composites.flattened(trace, x), 0)
        found = trace.reshape(flat, [1] * x.rank)
    else:
        found = composites.arg_extreme(trace, op, x, axis)
    axes = reduced_axes(trace, x, axis)
    trace.bounds[found] = 0, dims.product(x.shape[along] for along in axes) - 1
    return finish(trace, None, found, axes, keepdims, out)


@handles(np.mean, np.ndarray.mean)
def _mean(
    trace: Trace, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tracer:
    x = _inexact(trace, a, dtype)
    axes = reduced_axes(trace, x, axis)
    return finish(trace, a, composites.mean(trace, x, axes), axes, keepdims, out)


def _spread(
    take_root: bool,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tracer:
    x = _real(trace, _inexact(trace, a, dtype))
    axes = reduced_axes(trace, x, axis)
    wide = composites.widened(trace, x)
    deviation = trace.apply("subtract", wide, composites.mean(trace, wide, axes))
    result = composites.mean(trace, trace.apply("multiply", deviation, deviation), axes, correction=ddof)
    result = trace.apply("sqrt", result) if take_root else result
    return finish(trace, a, trace.cast(result, x.dtype), axes, keepdims, out)


def _real(trace: Trace, x: Node) -> Node:
    if x.dtype.kind == "c":
        trace.refuse("this call cannot be traced on complex numbers")
    return x


@handles(np.linalg.norm)
def _norm(trace: Trace, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tracer:
    """Take the Euclidean norm of real numbers, or a vector's of order 1 or an infinite one."""
    source = _inexact(trace, x)
    axes = reduced_axes(trace, source, axis)
    wide = composites.widened(trace, source)
    if axis is not None and len(axes) not in (1, 2):
        trace.fail(f"a norm is taken over one axis or two, not {len(axes)}")
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        result = trace.apply("sqrt", trace.reduce(table.Sum, trace.apply("multiply", wide, wide), axes))
    else:
        op = {1: table.Sum, np.inf: table.Max, -np.inf: table.Min}[ord]
        result = trace.reduce(op, trace.apply("absolute", wide), axes)
        if op is table.Min:
            _require_elements(trace, op, source, axes)
        elif op is table.Max:  # of nothing, it is 0
            result = trace.apply("maximum", result, trace.scalar(0, wide.dtype))
    norm = finish(trace, None, trace.cast(result, source.dtype), axes, keepdims).node
    return laid_out_by(trace, norm, lambda a: np.linalg.norm(a, ord, axis, keepdims), x)


@handles(np.count_nonzero)
def _count_nonzero(trace: Trace, a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    is_set = a if a.dtype == bool else laid_out_by(trace, trace.cast(a.node, BOOL), np.copy, a)
    count = _accumulate(table.Sum, trace, is_set, axis, keepdims=keepdims)
    # Before NumPy 2.3, the count of a whole array is a Python int.
    is_int = axis is None and type(np.count_nonzero([0], keepdims=keepdims)) is int
    return python_number(trace, count.node) if is_int else count


@handles(np.ptp)
def _peak_to_peak(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    ends = (_extreme(op, trace, a, axis, keepdims=keepdims) for op in (table.Max, table.Min))
    return call_ufunc(trace, np.subtract, *ends)


def _along_first_axis(handler: partial[Tracer]) -> Callable[..., Any]:
    """Return the handler for `ufunc.reduce`, which differs from the function only in its default axis."""

    def reduce(trace: Trace, a: Any, axis: Any = 0, dtype: Any = None, keepdims: bool = False) -> Any:
        if dtype is None:
            return handler(trace, a, axis, keepdims=keepdims)
        wanted = dtype_argument(trace, dtype)
        if handler.func is _truth and wanted is not BOOL:
            trace.fail(f"a logical reduction gives bool, not {wanted}", GeTypeError)
        converted = laid_out_like(trace, trace.cast(lift(trace, a), wanted), a)
        result = handler(trace, converted, axis, keepdims=keepdims)
        return laid_out_like(trace, trace.cast(result.node, wanted), result)

    return reduce


for _name, _handler, _ufunc in [
    ("sum", partial(_accumulate, table.Sum), np.add),
    ("prod", partial(_accumulate, table.Prod), np.multiply),
    ("max", partial(_extreme, table.Max), np.maximum),
    ("min", partial(_extreme, table.Min), np.minimum),
    ("any", partial(_truth, table.Max), np.logical_or),
    ("all", partial(_truth, table.Min), np.logical_and),
    ("argmax", partial(_arg_extreme, table.Max), None),
    ("argmin", partial(_arg_extreme, table.Min), None),
    ("var", partial(_spread, False), None),
    ("std", partial(_spread, True), None),
]:
    handles(getattr(np, _name), getattr(np.ndarray, _name))(_handler)
    if _ufunc:
        handles((_ufunc, "reduce"))(_along_first_axis(_handler))
handles(np.amax)(HANDLERS[np.max])
handles(np.amin)(HANDLERS[np.min])
