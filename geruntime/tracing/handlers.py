"""The table of what stands in for each NumPy function in traced code."""

from collections.abc import Callable
from typing import Any, TypeVar

from geruntime.core.errors import GeError, from_numpy
from geruntime.tracing.trace import Trace

Handler = TypeVar("Handler", bound=Callable[..., Any])

# A handler takes the Trace and then the function's own arguments, and gives a Node or the final result.
HANDLERS: dict[object, Callable[..., Any]] = {}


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
    try:
        return HANDLERS[function](trace, *arguments, **keywords)
    except GeError:
        raise
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        if error.__traceback__ and not error.__traceback__.tb_next:  # the handler was never entered
            trace.refuse(f"this form of the call cannot be traced: it {str(error).partition('() ')[2]}")
        raise from_numpy(error, str(trace.origin)) from error
