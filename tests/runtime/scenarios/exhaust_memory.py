"""Caps the address space just above what is in use, asks for more in each way, and then lifts the cap."""

import re
import resource
from contextlib import contextmanager

import numpy as np
import psutil

import geruntime as ge

MIB = 1 << 20


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def refusal(job):
    ge.empty_cache()
    with room_for(4 * MIB):
        try:
            job()
        except ge.GeError as error:
            return f"{type(error).__name__}: {error}"
    return "none"


ge.set_num_threads(1)
x = np.arange(4 * MIB, dtype=np.int32).reshape(2048, 2048) % 7
t = ge.tensor(x.copy())
with_a_large_output = ge.jit(lambda x: x + 1, strict=True)
with_a_large_arena = ge.jit(lambda x: np.cumsum(x, 1, dtype=np.int32)[::-1, -1] + 1, strict=True)
assert with_a_large_arena.plan({"x": x}).memory.arena_bytes >= x.nbytes
with_a_large_output.plan({"x": x})

jobs = {
    "a tensor": (lambda: ge.zeros(x.shape, "int32"), 0 * x),
    "a cast": (lambda: t.astype("float32"), x),
    "a list": (lambda: ge.to_host([t[:64], t])[1], x),
    "an output": (lambda: with_a_large_output(x), x + 1),
    "an arena": (lambda: with_a_large_arena(x), x.sum(1)[::-1] + 1),
    "a copy's workspace": (lambda: ge.copy(t, t.T) or t, x.T),
}
for name, (job, expected) in jobs.items():
    blocks = ge.memory_stats().live_blocks
    assert re.match("GeMemoryError: .*cannot allocate .* bytes", refusal(job)), name
    assert ge.memory_stats().live_blocks == blocks, name
    assert np.array_equal(job(), expected), name

# With no room for a thread's stack the caller does all the work, and the pool grows when it can.
ge.set_num_threads(4)
threads, out = psutil.Process().num_threads(), np.empty_like(x)
for work in (lambda: ge.copy(out, x.T), lambda: with_a_large_output(x, out=out)):
    with room_for(4 * MIB):
        work()
    assert psutil.Process().num_threads() == threads
assert np.array_equal(out, x + 1)
ge.copy(out, x.T)
assert psutil.Process().num_threads() == threads + 3
assert np.array_equal(out, x.T)
print("done")
