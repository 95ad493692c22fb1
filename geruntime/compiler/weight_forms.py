"""The narrow forms that `weights=` and `compute=` store rows of weights in. Each is the same on every machine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geruntime.core.dtypes import FLOAT32, DType
from geruntime.core.integers import ceil_div
from geruntime.core.tensor import as_tensor
from geruntime.graph.block_quantized import LEVELS, Blocks
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Node
from geruntime.graph.quantized import dequantize
from geruntime.graph.reference_ops import Array, largest_finite

# With a float32 scale and a byte for the zero point, a weight then takes 5.25 bits.
INT4_BLOCK = 32
# Rows are worked on this many weights at a time, which stay in the cache.
STRETCH = 1 << 16


class Form(ABC):
    """A way to store an array (..., K), as arrays with the same leading axes."""

    # The largest magnitude that it holds. That of integers leaves room for a block's range.
    limit = largest_finite(FLOAT32) / 4

    def stored(self, weights: Array) -> list[Array] | None:
        """Return the parts, or None if a weight is out of range or not a number."""
        rows = weights.reshape(-1, weights.shape[-1])
        step, stretches = max(STRETCH // rows.shape[1], 16), []
        for at in range(0, len(rows), step):
            with np.errstate(over="ignore"):
                stretch = np.ascontiguousarray(rows[at : at + step], np.float32)
            if not np.abs(stretch).max() <= self.limit:
                return None
            stretches.append(self._parts(stretch))
        return [
            np.concatenate(part).reshape(*weights.shape[:-1], -1) for part in zip(*stretches, strict=True)
        ]

    @abstractmethod
    def _parts(self, rows: Array) -> Sequence[Array]: ...

    @abstractmethod
    def widened(self, b: Builder, parts: Sequence[Node], length: int) -> Node:
        """Return the float32 weights that the parts stand for."""


@dataclass(frozen=True)
class Halves(Form):
    """float16 or bfloat16."""

    dtype: DType

    @property
    def limit(self) -> float:  # type: ignore[override]
        """The largest finite value."""
        return largest_finite(self.dtype)

    def _parts(self, rows: Array) -> Sequence[Array]:
        return [as_tensor(rows).astype(self.dtype).numpy()]

    def widened(self, b: Builder, parts: Sequence[Node], length: int) -> Node:
        return b.cast(parts[0], FLOAT32)


@dataclass(frozen=True)
class SignedBytes(Form):
    """int8 and a scale for each row, which takes its largest magnitude to 127.

    Without a dot product instruction, two neighbouring terms meet in 16 bits, and take twice the time if they might not
    fit. So for integer products the scale also keeps the sum of each such pair within 127.
    """

    # How far apart in a row the two are: 1 in a matrix, and the window's size in a filter. With 0 there are no pairs.
    pair_distance: int = 0

    def _parts(self, rows: Array) -> Sequence[Array]:
        largest = np.abs(rows).max(1, keepdims=True)
        if self.pair_distance:
            terms = rows.reshape(len(rows), -1, self.pair_distance)
            pairs = terms[:, :-1:2] + terms[:, 1::2]
            largest = np.maximum(largest, np.abs(pairs).max((1, 2), initial=0)[:, np.newaxis])
        scales = largest / np.float32(LEVELS)
        return [_levels(rows, scales).clip(-LEVELS, LEVELS).astype(np.int8), scales]

    def widened(self, b: Builder, parts: Sequence[Node], length: int) -> Node:
        return dequantize(b, *parts)


@dataclass(frozen=True)
class Codes(Form):
    """`Blocks`. With 8 bits they hold the values of `SignedBytes`, and a row is one block."""

    bits: int

    def blocks(self, parts: Sequence[Node], length: int) -> Blocks:
        """Return the parts as the graph's ops take them."""
        return Blocks(self.bits, length if self.bits == 8 else INT4_BLOCK, length, *parts)

    def _parts(self, rows: Array) -> Sequence[Array]:
        if self.bits == 4:
            return _nibbles(rows)
        levels, scales = SignedBytes()._parts(rows)
        return [levels.view(np.uint8) ^ np.uint8(128), scales]

    def widened(self, b: Builder, parts: Sequence[Node], length: int) -> Node:
        return self.blocks(parts, length).values(b)


def _levels(values: Array, scales: Array) -> Array:
    return np.asarray(np.rint(values / np.where(scales, scales, np.float32(1))))


def _nibbles(rows: Array) -> Sequence[Array]:
    """Spread 16 levels over the range of each block and zero. Then take the scale that fits those levels best."""
    count = ceil_div(rows.shape[1], INT4_BLOCK)
    padded = np.pad(rows, [(0, 0), (0, count * INT4_BLOCK - rows.shape[1])])
    # With a block down each column, NumPy's reductions run along whole rows.
    values = np.ascontiguousarray(padded.reshape(-1, INT4_BLOCK).T)
    low, high = np.minimum(values.min(0), 0), np.maximum(values.max(0), 0)
    scales = (high - low) / np.float32(15)
    zeros = _levels(-low, scales).clip(0, 15)
    levels = _levels(values, scales).clip(-zeros, 15 - zeros)
    fitted = (levels * values).sum(0, np.float64) / np.maximum((levels * levels).sum(0), 1)
    codes = (levels + zeros).astype(np.uint8)
    parts = (codes[::2] | codes[1::2] << 4).T, fitted.astype(np.float32), zeros.astype(np.uint8)
    return [part.reshape(len(rows), -1) for part in parts]
