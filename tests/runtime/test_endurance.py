"""A model that serves for a long time holds no more memory than at first, and none of the processor between calls."""

import gc
import os
import sys
import time

import numpy as np
import psutil

import geruntime as ge
from geruntime.runtime.compiled import MAX_PLANS
from geruntime.runtime.model import MAX_GRAPHS
from tests.plans import normal


def two_kernels(x):
    y = x - x.max()
    return y[::-1] + y.sum()


def assert_flat(warm_up, work):
    def usage():
        gc.collect()
        stats = ge.memory_stats()
        return (
            stats.live_blocks,
            stats.live_bytes,
            sys.getallocatedblocks(),
            psutil.Process().memory_info().rss,
        )

    warm_up()
    before = usage()
    work()
    blocks, nbytes, objects, resident = np.subtract(usage(), before)
    assert blocks <= 0
    assert nbytes <= 0
    assert objects < 500
    assert resident < 4 << 20 or "libasan" in os.environ.get(
        "LD_PRELOAD", ""
    )  # which holds on to what is freed


def test_a_hundred_thousand_calls():
    model, x = ge.jit(two_kernels), normal(100)
    out, tensor = np.empty_like(x), ge.tensor(x)

    def call(times):
        for _ in range(times):
            model(x)
        for _ in range(times // 100):
            model(tensor, out=out)
            model.run({"x": x})

    assert_flat(lambda: call(1000), lambda: call(100_000))


def test_a_thousand_lengths_along_a_dynamic_axis():
    model, x = ge.jit(two_kernels, dynamic={"x": {0: "n"}}), normal(3000)

    def call(lengths):
        for length in lengths:
            np.testing.assert_allclose(model(x[:length]), two_kernels(x[:length]), rtol=1e-5)

    assert_flat(lambda: call(range(3000 - MAX_PLANS, 3000)), lambda: call(range(1000, 2000)))


def test_a_thousand_shapes_that_are_each_traced():
    model, x = ge.jit(lambda x: x + x), normal(40_000)

    def call(lengths):
        for length in lengths:
            np.testing.assert_array_equal(model(x[: 16 * length]), 2 * x[: 16 * length])

    assert_flat(lambda: call(range(2400 - MAX_GRAPHS, 2400)), lambda: call(range(1000, 2000)))


def test_the_workers_of_an_idle_model_go_to_sleep(set_threads):
    set_threads(4)
    model, x = ge.jit(lambda x: x + x), normal(4_000_000)
    assert model.plan({"x": x}).kernels[0].tiling.is_parallel
    model(x)
    for _ in range(100):  # other libraries' threads, too, may take a while to settle
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.002:
            return
    raise AssertionError("some thread keeps running")
