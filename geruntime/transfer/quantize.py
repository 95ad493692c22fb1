"""Scales a tensor into the range of an 8-bit float."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geruntime.core.dtypes import FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT32, FLOAT64, HIFLOAT8, DType, as_dtype
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.tensor import Tensor, as_tensor

# Where the largest magnitude is put. The first two are equally precise all the way up to their largest value,
# but HiFloat8 has its three mantissa bits only below 16.
QUANTIZED_PEAKS: dict[DType, float] = {FLOAT8_E4M3FN: 448.0, FLOAT8_E5M2: 57344.0, HIFLOAT8: 15.0}


def quantize(tensor: object, dtype: Any, *, scale: float | None = None) -> tuple[Tensor, float]:
    """Return `(q, scale)`, where `q` has the 8-bit float `dtype` and `tensor` is about `q * scale`.

    By default the scale takes the largest finite magnitude to 448 for float8_e4m3fn, 57344 for float8_e5m2
    and 15 for hifloat8. What lies beyond the range saturates, and NaN stays.
    """
    source, target = as_tensor(tensor, "the tensor"), as_dtype(dtype)
    if target not in QUANTIZED_PEAKS:
        raise GeTypeError(f"quantize makes {', '.join(map(str, QUANTIZED_PEAKS))}, not {target}")
    if source.dtype.kind == "c":
        raise GeTypeError(f"cannot quantize {source.dtype}: take its real and imaginary parts")

    scaled = source.to("cpu").astype(FLOAT64 if source.dtype.itemsize == 8 else FLOAT32)
    values = scaled.storage().numpy()
    limits = np.finfo(values.dtype)
    if scale is None:
        peak = _largest_finite_magnitude(values)
        scale = max(peak / QUANTIZED_PEAKS[target], float(limits.tiny)) if peak else 1.0
    elif not (isinstance(scale, Real) and float(limits.tiny) <= float(scale) <= float(limits.max)):
        raise GeValueError(f"scale must be a positive number that {scaled.dtype} can hold, not {scale!r}")
    divisor = values.dtype.type(scale)
    with np.errstate(all="ignore"):
        values /= divisor
    return scaled.astype(target, saturate=True).to(source.device), float(divisor)


def _largest_finite_magnitude(values: NDArray[Any]) -> float:
    peak = np.maximum(values.max(initial=0), -values.min(initial=0))
    return float(peak) if np.isfinite(peak) else _largest_finite_magnitude(values[np.isfinite(values)])
