"""What is in a tensor, found in one pass and in little memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geruntime.core.tensor import Tensor
from geruntime.graph.reference_ops import is_narrow

# A piece this long stays in cache while it is read several times.
PIECE = 1 << 17
# The histogram is of about this many values, evenly spread. Everything else counts them all.
HISTOGRAM_SAMPLE = 1 << 20
BINS = 48
# A broadcast view can be far larger than memory. Beyond this many elements, every figure is of a sample.
MAX_ELEMENTS = 1 << 30


@dataclass(frozen=True, slots=True)
class Statistics:
    """Counts over all elements, and figures over the finite ones. A complex number counts as its magnitude."""

    examined: int
    nans: int
    infinities: int
    zeros: int
    # NaN if nothing is finite.
    minimum: float
    maximum: float
    mean: float
    deviation: float
    # Equal bins from the minimum to the maximum.
    histogram: tuple[int, ...]

    @property
    def finite(self) -> int:
        """The number of finite elements."""
        return self.examined - self.nans - self.infinities


def by_origin(tensor: Tensor) -> Tensor:
    """Return a tensor whose slices are views: itself, or a plain copy if it is blocked."""
    return tensor.to_format("ND") if tensor.format.blocked else tensor


def host_values(tensor: Tensor) -> NDArray[Any]:
    """Return the values in one of NumPy's own dtypes, exactly."""
    tensor = tensor.to("cpu")
    if is_narrow(tensor.dtype):
        return tensor.reshape(-1).astype("float32").numpy().reshape(tensor.shape)
    return tensor.numpy()


def real_values(tensor: Tensor) -> NDArray[Any]:
    """Return values that have an order: magnitudes for complex numbers, and 0 and 1 for booleans."""
    values = host_values(tensor)
    if values.dtype.kind == "c":
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(values))
    return values.astype(np.uint8) if values.dtype.kind == "b" else values


def fractions(values: NDArray[Any], low: float, high: float) -> NDArray[np.float64]:
    """Return how far each value lies from `low` to `high`, even where their difference would overflow."""
    scale = max(abs(float(low)), abs(float(high))) or 1.0
    span = high / scale - low / scale
    with np.errstate(all="ignore"):
        return (
            (values.astype(np.float64) / scale - low / scale) / span if span else np.full(values.shape, 0.5)
        )


def statistics(tensor: Tensor) -> Statistics:
    """Examine a tensor of any dtype, layout and device."""
    tensor = by_origin(tensor)
    while tensor.size > MAX_ELEMENTS:
        tensor = tensor[(slice(None),) * int(np.argmax(tensor.shape)) + (slice(None, None, 3),)]
    # An odd step, so that rows whose length is a power of two are not always met in the same columns.
    step = tensor.size // HISTOGRAM_SAMPLE | 1
    nans = infinities = zeros = 0
    summaries, samples = [], []
    for piece in _pieces(tensor) if tensor.size else ():
        values = real_values(piece).reshape(-1)
        low, high = values.min().item(), values.max().item()
        if not (math.isfinite(low) and math.isfinite(high)):
            nans += int(np.count_nonzero(np.isnan(values)))
            infinities += int(np.count_nonzero(np.isinf(values)))
            values = values[np.isfinite(values)]
            if not values.size:
                continue
            low, high = values.min().item(), values.max().item()
        zeros += int(np.count_nonzero(values == 0))
        summaries.append((values.size, low, high, *_moments(values, max(abs(low), abs(high)))))
        samples.append(values[::step].copy())
    if not summaries:
        return Statistics(tensor.size, nans, infinities, 0, math.nan, math.nan, math.nan, math.nan, ())

    sizes, lows, highs, means, deviations = zip(*summaries, strict=True)
    low, high = min(lows), max(highs)
    scale, weights = float(max(abs(low), abs(high))) or 1.0, np.divide(sizes, sum(sizes))
    centres, spreads = np.divide(means, scale), np.divide(deviations, scale)
    mean = float((weights * centres).sum())
    deviation = math.sqrt((weights * (spreads**2 + (centres - mean) ** 2)).sum())
    bins = np.clip(fractions(np.concatenate(samples), low, high) * BINS, 0, BINS - 1).astype(np.intp)
    histogram = tuple(np.bincount(bins, minlength=BINS).tolist())
    return Statistics(
        tensor.size, nans, infinities, zeros, low, high, mean * scale, deviation * scale, histogram
    )


def _moments(values: NDArray[Any], magnitude: float) -> tuple[float, float]:
    """Return the mean and the standard deviation. Values are scaled to at most 1, so no square overflows."""
    scale = float(magnitude) or 1.0
    scaled = np.divide(values, scale, dtype=values.dtype if values.dtype.kind == "f" else np.float64)
    mean = scaled.mean()
    scaled -= mean
    with np.errstate(under="ignore"):
        return float(mean) * scale, math.sqrt(np.einsum("i,i", scaled, scaled) / scaled.size) * scale


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    """Yield views that cover a tensor once, roughly in the order of memory."""
    if tensor.size <= PIECE:
        yield tensor
        return
    tensor = tensor.transpose(sorted(range(tensor.ndim), key=lambda axis: -abs(tensor.strides[axis])))
    if tensor.is_dense:
        tensor = tensor.reshape(-1)
    rows = PIECE // (tensor.size // len(tensor))
    for start in range(0, len(tensor), rows or 1):
        yield from [tensor[start : start + rows]] if rows else _pieces(tensor[start])
