"""Times what `ge.jit` adds to a call: its guards, its way back to Python, and weights that it may not pack."""

import tracemalloc
from functools import partial

import numpy as np
from harness import describe_machine, figure, measure, table, usable_cpus

import geruntime as ge

rng = np.random.default_rng(0)


def affine(x):
    return x * 2 + 1


class Layer:
    def __init__(self, size):
        self.gain, self.bias = 0.5, np.ones(size, np.float32)

    def forward(self, x):
        return np.maximum(x * self.gain + self.bias, 0)


def noisy(x):
    return np.sort(x + rng.random())


def collatz(number):
    steps = 0
    while number != 1:
        number, steps = number // 2 if number % 2 == 0 else 3 * number + 1, steps + 1
    return steps


def talkative(x):
    h = np.tanh(x * x + 1) * x - 0.5
    return np.sqrt(np.abs(h * h - x)) + 1 if h[0] < 100 else h


def poke(z):
    z[0] = 2


def product(weights):
    return lambda x: x @ weights


def cases():
    """Yield a name, a function, its arguments, and whether it is one graph."""
    small, weights = np.ones(16, np.float32), rng.standard_normal((1024, 1024), np.float32)
    yield "`x * 2 + 1` on 16 elements", affine, [small], True
    yield (
        "a method on 16 elements, with a float and an array in `self`",
        Layer.forward,
        [Layer(16), small],
        True,
    )
    yield "nothing to compile: a random draw and a sort of 16 elements", noisy, [small], False
    yield "nothing to compile: a loop over integers", collatz, [27], False
    yield "two graphs and a branch, on 4 million elements", talkative, [np.ones(1 << 22, np.float32)], False
    for rows in (1, 8, 256):
        x = rng.standard_normal((rows, 1024), np.float32)
        yield f"{rows}×1024 times a weight of 1024×1024 in a closure", product(weights), [x], True


def bytes_for_a_write():
    """Return all that the first call of `z[0] = 2` allocates, its tracing and compiling included."""
    z = np.zeros(16 << 20)
    ge.empty_cache()
    before = ge.memory_stats()
    tracemalloc.start()
    ge.jit(poke, strict=True)(z)
    after, peak = ge.memory_stats(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak + after.live_bytes + after.cached_bytes - before.live_bytes


def main():
    rows = []
    for name, function, arguments, is_graph in cases():
        calls = {
            "plain": partial(function, *arguments),
            "jit": partial(ge.jit(function, strict=is_graph), *arguments),
        }
        if is_graph:
            fixed = partial(function, *arguments[:-1])
            calls["trace"] = partial(ge.compile(ge.trace(fixed, arguments[-1])), arguments[-1])
            np.testing.assert_allclose(calls["jit"](), calls["plain"](), atol=1e-3)
        times = measure(calls, rounds=9, idle_seconds=0.15 if "weight" in name else 0)
        rows.append(
            [name, *(figure(times[x] * 1e6 if x in times else None) for x in ("plain", "jit", "trace"))]
        )
    print(describe_machine(usable_cpus(), ["numpy"]), end="\n\n")
    print(table(["case (µs)", "undecorated", "`ge.jit`", "`ge.trace`"], rows))
    print(f"\nThe first call of `z[0] = 2` on 128 MB allocates {figure(bytes_for_a_write() / 1e3)} kB.")


if __name__ == "__main__":
    main()
