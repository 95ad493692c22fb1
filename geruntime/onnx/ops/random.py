"""Random numbers. Each is a hash of a key and its position, so kernels draw them in any order, on any device."""

import math
import struct
from collections.abc import Sequence

from geruntime.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim
from geruntime.graph.host import call_host
from geruntime.graph.ir import Node
from geruntime.graph.table import Max, Sum
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of

# The increment, and the shifts and multipliers, of the generator SplitMix64.
_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _hashed(b: OnnxBuilder, key: Node, counter: Node) -> Node:
    x = b.apply("add", b.apply("multiply", b.cast(counter, UINT64), _GOLDEN), key)
    for shift, factor in _ROUNDS:
        x = b.apply("bitwise_xor", x, b.apply("right_shift", x, shift))
        x = b.apply("multiply", x, factor) if factor != 1 else x
    return x


def _key(b: OnnxBuilder, seed: float | None) -> Node:
    """Return what tells one draw from all others: the seed, the run, the op, and the trip of each loop."""
    with b.outside():
        if seed is None:
            key = b.entropy = b.entropy or call_host(b, "onnx.entropy", [(UINT64, ())])[0]
        else:
            b.run_number = b.run_number or call_host(b, b.run_counter, [(UINT64, ())])[0]
            bits = int.from_bytes(struct.pack("<f", seed), "little")
            key = _hashed(b, b.scalar(bits, UINT64), b.run_number)
    b.draws += 1
    for counter in (b.scalar(b.draws, UINT64), *b.trips):
        key = _hashed(b, key, counter)
    return key


def _uniform(b: OnnxBuilder, shape: Sequence[Dim], dtype: DType, seed: float | None) -> Node:
    """Return numbers from 0 up to 1, in float64 if `dtype` is that, and else in float32."""
    digits, whole, real = (53, INT64, FLOAT64) if dtype is FLOAT64 else (24, INT32, FLOAT32)
    bits = _hashed(b, _key(b, seed), b.reshape(b.iota(dims.product(shape)), shape))
    return b.apply(
        "multiply", b.cast(b.cast(b.apply("right_shift", bits, 64 - digits), whole), real), 2.0**-digits
    )


def _float_type(b: OnnxBuilder, given: int | DType) -> DType:
    dtype = given if isinstance(given, DType) else dtype_of(given, b.origin)
    if dtype.kind != "f":
        b.fail(f"it gives floats, not {dtype}", GeTypeError)
    return dtype


@lowers("RandomUniform")
def _random_uniform(
    b: OnnxBuilder,
    *,
    shape: Sequence[Dim],
    dtype: int | DType,
    low: float,
    high: float,
    seed: float | None = None,
) -> Node:
    dtype = _float_type(b, dtype)
    return b.cast(
        b.apply("add", b.apply("multiply", _uniform(b, shape, dtype, seed), high - low), low), dtype
    )


@lowers("RandomNormal")
def _random_normal(
    b: OnnxBuilder,
    *,
    shape: Sequence[Dim],
    dtype: int | DType,
    mean: float,
    scale: float,
    seed: float | None = None,
) -> Node:
    """By the Box-Muller transform."""
    dtype = _float_type(b, dtype)
    first, second = (_uniform(b, shape, dtype, seed) for _ in range(2))
    radius = b.apply("sqrt", b.apply("multiply", b.apply("log", b.apply("subtract", 1, first)), -2))
    normal = b.apply("multiply", radius, b.apply("cos", b.apply("multiply", second, 2 * math.pi)))
    return b.cast(b.apply("add", b.apply("multiply", normal, scale), mean), dtype)


@lowers("RandomUniformLike", unread="x", attributes="low high seed")
def _random_uniform_like(b: OnnxBuilder, x: Node, *, dtype: int | None = None, **attributes: float) -> Node:
    return _random_uniform(b, shape=x.shape, dtype=dtype or x.dtype, **attributes)


@lowers("RandomNormalLike", unread="x", attributes="mean scale seed")
def _random_normal_like(b: OnnxBuilder, x: Node, *, dtype: int | None = None, **attributes: float) -> Node:
    return _random_normal(b, shape=x.shape, dtype=dtype or x.dtype, **attributes)


@lowers("Bernoulli")
def _bernoulli(b: OnnxBuilder, x: Node, *, dtype: int | None = None, seed: float | None = None) -> Node:
    is_one = b.apply("less", _uniform(b, x.shape, x.dtype, seed), composites.widened(b, x))
    return b.cast(is_one, dtype_of(dtype, b.origin) if dtype else x.dtype)


@lowers("Multinomial")
def _multinomial(
    b: OnnxBuilder, logits: Node, *, dtype: int, sample_size: int, seed: float | None = None
) -> Node:
    (batch, classes), logits = logits.shape, b.cast(logits, FLOAT64)
    b.require_at_most(1, classes, "there is no class to draw")
    totals = b.cumsum(b.apply("exp", b.apply("subtract", logits, b.reduce(Max, logits, [1]))), 1)
    totals = b.reshape(totals, (batch, 1, classes))
    marks = b.apply(
        "multiply", _uniform(b, (batch, sample_size, 1), FLOAT64, seed), b.reduce(Max, totals, [2])
    )
    passed = b.reduce(Sum, b.cast(b.apply("less_equal", totals, marks), INT64), [2])
    return b.cast(b.reshape(passed, (batch, sample_size)), dtype_of(dtype, b.origin))
