"""States a kernel's matrix product as calls of cuBLAS, where its strides allow."""

import itertools
import math
from typing import NamedTuple

from geruntime.compiler.loop_ir import LoopIR
from geruntime.core.dtypes import FLOAT32, FLOAT64, DType
from geruntime.graph import dims
from geruntime.graph.dims import Sizes
from geruntime.graph.op import Kind

# One call covers one batch axis. With more calls than this, the generated loop takes the product.
MAX_CALLS = 1024
_INT_MAX = 2**31 - 1


class Matrix(NamedTuple):
    """A row-major matrix, or the transpose of one, in one of a kernel's operands. Strides count elements."""

    operand: int
    is_transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """result = left @ right for `batch` matrices, once for each entry of `offsets`."""

    dtype: DType
    rows: int
    columns: int
    k: int
    batch: int
    matrices: tuple[Matrix, ...]  # left, right and result, as in each entry of `offsets`
    offsets: tuple[tuple[int, ...], ...]
    # Whether the result is the kernel's output, so that nothing is left to launch.
    is_stored: bool


def workspace_operand(ir: LoopIR) -> int:
    """Return the operand that follows those of the instructions."""
    return 1 + max(access.operand for inst in ir.instructions for access in inst.accesses)


def plan_gemm(ir: LoopIR, sizes: Sizes) -> Gemm | None:
    """Return the calls for the product of `ir`, or None if it has none that cuBLAS can compute."""
    if ir.product is None or ir.instructions[ir.product].dtype not in (FLOAT32, FLOAT64):
        return None
    if [inst.kind for inst in ir.instructions] == [Kind.MATMUL, Kind.STORE]:
        (store,) = ir.instructions[1].accesses
        gemm = _plan(ir, sizes, store.operand, store.strides, is_stored=True)
        if gemm and not gemm.matrices[2].is_transposed:
            return gemm
    return _plan(ir, sizes, workspace_operand(ir), dims.dense_strides(ir.extents), is_stored=False)


def _plan(ir: LoopIR, sizes: Sizes, operand: int, result: dims.Shape, *, is_stored: bool) -> Gemm | None:
    assert ir.product is not None
    inst = ir.instructions[ir.product]
    left, right = inst.accesses
    k = sizes(inst.size)
    # Each axis is its extent and then its stride in the three matrices.
    walks = map(sizes.shape, (ir.extents, left.strides, right.strides, result))
    *batches, rows, columns = zip(*walks, strict=True)
    if not k or not all(axis[0] for axis in (*batches, rows, columns)):
        return None
    groups = [rows]
    for axis in reversed([axis for axis in batches if axis[0] > 1]):
        extent, *strides = groups[-1]
        if len(groups) == 1 and extent == 1 and axis[2] == 0:
            groups[-1] = axis
        elif (len(groups) > 1 or axis[2] == 0) and axis[1:] == tuple(stride * extent for stride in strides):
            groups[-1] = (extent * axis[0], *strides)
        else:
            groups.append(axis)
    rows, *batches = groups
    batch, *repeated = sorted(batches, key=lambda axis: (min(axis) >= 0, axis[0]), reverse=True) or [
        (1, 0, 0, 0)
    ]
    found = (
        _matrix(left.operand, (rows[0], rows[1]), (k, sizes(left.private_stride)), batch[1]),
        _matrix(right.operand, (k, sizes(right.private_stride)), (columns[0], columns[2]), batch[2]),
        _matrix(operand, (rows[0], rows[3]), (columns[0], columns[3]), batch[3]),
    )
    matrices = tuple(matrix for matrix in found if matrix)
    is_regular = len(matrices) == 3 and min(batch) >= 0 and max(rows[0], columns[0], k, batch[0]) <= _INT_MAX
    if not is_regular or math.prod(axis[0] for axis in repeated) > MAX_CALLS:
        return None
    offsets = tuple(
        tuple(sum(i * axis[which] for i, axis in zip(index, repeated, strict=True)) for which in (1, 2, 3))
        for index in itertools.product(*(range(axis[0]) for axis in repeated))
    )
    return Gemm(inst.dtype, rows[0], columns[0], k, batch[0], matrices, offsets, is_stored)


def _matrix(
    operand: int, rows: tuple[int, int], columns: tuple[int, int], batch_stride: int
) -> Matrix | None:
    """Describe a matrix whose `rows` and `columns` are each an extent and a stride."""
    for is_transposed, (lines, leading), (length, stride) in ((False, rows, columns), (True, columns, rows)):
        leading = length if lines == 1 else leading
        if (length == 1 or stride == 1) and length <= leading <= _INT_MAX:
            return Matrix(operand, is_transposed, leading, batch_stride)
    return None
