"""Sizes that keep changing run on patched task lists, and give the very bits that exact plans give."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import FLOAT32, INT64
from geruntime.graph import dims
from geruntime.graph.builder import Builder
from geruntime.runtime import compiled
from geruntime.runtime.introspection import last_plan_of
from geruntime.runtime.kernels import Kernels
from tests.plans import normal, softmax

WEIGHTS = normal(24, 40)
ROWS = normal(70_000, 24)


def mixed(x, y):
    """Every kind of size: extents, offsets, a copy's bytes, and some that shrink as others grow."""
    joined = np.concatenate([x, y[::-1]])
    return (
        softmax(joined @ WEIGHTS),
        joined.sum(0),
        np.cumsum(x[y.shape[0] :], 0),
        x[x.shape[0] // 4 * 4 :].T * 2,
        y,
    )


def traced(function, *arrays):
    names = function.__code__.co_varnames[: len(arrays)]
    return ge.trace(function, *arrays, dynamic={name: {0: f"{name}_rows"} for name in names})


@pytest.fixture
def schedules(monkeypatch):
    """The sizes of each plan or bucket that Python has made."""
    made, schedule = [], Kernels.schedule
    monkeypatch.setattr(Kernels, "schedule", lambda *given: made.append(given[2]) or schedule(*given))
    return made


def exactly(graph, *arrays, **options):
    """Return the results of a model that has seen no other sizes."""
    model = ge.compile(graph, **options)
    results = model(*arrays)
    assert isinstance(model._last_plan, compiled.Plan)
    return results


def assert_same_bits(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        assert (a.shape, a.tobytes()) == (b.shape, b.tobytes())


@pytest.mark.parametrize("streams", [None, 2])
def test_every_length_across_the_edges_of_buckets_gives_an_exact_plans_bits(streams, set_threads, schedules):
    set_threads(2)
    graph = traced(mixed, ROWS[:9], ROWS[:3])
    model, exact = (ge.compile(graph, streams=streams) for _ in range(2))
    random = np.random.default_rng(0)
    pairs = [(n, 3) for n in range(150)] + [(n, n // 2) for n in range(150, -1, -7)]
    pairs += [tuple(pair) for pair in (2 ** random.uniform(0, 13, (30, 2))).astype(int)]
    for number, (n, m) in enumerate(pairs):
        x, y = ROWS[:n], ROWS[7 : 7 + m]
        exact.plan({"x": x, "y": y})
        got = model(x, y) if number % 3 else list(model.run({"y": y, "x": x}).values())
        assert_same_bits(got, exact(x, y))
        for result, wanted in zip(got, mixed(x.astype(np.float64), y), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-3)
        if number == 149:
            assert len(schedules) - 150 < 20


def test_a_long_sum_keeps_its_order_whatever_ran_before(set_threads):
    set_threads(2)
    values = ROWS.ravel()
    graph = traced(lambda x: (x.sum(), x - x.mean()), values[:9])
    model, cases = ge.compile(graph), set()
    for length in (20_000, 30_000, 50_001, 90_000, 170_003, 200_000, 333_333, 199_999, 70_001, 1_000):
        assert_same_bits(model(values[:length]), exactly(graph, values[:length]))
        if isinstance(model._last_plan, compiled.PatchedPlan):
            cases |= {task.tiling.layout.schedule.case for task in model._last_plan.patcher.latest.tasks}
    assert {"rows", "split_rows"} <= cases


def test_views_tensors_and_out_are_patched_too(schedules):
    model = ge.compile(traced(lambda x: np.exp(x[1:] - x[:-1]), ROWS[:9]))
    for n in range(40, 70):
        x, out = ROWS[: 3 * n : 3], np.empty((n - 1, 24), np.float32)
        for result in (model(x), model(x[::-1].copy()[::-1]), model(ge.tensor(x.copy())), model(x, out=out)):
            np.testing.assert_allclose(np.asarray(result), np.exp(x[1:] - x[:-1]), rtol=1e-6)
    assert len(schedules) <= 6


def test_a_loop_is_a_nest_or_kernels_by_its_own_size():
    b, n = Builder(), dims.symbol("n")
    x = b.input("x", FLOAT32, (n,))
    with b.body() as body:
        turn, value = b.parameter(INT64, ()), b.parameter(FLOAT32, (n,))
        following = b.apply("add", turn, b.scalar(1, INT64))
        new, go_on = b.apply("add", value, x), b.apply("less", following, b.scalar(3, INT64))
    go = b.apply("less", b.scalar(0, INT64), b.scalar(n, INT64))
    _, total = b.loop(go, body, go_on, {turn: (b.scalar(0, INT64), following), value: (x, new)})
    model = ge.compile(b.finish({"total": total}), disable="pointwise_loops")
    for length in (30_000, 30_001, 32_768, 32_769, 40_000, 32_767, 32_770):
        given = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(model(given), 4 * given)
        is_nest = any(
            type(x).__name__ == "NestInstruction" for x in model._last_plan.task_def.program.instructions
        )
        assert is_nest == (length <= 32_768)


def test_sizes_that_the_graph_cannot_take_are_refused_inside_a_bucket():
    graph = ge.trace(
        lambda x, y: x.reshape(-1, 2)[:, 0] + y, normal(8), normal(4), dynamic={"x": {0: "n"}, "y": {0: "m"}}
    )
    model = ge.compile(graph)
    for m in (20, 21, 22):
        model(normal(2 * m), normal(m))
    for x, y in [(normal(45), normal(22)), (normal(44), normal(23)), (normal(44, 1), normal(22))]:
        with pytest.raises(ge.GeError):
            model(x, y)
    np.testing.assert_array_equal(model(normal(44), normal(1)), normal(44)[::2] + normal(1))


def test_sizes_that_keep_coming_get_a_plan_and_the_views_show_the_latest():
    model = ge.compile(traced(lambda x: x + x, ROWS[:9]))
    for n in (20, 21, 22):
        model(ROWS[:n])
    assert last_plan_of(model).kernels[0].tiling.extents == (22 * 24,)
    model(ROWS[:23])
    assert isinstance(model._last_plan, compiled.PatchedPlan)
    for _ in range(10):
        model(ROWS[:23])
    assert model._last_plan is model.plan({"x": ROWS[:23]})


def test_threads_share_a_bucket():
    model = ge.compile(traced(lambda x: x @ WEIGHTS, ROWS[:9]))
    lengths = np.random.default_rng(0).integers(2, 300, 200)
    with ThreadPoolExecutor(4) as pool:
        for n, result in zip(lengths, pool.map(lambda n: model(ROWS[:n]), lengths), strict=True):
            np.testing.assert_allclose(result, ROWS[:n] @ WEIGHTS, atol=1e-4)


def test_two_thousand_lengths_leave_a_few_plans(schedules):
    model = ge.compile(traced(lambda x: np.concatenate([x, x[-1:] * 2]), ROWS[:9]))
    tracemalloc.start()
    for n in range(2, 2002):
        model(ROWS[:n])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(schedules) <= 12
    assert held < 1 << 20


@pytest.mark.parametrize("options", [{}, {"weights": "int4"}, {"compute": "int8"}], ids=str)
def test_a_products_bits_do_not_depend_on_its_tiles(options, set_threads):
    set_threads(2)
    rows, weights, given = normal(230, 832), normal(832, 272), normal(832, 48)
    graph = ge.trace(lambda x, w: (x @ weights, x @ w), rows[:9], given, dynamic={"x": {0: "n"}})
    model, exact = (ge.compile(graph, **options) for _ in range(2))
    for n in [*range(1, 40), *range(40, 230, 9), *range(39, 0, -3)]:
        exact.plan({"x": rows[:n], "w": given})
        assert_same_bits(model(rows[:n], given), exact(rows[:n], given))
