"""Lets a handler be written as NumPy code on tracers."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Annotated, Any, TypeAlias

import numpy as np

from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_tracer, has_own_arithmetic
from geruntime.tracing.handlers import Handler, handles
from geruntime.tracing.results import miniature_of, rehearsed
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer

# A parameter that gets a Tracer, for code that uses it as a NumPy array.
Array: TypeAlias = Annotated[Any, Tracer]

_signature = cache(inspect.signature)


def bound_arguments(
    handler: Callable[..., Any], trace: Trace, arguments: Any, keywords: Any
) -> inspect.BoundArguments:
    """Match a call with a handler's parameters. Each that is a Tracer or an Array gets what np.asarray gives."""
    signature = _signature(handler)
    try:
        bound = signature.bind(trace, *arguments, **keywords)
    except TypeError as error:
        trace.refuse(f"this form of the call cannot be traced: it {error}")
    for name, value in bound.arguments.items():
        wanted = signature.parameters[name].annotation
        if wanted in (Tracer, Array) or (wanted == Tracer | None and value is not None):
            bound.arguments[name] = as_tracer(trace, value)
    return bound


def composes(*functions: Any) -> Callable[[Handler], Handler]:
    """Register NumPy code as the traced form of `functions`. A new array that it gives is laid out as NumPy's is."""

    def register(handler: Handler) -> Handler:
        for function in functions:
            handles(function)(_composed(function, handler))
        return handler

    return register


def _composed(function: Any, handler: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(handler)
    def composed(trace: Trace, *arguments: Any, **keywords: Any) -> Any:
        bound = bound_arguments(handler, trace, arguments, keywords)
        result = handler(*bound.args, **bound.kwargs)
        if not isinstance(result, Node):
            return result
        if sum(size != 1 for size in result.shape) > 1:
            # A call whose other arguments depend on the sizes cannot be rehearsed, and gets C order.
            with suppress(TypeError, ValueError, IndexError, ZeroDivisionError), np.errstate(all="ignore"):
                model = function(*in_miniature(bound.args[1:]), **in_miniature(bound.kwargs))
                if np.ndim(model) == result.rank:
                    return rehearsed(trace, result, lambda: model)
        return result

    return composed


def in_miniature(value: Any) -> Any:
    """Return the arguments of a call for its rehearsal. Their arrays hold ones, and are small."""
    if isinstance(value, dict):
        return {key: in_miniature(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(in_miniature, value))
    if isinstance(value, Tracer) and value.is_scalar:
        return value.__class__(1)
    if isinstance(value, Tracer | Node) or (isinstance(value, np.ndarray) and not has_own_arithmetic(value)):
        small = miniature_of(value, keeps_dtype=True)
        small[...] = 1
        shape = value.node.shape if isinstance(value, Tracer) else value.shape
        return small[(*(slice(0 if size == 0 else None) for size in shape), ...)]
    return value


def inexact(x: Any) -> Any:
    """Return integers and truth values as float64, and anything else as it is."""
    return x.astype(np.float64) if x.dtype.kind in "biu" else x


def along(x: Any, axis: int, *ends: Any) -> Any:
    """Return the slice with these ends along one axis, which is counted from the front."""
    return x[(*[slice(None)] * axis, slice(*ends))]
