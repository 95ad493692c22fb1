import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geruntime as ge
from tests.transfer.copy_support import NUMPY, assert_same, expected_cast, random_array

BLOCKED = ["NC1HWC0", "FRACTAL_NZ", "FRACTAL_Z"]


def stored(values, format, c0):
    """The storage, from the formula for where each element goes."""
    if format not in BLOCKED:
        return values.transpose({"NHWC": (0, 2, 3, 1), "HWCN": (2, 3, 1, 0)}.get(format, (0, 1, 2, 3)))
    if format == "FRACTAL_NZ":
        values = np.atleast_2d(values)
        *batch, m, n = np.indices(values.shape)
        *batches, rows, columns = values.shape
        shape = (*batches, math.ceil(columns / c0), math.ceil(rows / 16), 16, c0)
        place = (*batch, n // c0, m // 16, m % 16, n % c0)
    else:
        (n, c, h, w), (images, channels, height, width) = np.indices(values.shape), values.shape
        if format == "NC1HWC0":
            shape, place = (images, math.ceil(channels / c0), height, width, c0), (n, c // c0, h, w, c % c0)
        else:
            shape = (math.ceil(channels / c0) * height * width, math.ceil(images / 16), 16, c0)
            place = ((c // c0 * height + h) * width + w, n // 16, n % 16, c % c0)
    storage = np.zeros(shape, values.dtype)
    storage[place] = values
    return storage


def default_c0(name):
    return 32 if NUMPY[name].itemsize == 1 else 16


def dirty_the_cache(size):
    ge.copy(ge.empty(size, "uint8"), 255)


formats = st.tuples(st.sampled_from(BLOCKED), st.sampled_from([None, None, 1, 3, 8, 20])) | st.tuples(
    st.sampled_from(["ND", "NCHW", "NHWC", "HWCN"]), st.none()
)
extents = st.sampled_from([0, 1, 2, 3, 16, 17, 32, 35, 67])


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    shape=st.tuples(extents, extents, st.integers(1, 3) | st.just(17), extents),
    first=formats,
    second=formats,
    source=st.sampled_from(["uint8", "float16", "float32"]),
    target=st.sampled_from(["uint8", "float16", "float32", "float8_e8m0", "complex128"]),
)
def test_from_any_format_to_any_other_with_a_cast(shape, first, second, source, target):
    shape = shape if math.prod(shape) < 50_000 else (2, *shape[1:])
    values = random_array(shape, source)
    tensor = ge.tensor(values)
    for (format, c0), name in ((first, source), (second, target)):
        values = expected_cast(values, name)
        expected = stored(values, format, c0 or default_c0(name))
        dirty_the_cache(expected.nbytes)
        tensor = tensor.to_format(format, dtype=name, c0=c0)
        assert (tensor.format, tensor.shape, tensor.storage_shape) == (format, shape, expected.shape)
        assert_same(tensor.storage().numpy(), expected)
        assert_same(tensor.numpy(), values)


@pytest.mark.parametrize("shape", [(40,), (33, 50), (3, 16, 32), (2, 1, 2, 1, 2, 3, 5, 17), (1801, 1799)])
def test_fractal_nz_of_any_rank(shape, variant):
    values = random_array(shape, "float32")
    blocked = ge.tensor(values).to_format("FRACTAL_NZ")
    assert_same(blocked.storage().numpy(), stored(values, "FRACTAL_NZ", 16))
    assert_same(blocked.numpy(), values)


def test_astype_blocks_again_for_the_new_c0():
    values = random_array((20, 50), "float16")
    narrow = ge.tensor(values).to_format("FRACTAL_NZ").astype("float8_e5m2", saturate=True)
    assert (narrow.format, narrow.c0) == ("FRACTAL_NZ", 32)
    assert_same(
        narrow.storage().numpy(), stored(expected_cast(values, "float8_e5m2", True), "FRACTAL_NZ", 32)
    )


def test_a_fractal_nz_destination_draws_a_warning_and_is_filled_by_origin_index():
    dst, row = ge.zeros((5, 20)).to_format("FRACTAL_NZ"), np.arange(20, dtype=np.float32)
    with pytest.warns(UserWarning, match="FRACTAL_NZ") as caught:
        ge.copy(dst, row)
    assert caught[0].filename == __file__
    assert_same(dst.storage().numpy(), stored(np.tile(row, (5, 1)), "FRACTAL_NZ", 16))
    with pytest.warns(UserWarning, match="FRACTAL_NZ"):
        ge.plan_copy(dst, row)


def test_a_blocked_source_broadcasts():
    values, dst = random_array((3, 1), "int32"), np.empty((2, 3, 40), np.int32)
    ge.copy(dst, ge.tensor(values).to_format("FRACTAL_NZ"))
    assert_same(dst, np.broadcast_to(values, dst.shape))


def test_unblocking_onto_the_same_memory():
    values = random_array((32, 48), "int16")
    blocked = ge.tensor(values).to_format("FRACTAL_NZ")
    plain = blocked.storage().reshape(32, 48)
    ge.copy(plain, blocked)
    assert_same(plain.numpy(), values)


@pytest.mark.parametrize(
    ("format", "c0"), [("NHWC", None), ("NC1HWC0", 8), ("FRACTAL_NZ", 16), ("FRACTAL_Z", 4)]
)
def test_from_storage_reads_a_dump(format, c0):
    values = random_array((3, 18, 2, 5), "float16")
    dump = stored(values, format, c0).copy()
    for data in (dump, dump.ravel()):
        tensor = ge.from_storage(data, format, values.shape, c0=c0)
        assert_same(tensor.numpy(), values)
        assert np.shares_memory(tensor.storage().numpy(), dump)
    assert_same(ge.from_storage(np.asfortranarray(dump), format, values.shape, c0=c0).numpy(), values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ge.from_storage(np.zeros(255), "FRACTAL_NZ", (3, 3)), r"as \(1, 1, 16, 16\), not \(255,\)"),
        (lambda: ge.from_storage(np.zeros(0), "FRACTAL_NZ", (-3, 3)), "negative"),
        (lambda: ge.from_storage(None, "ND", ()), "None"),
        (lambda: ge.zeros((2, 3)).to_format("NC1HWC0"), "N, C, H, W"),
        (lambda: ge.zeros((2, 3)).to_format("NZ"), "unknown format"),
        (lambda: ge.zeros((2, 3)).to_format("FRACTAL_NZ", c0=0), "positive"),
        (lambda: ge.zeros((2, 3)).to_format("FRACTAL_NZ", c0=2**62), "overflows"),
        (lambda: ge.zeros((1,) * 9).to_format("FRACTAL_NZ"), "9 axes"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(call, message):
    with pytest.raises(ge.GeError, match=message):
        call()
