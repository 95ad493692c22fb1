"""States a kernel's matrix product as calls of cuBLAS.

A call takes one batch axis, and matrices whose rows or columns are dense. Any other operand is either walked by
several calls or first packed into the kernel's workspace, whichever costs less.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from geruntime.compiler.loop_ir import LoopIR
from geruntime.core.dtypes import FLOAT32, FLOAT64, DType
from geruntime.core.integers import round_up
from geruntime.graph import dims
from geruntime.graph.dims import Sizes
from geruntime.graph.op import Kind

# A GPU moves about this many bytes in the few microseconds of a launch. A call of cuBLAS counts as two.
LAUNCH_BYTES = 8 << 20
_ALIGNMENT = 256
_INT_MAX = 2**31 - 1

# An extent, and then its stride in each of some matrices, in elements.
Axis = tuple[int, ...]


class Place(NamedTuple):
    """`offset` bytes into one of a kernel's operands."""

    operand: int
    offset: int = 0


class Matrix(NamedTuple):
    """A row-major matrix, or the transpose of one. Strides count elements."""

    place: Place
    is_transposed: bool
    leading: int
    batch_stride: int


class Packing(NamedTuple):
    """A copy that comes before the product. Each axis has its stride in the destination and in the source."""

    destination: Place
    source: Place
    axes: tuple[Axis, ...]


class Gemm(NamedTuple):
    """result = left @ right for `batch` matrices, once for each index along the `repeated` axes."""

    dtype: DType
    rows: int
    columns: int
    k: int
    batch: int
    matrices: tuple[Matrix, ...]  # left, right and result
    repeated: tuple[Axis, ...]
    packings: tuple[Packing, ...]
    workspace_bytes: int
    # Whether the result is the kernel's output, so that nothing is left to launch.
    is_stored: bool

    @property
    def calls(self) -> int:
        """How many calls of cuBLAS it takes."""
        return math.prod(axis[0] for axis in self.repeated)

    def places(self) -> Iterator[list[Place]]:
        """Yield where the three matrices begin, for each call."""
        for index in itertools.product(*(range(axis[0]) for axis in self.repeated)):
            offsets = (
                sum(i * axis[side] for i, axis in zip(index, self.repeated, strict=True))
                for side in (1, 2, 3)
            )
            yield [
                Place(matrix.place.operand, matrix.place.offset + offset * self.dtype.itemsize)
                for matrix, offset in zip(self.matrices, offsets, strict=True)
            ]


class _Walk(NamedTuple):
    """A matrix's stride along each loop axis, and then along K."""

    place: Place
    strides: Sequence[int]


def workspace_operand(ir: LoopIR) -> int:
    """Return the operand that follows those of the instructions."""
    return 1 + max(access.operand for inst in ir.instructions for access in inst.accesses)


def plan_gemm(ir: LoopIR, sizes: Sizes) -> Gemm | None:
    """Return the calls for the product of `ir`, or None if it has none that cuBLAS can compute."""
    if ir.product is None or ir.instructions[ir.product].dtype not in (FLOAT32, FLOAT64):
        return None
    may_store = [inst.kind for inst in ir.instructions] == [Kind.MATMUL, Kind.STORE]
    choices = itertools.product([(), (0,), (1,), (0, 1)], (True, False) if may_store else (False,))
    plans = []
    for packed, is_stored in choices:
        if gemm := _plan(ir, sizes, packed, is_stored=is_stored):
            if gemm.calls == 1 and not packed:
                return gemm
            plans.append(gemm)
    return min(plans, key=_cost, default=None)


def _cost(gemm: Gemm) -> int:
    """Return the time beyond the arithmetic, in bytes moved."""
    launches = 2 * gemm.calls + len(gemm.packings) + (not gemm.is_stored)
    return launches * LAUNCH_BYTES + 2 * gemm.workspace_bytes


def _plan(ir: LoopIR, sizes: Sizes, packed: tuple[int, ...], *, is_stored: bool) -> Gemm | None:
    """`packed` lists the operands to pack: 0 is the left one."""
    assert ir.product is not None
    inst, workspace = ir.instructions[ir.product], workspace_operand(ir)
    extents = sizes.shape((*ir.extents, inst.size))
    if 0 in extents:
        return None
    accesses = [*inst.accesses, *ir.instructions[-1].accesses[:is_stored]]
    walks = [_Walk(Place(x.operand), sizes.shape((*x.strides, x.private_stride))) for x in accesses]
    used = 0
    if not is_stored:
        walks.append(_Walk(Place(workspace), sizes.shape((*dims.dense_strides(ir.extents), 0))))
        used = math.prod(extents[:-1]) * inst.dtype.itemsize
    packings = []
    for side in packed:
        source, place = walks[side], Place(workspace, round_up(used, _ALIGNMENT))
        strides, count = _packed_strides(extents, source.strides, side)
        axes = tuple(axis for axis in zip(extents, strides, source.strides, strict=True) if axis[1])
        packings.append(Packing(place, source.place, axes))
        walks[side], used = _Walk(place, strides), place.offset + count * inst.dtype.itemsize

    *batches, rows, columns, k = zip(extents, *(walk.strides for walk in walks), strict=True)
    rows, batches = _merged(rows, batches)
    batch, *repeated = sorted(batches, key=lambda x: (min(x) >= 0, x[0]), reverse=True) or [(1, 0, 0, 0)]
    sides = enumerate(zip(walks, ((rows, k), (k, columns), (rows, columns)), strict=True), 1)
    found = (
        _matrix(walk.place, (a[0], a[side]), (b[0], b[side]), batch[side]) for side, (walk, (a, b)) in sides
    )
    matrices, counts = tuple(filter(None, found)), (rows[0], columns[0], k[0], batch[0])
    if len(matrices) < 3 or matrices[2].is_transposed or min(batch) < 0 or max(counts) > _INT_MAX:
        return None
    return Gemm(inst.dtype, *counts, matrices, tuple(repeated), tuple(packings), used, is_stored)


def _packed_strides(extents: Sequence[int], strides: Sequence[int], side: int) -> tuple[list[int], int]:
    """Return dense strides for an operand, and its number of elements. A batch that is broadcast stays so."""
    *batches, rows, columns, k = range(len(extents))
    # In the order that it has, so that the copy need not transpose.
    matrix = sorted((rows, k) if side == 0 else (k, columns), key=lambda axis: -abs(strides[axis]))
    dense, count = [0] * len(extents), 1
    for axis in reversed([*(axis for axis in batches if strides[axis]), *matrix]):
        dense[axis], count = count, count * extents[axis]
    return dense, count


def _merged(rows: Axis, batches: Sequence[Axis]) -> tuple[Axis, list[Axis]]:
    """Join batch axes that continue each other, and those that share the right operand to the rows."""
    groups = [rows]
    for axis in reversed([axis for axis in batches if axis[0] > 1]):
        extent, *strides = groups[-1]
        if len(groups) == 1 and extent == 1 and axis[2] == 0:
            groups[-1] = axis
        elif (len(groups) > 1 or axis[2] == 0) and axis[1:] == tuple(stride * extent for stride in strides):
            groups[-1] = (extent * axis[0], *strides)
        else:
            groups.append(axis)
    return groups[0], groups[1:]


def _matrix(place: Place, rows: Axis, columns: Axis, batch_stride: int) -> Matrix | None:
    """Describe a matrix whose `rows` and `columns` are each an extent and a stride."""
    for is_transposed, (lines, leading), (length, stride) in ((False, rows, columns), (True, columns, rows)):
        leading = length if lines == 1 else leading
        if (length == 1 or stride == 1) and length <= leading <= _INT_MAX:
            return Matrix(place, is_transposed, leading, batch_stride)
    return None
