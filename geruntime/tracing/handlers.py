"""The table of what stands in for each NumPy function in traced code."""

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any, TypeVar

from geruntime.core.errors import GeError, from_numpy
from geruntime.tracing.trace import Trace

Handler = TypeVar("Handler", bound=Callable[..., Any])

# A handler takes the Trace and then the function's own arguments, and gives a Node or the final result.
HANDLERS: dict[object, Callable[..., Any]] = {}

_signature = cache(signature)


def handles(*functions: object) -> Callable[[Handler], Handler]:
    """Register the decorated function as the traced form of `functions`."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def call_handler(trace: Trace, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the handler of `function`. An argument that it does not declare is refused, and so is never ignored."""
    if function not in HANDLERS:
        trace.refuse("this call cannot be traced")
    handler = HANDLERS[function]
    try:
        _signature(handler).bind(trace, *arguments, **keywords)
    except TypeError as error:
        trace.refuse(f"this form of the call cannot be traced: {error}")
    try:
        return handler(trace, *arguments, **keywords)
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, GeError):
            raise
        raise from_numpy(error, str(trace.origin)) from error
