"""An op that raises in NumPy or Python raises in a graph too, and one that cannot costs no check."""

import warnings

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph import table
from tests.tracing.numpy_oracle import assert_same, function_of, numpy_is_before

X = np.array([2.0, 10.0, 30.0, 50.0])

# A body, an `i` with which it works, and one with which it raises.
CASES = [
    ("return x[i][:1]", [0, 1], [0, 9]),
    ("x[i]; return x", [0, -4], [0, -5]),
    ("return x.take(i)[::2]", [0, 1], [0, 4]),
    ("return x[i][[0]]", [0, 1], [0, 4]),
    ("return x[i] * np.ones((0, 1))", [0, 1], [0, 4]),
    pytest.param(
        *("return x[:, None][i, :0]", [0, 1], [0, 4]),
        marks=pytest.mark.skipif(numpy_is_before("2.3"), reason="this NumPy only warns that it will raise"),
    ),
    ("return x.reshape(2, 2)[i, i][:1]", [0, 1], [0, 2]),
    ("return np.take_along_axis(x, i, 0)[0]", [0, 1], [0, 4]),
    ("y = x[i]; y[:] = 0; return y", [0, 1], [0, 4]),
    ("return x[i[1]]", [0, -4], [0, 4]),
    ("x.copy()[i[1]] = 1; return x", [0, -4], [0, -5]),
    ("return x[i]", [0, 1], [0, 4]),
    ("return x[i.astype('u8')[0] - np.uint64(1)]", [1, 1], [0, 1]),
    ("return x[:2].astype(int) ** i", [1, 2], [-1, -2]),
    ("return (2 ** i)[:1]", [1, 2], [1, -2]),
    ("return i[0] ** i[1]", [1, 2], [1, -2]),
    ("y = i.astype('i1'); y[0] = i.sum(); return y", [27, 100], [200, 100]),
    ("y = i.astype('i1'); y[:] = i.sum(); return y", [-28, -100], [-29, -100]),
    ("y = i.astype('i1'); y.fill(i.sum() + 0.5); return y", [27, 100], [28, 100]),
    ("y = i.copy(); y[0] = np.sqrt(i[0]); return y", [5, 1], [-1, 1]),
    ("y = i.copy(); y[0] = 1 / i[0]; return y", [5, 1], [0, 1]),
    ("y = i.copy(); y[0] = 2.0 ** i[0]; return y", [62, 1], [63, 1]),
    ("y = i.astype('i1'); y[:] = [1, i[0]]; return y", [5, 1], [300, 1]),
    ("return np.pad(i.astype('i1'), 1, constant_values=i[0])", [5, 1], [300, 1]),
]
# With the size of x dynamic: a body, and a size at which it raises.
SIZE_CASES = [
    ("return x + 6 // n", 0),
    ("return x + 6 % n", 0),
    ("return x + 1 / n", 0),
    ("return x + 1.5 // (n - 2)", 2),
    ("return x * n ** -0.5", 0),
    ("return x * n ** -1", 0),
    ("return x * 10.0 ** (n * 50)", 7),
    ("return x + (64 >> n - 3)", 2),
    ("return x.astype('i1') + n", 128),
    ("return x[2]", 2),
    ("return x[-3]", 2),
]


def outcome(function, *arrays):
    try:
        with warnings.catch_warnings(action="ignore"):
            return [np.asarray(function(*arrays))]
    except (IndexError, ValueError, ArithmeticError) as error:
        return error


def assert_raises_alike(model, function, *arrays):
    expected = outcome(function, *arrays)
    with pytest.raises(type(expected), match="line 2") as caught:
        model(*arrays)
    assert isinstance(caught.value, ge.GeError)


@pytest.mark.parametrize(("body", "good", "bad"), CASES)
def test_a_graph_raises_on_the_values_that_numpy_raises_on(body, good, bad):
    function, good, bad = function_of("x, i", body), np.array(good), np.array(bad)
    model = ge.compile(ge.trace(function, X, good))
    assert_raises_alike(model, function, X, bad)
    assert_same([model(X, good)], outcome(function, X, good))


@pytest.mark.parametrize(("body", "size"), SIZE_CASES)
def test_a_graph_raises_at_the_sizes_that_python_raises_at(body, size):
    function = function_of("x", f"n = x.shape[0]; {body}")
    model = ge.compile(ge.trace(function, X, dynamic={"x": {0: "n"}}))
    assert_raises_alike(model, function, np.ones(size))
    assert_same([model(X)], outcome(function, X), ulps=2)


@pytest.mark.parametrize(
    ("expression", "size"), [("n**4", 60_000), ("abs(n) * 2**50", 60_000), ("(n - 3) ** 0.5", 2)]
)
def test_a_number_that_only_python_can_hold_is_refused_and_never_wraps(expression, size):
    function = function_of("x", f"n = x.shape[0]; return x * ({expression})")
    model = ge.compile(ge.trace(function, X, dynamic={"x": {0: "n"}}))
    assert_same([model(X)], outcome(function, X))
    with pytest.raises(ge.GeError, match=r"line 2.*(compute with floats|use np.power)"):
        model(np.ones(size))


@pytest.mark.parametrize(
    "body",
    [
        "return x * ((n > 1) + (n > 2)) - ~(n > 1) * (n * 1.0) ** 4",
        "y = x.astype('u1'); y[0] = x.astype(int).sum() * 9; return y",
        "y = x.astype('i1'); y[y > 3] = x.astype(int).sum() * 9; return y",
        "return np.full_like(x, x.astype(int).sum() * 9, 'i1')",
        "return x[:0].astype(int) ** -1",
        "return x.reshape(-1, 1)[[9], []]",
        "y = x - np.inf; return np.array([y[0] ** 0.5, np.power(y[0], 0.5), y[0] ** (x[0] / 4)], like=x)",
        "y = x - np.inf; return np.stack([y ** 0.5, np.float_power(y, 0.5), y ** (x[0] / 4), y ** (x / x / 2)])",
    ],
)
def test_what_numpy_lets_pass_gives_its_answer(body):
    function = function_of("x", f"n = x.shape[0]; {body}")
    dynamic = None if ":0" in body else {"x": {0: "n"}}
    assert_same([ge.compile(ge.trace(function, X, dynamic=dynamic))(X)], outcome(function, X))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("half", ["0.5", "x.dtype.type(0.5)", "x[2]", "np.full(3, 0.5, x.dtype)"])
@pytest.mark.parametrize(
    "form", ["return x ** {}", "return np.power(x, {})", "y = x + x; y **= {}; return y"]
)
def test_a_power_of_a_half_is_a_root_where_numpys_is(form, half, dtype):
    function, x = function_of("x", form.format(half)), np.array([-np.inf, -0.0, 0.5], dtype)
    ours, (theirs,) = np.asarray(ge.compile(ge.trace(function, x))(x)), outcome(function, x)
    assert_same([ours], [theirs], ulps=1)
    assert np.signbit(ours[1]) == np.signbit(theirs[1])


def checks_in(graph):
    return sum(isinstance(node.op, table.Check) for node in graph.nodes)


@pytest.mark.parametrize(
    "expression",
    ["x[x.argmax()]", "x[i % 4]", "x[i & 3]", "x[i.clip(0, 2) + 1]", "x[[0, -4]]", "x[(i > 0).astype(int) * 3]",
     "i ** 3", "i ** i.astype('u1')", "np.asarray(np.ones(256), like=i)[i.astype('u1')]"],
)  # fmt: skip
def test_what_is_proved_safe_is_not_checked(expression):
    assert not checks_in(ge.trace(function_of("x, i", f"return {expression}"), X, np.array([0, 1])))


def test_a_gather_that_is_computed_whole_needs_no_other_check():
    i = np.array([0, 1])
    whole, part = (
        ge.compile(ge.trace(f, X, i)) for f in (lambda x, i: (x[i] * 2).sum(), lambda x, i: x[i][0])
    )
    assert [checks_in(model.plan({"x": X, "i": i}).graph) for model in (whole, part)] == [0, 1]


def test_a_check_is_saved_with_its_model(tmp_path):
    ge.compile(ge.trace(lambda i: 2**i, np.array([1]))).save(tmp_path / "model")
    with pytest.raises(ValueError, match="negative integer powers"):
        ge.load_model(tmp_path / "model")(np.array([-1]))
