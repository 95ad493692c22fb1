"""cuBLAS, through ctypes: cuda-bindings does not cover it, and three functions do not call for another package."""

import ctypes
from ctypes import byref, c_void_p
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from geruntime.core.dtypes import FLOAT64, DType
from geruntime.core.errors import GeError, GeMemoryError, GeRuntimeError
from geruntime.devices.cuda.driver import make_room

GEMM = "cublasGemmStridedBatchedEx"
R_32F, R_64F = 0, 1
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_ALLOC_FAILED = 3


def load_library() -> Any:
    """Return the library, or raise RuntimeError if it is not installed."""
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def types_for(dtype: DType, *, tf32: bool) -> tuple[int, int]:
    """Return the type of a product's elements and that of its arithmetic, as cuBLAS numbers them."""
    if dtype is FLOAT64:
        return R_64F, _COMPUTE_64F
    return R_32F, _COMPUTE_32F_FAST_TF32 if tf32 else _COMPUTE_32F


def failure(function: str, status: int) -> GeError:
    """Return the error for a status of cuBLAS."""
    kind = GeMemoryError if status == _ALLOC_FAILED else GeRuntimeError
    return kind(f"{function} failed with status {status}")


class Cublas:
    """A handle for one stream of the current context. With a workspace each, streams repeat bit for bit."""

    def __init__(self, library: Any, stream: int) -> None:
        handle = c_void_p()
        if library.cublasCreate_v2(byref(handle)):
            make_room()
            if status := library.cublasCreate_v2(byref(handle)):
                raise failure("cublasCreate", status)
        if status := library.cublasSetStream_v2(handle, c_void_p(stream)):
            raise failure("cublasSetStream", status)
        self.address = handle.value
        self.gemm = ctypes.cast(getattr(library, GEMM), c_void_p).value
