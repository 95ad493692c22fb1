import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import geruntime as ge
from tests.tracing.numpy_oracle import agree, assert_same, in_numpy, sample, traced

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
SCALARS = [True, 3, -3, 300, 2**40, 2.5, np.float32(2.5), np.float64(2.5), np.int64(3), np.array(3, "int16")]
OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor eq ne lt le gt ge".split()  # noqa: SIM905
UFUNCS = """
negative positive absolute fabs sign square sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos
arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint isnan isinf isfinite signbit invert logical_not
deg2rad rad2deg maximum minimum fmax fmin fmod copysign arctan2 hypot logaddexp float_power logical_and logical_or
logical_xor
""".split()  # noqa: SIM905
NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def agree_or_both_refuse(function, *arrays):
    try:
        expected = in_numpy(function, *arrays)
    except (TypeError, OverflowError, ValueError) as error:
        with pytest.raises(
            next(kind for kind in (TypeError, OverflowError, ValueError) if isinstance(error, kind))
        ):
            traced(function, *arrays)
    else:
        assert_same(traced(function, *arrays), expected, ulps=2)


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_on_each_pair_of_dtypes(name):
    for left, right in itertools.product(DTYPES, repeat=2):
        second = sample(9, right, 1)
        agree_or_both_refuse(
            getattr(operator, name), sample(9, left), np.abs(second) if name == "pow" else second
        )


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_with_a_scalar_on_either_side(name):
    function = getattr(operator, name)
    for dtype, scalar in itertools.product(DTYPES, SCALARS):
        x = np.abs(sample(5, dtype)) if name == "pow" else sample(5, dtype)
        agree_or_both_refuse(lambda x, scalar=scalar: function(x, scalar), x)
        agree_or_both_refuse(lambda x, scalar=scalar: function(scalar, x), x)


@pytest.mark.parametrize("name", UFUNCS)
def test_a_ufunc_on_each_dtype(name):
    ufunc = getattr(np, name)
    for dtype in DTYPES:
        agree_or_both_refuse(lambda *x: ufunc(*x), *(sample(20, dtype, seed) for seed in range(ufunc.nin)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_and_products_take_numpys_dtype(dtype):
    def function(x):
        return x.sum(0), x.prod(1), x.mean(), x.var(0), x.max(), x @ x.T, x @ x[0], np.linalg.norm(x, axis=0)

    agree(function, sample((3, 2), dtype), ulps=4)


def test_complex_arithmetic():
    def function(z, x):
        return (
            z * x + 1,
            z / (z + 1j),
            abs(z),
            z.sum(0),
            z.mean(),
            z @ z.T,
            z == z[0],
            x * 1j,
            np.exp(z),
            z**2,
        )

    agree(function, sample((3, 2), "complex64"), sample(2), ulps=16)


def test_integer_division_never_traps():
    lowest = np.iinfo(np.int32).min
    agree(lambda a, b: (a // b, a % b), np.array([7, lowest], np.int32), np.array([0, -1], np.int32))


def test_float_to_integer_truncates_and_saturates():
    x = np.array([-1e30, -200.7, -1.9, np.nan, 1.9, 200.7, np.inf], np.float32)
    small, unsigned, wide = traced(lambda x: (x.astype("int8"), x.astype("uint8"), x.astype("int64")), x)
    assert small.tolist() == [-128, -128, -1, 0, 1, 127, 127]
    assert unsigned.tolist() == [0, 0, 0, 0, 1, 200, 255]
    assert wide.tolist() == [-(2**63), -200, -1, 0, 1, 200, 2**63 - 1]


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats_keep_their_type_and_round_after_every_op(dtype):
    def rounded(wide):
        return wide.astype(np.float32).astype(dtype)

    x, y = (sample((4, 4), seed=seed).astype(dtype) for seed in (0, 1))
    a, b = x.astype(np.float64), y.astype(np.float64)
    expected = [
        rounded(rounded(a * b).astype(np.float64) + 1.5),
        rounded(a @ b),
        rounded(a.sum(0)),
        rounded(a / 2),
    ]
    assert_same(traced(lambda x, y: (x * y + 1.5, x @ y, x.sum(0), x / 2), x, y), expected)


@pytest.mark.parametrize(("left", "right"), list(itertools.permutations(NARROW, 2)))
def test_two_different_narrow_types_give_float32(left, right):
    x, y = sample(4).astype(left), sample(4, seed=1).astype(right)
    assert_same(traced(operator.add, x, y), [x.astype(np.float32) + y.astype(np.float32)])


def test_a_sum_does_not_stall_along_any_axis():
    assert traced(lambda x: x.sum(0), np.ones((3000, 2), np.float16))[0].tolist() == [3000, 3000]
    tenths = np.full((100_000, 2), 0.1, np.float32)
    assert traced(lambda x: x.sum(0), tenths)[0].tolist() == [10_000, 10_000]


def test_a_dynamic_size_is_weak_like_a_python_integer():
    graph = ge.trace(lambda x: (x / x.shape[0], x * x.shape[0] ** -0.5), sample(3), dynamic={"x": {0: "n"}})
    assert [node.dtype for node in graph.outputs.values()] == ["float32", "float32"]
