"""Rates panels of int8 weights for kernels/product/bytes.c: which runs of words may be summed in 16 bits.

A word is four terms of each column. Its first two meet in one 16-bit sum, and its last two in another. Each eight words
have a rating of 15 bits: from the lowest, one for all eight, two for its halves, four for its pairs and eight for its
words. The ratings follow a panel's last word, in lines of their own.
"""

import numpy as np

from geruntime.compiler.geometry import PANEL_COLUMNS, RATED_WORDS
from geruntime.core.integers import ceil_div, round_up
from geruntime.core.tensor import zeros
from geruntime.graph.reference_ops import Array

# Weights of one sign may add up to this: times 255, it is the most that 16 bits hold.
HEADROOM = 128
LINE_BYTES = 4 * PANEL_COLUMNS
# Panels are rated about this many bytes at a time, which stay in the cache.
STRETCH_BYTES = 1 << 17


def rated_length(terms: int) -> int:
    """Return how many bytes a column of so many terms has to itself in a rated panel."""
    words = ceil_div(terms, 4)
    return 4 * (words + ceil_div(words, RATED_WORDS))


def rated(panels: Array) -> Array:
    """Return int8 panels (count, words, LINE_BYTES) with their ratings behind them."""
    count, words, _ = panels.shape
    result: Array = zeros((count, rated_length(4 * words) // 4, LINE_BYTES), panels.dtype).numpy()
    result[:, :words] = panels
    step = STRETCH_BYTES // max(words * LINE_BYTES, 1) + 1
    for at in range(0, count if words else 0, step):
        ratings = _ratings(panels[at : at + step]).view(np.int8)
        stretch = result[at : at + step].reshape(len(ratings), -1)
        stretch[:, words * LINE_BYTES :][:, : ratings.shape[1]] = ratings
    return result


def _ratings(panels: Array) -> Array:
    count, words, _ = panels.shape
    pairs = np.zeros((count, round_up(words, 8), LINE_BYTES // 2), np.int16)
    pairs[:, :words] = panels.view(np.int16)
    # As (word, pair, eight words), so that NumPy's loops run along the longest axis.
    pairs = np.ascontiguousarray(pairs.reshape(-1, 8, LINE_BYTES // 2).transpose(1, 2, 0))
    first, second = pairs << 8 >> 8, pairs >> 8
    sums, magnitudes = first + second, np.abs(first) + np.abs(second)
    ratings = np.zeros(pairs.shape[-1], np.uint16)
    for runs in (8, 4, 2, 1):
        # The weights of the commoner sign add up to half of this.
        for run, fits in enumerate((magnitudes + np.abs(sums)).max(1) <= 2 * HEADROOM):
            ratings |= fits.astype(np.uint16) << (runs - 1 + run)
        sums, magnitudes = (x[: runs - 1 : 2] + x[1::2] for x in (sums, magnitudes))
    return ratings.reshape(count, -1)
