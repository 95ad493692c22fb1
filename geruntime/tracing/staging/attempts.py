"""`stage`: traces a loop again and again, until it has a graph or no hint is left to try."""

from collections.abc import Callable, Sequence
from typing import Any

from geruntime.core.errors import GeError
from geruntime.graph.ir import Origin
from geruntime.tracing.staging.flow import UnsettledError
from geruntime.tracing.staging.outermost import Outermost
from geruntime.tracing.staging.sources import LoopSource
from geruntime.tracing.staging.staged import Declined, StagedLoop
from geruntime.tracing.staging.trace import Hints, LoopTrace, Retrace

# Each tracing but the last ends with a new hint.
MAX_TRACINGS = 16
MAX_DETOURS = 4


def stage(
    source: LoopSource, slots: Sequence[Any], hints: Hints, is_transparent: Callable[[Any], bool]
) -> StagedLoop | None:
    """Return the graph for a loop that finds these locals, globals and sequence, or raise Declined.

    Return None where the first trip changes a variable into another kind of value. Python has to make that one.
    """
    for tracing in range(MAX_TRACINGS):
        trace = LoopTrace(hints)
        interpreter = Outermost(trace, slots, is_transparent, source)
        try:
            with trace.opened():
                staged = interpreter.staged()
            if not trace.is_outdated or tracing == MAX_TRACINGS - 1:
                return staged
        except Retrace:
            pass
        except UnsettledError:
            return None
        except Exception as error:
            cause = trace.origin, _reason(error, trace.origin)
            if trace.is_outdated:
                continue
            if hints.carried & source.left:
                hints.carried, hints.may_carry = hints.carried - source.left, False
            elif interpreter.arms and hints.detours is not None and len(hints.detours) < MAX_DETOURS:
                hints.detours[interpreter.arms[-1]] = cause
            elif hints.kinds or interpreter.gathered:
                hints.kinds, hints.unrolled = {}, hints.unrolled | interpreter.gathered
            else:
                raise Declined(*cause, interpreter.around.reads) from None
        finally:
            interpreter.around.close()
    raise Declined(trace.origin, "too many of its integers would have to be compiled in")


def _reason(error: Exception, origin: Origin) -> str:
    if isinstance(error, GeError):
        return str(error).removeprefix(f"{origin}: ")
    return f"it raises {type(error).__name__}: {error}"
