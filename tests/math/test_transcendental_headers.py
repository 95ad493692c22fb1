"""The transcendental functions stay within their bounds of a wider type's results."""

import functools
import math

import mpmath
import numpy as np
import pytest
from math_harness import COMPLEXES, FLOATS, TRANSCENDENTAL, arity
from math_samples import float_edges, operands

MOST_ULP = 4
MOST_ULP_TANH_AND_ERF = 8


def widen(values):
    if values.dtype == np.float32:
        return values.astype(np.float64)
    if np.finfo(np.longdouble).nmant == np.finfo(np.float64).nmant:
        pytest.skip("this platform has no type wider than float64")
    return values.astype(np.longdouble)


def wide_erf(wide):
    rounded = np.array([math.erf(x) for x in wide.astype(np.float64)])
    if wide.dtype == np.float64:
        return rounded
    with mpmath.workprec(80):
        rests = [
            float(mpmath.erf(float(x)) - y) if abs(x) < 7 else 0 for x, y in zip(wide, rounded, strict=True)
        ]
    return np.copysign(rounded.astype(np.longdouble) + rests, rounded)


def reference(name, *inputs):
    with np.errstate(all="ignore"):
        return (wide_erf if name == "erf" else getattr(np, name))(*map(widen, inputs))


@functools.cache
def dense_case(name, dtype):
    inputs = operands(dtype, arity(name), 1000 if (name, dtype) == ("erf", "float64") else 4000)
    return inputs, reference(name, *inputs)


def ulp_errors(actual, exact, scale=0):
    """Errors in units of the last place of `exact`, or of `scale` where that is larger."""
    info = np.finfo(actual.dtype)
    beyond = np.ldexp(exact.dtype.type(1), info.maxexp)  # an infinity counts as the value after the largest
    _, exponent = np.frexp(np.clip(np.fmax(np.abs(exact), scale), info.smallest_normal, info.max))
    difference = np.clip(widen(actual), -beyond, beyond) - np.clip(exact, -beyond, beyond)
    return np.nan_to_num(np.ldexp(np.abs(difference), info.nmant + 1 - exponent))


def assert_close(harness, name, inputs, exact):
    actual = harness(name, *inputs)
    # Near 0, logaddexp is a difference of larger terms, in NumPy too.
    cancels = name.startswith("logaddexp")
    with np.errstate(all="ignore"):
        errors = ulp_errors(actual, exact, scale=np.abs(np.maximum(*inputs)) + 1 if cancels else 0)
        # Not from `exact`: rounding it a second time can overflow.
        infinite = np.isinf(exact if name == "erf" else getattr(np, name)(*inputs))
    np.testing.assert_array_equal(np.isinf(actual), infinite)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(exact))
    np.testing.assert_array_equal(actual[exact == 0], 0)
    zeros = (exact if cancels else actual) == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(exact[zeros]))
    worst = errors.argmax()
    bound = {"tanh": MOST_ULP_TANH_AND_ERF, "erf": MOST_ULP_TANH_AND_ERF, "power": 2, "cbrt": 2}.get(
        name, MOST_ULP
    )
    assert errors[worst] <= bound, f"{name}{tuple(x[worst] for x in inputs)} gave {actual[worst]}"


@pytest.mark.parametrize(("name", "dtype"), TRANSCENDENTAL)
def test_within_bound(harness, name, dtype):
    assert_close(harness, name, *dense_case(name, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_next_to_multiples_of_half_pi(harness, name, dtype):
    multiples = np.geomspace(1, 2.0**45, 20000).round().astype(np.longdouble)
    inputs = [(multiples * np.arccos(np.longdouble(0))).astype(dtype)]
    assert_close(harness, name, inputs, reference(name, *inputs))


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_shortcut_gives_the_bits_of_exp(harness, dtype):
    x = -np.abs(operands(dtype, 1, 20000)[0])
    np.testing.assert_array_equal(harness("exp_of_nonpositive", x), harness("exp", x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_erfc_keeps_its_digits_down_to_the_denormals(harness, dtype):
    x = np.concatenate([np.linspace(-7, 28, 1500), np.geomspace(1e-20, 1, 100)]).astype(dtype)
    with mpmath.workprec(80):
        exact = np.array([str(mpmath.erfc(float(value))) for value in x], widen(x).dtype)
    assert (ulp_errors(harness("erfc", x), exact) <= MOST_ULP_TANH_AND_ERF + x * x).all()
    ends = np.array([-np.inf, -np.finfo(dtype).max, 0, np.finfo(dtype).max, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(harness("erfc", ends), [2, 2, 1, 0, 0, np.nan])


@pytest.mark.parametrize("dtype", FLOATS)
def test_gammaln_keeps_its_digits_beside_its_zeros(harness, dtype):
    info, near = np.finfo(dtype), np.geomspace(1e-15, 0.5, 40)
    spread = np.geomspace(float(info.smallest_subnormal), float(info.max) / 1e3, 200)
    x = np.concatenate(
        [np.linspace(0.01, 12, 900), spread, 1 - near, 1 + near, 2 - near, 2 + near, -0.6 - near / 2]
    )
    x = x.astype(dtype)
    with mpmath.workprec(120):
        exact = np.array([str(mpmath.loggamma(float(value)).real) for value in x], widen(x).dtype)
    assert ulp_errors(harness("gammaln", x), exact).max() <= 12
    ends = np.array([-np.inf, -3, -0.0, 0, 1, 2, info.max, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(
        harness("gammaln", ends), [-np.inf, *[np.inf] * 3, 0, 0, np.inf, np.inf, np.nan]
    )


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("name", ["exp", "log", "sqrt"])
def test_complex_functions(harness, name, dtype):
    part = np.finfo(dtype).dtype
    re, im = operands(part, 2, 1000)
    beyond = np.meshgrid(
        np.log(np.finfo(part).max) * np.array([1.001, 1.9, 2.01, 2.3], part), float_edges(part)
    )
    circle = np.exp(1j * np.linspace(-3, 3, 500)) * np.linspace(0.7, 1.3, 9)[:, None]
    z = np.concatenate(
        [np.stack(x, -1).ravel().view(dtype) for x in ((re, im), beyond)] + [circle.ravel()], dtype=dtype
    )
    actual = harness(name, z)
    with np.errstate(all="ignore"):
        exact, numpys = getattr(np, name)(z.astype(np.result_type(widen(re), z))), getattr(np, name)(z)
        scale = np.nan_to_num(np.abs(exact), posinf=0) if name == "log" else 0
        for take in (np.real, np.imag):
            np.testing.assert_array_equal(np.isnan(take(actual)), np.isnan(take(numpys)))
            errors = ulp_errors(take(actual), take(exact), scale)[~np.isnan(z.imag) | np.isfinite(z.real)]
            assert errors.max() <= 6
            np.testing.assert_array_equal(
                np.isinf(take(actual))[~np.isfinite(z)], np.isinf(take(numpys))[~np.isfinite(z)]
            )
            zeros = (
                (take(numpys) == 0)
                & (take(actual) == 0)
                & np.isfinite(z.imag)
                & (name != "log" or take is np.imag)
            )
            np.testing.assert_array_equal(np.signbit(take(actual)[zeros]), np.signbit(take(numpys)[zeros]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_whose_result_spans_the_range(harness, dtype):
    rng, top = np.random.default_rng(2), np.finfo(dtype).maxexp
    bases = np.exp2(rng.choice([-1, 1], 50000) * np.geomspace(1e-6, top - 1, 50000))
    exponents = rng.uniform(-1.2 * top, top + 2, 50000) / np.log2(bases)
    inputs = [bases.astype(dtype), exponents.astype(dtype)]
    assert_close(harness, "power", inputs, reference("power", *inputs))


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_that_the_type_holds_are_exact(harness, dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers_of_two = np.ldexp(np.ones(1, dtype), exponents)
    np.testing.assert_array_equal(harness("exp2", exponents.astype(dtype)), powers_of_two)
    np.testing.assert_array_equal(harness("log2", powers_of_two), exponents)

    digits = range(11 if dtype == "float32" else 23)
    np.testing.assert_array_equal(harness("log10", np.array([float(10**n) for n in digits], dtype)), digits)

    bases, exponents = (grid.ravel() for grid in np.meshgrid(np.arange(-60, 61), np.arange(5)))
    np.testing.assert_array_equal(
        harness("power", bases.astype(dtype), exponents.astype(dtype)), bases**exponents
    )

    np.testing.assert_array_equal(harness("cbrt", (bases**3).astype(dtype)), bases)

    for name in ("exp", "cos", "cosh"):
        np.testing.assert_array_equal(harness(name, np.array([0, -0.0], dtype)), 1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturating_functions_are_odd_and_stop_at_one(harness, name, dtype):
    x = np.concatenate([np.linspace(0, 25, 200000), [1e4, np.finfo(dtype).max, np.inf]]).astype(dtype)
    actual = harness(name, x)
    np.testing.assert_array_equal(harness(name, -x), -actual)
    assert actual.max() == 1
    # GELU multiplies 1 + f(x) by x, so anything short of -1 would grow without bound.
    np.testing.assert_array_equal(actual[x > 20], 1)
