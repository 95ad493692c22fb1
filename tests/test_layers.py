import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "geruntime"
LAYERS = [
    "core", "transfer", "graph", "tracing", "onnx", "compiler", "codegen", "tasks", "devices", "runtime",
    "capture", "analysis", "views", "frontends",
]  # fmt: skip
IMPORT = re.compile(r"^\s*(?:from|c?import) (?:geruntime\.|\.\.)(\w+)", re.MULTILINE)
SLOW_IMPORTS = re.compile(
    r"asyncio|concurrent|json|logging|multiprocessing|numpy\.(ma|random|testing)\b"
    r"|geruntime\.(compiler|codegen|tasks|runtime|capture|analysis|views|frontends|onnx\.|\w+\.cuda)"
)
FOLDERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


@pytest.mark.parametrize("layer", FOLDERS)
def test_a_layer_imports_only_earlier_layers(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    for path in (PACKAGE / layer).rglob("*"):
        if path.suffix in {".py", ".pyi", ".pyx", ".pxd"}:
            assert set(IMPORT.findall(path.read_text())) <= allowed, path


def test_importing_the_package_leaves_the_compiler_for_later():
    script = (
        "import sys, numpy, ml_dtypes; before = set(sys.modules); import geruntime; "
        "print(*sys.modules.keys() - before)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=PACKAGE.parent, capture_output=True, check=True)
    loaded = run.stdout.decode().split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {name for name in packages if not name.startswith(("_", "cython"))} <= {"geruntime", "numpy"}
    assert not [name for name in loaded if SLOW_IMPORTS.match(name)]
