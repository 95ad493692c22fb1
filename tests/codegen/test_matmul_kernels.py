import numpy as np
import pytest

import geruntime as ge
from tests.plans import cases, checked_plan, integers, normal

SHAPES = [
    (1, 1, 1),
    (2, 0, 3),
    (0, 3, 2),
    (5, 7, 1),
    (1, 300, 70),
    (13, 257, 17),
    (200, 600, 150),
    (301, 20, 65),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.int8, np.bool_, np.float16])
@pytest.mark.parametrize("transposed", [False, True])
def test_any_size_from_one_kernel(dtype, transposed):
    dynamic = {"a": {0: "m", 1: "k"}, "b": {0: "n", 1: "k"} if transposed else {0: "k", 1: "n"}}
    model = ge.jit(lambda a, b: a @ (b.T if transposed else b), dynamic=dynamic)
    for m, k, n in SHAPES:
        # Small integers, whose products and sums are exact in every type.
        a, b = (np.round(normal(*shape) * 2).astype(dtype) for shape in ((m, k), (k, n)))
        np.testing.assert_array_equal(model(a, b.T.copy() if transposed else b), a @ b, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_constant_weights_are_packed_once(shape):
    m, k, n = shape
    weights = normal(2 * n, k)
    for disabled in (["thin_products"], ["thin_products", "pack_weights"]):
        (kernel,) = checked_plan(lambda x: x @ weights[::-2].T, normal(m, k), disable=disabled).kernels
        assert kernel.instruction.ir.is_packed == ("pack_weights" not in disabled)


@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 1, 5, 7), (4, 7, 9)), ((7,), (2, 7, 9)), ((2, 5, 7), (7,)), ((7,), (7,)), ((9, 1, 7), (7, 20))],
)
def test_batches_and_vectors(left, right):
    checked_plan(lambda a, b: a @ b, normal(*left), normal(*right))


def test_strided_operands_and_a_wider_epilogue():
    checked_plan(lambda a, b: (a.T[::2, ::-1] @ b[::3, ::2]) * np.sqrt(2), normal(11, 30), normal(33, 50))


@pytest.mark.parametrize(
    ("left", "right"), [((1, 40), (40, 50)), ((50, 40), (40, 1)), ((3, 1, 40), (3, 40, 50)), ((1, 1), (1, 9))]
)
def test_a_product_with_a_vector_reads_the_matrix_where_it_lies(left, right):
    plan = checked_plan(lambda a, b: np.tanh(a @ b / 8), normal(*left), normal(*right))
    assert "matmul" not in cases(plan)


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((2001, 3), (3, 3), np.float32),
        ((2001, 4), (4, 21), np.float64),
        ((3, 2), (2, 3001), np.int8),
        ((700, 3, 3), (700, 3, 3), np.float16),
        ((200, 1, 5, 7), (2, 7, 3), np.int64),
        ((3, 2001), (2001, 3), np.float32),
        ((2001, 3), (3, 3), np.bool_),
    ],
)
def test_thin_products_run_in_plain_loops(left, right, dtype):
    a, b = integers(*left, dtype=dtype), integers(*right, dtype=dtype)[..., ::-1].copy()
    model = ge.jit(lambda a, b: a @ b)
    np.testing.assert_array_equal(model(a, b), a @ b, strict=True)
    assert "matmul" not in cases(model.plan({"a": a, "b": b}))


@pytest.mark.parametrize(
    ("left", "right"),
    [((40, 1, 1, 64), (40, 64, 1)), ((100, 2, 32), (32, 16)), ((2001, *[1] * 30, 3), (3, 3))],
    ids=["every pair of rows", "one matrix for a batch", "no room for another axis"],
)
def test_small_products_that_keep_their_panels(left, right):
    plan = checked_plan(lambda a, b: a @ b, normal(*left), normal(*right), disable="fusion")
    assert cases(plan) == ["matmul"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "k", "columns"), [(6000, 2, 3), (3, 4096, 3), (50, 1024, 1), (1, 1024, 50)])
def test_huge_terms_that_cancel_do_not_overflow_a_thin_product(rows, k, columns, dtype):
    huge = 2.0 ** (np.finfo(dtype).maxexp - 1)
    # In order, the sums are -1 and 1 times that, -1 and 1 again, and so on. Each term but the first overflows.
    a, b = np.full((rows, k), huge, dtype), np.tile(np.array([[-2], [2]], dtype), (k // 2, columns))
    b[0] = -1
    model = ge.compile(ge.trace(lambda a, b: a @ b, a, b))
    assert "matmul" not in cases(model.plan({"a": a, "b": b}))
    np.testing.assert_array_equal(model(a, b), huge)
    b[0] = 0
    np.testing.assert_array_equal(model(a, b), np.inf)
    tiny = np.full_like(a, np.finfo(dtype).smallest_subnormal)
    np.testing.assert_array_equal(model(tiny, np.ones_like(b)), tiny[0, 0] * k)


def test_a_thin_product_fuses_with_both_its_neighbours():
    def moved(points, rotation):
        return np.abs((points - 1) @ rotation + rotation[0])

    dynamic = {"points": {0: "count"}}
    assert len(checked_plan(moved, normal(37, 3), normal(3, 3), dynamic=dynamic).kernels) == 1


@pytest.mark.parametrize("width", [20, 70])
def test_a_transposed_left_operand_is_copied_only_for_many_columns(width):
    (kernel,) = checked_plan(lambda a, b: a.T @ b, normal(801, 23), normal(801, width)).kernels
    assert ("left_copy" in kernel.source) == (width == 70)
