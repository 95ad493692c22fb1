"""A long sum whose terms are results too computes them once, however it is split among threads."""

import numpy as np

import geruntime as ge


def test_the_sweep_that_sums_stores_the_terms():
    def terms_and_sum(x):
        y = np.exp(x)
        x *= 2
        return y, y.sum()

    x = np.linspace(0, 1, 1_000_003)
    function, ours = ge.jit(terms_and_sum), x.copy()
    (y, total), (expected_y, expected_total) = function(ours), terms_and_sum(x)
    np.testing.assert_allclose(np.append(y, total), np.append(expected_y, expected_total), rtol=1e-14)
    np.testing.assert_array_equal(ours, x)
    (source,) = [
        kernel.source for kernel in function.plan({"x": x}).kernels if "_split_rows(" in kernel.source
    ]
    assert source.split("_split_rows(")[1].count("ge_exp_f64") == 1
