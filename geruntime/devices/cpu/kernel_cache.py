"""Keeps compiled kernels on disk and in the process.

One compiler run gives a library of several kernels. It is filed under the name of each, as hard links, so a later
graph finds any of them with one lookup. A library ends with its own digest: loading a truncated one would crash.
"""

import os
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from platformdirs import user_cache_path

from geruntime.codegen.source import Source, compatible_sets, translation_unit
from geruntime.core.errors import GeRuntimeError
from geruntime.core.pool import num_threads
from geruntime.core.progress import report

# Past this size, the libraries that have gone unused for longest are removed.
CACHE_LIMIT_BYTES = 256 << 20
# Starting a compiler and parsing the headers costs as much as this much source.
MIN_BATCH_CHARACTERS = 3000
_DIGEST_BYTES = sha256().digest_size

# Addresses by compiler identity and symbol. Libraries are never unloaded, since plans hold bare addresses.
_loaded: dict[tuple[str, str], int] = {}
_unusable_folders: set[Path] = set()


class Compiler(Protocol):
    """What builds libraries of kernels and loads them. `identity` stands for all that shapes them but the source."""

    identity: str
    suffix: str

    def build(self, text: str, library: Path) -> None: ...
    def load(self, library: Path, symbol: str) -> int: ...


def cache_folder() -> Path:
    """Return where kernels are kept."""
    return (
        Path(os.environ.get("GERUNTIME_CACHE_DIR") or user_cache_path("geruntime")).expanduser().absolute()
        / "kernels"
    )


def load_kernels(compiler: Compiler, sources: Sequence[Source]) -> dict[str, int]:
    """Return the address of each kernel by symbol, compiling those that no cache has."""
    wanted = {source.symbol: source for source in sources}
    missing = [source for symbol, source in wanted.items() if (compiler.identity, symbol) not in _loaded]
    folder = cache_folder()
    if missing and folder not in _unusable_folders:
        try:
            _require_private(folder)
            _provide(compiler, missing, folder)
        except OSError as error:
            _unusable_folders.add(folder)
            warnings.warn(
                f"geruntime cannot keep kernels in {folder} ({error}), so each process compiles them anew. "
                "Set GERUNTIME_CACHE_DIR to a folder that only you can write, and that may hold programs.",
                RuntimeWarning,
                stacklevel=2,
            )
    if missing and folder in _unusable_folders:
        try:
            with tempfile.TemporaryDirectory() as temporary:
                _provide(compiler, missing, Path(temporary))
        except OSError as error:
            raise GeRuntimeError(
                f"there is nowhere to put kernels ({error}); set GERUNTIME_CACHE_DIR"
            ) from None
    return {symbol: _loaded[compiler.identity, symbol] for symbol in wanted}


def _require_private(folder: Path) -> None:
    """Refuse a folder in which somebody else could plant code for us to run."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError("other users can write to it")


def _provide(compiler: Compiler, sources: list[Source], folder: Path) -> None:
    def path_of(source: Source) -> Path:
        return folder / f"{source.symbol}-{compiler.identity}{compiler.suffix}"

    def build(batch: list[Source]) -> None:
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as drafts:
            library = Path(drafts, f"kernels{compiler.suffix}")
            compiler.build(translation_unit(batch), library)
            contents = library.read_bytes()
            library.write_bytes(contents + sha256(contents).digest())
            for source in batch:
                draft = Path(drafts, source.symbol)
                try:
                    draft.hardlink_to(library)
                except OSError:
                    shutil.copy(library, draft)
                draft.replace(path_of(source))

    absent = [source for source in sources if not _is_intact(path_of(source))]
    if absent:
        _evict(folder, keep={path_of(source) for source in sources})
        with ThreadPoolExecutor(num_threads()) as pool:
            _await({pool.submit(build, batch): len(batch) for batch in _batches(absent, num_threads())})
    for source in sources:
        _loaded[compiler.identity, source.symbol] = compiler.load(path_of(source), source.symbol)
        with suppress(OSError):  # a read-only cache still serves
            path_of(source).touch()


def _await(builds: dict[Future[None], int]) -> None:
    """Wait for compiler runs, given how many kernels each has, and report their progress."""
    total = sum(builds.values())
    try:
        while running := wait(builds, timeout=0.2).not_done:
            report("compiling kernels", total - sum(map(builds.__getitem__, running)), total)
    finally:
        report("compiling kernels", total, total)
    for build in builds:
        build.result()


def _is_intact(path: Path) -> bool:
    try:
        contents = path.read_bytes()
    except FileNotFoundError:
        return False
    return sha256(contents[:-_DIGEST_BYTES]).digest() == contents[-_DIGEST_BYTES:]


def _batches(sources: list[Source], threads: int) -> list[list[Source]]:
    """Share `sources` among compiler runs: as few as possible, but enough to occupy the threads."""
    batches = []
    for members in compatible_sets(sources):
        members.sort(key=lambda source: len(source.functions))
        worthwhile = sum(len(source.functions) for source in members) // MIN_BATCH_CHARACTERS
        count = max(min(threads, worthwhile, len(members)), 1)
        batches += [members[start::count] for start in range(count)]
    return batches


def _evict(folder: Path, keep: set[Path]) -> None:
    entries = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):  # another process may be evicting too
            if entry.name.startswith("ge_kernel_"):
                status = entry.stat()
                entries.append((status.st_mtime, status.st_size // max(status.st_nlink, 1), entry.path))
    excess = sum(size for _, size, _ in entries) - CACHE_LIMIT_BYTES
    for _, size, path in sorted(entries) if excess > 0 else ():
        if excess > 0 and Path(path) not in keep:
            Path(path).unlink(missing_ok=True)
            excess -= size
