import re
import subprocess
import sys
from graphlib import TopologicalSorter
from itertools import permutations
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "geruntime"
LAYERS = [
    "core", "transfer", "graph", "tracing", "onnx", "compiler", "codegen", "tasks", "devices", "runtime",
    "capture", "analysis", "views", "frontends",
]  # fmt: skip
IMPORT = re.compile(
    r"^\s*(?:c?import (geruntime[\w.]*)|from (geruntime[\w.]*) c?import (\([^)]*\)|.*))", re.MULTILINE
)
SLOW_IMPORTS = re.compile(
    r"asyncio|concurrent|json|logging|multiprocessing|numpy\.(ma|random|testing)\b"
    r"|geruntime\.(compiler|codegen|tasks|runtime|capture|analysis|views|frontends|onnx\.|\w+\.cuda)"
)
FOLDERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
DEVICES = [f"devices.{path.parent.name}" for path in PACKAGE.glob("devices/*/__init__.py")]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in {".py", ".pyi", ".pyx", ".pxd"}]
MODULES = set(map(module_name, SOURCES))


def imports_of(path):
    """Yield our modules that a file imports, whether at its top, in a function or for the type checker."""
    for whole, package, names in IMPORT.findall(path.read_text()):
        for name in re.findall(r"\w+", re.sub(r"#.*| as \w+", "", names)) or [""]:
            yield f"{package}.{name}" if f"{package}.{name}" in MODULES else package or whole


def import_graph(suffixes=(".py", ".pyi", ".pyx", ".pxd")):
    graph = {module: set() for module in MODULES}
    for path in SOURCES:
        if path.suffix in suffixes:
            graph[module_name(path)] |= set(imports_of(path)) - {module_name(path)}
    return graph


def imported_by(package):
    graph = import_graph()
    imported = set().union(*(graph[x] for x in graph if f"{x}.".startswith(f"geruntime.{package}.")))
    assert imported
    return {f"{module}.".removeprefix("geruntime.") for module in imported}


@pytest.mark.parametrize("layer", FOLDERS)
def test_a_layer_imports_only_earlier_layers(layer):
    assert {module.partition(".")[0] for module in imported_by(layer)} <= {*LAYERS[: LAYERS.index(layer) + 1]}


@pytest.mark.parametrize(("one", "other"), [*permutations(["tracing", "onnx"]), *permutations(DEVICES, 2)])
def test_neither_imports_the_other(one, other):
    assert not [module for module in imported_by(one) if module.startswith(f"{other}.")]


def test_there_is_no_import_circle():
    # A stub may name the type of a later module, as Tensor.to_rt's must.
    TopologicalSorter(import_graph((".py", ".pyx", ".pxd"))).prepare()


def test_the_kernels_are_c_alone():
    assert {path.suffix for path in (PACKAGE / "kernels").rglob("*.*")} == {".c", ".h"}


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
