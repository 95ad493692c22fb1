"""The ops on matrices."""

import math

import numpy as np

from geruntime.core.dtypes import FLOAT64, INT8, INT32, UINT8, DType
from geruntime.graph import dims
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.op import Kind, Op, Type, row
from geruntime.graph.reference_ops import ANY_KIND, Array


def product_dtype(check: Checks, name: str, accepts: str, least_rank: int, *operands: Value) -> DType:
    """Return the dtype of a product's operands. Narrow ones have been widened, since it also accumulates."""
    if any(x.dtype.itemsize < 4 or x.rank < least_rank for x in operands):
        check.fail(f"a product takes operands of 32 bits or more, with {least_rank} axes or more")
    return check.common_dtype(name, accepts, *operands)


def product_shape(check: Checks, a: Value, b: Value) -> Shape:
    """Return the shape of the product of two stacks of matrices."""
    if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-2]:
        check.fail(f"the inner dimensions of {a.shape} and {b.shape} differ")
    return (*check.common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


@row("matmul", Kind.MATMUL)
class MatMul(Op):
    """Multiplies stacks of matrices, with batch axes broadcast."""

    def infer(self, check: Checks, a: Value, b: Value) -> Type:
        return product_dtype(check, self.name, ANY_KIND, 2, a, b), product_shape(check, a, b)

    def reference(self, sizes: Sizes, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)


@row("solve", Kind.CALL)
class Solve(Op):
    """The matrix x for which a @ x is b. Like NumPy's, it computes in float64 only."""

    fault = Fault.SINGULAR
    has_effect = True  # its error

    def infer(self, check: Checks, a: Value, b: Value) -> Type:
        if (a.dtype, b.dtype, b.rank) != (FLOAT64, FLOAT64, 2) or a.shape != (b.shape[0],) * 2:
            check.fail(f"a solve takes a square float64 matrix and as many rows, not {a.shape} and {b.shape}")
        return FLOAT64, b.shape

    def reference(self, sizes: Sizes, a: Array, b: Array) -> Array:
        try:
            return np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            raise self.fault.error(0, 0) from None


@row("blocked_conv", Kind.MATMUL)
class BlockedConv(Op):
    """What the layout pass makes of a convolution.

    Patches (N, G, *places, C1, *taps, C0) times panels (G, O1, C1 * taps * C0, O0) give (N, G, O1, *places, O0).
    For uint8 times int8, each lane of a panel has four terms in a row, and the panel's ratings follow its terms.
    """

    is_internal = True

    def infer(self, check: Checks, patches: Value, panels: Value) -> Type:
        is_bytes, window = (patches.dtype, panels.dtype) == (UINT8, INT8), patches.rank // 2
        dtype = INT32 if is_bytes else product_dtype(check, self.name, "f", 4, patches, panels)
        (batch, groups, *places), (_, blocks, _, lanes) = patches.shape[:window], panels.shape
        k = dims.product(patches.shape[window:])
        if panels.shape != (groups, blocks, dims.maximum(panels.shape[2], k) if is_bytes else k, lanes):
            check.fail(f"panels of shape {panels.shape} do not fit patches of shape {patches.shape}")
        return dtype, (batch, groups, blocks, *places, lanes)

    def reference(self, sizes: Sizes, patches: Array, panels: Array) -> Array:
        (batch, groups, *places), (_, blocks, _, lanes) = patches.shape[: patches.ndim // 2], panels.shape
        k = math.prod(patches.shape[patches.ndim // 2 :])
        rows = patches.reshape(batch, groups, 1, math.prod(places), k)
        if panels.dtype == np.int8:
            words = panels[:, :, :k].reshape(groups, blocks, k // 4, lanes, 4)
            panels = words.swapaxes(-1, -2).reshape(groups, blocks, k, lanes).astype(np.int32)
        return np.reshape(rows @ panels, (batch, groups, blocks, *places, lanes))
