"""exponential.h, erf.h and trigonometry.h stay within their bounds of a wider type's results."""

import functools
import math

import mpmath
import numpy as np
import pytest
from math_harness import FLOATS, TRANSCENDENTAL, arity
from math_samples import operands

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
    cancels = name == "logaddexp"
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
    bound = MOST_ULP_TANH_AND_ERF if name in ("tanh", "erf") else MOST_ULP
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


def test_power_whose_result_spans_the_range(harness):
    rng = np.random.default_rng(2)
    bases = np.exp2(rng.choice([-1, 1], 50000) * np.geomspace(1e-6, 127, 50000))
    inputs = [values.astype(np.float32) for values in (bases, rng.uniform(-155, 130, 50000) / np.log2(bases))]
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

    for name in ("exp", "cos"):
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
