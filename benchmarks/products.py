"""Times float32 matrix products beside NumPy's BLAS and ONNX Runtime, in GFLOP/s."""

from functools import partial

import numpy as np
import onnx
from harness import describe_machine, figure, measure, table, usable_cpus
from peers import onnx_model, ort_session
from workloads import normal

import geruntime as ge

SHAPES = [
    (1, 2048, 2048),
    (1, 3001, 5003),
    (1, 515, 333),
    (4, 2048, 2048),
    (18, 384, 1536),
    (126, 384, 384),
    (126, 384, 1536),
    (126, 1536, 384),
    (1020, 384, 1536),
    (1024, 1024, 1024),
    (701, 515, 333),
    (200000, 3, 3),
    (3, 20000, 3),
]
# OpenBLAS's threads spin for longer than the other libraries'.
IDLE_SECONDS = 0.15


def contenders(x, w):
    model = onnx_model({"x": x}, "y = MatMul(x, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    session = ort_session(model.SerializeToString(), usable_cpus())
    return {
        "geruntime, constant": partial(ge.compile(ge.trace(lambda x: x @ w, x)), x),
        "ONNX Runtime, constant": lambda: session.run(None, {"x": x})[0],
        "geruntime, input": partial(ge.jit(lambda x, w: x @ w, strict=True), x, w),
        "NumPy, input": partial(np.matmul, x, w),
    }


def main():
    rows = []
    for m, k, n in SHAPES:
        x, w = normal(m, k), normal(k, n)
        calls = contenders(x, w)
        for name, call in calls.items():
            np.testing.assert_allclose(call(), x.astype(np.float64) @ w, atol=1e-3, err_msg=name)
        times = measure(calls, idle_seconds=IDLE_SECONDS)
        rows.append([f"{m}, {k}, {n}", *(figure(2e-9 * m * k * n / time) for time in times.values())])
    print(describe_machine(usable_cpus(), ["numpy", "onnxruntime"]), end="\n\n")
    print(table(["M, K, N (GFLOP/s)", *calls], rows))


if __name__ == "__main__":
    main()
