"""How a recording ends at what a replay could not repeat."""

import builtins
from types import FrameType

from geruntime.capture.holders import is_users_file
from geruntime.core.errors import GeError, GeValueError
from geruntime.graph.ir import Origin
from geruntime.tracing.trace import TraceError, is_library_file, origin_of, users_frame

WAY_OUT = "Move it out of the function, or leave out strict=True to have it run as Python"


class BadOptionError(GeValueError):
    """An option of `jit` does not fit a call. Python cannot make up for that."""


class RaisedInPython(Exception):
    """Stands for an exception of the recorded code's own, which may hold stand-ins. The real call raises it again."""


class Declined(BaseException):
    """The call is not one graph without other effects. Like KeyboardInterrupt, this passes `except Exception`."""

    def __init__(self, origin: Origin, reason: str, cause: Exception | None = None) -> None:
        self.origin, self.reason = origin, reason
        # What the tracer or the user's own code raised.
        self.cause = cause

    def as_error(self, way_out: str = WAY_OUT) -> GeError:
        """Return what to raise where Python may not take over."""
        if isinstance(self.cause, GeError) and not isinstance(self.cause, TraceError):
            return self.cause
        return TraceError(f"{self.origin}: {self.reason}. {way_out}")


class Verdict:
    """Remembers that a recording was declined, so that no `except` or `finally` can go on with it."""

    def __init__(self) -> None:
        self.declined: Declined | None = None

    def decline(self, call: str, reason: str, cause: Exception | None = None) -> Declined:
        """Return what to raise because of `call`, on the line that the user's code is at."""
        return self.decline_at(origin_of(call, _recorded_frame()), reason, cause)

    def decline_at(self, origin: Origin, reason: str, cause: Exception | None = None) -> Declined:
        """Return what to raise because of something that the code has done at `origin`."""
        self.declined = self.declined or Declined(origin, reason, cause)
        return self.declined

    def decline_for(self, call: str, error: Exception) -> Declined:
        """Return what to raise because `call` raised. The real call has the last word on what is an error."""
        if not isinstance(error, GeError):
            return self.decline(call, f"it raises {type(error).__name__}: {error}", RaisedInPython())
        return self.decline(call, str(error).partition("): ")[2] or str(error), error.with_traceback(None))


def own_way(value: object) -> str:
    """Return why something cannot be done to an object in a graph."""
    return f"only Python can do this to an object of type {type(value).__name__}"


def _recorded_frame() -> FrameType | None:
    """Return the innermost frame of recorded code, or if that is a library's, the user's that led to it."""
    innermost = frame = users_frame()
    while frame and frame.f_builtins is not vars(builtins):
        if is_users_file(frame.f_code.co_filename) and frame.f_code.co_filename != "<string>":
            return frame
        frame = frame.f_back
        while frame and is_library_file(frame.f_code.co_filename):
            frame = frame.f_back
    return innermost
