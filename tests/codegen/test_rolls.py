"""A roll is read in place by the kernel that uses it."""

import numpy as np
import pytest

import geruntime as ge
from tests.tracing.numpy_oracle import calls_in, function_of, sample

# k is a traced integer.
ROLLS = calls_in("""
np.roll(x, k, 1) + np.roll(x, (1, -k), (0, 1)); np.roll(x, 3 * k); np.roll(x, (k, 2), -1)[::-1, 1::2]
np.roll(x.T, k, 0); np.roll(x[:, ::-1] * 2, -1, 1).T; (np.roll(x, k, 1) * np.roll(x, 1, 0)).sum(1)
np.roll(x, k, 1).sum(0)
np.roll(np.broadcast_to(x[:1], (3, *x.shape)), (k, 1), (0, 2)); np.roll(x.reshape(-1, 1), x.shape[1] // 2, (0, 1))
""")


@pytest.mark.parametrize("dtype", ["uint8", "complex128"])
def test_rolls_agree_with_numpy_at_any_size_and_shift(dtype):
    function = function_of(
        "x, k", f"return {', '.join(x for x in ROLLS if dtype == 'uint8' or 'sum' not in x)}"
    )
    dynamic = {"x": {0: "rows", 1: "columns"}}
    model = ge.compile(ge.trace(function, sample((4, 5), dtype), np.int64(1), dynamic=dynamic))
    for shape in [(3, 50), (1, 1), (2, 16), (7, 3), (4, 0), (300, 517)]:
        x = sample(shape, dtype)
        for k in map(np.int64, (0, 1, -1, 16, -37, 1000)):
            for got, expected in zip(model(x, k), function(x, k), strict=True):
                np.testing.assert_array_equal(got, expected, strict=True)
    assert not model.plan({"x": x, "k": k}).reference_nodes


def test_nested_and_summed_rolls_are_one_kernel():
    def neighbours(x):
        return sum(np.roll(np.roll(x, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)

    x = sample((40, 70), "uint8")
    model = ge.compile(ge.trace(neighbours, x))
    np.testing.assert_array_equal(model(x), neighbours(x), strict=True)
    assert len(model.plan({"x": x}).kernels) == 1


def test_an_array_is_overwritten_with_its_own_roll():
    def function(x):
        x += np.roll(x, 1, 0)
        x[1:] = np.roll(x, -1, 1)[1:]

    x = sample((500, 300))
    expected = x.copy()
    function(expected)
    ge.jit(function)(x)
    np.testing.assert_array_equal(x, expected)
