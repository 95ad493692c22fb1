"""When a `jit` function is traced, what it says of that, what it refuses when strict, and what it keeps."""

import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from IPython.lib.pretty import pretty

import geruntime as ge
from geruntime.capture import routing
from geruntime.capture.jit import last_call_of
from geruntime.capture.pending import SMALL_ARRAY

X = np.arange(6.0)
lenient = partial(ge.jit, strict=False)


@pytest.fixture
def recordings(monkeypatch):
    """A list that grows by one with each recording."""
    made, record = [], routing.record
    monkeypatch.setattr(routing, "record", lambda *given: made.append(1) or record(*given))
    return made


def python_functions_called(call):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


class Layer:
    def __init__(self):
        self.w, self.gain, self.state = np.ones(6), 2.0, {"bias": np.ones(6), "steps": 0}

    def forward(self, x, shift=0.5):
        return (x * self.w + self.state["bias"]) * self.gain**2 + shift


def test_other_arrays_floats_instances_and_unread_state_need_no_trace_and_no_python(recordings):
    class Compiled(Layer):
        forward = ge.jit(Layer.forward)

    for number in range(1, 5):
        layer = Compiled()
        layer.w, layer.gain, layer.state["steps"] = X * number, 1 / number, number
        np.testing.assert_allclose(layer.forward(X, number / 3), Layer.forward(layer, X, number / 3))
    assert len(recordings) == 1
    assert "forward" not in python_functions_called(lambda: layer.forward(X, 0.25))
    assert list(Compiled.forward.inputs)[:2] == ["x", "shift"]
    assert "self.state['bias']" in Compiled.forward.inputs


def test_a_new_shape_dtype_or_constant_needs_a_trace_once_and_a_dynamic_size_none(recordings):
    scale = ge.jit(lambda x, factor: x * factor / np.sqrt(len(x)), dynamic={"x": {0: "n"}})
    table = X.reshape(3, 2)
    kinds = [(table, 2), (table, 3), (table, 2.0), (table.astype(int), 2), (X.reshape(2, 3), 2)]
    for x, factor in [*kinds, *((x[1:], factor) for x, factor in kinds)]:
        np.testing.assert_allclose(scale(x, factor), scale.__wrapped__(x, factor), strict=True)
    assert len(recordings) == len(kinds)


def test_a_function_says_why_it_was_traced_again():
    layer, forward = Layer(), ge.jit(Layer.forward)
    assert repr(forward) == "<jit function forward on cpu: not called yet>"
    forward(layer, X)
    line = forward.__wrapped__.__code__.co_firstlineno + 1
    assert repr(forward) == f"<jit function forward on cpu: compiled line {line} of Layer.forward>"
    layer.state["bias"] = np.ones(1, np.float32)
    forward(layer, X)
    for shown in (repr(forward), pretty(forward), forward._repr_html_().replace("&#x27;", "'")):
        assert "again, since self.state['bias'] was float64[6], and is float32[1]" in shown


def chatty(x):
    h = np.tanh(x) * 2 + 1
    order = np.trim_zeros(h[1:4])
    return np.tanh(h) * 2 + order[0]


def test_a_function_says_what_ran_as_python_and_compiles_the_rest_if_that_pays(recordings):
    model, first = lenient(chatty), chatty.__code__.co_firstlineno
    for _ in range(3):
        np.testing.assert_allclose(model(X), chatty(X))
    for shown in (repr(model), pretty(model), model._repr_html_()):
        assert f"an as Python: line {first + 2}: trim_zeros: this call cannot be traced" in shown
    assert python_functions_called(partial(model, X)).count("chatty") == 1
    large = np.linspace(0, 1, 32 * SMALL_ARRAY)
    for _ in range(3):
        np.testing.assert_allclose(model(large), chatty(large))
    assert (
        f"compiled lines {first + 1}-{first + 3} of chatty; in Python at line {first + 2}: trim_zeros"
        in repr(model)
    )
    assert last_call_of(model).plan.kernels
    for _ in range(2):
        np.testing.assert_allclose(model(large[:SMALL_ARRAY]), chatty(large[:SMALL_ARRAY]))
    assert "compiling the rest does not pay" in repr(model)
    assert len(recordings) == 3


STATE = {"calls": 0}


@pytest.mark.parametrize(
    "statement",
    [
        "print(x)", "x = x if x.sum() > 0 else -x", "STATE['calls'] += 1", "STATE.clear()", "x = x + np.random.rand()",
        "global total; total = x + 1", "x = np.trim_zeros(x)", "x = x + np.ma.masked_less(1.0, 0)", "x.shape = (2, 3)",
    ],
)  # fmt: skip
def test_strict_names_the_line_and_a_way_out_and_has_done_nothing(statement, capsys):
    namespace, x = {"np": np, "STATE": STATE}, X.copy()
    exec(compile(f"def f(x):\n    x += 1\n    {statement}\n    return x", "user.py", "exec"), namespace)
    with pytest.raises(ge.GeError, match=r"user.py, line 3.*leave out strict=True"):
        ge.jit(namespace["f"], strict=True)(x)
    assert (x.tolist(), STATE, "total" in namespace, capsys.readouterr().out) == (
        X.tolist(),
        {"calls": 0},
        False,
        "",
    )


@pytest.mark.parametrize("dynamic", [{"x": [0]}, {"y": {0: "n"}}, {"x": {3: "n"}}, "x"])
def test_a_bad_dynamic_is_an_error_even_where_python_could_go_on(dynamic):
    with pytest.raises(ge.GeError, match="dynamic="):
        lenient(lambda x: x + 1, dynamic=dynamic)(X)


def test_a_nested_function_keeps_its_precision():
    x = np.float32([1000.3])
    inner = ge.jit(lambda x: x + x, precision="float16")
    assert lenient(lambda x: inner(x) * 1)(x) == inner(x) == 2001
    for refusing in (ge.jit(lambda x: inner(x)), partial(ge.trace, lambda x: inner(x))):
        with pytest.raises(ge.GeError, match=r"options of its own|precision="):
            refusing(x)


def test_precision_holds_around_a_line_in_python():
    def function(x):
        y = x + x
        return y * 1 if y.sum() > 0 else None

    model = lenient(function, precision="float16")
    assert [model(np.float32([1000.3])) for _ in range(3)] == [2001] * 3
    with pytest.raises(ge.GeError, match="To keep precision="):
        lenient(eval("lambda x: x + x if x.sum() > 0 else x"), precision="float16")(X)


def test_a_float_beside_float32_arrays_is_fed_as_a_float32_or_in_both_widths():
    model, x = ge.jit(lambda x, a, b: (x * a + b, x.astype(float) * b)), X.astype(np.float32)
    for a, b in [(0.1, 1 / 3), (1e-50, 1 + 1e-12)]:
        for ours, theirs in zip(model(x, a, b), model.__wrapped__(x, a, b), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    assert [model.inputs[name].dtype for name in ("a", "b", "float64(b)")] == [
        "float32",
        "float32",
        "float64",
    ]


def test_out_receives_the_result_whether_or_not_it_is_compiled():
    for function in (lambda x: (x + 1)[::-1], lambda x: np.sort(-x)):
        model, out = lenient(function), np.zeros(6)
        for x in (X, X * 2):
            assert model(x, out=out) is out
            np.testing.assert_array_equal(out, function(x))
        with pytest.raises(ge.GeError, match="out="):
            model(X, out=np.zeros(5))


def test_run_writes_into_an_argument_and_plan_and_profile_do_not():
    def step(z):
        z += 1

    model, z = ge.jit(step), np.zeros(4)
    assert model.plan({"z": z}).kernels
    model.profile({"z": z})
    assert model.run({"z": z}) == {}
    assert z.tolist() == [1] * 4


def test_a_small_write_costs_the_slice():
    def poke(z):
        z[0] = 2

    z = np.zeros(16 << 20)
    ge.jit(poke)(z[:8])
    ge.empty_cache()
    before = ge.memory_stats()
    tracemalloc.start()
    ge.jit(poke)(z[8:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    after = ge.memory_stats()
    assert peak + after.live_bytes + after.cached_bytes - before.live_bytes < 1 << 20
    assert z[:10].tolist() == [2, *[0] * 7, 2, 0]


@pytest.mark.parametrize("strict", [False, True])
def test_past_its_limit_a_function_keeps_a_bounded_number_of_traces(monkeypatch, recordings, strict):
    monkeypatch.setattr(routing, "MAX_ROUTES", 4)
    shifted = ge.jit(lambda x, step: x + step, strict=strict)
    for step in range(12):
        np.testing.assert_array_equal(shifted(X, step), X + step)
        assert len(shifted._routes) <= 4
    assert len(recordings) == (12 if strict else 4)


def test_a_call_that_raises_does_not_keep_the_next_from_being_compiled():
    def scale(x, divisor):
        x *= 1 / divisor

    model = lenient(scale)
    for x, divisor, error in [
        (X.copy(), 0.0, ZeroDivisionError),
        (np.frombuffer(X.tobytes()), 2.0, ValueError),
    ]:
        with pytest.raises(error):
            model(x, divisor)
    model(X.copy(), 2.0)
    assert last_call_of(model).compiled


def test_a_function_whose_state_keeps_changing_soon_runs_as_it_was_written(recordings):
    calls = [0]

    @lenient
    def count(x):
        calls[0] += 1
        return x * calls[0]

    assert [count(X)[1] for _ in range(20)] == list(range(1, 21))
    assert len(recordings) == 2


@pytest.mark.parametrize("size", [6, 8 * SMALL_ARRAY])
@pytest.mark.parametrize("remembers", [False, True])
def test_a_deleted_instance_and_its_arrays_are_freed_at_once(size, remembers):
    class Scale:
        @lenient
        def apply(self, x):
            y = x * self.w
            if remembers:
                self.last = y
            return y

    instance, x = Scale(), np.ones(size)
    instance.w = np.ones(size)
    gc.disable()
    try:
        results = [instance.apply(x) for _ in range(2)]
        references = list(map(weakref.ref, (instance, instance.w, x, *results)))
        del instance, x, results
        assert [reference() for reference in references] == [None] * 5
    finally:
        gc.enable()


def test_threads_trace_and_call_one_function_at_once():
    model = lenient(lambda x, k: np.sort(x * k) if k % 2 else x * k)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: model(X, k % 6), range(60)))
    np.testing.assert_array_equal(results, [X * (k % 6) for k in range(60)])
