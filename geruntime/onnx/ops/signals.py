"""Fourier transforms, and the filters that go with them."""

import math

from geruntime.core.dtypes import FLOAT64
from geruntime.graph import composites
from geruntime.graph.dims import Dim
from geruntime.graph.host import call_host
from geruntime.graph.ir import Node
from geruntime.onnx.rules import OnnxBuilder, lowers
from geruntime.onnx.tensors import dtype_of


def _transformed(b: OnnxBuilder, x: Node, length: Dim, axis: int, inverse: int, onesided: int) -> Node:
    parts = (1 + bool(inverse),) if onesided else (1, 2)
    b.require(x.shape[-1], parts, "the last axis of shape {} must have a size among {}", x.shape, parts)
    b.require_at_most(1, length, "a transform cannot have the length {}", length)
    size = length // 2 + 1 if onesided and not inverse else length
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 : -1], 1 if onesided and inverse else 2)
    return call_host(b, "onnx.dft", [(x.dtype, shape)], x, length, axis, bool(inverse), bool(onesided))[0]


@lowers("DFT", static="dft_length axis", widens=True)
def _dft(
    b: OnnxBuilder,
    x: Node,
    dft_length: Node | None = None,
    axis: Node | int | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Node:
    (along,) = b.axes(b.ints(axis) if isinstance(axis, Node) else [-2 if axis is None else axis], x.rank)
    if along == x.rank - 1:
        b.fail("the last axis holds the real and imaginary parts, and cannot be transformed")
    whole = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    (length,) = b.sizes(dft_length or [whole])
    return _transformed(b, x, length, along, inverse, onesided)


@lowers("STFT", static="frame_step frame_length", widens=True)
def _stft(
    b: OnnxBuilder,
    x: Node,
    frame_step: Node,
    window: Node | None = None,
    frame_length: Node | None = None,
    *,
    onesided: int,
) -> Node:
    x = composites.insert_axes(b, x, [2]) if x.rank == 2 else x
    (step,), (length,) = (
        b.ints(frame_step),
        b.sizes(frame_length or (window.shape if window else x.shape[1:2])),
    )
    frames = b.transpose(b.slide(x, 1, length, step), (0, 1, 3, 2))
    if window:
        frames = b.apply("multiply", frames, b.reshape(window, (length, 1)))
    return _transformed(b, frames, length, 2, 0, onesided)


@lowers("MelWeightMatrix", static="num_mel_bins dft_length")
def _mel_weight_matrix(
    b: OnnxBuilder,
    num_mel_bins: Node,
    dft_length: Node,
    sample_rate: Node,
    lower_edge_hertz: Node,
    upper_edge_hertz: Node,
    *,
    output_datatype: int,
) -> Node:
    (count,), (length,) = b.sizes(num_mel_bins), b.sizes(dft_length)
    rate, *hertz = (
        b.cast(b.reshape(x, ()), FLOAT64) for x in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    # The mel scale is log(1 + hertz / 700), times a factor that cancels.
    low, high = (b.apply("log1p", b.apply("divide", x, 700)) for x in hertz)
    step = b.apply("divide", b.apply("subtract", high, low), count + 2)
    mels = b.apply("add", b.apply("multiply", b.cast(b.iota(count + 2), FLOAT64), step), low)
    edges = b.apply("floor_divide", b.apply("multiply", b.apply("expm1", mels), 700 * (length + 1)), rate)
    left, centre, right = (composites.span(b, edges, 0, at, count) for at in range(3))
    bins = b.reshape(b.cast(b.iota(length // 2 + 1), FLOAT64), (length // 2 + 1, 1))
    foot = b.where(b.apply("less", bins, centre), left, right)
    slope = b.apply("divide", b.apply("subtract", bins, foot), b.apply("subtract", centre, foot))
    is_sloping = b.apply("bitwise_and", b.apply("less", 0, slope), b.apply("less", slope, math.inf))
    weights = b.where(is_sloping, slope, b.cast(b.apply("equal", bins, centre), FLOAT64))
    return b.cast(weights, dtype_of(output_datatype, b.origin))
