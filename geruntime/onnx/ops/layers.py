"""Matrix products and normalisations."""

from collections.abc import Sequence

from geruntime.core.dtypes import FLOAT32, FLOAT64, DType
from geruntime.graph import composites, dims
from geruntime.graph.block_quantized import block_matmul
from geruntime.graph.ir import Node
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of


def combined(b: OnnxBuilder, op: str, x: Node, parameter: Node | None) -> Node:
    """Apply a scale or a bias, if there is one. It may broadcast to x, but x not to it."""
    if parameter is None:
        return x
    b.require_broadcastable(parameter, x.shape)
    return b.apply(op, x, parameter)


@lowers("MatMul")
def _matmul(b: OnnxBuilder, left: Node, right: Node) -> Node:
    if right in b.columns_in_blocks and left.dtype is right.dtype:
        return block_matmul(b, left, b.columns_in_blocks[right])
    return composites.matmul(b, left, right)


@lowers("Gemm", widens=True)
def gemm(
    b: OnnxBuilder,
    left: Node,
    right: Node,
    bias: Node | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Node:
    """Return alpha * left @ right + beta * bias."""

    def scaled(x: Node, factor: float) -> Node:
        # Integers stay exact under whole factors, and are otherwise truncated once, after the sum.
        x = x if alpha.is_integer() and beta.is_integer() else composites.as_floats(b, x)
        return x if factor == 1 else b.apply("multiply", x, factor if x.dtype.kind == "f" else int(factor))

    if transA and left.rank > 1:
        left = b.transpose(left, (*range(left.rank - 2), -1, -2))
    right = b.transpose(right, (1, 0) if transB else (0, 1))
    product = scaled(composites.matmul(b, left, right), alpha)
    return combined(b, "add", product, scaled(bias, beta) if bias and beta else None)


def _working_dtype(*dtypes: DType) -> DType:
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


def root_mean_square(b: OnnxBuilder, x: Node, axes: Sequence[int], epsilon: float) -> Node:
    """Return the root of the mean square along `axes`, with `epsilon` under the root."""
    return b.apply("sqrt", b.apply("add", composites.mean(b, b.apply("multiply", x, x), axes), epsilon))


def standardized(b: OnnxBuilder, x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node, Node]:
    """Return x with mean 0 and variance 1 along `axes`, its mean, and the reciprocal of its deviation."""
    mean = composites.mean(b, x, axes)
    centred = b.apply("subtract", x, mean)
    factor = b.apply("divide", 1, root_mean_square(b, centred, axes, epsilon))
    return b.apply("multiply", centred, factor), mean, factor


def _stashed(b: OnnxBuilder, x: Node, stash_type: int) -> Node:
    """Return x in at least the precision that the node asks its statistics to have."""
    return b.cast(x, _working_dtype(x.dtype, dtype_of(stash_type, b.origin)))


def _per_channel(b: OnnxBuilder, values: Node, x: Node) -> Node:
    return b.reshape(b.cast(values, x.dtype), (*values.shape, *[1] * (x.rank - 1 - values.rank)))


def _scaled_channels(b: OnnxBuilder, x: Node, scale: Node, bias: Node) -> Node:
    scaled = combined(b, "multiply", x, _per_channel(b, scale, x))
    return combined(b, "add", scaled, _per_channel(b, bias, x))


@lowers("LayerNormalization", widens=True)
def _layer_normalization(
    b: OnnxBuilder,
    x: Node,
    scale: Node,
    bias: Node | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Node]:
    axes = range(b.axis(axis, x.rank), x.rank)
    normal, *statistics = standardized(b, _stashed(b, x, stash_type), axes, epsilon)
    result = combined(b, "add", combined(b, "multiply", b.cast(normal, x.dtype), scale), bias)
    return [result, *(b.cast(value, dtype_of(stash_type, b.origin)) for value in statistics)]


@lowers("RMSNormalization")
def _rms_normalization(
    b: OnnxBuilder, x: Node, scale: Node, *, axis: int, epsilon: float, stash_type: int
) -> Node:
    x, wide = _stashed(b, x, stash_type), composites.widened(b, scale)
    factor = b.apply("divide", 1, root_mean_square(b, x, range(b.axis(axis, x.rank), x.rank), epsilon))
    normal = b.cast(b.apply("multiply", x, factor), wide.dtype)
    return b.cast(combined(b, "multiply", normal, wide), scale.dtype)


@lowers("InstanceNormalization", widens=True)
def _instance_normalization(b: OnnxBuilder, x: Node, scale: Node, bias: Node, *, epsilon: float) -> Node:
    normal, _, _ = standardized(b, x, range(2, x.rank), epsilon)
    return _scaled_channels(b, normal, scale, bias)


@lowers("GroupNormalization", widens=True)
def _group_normalization(
    b: OnnxBuilder, x: Node, scale: Node, bias: Node, *, num_groups: int, epsilon: float, stash_type: int
) -> Node:
    """ONNX's definition by other ops takes the variance as a difference of two means, which cancels."""
    batch, channels, *spatial = x.shape
    b.require(channels % num_groups, [0], f"cannot split {{}} channels into {num_groups} groups", channels)
    grouped = b.reshape(
        _stashed(b, x, stash_type), (batch, num_groups, channels // num_groups * dims.product(spatial))
    )
    normal, _, _ = standardized(b, grouped, [2], epsilon)
    if b.opset < 21:  # a scale and a bias for each group
        return b.reshape(_scaled_channels(b, normal, scale, bias), x.shape)
    return _scaled_channels(b, b.reshape(normal, x.shape), scale, bias)


@lowers("MeanVarianceNormalization", widens=True)
def _mean_variance_normalization(
    b: OnnxBuilder, x: Node, *, axes: Sequence[int], epsilon: float = 1e-9
) -> Node:
    """Before opset 29, ONNX's definition by other ops cancels too. This epsilon is added after the root."""
    axes = b.axes(axes or range(x.rank), x.rank)
    centred = b.apply("subtract", x, composites.mean(b, x, axes))
    return b.apply("divide", centred, b.apply("add", root_mean_square(b, centred, axes, 0), epsilon))


@lowers("BatchNormalization", limits="training mode only from opset 14 on")
def _batch_normalization(
    b: OnnxBuilder,
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Node]:
    wide = b.cast(x, _working_dtype(x.dtype, scale.dtype, mean.dtype))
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
    scaled = combined(b, "multiply", combined(b, "subtract", wide, centre), factor)
    return [b.cast(combined(b, "add", scaled, _per_channel(b, bias, wide)), x.dtype), *running]
