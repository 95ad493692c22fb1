"""arithmetic.h gives NumPy's values, bit for bit."""

import numpy as np
import pytest
from math_harness import ARITHMETIC, COMPLEXES, FLOATS, INTEGERS, arity, result_dtype
from math_samples import operands

INEXACT_OR_REFUSED = [("multiply", dtype) for dtype in COMPLEXES] + [("power", dtype) for dtype in INTEGERS]
# Of 0 and -0, NumPy picks whichever its processor's instruction does.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}


def assert_same(actual, expected, *, signed_zeros=True):
    np.testing.assert_array_equal(actual, expected, strict=True)
    if signed_zeros and expected.dtype.kind in "fc":
        actual, expected = (values.view(values.real.dtype) for values in (actual, expected))
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("name", sorted({name for name, _ in ARITHMETIC} - {"power"}))
def test_matches_numpy(harness, name):
    for dtype in [d for n, d in ARITHMETIC if n == name and (n, d) not in INEXACT_OR_REFUSED]:
        inputs = operands(dtype, arity(name), 2000)
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*inputs).astype(result_dtype(name, dtype))
        assert_same(harness(name, *inputs), expected, signed_zeros=name not in EITHER_ZERO)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_division_where_the_quotient_is_almost_whole(harness, name, dtype):
    rng = np.random.default_rng(1)
    divisors = rng.normal(size=4000).astype(dtype)
    multiples = divisors * np.geomspace(1, 2.0 ** (np.finfo(dtype).nmant + 2), 4000).round().astype(dtype)
    for dividends in (multiples, -multiples, np.nextafter(multiples, 0)):
        assert_same(harness(name, dividends, divisors), getattr(np, name)(dividends, divisors))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_integer_division_beside_multiples_of_every_size(harness, name, dtype):
    rng, top = np.random.default_rng(1), np.iinfo(dtype).bits - 2
    sizes = np.geomspace(2, 2.0**top, 6000)
    divisors = (sizes ** rng.random(6000) * rng.choice([1, -1 if dtype[0] == "i" else 1], 6000)).astype(dtype)
    multiples = sizes.astype(dtype) // divisors * divisors
    for dividends in (multiples, multiples - 1, multiples + 1, -multiples):
        assert_same(harness(name, dividends, divisors), getattr(np, name)(dividends, divisors))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_power_wraps_and_truncates(harness, dtype):
    bases, exponents = operands(dtype, 2, 2000)
    negative = exponents < 0
    expected = np.power(bases, np.where(negative, exponents & 1, exponents))
    expected[negative & (np.abs(bases) != 1)] = 0
    assert_same(harness("power", bases, exponents), expected)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_product(harness, dtype):
    a, b = operands(dtype, 2, 2000)
    actual = harness("multiply", a, b)
    with np.errstate(all="ignore"):
        expected = a * b
    finite = np.isfinite(expected)
    assert_same(actual[~finite], expected[~finite])
    np.testing.assert_allclose(actual[finite], expected[finite], rtol=2 * np.finfo(dtype).eps)
