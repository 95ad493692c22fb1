"""The errors that geruntime raises. Each is a GeError and also the built-in that a caller would expect."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NoReturn


class Status(IntEnum):
    """ACLNN status codes."""

    PARAM_NULLPTR = 161001
    PARAM_INVALID = 161002
    RUNTIME_ERROR = 361001
    INNER = 561000


class GeError(Exception):
    """The base of every geruntime error. `status` is the ACLNN code for the same fault."""

    status: int = Status.INNER


class GeValueError(GeError, ValueError):
    """An argument has the right type but a wrong value or shape."""

    status = Status.PARAM_INVALID


class GeTypeError(GeError, TypeError):
    """An argument has a wrong type or dtype."""

    status = Status.PARAM_INVALID


class MissingArgumentError(GeTypeError):
    """A required tensor is None or absent."""

    status = Status.PARAM_NULLPTR


class GeIndexError(GeError, IndexError):
    """An index is out of range."""

    status = Status.PARAM_INVALID


class GeOverflowError(GeValueError, OverflowError):
    """A number does not fit the type that it must take."""


class GeZeroDivisionError(GeValueError, ZeroDivisionError):
    """A Python number, such as a dynamic size, is divided by zero."""


class GeFloatingPointError(GeValueError, FloatingPointError):
    """A graph has met what NumPy was asked to raise an error for."""


class UnsupportedError(GeError, NotImplementedError):
    """The request is well formed, but geruntime does not cover it."""

    status = Status.PARAM_INVALID


class GeMemoryError(GeError, MemoryError):
    """An allocation failed."""

    status = Status.RUNTIME_ERROR


class GeRuntimeError(GeError, RuntimeError):
    """A device, a compiler or the system failed."""

    status = Status.RUNTIME_ERROR


class GeBufferError(GeError, BufferError):
    """Memory cannot be shared in the way that was asked."""

    status = Status.PARAM_INVALID


class GeOSError(GeError, OSError):
    """A file cannot be read or written. `strerror` is the whole message."""

    status = Status.RUNTIME_ERROR

    def __str__(self) -> str:
        return str(self.strerror)


class GeFileNotFoundError(GeOSError, FileNotFoundError):
    """A file, or its folder, does not exist."""

    status = Status.PARAM_INVALID


class GeIsADirectoryError(GeOSError, IsADirectoryError):
    """A path names a folder, where a file is needed."""

    status = Status.PARAM_INVALID


class GeNotADirectoryError(GeOSError, NotADirectoryError):
    """A path leads through a file, as if that were a folder."""

    status = Status.PARAM_INVALID


class GePermissionError(GeOSError, PermissionError):
    """The user may not read or write a file."""


def refuse_blank_object(cls: type) -> NoReturn:
    """Stand in for the `__new__` of a type whose C fields, left unset, would crash its first user."""
    raise GeTypeError(f"only geruntime can make a {cls.__name__}")


def from_numpy(error: Exception, context: str = "") -> GeError:
    """Restate NumPy's message about an argument as the matching GeError."""
    message = f"{context}: {error}" if context else str(error)
    if isinstance(error, GeError):
        return error
    if isinstance(error, TypeError):
        return GeTypeError(message)
    if isinstance(error, OverflowError):
        return GeOverflowError(message)
    return GeValueError(message) if isinstance(error, ValueError) else GeIndexError(message)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return the end of a message that suggests the `known` names closest to `name`, or ""."""
    from difflib import get_close_matches  # slow to import, and seldom needed

    close = get_close_matches(name, list(known), n=3)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
