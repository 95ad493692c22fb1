"""Kernels read views where they lie."""

from itertools import permutations

import numpy as np
import pytest
from ml_dtypes import float8_e5m2
from numpy.lib.stride_tricks import sliding_window_view

import geruntime as ge
from geruntime.runtime import compiled
from tests.plans import integers

W = integers(6, 20)
FILTERS = integers(16, 5, 2, 2)
# Each takes an array of shape (4, 5, 6).
FUNCTIONS = {
    "itself": lambda x: x,
    "map": lambda x: x * 2 + x[::-1],
    "reductions": lambda x: (x.sum(0), x.max(2), x.sum(), (x - x.min(1, keepdims=True)).T),
    "reshapes": lambda x: (
        x.reshape(-1),
        x.reshape(20, 6) + 1,
        x.reshape(3, 40)[1],
        x.reshape(2, 2, 30).sum(1),
    ),
    "products": lambda x: (x @ W, x.reshape(20, 6) @ W, x @ x.swapaxes(1, 2)),
    "gather and scan": lambda x: (x[:, [3, 0, -1]], np.cumsum(x, 1), np.concatenate([x, x[:1]])),
    "convolution": lambda x: ge.ops.conv(x.reshape(4, 5, 2, 3), FILTERS),
    "reference engine": lambda x: np.prod(x, 0, np.complex64),
}


def random_view(rng, shape, dtype=np.float32):
    """A view with its axes in any order, each of them stepped, reversed or broadcast."""
    steps = rng.choice([1, 1, -1, 2, -3, 7, 0], len(shape))
    order = rng.permutation(len(shape))
    lengths = np.array([max(n * abs(step), 1) for n, step in zip(shape, steps, strict=True)])
    base = rng.integers(-4, 5, lengths[order]).astype(dtype).transpose(np.argsort(order))
    return np.broadcast_to(base[tuple(slice(None, None, step or 1) for step in steps)], shape)


def assert_same(got, expected):
    for own, wanted in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, expected)), strict=True):
        np.testing.assert_array_equal(own, wanted)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_view_gives_numpys_result(name, monkeypatch):
    monkeypatch.setattr(compiled, "MAX_PATTERNS", 2)  # so that widened patterns run too
    function, rng = FUNCTIONS[name], np.random.default_rng(len(name))
    model = ge.compile(ge.trace(function, integers(4, 5, 6)))
    for _ in range(12):
        x = random_view(rng, (4, 5, 6))
        for given in (x, x, ge.tensor(x)):  # the second takes the shortcut
            assert_same(model(given), function(np.ascontiguousarray(x)))
        assert x.flags.c_contiguous or model.plan({"x": x}).program.inputs[0].strides


def test_dynamic_sizes_and_other_dtypes():
    rng = np.random.default_rng(0)
    for dtype in (np.int8, np.complex128):
        example = np.ones((3, 3), dtype)
        dynamic = {name: {0: "m", 1: "n"} for name in "xy"}
        model = ge.compile(ge.trace(lambda x, y: x * y + x, example, example, dynamic=dynamic))
        for shape in [(1, 1), (0, 3), (1, 40), (40, 1), *rng.integers(1, 70, (20, 2))]:
            x, y = (random_view(rng, tuple(shape), dtype) for _ in range(2))
            np.testing.assert_array_equal(model(x, y), x * y + x)


HUGE = np.broadcast_to(np.arange(100_000.0), (100_000, 100_000))
SIGNAL = np.arange(100_000.0) % 7


@pytest.mark.parametrize(
    ("function", "view"),
    [
        (lambda b: b[7] + 1, HUGE),
        (lambda b: b[:, -1] * b[0], HUGE[::-1, ::-1].T),
        (lambda w: w.mean(1), sliding_window_view(SIGNAL, 500)),
        (lambda x: x + 1, np.arange(512.0).reshape([2] * 9).T),
    ],
    ids=["broadcast", "reversed", "windows", "nine axes"],
)
@pytest.mark.parametrize("wrap", [np.asarray, ge.tensor])
def test_a_view_is_never_made_dense(function, view, wrap):
    model = ge.compile(ge.trace(function, view))
    ge.empty_cache()
    before = ge.memory_stats()
    np.testing.assert_allclose(model(wrap(view)), function(view), rtol=1e-13)
    after = ge.memory_stats()
    assert after.cached_bytes - before.cached_bytes < 4 << 20
    plan = model.plan({next(iter(model.inputs)): view})
    assert (len(plan.kernels), plan.memory.arena_bytes, plan.notes) == (1, 0, [])


def test_a_view_that_has_to_be_converted_is_not_made_dense_either():
    model = ge.compile(ge.trace(lambda b: b[7] + b[:, 3], HUGE))
    row = np.arange(200_000)
    fields = np.zeros(100_000, "i1,f8")
    fields["f1"] = row[::2]
    unaligned = np.frombuffer(b"." + row.astype("f8").tobytes(), "f8", offset=1)
    views = [
        np.broadcast_to(x, HUGE.shape) for x in (row.astype("i4")[::-2], row.astype(">f8")[::2], fields["f1"])
    ]
    views += [sliding_window_view(x[1:], 100_000)[::-1] for x in (unaligned, row.astype("f4"))]
    views += [ge.tensor(views[0]), sliding_window_view((row[1:] % 7).astype("u1"), 100_000).view(float8_e5m2)]
    for view in views:
        b = np.asarray(view)
        np.testing.assert_array_equal(model(view), b[7].astype("f8") + b[:, 3].astype("f8"))


def test_changing_strides_compile_a_bounded_number_of_times(monkeypatch):
    lowered, lower = [], compiled.lower
    monkeypatch.setattr(compiled, "lower", lambda *arguments: lowered.append(0) or lower(*arguments))
    model, base = ge.compile(ge.trace(lambda x: -x, integers(3, 3, 3))), integers(30, 30, 30)
    for order in permutations(range(3)):
        for step in (-9, -2, -1, 1, 2, 3, 4, 5, 9):
            x = base[::step, ::step, ::step][:3, :3, :3].transpose(order)
            np.testing.assert_array_equal(model(x), -x)
    assert len(lowered) <= compiled.MAX_PATTERNS + 1 + 3


def test_the_shortcut_takes_only_the_strides_of_its_plan():
    base = integers(8, 8)
    model = ge.compile(ge.trace(lambda x, scale: x * scale, base[:4, :4], np.float32(1)))
    call = model.plan({"x": base[::-2, 1::2], "scale": 1.0}).executor.call
    for scale in (2.5, np.float32(3), np.array(4, np.float32)):
        np.testing.assert_array_equal(call((base[-2::-2, ::2], scale))[0], base[-2::-2, ::2] * scale)
    for x in (base[:4, :4], base[::2, ::2], base[:4, :4].copy()):
        assert call((x, 2.0)) is None
    for scale in (np.float64(2), 2, [2.0], None):
        assert call((base[::-2, ::2], scale)) is None


def test_a_plan_says_when_a_reader_needs_a_dense_copy():
    x = integers(6, 4).T
    model = ge.compile(ge.trace(lambda x: x.reshape(-1)[5:] + 1, x.copy()))
    np.testing.assert_array_equal(model(x), x.reshape(-1)[5:] + 1)
    assert "x is strided" in model.plan({"x": x}).notes[0]
