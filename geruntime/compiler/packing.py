"""Lays a constant matrix out the way the matrix kernel reads it."""

from collections.abc import Sequence

import numpy as np

from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.core.tensor import empty
from geruntime.graph.reference_ops import Array

MIN_RELEASED_BYTES = 1 << 18


def pack_panels(source: Array, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """Return a matrix within `source` as dense panels, the last padded with zeros."""
    (k, columns), width = shape, PANEL_COLUMNS
    matrix = np.lib.stride_tricks.as_strided(
        source.reshape(-1)[offset:], shape, [stride * source.itemsize for stride in strides], writeable=False
    )
    whole, rest = divmod(columns, width)
    # Our allocator aligns to cache lines, and NumPy's does not.
    panels: Array = empty((whole + bool(rest), k, width), source.dtype).numpy()
    panels[:whole] = matrix[:, : whole * width].reshape(k, whole, width).swapaxes(0, 1)
    if rest:
        panels[whole] = 0
        panels[whole, :, :rest] = matrix[:, whole * width :]
    return panels
