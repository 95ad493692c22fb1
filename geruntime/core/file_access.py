"""Turns what the system says about a user's file into a GeError that is still the OSError a caller would catch."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geruntime.core.errors import (
    GeFileNotFoundError,
    GeIsADirectoryError,
    GeNotADirectoryError,
    GeOSError,
    GePermissionError,
    GeTypeError,
    GeValueError,
)

_KINDS: dict[type[OSError], type[GeOSError]] = {
    FileNotFoundError: GeFileNotFoundError,
    IsADirectoryError: GeIsADirectoryError,
    NotADirectoryError: GeNotADirectoryError,
    PermissionError: GePermissionError,
}


@contextmanager
def accessing(path: str | os.PathLike[str], action: str) -> Iterator[Path]:
    """Yield `path`, which may not be a folder. An OSError in the block becomes "cannot `action` `path`: why"."""
    file = _as_path(path)
    try:
        if file.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder; name a file in it")
        yield file
    except GeOSError:
        raise
    except OSError as error:
        reason = error.strerror or error
        if isinstance(error, FileNotFoundError) and not file.parent.is_dir():
            reason = f"there is no folder {file.parent}"
        kind = _KINDS.get(type(error), GeOSError)
        raise kind(error.errno, f"cannot {action} {path}: {reason}", os.fspath(path)) from None


def _as_path(path: str | os.PathLike[str]) -> Path:
    try:
        file = Path(os.path.expanduser(Path(path)))  # noqa: PTH111, since Path's own raises for `~draft.onnx`
        if os.fspath(path) and b"\0" not in os.fsencode(file):
            return file
    except TypeError:
        raise GeTypeError(f"path must be a string or a Path, not {type(path).__name__}") from None
    except UnicodeEncodeError:
        pass
    raise GeValueError(f"no file can have the name {os.fspath(path)!r}")
