"""The norms, activations and products that ONNX Runtime's optimisers write. Taken apart, they fuse again."""

from geruntime.core.dtypes import FLOAT32, INT32
from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.graph.table import Sum
from geruntime.onnx.ops.elementwise import gelu, sigmoid
from geruntime.onnx.ops.layers import combined, root_mean_square, standardized
from geruntime.onnx.ops.rotary import rows_at
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of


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
    batch, tokens = ids.shape
    if (segment_ids is None) != (segments is None):
        b.fail("segment_ids and segment_embedding go together")
    total = _total(
        b,
        rows_at(b, words, ids),
        rows_at(b, positions, position_ids or b.iota(tokens)),
        segments and segment_ids and rows_at(b, segments, segment_ids),
    )
    is_word = b.apply("equal", mask, 1) if mask else composites.full(b, ids.shape, 0, INT32)
    lengths = b.reshape(b.reduce(Sum, b.cast(is_word, INT32), [1]), [batch])
    return [_layer_norm(b, total, scale, shift, epsilon)[0], lengths, b.cast(total, words.dtype)]
