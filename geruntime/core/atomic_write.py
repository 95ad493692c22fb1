"""Replacing a file so that a reader, or a crash, sees all of the old one or all of the new."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geruntime.core.errors import GeValueError
from geruntime.core.file_access import accessing


def writable_target(path: str | os.PathLike[str]) -> Path:
    """Return the file that `path` leads to, which need not exist, or say why it may not be replaced."""
    with accessing(path, "write") as file:
        target = Path(os.path.realpath(file))
        guards = {"its folder": target.parent}
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(file.stat().st_mode):  # Renaming over a device or a pipe would destroy it.
                raise GeValueError(f"cannot write {path}: it is not a regular file")
            guards["it"] = target  # A rename would pay no heed to its permissions.
        target.parent.stat()  # raises if there is no such folder
        for what, guard in guards.items():
            if not os.access(guard, os.W_OK, effective_ids=True):
                raise PermissionError(errno.EACCES, f"{what} is read-only")
        return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block succeeds and is removed if not."""
    target = writable_target(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    with accessing(path, "write"):
        draft.touch(exist_ok=False)
        try:
            mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
            yield draft
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.chmod(mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
