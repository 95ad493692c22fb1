"""Linear quantisation to 8 bits, and the exact products of such integers."""

from collections.abc import Sequence

import numpy as np

from geruntime.core.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, dims, windows
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.convolution import Conv
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.ir import Node
from geruntime.graph.op import Ints, Kind, Type, row
from geruntime.graph.reference_ops import Array
from geruntime.graph.table.products import product_shape

BYTES = (INT8, UINT8)
# So many products of two differences of bytes add up exactly in int32, and in float32.
MAX_EXACT_TERMS, MAX_FLOAT_TERMS = 2**31 // 255**2, 2**24 // 255**2


def _require_bytes(check: Checks, name: str, x: Value, zero: Value) -> None:
    if x.dtype not in BYTES or zero.dtype is not x.dtype:
        message = f"{name} takes int8 or uint8 with a zero point of that type, not {x.dtype} and {zero.dtype}"
        check.fail(message, GeTypeError)


def _require_parameter(check: Checks, parameter: Value, shape: Shape) -> None:
    if check.common_shape(parameter.shape, shape) != shape:
        check.fail(f"a scale or a zero point of shape {parameter.shape} does not stretch to {shape}")


def _centered(b: Builder, x: Node, zero: Node) -> Node:
    return b.apply("subtract", b.cast(x, INT32), b.cast(zero, INT32))


def _operands(b: Builder, terms: Dim, *pairs: tuple[Node, Node]) -> list[Node]:
    """Return bytes less their zero points: as floats, which multiply sooner, where every sum of them is exact."""
    dtype = FLOAT32 if isinstance(terms, int) and terms <= MAX_FLOAT_TERMS else INT32
    return [b.cast(_centered(b, x, zero), dtype) for x, zero in pairs]


@row("quantize", Kind.ELEMENTWISE)
class Quantize(Composite):
    """rint(x / scale) + zero, saturated to the zero point's dtype. Ties go to even, and NaN to the least value."""

    def infer(self, check: Checks, x: Value, scale: Value, zero: Value) -> Type:
        if (x.dtype, scale.dtype) != (FLOAT32, FLOAT32):
            check.fail(f"quantize takes float32, not {x.dtype} and {scale.dtype}", GeTypeError)
        _require_bytes(check, self.name, zero, zero)
        return zero.dtype, check.common_shape(x.shape, scale.shape, zero.shape)

    def decompose(self, b: Builder, x: Node, scale: Node, zero: Node) -> Node:
        limits = np.iinfo(zero.dtype.numpy)
        level = b.apply("add", b.apply("rint", b.apply("divide", x, scale)), b.cast(zero, FLOAT32))
        return saturated(b, level, limits.min, limits.max, zero.dtype)


def saturated(b: Builder, level: Node, low: int, high: int, dtype: DType) -> Node:
    """Return whole floats as integers from `low` to `high`. NaN gives `low`."""
    if (low, high) == (0, np.iinfo(dtype.numpy).max):
        return b.cast(level, dtype)  # which saturates
    least, most = b.scalar(low, level.dtype), b.scalar(high, level.dtype)
    # A choice by a comparison is one instruction, which a maximum that heeds NaN is not.
    level = b.where(b.apply("less", least, level), level, least)
    return b.cast(b.where(b.apply("less", level, most), level, most), dtype)


@row("dequantize", Kind.ELEMENTWISE)
class Dequantize(Composite):
    """(x - zero) * scale, in float32."""

    def infer(self, check: Checks, x: Value, scale: Value, zero: Value) -> Type:
        if scale.dtype is not FLOAT32:
            check.fail(f"dequantize takes a float32 scale, not {scale.dtype}", GeTypeError)
        _require_bytes(check, self.name, x, zero)
        return FLOAT32, check.common_shape(x.shape, scale.shape, zero.shape)

    def decompose(self, b: Builder, x: Node, scale: Node, zero: Node) -> Node:
        return b.apply("multiply", b.cast(_centered(b, x, zero), FLOAT32), scale)


@row("integer_matmul", Kind.MATMUL)
class IntegerMatMul(Composite):
    """(left - left_zero) @ (right - right_zero), exactly in int32. No zero point varies along the inner axis."""

    def infer(self, check: Checks, left: Value, right: Value, left_zero: Value, right_zero: Value) -> Type:
        _require_bytes(check, self.name, left, left_zero)
        _require_bytes(check, self.name, right, right_zero)
        shape = product_shape(check, left, right)
        _require_parameter(check, left_zero, (*left.shape[:-1], 1))
        _require_parameter(check, right_zero, (*right.shape[:-2], 1, right.shape[-1]))
        return INT32, shape

    def decompose(self, b: Builder, left: Node, right: Node, left_zero: Node, right_zero: Node) -> Node:
        operands = _operands(b, left.shape[-1], (left, left_zero), (right, right_zero))
        return b.cast(b.matmul(*operands), INT32)

    def reference(
        self, sizes: Sizes, left: Array, right: Array, left_zero: Array, right_zero: Array
    ) -> Array:
        return _wrapped((left.astype(float) - left_zero) @ (right.astype(float) - right_zero))


def _wrapped(sums: Array) -> Array:
    """Return sums as int32. In float64 they are exact, and NumPy multiplies that far sooner than integers."""
    return sums.astype(np.int64).astype(np.int32)


@row("integer_conv", Kind.MATMUL)
class IntegerConv(Composite):
    """The convolution of x - x_zero with filters - filter_zero, exactly in int32 and without padding.

    x has one zero point. The filters have one, or one each, shaped (O, 1, ...).
    """

    groups: int
    strides: Ints
    dilations: Ints

    @property
    def conv(self) -> Conv:
        """The same on floats."""
        return Conv(self.groups, self.strides, self.dilations)

    def infer(self, check: Checks, x: Value, filters: Value, x_zero: Value, filter_zero: Value) -> Type:
        _require_bytes(check, self.name, x, x_zero)
        _require_bytes(check, self.name, filters, filter_zero)
        shape = self.conv.result_shape(check, x, filters)
        _require_parameter(check, x_zero, ())
        _require_parameter(check, filter_zero, (filters.shape[0], *[1] * (filters.rank - 1)))
        return INT32, shape

    def decompose(self, b: Builder, x: Node, filters: Node, x_zero: Node, filter_zero: Node) -> Node:
        x, filters = _operands(b, dims.product(filters.shape[1:]), (x, x_zero), (filters, filter_zero))
        if x.dtype is INT32:
            return self.conv.decompose(b, x, filters)
        return b.cast(b.add(self.conv, x, filters), INT32)

    def reference(self, sizes: Sizes, x: Array, filters: Array, x_zero: Array, filter_zero: Array) -> Array:
        return _wrapped(
            self.conv.reference(sizes, x.astype(float) - x_zero, filters.astype(float) - filter_zero)
        )


def _parameter(b: Builder, given: Node | None, dtype: DType, shape: Shape) -> Node:
    """Return a scale or a zero point that stretches to `shape`: 0-d if it has one element, and 0 if it is absent."""
    if given is None:
        return b.scalar(0, dtype)
    if set(given.shape) <= {1}:
        return b.reshape(given, ())
    b.require_broadcastable(given, shape)
    own = zip(given.shape, shape[len(shape) - given.rank :], strict=True)
    return b.broadcast_to(given, [1 if size == 1 else full for size, full in own])


def quantize(b: Builder, x: Node, scale: Node, zero: Node) -> Node:
    """Quantise float32 to the zero point's dtype. The scale and the zero point broadcast to x."""
    return b.add(Quantize(), x, *(_parameter(b, given, given.dtype, x.shape) for given in (scale, zero)))


def dequantize(b: Builder, x: Node, scale: Node, zero: Node | None = None) -> Node:
    """Return the float32 that int8 or uint8 stands for. The scale and the zero point broadcast to x."""
    return b.add(Dequantize(), x, *(_parameter(b, given, x.dtype, x.shape) for given in (scale, zero)))


def integer_matmul(
    b: Builder, left: Node, right: Node, left_zero: Node | None = None, right_zero: Node | None = None
) -> Node:
    """Multiply int8 or uint8 as `@` does, less zero points that broadcast to (..., rows, 1) and (..., 1, columns)."""
    if 0 in (left.rank, right.rank):
        b.fail("a matrix product needs operands of at least one dimension")
    vectors = [axis for axis, x in ((-2, left), (-1, right)) if x.rank == 1]
    left, right = b.product_operands(
        composites.insert_axes(b, left, [0]) if left.rank == 1 else left,
        composites.insert_axes(b, right, [1]) if right.rank == 1 else right,
    )
    left_zero = _parameter(b, left_zero, left.dtype, (*left.shape[:-1], 1))
    right_zero = _parameter(b, right_zero, right.dtype, (*right.shape[:-2], 1, right.shape[-1]))
    return composites.drop_axes(b, b.add(IntegerMatMul(), left, right, left_zero, right_zero), vectors)


def integer_conv(
    b: Builder,
    x: Node,
    filters: Node,
    x_zero: Node | None = None,
    filter_zero: Node | None = None,
    *,
    widths: windows.Widths,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Node:
    """Correlate int8 or uint8, padded with its zero point. The filters have one zero point, or a vector of them."""
    op = IntegerConv(groups, tuple(strides), tuple(dilations))
    op.conv.require_ranks(b, x, filters, widths)
    x_zero = _parameter(b, x_zero, x.dtype, (1,) * x.rank)
    _require_bytes(b, op.name, x, x_zero)
    each = (filters.shape[0], *[1] * (filters.rank - 1))
    filter_zero = _parameter(b, filter_zero and b.reshape(filter_zero, (-1, *each[1:])), filters.dtype, each)
    padded = windows.pad(b, x, [(0, 0), (0, 0), *widths], value=x_zero)
    return b.add(op, op.conv.fitted(b, padded, filters), filters, x_zero, filter_zero)
