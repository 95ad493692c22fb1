import numpy as np
import pytest

import geruntime as ge
from geruntime.graph.reference import run_reference
from tests.plans import SEESAWS, cases, checked_plan, layer_norm, normal, seesaw, softmax


@pytest.mark.parametrize(
    ("shape", "axis", "case"),
    [
        ((300, 777), 1, "rows"),
        ((5, 40, 7, 33), (1, 3), "rows"),
        ((100_003,), 0, "split_rows"),
        ((3, 200_001), 1, "split_rows"),
        ((3, 2, 50_001), (0, 2), "split_rows"),
        ((50_001, 3), 1, "short_rows"),
        ((100, 5003), 0, "columns"),
        ((9, 100, 203), 1, "columns"),
        ((20_011, 24), 0, "split_columns"),
        ((2, 3001, 77), 1, "split_columns"),
    ],
)
def test_each_tiling_case_is_right_and_uses_every_thread(shape, axis, case, set_threads):
    set_threads(7)
    plan = checked_plan(lambda x: softmax(layer_norm(x, axis), axis), normal(*shape), tolerance=1e-4)
    assert cases(plan) == [case]
    tiling = plan.kernels[0].tiling
    assert tiling.is_parallel
    assert tiling.units >= 7


def test_a_row_too_long_for_a_tile_is_split_even_on_one_thread(set_threads):
    set_threads(1)
    assert cases(checked_plan(softmax, normal(2, 10_000))) == ["rows"]
    assert cases(checked_plan(softmax, normal(2, 100_000))) == ["split_rows"]


def test_one_kernel_serves_every_dynamic_shape():
    model = ge.jit(softmax, dynamic={"x": {0: "rows", 1: "length"}})
    shapes = [(1, 1), (0, 5), (7, 9), (1, 300_000)]
    plans = [model.plan({"x": normal(*shape)}) for shape in shapes]
    assert len({plan.kernels[0].source for plan in plans}) == 1
    assert cases(plans[2]) + cases(plans[3]) == ["rows", "split_rows"]
    for shape in shapes:
        np.testing.assert_allclose(
            model(normal(*shape)), softmax(normal(*shape, dtype=np.float64)), rtol=1e-5
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_is_accurate_along_any_axis(dtype, axis):
    x = np.full((300_000, 16) if axis == 0 else (16, 300_000), 0.1, dtype)
    exact = np.longdouble(dtype(0.1)) * 300_000
    assert np.abs(ge.jit(lambda x: x.sum(axis))(x) / exact - 1).max() <= 4 * np.finfo(dtype).eps


def test_a_float16_sum_does_not_stall():
    assert ge.jit(lambda x: x.sum(0))(np.ones((3000, 2), np.float16)).tolist() == [3000, 3000]


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_and_infinity_pass_through(axis):
    x = normal(1100, 1100)
    x[0, 0], x[1, 1], x[2, 2], x[1099, 1099] = np.nan, np.inf, -np.inf, np.nan
    x[3, 3], x[3, 500], x[500, 3] = np.inf, -np.inf, -np.inf

    def function(x):
        return x.max(axis), x.min(axis), x.argmax(axis), x.sum(axis)

    with np.errstate(invalid="ignore"):
        for got, wanted in zip(ge.jit(function)(x), function(x), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_no_fma_across_ops():
    x = np.array([1e11, 3e11, 7e11], np.float32)
    assert ge.jit(lambda x: softmax(0.3 * x))(x).tolist() == [0, 0, 1]


@pytest.mark.parametrize("shape", [(5, 9000), (5, 40, 32)])
def test_gathered_rows_can_be_read_in_several_sweeps(shape):
    plan = checked_plan(lambda rows, picks: softmax(rows[picks], 1), normal(*shape), np.array([1, 4, -3]))
    assert len(plan.kernels) == 1


def test_a_running_sum_across_rows_skips_the_unused_lanes():
    checked_plan(lambda x, bias: np.cumsum(x + bias + 1), normal(3, 13), normal(13))


def test_a_long_sum_is_accurate_inside_a_running_sum():
    x = np.full((50_000, 8), 0.1, np.float32)
    checked_plan(lambda x: np.cumsum(x / x.sum(axis=0), axis=0), x, tolerance=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_spreads_over_its_softmax_and_shows_in_all_else_that_is_kept(axis):
    x = normal(70, 70)
    x[0, 0], x[33, 33], x[69, 69], x[5, 5] = np.nan, np.nan, np.nan, np.inf

    def with_terms(x):
        terms = np.exp(x - x.max(axis, keepdims=True))
        return terms / terms.sum(axis, keepdims=True), terms

    with np.errstate(invalid="ignore"):
        shares, terms = with_terms(x)
    np.testing.assert_allclose(ge.jit(lambda x: softmax(x, axis))(x), shares, rtol=1e-5)
    np.testing.assert_allclose(ge.jit(with_terms)(x), (shares, terms), rtol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((3, 0), 0), ((2, 20, 0), 1), ((0, 3), 0)])
def test_a_running_sum_of_an_empty_array(shape, axis):
    checked_plan(lambda x: np.cumsum(x, axis), normal(*shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "axis", "case"), SEESAWS)
def test_no_part_of_a_product_overflows_by_itself(shape, axis, case, dtype, set_threads):
    set_threads(7)
    x = seesaw(shape, axis, dtype)
    model = ge.compile(graph := ge.trace(lambda x: x.prod(axis), x))
    assert cases(model.plan({"x": x})) == [case]
    for got in (model(x), *run_reference(graph, {"x": x}).values()):
        np.testing.assert_array_equal(got, x.prod(axis), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_products_at_the_ends_of_the_range(dtype):
    tiny, large = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    starts = [
        [10, 0.1],
        [tiny],
        [-large],
        [large, 2],
        [large] * 9,
        [tiny, 0.25],
        [tiny] * 9,
        [-0.0],
        [tiny, large],
    ]
    starts += [[0, np.inf], [np.nan], [-np.inf, tiny], [2, 3, 4, 5, 6]]
    x = np.ones((len(starts), 256), dtype)
    for row, start in zip(x, starts, strict=True):
        row[: len(start)] = start
    x[0] = starts[0] * 128
    with np.errstate(all="ignore"):
        expected = x.astype(np.float64).prod(1).astype(dtype)
    got = ge.compile(ge.trace(lambda x: x.prod(1), x))(x)
    np.testing.assert_allclose(got[0], expected[0], rtol=128 * np.finfo(np.float64).eps)
    np.testing.assert_array_equal(got[1:], expected[1:])
    assert np.signbit(got[7])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_search_stops_at_the_first_hit_of_each_row(dtype):
    def searches(x):
        return x.argmax(1), x.argmin(), np.where(x > 1, np.arange(x.shape[1]), x.shape[1]).min(1)

    dynamic = ge.compile(ge.trace(searches, np.ones((2, 3), dtype), dynamic={"x": {0: "m", 1: "n"}}))
    for length in (1, 37, 300_001):
        x = np.zeros((5, length), dtype)
        x[1, -1], x[2, length // 2 :], x[3, :] = 7, 2, -3
        x[4, length // 3] = np.nan if dtype == "float32" else -3
        for model in (dynamic, ge.compile(ge.trace(searches, x))) if length > 1 else [dynamic]:
            for got, expected in zip(model(x), searches(x), strict=True):
                np.testing.assert_array_equal(got, expected, strict=True)
            assert length == 1 or any("goto hit" in kernel.source for kernel in model.plan({"x": x}).kernels)


def test_a_long_search_finds_the_first_of_equal_extremes_in_any_block():
    size = 70 * 2048 + 5
    model = ge.compile(ge.trace(lambda x: (x.argmax(), x.argmin()), np.zeros(size, np.float32)))
    for places in ([], [0], [2047, 2048], [2048, size - 1], [size - 6, size - 2], [size - 5], [size - 1]):
        for value in (1, -1, np.nan):
            x = np.zeros(size, np.float32)
            x[places] = value
            assert [*map(int, model(x))] == [x.argmax(), x.argmin()]
