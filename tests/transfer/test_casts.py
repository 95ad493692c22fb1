import numpy as np
import pytest

import geruntime as ge
from tests.transfer.copy_support import (
    NARROW_FLOATS,
    NUMPY,
    assert_same,
    every_code,
    expected_cast,
    hard_values,
    positive_values,
)


def cast(values, name, saturate=False):
    return ge.tensor(values).astype(name, saturate=saturate).numpy()


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", NUMPY)
def test_every_pair_of_dtypes(source, saturate, variant):
    values = hard_values(source)
    for target in NUMPY:
        assert_same(cast(values, target, saturate), expected_cast(values, target, saturate))


def midpoints(name):
    values = positive_values(name)
    return values[:-1], (values[:-1] + values[1:]) / 2, values[1:]


@pytest.mark.parametrize("name", NARROW_FLOATS)
@np.errstate(all="ignore")
def test_float32_rounds_as_the_libraries_do_at_every_midpoint_and_every_exponent(name, variant):
    upper_bits = np.arange(1 << 16, dtype=np.uint32) << 16
    overflow = 1.5 * positive_values(name)[-1] - 0.5 * positive_values(name)[-2]
    points = np.append(midpoints(name)[1], overflow).astype(np.float32)
    bits = np.concatenate([points.view(np.uint32), (-points).view(np.uint32), upper_bits])
    values = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
    assert_same(cast(values, name), values.astype(NUMPY[name]))


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_wider_sources_round_once_beside_every_midpoint(name, variant):
    below, middle, above = midpoints(name)
    assert_same(cast(cast(np.nextafter(middle, 0), name), "float64"), below)
    assert_same(cast(cast(np.nextafter(middle, np.inf), name), "float64"), above)
    for integer in ("int32", "uint32", "int64", "uint64"):
        fits = (above - below >= 4) & (above < np.iinfo(integer).max)
        assert_same(cast(cast(middle[fits].astype(integer) - 1, name), "float64"), below[fits])
        assert_same(cast(cast(middle[fits].astype(integer) + 1, name), "float64"), above[fits])


def test_float64_does_not_round_twice_on_the_way_to_bfloat16(variant):
    assert float(cast(np.array(1 + 2**-8 + 2**-40), "bfloat16")) == 1.0078125


@pytest.mark.parametrize("count", [1, 16, 37])
@pytest.mark.parametrize("bits", [0x7F800001, 0xFFFFFFFF])
def test_a_rounding_carry_does_not_eat_nan(bits, count, variant):
    assert np.isnan(cast(np.full(count, bits, np.uint32).view(np.float32), "bfloat16")).all()


def test_overflow_gives_nan_in_e4m3fn_unless_saturating(variant):
    values = np.array([464, 465, -10000, np.inf, np.nan], np.float32)
    plain, saturated = (cast(values, "float8_e4m3fn", saturate).astype(float) for saturate in (False, True))
    np.testing.assert_array_equal(plain, [448, np.nan, np.nan, np.nan, np.nan])
    np.testing.assert_array_equal(saturated, [448, 448, -448, 448, np.nan])


def test_floats_saturate_into_integers_and_integers_wrap(variant):
    floats = np.array([-1.9, 1.9, 300, -300, np.inf, np.nan])
    assert cast(floats, "int8").tolist() == [-1, 1, 127, -128, 127, 0]
    assert cast(floats, "uint64").tolist() == [0, 1, 300, 0, 2**64 - 1, 0]
    assert cast(np.array([300, -1]), "uint8", saturate=True).tolist() == [44, 255]


def test_any_byte_but_zero_is_true(variant):
    assert cast(np.array([0, 1, 2, 255], np.uint8).view(bool), "float32").tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("wide", ["float32", "float16"])
def test_every_hifloat8_code_survives_a_round_trip(wide, variant):
    codes = every_code("hifloat8")
    assert cast(cast(codes, wide), "hifloat8").tobytes() == codes.tobytes()


def test_astype_takes_a_rank_that_copy_refuses():
    values = np.arange(512, dtype=np.int16).reshape((2,) * 9).T
    assert_same(cast(values, "float32"), values.astype(np.float32))
