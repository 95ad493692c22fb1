"""What the copy tests share: NumPy's idea of each cast, and arrays with guard bytes around them."""

import math
from functools import cache

import numpy as np

from geruntime.core.dtypes import DTYPES

NUMPY = {dtype.name: dtype.numpy for dtype in DTYPES}
NARROW_FLOATS = [dtype.name for dtype in DTYPES if dtype.kind == "f" and dtype.itemsize < 4]
GUARD = 0xA5


def every_code(name):
    dtype = NUMPY[name]
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


@np.errstate(all="ignore")
def positive_values(name):
    """The finite values of a narrow float that are not negative, in order."""
    values = every_code(name).astype(np.float32)
    return np.unique(np.abs(values[np.isfinite(values)])).astype(np.float64)


def random_array(shape, name, seed=0):
    """Random bits, so that an element in the wrong place shows."""
    dtype = NUMPY[name]
    data = np.frombuffer(np.random.default_rng(seed).bytes(math.prod(shape) * dtype.itemsize), np.uint8)
    return (data & (1 if name == "bool" else 255)).view(dtype).reshape(shape)


@cache
@np.errstate(all="ignore")
def hard_values(name):
    """Every code of a short type. Otherwise random bits, and the neighbours of each power of two and of ties."""
    dtype = NUMPY[name]
    if name == "bool":
        return np.array([False, True] * 9)
    if dtype.itemsize <= 2:
        return every_code(name)
    if dtype.kind == "c":
        parts = hard_values(np.finfo(dtype).dtype.name)
        return np.concatenate(
            [np.stack([parts, parts[::-1]], 1).ravel(), [0, 0, 0, 1]], dtype=parts.dtype
        ).view(dtype)
    if dtype.kind in "iu":
        edges = [
            (1 << high) + (1 << high >> low) for high in range(65) for low in (1, 2, 3, 4, 8, 11, 24, 53, 99)
        ]
        near = [sign * (edge + step) % 2**64 for edge in edges for step in (-1, 0, 1) for sign in (1, -1)]
        edges = np.array(near, np.uint64).astype(dtype)
    else:
        edges = np.append(2.0 ** np.arange(-152, 130), [0, 127.5, 255.5, 65535.5, np.inf, np.nan]).astype(
            dtype
        )
        edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
        edges = np.concatenate([edges, -edges, np.random.default_rng(0).normal(0, 300, 500)], dtype=dtype)
    return np.concatenate([edges, random_array((2001,), name)])


@np.errstate(all="ignore")
def expected_cast(values, name, saturate=False):
    dtype = NUMPY[name]
    if values.dtype == dtype and not saturate:
        return values.copy()
    if values.dtype.name.removesuffix("fnu") in NARROW_FLOATS:
        values = values.astype(np.float32)
    if name == "bool":
        return values != 0
    if dtype.kind == "c":
        result, part = np.empty(values.shape, dtype), np.finfo(dtype).dtype.name
        result.real = expected_cast(values.real, part, saturate)
        result.imag = expected_cast(values.imag, part, saturate)
        return result
    values = np.asarray(values.real)
    if dtype.kind in "iu":
        return _truncated(values, dtype) if values.dtype.kind == "f" else values.astype(dtype)
    if name in NARROW_FLOATS:
        values = _float32_that_rounds_alike(values)
        largest = np.float32(positive_values(name)[-1]) if saturate else None
    else:
        values, largest = values.astype(dtype), np.finfo(dtype).max
    return np.asarray(np.clip(values, -largest, largest) if saturate else values).astype(dtype)


def _truncated(values, dtype):
    limits = np.iinfo(dtype)
    values = np.where(np.isnan(values), 0, values).astype(np.float64)
    inside = np.maximum(values, limits.min).astype(dtype)
    return np.where(values >= float(limits.max), dtype.type(limits.max), inside)


def _float32_that_rounds_alike(values):
    # The libraries are only trusted from float32. No midpoint of a narrow float is an odd float32, so the odd
    # neighbour of an inexact value lies on the same side of each.
    nearest = values.astype(np.float32)
    if values.dtype == np.float32:
        return nearest
    exact = values.astype(object if values.dtype.kind in "iu" and values.itemsize == 8 else np.float64)
    rounded = nearest.astype(exact.dtype)
    direction = np.where(exact > rounded, np.float32(np.inf), np.float32(-np.inf))
    keep = (exact == rounded) | (nearest.view(np.uint32) % 2 == 1)
    return np.where(keep, nearest, np.nextafter(nearest, direction))


@np.errstate(all="ignore")
def assert_same(actual, expected):
    """Bit for bit, but for which NaN a NaN is."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = np.ravel(actual), np.ravel(expected)
    if actual.dtype.kind == "c":
        actual, expected = actual.view(actual.real.dtype), expected.view(actual.real.dtype)
    bits = f"u{actual.itemsize}"
    differ = np.flatnonzero(actual.view(bits) != expected.view(bits))
    wrong = differ[~(np.isnan(actual[differ]) & np.isnan(expected[differ]))]
    assert not wrong.size, (
        f"{wrong.size} wrong, at {wrong[:5]}: {actual[wrong[:5]]} for {expected[wrong[:5]]}"
    )


class Guarded:
    """An array of any strides in the middle of a buffer, `offset` bytes past a cache line."""

    def __init__(self, shape, name, strides=None, offset=0):
        dtype = NUMPY[name]
        strides = np.empty(shape, dtype).strides if strides is None else strides
        reaches = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
        self.buffer = np.full(sum(map(abs, reaches)) + 512, GUARD, np.uint8)
        start = 128 + -self.buffer.ctypes.data % 64 + offset - sum(min(reach, 0) for reach in reaches)
        self.array = np.ndarray(shape, dtype, self.buffer, start, strides)

    def assert_holds_only(self, expected):
        assert_same(self.array, expected)
        self.array[..., None].view(np.uint8)[...] = GUARD
        assert (self.buffer == GUARD).all(), "bytes outside the array were written"
