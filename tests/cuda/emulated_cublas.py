"""A stand-in for cuBLAS on the emulated GPU."""

from ctypes import CFUNCTYPE, c_double, c_float, c_int, c_int64, c_void_p
from types import SimpleNamespace

import numpy as np

from tests.cuda.emulated_streams import ILLEGAL_ADDRESS, DriverError, require

NOT_INITIALIZED = 1
MATRIX = (c_int64, c_int, c_int, c_int64)
Gemm = CFUNCTYPE(c_int, c_void_p, *[c_int] * 5, c_void_p, *MATRIX, *MATRIX, c_void_p, *MATRIX, *[c_int] * 3)


def emulated_cublas(gpu):
    """Return a library whose products are NumPy's, with the checks and the column-major order of cuBLAS."""
    streams = {}

    def matrices(address, kind, leading, stride, rows, columns, batch):
        dtype = np.dtype(["f4", "f8"][kind])
        steps = [step * dtype.itemsize for step in (stride, 1, leading)]
        last = sum((n - 1) * step for n, step in zip((batch, rows, columns), steps, strict=True))
        require(leading >= rows and gpu.is_on_device(address, last + dtype.itemsize), ILLEGAL_ADDRESS)
        return np.ndarray((batch, rows, columns), dtype, gpu.maps[0], address - gpu.base, steps)

    def gemm(handle, flips_a, flips_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        scalar = (c_float, c_double)[a[1]]
        if (scalar.from_address(alpha).value, scalar.from_address(beta).value) != (1, 0):
            return 7
        gpu.calls[f"gemm {compute}"] += 1

        def run():
            left = matrices(*a, k, m, batch).mT if flips_a else matrices(*a, m, k, batch)
            right = matrices(*b, n, k, batch).mT if flips_b else matrices(*b, k, n, batch)
            with np.errstate(all="ignore"):
                matrices(*c, m, n, batch)[...] = left @ right

        gpu.enqueue(streams[handle], run)
        return 0

    def create(out):
        try:
            gpu.require_room()
        except DriverError:
            return NOT_INITIALIZED
        out._obj.value = next(gpu.numbers)
        return 0

    return SimpleNamespace(
        cublasCreate_v2=create,
        cublasSetStream_v2=lambda handle, stream: streams.update({handle.value: stream.value}),
        cublasGemmStridedBatchedEx=Gemm(gemm),
    )
