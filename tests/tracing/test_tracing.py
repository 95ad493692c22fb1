"""What `trace` makes of a function: its inputs, names, constants and errors."""

import pickle
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph.reference import run_reference
from tests.tracing.numpy_oracle import agree, sample, traced

X = sample((3, 4))


def test_values_carry_their_python_names_and_earlier_ones_are_numbered():
    def function(x):
        h = x + 1
        h = h * 2
        h -= 3
        y = h / 4
        return y, -y

    graph = ge.trace(function, X)
    assert list(graph.outputs) == ["y", "output1"]
    values = run_reference(graph.computing(["h.1", "h.2", "h"]), {"x": X})
    np.testing.assert_array_equal(list(values.values()), [X + 1, (X + 1) * 2, (X + 1) * 2 - 3])
    assert graph.find("h.2").origin.line == function.__code__.co_firstlineno + 2


def test_a_reassigned_parameter_stays_an_input():
    def function(x):
        x = x + 1
        return x

    graph = ge.trace(function, X)
    assert list(graph.inputs) == ["x"]
    np.testing.assert_array_equal(*run_reference(graph, {"x": X}).values(), X + 1)


def test_arrays_are_inputs_and_everything_else_is_constant():
    graph = ge.trace(lambda x, scale, *rest, axis: (x * scale + rest[0]).sum(axis), X, 2.0, X, axis=0)
    assert list(graph.inputs) == ["x", "rest[0]"]


def test_an_array_that_is_closed_over_is_copied_as_it_is_when_read():
    weights = np.ones(4, np.float32)

    def function(x):
        first = x * weights
        weights[:] = 2
        return first + weights

    graph = ge.trace(function, X)
    weights[:] = 9
    np.testing.assert_array_equal(*run_reference(graph, {"x": X}).values(), X + 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda ids: X[ids],
        lambda ids: np.take(X, ids),
        lambda ids: X.take(ids, axis=1) + np.sort(X)[0, 0],
        lambda ids, table=X: table[1:, ids[0]],
        lambda ids: row_of_x(ids),
        (lambda table: lambda ids: np.take(table, ids, 0))(X * 2),
    ],
)
def test_a_traced_index_picks_from_an_array_that_is_closed_over(function):
    agree(function, np.array([2, 0, -1]))


def row_of_x(ids):
    return X[ids]


def test_isinstance_takes_the_branch_that_it_takes_on_values():
    def function(x):
        values = (x, x.sum(), x.shape[0], x.shape[0] / 2)
        return np.array(
            [[isinstance(v, kind) for kind in (np.ndarray, np.floating, int, float)] for v in values]
        )

    np.testing.assert_array_equal(*traced(function, X, dynamic={"x": {0: "n"}}), function(X))


@pytest.mark.parametrize("function", [lambda x: (x, (x, x > 0)), lambda x: {"y": x}])
def test_nested_results_are_refused_and_not_stacked(function):
    with pytest.raises(ge.GeError, match="one flat tuple"):
        ge.trace(function, X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_refused_since_its_star_is_a_product():
    with pytest.raises(ge.GeError, match="is a matrix"):
        ge.trace(lambda x: x * x, np.matrix(X[:, :3]))


def test_a_dynamic_size_must_fit_the_integers_that_it_meets():
    small = np.ones(3, np.uint8)
    with pytest.raises(OverflowError, match="out of bounds"):
        traced(lambda x: x + x.shape[0], small, dynamic={"x": {0: "n"}}, run_on=[small.repeat(100)])


def test_a_graph_survives_pickling():
    graph = ge.trace(lambda x: x[1:] - x[:-1], X, dynamic={"x": {0: "n"}})
    longer = sample((7, 4))
    results = run_reference(pickle.loads(pickle.dumps(graph)), {"x": longer})
    np.testing.assert_array_equal(results["output"], np.diff(longer, axis=0))


@pytest.mark.parametrize(
    ("expression", "call", "kind"),
    [
        ("np.trim_zeros(x)", "trim_zeros", NotImplementedError),
        ("np.linalg.tensorinv(x)", "tensorinv", NotImplementedError),
        ("x.tolist()", "tolist", NotImplementedError),
        ("1 if x.sum() > 0 else 0", "if", NotImplementedError),
        ("float(x.sum())", "float", NotImplementedError),
        ("f'{x.sum():.2f}'", "format", NotImplementedError),
        ("np.require(x)", "conversion to a NumPy array", NotImplementedError),
        ("np.add(x, 1, where=x > 0)", "add", NotImplementedError),
        ("x.max(where=x > 0)", "max", ValueError),
        ("np.where(x, 1)", "where", NotImplementedError),
        ("x + np.ma.masked_array(1.0)", "add", NotImplementedError),
        ("x + np.longdouble([1, 2, 3, 4])", "add", NotImplementedError),
        ("x.astype('>f4')", "astype", NotImplementedError),
        ("x.astype('f2').sum(0, out=x[0] * 1)", "sum", NotImplementedError),
        ("x.var(dtype=int)", "var", NotImplementedError),
        ("[x] * x.argmax()", "*", NotImplementedError),
        ("x.sum().mean(0)", "mean", np.exceptions.AxisError),
        ("np.add(x, 1, dtype=int)", "add", TypeError),
        ("np.linalg.norm(x[0, :0], -np.inf)", "norm", ValueError),
        ("np.clip(x, 0, 1, min=2)", "clip", ValueError),
        ("x + x.T", "add", ValueError),
        ("x @ x", "matmul", ValueError),
        ("x.reshape(5, -1)", "reshape", ValueError),
        ("x.reshape(-1, -1)", "reshape", ValueError),
        ("x[:0].max()", "max", ValueError),
        ("np.concatenate([x, x.T])", "concatenate", ValueError),
        ("np.stack([x, x[0]])", "stack", ValueError),
        ("np.split(x, 2)", "split", ValueError),
        ("np.einsum('ij,jk', x, x)", "einsum", ValueError),
        ("np.einsum('ijk', x)", "einsum", ValueError),
        ("np.einsum('ij->k', x)", "einsum", ValueError),
        ("np.pad(x, -1)", "pad", ValueError),
        ("np.pad(x, 1, 'median')", "pad", NotImplementedError),
        ("x.sum(2)", "sum", np.exceptions.AxisError),
        ("x[3]", "getitem", IndexError),
        ("x[0, 0, 0]", "getitem", IndexError),
        ("x[1.5]", "getitem", IndexError),
        ("x[:1.5]", "getitem", TypeError),
        ("x.sum('rows')", "sum", TypeError),
        ("x.reshape(1.5, 8)", "reshape", TypeError),
        ("x & x", "bitwise_and", TypeError),
    ],
)
def test_an_error_names_the_call_and_the_users_line(expression, call, kind):
    function = eval(compile(f"(\n\nlambda x: {expression})", "user.py", "eval"))
    with pytest.raises(kind) as caught:
        ge.trace(function, X)
    assert isinstance(caught.value, ge.GeError)
    assert str(caught.value).startswith(f"{call} (user.py, line 3): ")


def test_an_index_out_of_range_raises_when_the_graph_runs():
    graph = ge.trace(lambda x, i: x[i, i], X, np.array([0]))
    with pytest.raises(IndexError, match="index 3 is out of bounds for an axis of size 3"):
        run_reference(graph, {"x": X, "i": np.array([3])})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / len(x), "the size batch is dynamic"),
        (lambda x: np.stack([x[0]] * x.shape[0]), "cannot be repeated"),
        (lambda x: x * 2 ** -x.shape[0], "compute with floats"),
        (lambda x: x / (1 << x.shape[0]), "compute with floats"),
    ],
)
def test_a_dynamic_size_is_refused_where_only_python_could_use_it(function, message):
    with pytest.raises(ge.GeError, match=message):
        ge.trace(function, X, dynamic={"x": {0: "batch"}})


def test_a_function_may_catch_numpys_errors_but_not_a_refusal():
    def or_zeros(attempt):
        def function(x):
            try:
                return attempt(x)
            except Exception:
                return np.zeros_like(x)

        return function

    agree(or_zeros(lambda x: x + x.T), X)
    with pytest.raises(ge.GeError, match=r"tensorinv .*cannot be traced"):
        ge.trace(or_zeros(np.linalg.tensorinv), X)


def test_jit_tells_a_numpy_scalar_from_an_array_without_axes():
    def function(x, angle):
        return x * (1j * angle)

    model = ge.jit(function)
    for angle in [np.float64(2), np.array(2.0)] * 2:
        np.testing.assert_array_equal(model(X, angle), function(X, angle), strict=True)


def test_axes_with_one_label_must_be_equal():
    graph = ge.trace(lambda x, y: x + y, X, X, dynamic={"x": {0: "n"}, "y": {0: "n"}})
    with pytest.raises(ge.GeError, match=r"input 'y' has the wrong shape: expected \(n, 4\) with n = 3"):
        run_reference(graph, {"x": X, "y": X[:2]})


def test_a_traced_value_is_of_no_use_after_its_trace():
    kept = deque()  # where nobody looks
    ge.trace(lambda x: kept.append(x) or x, X)
    with pytest.raises(ge.GeError, match="has ended"):
        kept[0] + 1
    with pytest.raises(ge.GeError, match="another trace"):
        ge.trace(lambda x: x + kept[0], X)


@pytest.mark.parametrize(
    "statement",
    [
        "state.total = state.total + x",
        "state.log.append({'h': x * 2})",
        "global last; last = x + 1",
        "keep(x - 1)",
    ],
)
def test_a_function_that_stores_a_traced_value_is_refused_and_has_stored_nothing(statement):
    state = SimpleNamespace(total=0, log=[1])
    namespace = {"state": state}
    source = f"def f(x):\n    {statement}\n    return x\ndef keep(h): state.other = h"
    exec(compile(source, "user.py", "exec"), namespace)
    with pytest.raises(ge.GeError, match=r"user.py, line 2.*return it instead, or use ge.jit"):
        ge.trace(namespace["f"], X)
    assert (vars(state), "last" in namespace) == ({"total": 0, "log": [1]}, False)
