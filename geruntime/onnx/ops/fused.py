"""The norms, activations and products that ONNX Runtime's optimisers write. Taken apart, they fuse again."""

from collections.abc import Sequence

from geruntime.core.dtypes import FLOAT32, INT32
from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.graph.table import Sum
from geruntime.onnx.ops.convolutions import convolve
from geruntime.onnx.ops.elementwise import gelu, sigmoid
from geruntime.onnx.ops.layers import combined, gemm, root_mean_square, standardized
from geruntime.onnx.ops.quantization import checked_scale, dequantized, single
from geruntime.onnx.ops.rotary import rows_at
from geruntime.onnx.rules import RULES, OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of

# The activations that may follow a product, with the names of their parameters.
_ACTIVATIONS = {
    "Clip": ("min", "max"), "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "HardSwish": (),
    "LeakyRelu": ("alpha",), "Relu": (), "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (), "Softsign": (),
    "Tanh": (), "ThresholdedRelu": ("alpha",),
}  # fmt: skip


@lowers("com.microsoft.Gelu", widens=True)
@lowers("com.microsoft.BiasGelu", widens=True)
def _bias_gelu(b: OnnxBuilder, x: Node, bias: Node | None = None) -> Node:
    return gelu(b, combined(b, "add", x, bias), approximate="none")


@lowers("com.microsoft.FastGelu", widens=True)
def _fast_gelu(b: OnnxBuilder, x: Node, bias: Node | None = None) -> Node:
    return gelu(b, combined(b, "add", x, bias), approximate="tanh")


@lowers("com.microsoft.QuickGelu", widens=True)
def _quick_gelu(b: OnnxBuilder, x: Node, *, alpha: float = 1.702) -> Node:
    return b.apply("multiply", x, sigmoid(b, b.apply("multiply", x, alpha)))


@lowers("com.microsoft.FusedMatMul", widens=True)
def _fused_matmul(
    b: OnnxBuilder,
    left: Node,
    right: Node,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    def arranged(x: Node, has_rows_first: int, is_flipped: int) -> Node:
        if has_rows_first:
            x = b.transpose(x, (*range(1, x.rank - 1), 0, -1))
        return b.transpose(x, (*range(x.rank - 2), -1, -2)) if is_flipped and x.rank > 1 else x

    product = composites.matmul(b, arranged(left, transBatchA, transA), arranged(right, transBatchB, transB))
    return product if alpha == 1 else b.apply("multiply", product, alpha)


def _activated(b: OnnxBuilder, x: Node, name: str, parameters: Sequence[float]) -> Node:
    if not name:
        return x
    if name not in _ACTIVATIONS:
        b.refuse(f"the activation {name!r}")
    result = RULES[name].lower(b, x, **dict(zip(_ACTIVATIONS[name], parameters, strict=True)))
    assert isinstance(result, Node)
    return result


@lowers("com.microsoft.FusedGemm", widens=True)
def _fused_gemm(
    b: OnnxBuilder,
    left: Node,
    right: Node,
    bias: Node | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    product = gemm(b, left, right, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = [x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None]
    return _activated(b, product, activation, given)


@lowers("com.microsoft.FusedConv", widens=True)
def _fused_conv(
    b: OnnxBuilder,
    x: Node,
    filters: Node,
    bias: Node | None = None,
    residual: Node | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    y = convolve(
        b, x, filters, bias,
        auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    return _activated(b, combined(b, "add", y, residual), activation, activation_params)


@lowers("SimplifiedLayerNormalization")
def _simplified_layer_normalization(
    b: OnnxBuilder, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Node, Node]:
    x, wide = composites.widened(b, x), composites.widened(b, scale)
    factor = b.apply("divide", 1, root_mean_square(b, x, range(b.axis(axis, x.rank), x.rank), epsilon))
    result = combined(b, "multiply", b.cast(b.apply("multiply", x, factor), wide.dtype), wide)
    return b.cast(result, scale.dtype), b.cast(factor, dtype_of(stash_type, b.origin))


def _total(b: OnnxBuilder, x: Node, *terms: Node | None) -> Node:
    total = composites.widened(b, x)
    for term in terms:
        total = combined(b, "add", total, term and composites.widened(b, term))
    return total


def _layer_norm(b: OnnxBuilder, x: Node, scale: Node, shift: Node | None, epsilon: float) -> list[Node]:
    normal, *statistics = standardized(b, x, [-1], epsilon)
    result = _total(b, combined(b, "multiply", normal, composites.widened(b, scale)), shift)
    return [b.cast(result, scale.dtype), *(b.cast(value, FLOAT32) for value in statistics)]


@lowers("com.microsoft.SkipLayerNormalization")
def _skip_layer_normalization(
    b: OnnxBuilder,
    x: Node,
    skip: Node,
    scale: Node,
    shift: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Node]:
    total = _total(b, x, skip, bias)
    return [*_layer_norm(b, total, scale, shift, epsilon), b.cast(total, x.dtype)]


@lowers("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_normalization(
    b: OnnxBuilder, x: Node, skip: Node, scale: Node, bias: Node | None = None, *, epsilon: float = 1e-12
) -> list[Node]:
    total = _total(b, x, skip, bias)
    result, factor = _simplified_layer_normalization(b, total, scale, epsilon=epsilon)
    return [result, composites.full(b, factor.shape, 0, FLOAT32), factor, b.cast(total, x.dtype)]


@lowers("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(
    b: OnnxBuilder,
    ids: Node,
    segment_ids: Node | None,
    words: Node,
    positions: Node,
    segments: Node | None,
    scale: Node,
    shift: Node,
    mask: Node | None = None,
    position_ids: Node | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Node]:
    _, tokens = ids.shape
    if (segment_ids is None) != (segments is None):
        b.fail("segment_ids and segment_embedding go together")
    total = _total(
        b,
        rows_at(b, words, ids),
        rows_at(b, positions, position_ids or b.iota(tokens)),
        segments and segment_ids and rows_at(b, segments, segment_ids),
    )
    return [
        _layer_norm(b, total, scale, shift, epsilon)[0],
        _lengths(b, ids, mask),
        b.cast(total, words.dtype),
    ]


def _lengths(b: OnnxBuilder, ids: Node, mask: Node | None) -> Node:
    is_word = b.apply("equal", mask, 1) if mask else composites.full(b, ids.shape, 0, INT32)
    return b.reshape(b.reduce(Sum, b.cast(is_word, INT32), [1]), ids.shape[:1])


@lowers("com.microsoft.QEmbedLayerNormalization", optional=18)
def _quantized_embed_layer_normalization(
    b: OnnxBuilder, ids: Node, segment_ids: Node | None, *rest: Node | None, epsilon: float = 1e-12
) -> list[Node]:
    """The rest are three tables, the norm's scale and shift, the mask, and the scales and zero points of those five."""
    stored, mask, scales, zeros = rest[:5], rest[5], rest[6:11], rest[11:]

    def values(at: int, rows: Node | None = None) -> Node:
        levels, scale, zero = stored[at], scales[at], zeros[at]
        if not (levels and scale and zero):
            b.fail("a table, its scale or its zero point is left out")
        levels = rows_at(b, levels, rows) if rows else levels
        return dequantized(b, levels, single(b, checked_scale(b, scale)), single(b, zero))

    _, tokens = ids.shape
    total = _total(b, values(0, ids), values(1, b.iota(tokens)), segment_ids and values(2, segment_ids))
    return [_layer_norm(b, total, values(3), values(4), epsilon)[0], _lengths(b, ids, mask)]
