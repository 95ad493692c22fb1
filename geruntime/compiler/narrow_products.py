"""The pass that gives quantised products to the kernels that read their operands as they are. No value changes."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from geruntime.compiler.constants import constant_value, packable
from geruntime.compiler.geometry import CHUNK
from geruntime.compiler.product_kernels import BYTES, CODES, ByteConv, NarrowMatMul
from geruntime.core.dtypes import INT8, INT32, UINT8, DType
from geruntime.graph import composites, dims, table
from geruntime.graph.block_quantized import BlockMatMul
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.graph.quantized import Dequantize, IntegerConv, IntegerMatMul, Quantize
from geruntime.graph.reference_ops import Array
from geruntime.graph.rewriting import rewrite

# A chain of views and copies is followed this far to the quantising that began it.
MAX_MOVES = 8


def narrow_products(graph: Graph) -> Graph:
    """Have integer products multiply uint8 by int8, with their zero points taken off the sums afterwards."""
    if not any(isinstance(node.op, IntegerMatMul | IntegerConv | BlockMatMul) for node in graph.nodes):
        return graph
    return rewrite(graph, _Narrower().rule)


class _Narrower:
    def __init__(self) -> None:
        self._flipped = cache(self._flip)

    def rule(self, b: Builder, node: Node) -> Node | None:
        match node.op:
            case BlockMatMul() as op:
                return _block_product(b, op, *node.inputs)
            case IntegerMatMul():
                return self._matmul(b, *node.inputs)
            case IntegerConv() as op:
                return self._conv(b, op, *node.inputs)
            case Dequantize() if node.inputs[0].dtype is INT8 and _is_quantized_here(node.inputs[0]):
                # From the same bytes as the products read, so that the signed ones need not be written too.
                x, scale, zero = node.inputs
                return b.add(node.op, self._flipped(b, x), scale, self._flipped(b, zero))
        return None

    def _as(self, b: Builder, dtype: DType, x: Node, zero: Node) -> tuple[Node, Node]:
        """Return bytes and their zero point in `dtype`. Their difference stays the same."""
        return (x, zero) if x.dtype is dtype else (self._flipped(b, x), self._flipped(b, zero))

    def _flip(self, b: Builder, x: Node) -> Node:
        """Return int8 plus 128 as uint8, or the reverse, from as early on as that can be done."""
        other = INT8 if x.dtype is UINT8 else UINT8
        if (value := constant_value(x)) is not None and not isinstance(x.op, table.Broadcast):
            return b.constant(np.asarray(value.view(np.uint8) ^ np.uint8(128)).view(other.numpy))
        if isinstance(x.op, Quantize):
            return b.add(x.op, *x.inputs[:2], self._flipped(b, x.inputs[2]))
        if _is_move(x) and (_is_quantized_here(x) or isinstance(x.op, table.Broadcast)):
            return b.add(x.op, *(self._flipped(b, source) for source in x.inputs))
        return b.apply("bitwise_xor", b.cast(x, other), b.scalar(-128 if other is INT8 else 128, other))

    def _matmul(self, b: Builder, left: Node, right: Node, left_zero: Node, right_zero: Node) -> Node:
        (left, left_zero), (right, right_zero) = (
            self._as(b, UINT8, left, left_zero),
            self._as(b, INT8, right, right_zero),
        )
        return _less_zeros(
            b,
            b.add(NarrowMatMul(BYTES), left, right),
            (left_zero, right_zero),
            (lambda: _sums(b, left, [-1]), lambda: _sums(b, right, [-2])),
            left.shape[-1],
        )

    def _conv(
        self, b: Builder, op: IntegerConv, x: Node, filters: Node, x_zero: Node, filter_zero: Node
    ) -> Node | None:
        if not all(isinstance(size, int) and size for size in filters.shape):
            return None
        if filters.shape[:2] == (op.groups, 1):  # depthwise, with no matrix product in it
            return op.decompose(b, x, filters, x_zero, filter_zero)
        (x, x_zero), (filters, filter_zero) = (
            self._as(b, UINT8, x, x_zero),
            self._as(b, INT8, filters, filter_zero),
        )
        conv, (outputs, *window) = ByteConv(op.groups, op.strides, op.dilations), filters.shape

        def by_channel(values: Node) -> Node:
            return b.reshape(values, (-1, *[1] * (x.rank - 2))) if values.rank else values

        def window_sums() -> Node:
            ones = b.constant(np.ones(dims.NO_SIZES.shape((op.groups, *window)), np.int8))
            sums = b.add(conv, x, ones)
            if op.groups == 1:
                return sums
            batch, _, *places = sums.shape
            each = b.broadcast_to(
                composites.insert_axes(b, sums, [2]), (batch, op.groups, outputs // op.groups, *places)
            )
            return b.reshape(each, (batch, outputs, *places))

        return _less_zeros(
            b,
            b.add(conv, x, filters),
            (x_zero, by_channel(filter_zero)),
            (window_sums, lambda: by_channel(_sums(b, filters, range(1, x.rank)))),
            dims.product(window),
        )


def _is_move(x: Node) -> bool:
    return x.op.kind is Kind.VIEW or isinstance(x.op, table.UpdateSlice)


def _is_quantized_here(x: Node) -> bool:
    """Tell whether x is what a Quantize gave, perhaps viewed or padded."""
    for _ in range(MAX_MOVES):
        x = x.inputs[-1] if _is_move(x) else x
    return isinstance(x.op, Quantize)


def _sums(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """Return the sums of bytes in int32. A constant is never widened whole."""
    if (value := constant_value(x)) is not None:
        return b.constant(value.sum(tuple(axes), np.int32, keepdims=True))
    return b.reduce(table.Sum, b.cast(x, INT32), axes)


def _less_zeros(
    b: Builder,
    product: Node,
    zeros: tuple[Node, Node],
    sums: tuple[Callable[[], Node], Callable[[], Node]],
    k: Dim,
) -> Node:
    """Turn sum(a * w) into sum((a - y) * (w - z)), by taking off y * sum(w) and z * (sum(a) - k * y)."""
    y, z = (_folded(b, partial(np.asarray, dtype=np.int32), zero) or b.cast(zero, INT32) for zero in zeros)
    if not _is_zero(y):
        weights = sums[1]()
        offsets = _folded(b, np.multiply, y, weights) or b.apply("multiply", y, weights)
        product = b.apply("subtract", product, offsets)
    if not _is_zero(z):
        centered = b.apply("subtract", sums[0](), b.apply("multiply", y, b.scalar(k, INT32)))
        product = b.apply("subtract", product, b.apply("multiply", z, centered))
    return product


def _folded(b: Builder, function: Callable[..., Array], *operands: Node) -> Node | None:
    values = [*map(constant_value, operands)]
    return None if any(value is None for value in values) else b.constant(np.asarray(function(*values)))


def _is_zero(x: Node) -> bool:
    return (value := constant_value(x)) is not None and not value.any()


def _block_product(b: Builder, op: BlockMatMul, x: Node, *parts: Node) -> Node | None:
    if (op.bits, op.rounds) not in CODES or x.shape[-1] == 0 or not isinstance(x.shape[-1], int):
        return None
    columns = [found for part in parts if (found := packable(b, b.transpose(part, (1, 0))))]
    if len(columns) < len(parts):
        return None
    rounds_first = op.rounds and op.block % CHUNK != 0
    product = NarrowMatMul(CODES[op.bits, op.rounds and not rounds_first], op.block)
    return b.add(product, op.rounded(b, x) if rounds_first else x, *columns)
