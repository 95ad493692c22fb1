import numpy as np
import pytest

from tests.plans import checked_plan, normal


def tiling_of(shape, permutation):
    (kernel,) = checked_plan(lambda x: x.transpose(permutation) + 1, normal(*shape)).kernels
    return kernel.tiling


@pytest.mark.parametrize(
    ("shape", "permutation"),
    [((203, 101, 16), (1, 0, 2)), ((2, 203, 101, 16), (0, 2, 1, 3)), ((203, 3, 101, 16), (2, 1, 0, 3))],
    ids=["102", "0213", "2103"],
)
def test_a_class_that_moves_short_rows_reads_a_few_long_runs_of_them(shape, permutation, set_threads):
    set_threads(1)
    tiling = tiling_of(shape, permutation)
    assert tiling.tile[-2] == 8
    assert tiling.tile[tiling.extents.index(101)] == 101


@pytest.mark.parametrize(
    ("shape", "permutation"),
    [((203, 101, 128), (1, 0, 2)), ((203, 11, 16), (1, 0, 2)), ((203, 3, 2, 101, 16), (3, 2, 1, 0, 4))],
    ids=["long rows", "rows within a page", "no class"],
)
def test_other_transposes_write_whole_runs(shape, permutation, set_threads):
    set_threads(1)
    assert tiling_of(shape, permutation).tile[-2] > 100


def test_a_reversed_operand_beside_a_dense_one():
    x, y = normal(70, 300, 5), normal(300, 70, 5)
    (kernel,) = checked_plan(lambda x, y: np.swapaxes(x, 0, 1)[::-1] * y, x, y).kernels
    assert kernel.tiling.tile[1] < 20
