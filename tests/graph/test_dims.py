import operator

from hypothesis import given, settings
from hypothesis import strategies as st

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
    for _ in range(30):
        deep = length(slice(0, None, 2), deep) + length(slice(1, None, 2), deep)
    wide = length(slice(1, None), sum(length(slice(4 * i, 4 * i + 3), N) for i in range(30)))
    # Outside the assertion, whose report would spell the formulas out.
    found = dims.symbols_in(deep), Sizes({"n": 50}).shape((deep, wide))
    assert found == ({"n"}, (50, 37))
