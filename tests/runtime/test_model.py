import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import geruntime as ge
from tests.plans import normal, softmax


def dense(x, w):
    h = x @ w
    h = np.tanh(h)
    y = softmax(h)
    return y


@pytest.fixture
def model():
    return ge.compile(ge.trace(dense, normal(2, 8), normal(8, 5), dynamic={"x": {0: "batch"}}))


X, W = normal(3, 8), normal(8, 5)


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        (
            {"x": normal(3, 9), "w": W},
            ValueError,
            r"input 'x' has the wrong shape: expected \(batch, 8\), got \(3, 9\)",
        ),
        ({"x": normal(8), "w": W}, ValueError, r"input 'x'.*expected \(batch, 8\), got \(8,\)"),
        (
            {"x": X, "w": W.astype(float)},
            TypeError,
            "input 'w' has the wrong dtype: expected float32, got float64",
        ),
        ({"x": X}, TypeError, r"input 'w' is missing: expected float32 of shape \(8, 5\), got nothing"),
        ({"x": X, "w": W, "b": W}, ValueError, "no input named 'b'"),
        ({"x": X.astype(object), "w": W}, TypeError, "input 'x' is not an array of numbers"),
        ({"x": np.ma.masked_less(X, 0), "w": W}, TypeError, "input 'x' is a masked array"),
    ],
)
def test_a_bad_input_is_named_and_the_model_still_works(model, feeds, kind, message):
    expected = model(X, W)
    for call in (lambda: model.run(feeds), lambda: model(**feeds), lambda: model.plan(feeds)):
        with pytest.raises(ge.GeError, match=message) as raised:
            call()
        assert isinstance(raised.value, kind)
    np.testing.assert_array_equal(model(X, W), expected)


def test_axes_with_one_label_must_agree_and_derived_sizes_are_checked():
    add = ge.jit(lambda a, b: (a + b).reshape(-1, 2), dynamic={"a": {0: "n"}, "b": {0: "n"}})
    with pytest.raises(ge.GeError, match=r"input 'b'.*expected \(n,\) with n = 4, as in 'a', got \(6,\)"):
        add(normal(4), normal(6))
    with pytest.raises(
        ge.GeError, match=r"input 'a' of shape \(5,\).*cannot reshape an array of shape \(5,\)"
    ):
        add(normal(5), normal(5))


def test_axes_with_different_labels_broadcast_when_the_sizes_allow():
    add = ge.jit(lambda a, b: a + b, dynamic={"a": {0: "m"}, "b": {0: "n"}})
    for m, n in [(19, 19), (1, 19), (19, 1)]:
        np.testing.assert_array_equal(add(normal(m), normal(n)), normal(m) + normal(n))
    with pytest.raises(ge.GeError, match=r"shapes \(2,\) and \(3,\) do not broadcast"):
        add(normal(2), normal(3))


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def test_calls_that_take_turns_among_shapes_and_dtypes_each_get_their_own_plan():
    model = ge.jit(lambda x: x + x)
    kinds = [
        X,
        X.view(np.int32),
        X.reshape(8, 3),
        X.reshape(3, 8, 1),
        X[:2],
        X[::-1],
        X[0, 0, ...],
    ]
    for x in [*kinds, *kinds, *(X[0, :length] for length in range(8)), *kinds]:
        np.testing.assert_array_equal(model(x), x + x, strict=True)
        assert model._last_plan is model.plan({"x": x})


def test_a_call_like_an_earlier_one_follows_the_number_of_threads(set_threads):
    model, plans = ge.jit(lambda x: x + x), set()
    for threads in (1, 2, 1):
        set_threads(threads)
        model(X)
        plans.add(model._last_plan)
    assert len(plans) == 2


def test_numpy_in_numpy_out_and_tensors_in_tensors_out(model):
    assert type(model(X, W)) is np.ndarray
    assert type(model(ge.tensor(X), W)) is ge.Tensor
    total = ge.jit(lambda x: x.sum())
    assert [type(total(X)) for _ in range(2)] == [np.float32] * 2


def test_a_second_call_leaves_the_first_result_and_allocates_only_its_own(model):
    first = model(X, W)
    kept, before = first.copy(), ge.memory_stats().allocations
    second = model(-X, W)
    assert ge.memory_stats().allocations == before + 1
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_allclose(second, dense(-X, W), rtol=1e-5)


def test_a_jit_function_inside_another_joins_its_graph():
    inner = ge.jit(softmax)
    inner(X)
    outer = ge.jit(lambda x: inner(x * 2) + 1)
    np.testing.assert_allclose(outer(X), softmax(X * 2) + 1, rtol=1e-6)
    assert len(outer.plan({"x": X}).tasks) == 1


def test_an_output_may_be_an_input_a_constant_or_another_output():
    def function(x):
        y = x + 1
        return x, x.reshape(-1), W, y, y, y.reshape(-1), x[1:]

    results = ge.compile(ge.trace(function, X))(X)
    for position, (got, wanted) in enumerate(zip(results, function(X), strict=True)):
        np.testing.assert_array_equal(got, wanted, strict=True)
        assert not any(np.shares_memory(got, other) for other in (X, W, *results[:position]))


class TestOut:
    def test_is_written_in_place_even_at_an_offset(self, model):
        memory = np.zeros((5, 5), np.float32)
        out = memory[1:4]
        model(X, W)
        before = ge.memory_stats().allocations
        assert model(X, W, out=out) is out
        assert ge.memory_stats().allocations == before
        np.testing.assert_array_equal(memory, np.pad(model(X, W), [(1, 1), (0, 0)]))

    def test_may_be_strided(self, model):
        np.testing.assert_array_equal(model(X, W, out=np.zeros((5, 3), np.float32).T), model(X, W))

    def test_may_be_the_input(self):
        x = normal(80000, 5, 5)
        expected = x.swapaxes(1, 2).copy()
        ge.jit(lambda x: x.swapaxes(1, 2))(x, out=x)
        np.testing.assert_array_equal(x, expected)

    @pytest.mark.parametrize(
        ("out", "message"),
        [
            (np.zeros((3, 4), np.float32), r"expected \(3, 5\), got \(3, 4\)"),
            (np.zeros((3, 5)), "expected float32 on cpu, got float64"),
            (read_only(np.zeros((3, 5), np.float32)), "read-only"),
            ((X, X), "must hold 1 arrays"),
        ],
    )
    def test_is_checked(self, model, out, message):
        with pytest.raises(ge.GeError, match=message):
            model(X, W, out=out)


def test_fetching_from_inside_a_kernel_leaves_the_outputs_bit_identical(model):
    feeds = {"x": X, "w": W}
    results = model.run(feeds, fetch=["h.1", "h", "x", "y"])
    assert list(results) == ["y", "h.1", "h", "x"]
    assert results["y"].tobytes() == model.run(feeds)["y"].tobytes()
    np.testing.assert_allclose(results["h.1"], X @ W, rtol=1e-5)
    np.testing.assert_allclose(results["h"], np.tanh(X @ W), rtol=1e-5)
    with pytest.raises(ge.GeError, match="no value or node named 'z'"):
        model.run(feeds, fetch="z")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("bad", [8, -9, 2**40])
def test_an_index_out_of_range_raises(axis, bad):
    table = normal(8, 8)
    pick = ge.jit(lambda table, at: np.take(table, at, axis) + 1)
    with pytest.raises(
        IndexError, match=rf"take \(.*line \d+\): index {bad} is out of bounds for an axis of size 8"
    ):
        pick(table, np.array([0, 1, 2, 3, 4, bad]))
    at = np.array([0, -8, 7, -1, 3, 3])
    np.testing.assert_array_equal(pick(table, at), np.take(table, at, axis) + 1)


def test_integer_traps_give_numpy_s_values():
    a, b = np.array([7, -(2**31)], np.int32), np.array([0, -1], np.int32)
    assert [x.tolist() for x in ge.jit(lambda a, b: (a // b, a % b))(a, b)] == [[0, -(2**31)], [0, 0]]


def test_eight_threads_on_one_model(model):
    inputs = [normal(rows, 8) for rows in (1, 7, 4000, 9000)] * 25
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: model(x, W), inputs))
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result, model(x, W))


def test_a_forked_child_runs_and_exits():
    script = """
import os, sys, numpy as np, geruntime as ge
ge.set_num_threads(2)
model, x = ge.jit(lambda x: np.tanh(x @ x), strict=True), np.eye(300, dtype=np.float32)
expected = model(x)
if os.fork() == 0:
    sys.exit(not np.array_equal(model(x), expected))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_jit_follows_the_layout_of_each_call_s_argument():
    def function(x):
        y = x * 2
        y.reshape(-1)[0] = 0  # reaches y only if y is row-major
        return y

    model, x = ge.jit(function), np.ones((3, 4), np.float32)
    for argument in (x, np.asfortranarray(x), x):
        np.testing.assert_array_equal(model(argument), function(argument))


def test_every_model_has_a_signature():
    def function(x, scale=2):
        return x * scale

    assert inspect.signature(ge.jit(function)) == inspect.signature(function)
    compiled = ge.compile(ge.trace(function, np.ones(2)))
    assert inspect.signature(compiled).bind(1, w=2, out=3).arguments["out"] == 3
