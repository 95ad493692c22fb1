"""cuBLAS, through ctypes: cuda-bindings does not cover it, and four functions do not call for another package."""

import ctypes
from ctypes import POINTER, byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from geruntime.core.dtypes import FLOAT64
from geruntime.core.errors import GeMemoryError, GeRuntimeError
from geruntime.core.tensor import Tensor
from geruntime.devices.cuda.gemm import Gemm

# What NVIDIA recommends for Hopper. Without a workspace, a captured call would allocate one inside the graph.
WORKSPACE_BYTES = 32 << 20

# An address, its type, the leading dimension and the batch stride.
_MATRIX = (c_void_p, c_int, c_int, c_longlong)
SIGNATURES = {
    "cublasCreate_v2": (POINTER(c_void_p),),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int, c_int,
    ),
}  # fmt: skip
_R_32F, _R_64F = 0, 1
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_GEMM_DEFAULT = -1
_ALLOC_FAILED = 3


def load_library() -> Any:
    """Return the library, or raise RuntimeError if it is not installed."""
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


class Cublas:
    """A handle in the current context, for one thread at a time."""

    def __init__(self) -> None:
        self._library = load_library()
        for name, arguments in SIGNATURES.items():
            getattr(self._library, name).argtypes = arguments
        self._handle = c_void_p()
        self._call("cublasCreate_v2", byref(self._handle))

    def multiply(
        self, gemm: Gemm, addresses: list[int], stream: int, workspace: Tensor, *, tf32: bool
    ) -> None:
        """Queue a product, given where its three matrices begin."""
        kind, scalar, compute = _R_32F, c_float, _COMPUTE_32F_FAST_TF32 if tf32 else _COMPUTE_32F
        if gemm.dtype is FLOAT64:
            kind, scalar, compute = _R_64F, c_double, _COMPUTE_64F  # type: ignore[assignment]
        self._call("cublasSetStream_v2", self._handle, stream)
        self._call("cublasSetWorkspace_v2", self._handle, workspace.address, WORKSPACE_BYTES)
        # cuBLAS reads columns, so it sees each matrix transposed, and is asked for right @ left.
        transposed = [matrix.is_transposed for matrix in gemm.matrices[1::-1]]
        for offsets in gemm.offsets:
            left, right, result = (
                (address + offset * gemm.dtype.itemsize, kind, matrix.leading, matrix.batch_stride)
                for matrix, address, offset in zip(gemm.matrices, addresses, offsets, strict=True)
            )
            self._call(
                "cublasGemmStridedBatchedEx", self._handle, *transposed, gemm.columns, gemm.rows, gemm.k,
                byref(scalar(1)), *right, *left, byref(scalar(0)), *result, gemm.batch, compute, _GEMM_DEFAULT,
            )  # fmt: skip

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise (GeMemoryError if status == _ALLOC_FAILED else GeRuntimeError)(
                f"{name} failed with status {status}"
            )
