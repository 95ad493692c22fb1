import pickle

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import as_dtype
from geruntime.core.formats import Format, resolve_c0, storage_shape
from geruntime.core.tensor import wrap_storage

MATRIX = np.arange(15, dtype=np.float32).reshape(3, 5)


@pytest.fixture
def blocked():
    padded = np.pad(MATRIX, [(0, 13), (0, 3)])
    storage = padded.reshape(1, 16, 2, 4).transpose(2, 0, 1, 3).copy()
    return wrap_storage(ge.tensor(storage), "FRACTAL_NZ", MATRIX.shape, 4)


@pytest.mark.parametrize(
    ("format", "dtype", "shape", "expected"),
    [
        ("NCHW", "int8", (2, 3, 4, 5), (2, 3, 4, 5)),
        ("NHWC", "int8", (2, 3, 4, 5), (2, 4, 5, 3)),
        ("HWCN", "int8", (2, 3, 4, 5), (4, 5, 3, 2)),
        ("NC1HWC0", "float32", (2, 17, 4, 5), (2, 2, 4, 5, 16)),
        ("NC1HWC0", "int8", (2, 17, 4, 5), (2, 1, 4, 5, 32)),
        ("FRACTAL_NZ", "float16", (7, 33, 17), (7, 2, 3, 16, 16)),
        ("FRACTAL_NZ", "hifloat8", (33,), (2, 1, 16, 32)),
        ("FRACTAL_NZ", "float16", (0, 5), (1, 0, 16, 16)),
        ("FRACTAL_Z", "float16", (33, 17, 3, 5), (30, 3, 16, 16)),
    ],
)
def test_storage_shapes(format, dtype, shape, expected):
    assert storage_shape(Format(format), shape, resolve_c0(Format(format), as_dtype(dtype))) == expected
    storage = ge.zeros(expected, dtype)
    tensor = wrap_storage(storage, format, shape)
    assert (tensor.shape, tensor.format, tensor.storage_shape) == (shape, format, expected)
    assert (tensor.storage().strides, tensor.storage().address) == (storage.strides, storage.address)


@pytest.mark.parametrize(
    ("format", "shape", "c0", "message"),
    [
        ("NZ", (3, 5), None, "unknown format"),
        ("FRACTAL_NZ", (3, 17), None, "stores shape"),
        ("FRACTAL_NZ", (), None, "at least one axis"),
        ("FRACTAL_NZ", (3, 5), 0, "positive"),
        ("NHWC", (3, 5), None, r"\(N, C, H, W\)"),
        ("NHWC", (1, 16, 1, 16), 16, "not one"),
    ],
)
def test_storage_that_does_not_fit_is_refused(format, shape, c0, message):
    with pytest.raises(ge.GeError, match=message):
        wrap_storage(ge.zeros((1, 1, 16, 16)), format, shape, c0)


def test_a_reordered_format_is_a_view_in_origin_order():
    pixels = np.arange(120).reshape(2, 4, 5, 3)
    array = wrap_storage(ge.tensor(pixels), "NHWC", (2, 3, 4, 5)).numpy()
    assert array.__array_interface__ == pixels.transpose(0, 3, 1, 2).__array_interface__


def test_a_blocked_tensor_reads_by_origin_index(blocked):
    assert (blocked.ndim, blocked.size, blocked.nbytes, len(blocked)) == (2, 15, 512, 3)
    readers = [np.asarray, np.from_dlpack, ge.Tensor.numpy, lambda z: z + 0, lambda z: z.T.T, list]
    for read in readers:
        np.testing.assert_array_equal(read(blocked), MATRIX)
    assert blocked[1:, -1].tolist() == [9, 14]
    assert blocked.tobytes() == blocked.reshape(-1).tobytes() == MATRIX.tobytes()
    assert repr(blocked).endswith("14.]], dtype=float32, format='FRACTAL_NZ')")


def test_a_write_reaches_the_storage_or_is_refused(blocked):
    blocked[1, ::2] = -1
    blocked += 1
    expected = MATRIX + 1
    expected[1, ::2] = 0
    for export in (blocked[0], blocked.numpy(), blocked.to_rt().numpy(), np.asarray(blocked)):
        with pytest.raises(ValueError, match="read-only"):
            export[0] = 99
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(blocked, 99)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(blocked, copy=False)
    np.testing.assert_array_equal(blocked, expected)
    assert np.sum(blocked.storage()) == expected.sum()


@pytest.mark.parametrize(
    "derive",
    [
        ge.Tensor.copy,
        lambda z: z.view("int32"),
        lambda z: z.to_rt().to_ge().to_tensor(),
        lambda z: ge.to_host(ge.to_device([z], "cpu"))[0],
        lambda z: pickle.loads(pickle.dumps(z, 4)),
        lambda z: pickle.loads(pickle.dumps(z, 5)),
    ],
)
def test_the_layout_survives(blocked, derive):
    result = derive(blocked)
    assert (result.shape, result.format, result.c0) == ((3, 5), "FRACTAL_NZ", 4)
    assert result.storage().tobytes() == blocked.storage().tobytes()
