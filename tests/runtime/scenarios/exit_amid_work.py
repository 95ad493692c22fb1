"""Ends with every kind of owner of memory alive, and with daemon threads inside kernels, copies and NumPy."""

import threading

import numpy as np

import geruntime as ge


class Lender(ge.Allocator):
    def malloc(self, size):
        memory = np.empty(size, np.uint8)
        return ge.MemBlock(memory.ctypes.data, size, owner=memory)


ge.set_num_threads(3)
t = ge.zeros((1024, 1024))
session = ge.Session(allocator=Lender())
total = session.variable(t)
chain = ge.jit(lambda x: (x + x).T @ x[:, :64], session=session, strict=True)
on_the_reference_engine = ge.jit(lambda x: np.sin(x.astype(np.complex64)), strict=True)
cycle = [
    t,
    t.numpy(),
    memoryview(t),
    t.__dlpack__(),
    np.from_dlpack(t),
    t.borrow(),
    t.to_ge(),
    iter(t),
    total,
]
cycle += [cycle, ge.plan_copy(t[1:], t[:-1]), ge.to_device([t], "cpu", allocator=Lender()), ge.Stream()]

jobs = [
    lambda: chain(t),
    lambda: on_the_reference_engine(t[:64]),
    lambda: total.assign(t),
    lambda: t.T.astype("bfloat16"),
    lambda: np.from_dlpack(ge.zeros(1 << 20)),
]
all_are_at_work = threading.Barrier(len(jobs) + 1)


def repeat(job):
    job()
    all_are_at_work.wait()
    while True:
        job()


for job in jobs:
    threading.Thread(target=repeat, args=[job], daemon=True).start()
all_are_at_work.wait(120)
chain(t)
print("done")
