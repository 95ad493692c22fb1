"""Traces softmax, log_softmax and logsumexp of scipy.special, which ask no array what they mean."""

import math
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64
from geruntime.graph import composites, table
from geruntime.graph.composites import apply
from geruntime.tracing.arguments import as_axes, holds_tracer, lift
from geruntime.tracing.handlers import HANDLERS, handles
from geruntime.tracing.promotion import Operands
from geruntime.tracing.results import laid_out_like
from geruntime.tracing.special import is_special
from geruntime.tracing.trace import Trace, current_trace
from geruntime.tracing.tracer import Tracer, dispatch
from geruntime.tracing.ufuncs import call_ufunc


def traced_softmax(function: Any) -> Callable[..., Any] | None:
    """If `function` is one of the three, return one like it that takes traced arrays too."""
    is_one = type(function) is FunctionType and f"scipy.special.{function.__name__}" in HANDLERS
    return _taking_tracers(function) if is_one and is_special(function, function.__name__) else None


@cache
def _taking_tracers(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if (trace := current_trace()) and holds_tracer([*arguments, *keywords.values()]):
            return dispatch(
                trace, function.__name__, f"scipy.special.{function.__name__}", *arguments, **keywords
            )
        return function(*arguments, **keywords)

    return call


def _real(trace: Trace, x: Any) -> Tracer:
    if lift(trace, x).dtype.kind == "c":
        trace.refuse("this call cannot be traced on complex numbers")
    array: Tracer = HANDLERS[np.asarray](trace, x)
    return array


@handles("scipy.special.softmax")
def _softmax(trace: Trace, x: Any, axis: Any = None) -> Any:
    x, call = _real(trace, x), partial(call_ufunc, trace)
    terms = call(np.exp, call(np.subtract, x, HANDLERS[np.max](trace, x, axis, keepdims=True)))
    return call(np.divide, terms, HANDLERS[np.sum](trace, terms, axis, keepdims=True))


@handles("scipy.special.log_softmax")
def _log_softmax(trace: Trace, x: Any, axis: Any = None) -> Any:
    x, call = _real(trace, x), partial(call_ufunc, trace)
    top = HANDLERS[np.max](trace, x, axis, keepdims=True)
    shifted = call(np.subtract, x, HANDLERS[np.where](trace, call(np.isfinite, top), top, False))
    return call(
        np.subtract,
        shifted,
        call(np.log, HANDLERS[np.sum](trace, call(np.exp, shifted), axis, keepdims=True)),
    )


@handles("scipy.special.logsumexp")
def _logsumexp(trace: Trace, a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """The largest terms are counted apart, so that a sum just above 1 keeps its digits."""
    given = [a] if b is None else [a, b]
    operands = Operands(trace, given)
    if (dtype := operands.common_dtype()).kind == "c":
        trace.refuse("this call cannot be traced on complex numbers")
    dtype = dtype if dtype.kind == "f" else FLOAT64
    x, *weights = (composites.widened(trace, node) for node in operands.converted([dtype] * len(given)))
    zero, nothing = trace.scalar(0, x.dtype), trace.scalar(-math.inf, x.dtype)
    for weight in weights:
        x = trace.where(apply(trace, "equal", weight, 0), nothing, x)
    x = trace.reshape(x, x.shape or (1,))
    axes = trace.axes(range(x.rank) if axis is None else as_axes(axis), x.rank)
    top = trace.reduce(table.Max, x, axes)
    is_top, terms = trace.apply("equal", x, top), trace.apply("exp", trace.apply("subtract", x, top))
    if weights:
        terms = trace.apply("multiply", trace.where(is_top, trace.scalar(1, x.dtype), terms), *weights)
        logarithm = trace.apply("log", trace.reduce(table.Sum, terms, axes))
        logarithm = trace.where(trace.apply("equal", top, nothing), zero, logarithm)
    else:
        ties = apply(trace, "subtract", trace.reduce(table.Sum, trace.cast(is_top, x.dtype), axes), 1)
        rest = trace.reduce(table.Sum, trace.where(is_top, zero, terms), axes)
        logarithm = trace.apply("log1p", trace.apply("add", rest, ties))
    result = laid_out_like(trace, trace.cast(trace.apply("add", logarithm, top), dtype), *given)
    return result if keepdims else HANDLERS[np.sum](trace, result, axes)  # of one term each
