"""Compiles a transformer block written in NumPy, checks it against NumPy, and shows what became of it."""

import statistics
import time

import numpy as np
from IPython.lib.pretty import pretty

import geruntime as ge

BATCH, TOKENS, WIDTH, HEADS = 4, 128, 256, 8


def make_block(rng):
    """Return a transformer block with random weights, in plain NumPy."""

    def weights(rows, columns):
        return rng.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)

    wq, wk, wv, wo = (weights(WIDTH, WIDTH) for _ in range(4))
    up, down = weights(WIDTH, 4 * WIDTH), weights(4 * WIDTH, WIDTH)

    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def heads(x):
        return x.reshape(BATCH, TOKENS, HEADS, -1).swapaxes(1, 2)

    def block(x):
        normed = norm(x)
        q, k, v = normed @ wq, normed @ wk, normed @ wv
        scores = heads(q) @ heads(k).swapaxes(2, 3) / (WIDTH // HEADS) ** 0.5
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        attention = powers / powers.sum(-1, keepdims=True)
        mixed = (attention @ heads(v)).swapaxes(1, 2)
        attended = x + mixed.reshape(x.shape) @ wo
        renormed = norm(attended)
        wide = renormed @ up
        hidden = 0.5 * wide * (1 + np.tanh(0.7978845608 * (wide + 0.044715 * wide * wide * wide)))
        y = attended + hidden @ down
        return y

    return block


def milliseconds(call, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main():
    rng = np.random.default_rng(0)
    block, x = make_block(rng), rng.standard_normal((BATCH, TOKENS, WIDTH), np.float32)
    start = time.perf_counter()
    model = ge.compile(ge.trace(block, x))  # unlike ge.jit, this copies the weights in, and packs them once
    compiling, ours = (time.perf_counter() - start) * 1e3, milliseconds(lambda: model(x), 21)
    profile = model.profile({"x": x})
    theirs = milliseconds(lambda: block(x), 7)
    result, expected = model(x), block(x)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)

    print(f"A transformer block on {x.shape} became {len(profile.tasks)} kernels.")
    # In a notebook these are pictures: `%npu graph model`, `%npu memory model` and `%npu profile model`.
    print(f"\n{pretty(profile.plan)}\n\n{pretty(profile)}\n")
    arena, peak = profile.plan.memory.arena_bytes, profile.plan.memory.peak_live_bytes
    print(f"Values between tasks share an arena of {arena:,} bytes, of which {peak:,} are live at the peak.")
    print(f"Largest difference from NumPy: {np.abs(result - expected).max():.1e}")
    print(f"Compiling took {compiling:.0f} ms, and a call takes {ours:.2f} ms.")
    print(f"NumPy takes {theirs:.2f} ms, {theirs / ours:.1f} times as long.")


if __name__ == "__main__":
    main()
