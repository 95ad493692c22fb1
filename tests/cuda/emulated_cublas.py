"""A stand-in for cuBLAS on the emulated GPU."""

from types import SimpleNamespace

import numpy as np

from tests.cuda.emulated_streams import ILLEGAL_ADDRESS, require


def emulated_cublas(gpu):
    """Return a library whose products are NumPy's, with the checks and the column-major order of cuBLAS."""
    state = {}

    def matrices(address, kind, leading, stride, rows, columns, batch):
        dtype = np.dtype(["f4", "f8"][kind])
        steps = [step * dtype.itemsize for step in (stride, 1, leading)]
        last = sum((n - 1) * step for n, step in zip((batch, rows, columns), steps, strict=True))
        require(leading >= rows and gpu.is_on_device(address, last + dtype.itemsize), ILLEGAL_ADDRESS)
        return np.ndarray((batch, rows, columns), dtype, gpu.maps[0], address - gpu.base, steps)

    def gemm(handle, flips_a, flips_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        assert (alpha._obj.value, beta._obj.value, state["workspace"] % 256) == (1, 0, 0)
        gpu.calls[f"gemm {compute}"] += 1

        def run():
            left = matrices(*a, k, m, batch).mT if flips_a else matrices(*a, m, k, batch)
            right = matrices(*b, n, k, batch).mT if flips_b else matrices(*b, k, n, batch)
            with np.errstate(all="ignore"):
                matrices(*c, m, n, batch)[...] = left @ right

        gpu.enqueue(state["stream"], run)

    return SimpleNamespace(
        cublasCreate_v2=lambda out: 0,
        cublasSetStream_v2=lambda handle, stream: state.clear() or state.update(stream=stream),
        cublasSetWorkspace_v2=lambda handle, address, size: state.update(workspace=address),
        cublasGemmStridedBatchedEx=lambda *arguments: gemm(*arguments),
    )
