"""Simplifies a permutation of axes and names it as one of the Graph Engine's transpose types."""

from collections.abc import Sequence
from enum import IntEnum


class TransposeType(IntEnum):
    """AutoFuseTransposeType. INVALID is the identity, or a permutation that the Graph Engine cannot name."""

    ND2ND_ONLY = 0
    ND2ND_102 = 1
    ND2ND_0213 = 2
    ND2ND_2103 = 3
    ND2ND_021 = 4
    ND2ND_210 = 5
    ND2ND_0321 = 6
    INVALID = 7


_TYPES: dict[tuple[int, ...], TransposeType] = {
    (1, 0): TransposeType.ND2ND_ONLY,
    (1, 0, 2): TransposeType.ND2ND_102,
    (0, 2, 1, 3): TransposeType.ND2ND_0213,
    (2, 1, 0, 3): TransposeType.ND2ND_2103,
    (0, 2, 1): TransposeType.ND2ND_021,
    (2, 1, 0): TransposeType.ND2ND_210,
    (0, 3, 2, 1): TransposeType.ND2ND_0321,
}
# The classes that keep the last axis, and so move whole rows. The others move single elements.
MOVING_ROWS = frozenset({TransposeType.ND2ND_102, TransposeType.ND2ND_0213, TransposeType.ND2ND_2103})


def merge_axes(permutation: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation left when input axes that stay neighbours count as one: 2013 becomes 102.

    Entry i is the input axis that becomes output axis i, as in `numpy.transpose`.
    """
    leaders = [axis for i, axis in enumerate(permutation) if i == 0 or axis != permutation[i - 1] + 1]
    in_input_order = sorted(leaders)
    return tuple(in_input_order.index(axis) for axis in leaders)


def transpose_type(permutation: Sequence[int]) -> TransposeType:
    """Return the type of a permutation of any rank, after merging its axes."""
    return _TYPES.get(merge_axes(permutation), TransposeType.INVALID)


def permutation_of(strides: Sequence[int], vector_axis: int, *, is_load: bool) -> tuple[int, ...]:
    """Return what takes an operand's axes from their order in memory to a kernel's loops, or for a store back."""
    loops = [axis for axis, stride in enumerate(strides) if stride]
    in_memory = sorted(loops, key=lambda axis: abs(strides[axis]), reverse=True)
    in_kernel = sorted(loops, key=lambda axis: axis == vector_axis)
    source, result = (in_memory, in_kernel) if is_load else (in_kernel, in_memory)
    return tuple(source.index(axis) for axis in result)
