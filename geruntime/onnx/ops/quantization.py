"""QuantizeLinear and its inverse, for a whole tensor, along an axis, or in blocks."""

import numpy as np

from geruntime.core.dtypes import (
    BFLOAT16,
    FLOAT8_E4M3FN,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    INT16,
    INT32,
    UINT8,
    UINT16,
)
from geruntime.core.errors import GeTypeError
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, quantized, table
from geruntime.graph.block_quantized import Blocks
from geruntime.graph.ir import Node
from geruntime.graph.quantized import BYTES
from geruntime.graph.reference_ops import widen
from geruntime.onnx.ops.elementwise import convert
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import PACKED_TYPES, PackedType, dtype_of

_FLOAT8 = (FLOAT8_E4M3FN, FLOAT8_E5M2)
_TYPES = (*BYTES, INT16, UINT16, *_FLOAT8)
_LIMITS = "no float4, float6 or FNUZ types"


def checked_scale(b: OnnxBuilder, scale: Node, *, divides: bool = False) -> Node:
    """Return a scale as float32. A stored one must be finite, and not zero if it `divides`."""
    if scale.dtype.kind != "f" and scale.dtype is not INT32:
        b.fail(f"a scale cannot be {scale.dtype}", GeTypeError)
    if isinstance(scale.op, table.Constant):
        values = widen(scale.op.value)
        if (bad := values[~np.isfinite(values) | (divides & (values == 0))]).size:
            b.fail(f"a scale cannot be {bad[0]}")
    return b.cast(scale, FLOAT32)


def single(b: OnnxBuilder, parameter: Node) -> Node:
    """Return as a scalar the scale or the zero point of a whole tensor."""
    for size in parameter.shape:
        b.require(size, [1], "expected one scale or zero point, got shape {}", parameter.shape)
    return b.reshape(parameter, ())


def spread(b: OnnxBuilder, parameter: Node, x: Node, axis: int, block: int = 0) -> Node:
    """Shape scales or zero points to broadcast against x: one, one for each index of `axis`, or for each block."""
    if block < 0:
        b.fail(f"block_size cannot be {block}")
    if parameter.shape in ((), (1,)):
        return b.reshape(parameter, ())
    axis = b.axis(axis, x.rank)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    wanted = (*before, ceil_div(length, block), *after) if block else (length,)
    unit = f"blocks of {block}" if block else "each index"
    message = f"for {unit} along axis {axis} of shape {{}}, scales and zero points have shape {{}}, not {{}}"
    for size, full in zip((parameter.rank, *parameter.shape), (len(wanted), *wanted), strict=False):
        b.require(size, [full], message, x.shape, wanted, parameter.shape)
    parameter = b.assume_shape(parameter, wanted)
    if not block:
        return b.reshape(parameter, (length, *[1] * len(after)))
    count, block = wanted[axis], min(block, length) if isinstance(length, int) else block
    repeated = b.broadcast_to(
        composites.insert_axes(b, parameter, [axis + 1]), (*before, count, block, *after)
    )
    return composites.span(b, b.reshape(repeated, (*before, count * block, *after)), axis, 0, length)


def require_same_type(b: OnnxBuilder, x: Node, zero: Node | None) -> None:
    """Insist that a zero point has the type of what it belongs to."""
    own, other = (b.packed.get(node, node.dtype).name for node in (x, zero or x))
    if own != other:
        b.fail(f"the values are {own} and their zero point is {other}", GeTypeError)


def dequantized(b: OnnxBuilder, x: Node, scale: Node, zero: Node | None) -> Node:
    """Return (x - zero) * scale in float32, for any type of x. The parameters broadcast against it."""
    if x.dtype in BYTES:
        return quantized.dequantize(b, x, scale, zero)
    if x.dtype not in (*_TYPES, INT32):
        b.fail(f"{x.dtype} is no quantised type", GeTypeError)
    wide = b.cast(x, FLOAT32 if x.dtype in _FLOAT8 else INT32)
    centred = b.apply("subtract", wide, b.cast(zero, wide.dtype)) if zero else wide
    return b.apply("multiply", b.cast(centred, FLOAT32), scale)


def from_level(b: OnnxBuilder, level: Node, zero: Node, *, bits: int = 0, saturate: int = 1) -> Node:
    """Round a value that is already divided by its scale, add the zero point, and saturate to `bits` of its type."""
    if zero.dtype not in _TYPES:
        b.fail(f"{zero.dtype} is no quantised type", GeTypeError)
    if zero.dtype in _FLOAT8:
        return convert(b, b.apply("add", level, b.cast(zero, FLOAT32)), zero.dtype, saturate, "")
    count = 2 ** (bits or 8 * zero.dtype.itemsize)
    low = -count // 2 if zero.dtype.kind == "i" else 0
    shifted = b.apply("add", b.apply("rint", level), b.cast(zero, FLOAT32))
    return quantized.saturated(b, shifted, low, low + count - 1, zero.dtype)


@lowers("QuantizeLinear", reads_packed=True, limits=_LIMITS)
@lowers("com.microsoft.QuantizeLinear", reads_packed=True)
def _quantize_linear(
    b: OnnxBuilder,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    packed = b.packed.get(zero) if zero else PACKED_TYPES.get(output_dtype)
    asked = (PACKED_TYPES.get(output_dtype) or dtype_of(output_dtype, b.origin)) if output_dtype else UINT8
    if zero and output_dtype and asked != (packed or zero.dtype):
        b.fail(f"output_dtype is {asked.name}, and the zero point is not", GeTypeError)
    zero = zero or b.scalar(0, asked.carrier if isinstance(asked, PackedType) else asked)
    # From opset 23 on, the division has the scale's precision unless it is given another.
    working = dtype_of(precision, b.origin) if precision else scale.dtype
    working = working if working in (FLOAT16, BFLOAT16) and b.opset >= 23 else FLOAT32
    scale, zero = (spread(b, y, x, axis, block_size) for y in (checked_scale(b, scale, divides=True), zero))
    if working is FLOAT32 and zero.dtype in BYTES and not packed:
        return quantized.quantize(b, b.cast(x, FLOAT32), scale, zero)

    def rounded(y: Node) -> Node:
        return b.cast(b.cast(y, working), FLOAT32)

    level = rounded(b.apply("divide", rounded(x), rounded(scale)))
    result = from_level(b, level, zero, bits=packed.bits if packed else 0, saturate=saturate)
    if packed:
        b.packed[result] = packed
    return result


@lowers("DequantizeLinear", reads_packed=True, limits=_LIMITS)
@lowers("com.microsoft.DequantizeLinear", reads_packed=True)
def _dequantize_linear(
    b: OnnxBuilder,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    require_same_type(b, x, zero)
    dtype, scale = dtype_of(output_dtype, b.origin) if output_dtype else scale.dtype, checked_scale(b, scale)
    result = dequantized(
        b, x, spread(b, scale, x, axis, block_size), zero and spread(b, zero, x, axis, block_size)
    )
    result = b.cast(result, dtype)
    is_matrix = isinstance(x.op, table.Constant) and x.dtype in BYTES and x.rank == scale.rank == 2
    if (
        is_matrix
        and axis in (0, -2)
        and block_size in (16, 32, 64, 128, 256)
        and (zero or scale).shape == scale.shape
    ):
        b.columns_in_blocks[result] = _column_blocks(b, x, scale, zero, block_size)
    return result


def _column_blocks(b: OnnxBuilder, x: Node, scale: Node, zero: Node | None, block: int) -> Blocks:
    """Return the columns of a stored matrix in the form that a product reads without widening them."""
    bits = b.packed[x].bits if x in b.packed else 8

    def unsigned(codes: Node) -> Node:
        codes = b.cast(b.transpose(codes, (1, 0)), UINT8)
        return b.apply(
            "bitwise_and", b.apply("add", codes, 2 ** (bits - 1) * (x.dtype.kind == "i")), 2**bits - 1
        )

    (length, columns), each = x.shape, 8 // bits
    filled = ceil_div(length, block) * block
    codes = b.update_slice(composites.full(b, (columns, filled), 0, UINT8), unsigned(x), (0, 0), (1, 1))
    shifts = b.constant(np.arange(0, 8, bits, dtype=np.uint8))
    shifted = b.apply("left_shift", b.reshape(codes, (columns, filled // each, each)), shifts)
    packed = composites.drop_axes(b, b.reduce(table.Sum, shifted, [2]), [2])
    zeros = (
        unsigned(zero or composites.full(b, scale.shape, 0, x.dtype)) if zero or x.dtype is UINT8 else None
    )
    return Blocks(bits, block, length, packed, b.transpose(scale, (1, 0)), zeros)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(b: OnnxBuilder, x: Node) -> tuple[Node, Node, Node]:
    """Return x as uint8, with the scale and the zero point that fit its range and 0."""
    low = b.apply("minimum", b.reshape(b.reduce(table.Min, x, range(x.rank)), ()), 0)
    high = b.apply("maximum", b.reshape(b.reduce(table.Max, x, range(x.rank)), ()), 0)
    step = b.apply("divide", b.apply("subtract", high, low), 255)
    scale = b.where(b.apply("equal", high, low), b.scalar(1, x.dtype), step)
    zero = quantized.quantize(b, b.apply("negative", low), scale, b.scalar(0, UINT8))
    return quantized.quantize(b, x, scale, zero), scale, zero
