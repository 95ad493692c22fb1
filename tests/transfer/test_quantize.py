import numpy as np
import pytest

import geruntime as ge
from tests.transfer.copy_support import NUMPY, assert_same

WEIGHTS = np.random.default_rng(0).normal(0, 0.02, (40, 50)).astype(np.float32)


@pytest.mark.parametrize(("name", "peak"), [("float8_e4m3fn", 448), ("float8_e5m2", 57344), ("hifloat8", 15)])
def test_the_largest_magnitude_lands_on_the_peak_of_the_format(name, peak):
    q, scale = ge.quantize(WEIGHTS, name)
    assert scale == pytest.approx(np.abs(WEIGHTS).max() / peak)
    assert_same(q.numpy(), (WEIGHTS / np.float32(scale)).astype(NUMPY[name]))
    assert np.abs(q.numpy().astype(np.float32)).max() == peak


def test_a_given_scale_saturates():
    q, scale = ge.quantize(np.array([1, -1e6, 3e38], np.float32), "float8_e4m3fn", scale=0.5)
    assert (q.tolist(), scale) == ([2, -448, 448], 0.5)


def test_infinity_and_nan_do_not_decide_the_scale():
    q, scale = ge.quantize(np.array([-896, np.inf, np.nan, 2]), "float8_e4m3fn")
    assert scale == 2
    np.testing.assert_array_equal(q.tolist(), [-448, 448, np.nan, 1])


@pytest.mark.parametrize("values", [np.zeros(3), np.zeros((0, 2)), np.float32(0)])
def test_nothing_to_scale_gives_a_scale_of_one(values):
    q, scale = ge.quantize(values, "hifloat8")
    assert (q.tolist(), scale) == (values.tolist(), 1)


@pytest.mark.parametrize("values", [np.array([2.0**-140, 2.0**-142], np.float32), np.array([1e300, -5e299])])
def test_the_ends_of_the_range_come_back(values):
    q, scale = ge.quantize(values, "float8_e5m2")
    np.testing.assert_allclose(np.array(q.tolist()) * scale, values, rtol=1e-7)


def test_the_format_is_kept_and_the_input_is_not_changed():
    blocked = ge.tensor(WEIGHTS).to_format("FRACTAL_NZ")
    q, _ = ge.quantize(blocked, "hifloat8")
    assert q.format == "FRACTAL_NZ"
    assert_same(q.numpy(), ge.quantize(WEIGHTS, "hifloat8")[0].numpy())
    assert_same(blocked.numpy(), WEIGHTS)


@pytest.mark.parametrize("scale", [0, -1, np.inf, np.nan, 1e-60, "1", [1.0]])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ge.GeError, match="scale must be"):
        ge.quantize(WEIGHTS, "hifloat8", scale=scale)


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [(WEIGHTS, "int8", "int8"), (WEIGHTS + 1j, "hifloat8", "complex"), (None, "hifloat8", "is None")],
)
def test_a_bad_tensor_or_dtype_is_refused(values, name, message):
    with pytest.raises(ge.GeError, match=message):
        ge.quantize(values, name)
