import itertools
import operator
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.graph import composites, dims
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Sizes, symbol

seeded = settings(max_examples=200, derandomize=True, deadline=None)

N, M = symbol("n"), symbol("m")
sizes = st.fixed_dictionaries({"n": st.integers(0, 12), "m": st.integers(0, 12)})
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "max": (dims.maximum, max),
    "min": (dims.minimum, min),
}
formulas = st.recursive(
    st.sampled_from(["n", "m"]) | st.integers(-4, 6),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=7,
)


def evaluate(formula, values):
    """Return a formula as a Dim, and as the int that Python makes of it. A division by zero is left out."""
    if not isinstance(formula, tuple):
        return (symbol(formula), values[formula]) if isinstance(formula, str) else (formula, formula)
    (a, i), (b, j) = evaluate(formula[1], values), evaluate(formula[2], values)
    symbolic, concrete = OPERATIONS[formula[0]]
    return (a, i) if formula[0] in ("//", "%") and not j else (symbolic(a, b), concrete(i, j))


@seeded
@given(formulas, sizes)
def test_a_dimension_evaluates_as_python_would_and_is_proved_nonnegative_only_if_it_is(formula, values):
    dim, expected = evaluate(formula, values)
    assert Sizes(values)(dim) == expected
    assert pickle.loads(pickle.dumps(dim)) == dim
    assert expected >= 0 or not dims.is_nonnegative(dim)


@seeded
@given(formulas, formulas, sizes)
def test_a_product_divides_exactly_by_its_factor(first, second, values):
    (a, _), (b, _) = evaluate(first, values), evaluate(second, values)
    assert dims.exact_quotient(a * b, b) == (None if b == 0 else a)


ends = st.none() | st.integers(-14, 14) | st.sampled_from([M, -M, M - 3, N - M, N // 2])


@seeded
@given(ends, ends, st.sampled_from([None, 1, 2, 3, -1, -2]), sizes)
def test_a_slice_of_a_symbolic_axis_is_pythons(start, stop, step, values):
    size = Sizes(values)
    first, stride, length = size.shape(composites.slice_bounds(Builder(), slice(start, stop, step), N))
    concrete = slice(*(None if end is None else size(end) for end in (start, stop)), step)
    assert [first + stride * index for index in range(length)] == list(range(values["n"])[concrete])


def test_equal_lengths_are_equal_without_a_size():
    lengths = [composites.slice_bounds(Builder(), part, N)[2] for part in (slice(1, None), slice(-1))]
    assert lengths[0] == lengths[1]
    assert (N + M) * (N - M) == N * N - M * M
    assert (6 * N + 4) // 2 == 3 * N + 2


def length(part, size):
    return composites.slice_bounds(Builder(), part, size)[2]


def test_an_axis_trimmed_many_times_is_trimmed_once():
    size = N
    for _ in range(5):
        size = length(slice(1, -1), size)
    assert size == length(slice(10, None), N)


def test_deep_and_wide_formulas_stay_tractable():
    deep = N
    for _ in range(300):
        deep = length(slice(0, None, 2), deep) + length(slice(1, None, 2), deep)
    wide = length(slice(1, None), sum(length(slice(4 * i, 4 * i + 3), N) for i in range(30)))
    assert (dims.symbols_in(deep), Sizes({"n": 50}).shape((deep, wide))) == ({"n"}, (50, 37))
    assert len(repr(deep)) < 300
    assert pickle.loads(pickle.dumps((deep, wide))) == (deep, wide)


def test_a_short_formula_prints_in_full_and_a_long_one_as_a_function_of_its_symbols():
    assert (
        repr(dims.maximum(N - 1, 0) // 2 + dims.broadcast(N, M))
        == "((max(n - 1, 0)) // (2)) + broadcast(m, n)"
    )
    assert re.fullmatch(r"size_\w{6}\(m, n\)", repr(sum(N // (M + i) for i in range(9)) // 2))


@pytest.mark.parametrize("lengths", list(itertools.product([0, 1, 3], [0, 1, 3], [1, 3])))
def test_dynamic_axes_with_different_labels_broadcast_as_in_numpy(lengths):
    def function(a, b, c):
        return a * b + c, np.broadcast_to(a, (a + b).shape).sum(axis=0)

    model = ge.jit(function, dynamic={name: {0: name} for name in "abc"})
    model(*[np.ones((2, 2))] * 3)
    arrays = [np.arange(2.0 * size).reshape(size, 2) + size for size in lengths]
    if {0, 3} <= {*lengths}:
        with pytest.raises(ge.GeError, match="do not broadcast together"):
            model(*arrays)
    else:
        for got, wanted in zip(model(*arrays), function(*arrays), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
