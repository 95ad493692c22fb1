"""A stand-in answers as the real thing does, or `trace` refuses, naming the line."""

import functools
import math
from abc import ABCMeta
from collections.abc import Iterable, Sized
from copy import copy

import numpy as np
import pandas as pd
import pytest

import geruntime as ge
from tests.tracing.numpy_oracle import agree, calls_in, function_of, numpy_is_before, sample
from tests.tracing.test_traced_calls import arguments

X = sample((3, 4))


class Metres(np.ndarray):
    """An array with a unit, as astropy makes them."""

    def __array_ufunc__(self, ufunc, method, *operands, **keywords):
        return NotImplemented


def kind_of(value):
    return type(value)


@pytest.mark.parametrize(
    "question",
    [
        lambda x: type(x) is np.ndarray,
        lambda x: kind_of(x.sum()) is np.float32,
        lambda x: type(x.shape[0]) is int and isinstance(int, type),
        lambda x: hasattr(x.sum(), "__len__") or hasattr(x.sum(), "__iter__") or hasattr(x.sum(), "dot"),
        lambda x: isinstance(x.sum(), Sized | Iterable) or np.iterable(x.sum()) or np.iterable(x[0, 0, ...]),
        lambda x: hasattr(x, "tolist") and isinstance(x, Sized),
        lambda x: np.isscalar(x.sum()),
        lambda x: x in [x],
        lambda x: type(copy(x)) is np.ndarray and issubclass(ABCMeta, type) and type[int].__args__ == (int,),
        lambda x: x.shape == (x * 2).shape and x.shape[0] >= 0 and x.shape[0] + 1 != 0,
    ],
)
def test_a_question_about_a_stand_in_gets_the_real_answer(question):
    agree(lambda x: x + question(x), X, dynamic={"x": {0: "n"}})
    assert "type" not in globals()


def test_is_cannot_be_asked_of_one_array_that_was_passed_twice():
    def function(a, b):
        return a if a is b else a + b

    with pytest.raises(ge.GeError, match=r"line \d+\): a and b are one array"):
        ge.trace(function, X, X)
    agree(function, X, X.copy())


@pytest.mark.parametrize(
    "body",
    ["y = x * 2; y.shape = (-1,)", "y = x * 2; y.dtype = 'i4'", "y = x * 2; y.flat[0] = 1", "del x[0]",
     "x.argmax() in {1, 3}", "{x.shape[0]: 1}", "math.sqrt(x.shape[0])", "math.ceil(x.shape[0])",
     "math.ceil(x.shape[0] / 2)", "math.exp(x[0, 0])", "round(x[0, 0])", "d = np.ndarray(2); d[0] = x[0, 1]",
     "d = np.ndarray(4); d[:] = x[0]", "d = np.ndarray(2); d.fill(x[0, 1])", "[1, 2][x.argmax()]", "range(x.shape[0])",
     "np.asarray(total, like=x)[:] += x[0]", "np.asarray(total, total.dtype, like=x).reshape(2, 2)[0] = 1",
     "with np.errstate(divide='raise'): x / 0"],
)  # fmt: skip
def test_what_needs_the_real_thing_is_refused_with_the_line_and_a_way_out(body):
    function = function_of("x", body, math=math, total=np.zeros(4))
    with pytest.raises(NotImplementedError, match=r"line 2\): .*; ") as caught:
        ge.trace(function, X, dynamic={"x": {0: "n"}})
    assert isinstance(caught.value, ge.GeError)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make", [lambda a: a.view(Metres), pd.Series, pd.DataFrame, pd.Index, np.ma.masked_array, np.matrix]
)
def test_an_object_with_arithmetic_of_its_own_is_never_taken_for_an_array(make):
    v = sample(4)
    other = make(v)
    for body in ["x + other", "np.where(x > 0, other, x)", "x + [other]", "np.stack([x, other])", "(x * 2)[:] = other",
                 "(x * 2)[None][:] = [other]", "np.asarray(other, like=x)", "return other"]:  # fmt: skip
        with pytest.raises(ge.GeError, match="arithmetic of its own"):
            ge.trace(function_of("x", body, other=other), v)
    with pytest.raises(ge.GeError, match=r"pass np.asarray\(x\)"):
        ge.trace(lambda x: x.std(), other)


@pytest.mark.parametrize("argument", [[X, X], [1.0, 2.0], (X, X), {"w": X}])
def test_a_container_is_neither_stacked_nor_frozen(argument):
    with pytest.raises(ge.GeError, match=r"ge\.jit"):
        ge.trace(lambda old, new: new, argument, X)


def test_any_other_argument_is_a_constant():
    graph = ge.trace(lambda x, rows, options: x[rows] * options["gain"], X, slice(1, 3), {"gain": 2})
    np.testing.assert_array_equal(ge.compile(graph)(X), X[1:3] * 2)


def test_a_view_of_a_plain_array_sees_it_change():
    def function(x):
        plain = np.zeros(4, np.float32)
        view = np.asarray(plain, like=x)[::-1]
        plain[0] = 5
        return x + view

    agree(function, X)


def test_a_decorator_gets_the_arguments_as_they_were_given():
    def in_degrees(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(np.radians(args[0]) if kwargs.get("degrees") else args[0])

        return wrapper

    sine = in_degrees(lambda angle, degrees=False: np.sin(angle))
    graph = ge.trace(sine, X, degrees=True)
    np.testing.assert_allclose(ge.compile(graph)(angle=X), sine(X, degrees=True), rtol=1e-6)


@pytest.mark.parametrize(
    "dynamic", [{"x": [0]}, {"x": 0}, ["x"], {"x": {"0": "n"}}, {"x": {0: 1}}, {"y": {0: "n"}}]
)
def test_a_malformed_dynamic_is_named(dynamic):
    with pytest.raises(ge.GeError, match="dynamic="):
        ge.trace(lambda x: x, X, dynamic=dynamic)


NUMPY_INTEGERS = """
x.sum(k); np.concatenate([x, y], k); np.stack([x, y], k); x.argmax(k); x.cumsum(k); np.take(x, i, k); np.repeat(x, 2, k)
np.diff(x, k, k); x.swapaxes(0, k); np.split(x, k, k); np.take_along_axis(m, i[:1], k); np.tensordot(x, m, k)
np.triu(m, k); x * np.size(x, k); np.roll(x, k, k); np.linalg.norm(x, axis=k); x[k:k * 2:k]; x.reshape(k, -1)
np.flip(x, k); np.expand_dims(x, k); np.moveaxis(x, k, 0); x[:, :1].squeeze(k); np.append(x, y, k); x.round(k)
"""


@pytest.mark.parametrize("expression", calls_in(NUMPY_INTEGERS))
def test_a_numpy_integer_serves_as_an_axis(expression):
    function = function_of("x, y, m, v, i", f"return {expression}", k=np.int64(1))
    operands = arguments("float64")
    agree(function, *operands, ulps=8)
    assert ge.compile(ge.trace(function, *operands)).plan(dict(zip("xymvi", operands, strict=True))).tasks


SLIPS = """
x.sum([0, 1]); x.sum(True); x.sum(1.0); x.cumsum(0.0); x.reshape(True, 24); x[:1].squeeze([0]); x.max(range(2))
x.transpose(True, False, 2); np.concatenate([x, y], True); x.sum(keepdims=None); np.split(x, 2.5); np.pad(x, True)
np.clip(x, 1); np.clip(x, 0, min=1); x.clip(a_min=0); np.logical_or.reduce(x, 0, "f4"); np.einsum("é", v); x[[0, 5]]
np.size(x, 5); np.linalg.norm(x, axis=[0]); (x * 2).__setitem__((0, 0, 0), v[:1]); np.take_along_axis(v, v, 0)
np.broadcast_to(v, 4).__setitem__(0, np.broadcast_to(v, 4)[0, ...]); np.add(x, y, out=v[0])
"""
if numpy_is_before("2.6"):
    SLIPS += "np.take_along_axis(v, [0], 0)"


@pytest.mark.parametrize("expression", calls_in(SLIPS))
def test_what_numpy_rejects_is_not_traced(expression):
    function = function_of("x, y, m, v, i", f"return {expression}")
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError, DeprecationWarning)):
        function(*arguments("float64"))
    with pytest.raises(ge.GeError, match="line 2"):
        ge.trace(function, *arguments("float64"))
