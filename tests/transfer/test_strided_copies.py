import math
from functools import lru_cache
from itertools import permutations

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import geruntime as ge
from tests.transfer.copy_support import NUMPY, Guarded, assert_same, expected_cast, random_array

quickly = settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
dtype_names = st.sampled_from(list(NUMPY))
ONE_OF_EACH_SIZE = ["uint8", "float16", "float32", "int64", "complex128"]


@st.composite
def shapes(draw, most_elements=60_000):
    shape = []
    for _ in range(draw(st.integers(0, 8))):
        extent = draw(st.integers(1, 5) | st.integers(0, 70) | st.integers(1, 700))
        shape.append(min(extent, most_elements // math.prod(filter(None, shape))))
    return tuple(draw(st.permutations(shape)))


@st.composite
def guarded_arrays(draw, shape, name):
    """Axes in any order and direction, with gaps of any number of bytes, at any address."""
    strides, step = [0] * len(shape), NUMPY[name].itemsize
    for axis in draw(st.permutations(range(len(shape)))):
        step += draw(st.sampled_from([0, 0, 0, 0, 1, NUMPY[name].itemsize]))
        strides[axis] = step * draw(st.sampled_from([1, 1, 1, -1]))
        step *= max(shape[axis], 1)
    return Guarded(shape, name, strides, draw(st.integers(0, 63)))


@quickly
@given(
    data=st.data(), shape=shapes(), source=dtype_names, target=st.none() | dtype_names, saturate=st.booleans()
)
def test_any_strides_cast_and_broadcast(variant, data, shape, source, target, saturate):
    target = target or source
    src_shape = tuple(data.draw(st.sampled_from([extent] * 5 + [1])) for extent in shape)
    src_shape = src_shape[data.draw(st.sampled_from([0, 0, 0, 1, 2])) :]
    src, dst = data.draw(guarded_arrays(src_shape, source)), data.draw(guarded_arrays(shape, target))
    values = src.array[...] = random_array(src_shape, source)

    ge.copy(dst.array, src.array, saturate=saturate)

    dst.assert_holds_only(np.broadcast_to(expected_cast(values, target, saturate), shape))
    src.assert_holds_only(values)


@st.composite
def views_of(draw, buffer, shape, name):
    strides, step = [0] * len(shape), NUMPY[name].itemsize
    for axis in draw(st.permutations(range(len(shape)))):
        step *= draw(st.integers(1, 2))
        strides[axis] = step * draw(st.sampled_from([1, 1, -1]))
        step *= shape[axis]
    below = sum((1 - extent) * stride for extent, stride in zip(shape, strides, strict=True) if stride < 0)
    return np.ndarray(shape, NUMPY[name], buffer, below + draw(st.integers(0, 40)), strides)


@quickly
@given(
    data=st.data(),
    shape=st.lists(st.integers(1, 20), max_size=3),
    source=st.sampled_from(["int8", "int16", "int64"]),
    target=st.sampled_from(["int8", "int16", "int64"]),
)
def test_overlap_acts_as_if_the_source_were_read_first(data, shape, source, target):
    buffer = random_array((64 * math.prod(shape) + 48,), "uint8")
    src, dst = data.draw(views_of(buffer, shape, source)), data.draw(views_of(buffer, shape, target))
    expected = buffer.copy()
    np.ndarray(shape, dst.dtype, expected, dst.ctypes.data - buffer.ctypes.data, dst.strides)[...] = (
        src.copy()
    )
    ge.copy(dst, src)
    assert_same(buffer, expected)


def test_spreading_an_array_over_itself():
    a = np.arange(9)
    ge.copy(a[::2], a[:5])
    assert a.tolist() == [0, 1, 1, 3, 2, 5, 3, 7, 4]


def test_transposing_in_place():
    a = random_array((80000, 5, 5), "float32")
    expected = a.transpose(0, 2, 1).copy()
    ge.copy(a, a.transpose(0, 2, 1))
    assert_same(a, expected)


def test_broadcasting_a_row_of_the_destination():
    a = np.arange(12).reshape(3, 4)
    ge.copy(a, np.broadcast_to(a[1, ::-1], (3, 4)))
    assert a.tolist() == [[7, 6, 5, 4]] * 3


def test_odd_addresses_byte_strides_and_big_endian_sources():
    odd = Guarded((40,), "float64", strides=(9,), offset=1).array
    odd[...] = np.arange(40) / 8
    for src in (odd, odd.astype(">f8")):
        dst = np.empty(40, np.float32)
        ge.copy(dst, src)
        assert dst.tolist() == [i / 8 for i in range(40)]


@pytest.mark.parametrize("name", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("shape", [(3, 67, 2, 45), (35, 4, 33, 19)])
def test_every_permutation_of_four_axes(shape, name, variant):
    values = random_array(shape, name)
    for permutation in permutations(range(4)):
        src = values.transpose(permutation)
        dst = Guarded(src.shape, name)
        ge.copy(dst.array, src)
        dst.assert_holds_only(src)


# Large enough to be streamed and shared among threads: shape, permutation, source, target, misalignment.
LARGE = [
    ((3_200_003,), (0,), "float32", "float32", 4),
    ((2_900_001,), (0,), "int16", "float64", 3),
    ((1801, 1799), (1, 0), "float32", "float32", 16),
    ((2048, 1568), (1, 0), "int32", "int32", 0),
    ((2048, 1570), (1, 0), "int32", "int32", 16),
    ((2050, 2111), (1, 0), "float32", "bfloat16", 1),
    ((1665, 1731), (1, 0), "int64", "uint8", 7),
    ((3585, 3590), (1, 0), "uint8", "uint8", 33),
    ((129, 83, 77), (2, 1, 0), "complex128", "complex128", 8),
    ((5, 301, 17, 127), (0, 2, 1, 3), "float32", "float32", 16),
    ((5, 61, 103, 105), (0, 3, 2, 1), "float32", "float32", 16),
    ((37, 3, 211, 223), (0, 2, 3, 1), "float16", "float32", 20),
    ((37, 211, 223, 3), (0, 3, 1, 2), "uint16", "float32", 16),
    ((7, 5, 6, 7, 9, 5, 7, 7), (5, 2, 7, 0, 4, 1, 6, 3), "float32", "int32", 12),
]


@lru_cache(1)
def large_case(shape, permutation, source, target):
    values = random_array(shape, source)
    return values.transpose(permutation), expected_cast(values, target).transpose(permutation).copy()


@pytest.mark.parametrize(("shape", "permutation", "source", "target", "offset"), LARGE)
def test_large_copies(shape, permutation, source, target, offset, variant):
    src, expected = large_case(shape, permutation, source, target)
    dst = Guarded(src.shape, target, offset=offset)
    plan = ge.plan_copy(dst.array, src)
    assert "past the cache" in str(plan)
    plan.run()
    dst.assert_holds_only(expected)
