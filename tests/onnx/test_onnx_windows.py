"""Convolutions, pools, padding and resizing on symbolic sizes, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.onnx.onnx_support import assert_agrees, parse
from tests.plans import normal

IMAGE = "(float[n, 2, h, w] x)"


def images(channels, *sizes):
    return [{"x": normal(1 + number, channels, *size)} for number, size in enumerate(sizes)]


def attributes(**values):
    return ", ".join(f'{k} = "{v}"' if isinstance(v, str) else f"{k} = {v}" for k, v in values.items())


@pytest.mark.parametrize(
    "steps",
    [
        'y = MaxPool<kernel_shape = [3, 2], strides = [3, 2], auto_pad = "SAME_LOWER">(x)',
        "y = MaxPool<kernel_shape = [2, 3], strides = [3, 2], pads = [1, 0, 1, 1], ceil_mode = 1>(x)",
        "m, y = MaxPool<kernel_shape = [2, 2], dilations = [2, 1], pads = [1, 1, 0, 1]>(x)",
        "m, y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], storage_order = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, "
        "count_include_pad = 1>(x)",
        'y = Conv<strides = [2, 3], auto_pad = "SAME_UPPER">(x, filters)',
        "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 2, 1], output_padding = [1, 0], group = 2>(x, filters)",
        *(f'y = Pad<mode = "{mode}">(x, pads)' for mode in ("constant", "edge", "reflect")),
        'y = Resize<mode = "linear">(x, , scales)',
        'y = Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(x, , , sizes)',
        'y = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(x, , scales)',
        "y = CumSum<exclusive = 1, reverse = 1>(x, two)",
    ],
)
def test_any_height_and_width(steps):
    weights = {"filters": normal(2, 2, 3, 3), "pads": [0, 0, 2, -1, 0, 0, 1, 3], "two": 2}
    sizes = "n = Shape<end = 2>(x)  sizes = Concat<axis = 0>(n, target)"
    model = parse(
        f"{IMAGE} => (y) {{ {sizes}  {steps} }}", scales=np.float32([1, 1, 2, 1.5]), target=[5, 12], **weights
    )
    assert_agrees(model, *images(2, (6, 7), (9, 20), (4, 6)))


@st.composite
def networks(draw):
    """Chains of layers, with channel counts on and off the block length. Returns steps, weights and channels."""
    counts = st.sampled_from([1, 3, 16, 20, 32])
    rank = draw(st.sampled_from([2, 2, 1, 3]))
    first = channels = draw(counts)
    steps, weights = ["v0 = Identity(x)"], {}

    def weight(*shape):
        weights[f"w{len(weights)}"] = np.roll(normal(*shape), len(weights)) / np.float32(
            np.prod(shape[1:]) ** 0.5
        )
        return f"w{len(weights) - 1}"

    def integers(*values):
        weights[f"w{len(weights)}"] = np.array(values)
        return f"w{len(weights) - 1}"

    def each_axis(*choices):
        return [draw(st.sampled_from(choices)) for _ in range(rank)]

    layers = [
        "conv",
        "conv",
        "norm",
        "residual",
        "gate",
        "pool",
        "concat",
        "slice",
        "softmax",
        "log",
        "pad",
        "crop",
    ]
    for number, layer in enumerate(["conv", *draw(st.lists(st.sampled_from(layers), max_size=3)), "conv"]):
        x, y = f"v{number}", f"v{number + 1}"
        if layer == "conv":
            groups = draw(st.sampled_from([g for g in (1, 1, 2, channels) if channels % g == 0]))
            outputs = groups * draw(counts if groups <= 2 else st.sampled_from([1, 1, 2]))
            sizes, gaps = each_axis(1, 2, 3), each_axis(1, 1, 2)
            pads = [(size - 1) * gap for size, gap in zip(sizes, gaps, strict=True)] + each_axis(0, 1)
            options = attributes(group=groups, strides=each_axis(1, 2), dilations=gaps, pads=pads)
            steps.append(
                f"{y} = Conv<{options}>({x}, {weight(outputs, channels // groups, *sizes)}, {weight(outputs)})"
            )
            channels = outputs
        elif layer == "norm":
            scale, shift, variance = weight(channels), weight(channels), weight(channels)
            weights[variance] = np.exp(weights[variance])
            steps.append(
                f"{y}n = BatchNormalization({x}, {scale}, {shift}, {scale}, {variance})  {y} = Relu({y}n)"
            )
        elif layer == "residual":
            outputs = draw(st.sampled_from([1, channels]))
            steps.append(f"{y}c = Conv({x}, {weight(outputs, channels, *[1] * rank)})  {y} = Add({y}c, {x})")
        elif layer == "gate":
            steps.append(f"{y}g = GlobalAveragePool({x})  {y}s = Sigmoid({y}g)  {y} = Mul({x}, {y}s)")
        elif layer == "pool":
            options = attributes(kernel_shape=[3] * rank, pads=[1] * 2 * rank, strides=each_axis(1, 2))
            steps.append(f"{y} = {draw(st.sampled_from(['MaxPool', 'AveragePool']))}<{options}>({x})")
        elif layer == "concat":
            axis = draw(st.sampled_from([1, 2]))
            steps.append(f"{y}n = Neg({x})  {y} = Concat<axis = {axis}>({x}, {y}n)")
            channels *= 3 - axis
        elif layer == "slice":
            start = draw(st.sampled_from([s for s in (0, 2, 16) if s < channels]))
            channels = draw(st.integers(1, channels - start))
            steps.append(f"{y} = Slice({x}, {integers(start)}, {integers(start + channels)}, {integers(1)})")
        elif layer == "softmax":
            steps.append(f"{y} = Softmax<axis = {draw(st.sampled_from([1, -1]))}>({x})")
        elif layer == "log":  # of zero, in the lanes past the last channel
            ones = weight(channels, *[1] * rank)
            weights[ones] = np.ones_like(weights[ones])
            steps.append(f"{y}a = Abs({x})  {y}b = Add({y}a, {ones})  {y} = Log({y}b)")
        elif layer == "pad":
            steps.append(f'{y} = Pad<mode = "edge">({x}, {integers(1, 2)}, , {integers(2)})')
        else:
            steps.append(f"{y} = Slice({x}, {integers(-1)}, {integers(-99)}, {integers(2)}, {integers(-2)})")
    signature = f"(float[n, {first}, {', '.join('dhw'[:rank])}] x) => ({y})"
    return parse(f"{signature} {{ {'  '.join(steps)} }}", **weights), images(
        first, (5, 6, 7)[:rank], (17, 15, 2)[:rank]
    )


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(networks())
def test_random_networks(network):
    model, calls = network
    assert_agrees(model, *calls)
