"""States a kernel's matrix product as calls of cuBLAS, where its strides allow."""

import itertools
import math
from typing import NamedTuple

from geruntime.compiler.kernel import Action, Body
from geruntime.core.dtypes import FLOAT32, FLOAT64, DType
from geruntime.graph import dims
from geruntime.graph.dims import Sizes

# One call covers one batch axis. With more calls than this, the generated loop takes the product.
MAX_CALLS = 1024
_INT_MAX = 2**31 - 1


class Matrix(NamedTuple):
    """A row-major matrix, or the transpose of one, in one of a kernel's operands. Strides count elements."""

    port: int
    is_transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """result = left @ right for `batch` matrices, once for each entry of `offsets`."""

    dtype: DType
    rows: int
    columns: int
    depth: int
    batch: int
    matrices: tuple[Matrix, ...]  # left, right and result, as in each entry of `offsets`
    offsets: tuple[tuple[int, ...], ...]
    # Whether the result is the kernel's output, so that nothing is left to launch.
    is_stored: bool


def workspace_port(body: Body) -> int:
    """Return the operand that follows those of the steps."""
    return 1 + max(access.port for step in body.steps for access in step.accesses)


def plan_gemm(body: Body, sizes: Sizes) -> Gemm | None:
    """Return the calls for the product of `body`, or None if it has none that cuBLAS can compute."""
    if body.product is None or body.steps[body.product].dtype not in (FLOAT32, FLOAT64):
        return None
    if [step.action for step in body.steps] == [Action.MATMUL, Action.STORE]:
        (store,) = body.steps[1].accesses
        gemm = _plan(body, sizes, store.port, store.strides, is_stored=True)
        if gemm and not gemm.matrices[2].is_transposed:
            return gemm
    return _plan(body, sizes, workspace_port(body), dims.dense_strides(body.extents), is_stored=False)


def _plan(body: Body, sizes: Sizes, port: int, result: dims.Shape, *, is_stored: bool) -> Gemm | None:
    assert body.product is not None
    step = body.steps[body.product]
    left, right = step.accesses
    depth = sizes(step.size)
    # Each axis is its extent and then its stride in the three matrices.
    walks = map(sizes.shape, (body.extents, left.strides, right.strides, result))
    *batches, rows, columns = zip(*walks, strict=True)
    if not depth or not all(axis[0] for axis in (*batches, rows, columns)):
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
        _matrix(left.port, (rows[0], rows[1]), (depth, sizes(left.private_stride)), batch[1]),
        _matrix(right.port, (depth, sizes(right.private_stride)), (columns[0], columns[2]), batch[2]),
        _matrix(port, (rows[0], rows[3]), (columns[0], columns[3]), batch[3]),
    )
    matrices = tuple(matrix for matrix in found if matrix)
    is_regular = (
        len(matrices) == 3 and min(batch) >= 0 and max(rows[0], columns[0], depth, batch[0]) <= _INT_MAX
    )
    if not is_regular or math.prod(axis[0] for axis in repeated) > MAX_CALLS:
        return None
    offsets = tuple(
        tuple(sum(i * axis[which] for i, axis in zip(index, repeated, strict=True)) for which in (1, 2, 3))
        for index in itertools.product(*(range(axis[0]) for axis in repeated))
    )
    return Gemm(step.dtype, rows[0], columns[0], depth, batch[0], matrices, offsets, is_stored)


def _matrix(port: int, rows: tuple[int, int], columns: tuple[int, int], batch_stride: int) -> Matrix | None:
    """Describe a matrix whose `rows` and `columns` are each an extent and a stride."""
    for is_transposed, (lines, leading), (length, step) in ((False, rows, columns), (True, columns, rows)):
        leading = length if lines == 1 else leading
        if (length == 1 or step == 1) and length <= leading <= _INT_MAX:
            return Matrix(port, is_transposed, leading, batch_stride)
    return None
