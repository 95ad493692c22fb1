import errno
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import geruntime as ge
from geruntime.devices import kernel_cache
from geruntime.devices.cpu import backend
from geruntime.devices.cpu.compiler import CCompiler, compiler_command
from tests.plans import normal, softmax

X = normal(4, 24)
CC = shlex.join(compiler_command())
SCRIPT = "import numpy as np, geruntime as ge; assert ge.jit(abs, strict=True)(-np.ones(9)).sum() == 9"
CHILD = [sys.executable, "-Werror", "-c", SCRIPT]


class Machine:
    """An empty cache, and a compiler that counts its runs."""

    def __init__(self, folder, monkeypatch):
        self.monkeypatch, self.log, self.kernels = (
            monkeypatch,
            folder / "runs",
            folder / "é cache" / "kernels",
        )
        self.script = folder / "cc"
        self.install(f'exec {CC} "$@"')
        self.temporary = folder / "temporary"
        self.temporary.mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(self.temporary))
        monkeypatch.setenv("CC", str(self.script))
        monkeypatch.setenv("GERUNTIME_CACHE_DIR", str(self.kernels.parent))
        self.restart()

    def install(self, commands):
        self.script.write_text(f'#!/bin/sh\necho >> "{self.log}"\n{commands}\n')
        self.script.chmod(0o755)

    def restart(self):
        self.monkeypatch.setattr(kernel_cache, "_loaded", {})
        self.monkeypatch.setattr(kernel_cache, "_bytes_until_trim", Counter())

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
    monkeypatch.setattr(kernel_cache, "TRIM_INTERVAL_BYTES", 1)
    check()
    ge.jit(softmax)(X)
    assert len(list(machine.kernels.iterdir())) == 1


def test_a_process_trims_the_cache_at_its_first_compile_and_not_at_each(machine, monkeypatch):
    monkeypatch.setattr(kernel_cache, "CACHE_LIMIT_BYTES", 1)
    check()
    ge.jit(softmax)(X)
    assert len(list(machine.kernels.iterdir())) == 2
    machine.restart()
    ge.jit(abs)(X)
    assert len(list(machine.kernels.iterdir())) == 1


def test_eight_threads_on_a_cold_cache(machine):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(8)))
    assert len(list(machine.kernels.iterdir())) == 1


def test_four_processes_on_a_cold_cache(machine):
    # Each compiler waits until all four have begun, so that all file the same kernel at once.
    machine.install(f'while [ $(wc -l < "{machine.log}") -lt 4 ]; do sleep 0.02; done; exec {CC} "$@"')
    children = [subprocess.Popen(CHILD) for _ in range(4)]
    assert [child.wait(120) for child in children] == [0] * 4
    assert len(list(machine.kernels.iterdir())) == 1
    assert ge.jit(abs)(-np.ones(9)).sum() == 9
    assert machine.runs == 4


def test_a_process_killed_while_a_library_is_written_leaves_only_a_draft_which_is_cleared_later(machine):
    first_run = f'[ $(wc -l < "{machine.log}") = 1 ]'
    killed = 'for output; do :; done; truncate -s 5000 "$output"; kill -9 $PPID'
    machine.install(f'{CC} "$@"; if {first_run}; then {killed}; fi')
    assert subprocess.run(CHILD).returncode == -signal.SIGKILL
    (drafts,) = machine.kernels.iterdir()
    assert ge.jit(abs)(-np.ones(9)).sum() == 9
    assert drafts.is_dir(), "it might have belonged to a process that is still at work"
    os.utime(drafts, (0, time.time() - kernel_cache.ABANDONED_SECONDS - 1))
    machine.restart()
    check()
    assert not drafts.exists()


def test_ctrl_c_ends_the_compiler_with_all_its_stages_and_leaves_the_model_usable(machine, tmp_path):
    stage_file, stages = tmp_path / "stage", []
    machine.install(f'[ -e "{stage_file}" ] && exec {CC} "$@"; sleep 600 & echo $! > "{stage_file}"; wait')

    def press_ctrl_c():
        while not (stage_file.exists() and stage_file.read_text()):
            time.sleep(0.01)
        stage = psutil.Process(int(stage_file.read_text()))
        stages.extend([stage, stage.parent()])
        os.kill(os.getpid(), signal.SIGINT)

    model = ge.jit(softmax)
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        model(X)
    assert not list(machine.kernels.iterdir())
    np.testing.assert_allclose(model(X), softmax(X), rtol=1e-5)
    assert [has_ended(stage) for stage in stages] == [True, True]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_program_that_ignores_sigchld_can_compile(machine):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        check()
    finally:
        signal.signal(signal.SIGCHLD, before)


def fail_within(folder, monkeypatch, owner, name, error):
    """Make a function raise whenever one of its arguments is a path under `folder`."""
    original = getattr(owner, name)

    def failing(*arguments, **keywords):
        if any(isinstance(path, str | Path) and Path(path).is_relative_to(folder) for path in arguments):
            raise OSError(*error.args)  # a new one, since its traceback will hold tensors
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, failing)


FOLDER_FAULTS = {
    "read-only": (os, "mkdir", OSError(errno.EROFS, "Read-only file system")),
    "full": (Path, "write_bytes", OSError(errno.ENOSPC, "No space left on device")),
    "no-exec": (CCompiler, "load", OSError("failed to map segment from shared object")),
}


@pytest.mark.parametrize("fault", FOLDER_FAULTS)
def test_a_folder_that_fails_gives_way_to_a_temporary_one_and_then_to_an_error(machine, monkeypatch, fault):
    *_, error = FOLDER_FAULTS[fault]
    advice = f"{error.args[-1]}.*GERUNTIME_CACHE_DIR"
    ge.jit(abs)(X)
    machine.restart()
    fail_within(machine.kernels, monkeypatch, *FOLDER_FAULTS[fault])
    with pytest.warns(RuntimeWarning, match=advice):
        check()
    assert not list(machine.temporary.iterdir())

    fail_within(machine.temporary, monkeypatch, *FOLDER_FAULTS[fault])
    if fault != "no-exec":
        ge.jit(abs)(X)  # what the cache had already
    with pytest.raises(ge.GeError, match=advice):
        ge.jit(softmax)(X)


def test_a_disk_that_fills_up_under_the_compiler_is_not_blamed_on_it(machine):
    into_the_cache = f'case "$output" in "{machine.kernels}"*) ln -s /dev/full "$output"; exit 1;; esac'
    machine.install(f'for output; do :; done; {into_the_cache}; exec {CC} "$@"')
    with pytest.warns(RuntimeWarning, match="No space left.*GERUNTIME_CACHE_DIR"):
        check()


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


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("#!/bin/sh\necho out of ideas >&2; exit 3", "(?s)status 3.*CC.*out of ideas"),
        ("#!/bin/sh\nexit 0", "(?s)status 0.*CC"),
        ("#!/bin/sh\nkill -9 $$", "killed.*memory"),
        ("#!/no/such/shell", "cannot start.*CC"),
    ],
)
def test_a_failing_compiler_is_explained_and_leaves_nothing_behind(machine, script, message):
    machine.script.write_text(script)
    with pytest.raises(ge.GeError, match=message):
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
    thin = ge.jit(lambda x: x @ x[:3]).plan({"x": normal(5000, 3)})
    assert "matmul" in [node.op.name for node in thin.reference_nodes]
