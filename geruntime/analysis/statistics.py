"""What is in a tensor, found in one pass and in little memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile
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
# The places of so many NaNs are noted, and of as many infinities.
MAX_PLACES = 1 << 16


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
    # An index in each row, in order.
    nan_places: NDArray[np.intp] = field(compare=False)
    infinite_places: NDArray[np.intp] = field(compare=False)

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
    spacing = np.ones(tensor.ndim, np.intp)
    while tensor.size > MAX_ELEMENTS:
        axis = int(np.argmax(tensor.shape))
        tensor = tensor[(slice(None),) * axis + (slice(None, None, 3),)]
        spacing[axis] *= 3
    # Roughly the order of memory.
    order = sorted(range(tensor.ndim), key=lambda axis: -abs(tensor.strides[axis]))
    tensor = tensor.transpose(order) if order else tensor
    # An odd step, so that rows whose length is a power of two are not always met in the same columns.
    step = tensor.size // HISTOGRAM_SAMPLE | 1
    nans = infinities = zeros = 0
    summaries, samples = [], []
    nan_offsets: list[int] = []
    infinite_offsets: list[int] = []
    for offset, values in pieces(tensor):
        low = values.min().item()
        high = values.max().item() if math.isfinite(low) else low
        if not (math.isfinite(low) and math.isfinite(high)):
            is_finite = np.isfinite(values)
            others = np.flatnonzero(~is_finite)
            is_nan = np.isnan(values[others])
            nans += _note(others[is_nan], offset, nan_offsets)
            infinities += _note(others[~is_nan], offset, infinite_offsets)
            # The last finite values fill the holes, which is several times as quick as selecting them all.
            size = values.size - len(others)
            values, last = values[:size].copy(), values[size:][is_finite[size:]]
            values[others[: len(last)]] = last
            if not values.size:
                continue
            low, high = values.min().item(), values.max().item()
        zeros += int(np.count_nonzero(values == 0))
        summaries.append((values.size, low, high, *_moments(values, max(abs(low), abs(high)))))
        samples.append(values[::step].copy())
    places = [_indices(x, tensor.shape, order) * spacing for x in (nan_offsets, infinite_offsets)]
    if not summaries:
        return Statistics(
            tensor.size, nans, infinities, 0, math.nan, math.nan, math.nan, math.nan, (), *places
        )

    sizes, lows, highs, means, deviations = zip(*summaries, strict=True)
    low, high = min(lows), max(highs)
    scale, weights = float(max(abs(low), abs(high))) or 1.0, np.divide(sizes, sum(sizes))
    centres, spreads = np.divide(means, scale), np.divide(deviations, scale)
    mean = float((weights * centres).sum())
    deviation = math.sqrt((weights * (spreads**2 + (centres - mean) ** 2)).sum())
    bins = np.clip(fractions(np.concatenate(samples), low, high) * BINS, 0, BINS - 1).astype(np.intp)
    histogram = tuple(np.bincount(bins, minlength=BINS).tolist())
    return Statistics(
        tensor.size, nans, infinities, zeros, low, high, mean * scale, deviation * scale, histogram, *places
    )


def next_place(
    tensor: Tensor, wanted: Callable[[NDArray[Any]], NDArray[np.bool_]], after: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Return the index of the next element that is `wanted`, in row-major order and going round at the end."""
    start = int(np.ravel_multi_index(after, tensor.shape)) + 1
    for offset, values in chain(pieces(tensor, start), takewhile(lambda x: x[0] < start, pieces(tensor))):
        if (offset - start) % tensor.size > MAX_ELEMENTS:
            break
        if (found := wanted(values)).any():
            return tuple(map(int, np.unravel_index(offset + found.argmax(), tensor.shape)))
    return None


def _note(found: NDArray[np.intp], offset: int, offsets: list[int]) -> int:
    """Return how many are found, and add their offsets while there is room."""
    offsets += (offset + found[: MAX_PLACES - len(offsets)]).tolist()
    return len(found)


def _indices(offsets: list[int], shape: tuple[int, ...], order: list[int]) -> NDArray[np.intp]:
    """Return the sorted indices that offsets into a transposed tensor have in the tensor itself."""
    if not (offsets and order):
        return np.zeros((len(offsets), len(order)), np.intp)
    indices = np.array(np.unravel_index(offsets, shape))[np.argsort(order)]
    return np.asarray(indices.T[np.lexsort(indices[::-1])])


def _moments(values: NDArray[Any], magnitude: float) -> tuple[float, float]:
    """Return the mean and the standard deviation. Values are scaled to at most 1, so no square overflows."""
    scale = float(magnitude) or 1.0
    scaled = np.divide(values, scale, dtype=values.dtype if values.dtype.kind == "f" else np.float64)
    mean = scaled.mean()
    scaled -= mean
    with np.errstate(under="ignore"):
        return float(mean) * scale, math.sqrt(np.einsum("i,i", scaled, scaled) / scaled.size) * scale


def pieces(tensor: Tensor, start: int = 0, offset: int = 0) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the real values from element `start` on, in row-major order: flat runs, each after its offset."""
    if tensor.size <= PIECE:
        if start < tensor.size:
            yield offset + start, real_values(tensor).reshape(-1)[start:]
        return
    if tensor.is_dense:
        tensor = tensor.reshape(-1)
    length = tensor.size // len(tensor)
    rows = PIECE // length
    for row in range(start // length, len(tensor), rows or 1):
        part = tensor[row : row + rows] if rows else tensor[row]
        yield from pieces(part, max(start - row * length, 0), offset + row * length)
