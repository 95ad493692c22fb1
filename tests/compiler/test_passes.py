import numpy as np
import pytest

import geruntime as ge
from geruntime.compiler.options import Options
from tests.plans import normal


def ops_after(function, *arrays, disable=()):
    *_, (_, graph) = Options(frozenset(disable)).stages(ge.trace(function, *arrays))
    return [node.op.name for node in graph.nodes if node.op.name not in ("input", "constant")]


def test_constants_fold_through_views_but_views_of_them_stay():
    weights = normal(4, 4)

    def function(x):
        w = np.ones_like(x) * weights.T @ np.eye(4, dtype=np.float32)
        return x @ ge.ops.erf(w.T).T

    assert ops_after(function, normal(4)) == ["transpose", "reshape", "matmul", "reshape"]
    assert "erf" in ops_after(function, normal(4), disable=["fold_constants"])


def test_a_large_constant_is_not_made_out_of_small_ones():
    assert ops_after(lambda x: x + (np.ones_like(x) * 2), normal(100, 100)) == [
        "broadcast",
        "multiply",
        "add",
    ]


def test_equal_values_are_computed_once_and_unused_ones_never():
    def function(x):
        np.sin(x)
        return np.exp(x * 2) + np.exp(x * 2) + np.exp(x * -0.0) + np.exp(x * 0.0)

    assert ops_after(function, normal(3)).count("exp") == 3
    assert ops_after(function, normal(3), disable=["common_subexpressions"]).count("exp") == 4
    assert "sin" not in ops_after(function, normal(3))
    assert "sin" in ops_after(function, normal(3), disable=["dead_code"])


def test_views_collapse():
    assert ops_after(lambda x: x.T.T.reshape(6).reshape(2, 3) + 1, normal(2, 3)) == ["add"]


def test_a_cast_pair_is_not_folded():
    x = np.array([1e-10, 1e5, 1 + 2**-12], np.float32)
    assert ge.jit(lambda x: x.astype(np.float16).astype(np.float32))(x).tolist() == [0, np.inf, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("exponent", "ulps"), [(2, 0.5), (3, 1.5), (4, 3.5), (-1, 0.5)])
def test_small_powers_keep_their_bound_up_to_overflow(dtype, exponent, ulps):
    limits = np.finfo(dtype)
    edge = dtype(
        np.longdouble(limits.max) ** (np.longdouble(1) / abs(exponent)) * (0.5 if exponent < 0 else 1)
    )
    x = np.concatenate([normal(5000, dtype=dtype), edge + np.spacing(edge) * np.arange(-40, 40, dtype=dtype)])
    assert "power" not in ops_after(lambda x: x**exponent, x)
    got = ge.jit(lambda x: x**exponent)(x)
    with np.errstate(over="ignore"):
        exact = x.astype(np.longdouble) ** exponent
        rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(np.isfinite(got), finite)
    ulp = np.spacing(np.minimum(np.abs(rounded[finite]), limits.max * dtype(0.99)))
    assert (np.abs(got[finite] - exact[finite]) <= ulps * 1.001 * ulp).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_negative_and_half_powers_keep_their_bound_and_their_edges(dtype):
    limits, exponents = np.finfo(dtype), [-8, -6, -3, -2, -1.5, -0.5, 1.5, 2.5, 6, 7.5, -7.5]
    sizes = np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, 20000)
    x = np.concatenate([sizes, -sizes, [0, -0.0, np.inf, -np.inf, np.nan]]).astype(dtype)

    def powers(x):
        return [x**exponent for exponent in exponents]

    assert "power" not in ops_after(powers, x)
    with np.errstate(all="ignore"):
        for exponent, got in zip(exponents, ge.compile(ge.trace(powers, x))(x), strict=True):
            expected = np.power(x.astype(np.longdouble), exponent).astype(dtype)
            ulps = abs(exponent) + 1
            np.testing.assert_allclose(
                got, expected, rtol=ulps * limits.eps, atol=ulps * limits.smallest_subnormal
            )
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def test_the_graph_after_each_pass_is_there_on_request():
    plan = ge.jit(lambda x: x**3 + x**3, disable="collapse_views").plan({"x": normal(3)})
    stages = plan.stages()
    assert list(stages) == [name for name in stages if name != "collapse_views"]
    assert "power" in repr(stages["source"])
    assert repr(stages["small_powers"]).count("= multiply") == 4
    assert repr(stages["dead_code"]).count("= multiply") == 2


def test_an_unknown_pass_is_refused():
    with pytest.raises(ge.GeError, match=r"no pass 'fuse'.*fusion"):
        ge.jit(lambda x: x, disable=["fuse"])
