"""The table of what stands in for each NumPy function in traced code."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from geruntime.core.errors import GeError, from_numpy
from geruntime.tracing.trace import Trace

Handler = TypeVar("Handler", bound=Callable[..., Any])

# A handler takes the Trace and then the function's own arguments, and gives a Node or the final result.
HANDLERS: dict[object, Callable[..., Any]] = {}
# For some functions, a test of the arguments and the handler for the calls that pass it.
_EXTENSIONS: dict[object, tuple[Callable[..., bool], Callable[..., Any]]] = {}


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


def call_handler(trace: Trace, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the handler of `function`. An argument that it does not declare is refused, and so is never ignored."""
    if function not in HANDLERS:
        trace.refuse("this call cannot be traced")
    handler, extension = HANDLERS[function], _EXTENSIONS.get(function)
    if extension and extension[0](*arguments, *keywords.values()):
        handler = partial(extension[1], handler)
    try:
        return handler(trace, *arguments, **keywords)
    except GeError:
        raise
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        if error.__traceback__ and not error.__traceback__.tb_next:  # the handler was never entered
            trace.refuse(f"this form of the call cannot be traced: it {str(error).partition('() ')[2]}")
        raise from_numpy(error, str(trace.origin)) from error
