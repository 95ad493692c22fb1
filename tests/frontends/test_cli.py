import io
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

from geruntime.core import progress
from geruntime.frontends import progress_bar
from geruntime.frontends.cli import main
from tests.onnx.onnx_support import parse
from tests.processes import python, slow_compiler
from tests.view_support import HOSTILE, layered_onnx, words

X = np.random.default_rng(0).standard_normal((3, 8), np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layered_onnx(2), "net.onnx")
    np.save("x.npy", X)
    np.savez("x.npz", net_x=X)
    save_file({"net_x": X}, "x.safetensors")


@pytest.mark.parametrize(
    ("given", "output", "read"),
    [
        ("x.npy", "y.npy", np.load),
        ("net_x=x.npy", "y.npz", lambda path: np.load(io.BytesIO(Path(path).read_bytes()))["net_y"]),
        ("x.npz", "y.safetensors", lambda path: load_file(path)["net_y"]),
        ("x.safetensors", "y.npy", np.load),
    ],
)
def test_run_gives_what_onnx_runtime_gives(given, output, read, capsys):
    assert main(["run", "net.onnx", given, "-o", output]) == 0
    (expected,) = onnxruntime.InferenceSession("net.onnx").run(None, {"net_x": X})
    np.testing.assert_allclose(read(output), expected, atol=1e-5)
    assert re.search(rf"net_y +float32 3×8 +{expected.min():.4g} ", capsys.readouterr().out)


@pytest.mark.parametrize("shape", ["[1]", "[]"], ids=["one graph", "a graph for each shape"])
def test_a_file_that_is_named_after_an_input_feeds_that_input(shape):
    body = f"(float{shape} a, float[1] b, float[1] w) => (y) {{ d = Sub(a, b)  y = Mul(d, w) }}"
    onnx.save(parse(body, w=np.float32([1])), "sub.onnx")
    a, b = np.float32([[5], [2]])
    for name, value in {"a": a, "b": b, "other": a, "w": b}.items():
        np.save(name, value)
    Path("B.NPY").write_bytes(Path("b.npy").read_bytes())
    np.savez("both", a, b)
    np.savez("b", b)
    for files in (
        "b.npy a.npy",
        "b.npy other.npy",
        "other.npy b.npy",
        "B.NPY a.npy",
        "both.npz",
        "b.npz a.npy",
    ):
        assert main(["run", "sub.onnx", *files.split(), "-o", "Y.NPY"]) == 0
        assert np.load("Y.NPY") == 3
    assert main(["run", "sub.onnx", "w.npy", "a.npy", "b.npy", "-o", "y.npy"]) == 0
    assert np.load("y.npy") == 6


def test_options_may_stand_anywhere_and_fetch_adds_a_value():
    assert main(["run", "net.onnx", "--fetch", "/net/layer.0/product", "x.npy", "-o", "y.safetensors"]) == 0
    weights = onnx.numpy_helper.to_array(onnx.load("net.onnx").graph.initializer[0])
    np.testing.assert_allclose(load_file("y.safetensors")["/net/layer.0/product"], X @ weights, atol=1e-5)


@pytest.mark.parametrize("inputs", [["x.npy"], ["--size", f"{HOSTILE}_rows=3"]], ids=["files", "zeros"])
def test_a_report_is_one_inert_file(inputs):
    onnx.save(layered_onnx(2, HOSTILE), "hostile.onnx")
    assert main(["report", "hostile.onnx", *inputs]) == 0
    shown = words(re.search(r"<body[^>]*>(.*)</body>", Path("report.html").read_text("utf-8"), re.DOTALL)[1])
    assert all(part in shown for part in ("<img src=x", "3×8", "live at the peak", "ge_kernel_", "GFLOP/s"))


def test_info_describes_a_model_or_the_machine(capsys):
    assert main(["info", "net.onnx"]) == 0
    assert "net_x  float32 net_rows×8" in capsys.readouterr().out
    assert "C compiler" in python("-m", "geruntime", "info").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run x.npy x.npy", "is a NumPy file"),
        ("run net.onnx", "'net_x' is missing"),
        ("run net.onnx net.onnx", "ends in .npy"),
        ("run net.onnx objects.npy", "not a NumPy file of numbers"),
        ("run net.onnx empty.npy", "is empty"),
        ("run net.onnx cut.npz", "damaged"),
        ("run net.onnx text.npy", "not an array of numbers"),
        ("run net.onnx other=x.npy", "no input named 'other'"),
        ("run net.onnx x.npy x.npy", "more files than inputs"),
        ("run net.onnx x.npz net_x=x.npy", "given twice"),
        ("run net.onnx x.npy -o x.npy", "also an input"),
        ("run net.onnx x.npy -o y.npy --fetch /net/layer.0/product", "holds one array"),
        ("run net.onnx x.npy --device tpu", "no device"),
        ("run net.onnx x.npy --threads 0", "thread"),
        ("report net.onnx -o net.onnx", "also an input"),
        ("report apart.onnx -o weights", "a part of the model"),
        ("run apart.onnx x.npy -o link.npy", "a part of the model"),
        ("run net.onnx mixed.npz", "holds 'notes' as pickled objects"),
        ("report net.onnx --size batch=2", "net_rows"),
        ("report net.onnx x.npy --size net_rows=2", "no INPUT"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(arguments, message, capsys):
    np.save("objects.npy", np.array([{}]))
    np.savez("mixed.npz", net_x=X, notes={})
    onnx.save(layered_onnx(2), "apart.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("link.npy").symlink_to("weights")
    np.save("text.npy", np.array(["a"]))
    Path("empty.npy").touch()
    Path("cut.npz").write_bytes(Path("x.npz").read_bytes()[:60])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_slow_compile_shows_a_bar_in_a_terminal_and_erases_it(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("CC", slow_compiler(tmp_path, 0.5))
    monkeypatch.setattr(progress_bar, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(progress, "listeners", [])
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    assert main(["run", "net.onnx", "x.npy"]) == 0
    *_, drawn, erased, _ = terminal.getvalue().split("\r")
    assert "compiling kernels" in drawn
    assert erased.isspace()
