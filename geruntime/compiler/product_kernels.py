"""The prebuilt product kernels as records, and the ops that name them."""

from dataclasses import dataclass

import numpy as np

from geruntime.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from geruntime.graph import table
from geruntime.graph.block_quantized import BlockMatMul
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.convolution import Conv
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind, Op, Type, row
from geruntime.graph.reference_ops import Array
from geruntime.graph.table.products import product_shape


@dataclass(frozen=True, repr=False)
class ProductKernel:
    """What one kernel of product.h multiplies. instruction_sets.py has its blocks and the features that it needs."""

    name: str
    # Its function in `ge_products`.
    entry: str
    left: DType
    right: DType
    sums: DType
    # The packer: how many of a column's elements lie side by side in a panel.
    depth: int = 1
    # Its `ge_weights` format, and the bits of a code if the weights come in scaled blocks.
    format: str = ""
    bits: int = 0

    @property
    def operand_types(self) -> tuple[DType, ...]:
        """Those of the two matrices, of the scales and of the zero points."""
        return self.left, self.right, FLOAT32, UINT8

    @property
    def rounds(self) -> bool:
        """Whether it rounds its left operand to 8 bits."""
        return self.entry == "next_rounded"

    def __repr__(self) -> str:
        return self.name


BYTES = ProductKernel("uint8 x int8", "next_bytes", UINT8, INT8, INT32, depth=4)
# By the weights' dtype.
HALVES = {
    dtype: ProductKernel(
        f"float32 x {dtype}", "next_widened", FLOAT32, dtype, FLOAT32, 1, f"GE_{dtype}".upper()
    )
    for dtype in (FLOAT16, BFLOAT16)
}
# By the bits of a code, and by whether the left operand is rounded.
CODES = {
    (bits, rounds): ProductKernel(
        f"{left} x int{bits}", entry, FLOAT32, UINT8, FLOAT32, depth, f"GE_CODES{bits}", bits
    )
    for bits in (4, 8)
    for rounds, left, entry, depth in (
        (False, "float32", "next_widened", 1),
        (True, "int8", "next_rounded", 4),
    )
}


@row("narrow_matmul", Kind.MATMUL)
class NarrowMatMul(Op):
    """The product of a kernel whose operands are narrower than its sums. Codes and their parts are in columns."""

    kernel: ProductKernel
    # The terms that share a scale.
    block: int = 0
    is_internal = True

    def infer(self, check: Checks, left: Value, right: Value, *parts: Value) -> Type:
        if (left.dtype, right.dtype) != self.kernel.operand_types[:2]:
            check.fail(f"the kernel {self.kernel} does not take {left.dtype} and {right.dtype}")
        shape = (*left.shape[:-1], right.shape[-1]) if self.block else product_shape(check, left, right)
        return self.kernel.sums, shape

    def reference(self, sizes: Sizes, left: Array, *right: Array) -> Array:
        if self.block:
            whole = BlockMatMul(self.kernel.bits, self.block, self.kernel.rounds)
            return whole.reference(sizes, left, *(part.T for part in right))
        return np.matmul(left, *right, dtype=self.kernel.sums.numpy)


@row("byte_conv", Kind.MATMUL)
class ByteConv(Conv):
    """A convolution of uint8 with int8, in int32."""

    is_internal = True

    def infer(self, check: Checks, x: Value, filters: Value) -> Type:
        if (x.dtype, filters.dtype) != BYTES.operand_types[:2]:
            check.fail(f"{self.name} does not take {x.dtype} and {filters.dtype}")
        return INT32, self.result_shape(check, x, filters)

    def decompose(self, b: Builder, x: Node, filters: Node) -> Node:
        return super().decompose(b, b.cast(x, INT32), b.cast(filters, INT32))

    def reference(self, sizes: Sizes, x: Array, filters: Array) -> Array:
        return super().reference(sizes, x.astype(np.int32), filters.astype(np.int32))


def kernel_of(op: Op | None, sums: DType) -> ProductKernel:
    """Return the kernel for a product that the passes have finished with."""
    if isinstance(op, NarrowMatMul):
        return op.kernel
    if isinstance(op, table.BlockedConv) and sums is INT32:
        return BYTES
    register = f"{'f' if sums.kind == 'f' else 'u'}{sums.itemsize * 8}"  # integers multiply as unsigned
    return ProductKernel(sums.name, f"next_{register}", sums, sums, sums)
