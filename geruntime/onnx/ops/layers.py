"""Matrix products and normalisations."""

from collections.abc import Sequence

from geruntime.core.dtypes import FLOAT64
from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of


@lowers("MatMul")
def _matmul(b: OnnxBuilder, left: Node, right: Node) -> Node:
    return composites.matmul(b, left, right)


@lowers("Gemm", widens=True)
def _gemm(
    b: OnnxBuilder,
    left: Node,
    right: Node,
    bias: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    def scaled(x: Node, factor: float) -> Node:
        if factor == 1:
            return x
        return b.cast(b.apply("multiply", x if x.dtype.kind == "f" else b.cast(x, FLOAT64), factor), x.dtype)

    if transA and left.rank > 1:
        left = b.transpose(left, (*range(left.rank - 2), -1, -2))
    right = b.transpose(right, (1, 0) if transB else (0, 1))
    product = scaled(composites.matmul(b, left, right), alpha)
    return product if bias is None or beta == 0 else b.apply("add", product, scaled(bias, beta))


def _root_mean_square(b: OnnxBuilder, x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return b.apply("sqrt", b.apply("add", composites.mean(b, b.apply("multiply", x, x), axes), epsilon))


def _standardized(b: OnnxBuilder, x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node, Node]:
    """Return x with mean 0 and variance 1 along `axes`, its mean, and the reciprocal of its deviation."""
    mean = composites.mean(b, x, axes)
    centred = b.apply("subtract", x, mean)
    factor = b.apply("divide", 1, _root_mean_square(b, centred, axes, epsilon))
    return b.apply("multiply", centred, factor), mean, factor


def _per_channel(b: OnnxBuilder, values: Node, x: Node) -> Node:
    return b.reshape(b.cast(values, x.dtype), (*values.shape, *[1] * (x.rank - 1 - values.rank)))


@lowers("LayerNormalization", widens=True)
def _layer_normalization(
    b: OnnxBuilder,
    x: Node,
    scale: Node,
    bias: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Node]:
    normal, *statistics = _standardized(b, x, range(b.axis(axis, x.rank), x.rank), epsilon)
    result = b.apply("multiply", normal, scale)
    result = result if bias is None else b.apply("add", result, bias)
    return [result, *(b.cast(value, dtype_of(stash_type, b.origin)) for value in statistics)]


@lowers("RMSNormalization")
def _rms_normalization(
    b: OnnxBuilder, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    x = composites.widened(b, x)
    factor = b.apply("divide", 1, _root_mean_square(b, x, range(b.axis(axis, x.rank), x.rank), epsilon))
    return b.cast(b.apply("multiply", b.apply("multiply", x, factor), b.cast(scale, x.dtype)), scale.dtype)


@lowers("InstanceNormalization", widens=True)
def _instance_normalization(
    b: OnnxBuilder, x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5
) -> Node:
    normal, _, _ = _standardized(b, x, range(2, x.rank), epsilon)
    return b.apply("add", b.apply("multiply", normal, _per_channel(b, scale, x)), _per_channel(b, bias, x))


@lowers("BatchNormalization", limits="training mode only from opset 14 on")
def _batch_normalization(
    b: OnnxBuilder,
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Node]:
    wide = composites.widened(b, x)
    centre, spread = _per_channel(b, mean, wide), _per_channel(b, variance, wide)
    running = []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        centre = composites.mean(b, wide, axes)
        centred = b.apply("subtract", wide, centre)
        spread = composites.mean(b, b.apply("multiply", centred, centred), axes)
        for old, new in ((mean, centre), (variance, spread)):
            kept = b.apply("multiply", b.cast(old, wide.dtype), momentum)
            fresh = b.apply("multiply", b.reshape(new, old.shape), 1 - momentum)
            running.append(b.cast(b.apply("add", kept, fresh), old.dtype))
    factor = b.apply("divide", _per_channel(b, scale, wide), b.apply("sqrt", b.apply("add", spread, epsilon)))
    scaled = b.apply("multiply", b.apply("subtract", wide, centre), factor)
    return [b.cast(b.apply("add", scaled, _per_channel(b, bias, wide)), x.dtype), *running]
