"""Traces averages, covariances, differences, integrals and comparisons within a tolerance."""

from typing import Any

import numpy as np

from geruntime.core.errors import GeIndexError, GeTypeError
from geruntime.graph.dims import Shape
from geruntime.graph.faults import Fault
from geruntime.tracing.arguments import as_ints, as_tracer, lift
from geruntime.tracing.composing import Array, along, composes, inexact
from geruntime.tracing.handlers import wraps
from geruntime.tracing.hosting import on_host
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.results import laid_out_like
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer, is_weak


@composes(np.average)
def _average(
    trace: Trace,
    a: Tracer,
    axis: Any = None,
    weights: Tracer | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    axes = None if axis is None else trace.axes(as_ints(axis), a.ndim)
    if weights is None:
        if returned:
            trace.refuse("returned= can be traced only with weights=")
        return a.mean(axes, keepdims=keepdims)
    w: Array = weights
    if w.ndim != a.ndim:
        if axes is None:
            trace.fail("Axis must be specified when shapes of a and weights differ.", GeTypeError)
        _require_shape(trace, w, tuple(a.node.shape[at] for at in axes))
        others = [at for at in range(a.ndim) if at not in axes]
        w = np.expand_dims(w.transpose(np.argsort(axes).tolist()), others)
    elif w.node.shape != a.node.shape:
        trace.refuse("the weights must have the shape of a, or that of its axes")
    dtype = np.result_type(a.dtype, w.dtype, *[np.float64] * (a.dtype.kind in "biu"))
    total = w.sum(axes, dtype, keepdims=keepdims)
    trace.forbid((total == 0).node, Fault.ZERO_WEIGHTS)
    mean = np.multiply(a, w, dtype=dtype).sum(axes, keepdims=keepdims) / total
    return (mean, np.broadcast_to(total, mean.shape).copy() if mean.ndim else total) if returned else mean


def _require_shape(trace: Trace, x: Tracer, shape: Shape) -> None:
    message = "expected shape {}, not {}"
    trace.require(x.ndim, [len(shape)], message, shape, x.node.shape)
    for size, wanted in zip(x.node.shape, shape, strict=True):
        trace.require(size, [wanted], message, shape, x.node.shape)


@composes(np.cov)
def _covariance(
    trace: Trace,
    m: Tracer,
    y: Tracer | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given: list[Array] = [x for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given) or (ddof is not None and ddof != int(ddof)):
        trace.fail("the arrays must have at most two dimensions, and ddof must be an integer")
    if not all(
        isinstance(x.node.shape[not rowvar], int) and x.node.shape[0] not in (0, 1)
        for x in given
        if x.ndim == 2
    ):
        trace.refuse("the number of variables must be fixed, and a matrix must have two rows or more")
    dtype = np.result_type(*(x.dtype for x in given), np.float64) if dtype is None else dtype
    rows: Array = np.concatenate([np.atleast_2d(x if rowvar else x.T).astype(dtype) for x in given])
    gaps = rows - rows.mean(1, keepdims=True)
    freedom = np.maximum(rows.shape[1] - (int(not bias) if ddof is None else int(ddof)), 0)
    products = gaps @ gaps.T.conj()
    return (products * np.true_divide(1, freedom)).astype(products.dtype).squeeze()


@composes(np.corrcoef)
def _correlation(
    trace: Trace, x: Tracer, y: Tracer | None = None, rowvar: bool = True, *, dtype: Any = None
) -> Any:
    c = _covariance(trace, x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    c = c / deviations[:, None] / deviations
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        np.clip(part, -1, 1, out=part)
    return c


# Differences and integrals


@composes(np.gradient)
def _gradient(trace: Trace, f: Tracer, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = trace.axes(range(f.ndim) if axis is None else as_ints(axis), f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        trace.fail("invalid number of arguments", GeTypeError)
    if edge_order not in (1, 2) or f.dtype == bool:
        trace.refuse("only numbers, and an edge_order of 1 or 2, can be traced")
    x = inexact(f)
    slopes = [_slope(trace, x, at, spacing, edge_order) for at, spacing in zip(axes, spacings, strict=True)]
    slopes = [laid_out_like(trace, slope.node, f) for slope in slopes]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(trace: Trace, f: Array, axis: int, spacing: Any, order: int) -> Array:
    """Return the slope of the parabola through each point and its neighbours. At an end, order 1 takes a line."""
    size = f.node.shape[axis]
    if size in (0, 1) and np.ndim(spacing):
        trace.fail("an axis is too short for a gradient", GeIndexError)
    trace.require_at_most(order + 1, size, "an axis of size {} is too short for a gradient", size)
    rises = np.diff(f, axis=axis)
    if np.ndim(spacing):
        places = inexact(as_tracer(trace, spacing))
        _require_shape(trace, places, (size,))
        steps = np.diff(places)[(slice(None), *[None] * (f.ndim - axis - 1))]
        chords, before, after = rises / steps, steps[:-1], steps[1:]
        middle = (along(chords, axis, -1) * after + along(chords, axis, 1, None) * before) / (before + after)
        # Between even steps NumPy does not read the point itself, which may be NaN.
        middle = np.where(
            (steps == steps[0]).all(), (along(f, axis, 2, None) - along(f, axis, -2)) / (2 * steps[0]), middle
        )
    else:
        chords, middle = rises / spacing, (along(f, axis, 2, None) - along(f, axis, -2)) / (2.0 * spacing)
    first, last = along(chords, axis, 1), along(chords, axis, -1, None)
    if order == 2:  # a chord's slope is the mean of the parabola's at its two ends
        first, last = 2 * first - along(middle, axis, 1), 2 * last - along(middle, axis, -1, None)
    joined = np.concatenate([part.astype(f.dtype) for part in (first, middle, last)], axis)
    return laid_out_like(trace, trace.assume_shape(joined.node, f.node.shape))  # type: ignore[attr-defined]


@composes(np.trapezoid)
def _trapezoid(trace: Trace, y: Tracer, x: Tracer | None = None, dx: Any = 1.0, axis: int = -1) -> Any:
    at = trace.axis(axis, y.ndim)
    if x is not None:
        dx = np.diff(x)[(slice(None), *[None] * (y.ndim - at - 1))] if x.ndim == 1 else np.diff(x, axis=axis)
    return (dx * (along(y, at, 1, None) + along(y, at, -1)) / 2.0).sum(axis)


@wraps(np.diff)
def _diff(
    usual: Any, trace: Trace, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    a = as_tracer(trace, a)
    if n != 0 and (prepend is not None or append is not None):
        at = trace.axis(axis, a.ndim)
        parts = [as_tracer(trace, x) for x in (prepend, a, append) if x is not None]
        edge = (*a.shape[:at], 1, *a.shape[at + 1 :])
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], at)
    return usual(trace, a, n, axis)


@composes(np.ediff1d)
def _flat_differences(
    trace: Trace, ary: Tracer, to_end: Tracer | None = None, to_begin: Tracer | None = None
) -> Any:
    flat = ary.flatten()
    parts = [x for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    if not all(np.can_cast(x.dtype, ary.dtype, "same_kind") for x in parts):
        trace.fail(f"the ends must be of the kind of {ary.dtype}", GeTypeError)
    return np.concatenate([x.flatten().astype(ary.dtype) for x in parts])


@on_host(np.unwrap)
def _unwrapped(
    trace: Trace, p: Tracer, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi
) -> Shape:
    return p.node.shape


# Comparisons


@composes(np.isclose)
def _isclose(
    trace: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    x, y = (value if is_weak(value) else as_tracer(trace, value) for value in (a, b))
    y = y * 1.0
    size = abs(y)
    is_close = (np.less_equal(abs(x - y), atol + rtol * size) & np.isfinite(y)) | (x == y)
    return is_close | (np.isnan(x) & np.isnan(y)) if equal_nan else is_close


@composes(np.allclose)
def _allclose(
    trace: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Tracer:
    return python_number(trace, _isclose(trace, a, b, rtol, atol, equal_nan).all().node)


@composes(np.array_equal)
def _array_equal(trace: Trace, a1: Tracer, a2: Tracer, equal_nan: bool = False) -> Any:
    first, second = a1.node.shape, a2.node.shape
    if first != second:
        if len(first) == len(second) and not all(isinstance(size, int) for size in (*first, *second)):
            trace.refuse("whether the shapes are equal depends on a dynamic size")
        return False
    are_equal = (a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2
    return python_number(trace, are_equal.all().node)


composes(np.isposinf)(lambda trace, x: np.isinf(x) & ~np.signbit(x))
composes(np.isneginf)(lambda trace, x: np.isinf(x) & np.signbit(x))
composes(np.iscomplex)(
    lambda trace, x: x.imag != 0 if x.dtype.kind == "c" else np.zeros_like(x, bool, "C")[()]
)
composes(np.isreal)(lambda trace, x: x.imag == 0 if x.dtype.kind == "c" else np.ones_like(x, bool)[()])
composes(np.iscomplexobj)(lambda trace, x: x.dtype.kind == "c")
composes(np.isrealobj)(lambda trace, x: x.dtype.kind != "c")
composes(np.fix)(lambda trace, x: np.trunc(x))


@composes(np.sinc)
def _sinc(trace: Trace, x: Array) -> Any:
    angle = np.pi * x
    return lift(trace, np.where(angle == 0, 1, np.sin(angle) / angle))


on_host(np.i0, fails_by=())(lambda trace, x: x.node.shape)
