"""Reference implementations of the ops that no single NumPy call computes. Slow and obvious on purpose."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from geruntime.core.dtypes import HIFLOAT8, DType, as_dtype
from geruntime.core.errors import GeIndexError

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = tuple[int, ...]

_WIDEST = {"f": np.float64, "c": np.complex128}


def is_narrow(dtype: DType) -> bool:
    """Tell whether `dtype` is a float of under 32 bits, which computes in float32."""
    return dtype.kind == "f" and dtype.itemsize < 4


def largest_finite(dtype: DType) -> float:
    """Return the largest finite value of a float type."""
    return 32768.0 if dtype is HIFLOAT8 else float(ml_dtypes.finfo(dtype.numpy).max)


def widen(x: Array) -> Array:
    """Return a narrow float array as float32, which is exact, and any other array as it is."""
    return x.astype(np.float32) if is_narrow(as_dtype(x.dtype)) else x


def cast(x: Array, dtype: DType) -> Array:
    """Convert with one rounding. Floats become integers by truncating and saturating, and NaN becomes 0."""
    if x.dtype == dtype.numpy:
        return x
    x = widen(x)
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        x = x.real
    with np.errstate(all="ignore"):
        if x.dtype.kind == "f" and dtype.kind in "iu":
            limits = np.iinfo(dtype.numpy)
            too_high, too_low = x >= float(limits.max + 1), x <= float(limits.min)
            whole = np.where(too_high | too_low | np.isnan(x), 0, x).astype(dtype.numpy)
            return np.where(too_high, limits.max, np.where(too_low, limits.min, whole))
        return (_float32_rounded_to_odd(x) if is_narrow(dtype) else x).astype(dtype.numpy)


def _float32_rounded_to_odd(x: Array) -> Array:
    """Narrow to float32 so that a second, coarser rounding gives what one rounding would have."""
    if x.dtype.kind in "iu" and x.itemsize == 8:
        # Fold the bits that float64 cannot hold into one sticky bit.
        folded = np.where(x % 4096 == 0, x, x // 4096 * 4096 + 2048)
        x = np.where(np.abs(x.astype(np.float64)) < 2.0**53, x, folded)
    exact = x.astype(np.float64)
    nearest = exact.astype(np.float32)
    other = np.nextafter(nearest, np.where(exact > nearest, np.float32(np.inf), np.float32(-np.inf)))
    return np.where((nearest == exact) | (nearest.view(np.uint32) % 2 == 1), nearest, other)


def each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """Return a function of the math module as one on arrays."""
    return lambda x: np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)


def power(base: Array, exponent: Array) -> Any:
    """Raise as NumPy does, except that an integer to a negative power is truncated, not refused."""
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    return np.where(
        exponent < 0, (np.abs(base) == 1) * base ** (exponent & 1), base ** np.maximum(exponent, 0)
    )


def strided_slice(x: Array, *, shape: Ints, starts: Ints, steps: Ints) -> Array:
    """Return a view of `shape` elements of x, from `starts` on, `steps` apart."""
    if 0 in shape:
        return np.empty(shape, x.dtype)
    onward = tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))
    return x[onward][tuple(slice(size) for size in shape)]


def update_slice(x: Array, part: Array, *, shape: Ints, starts: Ints, steps: Ints) -> Array:
    """Return a copy of x with `part` in place of a slice."""
    result = x.copy()
    strided_slice(result, shape=part.shape, starts=starts, steps=steps)[...] = part
    return result


def slide(x: Array, *, shape: Ints, axis: int, step: int, dilation: int) -> Array:
    """Return the windows along `axis`, `step` apart. A new last axis runs through each window."""
    starts = np.arange(shape[axis])[:, None] * step
    return np.moveaxis(x.take(starts + np.arange(shape[-1]) * dilation, axis), axis + 1, -1)


def conv(x: Array, filters: Array, *, shape: Ints, strides: Ints, dilations: Ints, groups: int) -> Array:
    """Correlate (N, C, ...) with (O, C / groups, ...), one position of the filters at a time."""
    batch, outputs, *extents = shape
    per_group = (groups, outputs // groups, filters.shape[1])
    total = np.zeros((batch, *per_group[:2], math.prod(extents)), x.dtype)
    for tap in np.ndindex(filters.shape[2:]):
        starts = (0, 0, *(at * gap for at, gap in zip(tap, dilations, strict=True)))
        seen = strided_slice(x, shape=(*x.shape[:2], *extents), starts=starts, steps=(1, 1, *strides))
        weights = np.ascontiguousarray(filters[:, :, *tap]).reshape(per_group)
        total += weights @ seen.reshape(batch, groups, per_group[2], total.shape[-1])
    return total.reshape(shape)


def blocked_conv(patches: Array, panels: Array, *, shape: Ints) -> Array:
    """Multiply patches (N, G, *places, *window) by panels (G, O1, window, O0), to give (N, G, O1, *places, O0)."""
    rows = patches.reshape(*shape[:2], 1, math.prod(shape[3:-1]), panels.shape[2])
    return np.reshape(rows @ panels, shape)


def cumsum(x: Array, *, shape: Ints, axis: int) -> Array:
    """Return the running sums along `axis`, accumulated in the widest type of their kind."""
    return np.cumsum(x, axis, _WIDEST.get(x.dtype.kind, x.dtype))


def index_error(index: int, size: int) -> GeIndexError:
    """Return the error for an index outside an axis."""
    return GeIndexError(f"index {index} is out of bounds for an axis of size {size}")


def gather(x: Array, indices: Array, *, shape: Ints, axis: int) -> Array:
    """Pick along `axis`, broadcasting the others. Negative indices count from the end."""
    size = x.shape[axis]
    if 0 in shape:
        return np.empty(shape, x.dtype)
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise index_error(outside[0], size)
    return np.take_along_axis(x, indices, axis)


def accumulating(reduction: Callable[..., Any]) -> Callable[..., Any]:
    """Return a sum or product that accumulates in the widest type of its kind, whatever the axis."""

    def reduce(x: Array, *, shape: Ints, axes: Ints) -> Any:
        widest = _WIDEST.get(x.dtype.kind, x.dtype)
        # NumPy sums pairwise along a contiguous last axis only.
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).astype(widest, order="C")
        rows = rows.reshape(*shape, math.prod(x.shape[axis] for axis in axes))
        return reduction(rows, axis=-1, dtype=widest)

    return reduce


def bounds(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the lowest and the highest value of a real type: what max and min of nothing give."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def largest(x: Array, *, shape: Ints, axes: Ints) -> Any:
    """Return the maximum along `axes`."""
    return np.max(x, axes, keepdims=True, initial=bounds(x.dtype)[0])


def smallest(x: Array, *, shape: Ints, axes: Ints) -> Any:
    """Return the minimum along `axes`."""
    return np.min(x, axes, keepdims=True, initial=bounds(x.dtype)[1])
