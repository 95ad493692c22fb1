import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import geruntime as ge
from geruntime.devices.cpu import backend, kernel_cache
from tests.plans import normal, softmax

X = normal(4, 24)


class Machine:
    """An empty cache, and a compiler that counts its runs."""

    def __init__(self, folder, monkeypatch):
        self.monkeypatch, self.log, self.kernels = (
            monkeypatch,
            folder / "runs",
            folder / "é cache" / "kernels",
        )
        self.script = folder / "cc"
        self.install(f'echo >> "{self.log}"; exec {shutil.which("cc")} "$@"')
        monkeypatch.setenv("CC", str(self.script))
        monkeypatch.setenv("GERUNTIME_CACHE_DIR", str(self.kernels.parent))
        self.restart()

    def install(self, commands):
        self.script.write_text(f"#!/bin/sh\n{commands}\n")
        self.script.chmod(0o755)

    def restart(self):
        self.monkeypatch.setattr(kernel_cache, "_loaded", {})

    @property
    def runs(self):
        return len(self.log.read_text()) if self.log.exists() else 0


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def check(scale=2.0, x=X):
    np.testing.assert_allclose(ge.jit(lambda x: x * scale + 0.5)(x), x * scale + 0.5)


def test_new_scalars_contents_and_sizes_start_no_compiler(machine):
    check()
    check(0.5, -X)
    check(3, normal(100, 40))
    assert machine.runs == 1


def test_several_kernels_share_a_run_and_each_is_found_again(machine, set_threads):
    set_threads(1)
    ge.jit(lambda x: (np.abs(x), softmax(x), np.abs(x[::-1][::-1] + 0)))(X)
    machine.restart()
    ge.jit(softmax)(X)
    ge.jit(lambda x: np.abs(x))(X)
    assert machine.runs == 1
    assert machine.kernels.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("kept", [0, 100, 5000, -1])
def test_a_truncated_library_is_compiled_again(machine, kept):
    check()
    (library,) = machine.kernels.iterdir()
    contents = library.read_bytes()
    library.unlink()  # this process has the old file mapped
    library.write_bytes(contents[:kept])
    machine.restart()
    check()
    assert machine.runs == 2


def test_the_cache_is_bounded(machine, monkeypatch):
    monkeypatch.setattr(kernel_cache, "CACHE_LIMIT_BYTES", 1)
    check()
    ge.jit(softmax)(X)
    assert len(list(machine.kernels.iterdir())) == 1


def test_eight_threads_on_a_cold_cache(machine):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(8)))
    assert len(list(machine.kernels.iterdir())) == 1


@pytest.mark.parametrize("fault", ["others can write", "not a folder"])
def test_an_unusable_folder_warns_once_and_is_left_alone(machine, fault):
    machine.kernels.parent.mkdir()
    if fault == "not a folder":
        machine.kernels.touch()
    else:
        machine.kernels.mkdir()
        machine.kernels.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="GERUNTIME_CACHE_DIR"):
        check()
    ge.jit(softmax)(X)
    assert not list(machine.kernels.parent.rglob("*.so"))


def test_a_failing_compiler_is_quoted_and_leaves_nothing_behind(machine):
    machine.install("echo out of ideas >&2; exit 3")
    with pytest.raises(ge.GeError, match=r"(?s)status 3.*CC.*out of ideas"):
        check()
    assert not list(machine.kernels.iterdir())


def test_with_no_compiler_the_reference_engine_runs_after_one_warning(machine, monkeypatch):
    machine.script.unlink()
    monkeypatch.setattr(backend, "_missing_compilers", set())
    with pytest.warns(RuntimeWarning, match="set CC"):
        check()

    def function(x):
        return (
            softmax(np.concatenate([x, x[::-1]]).T @ np.take(x, [0, 1, 2, 3] * 2, 0)),
            x.argmax(),
            x.reshape(-1),
        )

    model = ge.jit(function)
    for got, wanted in zip(model(X), function(X), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4)
    assert not model.plan({"x": X}).kernels
