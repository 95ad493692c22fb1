"""Uses an installed geruntime as a new user would: `%%npu`, a widget, and with the `onnx` extra, `geruntime run`.

It needs nothing that the package does not, so it also tests the wheels that cibuildwheel makes.
"""

import importlib.util
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

SCRIPTS = Path(sysconfig.get_path("scripts"))
# With warnings as errors, a fall back to the reference engine fails.
SESSION = """
import warnings
import numpy as np
from IPython import get_ipython

warnings.simplefilter("error")
warnings.filterwarnings("ignore", "Deprecated in traitlets|The `ipykernel.comm")  # by ipywidgets 7
np.seterr(all="ignore")  # or only NumPy could raise its warnings
get_ipython().run_line_magic("load_ext", "geruntime")
x, w = np.random.default_rng(0).random((2, 64, 64), np.float32)
get_ipython().run_cell("%%npu block -o y\\nh = np.tanh(x @ w / 64)\\ny = h / h.sum(-1, keepdims=True)").raise_error()
h = np.tanh(x @ w / 64)
np.testing.assert_allclose(y, h / h.sum(-1, keepdims=True), rtol=1e-5)

import geruntime as ge
from ipython_ext.widgets.explorer import ModelExplorer

assert "site-packages" in ge.__file__, ge.__file__
plan = block.plan({"x": x, "w": w})
assert plan.kernels and not plan.notes and "<svg" in plan._repr_html_()
explorer = ModelExplorer(plan, model=block, feeds={"x": x, "w": w})
explorer.choose(plan.graph.outputs["y"])
explorer.tabs.selected_index = 1
assert explorer.tabs.get_title(1) == "Kernel" and "tanh" in explorer.code.html
explorer.close()
assert ge.tensor(x).T.astype("float16").tobytes() == x.T.astype(np.float16).tobytes()
"""
MODEL = """
<ir_version: 10, opset_import: ["": 20]>
net (float[n, 3] x) => (float[n, 3] y) { y = Softmax(x) }
"""


def run(folder: Path, script: str, *arguments: str) -> None:
    """Run an installed command, with a kernel cache and an IPython profile of its own."""
    private = {"GERUNTIME_CACHE_DIR": str(folder / "cache"), "IPYTHONDIR": str(folder / "ipython")}
    subprocess.run([SCRIPTS / script, *arguments], cwd=folder, env=os.environ | private, check=True)


def run_a_cell(folder: Path) -> None:
    """Check the magic in terminal IPython."""
    (folder / "session.py").write_text(SESSION)
    run(folder, "ipython", "session.py")


def run_a_model(folder: Path) -> None:
    """Check the command line."""
    import onnx.parser

    x = np.float32([[1, 2, 3], [0, 0, 0]])
    np.save(folder / "x.npy", x)
    onnx.save(onnx.parser.parse_model(MODEL), folder / "net.onnx")
    run(folder, "geruntime", "run", "net.onnx", "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(
        np.load(folder / "y.npy"), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-6
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        run(Path(name), "geruntime", "info")
        run_a_cell(Path(name))
        if importlib.util.find_spec("onnx"):
            run_a_model(Path(name))
