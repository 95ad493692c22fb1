import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "geruntime"
LAYERS = [
    "core", "transfer", "graph", "onnx", "compiler", "codegen", "tasks", "devices", "runtime", "analysis",
    "views", "frontends",
]  # fmt: skip
IMPORT = re.compile(r"^\s*(?:from|c?import) (?:geruntime\.|\.\.)(\w+)", re.MULTILINE)
FOLDERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


@pytest.mark.parametrize("layer", FOLDERS)
def test_a_layer_imports_only_earlier_layers(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    for path in (PACKAGE / layer).rglob("*"):
        if path.suffix in {".py", ".pyi", ".pyx", ".pxd"}:
            assert set(IMPORT.findall(path.read_text())) <= allowed, path


def test_importing_the_package_loads_no_optional_library():
    script = "import sys, geruntime; print(*{name.partition('.')[0] for name in sys.modules})"
    run = subprocess.run([sys.executable, "-c", script], cwd=PACKAGE.parent, capture_output=True, check=True)
    assert not set(run.stdout.decode().split()) & {"IPython", "ipywidgets", "onnx", "cuda", "torch"}
