import sys

import IPython
import numpy as np
import pytest
from IPython.core.error import UsageError
from nbclient.exceptions import CellExecutionError

import geruntime as ge
from geruntime.devices import kernel_cache
from tests.notebooks import execute, notebook_of

BLOCK = "h = np.tanh(x @ w + b)\ny = h / h.sum(axis=-1, keepdims=True)"


def block(x, w, b):
    h = np.tanh(x @ w + b)
    return h, h / h.sum(axis=-1, keepdims=True)


@pytest.fixture
def variables(shell):
    random = np.random.default_rng(0)
    shell.push(
        {name: random.random(shape, "float32") for name, shape in {"x": (3, 4), "w": (4, 5), "b": 5}.items()}
    )
    return shell.user_ns


def run(shell, cell):
    result = shell.run_cell(cell, store_history=True)
    result.raise_error()
    return result.result


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, strict=True)


def test_arrays_land_in_the_notebook_and_the_name_gets_the_model(shell, variables):
    run(shell, "%%npu block\n" + BLOCK)
    x, w, b = (variables[name] for name in "xwb")
    assert type(variables["y"]) is np.ndarray
    close((variables["h"], variables["y"]), block(x, w, b))
    close(variables["block"](x * 2, w, b), block(x * 2, w, b))


def test_values_carry_their_names_and_nodes_their_lines(shell, variables):
    run(shell, "%%npu model\n\nh = b + x @ w\nh = h * 2\nh += 1\ny = h.T")
    feeds = {name: variables[name] for name in "xwb"}
    graph = variables["model"].plan(feeds).source
    assert (list(graph.inputs), list(graph.outputs)) == (["b", "x", "w"], ["h", "y"])
    assert [graph.find(name).origin.line for name in ("h.1", "h.2", "h")] == [3, 4, 5]
    close(variables["model"].run(feeds, fetch="h.1")["h.1"], feeds["b"] + feeds["x"] @ feeds["w"])


def test_arrays_in_containers_are_inputs_and_those_that_the_cell_makes_are_constants(shell, variables):
    run(shell, "layer = {'w': w}\ndef project(a): return a @ layer['w']")
    run(shell, "%%npu model --strict\nramp = np.arange(5, dtype='float32')\ny = project(x) + ramp")
    x, w = variables["x"], variables["w"] * 2
    close(variables["model"].run({"x": x, "layer['w']": w})["y"], x @ w + variables["ramp"])
    assert run(shell, "%npu profile model").plan.tasks


def test_o_keeps_only_the_arrays_named(shell, variables):
    run(shell, "h = 'old'")
    run(shell, f"%%npu block -o y\nrows = len(x)\nspare = x + 1\n{BLOCK}")
    assert (variables["h"], variables["rows"], "spare" in variables) == ("old", 3, False)
    arrays = [variables[name] for name in "xwb"]
    close(variables["y"], block(*arrays)[1])
    close(variables["block"](*arrays), variables["y"])


def test_running_again_sees_new_values_and_starts_no_compiler(shell, variables):
    cell = "%%npu\ny = np.exp(x * rate) + w.sum()"
    shell.push({"rate": 0.25})
    run(shell, cell)
    kernels = set(kernel_cache._loaded)
    shell.push({"rate": 0.75, "x": variables["x"] + 1})
    variables["w"][:] = 1
    run(shell, cell)
    close(variables["y"], np.exp(variables["x"] * 0.75) + 20)
    assert set(kernel_cache._loaded) == kernels


def test_the_last_expression_is_the_result_unless_a_semicolon_ends_it(shell, variables):
    close(run(shell, "%%npu\ny = x + 1\ny * 2"), (variables["x"] + 1) * 2)
    assert run(shell, "%%npu\nx * 2;") is None
    assert run(shell, "%%npu\ny = x * 2") is None


def test_a_tensor_gives_what_it_gives_without_the_magic(shell, variables):
    run(shell, "t = ge.tensor(x.copy())")
    run(shell, "%%npu --strict\nh = t @ w\nv = t.T\ny = x * 2\ntotal = y.sum()\nt += 1")
    assert [type(variables[name]) for name in "tvhy"] == [ge.Tensor, ge.Tensor, np.ndarray, np.ndarray]
    close(variables["h"], variables["x"] @ variables["w"])
    close(np.asarray(variables["v"]), variables["x"].T + 1)


def test_the_card_lists_what_went_on_in_numpy(shell, variables, capsys):
    run(shell, "def positive(a):\n    return a[a > 0.5]")
    run(shell, "%%npu\ny = x + 1\nfor _ in range(2):\n    y = np.trim_zeros(y.ravel() * 2)\nz = positive(x)")
    card = capsys.readouterr().out
    assert "line 4: trim_zeros (2 times)" in card
    assert "line 5: getitem: the shape of a masked selection depends on values" in card
    run(shell, "%%npu --quiet\ny = np.sort(x + 1)")
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "statement", ["print(y)", "if y.sum() > 0: pass", "y[y > 0]", "np.unique(y)", "f'{y}'"]
)
def test_strict_raises_instead(shell, variables, statement):
    with pytest.raises(ge.GeError, match="line 3"):
        run(shell, f"%%npu --strict\ny = x + 1\n{statement}\nz = y")
    close(variables["y"], variables["x"] + 1)
    assert "z" not in variables


def test_no_run_compiles_and_changes_nothing_but_the_name(shell, variables):
    before = variables["x"].copy()
    run(shell, "%%npu step --no-run\nx += 1\ny = x * 2")
    assert "y" not in variables
    close(variables["x"], before)
    close(variables["step"](before), (before + 1, (before + 1) * 2))


def test_precision_rounds_every_float_node_and_keeps_the_types(shell, variables):
    run(shell, "%%npu --precision float16\ny = x * x + 1")
    narrow = variables["x"].astype(np.float16)
    np.testing.assert_array_equal(variables["y"], (narrow * narrow + 1).astype(np.float32), strict=True)


def test_compare_finds_the_node_of_a_cell_that_overflows(shell, variables):
    run(shell, "%%npu model -o y\nsquares = (x * 1000) ** 2\ny = np.sqrt(squares + 1)")
    assert run(shell, "%npu compare model").first_bad == "squares"
    assert run(shell, "%npu compare --precision bfloat16 model, {'x': x} --tolerance=0.1").first_bad is None
    run(shell, "%%npu narrow --precision bfloat16\ny = x * 3")
    assert run(shell, "%npu compare narrow").precision == "bfloat16"
    with pytest.raises(UsageError, match="takes a Model"):
        run(shell, "%npu compare x")


@pytest.mark.parametrize(
    ("option", "shown"), [("", "1 kernel"), ("--profile", "GB/s"), ("--inspect", "arena")]
)
def test_a_terminal_gets_plain_text(shell, variables, capsys, option, shown):
    run(shell, f"%%npu scaled {option}\ny = x * 2 + 1")
    output = capsys.readouterr().out
    assert output.startswith("scaled: ")
    assert shown in output


def test_a_failed_magic_fails_a_notebook_and_names_its_line_without_our_frames(tmp_path):
    cells = ["%load_ext ipython_ext\nimport numpy as np\nx = np.ones((3, 4))", "%%npu\nh = x + 1\ny = h @ x"]
    notebook = notebook_of(["%colors nocolor", *cells])
    with pytest.raises(CellExecutionError):
        execute(notebook, tmp_path)
    (error,) = notebook.cells[-1].outputs
    traceback = "\n".join(error.traceback)
    if IPython.version_info >= (8,):  # Version 7 calls a cell by the kernel's file for it.
        assert "Cell In[3], line 3" in traceback
        assert ".py" not in traceback
    assert "geruntime" not in traceback
    assert "----> 3 y = h @ x" in traceback
    assert "run_cell_magic" not in traceback
    assert (error.ename, error.evalue[:7]) == ("ValueError", "matmul:")


def test_a_syntax_error_is_shown_as_a_plain_cells_is(shell, capsys):
    shown = []
    for first_line in ("# plain", "%%npu"):
        assert not shell.run_cell(first_line + "\ny = 1\nz = 1 +* 2").success
        shown.append(capsys.readouterr().out.partition(", ")[::2])
    assert shown[1][0].split()[0] == shown[0][0].split()[0]  # "Cell", or before IPython 8 "File"
    assert shown[1][1] == shown[0][1]
    assert shown[1][1].startswith("line 3")


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("--fast", UsageError, "unrecognized"),
        ("2nd", UsageError, "not a variable's name"),
        ("-o y,", UsageError, "not a variable's name"),
        ("y", ge.GeError, "would replace the variable 'y'"),
        ("x", ge.GeError, "would replace the variable 'x'"),
        ("y = x + 1", UsageError, "lines below"),
        ("-o z", ge.GeError, "'z', which the cell does not assign"),
        ("--precision float3", ge.GeError, "float3"),
        ("--device abacus", ge.GeError, "no device 'abacus'"),
    ],
)
def test_a_bad_option_is_named(shell, variables, line, kind, message):
    with pytest.raises(kind, match=message):
        run(shell, f"%%npu {line}\ny = x + 1")
    assert "y" not in variables


def test_other_magics_work_inside_the_cell(shell, variables):
    run(shell, "%%npu\nh = x + 1\nnames = %who_ls ndarray")
    assert variables["names"] == ["b", "h", "w", "x"]


def test_a_cell_keeps_no_array_alive(shell, variables):
    run(shell, "%%npu\nx += 1\nprint(x.sum())\ny = x * 2")
    assert sys.getrefcount(variables["x"]) == sys.getrefcount(variables["w"])


def test_autoreload_reaches_a_jit_function_and_its_helpers(tmp_path):
    module = (
        "import geruntime as ge\ndef g(x): return x * {0}\n@ge.jit(strict=True)\ndef f(x): return g(x) + {0}"
    )
    write = "path.write_text({!r}); os.utime(path, (time.time() + {},) * 2)".format
    cells = [
        "%load_ext autoreload\n%autoreload 2\nimport os, pathlib, time, numpy as np\npath = pathlib.Path('mine.py')",
        write(module.format(2), 0) + "\nfrom mine import f\nassert f(np.ones(1)) == 4",
        write(module.format(30), 5),
        "assert f(np.ones(1)) == 60",
    ]
    execute(notebook_of(cells), tmp_path)
