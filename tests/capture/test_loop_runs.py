"""Which loops are compiled, how often, and what Stop leaves of one."""

import gc
import importlib
import itertools
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
from geruntime.capture import routing
from geruntime.capture.jit import last_call_of
from geruntime.capture.loops import hooks, runs, sites, staging
from geruntime.devices.cpu import compiler_run
from tests.capture.observing import World


def noting(monkeypatch, owner, name):
    """Return a list that grows with each call of a function."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(1) or original(*given, **named))
    return calls


@pytest.fixture
def stagings(monkeypatch):
    return noting(monkeypatch, staging, "stage")


@pytest.fixture
def clock(monkeypatch):
    """Makes each stretch of trips in Python take `clock[0]` seconds."""
    step, now = [1.0], [0.0]

    def perf_counter():
        now[0] += step[0]
        return now[0]

    monkeypatch.setattr(sites, "perf_counter", perf_counter)
    return step


def smooth(x, passes, weight):
    total = 0
    for _ in range(passes):
        for i in range(1, len(x)):
            x[i] = weight * x[i] + (1 - weight) * x[i - 1]
            total += x[i]
    return total


def test_other_sizes_bounds_and_floats_need_neither_a_graph_nor_a_compiler(monkeypatch, stagings, clock):
    compiled, clock[0] = ge.jit(smooth, strict=False), 1e-3
    compiled(np.ones(50), 20, 0.5)
    assert len(stagings) == 1  # for the outer loop, after Python's first trip has made `total` a float
    monkeypatch.setattr(compiler_run, "os", None)
    x, expected = np.arange(77.0), np.arange(77.0)
    assert compiled(x, 31, 0.25) == pytest.approx(smooth(expected, 31, 0.25))
    np.testing.assert_array_equal(x, expected)
    assert len(stagings) == 1
    assert f"the loop on line {smooth.__code__.co_firstlineno + 2} of smooth is compiled>" in repr(compiled)


def test_a_loop_too_small_to_repay_a_compile_is_compiled_once_it_has_added_up(stagings, clock):
    compiled, clock[0] = ge.jit(smooth, strict=False), 1e-5
    compiled(np.ones(12), 12, 0.5)
    assert not stagings
    assert "too little time" in repr(compiled)
    for _ in range(int(sites.PATIENCE_SECONDS / clock[0] / 4)):
        if not stagings:
            compiled(np.ones(12), 12, 0.5)
    assert "is compiled" in repr(compiled)


def test_the_short_trips_of_a_declined_loop_run_without_hooks(monkeypatch, clock):
    def count(words):
        counts = {}
        for word in words:
            for letter in word:
                counts[letter] = counts.get(letter, 0) + 1
        print(end="")
        return counts

    entries, clock[0] = noting(monkeypatch, hooks.Loops, "trips"), 1e-6
    assert ge.jit(count, strict=False)(iter(["ab", "b"] * 500)) == {"a": 500, "b": 1000}
    assert len(entries) == 2


def test_a_graph_that_keeps_being_slower_than_python_rests(monkeypatch, clock, trips):
    def bump(x):
        for i in range(20):
            x[i] += x[i] > 0 and 1

    compiled, go = ge.jit(bump, strict=False), runs.Run.go

    def slow(*arguments):
        for _ in range(1000):
            sites.perf_counter()
        go(*arguments)

    monkeypatch.setattr(runs.Run, "go", slow)
    x = np.ones(20)
    for _ in range(50):
        compiled(x)
    assert (x == 51).all()
    assert 1 < len(trips) < 6


@pytest.mark.usefixtures("on_reference")
def test_a_long_run_that_is_slower_than_python_is_given_up(monkeypatch, clock, trips):
    monkeypatch.setattr(runs, "perf_counter", itertools.count(step=0.1).__next__)
    monkeypatch.setattr(sites.Site, "is_in_debt", lambda site: site._loss is not None)
    world, clock[0] = World("total = 0"), 1e-3
    world.run_as_cell("for i in range(5000):\n    total += i")
    assert world.names["total"] == sum(range(5000))
    assert 0 < sum(trips) < 10


@pytest.mark.usefixtures("eagerly")
def test_a_write_through_a_row_costs_the_element():
    def fill(table):
        for i in range(len(table)):
            for j in range(9):
                table[i][1:][j] = i + j

    compiled = ge.jit(fill, strict=False)
    compiled(np.zeros((10, 10)))
    updates = [node for node in last_call_of(compiled).plan.graph.walk() if "update" in node.op.name]
    assert [node.inputs[1].shape for node in updates] == [(1, 1)]


def test_a_plan_is_refused_for_a_loop_that_is_too_long_to_unroll(monkeypatch):
    monkeypatch.setattr(routing, "MAX_UNROLLED_FOR_A_PLAN", 20)
    with pytest.raises(ge.GeError, match="too long to unroll"):
        ge.jit(smooth).plan({"x": np.ones(9), "passes": 10**9, "weight": 0.5})


def test_layers_in_a_list_are_unrolled_once_their_loop_has_been_declined(clock):
    def forward(x, layers):
        for layer in layers:
            x = x * layer["gain"]
        return x

    layers = [{"gain": np.full(3, 2.0)} for _ in range(routing.MAX_UNROLLED + 4)]
    for strict in (False, True):
        compiled = ge.jit(forward, strict=strict)
        assert [compiled(np.ones(3), layers)[0] for _ in range(2)] == [2 ** len(layers)] * 2
        assert last_call_of(compiled).compiled


@pytest.mark.usefixtures("on_reference")
def test_a_strict_function_compiles_any_loop_or_raises():
    def clip(x, is_loud):
        for i in range(len(x)):
            if x[i] > 1:
                x[i] = 1
                if is_loud:
                    print(i)

    x = np.arange(3.0)
    ge.jit(clip)(x, False)
    assert x.tolist() == [0, 1, 1]
    with pytest.raises(ge.GeError, match=rf"print .*line {clip.__code__.co_firstlineno + 5}\).*strict=True"):
        ge.jit(clip)(np.arange(3.0), True)


@pytest.mark.usefixtures("eagerly", "on_reference")
def test_python_raises_the_floating_point_errors_that_are_asked_for():
    x = np.full(20, 1e300)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        ge.jit(smooth, strict=False)(x, 9, 1e300)


@pytest.mark.usefixtures("eagerly")
def test_a_function_with_loops_keeps_no_array_and_is_freed():
    compiled, x = ge.jit(smooth, strict=False), np.ones(50)
    compiled(x, 20, 0.5)
    array, loops = weakref.ref(x), weakref.ref(compiled._routing._loops)
    del x
    assert array() is None
    del compiled
    gc.collect()
    assert loops() is None


@pytest.mark.usefixtures("eagerly", "on_reference")
def test_threads_can_fill_their_own_parts_of_one_array(monkeypatch):
    def fill(out, start):
        for i in range(start, start + 20):
            out[i] = i if out[i] == 0 else -1

    both, deliver = threading.Barrier(2), runs.Run.deliver
    monkeypatch.setattr(runs.Run, "deliver", lambda *given: [both.wait(60), deliver(*given)])
    out = np.zeros(40)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(ge.jit(fill, strict=False), [out, out], [0, 20]))
    assert out.tolist() == list(range(40))


STOPPED = """
for step in range(10_000):
    total += 1
    twice = total * 2
    log.append(rng.random())
"""


@pytest.mark.usefixtures("eagerly", "on_reference")
@pytest.mark.parametrize("stretch", [1, 3])
def test_stop_keeps_the_progress_of_a_compiled_loop(monkeypatch, stretch):
    world = World("import numpy as np\ntotal, log, rng = np.zeros(9), [], np.random.default_rng(0)")
    stretches, run = [], runs.Run._run

    def stopped(*arguments):
        results = run(*arguments)
        stretches.append(1)
        if len(stretches) == stretch:
            os.kill(os.getpid(), signal.SIGINT)
        return results

    monkeypatch.setattr(runs.Run, "_run", stopped)
    with pytest.raises(KeyboardInterrupt):
        world.run_as_cell(STOPPED)
    names, expected = world.names, np.random.default_rng(0)
    trips = names.get("step", -1) + 1
    assert (trips > 0) == (stretch > 1)
    assert names["total"].tolist() == [trips] * 9
    assert names.get("twice", names["total"]).tolist() == [2 * trips] * 9
    assert [*names["log"], names["rng"].random()] == expected.random(trips + 1).tolist()


@pytest.mark.usefixtures("eagerly", "on_reference")
def test_a_print_at_even_intervals_costs_few_runs(monkeypatch, capsys):
    world, stretches = World("total = 0"), noting(monkeypatch, runs.Run, "_run")
    world.run_as_cell("for i in range(2000):\n    total += i\n    if i % 100 == 99:\n        print(i, total)")
    assert capsys.readouterr().out.splitlines() == [f"{i} {sum(range(i + 1))}" for i in range(99, 2000, 100)]
    assert len(stretches) < 80


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("engine", ["on_reference", pytest.param("eagerly", marks=pytest.mark.exhaustive)])
def test_the_textbook_programs_are_compiled_and_right(request, benchmarks, engine):
    request.getfixturevalue(engine)
    for name, program in benchmarks("textbook").PROGRAMS.items():
        compiled = ge.jit(program.function, strict=False)
        outcomes = [
            {"result": function(*(arguments := program.arguments(program.small))), "arguments": arguments}
            for function in (compiled, program.function)
        ]
        benchmarks("agreement").assert_agree(*outcomes)
        loops = last_call_of(compiled).loops
        assert program.held_back or (loops and all(loop.is_compiled for loop in loops)), (
            name,
            *map(str, loops),
        )
