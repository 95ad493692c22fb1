"""Products with weights of a few bits, and embedding tables of them."""

from geruntime.core.dtypes import FLOAT32, INT64, UINT8
from geruntime.core.errors import GeTypeError
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, dims
from geruntime.graph.block_quantized import CODE_BITS, Blocks, block_matmul, unpacked
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Node
from geruntime.onnx.ops.layers import combined
from geruntime.onnx.ops.quantization import checked_scale, dequantized, require_same_type, spread
from geruntime.onnx.rules import OnnxBuilder, lowers

# The accuracy_level at which a product may round its left operand to 8 bits.
_INT8_ACCURACY = 4


def _require_layout(b: OnnxBuilder, bits: int, block: int) -> None:
    if bits not in CODE_BITS:
        b.fail(f"bits must be 2, 4 or 8, not {bits}")
    if block < 16 or block.bit_count() != 1:
        b.fail(f"block_size must be a power of two from 16 on, not {block}")


def _shaped(b: OnnxBuilder, x: Node, shape: Shape, what: str) -> Node:
    """Older files hold these flat."""
    message = f"its attributes call for {what} of shape {{}}, not {{}}"
    b.require(dims.product(x.shape), [dims.product(shape)], message, shape, x.shape)
    if x.rank > 1:
        b.require(x.shape[0], shape[:1], message, shape, x.shape)
    return b.reshape(x, shape)


def _codes(b: OnnxBuilder, packed: Node, bits: int, length: dims.Dim | None = None) -> Node:
    """Return the first `length` codes of each row, a byte each."""
    if packed.dtype is not UINT8:
        b.fail(f"packed codes are uint8, not {packed.dtype}", GeTypeError)
    codes = b.cast(unpacked(b, packed, bits), UINT8)
    return codes if length is None else composites.slice_axes(b, codes, {-1: slice(length)})


@lowers("com.microsoft.MatMulNBits", limits="not prepacked for a GPU")
def _matmul_n_bits(
    b: OnnxBuilder,
    x: Node,
    codes: Node,
    scales: Node,
    zeros: Node | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> Node:
    _require_layout(b, bits, block_size)
    if weight_prepacked:
        b.refuse("weight_prepacked")
    if min(K, N) < 1:
        b.fail(f"K and N must be positive, not {K} and {N}")
    b.common_dtype("MatMulNBits", "f", x, scales)
    if 0 in codes.shape:  # how a file leaves out an adapter
        return combined(b, "add", composites.full(b, (*x.shape[:-1], N), 0, x.dtype), bias)
    count = ceil_div(K, block_size)
    codes = _shaped(b, codes, (N, count * block_size * bits // 8), "weights")
    scales = _shaped(b, checked_scale(b, scales), (N, count), "scales")
    if zeros and zeros.dtype.kind == "f":
        zeros = _shaped(b, zeros, (N, count), "zero points")
    elif zeros:
        zeros = _codes(b, _shaped(b, zeros, (N, ceil_div(count * bits, 8)), "zero points"), bits, count)
    if not groups and (zeros or codes).dtype.kind != "f":
        weights = Blocks(bits, block_size, K, codes, scales, zeros)
        return combined(b, "add", block_matmul(b, x, weights, rounds=accuracy_level == _INT8_ACCURACY), bias)
    # Scattered blocks and fractional zero points have no narrow product.
    groups = (
        composites.slice_axes(b, groups, {0: slice(K)})
        if groups
        else b.apply("floor_divide", b.iota(K), block_size)
    )
    centres = composites.take(b, b.cast(zeros, FLOAT32), groups, 1) if zeros else 2 ** (bits - 1)
    levels = b.apply("subtract", b.cast(_codes(b, codes, bits, K), FLOAT32), centres)
    rows = b.apply("multiply", levels, composites.take(b, scales, groups, 1))
    product = composites.matmul(b, composites.widened(b, x), b.transpose(rows, (1, 0)))
    return combined(b, "add", b.cast(product, x.dtype), bias)


@lowers("com.microsoft.GatherBlockQuantized", reads_packed=True, limits="integer tables only")
def _gather_block_quantized(
    b: OnnxBuilder,
    table: Node,
    indices: Node,
    scales: Node,
    zeros: Node | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Node:
    """Only what is picked is widened. An index that is out of range picks zeros."""
    if table.dtype is not UINT8 and table not in b.packed:
        b.refuse(f"a table of {table.dtype}")
    _require_layout(b, bits, block_size)
    require_same_type(b, table, zeros)
    axis, blocked = b.axis(gather_axis, table.rank), b.axis(quantize_axis, table.rank)
    each = 1 if table in b.packed else 8 // bits
    if each > 1 and (axis == blocked or blocked != table.rank - 1):
        b.fail("packed codes are blocked along their last axis, and picked along another")
    wanted = [
        ceil_div(size * each, block_size) if at == blocked else size for at, size in enumerate(table.shape)
    ]
    dtype, scales = scales.dtype, _shaped(b, checked_scale(b, scales), tuple(wanted), "scales")
    zeros = zeros and _shaped(b, zeros, (*wanted[:-1], ceil_div(wanted[-1], each)), "zero points")

    b.common_dtype("an index", "i", indices)
    size, indices = table.shape[axis], b.cast(indices, INT64)
    wrapped = b.where(b.apply("less", indices, 0), b.apply("add", indices, size), indices)
    picks = b.apply("minimum", b.apply("maximum", wrapped, 0), size - 1)
    places = b.apply("floor_divide", picks, block_size) if axis == blocked else picks
    codes, scales = composites.take(b, table, picks, axis), composites.take(b, scales, places, axis)
    zeros = zeros and composites.take(b, zeros, places, axis)
    if table not in b.packed:
        codes = _codes(b, codes, bits)
        zeros = _codes(b, zeros, bits, wanted[-1]) if zeros else b.scalar(2 ** (bits - 1), UINT8)
    if axis != blocked:
        blocked += (indices.rank - 1) * (blocked > axis)
        scales, zeros = (
            spread(b, scales, codes, blocked, block_size),
            zeros and spread(b, zeros, codes, blocked, block_size),
        )
    is_inside = b.reshape(b.apply("equal", picks, wrapped), (*indices.shape, *[1] * (table.rank - axis - 1)))
    return b.cast(b.where(is_inside, dequantized(b, codes, scales, zeros), b.scalar(0, FLOAT32)), dtype)
