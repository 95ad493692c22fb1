"""One function for each kind of kernel, with the cases that it must use and inputs that reach their edges."""

import ml_dtypes
import numpy as np
import scipy.special

import geruntime as ge

rng = np.random.default_rng(0)
leaky = ge.register_op(
    "cuda_leaky", c="fmax(x, 0) + y * fmin(x, 0) / sqrt(4)", numpy=lambda x, y: np.where(x > 0, x, x * y / 2)
)


def normal(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def whole(*shape, high=9, dtype="int64"):
    return rng.integers(-high, high, shape).astype(dtype)


def layer_norm(x, gain):
    d = x - x.mean(axis=-1, keepdims=True)
    variance = (d * d).mean(axis=-1, keepdims=True)
    return d / np.sqrt(variance + 1e-5) * gain, variance


def attention(q, k):
    q, k = (x.reshape(len(x), -1, 3, 8).transpose(0, 2, 1, 3) for x in (q, k))
    return (q @ k.transpose(0, 1, 3, 2) * 0.25) @ k


def floats(x, y):
    size = np.abs(x) + 1
    exponentials = np.exp(x) + np.expm1(y) + np.log(size) + np.log1p(size) + size**y + np.tanh(x) + np.sinh(y)
    return exponentials, np.sin(x) + np.arctan2(x, y) + ge.ops.erf(x) + np.sqrt(size) + x % y + np.floor(x)


def rarer(x, y, z):
    inverses = (
        np.arcsinh(x) + np.arctanh(np.tanh(y)) + np.arccos(np.sin(x) / 2) + np.cbrt(x) + np.tan(np.tanh(y))
    )
    roots = np.roll(np.exp(z) + np.sqrt(z) + np.log(z) + abs(z), 2)
    return inverses + np.cosh(x) + scipy.special.gammaln(x), np.nextafter(x, y), roots, z.sum()


def softmax(x, axis=-1):
    return ge.ops.softmax(x, axis=axis)


# A name, a function, its inputs, and the tiling cases that they take on a GPU of two multiprocessors.
KERNELS = [
    ("bias", lambda x, b: np.maximum(x + b, 0), (normal(130, 1027), normal(1027)), {"map"}),
    ("math", floats, (normal(50), normal(50)), {"map"}),
    ("math64", floats, (normal(7, dtype="f8"), normal(7, dtype="f8")), {"map"}),
    ("rarer", rarer, (normal(9), normal(9), normal(18).view("c8")), {"map", "rows"}),
    ("integers", lambda a, b: (np.gcd(a // b, a), a % b + np.arange(9), a << 3), (whole(5, 9), whole(5, 1)), {"map"}),
    ("halves", lambda a, b: a * b + a, (normal(99, dtype="f2"), normal(99, dtype="f2")), {"map"}),
    ("float8", lambda x: x.astype(ml_dtypes.float8_e4m3fn) * x.astype(ml_dtypes.bfloat16), (normal(33),), {"map"}),
    ("complex", lambda z: z * z - z[::-1], (normal(21, 2).view("c8"),), {"map"}),
    ("user", lambda x, y: leaky(x, y), (normal(19), normal(19)), {"map"}),
    ("concat", lambda x: np.concatenate([x, x * 2], axis=1), (normal(40, 3),), {"map"}),
    ("transpose", lambda x, y: x.T * 2 + y, (normal(133, 70), normal(70, 133)), {"transpose"}),
    ("queued", lambda x: x.transpose(0, 2, 1) + 1, (normal(67, 36, 12, dtype="f2"),), {"transpose"}),
    ("both_ways", lambda x: (x + 1, (x + 1).T * 2), (normal(40, 50, dtype="f8"),), {"transpose"}),
    ("softmax", softmax, (normal(41, 1024),), {"rows"}),
    ("short_softmax", softmax, (normal(70, 37),), {"rows"}),
    ("layer_norm", layer_norm, (normal(3, 385), normal(385)), {"rows"}),
    ("two_axes", lambda x: x[:, 1:, :-1].max(axis=(1, 2)), (whole(5, 6, 30, high=999, dtype="i2"),), {"rows"}),
    ("long_softmax", softmax, (normal(2, 40_001),), {"split_rows"}),
    ("columns", lambda x: softmax(x, 0), (normal(50, 70),), {"columns"}),
    ("channels", lambda x: x.sum(axis=1), (normal(9, 3, 100, dtype="f8"),), {"columns"}),
    ("long_columns", lambda x: (x - x.mean(axis=0), x.max(axis=0)), (normal(3001, 22),), {"split_columns"}),
    ("embedding", lambda x, i: layer_norm(x[i], 2.0), (normal(9, 40), whole(11)), {"rows"}),
    ("picks", lambda x, i: np.take_along_axis(x, i, 1), (normal(5, 9), whole(5, 14)), {"map"}),
    ("cumsum", lambda x: (x.cumsum(0), x.cumsum(1)), (normal(37, 41),), {"rows", "columns"}),
    ("long_cumsum", lambda x: (x * 2).cumsum(), (normal(20_011),), {"split_rows"}),
    ("tall_cumsum", lambda x: x.cumsum(0), (whole(2003, 5),), {"split_columns"}),
    ("flat_cumsum", lambda x: x[:, :-1].cumsum(), (whole(40, 301, dtype="i2"),), {"split_rows"}),
    ("shares", lambda x: (x / x.sum(axis=1, keepdims=True)).cumsum(1), (abs(normal(2, 9001)),), {"split_rows"}),
    ("linear", lambda x, w, b: np.tanh(x @ w.T + b), (normal(2, 5, 17), normal(9, 17), normal(9)), {"matmul"}),
    ("attention", attention, (normal(2, 5, 24, dtype="f8"), normal(2, 7, 24, dtype="f8")), {"matmul"}),
    ("strided_product", lambda a, b: a[::-1, ::2] @ b, (normal(5, 14), normal(7, 9)), {"matmul"}),
    ("integer_product", lambda a, b: a @ b, (whole(5, 7, dtype="i4"), whole(7, 6, dtype="i4")), {"matmul"}),
]  # fmt: skip


def everything():
    """Return one graph with all of the kernels: a compiler takes them in a few runs."""
    feeds = {f"{name}{n}": array for name, _, arrays, _ in KERNELS for n, array in enumerate(arrays)}

    def combined(*arrays):
        waiting = iter(arrays)
        results = [function(*(next(waiting) for _ in inputs)) for _, function, inputs, _ in KERNELS]
        return tuple(x for result in results for x in (result if isinstance(result, tuple) else [result]))

    return ge.trace(combined, *feeds.values())
