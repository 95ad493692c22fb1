"""Replacing a file so that a reader, or a crash, sees all of the old one or all of the new."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geruntime.core.errors import GeValueError
from geruntime.core.file_access import accessing

_DRAFTS = ".geruntime-draft-"
_LOCK = "lock"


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
    with accessing(path, "write"), _draft_folder(target.parent) as folder:
        draft = folder / "draft"
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.chmod(mode)
        draft.replace(target)


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder, which also catches a library's own temporary files. Its lock dies with the process."""
    for folder in parent.glob(f"{_DRAFTS}*"):
        _remove_if_abandoned(folder)
    with (
        tempfile.TemporaryDirectory(prefix=_DRAFTS, dir=parent, ignore_cleanup_errors=True) as name,
        Path(name, _LOCK).open("w") as lock,
    ):
        with suppress(OSError):  # Where files cannot be locked, nobody can take this one either.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield Path(name)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError), (folder / _LOCK).open("r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if len(list(folder.iterdir())) > 1:  # With no draft yet, its owner may be about to lock it.
            shutil.rmtree(folder)
