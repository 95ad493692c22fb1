"""The pass that finds the narrow values behind a product's float operands, before constant folding widens them."""

import math
from typing import NamedTuple

from geruntime.compiler.constants import packable, viewed_constant
from geruntime.compiler.product_kernels import HALVES, NarrowMatMul
from geruntime.core.dtypes import FLOAT32, INT8, UINT8
from geruntime.graph import composites, dims, table
from geruntime.graph.block_quantized import Blocks, block_matmul
from geruntime.graph.builder import Builder
from geruntime.graph.convolution import Conv
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Node
from geruntime.graph.layers import view_chain
from geruntime.graph.op import Kind
from geruntime.graph.quantized import MAX_EXACT_TERMS, Dequantize, IntegerConv, integer_matmul

# Fewer weights stay in the cache as floats too, and a loop around a plain product can become a nest.
MIN_NARROW_WEIGHTS = 1 << 15
# An operand is followed through this many views and paddings.
MAX_MOVES = 8


class _Quantized(NamedTuple):
    """The operands of a Dequantize."""

    codes: Node
    scale: Node
    zero: Node

    def varies_along(self, *axes: int) -> bool:
        """Tell whether a parameter changes along any of some axes, which are counted from the end."""
        return any(x.shape[axis] != 1 for x in self[1:] for axis in axes if -axis <= x.rank)


def narrow_operands(b: Builder, node: Node) -> Node | None:
    """Multiply dequantised values as the integers that they were, and read narrow weights as they are.

    An integer sum is exact and is scaled once, so a result moves by the roundings that the float sum would have made.
    """
    if not isinstance(node.op, table.MatMul | Conv) or node.dtype is not FLOAT32:
        return None
    x, weights = node.inputs
    if (right := _quantized(b, weights)) is None:
        return None if isinstance(node.op, Conv) else _with_halves(b, x, weights)
    window = range(1 - x.rank, 0) if isinstance(node.op, Conv) else [-2]
    terms = dims.product(weights.shape[axis] for axis in window)
    if right.varies_along(*window):
        return None
    left = _quantized(b, x)
    if left is None or not isinstance(terms, int) or terms > MAX_EXACT_TERMS:
        return None if isinstance(node.op, Conv) else _with_bytes(b, x, right)
    if isinstance(node.op, Conv):
        return None if left.scale.rank or left.zero.rank else _integer_conv(b, node.op, left, right)
    if left.varies_along(-1):
        return None
    return _scaled(
        b, integer_matmul(b, left.codes, right.codes, left.zero, right.zero), left.scale, right.scale
    )


def _integer_conv(b: Builder, conv: Conv, x: _Quantized, filters: _Quantized) -> Node:
    op = IntegerConv(conv.groups, conv.strides, conv.dilations)
    sums = b.add(op, x.codes, filters.codes, x.zero, filters.zero)
    return _scaled(b, sums, x.scale, b.reshape(filters.scale, (-1, *[1] * (sums.rank - 2))))


def _scaled(b: Builder, sums: Node, left: Node, right: Node) -> Node:
    return b.apply("multiply", b.cast(sums, FLOAT32), b.apply("multiply", left, right))


def _quantized(b: Builder, x: Node, moves: int = MAX_MOVES) -> _Quantized | None:
    """Return x as the result of a Dequantize, if it is one that has at most been viewed or padded with zeros."""
    if isinstance(x.op, Dequantize):
        return _Quantized(*x.inputs) if x.inputs[0].shape == x.shape else None
    is_padding = isinstance(x.op, table.UpdateSlice) and _is_zeros(x.inputs[0])
    if not moves or not (x.op.kind is Kind.VIEW or is_padding):
        return None
    if (inner := _quantized(b, x.inputs[-1], moves - 1)) is None:
        return None
    codes, *parameters = inner
    if isinstance(x.op, table.Transpose):
        full = (composites.insert_axes(b, y, range(x.rank - y.rank)) if y.rank else y for y in inner)
        return _Quantized(*(b.add(x.op, y) if y.rank else y for y in full))
    if any(parameter.rank for parameter in parameters):
        return None
    canvas = [b.broadcast_to(inner.zero, x.shape)] if is_padding else []
    return _Quantized(b.add(x.op, *canvas, codes), *parameters)


def _is_zeros(x: Node) -> bool:
    source = view_chain(x)[-1]
    return isinstance(source.op, table.Constant) and not source.rank and source.op.value == 0


def _is_large_matrix(x: Node) -> bool:
    is_matrix = x.rank == 2 and viewed_constant(x) is not None
    return is_matrix and math.prod(NO_SIZES.shape(x.shape)) >= MIN_NARROW_WEIGHTS


def _with_halves(b: Builder, x: Node, weights: Node) -> Node | None:
    *views, cast = view_chain(weights)
    if not isinstance(cast.op, table.Cast) or (narrow := cast.inputs[0]).dtype not in HALVES:
        return None
    for view in reversed(views):
        narrow = b.add(view.op, narrow)
    matrix = packable(b, narrow) if _is_large_matrix(narrow) else None
    return matrix and b.add(NarrowMatMul(HALVES[matrix.dtype]), x, matrix)


def _with_bytes(b: Builder, x: Node, weights: _Quantized) -> Node | None:
    """Make each column one block."""
    if not _is_large_matrix(weights.codes):
        return None
    length, columns = NO_SIZES.shape(weights.codes.shape)
    codes, zero = b.cast(weights.codes, UINT8), b.cast(weights.zero, UINT8)
    if weights.codes.dtype is INT8:
        codes, zero = (b.apply("bitwise_xor", y, b.scalar(128, UINT8)) for y in (codes, zero))
    each = (b.broadcast_to(b.reshape(y, (-1, 1)), (columns, 1)) for y in (weights.scale, zero))
    return block_matmul(b, x, Blocks(8, length, length, b.transpose(codes, (1, 0)), *each))
