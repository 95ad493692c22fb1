"""What a user asks of the magics: on which inputs, where the time went, and what to change."""

import re

import numpy as np
import onnx
import pytest
from IPython.core.error import UsageError
from IPython.lib.pretty import pretty
from IPython.utils.capture import capture_output

from geruntime.analysis.line_times import COMPILED, PYTHON
from tests.view_support import HOSTILE, layered_onnx, parse, words

NORM = """
def norm(x):
    squares = x * x
    return x / np.sqrt(squares.mean())
small, large = np.ones(8, np.float32), np.full(8, 300, np.float32)
"""


@pytest.fixture
def npu(shell):
    return lambda line: shell.run_line_magic("npu", line)


def shown(shell, cell):
    with capture_output() as captured:
        shell.run_cell(cell).raise_error()
    return [output.data for output in captured.outputs]


@pytest.mark.parametrize("model", ["ge.jit(norm)", "ge.compile(ge.trace(norm, small))"])
def test_a_model_is_shown_on_its_last_call_and_never_on_a_namesake(shell, npu, model):
    shell.run_cell(f"{NORM}x = small; model = {model}").raise_error()
    report = npu("compare model")
    assert report.error < 0.01
    assert "the variables of these names (x float32 8)" in pretty(report)
    for _ in range(2):  # The second call takes a shortcut.
        shell.run_cell("given = large.copy(); y = model(given)").raise_error()
        assert npu("compare model").first_bad == "squares"
        for command in ("compare", "inspect", "graph", "profile", "memory"):
            assert "those of its last call" in pretty(npu(f"{command} model"))
        shell.run_cell("del given")
        with pytest.raises(UsageError, match="last call are gone"):
            npu("compare model")
        assert "are gone" in pretty(npu("graph model"))


@pytest.mark.parametrize("model", ["ge.jit(norm)", "ge.compile(ge.trace(norm, small))"])
def test_compare_advises_in_code_that_runs_and_keeps_the_models_own_list(shell, npu, model):
    shell.run_cell(f"{NORM}model = {model}").raise_error()
    report = npu("compare model, {'x': large}")
    assert report.advice in words(report._repr_html_())
    assert npu(f"compare --keep {', '.join(report.keep)} model, {{'x': large}}").error < 0.01
    shell.run_cell(f"{report.advice}\ny = model(large)").raise_error()
    np.testing.assert_allclose(shell.user_ns["y"], 1, rtol=0.01)
    again = npu("compare model")
    assert (again.keep, again.first_bad) == (report.keep, None)


def test_compare_opens_on_the_culprit_of_a_long_graph(shell, npu):
    cell = "def long(x):\n" + "    x = np.abs(x)\n" * 40 + "    big = x * x\n    return big / 1000"
    shell.run_cell(f"{NORM}{cell}").raise_error()
    report = npu("compare ge.trace(long, large), {'x': large}")
    first = next(parse(report._repr_html_()).iter("svg"))
    assert "overflows" in first.itertext()
    assert float(first.get("viewBox").split()[3]) < 400


def test_tune_plots_its_candidates_and_compare_takes_narrow_weights(shell, npu):
    shell.push({"w": np.random.default_rng(0).standard_normal((128, 128), np.float32), "name": HOSTILE})
    shell.run_cell("feeds = {name: w[:1]}; graph = ge.trace(lambda **x: x[name] @ w, **feeds)").raise_error()
    assert npu("compare --weights int8 --compute=int8 graph, feeds").options == {
        "weights": "int8",
        "compute": "int8",
    }
    tuned = npu("tune --tolerance 0.05 graph, feeds")
    circles = [x.get("class") for x in parse(tuned._repr_html_()).iter("circle")]
    assert (circles.count("ge-block"), circles.count("ge-ring")) == (2 * len(tuned.candidates), 2)
    assert "<img src=x" in words(tuned._repr_html_())


@pytest.mark.parametrize("ending", ["\npass", ";", "  # it's here\npass", "; # and here"])
def test_a_view_shows_once_wherever_it_stands_and_however_it_ends(shell, ending):
    (output,) = shown(shell, f"%npu inspect np.array([len('a #;')]){ending}")
    assert "max 4" in output["text/plain"]
    assert not shown(shell, f"view = %npu inspect np.ones(2){ending}")
    assert shell.user_ns["view"] is not None


def test_a_quoted_path_is_a_model(npu, tmp_path):
    onnx.save(layered_onnx(1), path := tmp_path / "a #1.onnx")
    assert "net_y" in pretty(npu(f'graph "{path}"  # a comment'))
    assert list(npu(f"load '{path}';").inputs) == ["net_x"]


@pytest.mark.parametrize(("array", "holds"), [("['a']", "strings"), ("['2024-01-01'], 'M8[D]'", "dates")])
def test_an_array_of_other_things_says_what_it_holds(npu, array, holds):
    with pytest.raises(UsageError, match=f"holds {holds}"):
        npu(f"inspect np.array({array})")


def test_a_card_leads_with_the_whole_time_and_has_the_users_line_numbers(shell):
    shell.run_cell("import time\nx = np.ones(4)\ndef twice(x):\n    return x * 2").raise_error()
    shell.history_manager.input_hist_raw.append(
        cell := "\n%%npu -o y\nh = twice(x)\ny = h + 1\nrepr(y)\ntime.sleep(0.25);"
    )
    (card,) = shown(shell, cell)
    text, html = card["text/plain"], words(card["text/html"])
    python = re.search(r"in all \(compiling .*, compiled code .*, Python ([\d.]+) (m?s)\)", text)
    assert float(python[1]) >= (250 if python[2] == "ms" else 1)
    assert html.index("in all") < html.index("fusion")
    assert "line 5: repr" in text
    assert "no new value to h" in text
    assert 'ge-warning"' not in card["text/html"]
    (card,) = shown(shell, "%%npu m\nz = twice(x)")
    assert "line 4 of twice" in words(card["text/html"])
    shell.run_cell("def show(x):\n    return repr(x)").raise_error()
    (card,) = shown(shell, "%%npu\nshow(x + 1)\nshow(x + 2);")
    assert re.findall(r"line (\d): repr", card["text/plain"]) == ["2", "3"]


def test_time_is_shown_by_line_with_loops_and_python(shell, npu):
    shell.run_cell("""import time
@ge.jit
def slow(a):
    s = 0.0
    for i in range(60_000_000):
        s = s * 0.5 + a[i & 7]
    time.sleep(0.2)  # <b>
    return s
a = np.ones(8); slow(a)""").raise_error()
    times = npu("profile slow(a)")
    slowest = {x: max(times.lines, key=lambda place: times.lines[place][x]).line for x in (COMPILED, PYTHON)}
    assert slowest == {COMPILED: 5, PYTHON: 7}
    assert "time.sleep(0.2)  # <b>" in words(times._repr_html_())
    shell.run_cell("@ge.jit\ndef quick(a):\n    return np.exp(a)").raise_error()
    assert list(npu("profile quick(a + 1)").by("line")) == ["quick:3"]
    (card,) = shown(shell, "%%npu --profile\nb = np.ones(9) + 1\ntime.sleep(0.1)")
    assert re.search(r"line 3 +time.sleep\(0.1\) .*\d ms", card["text/plain"])
