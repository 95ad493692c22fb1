"""SciPy's special functions and NumPy's rarer ufuncs, in generated code."""

import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy
from scipy import special

import geruntime as ge
from tests.math.math_samples import float_edges, integer_edges
from tests.tracing.numpy_oracle import agree, assert_same, calls_in, function_of, in_numpy, sample

# Each with its exact value, and its bound in ulps at x.
BOUNDED = {
    "ndtr": (mpmath.ncdf, lambda x: 8 + 2 * x * x),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), lambda x: 4),
    "log_expit": (lambda x: -mpmath.log1p(mpmath.exp(-x)), lambda x: 4),
    "logit": (lambda x: mpmath.log(x / (1 - x)), lambda x: 4),
    "xlogy": (lambda x: x * mpmath.log(x), lambda x: 4),
    "xlog1py": (lambda x: x * mpmath.log1p(x), lambda x: 4),
}
UFUNCS = [getattr(special, name) for name in [*BOUNDED, "erf", "erfc", "gammaln"]]
EXACT = {
    "f": "np.heaviside(x, y); *np.modf(x); *np.frexp(x); *np.divmod(x, y); np.ldexp(x, n); np.ldexp(x, n // 9)",
    "i": "np.gcd(x, y); np.lcm(x, y); np.bitwise_count(x); *np.divmod(x, y); np.reciprocal(x | (x == 0))",
}


def compiled(function, *arrays):
    model = ge.compile(ge.trace(function, *arrays))
    assert not model.plan(dict(zip(model.inputs, arrays, strict=True))).reference_nodes
    return model(*arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_ufunc_is_within_its_bound(dtype):
    tiny = np.geomspace(1e-15, 0.4, 50)
    wide = np.concatenate([np.linspace(-12, 40, 400), tiny, -tiny]).astype(dtype)
    shares = np.concatenate([np.linspace(0.001, 0.999, 400), tiny, 0.5 - tiny]).astype(dtype)

    def operand(name, wide, shares):
        return shares if name in ("logit", "xlogy", "xlog1py") else wide

    def function(*arrays):
        return [
            getattr(special, name)(*[operand(name, *arrays)] * getattr(special, name).nin) for name in BOUNDED
        ]

    for (name, (exact, bound)), got in zip(BOUNDED.items(), compiled(function, wide, shares), strict=True):
        with mpmath.workprec(120):
            for x, value in zip(operand(name, wide, shares).tolist(), got, strict=True):
                error = abs(exact(mpmath.mpf(x)) - float(value))
                assert error <= bound(x) * float(np.spacing(abs(value))), (name, x)


def test_each_ufunc_has_scipys_values_at_the_edges():
    edges = [0, -0.0, 0.5, 1, -1, 2, -2.5, 800, -800, 1e308, -1e308, 1e-300, np.inf, -np.inf, np.nan]
    x, y = np.meshgrid(edges, edges)

    def function(x, y):
        return [ufunc(*(x, y)[: ufunc.nin]) for ufunc in UFUNCS]

    for ufunc, got, expected in zip(UFUNCS, compiled(function, x, y), in_numpy(function, x, y), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-14, err_msg=ufunc.__name__)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32"])
def test_operands_are_promoted_as_scipy_promotes_them(dtype):
    body = "return special.erf(x), special.gammaln(x[0]), special.xlogy(2, x), special.expit(x[:0])"
    agree(function_of("x", body, special=special), sample(9, dtype), ulps=16)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "uint32"])
def test_numpys_rarer_ufuncs_are_exact(dtype):
    is_float = dtype.startswith("float")
    with np.errstate(all="ignore"):
        x, y = np.meshgrid(*[(float_edges if is_float else integer_edges)(np.dtype(dtype))] * 2)
    n = np.random.default_rng(0).integers(-2200, 2200, x.shape)
    calls = calls_in(EXACT["f" if is_float else "i"])
    calls += ["np.nextafter(x, y)", "np.spacing(x)"] if dtype in ("float32", "float64") else []
    function = function_of("x, y, n", f"return {', '.join(calls)}")
    assert_same(compiled(function, x, y, n), in_numpy(function, x, y, n))


SOFTMAXES = calls_in("""
special.softmax(x); softmax(x.T, 0); special.log_softmax(x, axis=1); scipy.special.log_softmax(x[0])
special.logsumexp(x); special.logsumexp(x, -1, keepdims=True); special.logsumexp(x[:, :0], 1)
special.logsumexp(x[0, 0])
special.logsumexp(x, axis=1, b=np.arange(6, dtype=x.dtype)); special.logsumexp(x, 0, -2)
""")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_softmaxes_agree_with_scipy(dtype):
    names = {"scipy": scipy, "special": special, "softmax": special.softmax}
    function, x = function_of("x", f"return {', '.join(SOFTMAXES)}", **names), sample((7, 6), dtype)
    agree(function, x, ulps=8)
    if dtype == "float64":
        x[1], x[2, 0], x[3, 1], x[4, 2], x[5] = -np.inf, np.inf, np.nan, -np.inf, x[5] * 900
        assert_same(map(np.asarray, ge.jit(function)(x)), in_numpy(function, x), ulps=8)


def test_logsumexp_keeps_the_digits_of_a_sum_just_above_one():
    x = np.array([[0, -40.0], [-700, 0]])
    got = compiled(lambda x: special.logsumexp(x, 1), x)
    np.testing.assert_allclose(got, np.exp([-40.0, -700]), rtol=1e-15)


def test_both_results_of_a_ufunc_go_to_out():
    body = "a, b = x * 0, x * 0; np.divmod(x, 3, out=(a, None)); np.modf(x, b[::-1], b * 1); return a, b"
    agree(function_of("x", body), sample(7))


def test_scipy_is_never_imported_first():
    code = "import sys, numpy as np, geruntime as ge; ge.trace(np.exp, np.ones(3)); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
