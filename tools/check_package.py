"""Installs geruntime in a new environment outside the checkout, and uses it there.

wheel    the wheel in dist/, first without extras
git      the last commit, through a git URL
lowest   the sdist in dist/, built and tested with the lowest versions that pyproject.toml allows
newest   the same with the newest versions, and without the `lab` and `cuda` extras, which a new Python lacks
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
EXTRAS = ("onnx", "hifloat8")
OUTER_VARIABLES = {"PYTHONPATH", "VIRTUAL_ENV"}
# The tests that lean most on Python's, NumPy's and the other dependencies' interfaces. None needs PyTorch.
TESTS = """
    tests/core/test_cimport.py tests/core/test_dtypes.py tests/core/test_eager_arithmetic.py tests/core/test_tensor.py
    tests/graph --ignore=tests/graph/test_attention.py tests/tracing tests/capture tests/ipython_ext
    tests/lab/test_model_files.py tests/lab/test_pickling.py tests/runtime/test_model.py
    tests/transfer/test_casts.py tests/views
"""
TEST_LIBRARIES = """
    beautifulsoup4 distributed huggingface_hub hypothesis ipykernel matplotlib mpmath nbclient nbconvert pandas pillow
    playwright pytest pytest-xdist scipy
"""
# ONNX Runtime comes months after a new Python.
TESTS_WITH_ONNX_RUNTIME = (
    "tests/frontends/test_cli.py tests/onnx/test_onnx_corners.py tests/onnx/test_onnx_import.py"
)
TESTS_OF_LAB_AND_CUDA = "tests/cuda/test_cuda_compiles.py tests/notebook"


class Environment:
    """A virtual environment with nothing in it, and the folder around it."""

    def __init__(self, folder: Path, python: str) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.python = folder / "venv/bin/python"
        self.run(python, "-m", "venv", "--without-pip", "venv")

    def run(self, *command: str | Path) -> None:
        """Run a command in the folder, with no way to the checkout's own package."""
        variables = {name: value for name, value in os.environ.items() if name not in OUTER_VARIABLES}
        subprocess.run(command, cwd=self.folder, env=variables, check=True)

    def install(self, *arguments: str | Path) -> None:
        """Install with pip, as a user would."""
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        self.run(*pip, "install", "--quiet", "--no-compile", *arguments)

    def smoke_test(self) -> None:
        """Run a cell, and a model if ONNX is installed."""
        self.run(self.python, ROOT / "tools/smoke_test.py")

    def tests_with_onnx_runtime(self) -> list[str]:
        """Install ONNX Runtime if there is one for this Python, and return the tests that can then run."""
        try:
            self.install("onnxruntime")
        except subprocess.CalledProcessError:
            print(f"ONNX Runtime cannot be installed, so these are left out: {TESTS_WITH_ONNX_RUNTIME}")
            return []
        return TESTS_WITH_ONNX_RUNTIME.split()

    def test(self, tests: list[str]) -> None:
        """Run a part of the tests on the installed package."""
        for name in ("benchmarks", "docs", "tests", "tools", "tutorials"):
            shutil.copytree(ROOT / name, self.folder / name, dirs_exist_ok=True)
        shutil.copy(ROOT / "pyproject.toml", self.folder)
        self.run(self.python, "-m", "pytest", "-q", "--numprocesses=auto", "--dist=loadfile", *tests)


def distribution(pattern: str) -> Path:
    """Return the one file in dist/ that matches."""
    (path,) = ROOT.glob(f"dist/{pattern}")
    return path


def check_contents(wheel: Path) -> None:
    """Fail if the wheel lacks a file of the package, other than the sources of its extensions."""
    wanted = {
        path.relative_to(ROOT).as_posix()
        for package in ("geruntime", "ipython_ext")
        for path in (ROOT / package).rglob("*.*")
        if path.suffix not in {".c", ".pyc", ".pyx", ".so"} and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        if missing := wanted.difference(archive.namelist()):
            sys.exit(f"{wheel.name} lacks {', '.join(sorted(missing))}")


def requirements(*extras: str, lowest: bool) -> list[str]:
    """Return what building and running take, with `extras`. An extra may raise a lower bound."""
    needed = [
        *PROJECT["build-system"]["requires"],
        *PROJECT["project"]["dependencies"],
        *(line for name in extras for line in PROJECT["project"]["optional-dependencies"][name]),
    ]
    lines = {line.partition(">=")[0]: line for line in needed if not line.startswith("geruntime")}.values()
    return [line.replace(">=", "==") if lowest else line for line in lines]


def main() -> None:
    """Run one check."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["wheel", "git", "lowest", "newest"])
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the new environment")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make it there, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        environment = Environment((options.keep or Path(folder)).resolve(), options.python)
        if options.check == "wheel":
            wheel = distribution("*.whl")
            check_contents(wheel)
            environment.install(wheel)
            environment.smoke_test()
            environment.install(f"{wheel}[onnx]")
            environment.smoke_test()
        elif options.check == "git":
            environment.install(f"geruntime[onnx] @ git+{ROOT.as_uri()}")
            environment.smoke_test()
        else:
            lowest = options.check == "lowest"
            environment.install(*requirements(*EXTRAS, lowest=lowest), *TEST_LIBRARIES.split())
            environment.install("--no-build-isolation", "--no-deps", distribution("*.tar.gz"))
            environment.smoke_test()
            environment.test(TESTS.split() + environment.tests_with_onnx_runtime())
            if lowest:
                environment.install(*requirements(*EXTRAS, "lab", "cuda", lowest=True))
                environment.test(TESTS_OF_LAB_AND_CUDA.split())


if __name__ == "__main__":
    main()
