"""Matrix products and convolutions of 8-bit integers. Scales combine in ONNX Runtime's order, so roundings agree."""

from collections.abc import Sequence

from geruntime.core.dtypes import FLOAT32
from geruntime.graph import composites, quantized
from geruntime.graph.ir import Node
from geruntime.onnx.ops.layers import combined
from geruntime.onnx.ops.quantization import (
    checked_scale,
    dequantized,
    dynamic_quantize,
    from_level,
    require_same_type,
    single,
    spread,
)
from geruntime.onnx.ops.windows import SlidingWindow
from geruntime.onnx.rules import OnnxBuilder, lowers


def _by_row(b: OnnxBuilder, parameter: Node) -> Node:
    """A vector of the left operand's scales or zero points has one for each row."""
    if parameter.shape == (1,):
        return single(b, parameter)
    return composites.insert_axes(b, parameter, [1]) if parameter.rank == 1 else parameter


@lowers("MatMulInteger")
def _matmul_integer(
    b: OnnxBuilder, left: Node, right: Node, left_zero: Node | None = None, right_zero: Node | None = None
) -> Node:
    return quantized.integer_matmul(b, left, right, left_zero and _by_row(b, left_zero), right_zero)


def _unit(b: OnnxBuilder, left_scale: Node, right_scale: Node) -> Node:
    """Return what 1 stands for in a product's sums."""
    right_scale = checked_scale(b, right_scale)
    right_scale = single(b, right_scale) if right_scale.shape == (1,) else right_scale
    return b.apply("multiply", _by_row(b, checked_scale(b, left_scale)), right_scale)


def _scaled(b: OnnxBuilder, sums: Node, unit: Node) -> Node:
    return combined(b, "multiply", b.cast(sums, FLOAT32), unit)


def _requantized(b: OnnxBuilder, sums: Node, unit: Node, scale: Node, zero: Node) -> Node:
    ratio = b.apply("divide", unit, single(b, checked_scale(b, scale, divides=True)))
    return from_level(b, _scaled(b, sums, ratio), single(b, zero))


@lowers("QLinearMatMul")
def _qlinear_matmul(
    b: OnnxBuilder,
    left: Node,
    left_scale: Node,
    left_zero: Node,
    right: Node,
    right_scale: Node,
    right_zero: Node,
    scale: Node,
    zero: Node,
) -> Node:
    if "f" in (left.dtype.kind, right.dtype.kind):
        require_same_type(b, left, left_zero)
        require_same_type(b, right, right_zero)
        one = b.scalar(1, FLOAT32)
        sums = composites.matmul(
            b, dequantized(b, left, one, _by_row(b, left_zero)), dequantized(b, right, one, right_zero)
        )
    else:
        sums = _matmul_integer(b, left, right, left_zero, right_zero)
    return _requantized(b, sums, _unit(b, left_scale, right_scale), scale, zero)


@lowers("com.microsoft.QGemm")
def _qgemm(
    b: OnnxBuilder,
    left: Node,
    left_scale: Node,
    left_zero: Node,
    right: Node,
    right_scale: Node,
    right_zero: Node,
    bias: Node | None = None,
    scale: Node | None = None,
    zero: Node | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    left, right = (
        b.transpose(x, (1, 0) if flips else (0, 1)) for x, flips in ((left, transA), (right, transB))
    )
    sums = combined(b, "add", _matmul_integer(b, left, right, single(b, left_zero), right_zero), bias)
    unit = _unit(b, b.apply("multiply", single(b, checked_scale(b, left_scale)), alpha), right_scale)
    if scale and zero:
        return _requantized(b, sums, unit, scale, zero)
    if scale or zero:
        b.fail("a quantised result needs both a scale and a zero point")
    return _scaled(b, sums, unit)


@lowers("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    b: OnnxBuilder,
    left: Node,
    right: Node,
    left_scale: Node,
    right_scale: Node,
    left_zero: Node | None = None,
    right_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    """Return the product of two quantised operands, in the type of their scales."""
    product = _scaled(
        b, _matmul_integer(b, left, right, left_zero, right_zero), _unit(b, left_scale, right_scale)
    )
    return b.cast(combined(b, "add", product, bias and composites.widened(b, bias)), left_scale.dtype)


@lowers("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    b: OnnxBuilder, x: Node, weights: Node, scale: Node, zero: Node | None = None, bias: Node | None = None
) -> Node:
    """Quantise x by its range, and multiply it by quantised weights."""
    levels, own_scale, own_zero = dynamic_quantize(b, x)
    return matmul_to_float(b, levels, weights, own_scale, scale, own_zero, zero, bias)


@lowers("ConvInteger")
def _conv_integer(
    b: OnnxBuilder,
    x: Node,
    filters: Node,
    x_zero: Node | None = None,
    filter_zero: Node | None = None,
    *,
    auto_pad: str,
    dilations: Sequence[int] = (),
    group: int,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    window = SlidingWindow.of_filters(b, filters, kernel_shape, strides, dilations)
    return quantized.integer_conv(
        b,
        x,
        filters,
        x_zero and single(b, x_zero),
        filter_zero,
        widths=window.padding(x, auto_pad, pads),
        strides=window.strides,
        dilations=window.dilations,
        groups=group,
    )


@lowers("QLinearConv")
def _qlinear_conv(
    b: OnnxBuilder,
    x: Node,
    x_scale: Node,
    x_zero: Node,
    filters: Node,
    filter_scale: Node,
    filter_zero: Node,
    scale: Node,
    zero: Node,
    bias: Node | None = None,
    *,
    auto_pad: str,
    dilations: Sequence[int] = (),
    group: int,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    sums = _conv_integer(
        b, x, filters, x_zero, filter_zero,
        auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    sums = combined(b, "add", sums, bias and spread(b, bias, sums, 1))
    unit = _unit(b, single(b, checked_scale(b, x_scale)), spread(b, checked_scale(b, filter_scale), sums, 1))
    return _requantized(b, sums, unit, scale, zero)
