"""How NumPy would have laid an array out in memory, which decides whether a reshape is a view or a copy.

Strides count elements. A graph has no layout of its own: this only keeps aliasing the same as NumPy's.
"""

from collections import defaultdict
from collections.abc import Sequence

from geruntime.graph import dims
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.reference_ops import Array


def element_strides(array: Array) -> Shape | None:
    """Return an array's strides, or None if it is in C order."""
    return None if array.flags.c_contiguous else tuple(stride // array.itemsize for stride in array.strides)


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


def axis_order(rank: int, operands: Sequence[tuple[Shape, Shape]]) -> list[int]:
    """Return the axes from outermost to innermost, as order="K" has them for these shapes and strides."""
    typical = Sizes(defaultdict(lambda: 1000))
    steps = [
        [0] * (rank - len(shape))
        + [abs(typical(stride)) * (size != 1) for size, stride in zip(shape, strides, strict=True)]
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
