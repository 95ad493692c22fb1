import pickle

import en_dtypes
import ml_dtypes
import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import BFLOAT16, DTYPES, FLOAT8_E8M0, FLOAT32, HIFLOAT8, INT64, as_dtype


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_dtype_stands_for_its_name_and_its_numpy_dtype(dtype):
    assert dtype == dtype.name == str(dtype)
    assert dtype == dtype.numpy
    assert dtype.numpy == dtype
    assert dtype.itemsize == dtype.numpy.itemsize
    assert np.zeros(1, dtype).dtype == dtype.numpy
    assert as_dtype(dtype.name) is as_dtype(dtype.numpy) is pickle.loads(pickle.dumps(dtype)) is dtype
    assert sum(dtype == other.numpy for other in DTYPES) == 1


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("f4", FLOAT32),
        (np.dtype(">f4"), FLOAT32),
        (int, INT64),
        (np.longlong, INT64),
        (ml_dtypes.bfloat16, BFLOAT16),
        ("float8_e8m0fnu", FLOAT8_E8M0),
        (en_dtypes.hifloat8, HIFLOAT8),
    ],
)
def test_other_spellings(spec, expected):
    assert as_dtype(spec) is expected


@pytest.mark.parametrize(
    "spec", [None, "float12", "f4,,", "U3", object, np.longdouble, ml_dtypes.int4, [1], 3]
)
def test_an_unknown_dtype_is_refused(spec):
    with pytest.raises(ge.GeError, match="unknown dtype") as caught:
        as_dtype(spec)
    assert caught.value.status == 161002
    assert spec != FLOAT32
