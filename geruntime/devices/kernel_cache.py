"""Keeps compiled kernels on disk and in the process.

One compiler run gives a library of several kernels. It is filed under the name of each, as hard links, so a later
graph finds any of them with one lookup. A library ends with its own digest: loading a truncated one would crash.

Nothing here takes a lock. Threads and processes that miss at once each compile in a folder of their own, and the
last to rename its library into place wins.
"""

import os
import shutil
import signal
import tempfile
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from platformdirs import user_cache_path

from geruntime.codegen.source import KernelSource, compatible_sets, translation_unit
from geruntime.core.errors import GeRuntimeError
from geruntime.core.pool import num_threads
from geruntime.core.progress import report

# The headers that generated kernels include, on every device.
INCLUDE = Path(__file__).parents[1] / "kernels" / "include"
# Past this size, the libraries that have gone unused for longest are removed.
CACHE_LIMIT_BYTES = 256 << 20
# Listing a large cache takes longer than a compile, so a process does it at first and then after adding this much.
TRIM_INTERVAL_BYTES = 1 << 20
# Starting a compiler and parsing the headers costs as much as this much source.
MIN_BATCH_CHARACTERS = 3000
# Drafts this old belong to a process that was killed.
ABANDONED_SECONDS = 3600
_DRAFTS_PREFIX = ".geruntime-"
_DIGEST_BYTES = sha256().digest_size
# More than any compiler run writes.
_ROOM_BYTES = 4 << 20
_POLL_SECONDS = 0.001
_REPORT_SECONDS = 0.2

# Addresses by compiler identity and symbol. Libraries are never unloaded, since plans hold bare addresses.
_loaded: dict[tuple[str, str], int] = {}
_unusable_folders: set[Path] = set()
_bytes_until_trim: Counter[Path] = Counter()


class Build(Protocol):
    """A compiler run that has begun. A Future is one."""

    def done(self) -> bool: ...
    def result(self) -> object: ...
    def cancel(self) -> object: ...


class Compiler(Protocol):
    """What builds libraries of kernels and loads them. `identity` stands for all that shapes them but the source."""

    identity: str
    suffix: str

    def start(self, text: str, library: Path) -> Build: ...
    def load(self, library: Path, symbol: str) -> int: ...


def cache_folder() -> Path:
    """Return where kernels are kept."""
    return (
        Path(os.environ.get("GERUNTIME_CACHE_DIR") or user_cache_path("geruntime")).expanduser().absolute()
        / "kernels"
    )


def load_kernels(compiler: Compiler, sources: Sequence[KernelSource]) -> dict[str, int]:
    """Return the address of each kernel by symbol, compiling those that no cache has."""
    wanted = {source.symbol: source for source in sources}

    def missing() -> list[KernelSource]:
        return [source for symbol, source in wanted.items() if (compiler.identity, symbol) not in _loaded]

    if missing():
        cache = _Shelf(compiler, cache_folder())
        try:
            cache.require_private()
            cache.load(missing())  # A full or read-only cache still serves.
            if missing() and cache.folder not in _unusable_folders:
                cache.build(missing())
        except OSError as error:
            _give_up(cache.folder, error)
    if missing():
        try:
            _build_for_this_process(compiler, missing())
        except OSError as error:
            raise GeRuntimeError(
                f"kernels cannot be stored and loaded in the cache or in the temporary folder ({error}). Unless "
                "memory has run out, set GERUNTIME_CACHE_DIR to a folder that has room and may hold programs."
            ) from None
    return {symbol: _loaded[compiler.identity, symbol] for symbol in wanted}


def _give_up(folder: Path, error: OSError) -> None:
    if folder not in _unusable_folders:
        _unusable_folders.add(folder)
        warnings.warn(
            f"geruntime cannot keep kernels in {folder} ({error}), so each process compiles them anew. "
            "Set GERUNTIME_CACHE_DIR to a folder that has room, that only you can write, and that may hold programs.",
            RuntimeWarning,
            stacklevel=3,
        )


def _build_for_this_process(compiler: Compiler, sources: list[KernelSource]) -> None:
    # Not a TemporaryDirectory, here or for drafts: a forked child would remove it as it exits.
    folder = Path(tempfile.mkdtemp(prefix=_DRAFTS_PREFIX))
    try:
        _Shelf(compiler, folder).build(sources)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _Shelf:
    """The libraries of one compiler in one folder. An OSError from a method means that the folder will not do."""

    def __init__(self, compiler: Compiler, folder: Path) -> None:
        self.compiler, self.folder = compiler, folder

    def require_private(self) -> None:
        """Refuse a folder in which somebody else could plant code for us to run."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self.folder.stat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError("other users can write to it")

    def load(self, sources: Iterable[KernelSource]) -> None:
        """Load those of `sources` that the folder has intact."""
        for source in sources:
            with suppress(OSError):
                os.utime(self._path(source))
            if _is_intact(self._path(source)):
                self._load(source)

    def build(self, sources: list[KernelSource]) -> None:
        """Compile, file and load `sources`. An interrupt stops every compiler, and keeps what they had finished."""
        waiting = dict(enumerate(_batches(sources, num_threads())))
        running: dict[Path, tuple[Build, list[KernelSource]]] = {}
        finished, next_report = 0, time.monotonic() + _REPORT_SECONDS
        drafts = Path(tempfile.mkdtemp(prefix=_DRAFTS_PREFIX, dir=self.folder))
        try:
            while waiting or running:
                while waiting and len(running) < num_threads():
                    number, batch = waiting.popitem()
                    library = drafts / f"{number}{self.compiler.suffix}"
                    with _ctrl_c_put_off():  # or nobody would know of the compiler that is to be stopped
                        running[library] = self.compiler.start(translation_unit(batch), library), batch
                if _bytes_until_trim[self.folder] <= 0:  # while the compilers are at work
                    _trim(self.folder)
                    _bytes_until_trim[self.folder] = TRIM_INTERVAL_BYTES
                time.sleep(_POLL_SECONDS)
                for library, (build, batch) in list(running.items()):
                    if build.done():
                        self._file(build, library, batch)
                        finished += len(running.pop(library)[1])
                if finished < len(sources) and time.monotonic() > next_report:
                    report("compiling kernels", finished, len(sources))
                    next_report = time.monotonic() + _REPORT_SECONDS
        finally:
            for build, _ in running.values():
                build.cancel()
            shutil.rmtree(drafts, ignore_errors=True)
            report("compiling kernels", len(sources), len(sources))

    def _file(self, build: Build, library: Path, batch: list[KernelSource]) -> None:
        try:
            build.result()
        except GeRuntimeError:
            library.write_bytes(bytes(_ROOM_BYTES))  # If this fails too, a full disk is to blame.
            raise
        contents = library.read_bytes()
        library.write_bytes(contents + sha256(contents).digest())
        _bytes_until_trim[self.folder] -= len(contents)
        for source in batch:
            draft = library.with_name(source.symbol)
            try:
                draft.hardlink_to(library)
            except OSError:
                shutil.copy(library, draft)
            draft.replace(self._path(source))
            self._load(source)

    def _load(self, source: KernelSource) -> None:
        _loaded[self.compiler.identity, source.symbol] = self.compiler.load(self._path(source), source.symbol)

    def _path(self, source: KernelSource) -> Path:
        return self.folder / f"{source.symbol}-{self.compiler.identity}{self.compiler.suffix}"


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    handler, presses = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *press: presses.append(press))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for press in presses:
            handler(*press)


def _is_intact(path: Path) -> bool:
    try:
        contents = path.read_bytes()
    except FileNotFoundError:
        return False
    return sha256(contents[:-_DIGEST_BYTES]).digest() == contents[-_DIGEST_BYTES:]


def _batches(sources: list[KernelSource], threads: int) -> list[list[KernelSource]]:
    """Share `sources` among compiler runs: as few as possible, but enough to occupy the threads."""
    batches = []
    for members in compatible_sets(sources):
        members.sort(key=lambda source: len(source.functions))
        worthwhile = sum(len(source.functions) for source in members) // MIN_BATCH_CHARACTERS
        count = max(min(threads, worthwhile, len(members)), 1)
        batches += [members[start::count] for start in range(count)]
    return batches


def _trim(folder: Path) -> None:
    """Remove abandoned drafts, and the libraries that put the cache over its limit."""
    libraries = []
    for entry in list(os.scandir(folder)):
        with suppress(FileNotFoundError):  # another process may be trimming too
            status = entry.stat()
            if entry.name.startswith("ge_kernel_"):
                libraries.append((status.st_mtime, status.st_size // max(status.st_nlink, 1), entry.path))
            elif entry.name.startswith(_DRAFTS_PREFIX) and time.time() - status.st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(entry, ignore_errors=True)
    excess = sum(size for _, size, _ in libraries) - CACHE_LIMIT_BYTES
    for _, size, path in sorted(libraries):
        if excess <= 0:
            return
        Path(path).unlink(missing_ok=True)
        excess -= size
