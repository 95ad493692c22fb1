"""Weights of a few bits with a scale for each block of them, and the product and the gather that read them."""

from collections.abc import Sequence
from typing import NamedTuple

from geruntime.core.dtypes import FLOAT32, INT32, UINT8
from geruntime.core.errors import GeTypeError
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, table, windows
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind, Type, row
from geruntime.graph.quantized import saturated

CODE_BITS = (2, 4, 8)
# The largest magnitude of a value that is rounded to 8 bits.
LEVELS = 127


def unpacked(b: Builder, codes: Node, bits: int) -> Node:
    """Return as int32 the unsigned codes in the bytes along the last axis. A byte's lowest bits come first."""
    wide, count = b.cast(codes, INT32), 8 // bits
    if count == 1:
        return wide
    shifts = b.apply("multiply", b.cast(b.iota(count), INT32), b.scalar(bits, INT32))
    shifted = b.apply("right_shift", b.reshape(wide, (*codes.shape, 1)), shifts)
    apart = b.apply("bitwise_and", shifted, b.scalar(2**bits - 1, INT32))
    return b.reshape(apart, (*codes.shape[:-1], codes.shape[-1] * count))


def _require_blocks(
    check: Checks, bits: int, block: int, length: Dim, codes: Value, scales: Value, zeros: Value | None
) -> None:
    if bits not in CODE_BITS or block < 1 or block * bits % 8:
        check.fail(
            f"codes have 2, 4 or 8 bits, in blocks of whole bytes; got blocks of {block} x {bits} bits"
        )
    if (codes.dtype, scales.dtype, (zeros or codes).dtype) != (UINT8, FLOAT32, UINT8):
        check.fail(
            "block-quantised weights have uint8 codes and zero points, and float32 scales", GeTypeError
        )
    rows, count = codes.shape[:-1], ceil_div(length, block)
    shapes = (codes.shape, scales.shape, (zeros or scales).shape)
    if shapes != ((*rows, count * (block * bits // 8)), (*rows, count), (*rows, count)):
        check.fail(
            f"codes, scales and zero points of shapes {', '.join(map(str, shapes))} do not hold rows of "
            f"{length} weights in blocks of {block} x {bits} bits"
        )


class Blocks(NamedTuple):
    """Rows of `length` weights, each (code - zero) * scale. The last block of a row is filled up with any codes."""

    bits: int
    block: int
    length: Dim
    # uint8 (..., bytes), as `unpacked` reads them.
    codes: Node
    # float32 (..., blocks).
    scales: Node
    # uint8 (..., blocks), a byte each. Without them, the zero point is 2 ** (bits - 1).
    zeros: Node | None = None

    @property
    def parts(self) -> list[Node]:
        """The codes, the scales, and the zero points if there are any."""
        return [part for part in (self.codes, self.scales, self.zeros) if part]

    def levels(self, b: Builder) -> Node:
        """Return code - zero, as float32 (..., blocks, block)."""
        _require_blocks(b, *self)
        by_block = self.scales.shape
        codes = b.reshape(unpacked(b, self.codes, self.bits), (*by_block, self.block))
        zeros = b.reshape(self.zeros, (*by_block, 1)) if self.zeros else b.scalar(2 ** (self.bits - 1), UINT8)
        return b.cast(b.apply("subtract", codes, b.cast(zeros, INT32)), FLOAT32)

    def values(self, b: Builder) -> Node:
        """Return the weights, as float32 (..., length)."""
        levels, (*rows, count) = self.levels(b), self.scales.shape
        weights = b.apply("multiply", levels, b.reshape(self.scales, (*rows, count, 1)))
        return composites.span(b, b.reshape(weights, (*rows, count * self.block)), len(rows), 0, self.length)

    def take(self, b: Builder, indices: Node, axis: int = 0) -> Node:
        """Return the weights at `indices` along an axis before the last. Only those are ever widened."""
        _require_blocks(b, *self)
        axis = b.axis(axis, self.codes.rank - 1)
        taken = (composites.take(b, part, indices, axis) for part in self.parts)
        return Blocks(self.bits, self.block, self.length, *taken).values(b)


@row("block_matmul", Kind.MATMUL)
class BlockMatMul(Composite):
    """Multiplies float32 x (..., rows, K) by the transpose of N rows of `Blocks`, given as their parts."""

    bits: int
    block: int
    # Whether each block of x is first rounded to whole multiples of its largest magnitude over 127.
    rounds: bool

    def infer(self, check: Checks, x: Value, codes: Value, scales: Value, zeros: Value | None = None) -> Type:
        if x.dtype is not FLOAT32:
            check.fail(f"{self.name} takes float32, not {x.dtype}", GeTypeError)
        if x.rank < 2 or codes.rank != 2:
            check.fail(f"{self.name} takes matrices, not shapes {x.shape} and {codes.shape}")
        _require_blocks(check, self.bits, self.block, x.shape[-1], codes, scales, zeros)
        return FLOAT32, (*x.shape[:-1], codes.shape[0])

    def decompose(self, b: Builder, x: Node, codes: Node, scales: Node, zeros: Node | None = None) -> Node:
        weights = Blocks(self.bits, self.block, x.shape[-1], codes, scales, zeros).values(b)
        return b.matmul(self.rounded(b, x) if self.rounds else x, b.transpose(weights, (1, 0)))

    def rounded(self, b: Builder, x: Node) -> Node:
        """Return x as it is multiplied if the product `rounds`."""
        *rows, length = x.shape
        count = ceil_div(length, self.block)
        padded = windows.pad(b, x, [*[(0, 0)] * len(rows), (0, count * self.block - length)])
        levels, steps = symmetric_levels(b, b.reshape(padded, (*rows, count, self.block)), [-1])
        rounded = b.reshape(b.apply("multiply", b.cast(levels, FLOAT32), steps), padded.shape)
        return composites.span(b, rounded, len(rows), 0, length)


def symmetric_levels(b: Builder, x: Node, *axes: Sequence[int]) -> tuple[Node, Node]:
    """Return float32 as int32 levels within 127 of zero, and their step. That is shared along each group of `axes`."""
    largest, most = b.apply("absolute", x), b.scalar(LEVELS, FLOAT32)
    for group in axes:
        largest = b.reduce(table.Max, largest, group)
    levels = b.apply("rint", b.apply("multiply", x, b.apply("divide", most, largest)))
    # A row of zeros has NaN for levels, and a step of 0 that silences whatever they become.
    return saturated(b, levels, -LEVELS, LEVELS, INT32), b.apply("divide", largest, most)


def block_matmul(b: Builder, x: Node, weights: Blocks, *, rounds: bool = False) -> Node:
    """Multiply x (..., K) by the transpose of the weights (N, K). Narrow floats are summed in float32."""
    if not x.rank:
        b.fail("a matrix product needs operands of at least one dimension")
    b.require(
        x.shape[-1], [weights.length], "rows of shape {} do not have {} elements", x.shape, weights.length
    )
    rows = b.assume_shape(composites.widened(b, x), (*x.shape[:-1], weights.length))
    rows = composites.insert_axes(b, rows, [0] * (x.rank == 1))
    product = b.add(BlockMatMul(weights.bits, weights.block, rounds), rows, *weights.parts)
    return b.cast(b.reshape(product, (*x.shape[:-1], product.shape[-1])), x.dtype)
