"""`%npu` in a shell with no browser, as in a terminal."""

import numpy as np
import onnx
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from IPython.lib.pretty import pretty

import geruntime as ge
from tests.view_support import attention, attention_feeds, layered_onnx, words


@pytest.fixture
def npu(shell):
    shell.push({"model": ge.jit(attention), "feeds": attention_feeds()})
    return lambda line: shell.run_line_magic("npu", line)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("graph", "3 kernels"),
        ("memory", "live at the peak"),
        ("tasks", "KERNEL"),
        ("code", "ge_kernel_"),
        ("profile", "GFLOP/s"),
    ],
)
def test_each_part_has_html_and_text(npu, command, expected):
    shown = npu(f"{command} model, feeds")
    assert expected in pretty(shown)
    assert expected in words(shown._repr_html_())


def test_inspect_gives_text(npu, shell):
    shell.run_cell("a = np.array([[0, np.nan, 2.5], [np.inf, 1, 1]], np.float32); row = a[1]")
    text = pretty(npu("inspect a"))
    assert all(
        part in text for part in ("float32 2×3", "NaN 1", "infinite 1", "2.5", "shared by row", "mantissa")
    )
    text = pretty(npu("inspect model, {'x': feeds['x'][:5], 'w': feeds['w']}"))
    assert all(part in text for part in ("5×32", "offset", "GFLOP/s"))


def test_a_model_finds_its_inputs_by_name_but_keeps_to_its_last_call(npu, shell):
    with pytest.raises(UsageError, match="needs the model's inputs"):
        npu("memory model")
    shell.push(attention_feeds())
    assert "24×32" in pretty(npu("graph model"))
    assert npu("profile model").tasks
    shell.run_cell("model(x[:3], w)")
    assert "3×32" in pretty(npu("graph model"))
    shell.run_cell("model(x.astype(float), w)")
    assert "f64" in words(npu("graph model")._repr_html_())


def test_a_cells_model_is_ready_to_profile(npu, shell):
    shell.push(attention_feeds())
    shell.run_cell("%%npu block --quiet\nx = np.tanh(x @ feeds['w'])").raise_error()
    assert [row.name for row in npu("profile block").tasks] == ["x"]


def test_load_returns_a_model(npu, shell, tmp_path):
    onnx.save(layered_onnx(1), path := tmp_path / "a model.onnx")
    shell.push({"path": path})
    shell.run_cell("loaded = %npu load '{path}'").raise_error()
    assert "net_y" in pretty(npu("graph loaded"))
    assert shell.user_ns["loaded"](np.zeros((2, 8), np.float32)).tolist() == [[0] * 8] * 2
    shell.run_cell("narrow = %npu load --weights int4 '{path}' --compute=int8").raise_error()
    plan = shell.user_ns["narrow"].plan({"net_x": np.zeros((2, 8), np.float32)})
    assert plan.options.narrowing == {"weights": "int4", "compute": "int8"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "takes one of inspect"),
        ("grpah model", "takes one of inspect"),
        ("inspect", "takes an expression"),
        ("devices cpu", "takes no argument"),
        ("inspect missing", "NameError"),
        ("inspect (", "SyntaxError"),
        ("inspect 'text'", "not str"),
        ("inspect None", "not NoneType"),
        ("memory feeds['x']", "not ndarray"),
        ("tasks model, {}", "'x' is missing"),
        ("load missing.onnx", "missing.onnx"),
        ("code model, 1", "go in a dict"),
        ("compare --tol 1 model", "not --tol"),
        ("load two files", "one file"),
        ("load hf://owner", "OWNER/REPOSITORY/FILE"),
    ],
)
def test_a_mistake_is_a_usage_error(npu, line, message):
    with pytest.raises(UsageError, match=message):
        npu(line)


def test_devices(npu):
    assert "cpu" in pretty(npu("devices"))


@pytest.mark.usefixtures("npu")
def test_both_magics_have_help_and_completion(shell):
    assert "%npu inspect EXPR" in shell.object_inspect("%npu")["docstring"]
    assert "--strict" in shell.object_inspect("%%npu")["docstring"]

    def completions(line):
        with provisionalcompleter():
            return {completion.text for completion in shell.Completer.completions(line, len(line))}

    assert "inspect" in completions("%npu insp")
    assert "model" in completions("%npu inspect mod")
    assert "--strict" in completions("%%npu --str")
    assert "cpu" in completions("%%npu m --device c")
