"""Kernels over truth values and short integers alone are plain loops, and give NumPy's values."""

import numpy as np
import pytest

import geruntime as ge
from tests.tracing.numpy_oracle import assert_same, calls_in, function_of, in_numpy

SHARED = """
x + y; x * y; ~x; abs(x); x & y; x | y; x ^ y; x == y; x != y; x < y; x >= y; np.maximum(x, y); np.fmin(x, y)
np.where(x > y, x, y[:, :1]); x.astype("int8"); x.astype("uint16"); x.astype(bool); np.roll(x, (1, -70), (0, 1)) | y
"""
INTEGERS = """
x - y; -x; np.sign(x); x // y; x % y; np.fmod(x, y); x << y; x >> y; x << (y & 15); x >> (y & 15); x // 7; x >> 3
np.bitwise_count(x)
"""
TOTALS = calls_in("""
x.sum(1); y.sum(); (~x).sum(1, "int8"); x.max(1); y.min(); (x != y).any(1); y.all(1); np.count_nonzero(x == y)
x[:, 1:].any(); (x == x.min(1, keepdims=True)).sum(1)
""")


def sample(shape, dtype, seed):
    bits = np.random.default_rng(seed).integers(0, 1 << 16, shape)
    edges = np.array([0, 1, -1, 2, 127, -128, 255, 32767, -32768])
    bits.flat[: 81 * 2] = np.tile(np.meshgrid(edges, edges)[seed].ravel(), 2)
    return (bits & 1 if dtype == "bool" else bits).astype(dtype)


def check(calls, arrays):
    function = function_of("x, y", f"return {', '.join(calls)}")
    axes = {0: "rows", 1: "columns"}
    model = ge.compile(ge.trace(function, *arrays[0], dynamic={"x": axes, "y": axes}))
    for x, y in arrays:
        assert_same(map(np.asarray, model(x, y)), in_numpy(function, x, y))
    assert all("omp simd" in kernel.source for kernel in model.plan({"x": x, "y": y}).kernels)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16"])
def test_elementwise(dtype):
    arrays = [[sample(shape, dtype, seed) for seed in (0, 1)] for shape in [(3, 77), (200, 1), (2, 70_001)]]
    check(calls_in(SHARED.strip() + ("" if dtype == "bool" else INTEGERS)), arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint64"])
def test_wide_values_that_are_only_tested(dtype):
    edges = (
        [0, -0.0, 1, -1, 2**40, np.inf, -np.inf, np.nan, 1e-40]
        if dtype != "uint64"
        else [0, 1, 256, 2**63] * 3
    )
    calls = calls_in("x < y; x == y; x >= 1; x.astype(bool); (x > y).sum(1); y.all(1)")
    calls += (
        ["x.astype('int8')"]
        if dtype == "uint64"
        else calls_in("np.isnan(x); np.isinf(x); np.isfinite(x); np.signbit(x)")
    )
    check(calls, [np.meshgrid(np.array(edges * 9, dtype), np.array(edges, dtype))])


def test_every_byte_over_every_other():
    x, y = np.meshgrid(*[np.arange(256, dtype="uint8")] * 2)
    check(["x // y[:, :1]", "x >> y[:, :1]", "x % y"], [(x, y)])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_one_divisor_for_all(dtype):
    function, limits = function_of("x, d", "return x // d, x % d, x >> d"), np.iinfo(dtype)
    random, near_powers = np.random.default_rng(0), (2 ** np.arange(33)[:, None] + [-1, 0, 1]).ravel()
    edges = np.concatenate(
        [near_powers, -near_powers, np.arange(20), random.integers(0, 1 << 32, 50)]
    ).astype(dtype)
    spread = np.linspace(limits.min, limits.max, 1 << 16).astype(dtype)
    model = ge.compile(ge.trace(function, spread, edges[0], dynamic={"x": {0: "n"}}))
    for d in np.unique(edges):
        x = np.concatenate([edges, spread, *in_numpy(lambda d: spread // d * d - 1, d)])
        for got, expected in zip(model(x, d), in_numpy(function, x, d), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
    assert any(
        "_reciprocal_of" in kernel.source or "ge_share_of" in kernel.source
        for kernel in model.plan({"x": x, "d": d}).kernels
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16"])
def test_extremes_down_columns(dtype):
    arrays = [[sample(shape, dtype, seed) for seed in (0, 1)] for shape in [(3, 77), (5000, 3), (2, 70_001)]]
    check(calls_in("x.max(0); (x ^ y).min(0); (x == y).any(0); (x | y[:, :1]).all(0)"), arrays)


def test_narrow_floats_that_are_only_moved():
    arrays = [sample((3, 77), "uint16", seed).view("float16") for seed in (0, 1)]
    check(["np.roll(x, 5, 1)", "np.concatenate([x, y], 1)"], [arrays])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16"])
def test_totals(dtype):
    random = [sample((3, 77), dtype, seed) for seed in (0, 1)]
    full = np.full((3, 300_007), -1).astype(dtype)
    late = full.copy()
    late[1, -1] = 0
    check(TOTALS, [random, (full, late), (late, full), (full ^ late, late)])
