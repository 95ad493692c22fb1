"""How NumPy would have laid an array out in memory, which decides whether a reshape is a view or a copy.

Strides count elements. A graph has no layout of its own: this only keeps aliasing the same as NumPy's.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import TypeAlias

import numpy as np

from geruntime.graph import dims
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.reference_ops import Array

# A shape and its strides.
Layout: TypeAlias = tuple[Shape, Shape]

# What lies between the rows of a dynamic input that is not dense. It is in strides only, and never in a graph.
_GAP = dims.symbol("<gap>")


def element_strides(array: Array, shape: Shape | None = None) -> Shape | None:
    """Return an array's strides, or None if it is in C order. They hold at every size of a dynamic `shape`."""
    if array.flags.c_contiguous:
        return None
    # The field of a record may lie a fraction of an element apart. Counted in bytes, it does not look dense.
    unit = 1 if any(stride % array.itemsize for stride in array.strides) else array.itemsize
    strides = tuple(stride // unit for stride in array.strides)
    return strides if shape in (None, array.shape) else _resized(array.shape, strides, shape, _GAP)


def _resized(shape: Sequence[int], strides: Sequence[int], new_shape: Shape, gap: Dim) -> Shape:
    """Return strides for `new_shape` that have the order, the signs, the ties and the gaps of these."""
    new: dict[int, Dim] = {0: 0}
    reach, new_reach = 1, dims.product(())
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(strides[axis]), shape[axis] == 1)):
        if (step := abs(strides[axis])) and (step not in new or step == reach):
            new[step] = new_reach if step == reach else new_reach + gap
            reach, new_reach = step * shape[axis], new[step] * new_shape[axis]
    return tuple(new[stride] if stride >= 0 else -new[-stride] for stride in strides)


def miniature(shape: Shape, strides: Shape, dtype: np.dtype[np.generic], ones: Container[Dim]) -> Array:
    """Return zeros with this layout, and two elements along each axis unless its size is 1 or among `ones`."""
    typical = _typical_sizes()
    small = tuple(1 if typical(size) == 1 or size in ones else 2 for size in shape)
    steps = typical.shape(_resized(typical.shape(shape), typical.shape(strides), small, 1))
    reach = sum(map(abs, steps))
    middle = np.zeros(2 * reach + 1, dtype)[reach:]
    return np.lib.stride_tricks.as_strided(middle, small, [step * dtype.itemsize for step in steps])


def _typical_sizes() -> Sizes:
    return Sizes(defaultdict(lambda: 1000))


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Return the strides that show the same memory in `new_shape`, or None if that needs a copy."""
    if 0 in shape:
        return dims.dense_strides(new_shape)
    runs: list[tuple[Dim, Dim]] = []  # the length and step of each evenly spaced stretch, innermost first
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        elif size != 1:
            runs.append((size, stride))
    if len(runs) == 1:
        return tuple(stride * runs[0][1] for stride in dims.dense_strides(new_shape))
    new_strides: list[Dim] = []
    covered: Dim = 1
    for size in new_shape[::-1]:
        new_strides.insert(0, covered * runs[0][1] if runs else 1)
        covered *= size
        if runs and covered == runs[0][0]:
            covered, runs = 1, runs[1:]
    return None if runs else tuple(new_strides)


def is_dense(shape: Shape, strides: Shape) -> bool:
    """Tell whether the elements lie side by side in C order."""
    steps = zip(shape, strides, dims.dense_strides(shape), strict=True)
    return 0 in shape or all(size == 1 or stride == dense for size, stride, dense in steps)


def axis_order(rank: int, operands: Sequence[Layout]) -> list[int]:
    """Return the axes from outermost to innermost, as a ufunc's result has them for these operands."""
    typical = _typical_sizes()
    steps = [
        [0] * (rank - len(shape))
        + [abs(typical(stride)) * (typical(size) != 1) for size, stride in zip(shape, strides, strict=True)]
        for shape, strides in operands
    ]
    order: list[int] = []
    for axis in reversed(range(rank)):
        # An axis moves inward past those that every operand with an opinion steps along more widely.
        place = 0
        for position, other in enumerate(order):
            votes = [step[axis] < step[other] for step in steps if step[axis] and step[other]]
            if not all(votes):
                break
            place = position + 1 if votes else place
        order.insert(place, axis)
    return order


def ordered_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """Return the strides of a dense array whose axes, from outermost to innermost, are `order`."""
    strides = dict(zip(order, dims.dense_strides(tuple(shape[axis] for axis in order)), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))
