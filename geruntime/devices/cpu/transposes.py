"""The class of the transpose that a kernel makes of an operand."""

from collections.abc import Sequence

from geruntime.transfer.permutations import TransposeType

# The classes that keep the last axis, and so move whole rows. The others go through a transposed tile.
MOVING_ROWS = frozenset({TransposeType.ND2ND_102, TransposeType.ND2ND_0213, TransposeType.ND2ND_2103})


def permutation_of(strides: Sequence[int], vector_axis: int, *, is_load: bool) -> tuple[int, ...]:
    """Return what takes an operand's axes from their order in memory to that of the loops, or for a store back."""
    loops = [axis for axis, stride in enumerate(strides) if stride]
    in_memory = sorted(loops, key=lambda axis: abs(strides[axis]), reverse=True)
    in_kernel = sorted(loops, key=lambda axis: axis == vector_axis)
    source, result = (in_memory, in_kernel) if is_load else (in_kernel, in_memory)
    return tuple(source.index(axis) for axis in result)
