"""More than 2**31 elements, so that an index kept in 32 bits goes wrong."""

import numpy as np
import psutil
import pytest

import geruntime as ge
from tests.sanitizers import needs_plain_memory

SHAPE = (33001, 65539)
# The first and the last element, and those on either side of the limit.
MARKS = np.array([0, 2**31 - 1, 2**31, 2**31 + 12345, SHAPE[0] * SHAPE[1] - 1])
VALUES = np.int8([1, 2, 3, 4, 6])

pytestmark = [
    needs_plain_memory,
    pytest.mark.skipif(psutil.virtual_memory().available < 5 << 30, reason="needs 5 GiB of free memory"),
]


@pytest.fixture(scope="module")
def x():
    array = np.zeros(SHAPE, np.int8)
    array.flat[MARKS] = VALUES
    return array


@pytest.fixture(scope="module")
def room():
    return np.empty(SHAPE, np.int8)


@pytest.fixture
def out(room):
    room.fill(-1)
    return room


def assert_only_the_marks(result, values):
    assert np.count_nonzero(result.view(np.int8)) == len(MARKS)
    np.testing.assert_array_equal(result[np.unravel_index(MARKS, SHAPE)], values)


def test_a_copy(x, out):
    ge.copy(out, x)
    assert_only_the_marks(out, VALUES)


def test_a_cast(x, out):
    ge.copy(out.view(bool), x)
    assert_only_the_marks(out, 1)


def test_a_transpose(x, out):
    transposed = out.reshape(SHAPE[::-1])
    ge.copy(transposed, x.T)
    assert_only_the_marks(transposed.T, VALUES)


def test_a_fused_map(x, out):
    ge.jit(lambda x: x * x + x)(x, out=out)
    assert_only_the_marks(out, VALUES * VALUES + VALUES)


def test_reductions(x):
    by_column, place = ge.jit(lambda x: (x.max(0), x.argmax()))(x)
    expected = np.zeros(SHAPE[1], np.int8)
    expected[MARKS % SHAPE[1]] = VALUES
    np.testing.assert_array_equal(by_column, expected)
    assert place == MARKS[-1]


def test_a_gather(x):
    indices = np.concatenate([MARKS, MARKS - x.size, [2**31 + 1]])
    np.testing.assert_array_equal(ge.jit(lambda x, i: x.reshape(-1)[i])(x, indices), [*VALUES, *VALUES, 0])
