"""Traces the reductions that leave elements out: those with where= or initial=, and the ones that skip NaN."""

from functools import partial
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, table
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import bounds
from geruntime.tracing.arguments import as_tracer, dtype_argument, lenient_axis, lift
from geruntime.tracing.composing import composes, inexact
from geruntime.tracing.handlers import HANDLERS, wraps
from geruntime.tracing.promotion import convert
from geruntime.tracing.reductions import accumulator, finish, reduced_axes
from geruntime.tracing.results import laid_out_like
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer

_OPTIONS = {"where", "initial"}
# For each name: its ufunc, the op that reduces, and the op that joins two values.
_FOLDS: dict[str, tuple[np.ufunc, type[table.Reduce], str]] = {
    "sum": (np.add, table.Sum, "add"),
    "prod": (np.multiply, table.Prod, "multiply"),
    "max": (np.maximum, table.Max, "maximum"),
    "min": (np.minimum, table.Min, "minimum"),
    "any": (np.logical_or, table.Max, "bitwise_or"),
    "all": (np.logical_and, table.Min, "bitwise_and"),
}


def _mask(trace: Trace, where: Any, x: Node) -> Node:
    mask = lift(trace, where)
    if mask.dtype is not BOOL and isinstance(where, np.ndarray):
        trace.fail(f"where= must be boolean, not {mask.dtype}", GeTypeError)
    return trace.broadcast_to(trace.cast(mask, BOOL), x.shape)


def _fold(
    name: str,
    trace: Trace,
    a: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tracer:
    _, op, join = _FOLDS[name]
    x, is_extreme = lift(trace, a), name in ("max", "min")
    if is_extreme and initial is None:
        trace.fail(f"{name} has no identity, so where= needs initial=")
    if is_extreme and x.dtype.kind == "c":
        trace.refuse("this call cannot be traced on complex numbers")
    wanted = x.dtype if is_extreme else BOOL if name in ("any", "all") else accumulator(x.dtype)
    wanted = dtype_argument(trace, dtype, wanted)
    x = composites.widened(trace, trace.cast(x, wanted))
    if where is not True:
        identity = bounds(x.dtype.numpy)[name == "min"] if is_extreme else name in ("prod", "all")
        x = trace.where(_mask(trace, where, x), x, trace.scalar(identity, x.dtype))
    axes = reduced_axes(trace, x, lenient_axis(x.rank, axis))
    result = trace.reduce(op, x, axes)
    if initial is not None:
        if (first := convert(trace, initial, wanted)).rank:
            trace.fail("initial= must be a number")
        result = trace.apply(join, trace.cast(first, x.dtype), result)
    return finish(trace, a, trace.cast(result, wanted), axes, keepdims, out)


def _with_options(
    name: str, first_axis: Any, usual: Any, trace: Trace, *arguments: Any, **keywords: Any
) -> Any:
    if keywords.get("where") is True:
        del keywords["where"]
    if isinstance(keywords.get("out"), tuple):
        (keywords["out"],) = keywords["out"]
    elif _OPTIONS.isdisjoint(keywords):
        return usual(trace, *arguments, **keywords)
    if len(arguments) == 1:
        keywords.setdefault("axis", first_axis)
    if keywords.get("initial", 0) is None:
        trace.refuse("initial=None cannot be traced")
    if name in ("max", "min") and _OPTIONS.isdisjoint(keywords):
        return HANDLERS[getattr(np, name)](trace, *arguments, **keywords)
    return _fold(name, trace, *arguments, **keywords)


for _name, (_ufunc, *_) in _FOLDS.items():
    _functions = {
        getattr(np, _name),
        getattr(np.ndarray, _name),
        getattr(np, f"a{_name}", getattr(np, _name)),
    }
    wraps(*_functions)(partial(_with_options, _name, None))
    wraps((_ufunc, "reduce"))(partial(_with_options, _name, 0))


# Means and variances


def _moment(
    name: str,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    skips_nan: bool = False,
) -> Tracer:
    a = as_tracer(trace, a)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        trace.refuse(f"dtype={np.dtype(dtype)} cannot be traced here")
    x = inexact(a) if dtype is None else a.astype(dtype)
    wanted = x.node.dtype if name == "mean" else x.real.node.dtype
    axes = reduced_axes(trace, x.node, axis)
    x = laid_out_like(trace, composites.widened(trace, x.node), a, as_array=True)
    mask = laid_out_like(trace, _mask(trace, where, x.node), a, as_array=True)
    mask = mask & ~np.isnan(x) if skips_nan else mask
    count = np.sum(mask, axes, keepdims=True).astype(x.real.dtype)
    result = np.where(mask, x, 0).sum(axes, keepdims=True) / count if mean is None else mean
    if name != "mean":
        gaps = np.where(mask, x - result, 0)
        squares = gaps.real**2 + gaps.imag**2 if gaps.dtype.kind == "c" else gaps * gaps
        result = squares.sum(axes, keepdims=True) / np.maximum(count - ddof, 0)
        result = np.where(count - ddof > 0, result, np.nan) if skips_nan else result
        result = np.sqrt(result) if name == "std" else result
    return finish(trace, a, trace.cast(result.node, wanted), axes, keepdims, out)


def _with_moment_options(
    name: str, usual: Any, trace: Trace, a: Any, *arguments: Any, **keywords: Any
) -> Any:
    if "correction" in keywords and "ddof" not in keywords:
        keywords["ddof"] = keywords.pop("correction")
    is_complex = name != "mean" and lift(trace, a).dtype.kind == "c"
    handler = partial(_moment, name) if is_complex or keywords.keys() & {"where", "mean"} else usual
    return handler(trace, a, *arguments, **keywords)


def _skipping_moment(name: str, trace: Trace, a: Any, *arguments: Any, **keywords: Any) -> Any:
    if lift(trace, a).dtype.kind in "biu":
        return HANDLERS[getattr(np, name)](trace, a, *arguments, **keywords)
    return _moment(name, trace, a, *arguments, **keywords, skips_nan=True)


for _name in ("mean", "var", "std"):
    wraps(getattr(np, _name), getattr(np.ndarray, _name))(partial(_with_moment_options, _name))
    HANDLERS[getattr(np, f"nan{_name}")] = partial(_skipping_moment, _name)


# The rest of those that skip NaN


def _without_nan(a: Any, filler: float) -> Any:
    return a if a.dtype.kind in "biu" else np.where(np.isnan(a), filler, a)


def _skipping(function: Any, filler: int) -> Any:
    def handler(trace: Trace, a: Tracer, *arguments: Any, **keywords: Any) -> Any:
        return function(_without_nan(a, filler), *arguments, **keywords)

    return handler


for _function, _filler in {np.sum: 0, np.prod: 1, np.cumsum: 0, np.cumprod: 1}.items():
    composes(getattr(np, f"nan{_function.__name__}"))(_skipping(_function, _filler))


def _register_extreme(extreme: Any, place: Any, worst: float) -> None:
    @composes(getattr(np, f"nan{extreme.__name__}"))
    def value(trace: Trace, a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = extreme(_without_nan(a, worst), axis, keepdims=keepdims)
        if a.dtype.kind in "biu":
            return found
        return lift(trace, np.where(np.isnan(a).all(axis, keepdims=keepdims), np.nan, found))

    @composes(getattr(np, f"nan{place.__name__}"))
    def position(trace: Trace, a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = place(_without_nan(a, worst), axis, keepdims=keepdims)
        if a.dtype.kind not in "biu":
            trace.forbid(lift(trace, np.isnan(a).all(axis)), Fault.ALL_NAN)
        return found


_register_extreme(np.max, np.argmax, -np.inf)
_register_extreme(np.min, np.argmin, np.inf)
