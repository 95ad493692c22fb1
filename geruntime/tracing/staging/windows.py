"""Recovers the index that made a view of an array, so that a loop can follow the writes through either."""

from typing import NamedTuple

import numpy as np

from geruntime.graph.reference_ops import Array


class Stretch(NamedTuple):
    """What a view shows of an axis: all but so many elements at either end, in steps."""

    before: int
    after: int
    step: int


class Window(NamedTuple):
    """A view of its base. It has no stretch of an axis that it has a position on."""

    stretches: tuple[Stretch | None, ...]
    # Of the axes that are left.
    permutation: tuple[int, ...]
    positions: tuple[int, ...]


def base_of(array: Array) -> Array:
    """Return the array that owns the memory, as far as NumPy tells."""
    return array.base if type(array.base) is np.ndarray else array


def window_of(view: Array) -> Window | None:
    """Return how an array shows its base, or None if no slices, positions and transposition would."""
    base = base_of(view)
    is_plain = base.flags.c_contiguous and base.flags.writeable and view.flags.writeable
    if not is_plain or base.dtype != view.dtype or min(view.shape, default=0) < 2:
        return None
    offset, rest = divmod(view.ctypes.data - base.ctypes.data, base.itemsize)
    if rest or not 0 <= offset < base.size:
        return None
    starts = list(map(int, np.unravel_index(offset, base.shape)))
    stretches: list[Stretch | None] = [None] * base.ndim
    axes = []
    for size, stride in zip(view.shape, view.strides, strict=True):
        axis = next((at for at, own in enumerate(base.strides) if stride and not stride % own), None)
        if axis is None or axis in axes:
            return None
        step = stride // base.strides[axis]
        low, high = sorted((starts[axis], starts[axis] + (size - 1) * step))
        if low < 0 or high >= base.shape[axis]:
            return None
        stretches[axis] = Stretch(low, base.shape[axis] - 1 - high, step)
        axes.append(axis)
    positions = (start for start, stretch in zip(starts, stretches, strict=True) if stretch is None)
    return Window(tuple(stretches), tuple(map(sorted(axes).index, axes)), tuple(positions))
