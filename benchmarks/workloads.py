"""The fused-kernel workloads. Each is written once for NumPy, JAX and PyTorch, and once in ONNX's own ops."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Workload:
    # Takes an array library, and then the inputs. The library also has `erf` and `to_float32`.
    function: Callable
    inputs: Callable[[int, int], dict[str, np.ndarray]]
    # The body of an ONNX graph from those inputs to y, or to y and z.
    onnx: str
    numexpr: str | None = None


def normal(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def positive(*shape):
    return rng.uniform(0.5, 2, shape).astype(np.float32)


def gelu(xp, x, b):
    h = x + b
    return 0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def layer_norm(xp, x, g, b):
    d = x - x.mean(axis=-1, keepdims=True)
    return d / xp.sqrt((d * d).mean(axis=-1, keepdims=True) + 1e-5) * g + b


def softmax(xp, x):
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def rms_norm(xp, x, r, g):
    h = x + r
    return h / xp.sqrt((h * h).mean(axis=-1, keepdims=True) + 1e-5) * g


def rotary(xp, x, c, s):
    half = x.shape[-1] // 2
    low, high = x[:, :half], x[:, half:]
    return xp.concatenate([low * c - high * s, high * c + low * s], axis=-1)


def normalise_image(xp, x, m, s):
    return (xp.to_float32(xp.moveaxis(x, 3, 1)) - m) / s


def column_moments(xp, x):
    mean = x.mean(axis=0)
    d = x - mean
    return mean, (d * d).mean(axis=0)


def black_scholes(xp, s, k, t):
    spread = 0.3 * xp.sqrt(t)
    d1 = (xp.log(s / k) + 0.065 * t) / spread
    n1, n2 = (0.5 * (1 + xp.erf(d * math.sqrt(0.5))) for d in (d1, d1 - spread))
    return s * n1 - k * xp.exp(-0.02 * t) * n2


def constants(**values):
    return " ".join(f"{name} = Constant<value_float={value!r}>()" for name, value in values.items())


WORKLOADS = {
    "bias + GELU": Workload(
        gelu,
        lambda rows, n: {"x": normal(rows, n), "b": normal(n)},
        'h = Add(x, b) y = Gelu<approximate="tanh">(h)',
        "(x + b) / 2 * (1 + tanh(p * ((x + b) + q * (x + b) ** 3)))",
    ),
    "layer norm": Workload(
        layer_norm,
        lambda rows, n: {"x": normal(rows, n), "g": normal(n), "b": normal(n)},
        "y = LayerNormalization(x, g, b)",
    ),
    "softmax": Workload(softmax, lambda rows, n: {"x": normal(rows, n)}, "y = Softmax(x)"),
    "RMS norm + residual": Workload(
        rms_norm,
        lambda rows, n: {"x": normal(rows, n), "r": normal(rows, n), "g": normal(n)},
        "h = Add(x, r) y = RMSNormalization(h, g)",
    ),
    "rotary embedding": Workload(
        rotary,
        lambda rows, n: {"x": normal(rows, n // 2 * 2), "c": normal(rows, n // 2), "s": normal(rows, n // 2)},
        "l, h = Split<axis=-1, num_outputs=2>(x) lc = Mul(l, c) hs = Mul(h, s) hc = Mul(h, c) ls = Mul(l, s) "
        "u = Sub(lc, hs) v = Add(hc, ls) y = Concat<axis=-1>(u, v)",
    ),
    "uint8 NHWC to NCHW": Workload(
        normalise_image,
        lambda rows, n: {
            "x": rng.integers(0, 256, (1, rows, n, 3), np.uint8),
            "m": 100 * positive(3, 1, 1),
            "s": 50 * positive(3, 1, 1),
        },
        "p = Transpose<perm=[0, 3, 1, 2]>(x) f = Cast<to=1>(p) d = Sub(f, m) y = Div(d, s)",
    ),
    "column mean and variance": Workload(
        column_moments,
        lambda rows, n: {"x": normal(rows, n)},
        "a = Constant<value_ints=[0]>() y = ReduceMean<keepdims=0>(x, a) d = Sub(x, y) q = Mul(d, d) "
        "z = ReduceMean<keepdims=0>(q, a)",
    ),
    "Black-Scholes": Workload(
        black_scholes,
        lambda rows, n: {name: positive(rows, n) for name in "skt"},
        constants(vol=0.3, drift=0.065, root=math.sqrt(0.5), one=1.0, half=0.5, rate=-0.02)
        + " rt = Sqrt(t) w = Mul(vol, rt) ratio = Div(s, k) l = Log(ratio) dt = Mul(drift, t) top = Add(l, dt)"
        " d1 = Div(top, w) d2 = Sub(d1, w)"
        + "".join(
            f" a{i} = Mul(d{i}, root) e{i} = Erf(a{i}) p{i} = Add(one, e{i}) n{i} = Mul(half, p{i})"
            for i in (1, 2)
        )
        + " x = Mul(rate, t) e = Exp(x) u = Mul(s, n1) ke = Mul(k, e) v = Mul(ke, n2) y = Sub(u, v)",
    ),
}
