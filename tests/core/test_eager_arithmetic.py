import operator
from collections import deque

import numpy as np
import pytest

import geruntime as ge

BINARY = [
    "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift",
    "and", "or", "xor",
]  # fmt: skip
COMPARISONS = ["lt", "le", "eq", "ne", "gt", "ge"]
LEFT = np.array([[5, 2], [3, 4]], np.int16)
RIGHT = np.array([[1, 2], [4, 3]], np.int8)


class Recorder:
    """Stands for a traced value: it takes over any NumPy call, and returns what it was given."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc, inputs

    def __array_function__(self, function, types, args, options):
        return function, args


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("name", BINARY + COMPARISONS)
def test_binary_operators(name):
    apply = getattr(operator, f"__{name}__")
    for left, right in [
        (ge.tensor(LEFT), RIGHT),
        (LEFT, ge.tensor(RIGHT)),
        (ge.tensor(LEFT), ge.tensor(RIGHT)),
    ]:
        assert_same(apply(left, right), apply(LEFT, RIGHT))
    assert_same(apply(LEFT.tolist(), ge.tensor(RIGHT)), apply(LEFT.tolist(), RIGHT))


@pytest.mark.parametrize("name", BINARY)
def test_in_place_operators_write_the_shared_memory(name):
    apply = getattr(operator, f"__i{name}__")
    memory = LEFT.astype(np.float32 if name == "truediv" else np.int16)
    expected, tensor = apply(memory.copy(), RIGHT), ge.tensor(memory)
    assert apply(tensor, RIGHT) is tensor
    assert_same(memory, expected)


@pytest.mark.parametrize(
    "call",
    [
        operator.neg,
        operator.pos,
        operator.invert,
        abs,
        lambda x: x * 2,
        lambda x: 2.5 - x,
        lambda x: divmod(7, x)[1] + divmod(x, 2)[0],
        lambda x: x == "text",
        np.exp,
        np.sum,
        np.median,
        np.transpose,
        np.linalg.inv,
        np.zeros_like,
        lambda x: np.reshape(x, -1, order="F"),
        lambda x: np.astype(x, np.float32),
        lambda x: np.maximum.accumulate(x, axis=1),
        lambda x: np.concatenate([x, LEFT]),
        lambda x: np.stack(deque([x, x])),
        lambda x: np.block([[x, x], [x, LEFT]]),
        lambda x: np.average(LEFT, weights=x),
        lambda x: np.einsum("ij,jk", x, x),
        lambda x: np.array([x[0, 1], x[1, 0]]),
        lambda x: np.ma.masked_less(LEFT, 3) + x,
    ],
)
def test_a_tensor_works_where_an_array_does(call):
    assert_same(call(ge.tensor(LEFT)), call(LEFT))


def test_numpy_writes_into_a_tensor():
    out = ge.zeros((2, 2), "int16")
    assert np.add(LEFT, 1, out=out, where=ge.tensor(LEFT > 2)) is out
    assert out.tolist() == [[6, 0], [4, 5]]
    quotient, remainder = np.divmod(LEFT, 2, out=(None, out))
    assert remainder is out
    assert (quotient.tolist(), out.tolist()) == ([[2, 1], [1, 2]], [[1, 0], [1, 0]])
    np.copyto(out, RIGHT)
    np.add.at(out, (0, [0, 0]), 1)
    assert out.tolist() == [[3, 2], [4, 3]]


@pytest.mark.parametrize("name", BINARY + COMPARISONS)
def test_another_array_type_sees_the_tensor_itself(name):
    apply, tensor, other = getattr(operator, f"__{name}__"), ge.tensor(LEFT), Recorder()
    ufunc, inputs = apply(tensor, other)
    assert ufunc is apply(LEFT, other)[0]
    assert inputs[0] is tensor
    assert inputs[1] is other


def test_another_array_type_takes_over_functions():
    tensor = ge.tensor(LEFT)
    function, (arrays,) = np.concatenate([tensor, Recorder()])
    assert function is np.concatenate
    assert arrays[0] is tensor


def test_a_type_that_knows_only_ndarrays_gets_one():
    class Choosy:
        def __array_ufunc__(self, ufunc, method, left, right):
            return left if isinstance(left, np.ndarray) else NotImplemented

    assert_same(ge.tensor(LEFT) + Choosy(), LEFT)


def test_a_type_that_opts_out_of_ufuncs_gets_its_own_operator():
    class Unit:
        __array_ufunc__ = None

        def __rmul__(self, value):
            return "metres"

    assert ge.tensor(LEFT) * Unit() == "metres"
