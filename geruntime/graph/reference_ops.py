"""What the reference implementations share: exact casts, and the limits of each dtype."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from geruntime.core.dtypes import HIFLOAT8, DType, as_dtype

Array: TypeAlias = NDArray[Any]

# Every kind of dtype, as NumPy spells them.
ANY_KIND = "biufc"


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


def bounds(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the lowest and the highest value of a real type: what max and min of nothing give."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
