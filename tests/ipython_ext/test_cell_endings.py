"""A cell that fails or is stopped leaves what Python would leave, and NAME is the whole cell or an error."""

import os
import re
import signal
import tracemalloc

import numpy as np
import pytest

import geruntime as ge
from geruntime.capture import cells, cutting, executing, running, scheduler
from geruntime.capture.loops import staging
from geruntime.devices.cpu import backend
from tests.ipython_ext.test_cell_meaning import PRELUDE, compare

EARLIER = """
import pickle, types
class Data: table = np.ones(4)
d = pickle.loads(pickle.dumps(np.arange(5000.0)))
state, log, box, at = {"x": x[1:]}, [1], types.SimpleNamespace(value=1), np.array([0, 9])
small = np.zeros(2, np.int8)
"""
WORK = """
d /= 255
Data.table += 1
y = y * 2
log.append(rng.random())
state["x"] *= 2
box.value = h = x - 1
log.append([h.T, h.sum()])
"""


def ending(shell, cell):
    shell.reset()
    shell.run_cell(PRELUDE + EARLIER).raise_error()
    error = shell.run_cell(cell).error_in_exec
    variables = {name: value for name, value in shell.user_ns.items() if name not in shell.user_ns_hidden}
    return variables | {"table": variables["Data"].table}, error


@pytest.mark.parametrize(
    "failure",
    [
        "missing", "h @ h", "raise KeyboardInterrupt", "h[at][:1]", "z = h[(h[0] * 100).astype(int)]", "x.T()",
        "h.shape(0)", "small[0] = (h * h).sum() * 1000", "z = np.zeros((10**6, 1)) + np.zeros(10**6)",
        "import contextlib\nwith contextlib.suppress(IndexError):\n    y = h[at]\ny.missing",
        "z = h[at]\ntry:\n    z + 1\nexcept IndexError:\n    y = 'the wrong handler'",
    ],
)  # fmt: skip
def test_a_failing_cell_leaves_and_raises_what_python_does(shell, failure):
    cell = f"{WORK}{failure}\nx += 1\nlater = 1"
    expected, wanted = ending(shell, cell)
    variables, error = ending(shell, "%%npu --quiet" + cell)
    compare(variables, expected, "", [])
    assert (type(error), str(error)) == (type(wanted), str(wanted))


def test_a_strict_cell_has_done_what_came_before_a_bad_index(shell):
    variables, error = ending(
        shell, "%%npu --strict\nh = x * 2\nx += 1\nz = h[(h[0] * 100).astype(int)]\nx += 1"
    )
    assert isinstance(error, IndexError)
    np.testing.assert_allclose(variables["x"], variables["h"] / 2 + 1)


TRAINING = """%%npu unrolled --quiet
with open(os.devnull) as file:
    for step in range(1, 100):
        total += 1
        twice = total * 2
        log.append(step)
"""


@pytest.mark.parametrize(
    ("owner", "name"),
    [(executing, "run_into"), (backend.CpuBackend, "compile")],
    ids=["in a run", "in a compile"],
)
def test_stop_keeps_a_loops_progress_and_shows_only_the_users_frames(shell, monkeypatch, capsys, owner, name):
    original = getattr(owner, name)
    stops = []

    def stopped_twice(*arguments):
        for _ in range(2 * ("step" in shell.user_ns)):
            stops.append(os.kill(os.getpid(), signal.SIGINT))
        return original(*arguments)

    monkeypatch.setattr(owner, name, stopped_twice)
    monkeypatch.setattr(cutting, "MAX_WORK", 10 * cutting.SMALL_ARRAY)
    shell.push({"os": os, "total": np.zeros(cutting.SMALL_ARRAY), "log": []})
    handler = signal.getsignal(signal.SIGINT)
    assert isinstance(shell.run_cell(TRAINING).error_in_exec, KeyboardInterrupt)
    total, twice, log, step = (shell.user_ns[name] for name in ("total", "twice", "log", "step"))
    assert (type(total), type(twice)) == (np.ndarray, np.ndarray)
    assert 1 < step < 20
    assert len(log) == step - 1 <= twice[-1] / 2 <= total[0] == total[-1] <= step
    assert shell.user_ns["file"].closed
    assert signal.getsignal(signal.SIGINT) is handler
    shown = capsys.readouterr().out
    assert "total" in shown
    assert set(re.findall(r"\w+\.py", shown)) <= {"test_cell_endings.py"}


def test_a_strict_cell_that_is_stopped_in_a_long_run_leaves_no_stand_ins(shell, monkeypatch):
    monkeypatch.setattr(executing, "run_into", lambda *_: os.kill(os.getpid(), signal.SIGINT))
    for module in (scheduler, running):
        monkeypatch.setattr(module, "MAX_WORK", 1)
    shell.push({"x": np.ones(9), "h": "old"})
    assert isinstance(shell.run_cell("%%npu --strict\nh = x + 1\ny = h * 2").error_in_exec, KeyboardInterrupt)
    assert (shell.user_ns["h"], "y" in shell.user_ns) == ("old", False)


def test_a_loop_over_fresh_batches_keeps_few_of_them(shell):
    shell.push({"total": np.zeros(1 << 18)})
    tracemalloc.start()
    shell.run_cell("%%npu --quiet\nfor _ in range(60):\n    total += np.ones(1 << 18) * 2").raise_error()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (shell.user_ns["total"] == 120).all()
    assert peak < 40 << 20


def test_we_do_not_show_through(shell, tmp_path):
    shell.push({"x": np.ones(4), "log": (tmp_path / "log").open("w")})
    shell.run_cell(
        "import sys\nclass Curious:\n    def __init__(self): self.by = sys._getframe(1).f_code.co_name"
    )
    cell = "y = x * 2\nc = Curious()\ny.resize(3, refcheck=False)\nz = y + 1\nfound = z in [z]"
    cell += "\nlog.write('kept')\ndel log"
    with pytest.warns(ResourceWarning):
        shell.run_cell(f"%%npu --quiet\n{cell}\nsaved = open({str(tmp_path / 'log')!r}).read()").raise_error()
    variables = shell.user_ns
    assert (variables["c"].by, variables["z"].tolist(), variables["found"]) == ("<module>", [3] * 3, True)
    assert variables["saved"] == "kept"


def test_numpy_joins_very_many_arrays(shell, capsys):
    shell.push({"rows": [np.full(3, number) for number in range(3000)]})
    shell.run_cell("%%npu\ntable = np.array(rows) * 2").raise_error()
    assert shell.user_ns["table"][-1].tolist() == [5998] * 3
    assert "NumPy joins more than" in capsys.readouterr().out


@pytest.mark.parametrize("line", ["model", "-o y old", "helper_reads_it"])
def test_a_name_that_is_taken_is_refused_before_anything_runs(shell, line):
    shell.run_cell("x, old, helper_reads_it = np.ones(3), 'text', {}\nmodel = ge.jit(lambda x: x)")
    before = dict(shell.user_ns)
    error = shell.run_cell(f"%%npu {line}\nx += 1\ny = model(x)").error_in_exec
    assert "would replace the variable" in str(error)
    assert all(shell.user_ns[name] is before[name] for name in ("model", "old", "helper_reads_it"))
    assert shell.user_ns["x"].tolist() == [1] * 3


@pytest.mark.parametrize(
    "middle",
    [
        "print(h.max())", "assert h.min() > 0\nprint(f'{top:.1f}', top * 2)", "largest = float(h.max())",
        "for _ in range(5):\n    print(h[0])", "h += w\nprint(h)\nh *= 2", "top = top * 2\nprint(h)\ntop = top + 1",
    ],
)  # fmt: skip
def test_name_is_the_whole_cell_however_many_graphs_it_ran_as(shell, middle):
    cell = f"h = np.exp(x)\ntop = h.max()\n{middle}\ny = h / top + w"
    shell.push({"x": np.arange(3.0), "w": np.ones(3)})
    shell.run_cell(f"%%npu block -o y --quiet\n{cell}").raise_error()
    other = {"np": np, "x": np.array([2.0, 5, 1]), "w": np.arange(3.0)}
    got = shell.user_ns["block"](other["x"], other["w"])
    exec(cell, other)
    np.testing.assert_allclose(got, other["y"])


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        ("h = np.trim_zeros(h)", "line 3: trim_zeros"),
        ("scale = float(h.max())\nh = h / scale", "line 3: float"),
        ("if h.max() > 1:\n    h = -h", "line 3: if"),
        ("np.logical_or.at(h, [0], 1)", "changed by NumPy"),
        ("row = h[:1]\nprint(h)\nrow += 1\nprint(h)", "through another array"),
    ],
)
def test_where_no_graph_can_be_name_an_error_says_why(shell, middle, cause):
    shell.push({"x": np.arange(3.0)})
    error = shell.run_cell(f"%%npu block -o y --quiet\nh = np.exp(x)\n{middle}\ny = h + 1").error_in_exec
    assert isinstance(error, ge.GeError)
    assert cause in str(error)
    assert ("block" in shell.user_ns, type(shell.user_ns["y"])) == (False, np.ndarray)


def test_no_run_refuses_what_would_change_the_notebook(shell):
    shell.push({"state": {"w": np.ones(3)}})
    error = shell.run_cell("%%npu step --no-run\nstate['w'] = state['w'] * 2").error_in_exec
    assert "line 2" in str(error)
    assert shell.user_ns["state"]["w"].tolist() == [1] * 3


def test_no_run_draws_constants_and_leaves_the_generator_as_it_was(shell, capsys):
    shell.push({"x": np.ones(3), "rng": np.random.default_rng(0)})
    cell = "print(x.shape)\ny = x * rng.random(3) + rng.normal(size=3) + np.random.default_rng(1).random()"
    shell.run_cell(f"%%npu noisy --no-run --quiet\n{cell}").raise_error()
    assert capsys.readouterr().out == "(3,)\n"
    shell.run_cell(cell).raise_error()
    np.testing.assert_allclose(shell.user_ns["noisy"](np.ones(3)), shell.user_ns["y"])


def test_a_second_run_of_a_cell_compiles_nothing_and_its_card_tells_of_each_loop(shell, monkeypatch, capsys):
    monkeypatch.setattr(cells, "WORTH_SECONDS", 0)
    cell = "%%npu\nfor i in range(1, n):\n    x[i] += x[i - 1]\nfor i in range(n):\n    seen[i] = x[i]"
    shell.push({"x": np.ones(20), "n": 20, "seen": {}})
    shell.run_cell(cell).raise_error()
    monkeypatch.setattr(staging, "stage", None)
    shell.push({"x": np.ones(30), "n": 30})
    capsys.readouterr()
    shell.run_cell(cell).raise_error()
    assert shell.user_ns["seen"][29] == 30
    card = capsys.readouterr().out
    assert "the loop on line 2 is compiled" in card
    assert "<state" not in card.splitlines()[0]
    assert re.search("the loop on line 4 ran in Python: line 5: .*use one for this list or dict", card)
