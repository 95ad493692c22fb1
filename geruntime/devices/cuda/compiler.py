"""Compiles kernels with NVRTC, and loads them into a GPU's context."""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from geruntime.core.errors import GeRuntimeError
from geruntime.devices.cuda.driver import Context, api, call
from geruntime.devices.kernel_cache import INCLUDE

# Contraction is off so that fusing never changes a rounding. The headers are C, with no execution spaces.
FLAGS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")
_COMPOUND_LITERAL = re.compile(rb"\(([\w#]+(?:\([^()]*\))?)\)\{")


@cache
def _headers() -> dict[bytes, bytes]:
    """Return the headers by name. NVRTC lacks C's `(T){...}`, so that is respelt as C++'s `T{...}`."""
    paths = [*sorted(INCLUDE.glob("*.h")), *sorted(INCLUDE.glob("cuda/*.h"))]
    return {path.name.encode(): _COMPOUND_LITERAL.sub(rb"\1{", path.read_bytes()) for path in paths}


def compile_cubin(text: str, architecture: str) -> bytes:
    """Return the machine code of a translation unit for a GPU such as sm_90. That needs no GPU and no driver."""
    flags = [*FLAGS, f"--gpu-architecture={architecture}"]
    names, texts = list(_headers()), list(_headers().values())
    program = call(nvrtc.nvrtcCreateProgram, text.encode(), b"kernels.cu", len(names), texts, names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status is nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION:
            raise GeRuntimeError(
                f"NVRTC cannot compile for this GPU, which is {architecture}. It takes sm_75 and later; for a very "
                "new GPU, upgrade the package nvidia-cuda-nvrtc."
            )
        if status:
            log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            messages = log.rstrip(b"\0").decode(errors="replace").splitlines()
            raise GeRuntimeError(
                f"NVRTC failed with {status.name}. An op of your own needs an expression that is valid in "
                "CUDA C++. It said:\n" + "\n".join(messages[:20])
            )
        return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program: Any, get_size: Any, get: Any) -> bytes:
    contents = bytearray(call(get_size, program))
    call(get, program, contents)
    return bytes(contents)


@cache
def _toolchain() -> tuple[object, ...]:
    try:
        version = nvrtc.nvrtcVersion()[1:]
    except RuntimeError as error:
        raise GeRuntimeError(f"NVRTC, which geruntime[cuda] installs, cannot be loaded: {error}") from None
    return version, FLAGS, sha256(b"".join(_headers().values())).digest()


class CudaCompiler:
    """Builds and loads the libraries of the kernel cache for one GPU."""

    suffix = ".cubin"

    def __init__(self, context: Context) -> None:
        self._context = context
        major, minor = (context.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self._architecture = f"sm_{major}{minor}"
        self._modules: dict[bytes, Any] = {}
        self.identity = sha256(
            repr((_toolchain(), self._architecture, context.ordinal)).encode()
        ).hexdigest()[:16]

    def start(self, text: str, library: Path) -> Future[int]:
        """Begin to compile a translation unit. NVRTC cannot be stopped, so an interrupt leaves it to finish."""
        pool = ThreadPoolExecutor(1)
        build = pool.submit(lambda: library.write_bytes(compile_cubin(text, self._architecture)))
        pool.shutdown(wait=False)
        return build

    def load(self, library: Path, symbol: str) -> int:
        """Return the handle of a kernel. A library that several kernels share is loaded once."""
        image = library.read_bytes()
        key = sha256(image).digest()
        with self._context:
            if key not in self._modules:
                self._modules[key] = call(api.cuModuleLoadData, image)
            return int(call(api.cuModuleGetFunction, self._modules[key], symbol.encode()))
