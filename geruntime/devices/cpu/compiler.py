"""Finds the system's C compiler, and gives it its flags."""

import ctypes
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from geruntime.devices.cpu.compiler_run import CompilerRun
from geruntime.devices.kernel_cache import INCLUDE

# Contraction is off so that fusing never changes a rounding. Integers wrap, as NumPy's do. If floats may trap,
# GCC 12 turns vector arithmetic under a scalar condition into AVX-512 masks, and sets only the first lane's.
FLAGS = (
    "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-fwrapv",
    "-Wno-psabi", "-fopenmp-simd", "-Werror=implicit-function-declaration", "-fPIC", "-shared", "-pipe",
)  # fmt: skip
# These leave the machine code as it is and save a tenth of a small kernel's time, most of it in the linker, which
# need not read the C and math libraries: the interpreter has loaded both, so the loader finds their functions.
QUICK_GCC_FLAGS = (
    "-ftrack-macro-expansion=0", "-ffreestanding", "-fbuiltin", "-fno-asynchronous-unwind-tables",
    "-fno-use-linker-plugin", "-nostdlib",
)  # fmt: skip


def compiler_command() -> list[str] | None:
    """Return `CC`, or else `cc`, with its program as a full path; or None if there is no such program."""
    name, *arguments = shlex.split(os.environ.get("CC", "")) or ["cc"]
    program = shutil.which(name)
    return [program, *arguments] if program else None


def _is_plain_gcc(command: Sequence[str]) -> bool:
    """Go by the name, since asking takes as long as the flags save. Options in `CC` may need their libraries."""
    return (
        sys.platform == "linux" and len(command) == 1 and "gcc" in Path(command[0]).resolve().name.split("-")
    )


@cache
def _headers_digest() -> str:
    return sha256(b"".join(path.read_bytes() for path in sorted(INCLUDE.glob("*.h")))).hexdigest()


class CCompiler:
    """A compiler with its flags."""

    suffix = ".so"

    def __init__(self, command: Sequence[str], target_flags: Sequence[str]) -> None:
        quick_flags, self._library = (QUICK_GCC_FLAGS, "-lgcc") if _is_plain_gcc(command) else ((), "-lm")
        self._command = [*command, *FLAGS, *quick_flags, *target_flags]
        # An upgrade changes the program's file, which is quicker to look at than to ask for its version.
        program = Path(command[0]).stat()
        parts = (self._command, program.st_size, program.st_mtime_ns, platform.machine(), _headers_digest())
        # All that decides the machine code, besides the source.
        self.identity = sha256(repr(parts).encode()).hexdigest()[:16]

    def load(self, library: Path, symbol: str) -> int:
        """Return the address of a kernel."""
        return ctypes.cast(ctypes.CDLL(str(library))[symbol], ctypes.c_void_p).value or 0

    def start(self, text: str, library: Path) -> CompilerRun:
        """Begin to compile a translation unit into a shared library, in a folder that is there to be littered."""
        return CompilerRun([*self._command, f"-I{INCLUDE}", "-x", "c", "-", self._library], text, library)
