"""Forks while threads are inside the planner, a compile and an import, and others run, copy and assign."""

import faulthandler
import os
import shlex
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np

import geruntime as ge
from geruntime.core.forks import cached_property
from geruntime.core.hooks import import_late
from geruntime.devices.cpu.compiler import compiler_command

warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
ge.set_num_threads(3)
x = np.arange(1 << 19, dtype=np.float32).reshape(512, -1)
session = ge.Session()
up, down = session.variable(np.zeros_like(x)), session.variable(np.zeros_like(x))
double = ge.jit(lambda x: x + x, strict=True)
stop = threading.Event()


@ge.jit(strict=True)
def step(x):
    up.assign(up + x)
    down.assign(down - x)
    return up + down


class Planned:
    def __init__(self, begun):
        self.begun = begun

    @cached_property
    def value(self):
        self.begun.set()
        return stop.wait()


def work():
    assert not step(x).any(), "the variables are from two different moments"
    assert np.array_equal(double(x), 2 * x)
    assert np.array_equal(ge.tensor(x).T.astype("float64"), x.T)


def keep_working():
    while not stop.is_set():
        work()


def in_the_child():
    faulthandler.dump_traceback_later(120, exit=True)
    stop.set()
    work()
    assert import_late("slow_to_import:done")
    assert Planned(threading.Event()).value
    assert ge.jit(np.negative, strict=True)(x[0]).min() == -x[0].max()


# A compiler that holds its first run until it is told to go on.
folder = Path(sys.argv[1])
begun, go_on, compiler = folder / "begun", folder / "go on", folder / "cc"
hold = f'mkdir "{begun}" 2>&- && until [ -e "{go_on}" ]; do sleep 0.02; done'
compiler.write_text(f'#!/bin/sh\n{hold}\nexec {shlex.join(compiler_command())} "$@"\n')
compiler.chmod(0o700)
work()
os.environ.update(CC=str(compiler), GERUNTIME_CACHE_DIR=str(folder))

planned, compiled = Planned(threading.Event()), []
jobs = [
    keep_working,
    keep_working,
    lambda: planned.value,
    lambda: compiled.append(ge.jit(abs, strict=True)(-x)),
]
threads = [threading.Thread(target=job, daemon=True) for job in jobs]
for thread in threads:
    thread.start()
planned.begun.wait()
while not begun.exists():
    time.sleep(0.01)

importing = threading.Event()
(folder / "slow_to_import.py").write_text(
    "import __main__, time; __main__.importing.set(); time.sleep(0.3); done = 1"
)
sys.path.append(str(folder))
threading.Thread(target=import_late, args=["slow_to_import:done"]).start()
importing.wait()

for _ in range(3):
    if (child := os.fork()) == 0:
        in_the_child()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

go_on.touch()
stop.set()
for thread in threads:
    thread.join()
assert np.array_equal(compiled[0], x)
work()
print("done")
