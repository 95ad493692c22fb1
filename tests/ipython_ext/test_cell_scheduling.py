"""When graphs run, and what they write: random cells against plain Python, and the rules for loops."""

import math
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.capture import cells as cell_runner
from geruntime.capture import cutting, executing
from geruntime.capture.cells import run_cell
from geruntime.capture.interpreter import Interpreter
from geruntime.capture.loops import interpreted
from geruntime.capture.records import CellOptions

# Every name holds a 4 x 4 array of integers throughout.
STATEMENTS = [
    "{0} = {1} + {2}", "{0} = {1}", "{0} = {1}.T", "{0} = {1}[::-1]", "{0} = {1}.copy()", "{0} += {1}",
    "{0}[1] = {1}[:, 2].copy()",
    "{0}[1:3] -= {1}[0, 0]", "{0} = {1}.reshape(-1)[::-1].reshape(4, 4)", "{0}.ravel()[5] = 3",
    "{0}[{1} > 2] = 1", "{0}[[0, 2]] += 1", "{0}.sort()", "{0} = np.sort({1})", "np.add({1}, 1, out={0})",
    "held[0] = {0}", "{0} = held[0]", "held[0] *= 2", "log.append({0}.sum())", "log.append(str({0}))",
    "if {0}.max() > 9: {1} %= 5", "for row in {0}: row -= {1}[0]", "{0}, {1} = {1}, {0} * 2", "{0} = np.asarray({1})",
    "{0} = {1}.T * 2", "{0}[{1}[0].argmax()][0] = 7", "{0}.flat[3] = 2", "{0} = np.zeros((4, 4), int)",
]  # fmt: skip
names = st.sampled_from("abcd")
cells = st.lists(
    st.builds(str.format, st.sampled_from(STATEMENTS), names, names, names), min_size=3, max_size=12
)


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The graphs that were compiled. The reference engine runs them, which spares a C compiler for each."""
    graphs = []

    def compile_for_reference(graph, **options):
        graphs.append(graph)
        return SimpleNamespace(graph=graph, plan=lambda feeds: None)

    def run_into(model, feeds, out):
        for target, result in zip(out, executing._run_in_numpy(model.graph, feeds), strict=True):
            target[...] = result

    monkeypatch.setattr(
        cell_runner, "CompiledGraphs", lambda _: executing.CompiledGraphs(compile_for_reference)
    )
    monkeypatch.setattr(executing, "run_into", run_into)
    return graphs


def notebook():
    a, b = np.arange(16).reshape(4, 4) % 7, np.arange(32).reshape(4, 8) % 5
    return {"np": np, "a": a, "b": b[:, ::2], "c": a.T, "d": b[:, 4:], "held": [a], "log": [], "whole": b}


def state(namespace):
    arrays = [*(namespace[name] for name in ("a", "b", "c", "d", "whole")), *namespace["held"]]
    assert {type(array) for array in arrays} == {np.ndarray}
    sharing = [(x is y, np.shares_memory(x, y)) for x in arrays for y in arrays]
    return [array.tolist() for array in arrays], sharing, repr(namespace["log"])


def run(source, namespace, **options):
    return run_cell(source, namespace, filename="<cell>", options=CellOptions(**options))


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(cells)
def test_a_random_cell_of_views_and_writes_does_what_python_does_even_if_it_fails(lines):
    source, expected, ours, failed = "\n".join(lines), notebook(), notebook(), notebook()
    exec(source, expected)
    run(source, ours)
    assert state(ours) == state(expected)
    with pytest.raises(ZeroDivisionError):
        run(source + "\n1 / 0", failed)
    assert state(failed) == state(expected)


def both_ways(source, **arrays):
    expected, ours = ({"np": np, **{name: x.copy() for name, x in arrays.items()}} for _ in range(2))
    exec(source, expected)
    record = run(source, ours)
    for name in arrays:
        np.testing.assert_allclose(ours[name], expected[name], rtol=1e-12)
    return record


def test_a_short_loop_is_straight_line_code():
    record = both_ways("for _ in range(5):\n    u = np.sqrt(u + 1) * 2", u=np.ones(cutting.SMALL_ARRAY))
    assert ([graph.count for graph in record.graphs], record.loops) == ([1], ())


def test_a_declined_loop_over_large_arrays_is_compiled_twice_however_long(compiled, monkeypatch):
    monkeypatch.setattr(interpreted, "_timed", lambda items: (yield from ()) or 60.0)
    monkeypatch.setattr(cell_runner, "WORTH_SECONDS", 0)
    source = "for step in range(1, 12):\n    u = u * (1 + 1 / step)\n    repr(u.sum())"
    record = both_ways(source, u=np.ones(cutting.SMALL_ARRAY))
    assert [graph.count for graph in record.graphs] == [11]
    assert len(compiled) == 2


def test_tracing_ends_where_it_is_slower_than_numpy(compiled, monkeypatch):
    monkeypatch.setattr(interpreted, "_timed", lambda items: (yield from ()) or 1e-9)
    monkeypatch.setattr(cell_runner, "WORTH_SECONDS", 0)
    for name in ("SLOW_TRIP_SECONDS", "SLOW_LOOP_SECONDS"):
        monkeypatch.setattr(interpreted, name, 0)
    source = "for i in range(1, 60):\n    u[0] = len(repr((u[i:] * 2).max()))"
    both_ways(source, u=np.ones(2 * cutting.SMALL_ARRAY))
    assert 0 < len(compiled) <= 6


def test_a_declined_loop_over_small_arrays_is_the_users_own_code_unless_strict(monkeypatch):
    operations, original = [], Interpreter.operate
    monkeypatch.setattr(Interpreter, "operate", lambda *given: operations.append(1) or original(*given))
    source = "for _ in range(200):\n    u[1:] += 0.001 * u[:-1]\n    {}"
    assert not both_ways(source, u=np.ones(9)).graphs
    assert not operations
    assert run(source, {"u": np.ones(9)}, strict=True).graphs


def test_a_long_graph_is_cut_into_pieces_that_are_alike(monkeypatch):
    monkeypatch.setattr(cutting, "MAX_NODES", 20)
    record = both_ways("[np.add(np.sqrt(u + 1), 2, out=u) for _ in range(100)]", u=np.ones(9))
    assert len(record.graphs) <= 3
    assert sum(graph.count for graph in record.graphs) >= 20


@pytest.mark.usefixtures("small_work_is_skipped")
def test_small_work_is_not_compiled_even_in_a_large_array():
    source = (
        "v = np.exp(v) / v.sum()\nu[3] = u[5] + 1\nu[:9] += v\ns = np.diag(u.reshape(256, 256))[:9].sum()"
    )
    record = both_ways(source, u=np.ones(cutting.SMALL_ARRAY), v=np.ones(9))
    assert not record.graphs
    assert both_ways("w = v[:, None] * v", v=np.ones(300)).graphs


@pytest.mark.parametrize(
    ("statement", "is_plain"),
    [
        ("for n in range(3): log.append(math.sqrt(n) + one())", True),
        ("log.append(Counter(one() for _ in 'ab').total())", True),
        ("for n in range(3): log.append(len(x) + one())", False),
        ("for n in range(3): log.append(np.pi + one())", False),
        ("log.append(eval('1') + one())", False),
    ],
)
def test_a_statement_that_can_reach_no_array_runs_as_it_was_written(monkeypatch, statement, is_plain):
    reads, original = [], Interpreter.read
    monkeypatch.setattr(Interpreter, "read", lambda *given: reads.append(given[1]) or original(*given))
    namespace = {"np": np, "math": math, "Counter": Counter, "x": np.ones(2), "log": [], "one": lambda: 1}
    run(statement, namespace)
    assert (not reads, bool(namespace["log"])) == (is_plain, True)


def test_a_python_complex_stays_one_in_a_cell_that_is_one_graph():
    source = "phase = 2j * x.sum()\nz = x.astype('f4') * phase"
    expected, ours = {"x": np.ones(2)}, {"x": np.ones(2)}
    exec(source, expected)
    run(source, ours, strict=True)
    assert repr([ours["phase"], ours["z"]]) == repr([expected["phase"], expected["z"]])


@pytest.mark.parametrize("attempt", ["np.unique(x)", "x[x > 0]"])
def test_a_cell_that_has_to_be_one_graph_cannot_catch_the_refusal(attempt):
    with pytest.raises(ge.GeError, match=r"unique|getitem"):
        run(f"try: y = {attempt}\nexcept Exception: y = x * 0", {"np": np, "x": np.ones(2)}, strict=True)


def test_a_clock_is_read_only_after_the_graph_before_it_has_run():
    record = run("y = x + 1\nnow = time.perf_counter()\nz = y * 2", {"x": np.ones(2), "time": time})
    assert [fallback.origin.op_type for fallback in record.fallbacks] == ["perf_counter"]


def test_a_value_that_escapes_where_no_variable_leads_becomes_its_value():
    elsewhere = []
    run("keep(x + 1)", {"x": np.ones(2), "keep": elsewhere.append})
    assert type(elsewhere[0]) is np.ndarray


def test_a_value_that_escapes_from_a_failed_cell_becomes_its_value_too():
    elsewhere = []
    with pytest.raises(ZeroDivisionError):
        run("keep(x + 1)\n1 / 0", {"x": np.ones(2), "keep": elsewhere.append})
    assert repr(elsewhere) == repr([np.full(2, 2.0)])


def test_code_that_was_not_rewritten_can_use_a_deferred_value_as_an_array():
    source = "class Results:\n    values = [1 - h, np.exp(h), h.T.shape, np.asarray(h), len(h), int(s), f'{s:.1f}']"
    expected, ours = ({"np": np, "x": np.ones(2)} for _ in range(2))
    exec("h = x + 1; s = h.sum()\n" + source, expected)
    run("h = x + 1; s = h.sum()\n" + source, ours)
    assert repr(ours["Results"].values) == repr(expected["Results"].values)


def test_a_helper_whose_file_has_changed_runs_as_it_was_imported(tmp_path):
    path = tmp_path / "helpers.py"
    namespace = {"x": np.full(2, 3.0)}
    exec(compile("def f(a):\n    return a + a\n", str(path), "exec"), namespace)
    path.write_text("def f(a):\n    return a * a\n")
    assert run("f(x)", namespace).result.tolist() == [6, 6]
