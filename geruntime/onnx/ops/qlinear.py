"""The ops between the products of a model that ONNX Runtime has quantised to its operator form.

Each rounds where that library does, since one level of difference grows from layer to layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

from geruntime.core.dtypes import FLOAT32, INT32
from geruntime.graph import composites, dims, quantized
from geruntime.graph.ir import Node
from geruntime.graph.table import Sum
from geruntime.onnx.ops.elementwise import leaky_relu, sigmoid
from geruntime.onnx.ops.pools import average_pool
from geruntime.onnx.ops.quantization import checked_scale, from_level, require_same_type, single
from geruntime.onnx.rules import OnnxBuilder, lowers


class _Operand(NamedTuple):
    """Bytes, with their one scale and zero point."""

    levels: Node
    scale: Node
    zero: Node

    def values(self, b: OnnxBuilder) -> Node:
        return quantized.dequantize(b, *self)

    def centred(self, b: OnnxBuilder) -> Node:
        return b.apply("subtract", b.cast(self.levels, INT32), b.cast(self.zero, INT32))


def _operand(b: OnnxBuilder, x: Node, scale: Node, zero: Node | None, *, divides: bool = False) -> _Operand:
    if x.dtype not in quantized.BYTES:
        b.refuse(f"the element type {x.dtype}")
    require_same_type(b, x, zero)
    scale = single(b, checked_scale(b, scale, divides=divides))
    return _Operand(x, scale, single(b, zero) if zero else b.scalar(0, x.dtype))


def _target(b: OnnxBuilder, like: Node, scale: Node, zero: Node | None) -> tuple[Node, Node]:
    """Return the scale and the zero point of a result that has the type of `like`."""
    return _operand(b, like, scale, zero, divides=True)[1:]


def _rounded_last(b: OnnxBuilder, level: Node, zero: Node) -> Node:
    """Round after adding the zero point, which decides where a tie goes."""
    return from_level(b, b.apply("add", level, b.cast(zero, FLOAT32)), b.scalar(0, zero.dtype))


@lowers("com.microsoft.QLinearAdd")
def _add(
    b: OnnxBuilder,
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    y: Node,
    y_scale: Node,
    y_zero: Node | None,
    scale: Node,
    zero: Node | None = None,
) -> Node:
    scale, zero = _target(b, x, scale, zero)
    terms = [_operand(b, y, y_scale, y_zero), _operand(b, x, x_scale, x_zero)]
    ratios = [b.apply("divide", term.scale, scale) for term in terms]
    offsets = [
        b.apply("multiply", ratio, b.cast(term.zero, FLOAT32))
        for ratio, term in zip(ratios, terms, strict=True)
    ]
    level = b.apply("subtract", b.cast(zero, FLOAT32), b.apply("add", *offsets))
    for ratio, term in zip(ratios, terms, strict=True):
        level = b.apply("fused_multiply_add", b.cast(term.levels, FLOAT32), ratio, level)
    return from_level(b, level, b.scalar(0, x.dtype))


@lowers("com.microsoft.QLinearMul")
def _multiply(
    b: OnnxBuilder,
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    y: Node,
    y_scale: Node,
    y_zero: Node | None,
    scale: Node,
    zero: Node | None = None,
) -> Node:
    scale, zero = _target(b, x, scale, zero)
    left, right = _operand(b, x, x_scale, x_zero), _operand(b, y, y_scale, y_zero)
    product = b.cast(b.apply("multiply", left.centred(b), right.centred(b)), FLOAT32)
    ratio = b.apply("divide", b.apply("multiply", left.scale, right.scale), scale)
    return _rounded_last(b, b.apply("multiply", product, ratio), zero)


@lowers("com.microsoft.QLinearSigmoid")
def _sigmoid(
    b: OnnxBuilder, x: Node, x_scale: Node, x_zero: Node | None, scale: Node, zero: Node | None = None
) -> Node:
    values = _operand(b, x, x_scale, x_zero).values(b)
    return quantized.quantize(b, sigmoid(b, values), *_target(b, x, scale, zero))


@lowers("com.microsoft.QLinearLeakyRelu")
def _leaky_relu(
    b: OnnxBuilder,
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    scale: Node,
    zero: Node | None = None,
    *,
    alpha: float = 0.01,
) -> Node:
    values = _operand(b, x, x_scale, x_zero).values(b)
    return quantized.quantize(b, leaky_relu(b, values, alpha=alpha), *_target(b, x, scale, zero))


@lowers("com.microsoft.QLinearConcat")
def _concat(b: OnnxBuilder, scale: Node, zero: Node, *triples: Node, axis: int) -> Node:
    if len(triples) % 3:
        b.fail("each part needs its scale and its zero point")
    parts = [_operand(b, *triples[at : at + 3]).values(b) for at in range(0, len(triples), 3)]
    target = _target(b, zero, scale, zero)
    return b.concat([quantized.quantize(b, part, *target) for part in parts], axis)


@lowers("com.microsoft.QLinearWhere")
def _where(
    b: OnnxBuilder,
    condition: Node,
    yes: Node,
    yes_scale: Node,
    yes_zero: Node,
    no: Node,
    no_scale: Node,
    no_zero: Node,
    scale: Node,
    zero: Node,
) -> Node:
    options = _operand(b, yes, yes_scale, yes_zero), _operand(b, no, no_scale, no_zero)
    chosen = b.where(condition, *(option.values(b) for option in options))
    return quantized.quantize(b, chosen, *_target(b, yes, scale, zero))


@lowers("com.microsoft.QLinearSoftmax")
def _softmax(
    b: OnnxBuilder,
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    scale: Node,
    zero: Node,
    *,
    axis: int = -1,
    opset: int,
) -> Node:
    scale, zero = _target(b, x, scale, zero)
    axes = [axis] if opset >= 13 else range(b.axis(axis, x.rank), x.rank)
    shares = composites.softmax(b, _operand(b, x, x_scale, x_zero).values(b), axes)
    # ONNX Runtime counts only the whole levels in 1.
    return from_level(b, b.apply("multiply", shares, b.apply("floor", b.apply("divide", 1, scale))), zero)


@lowers("com.microsoft.QLinearGlobalAveragePool")
def _global_average_pool(
    b: OnnxBuilder,
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    scale: Node,
    zero: Node | None,
    *,
    channels_last: int = 0,
) -> Node:
    scale, zero = _target(b, x, scale, zero)
    operand, axes = (
        _operand(b, x, x_scale, x_zero),
        range(1, x.rank - 1) if channels_last else range(2, x.rank),
    )
    ratio = b.apply(
        "divide", operand.scale, b.apply("multiply", scale, dims.product(x.shape[axis] for axis in axes))
    )
    total = b.cast(b.reduce(Sum, operand.centred(b), axes), FLOAT32)
    return from_level(b, b.apply("multiply", total, ratio), zero)


@lowers("com.microsoft.QLinearAveragePool")
def _average_pool(
    b: OnnxBuilder,
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    scale: Node,
    zero: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    if (
        tuple(kernel_shape) == (x.shape[1:-1] if channels_last else x.shape[2:])
        and not any(pads)
        and "SAME" not in auto_pad
    ):
        return _global_average_pool(b, x, x_scale, x_zero, scale, zero, channels_last=channels_last)
    scale, zero = _target(b, x, scale, zero)
    values = _operand(b, x, x_scale, x_zero).values(b)
    means = average_pool(
        b, b.transpose(values, (0, -1, *range(1, x.rank - 1))) if channels_last else values,
        kernel_shape=kernel_shape, auto_pad=auto_pad, ceil_mode=ceil_mode, count_include_pad=count_include_pad,
        pads=pads, strides=strides,
    )  # fmt: skip
    levels = _rounded_last(b, b.apply("divide", means, scale), zero)
    return b.transpose(levels, (0, *range(2, x.rank), 1)) if channels_last else levels
