"""The table of what stands in for each NumPy function in traced code."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from geruntime.core.errors import GeError, from_numpy
from geruntime.graph.checks import GeAxisError
from geruntime.graph.faults import GeLinAlgError
from geruntime.tracing.trace import Trace, Traced

Handler = TypeVar("Handler", bound=Callable[..., Any])

# A handler takes the Trace and then the function's own arguments, and gives a Node or the final result.
HANDLERS: dict[object, Callable[..., Any]] = {}
# For some functions, a test of the arguments and the handler for the calls that pass it.
_EXTENSIONS: dict[object, tuple[Callable[..., bool], Callable[..., Any]]] = {}
_MIXED_ERRORS: dict[type, type[GeError]] = {
    np.exceptions.AxisError: GeAxisError,
    np.linalg.LinAlgError: GeLinAlgError,
}
# What Python says of a call that does not fit a handler's parameters.
_MISMATCH = re.compile(r"\S+\(\) ((?:got|takes|missing) .*)")


def handles(*functions: object) -> Callable[[Handler], Handler]:
    """Register the decorated function as the traced form of `functions`."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def extends(*functions: object, when: Callable[..., bool]) -> Callable[[Handler], Handler]:
    """Register the decorated function for the calls whose arguments pass a test. It is given the usual handler too."""

    def register(handler: Handler) -> Handler:
        _EXTENSIONS.update(dict.fromkeys(functions, (when, handler)))
        return handler

    return register


def wraps(*functions: object) -> Callable[[Handler], Handler]:
    """Put the decorated function in front of the handlers that `functions` have. It is given the handler first."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update({function: partial(handler, HANDLERS[function]) for function in functions})
        return handler

    return register


def handler_of(function: object) -> Callable[..., Any] | None:
    """Return the handler of a function, or of a ufunc and the name of its method."""
    if function not in HANDLERS and isinstance(function, tuple) and (np.ufunc, function[1]) in HANDLERS:
        return partial(HANDLERS[np.ufunc, function[1]], function[0])
    return HANDLERS.get(function)


def call_handler(trace: Trace, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the handler of `function`. An argument that it does not declare is refused, and so is never ignored."""
    if (handler := handler_of(function)) is None:
        trace.refuse("this call cannot be traced")
    if (extension := _EXTENSIONS.get(function)) and extension[0](*arguments, *keywords.values()):
        handler = partial(extension[1], handler)
    elif trace.has_selections:
        compact([*arguments, *keywords.values()])
    was_composing, trace.is_composing = trace.is_composing, True
    try:
        return handler(trace, *arguments, **keywords)
    except GeError:
        raise
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        if isinstance(error, TypeError) and (mismatch := _MISMATCH.match(str(error))):
            trace.refuse(f"this form of the call cannot be traced: it {mismatch[1]}")
        if kind := _MIXED_ERRORS.get(type(error)):
            raise kind(f"{trace.origin}: {error}") from error
        raise from_numpy(error, str(trace.origin)) from error
    finally:
        trace.is_composing = was_composing


def compact(values: Any) -> None:
    """Give each selection among some arguments an array of its own."""
    if isinstance(values, list | tuple):
        for value in values:
            compact(value)
    elif isinstance(values, Traced):
        values.compact()
