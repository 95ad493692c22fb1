"""NumPy programs for the Ascend target: the everyday ones, and seeded random ones."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import special

import geruntime as ge
from geruntime.devices.ascend.tools import LLVM_TOOLS, llvm_tool


def erf(x):
    return special.erf(x.astype(np.float32)).astype(x.dtype)  # SciPy would make float16 into float64


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def rms_norm(x, residual, gain):
    h = x + residual
    return h, h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-5) * gain


def bias_gelu(x, bias):
    h = x + bias
    return 0.5 * h * (1 + erf(h * 0.5**0.5))


def rotary(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + np.concatenate([-x[..., half:], x[..., :half]], -1) * sin


def column_variance(x):
    return x.var(0)


def transposed_cast(x):
    return x.T.astype(np.float16 if x.dtype == np.float32 else np.float32)


# Each with its arguments' shapes, for so many rows and columns.
EVERYDAY = {
    softmax: lambda m, n: [(m, n)],
    layer_norm: lambda m, n: [(m, n), (n,), (n,)],
    rms_norm: lambda m, n: [(m, n), (m, n), (n,)],
    bias_gelu: lambda m, n: [(m, n), (n,)],
    rotary: lambda m, n: [(3, m, n), (m, n), (m, n)],
    column_variance: lambda m, n: [(m, n)],
    transposed_cast: lambda m, n: [(m, n)],
}


def normal(shapes, dtype="float32", seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]


def planned(function, *arrays, **options):
    model = ge.compile(ge.trace(function, *arrays), **options)
    return model.plan(dict(zip(model.inputs, arrays, strict=True)), target="ascend910b1")


# None has a jump or a pole where a last bit could decide, unless its input is exact.
UNARY = [
    np.abs, np.negative, np.tanh, np.sin, np.cos, erf,
    lambda x: np.exp(-np.abs(x)), lambda x: np.sqrt(np.abs(x) + 1), lambda x: np.log1p(np.abs(x)),
    lambda x: np.clip(x, -1, 2), lambda x: 3 - x, lambda x: x * x,
]  # fmt: skip
BINARY = [
    np.add, np.subtract, np.multiply, np.maximum, np.minimum,
    lambda x, y: x / (np.abs(y) + 1), lambda x, y: np.where(x < y, x, y), lambda x, y: np.where(x > 0, x * y, 0),
]  # fmt: skip
EXACT = [
    np.floor, np.sign, lambda x: (x * 50).astype(np.int32) & 3, lambda x: (x * 50).astype(np.int8) * 3 > 9,
    lambda x: (x > 0) ^ (x < 1), lambda x: x.argmax(-1, keepdims=True) < 3, lambda x: (x > 2).any(0, keepdims=True),
]  # fmt: skip


def random_program(seed, *, is_large=False):
    """Return a function and its arguments: views, broadcasts and reductions, over shapes from tiny to several tiles."""
    rng = np.random.default_rng(seed)
    shape = [int(rng.choice([1, 2, 3, 5, 8, 17, 32])) for _ in range(rng.integers(1, 5))]
    shape[rng.integers(len(shape))] = 1
    most = max(3, (2 * 10**7 if is_large else rng.choice([300, 20_000, 300_000])) // np.prod(shape))
    shape[shape.index(1)] = int(rng.integers(most // 2 if is_large else 2, most))
    count = rng.integers(1, 4)
    shapes = [shape, *([n if rng.random() < 0.6 else 1 for n in shape] for _ in range(count - 1))]
    orders = [rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape)) for _ in shapes]
    steps = [2 if rng.random() < 0.15 else 1 for _ in shapes]
    stored = [[own[axis] for axis in order] for own, order in zip(shapes, orders, strict=True)]
    stored = [[*own[:-1], own[-1] * step] for own, step in zip(stored, steps, strict=True)]

    def function(*arrays):
        rng = np.random.default_rng([seed, 1])

        def pick(items):
            return items[rng.integers(len(items))]

        values = [x[..., ::n].transpose(np.argsort(y)) for x, n, y in zip(arrays, steps, orders, strict=True)]
        if rng.random() < 0.4:
            values.append(pick(EXACT)(values[0]).astype(values[0].dtype))
        axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.4) or (-1,)
        x = values[0]
        for _ in range(rng.integers(1, 7)):
            kind = rng.random()
            if kind < 0.3:
                x = pick(UNARY)(x)
            elif kind < 0.7:
                x = pick(BINARY)(x, pick(values))
            else:
                x = pick([np.max, np.min, np.mean])(np.abs(x), axes, keepdims=True)
            values.append(x)
        return x.transpose(rng.permutation(x.ndim)) if rng.random() < 0.2 else x, pick(values) + 1

    dtype = "float16" if seed % 3 == 2 else "float32"
    return function, [np.empty(x, dtype) for x in stored] if is_large else normal(stored, dtype, seed)


# CI installs the tools, so there a missing one fails.
needs_tools = pytest.mark.skipif(
    not (os.environ.get("CI") or (find_spec("ascendnpuir") and all(map(llvm_tool, LLVM_TOOLS)))),
    reason="needs ascendnpu-ir, mlir-19-tools and llvm-19",
)


def checked(function, *arrays):
    """Return the plan, all of which is emitted, accepted, and right on the CPU."""
    plan = planned(function, *arrays)
    check = plan.check(run=True)
    assert not plan.notes
    assert check.accepted == check.agreed == len(plan.kernels) > 0
    return plan


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)
