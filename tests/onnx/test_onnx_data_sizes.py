"""Sizes that depend on values, and the ops that choose or place elements, against ONNX Runtime."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph.ir import Graph
from tests.onnx.onnx_support import assert_agrees, parse

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def assert_one_graph_agrees(model, *calls, **options):
    assert isinstance(ge.from_onnx(model), Graph)
    assert_agrees(model, *calls, **options)


def test_a_voice_repeats_each_sound_for_as_long_as_it_predicts():
    model = parse(
        """(float[1, 4, n] x) => (y) {
            loud = ReduceL1(x, second)  durations = Ceil(loud)  ends = CumSum(durations, two)
            total = ReduceMax<keepdims = 0>(ends)  frames = Cast<to = 7>(total)
            steps = Range(zero, frames, one)  times = Cast<to = 1>(steps)
            stops = Transpose<perm = [0, 2, 1]>(ends)  within = Less(times, stops)  path = Cast<to = 1>(within)
            spread = MatMul(x, path)  h = Conv<pads = [1, 1]>(spread, filters)
            fine = Resize<mode = "linear">(h, "", up)  y = Resize<mode = "linear">(fine, "", down)
        }""",
        zero=0, one=1, two=2, second=[1], filters=floats(2, 4, 3),
        up=np.float32([1, 1, 3]), down=np.float32([1, 1, 1 / 3]),
    )  # fmt: skip
    assert_one_graph_agrees(model, {"x": floats(1, 4, 3)}, {"x": floats(1, 4, 8)})


def test_a_masked_assignment_as_pytorch_exports_it():
    model = parse(
        """(float[n, 3] x) => (y, kept) {
            mask = Greater(x, level)  found = NonZero(mask)  places = Transpose(found)
            picked = GatherND(x, places)  new = Sqrt(picked)  y = ScatterND(x, places, new)
            flat = Reshape(mask, all)  kept = Compress(x, flat)
        }""",
        level=np.float32(0),
        all=[-1],
    )
    assert_one_graph_agrees(model, {"x": floats(5, 3)}, {"x": -np.ones((2, 3), np.float32)})


def test_slices_pads_and_targets_that_are_computed_from_values():
    model = parse(
        """(float[12] x, float[n, 2] data) => (ahead, back, padded, shaped, filled) {
            sums = ReduceSum<keepdims = 0>(data, first)  pair = Cast<to = 7>(sums)
            start, stop = Split<num_outputs = 2>(pair)
            ahead = Slice(x, start, stop, first, two)  back = Slice(x, stop, start, first, minus)
            small = Mod<fmod = 1>(pair, five)  padded = Pad(x, small)
            phase = Mod(start, five)  width = Sub(phase, unit)  rest = Gather(rests, phase)
            target = Concat<axis = 0>(width, rest)  shaped = Reshape(x, target)
            size = Concat<axis = 0>(phase, two)  filled = ConstantOfShape(size)
        }""",
        first=[0], unit=[1], two=[2], minus=[-3], five=5, rests=[6, 1, -1, 6, -1],
    )  # fmt: skip
    ends = [(1, 8), (-9, 99), (8, 3), (-100, -2), (4, 4), (2, -100)]
    assert_one_graph_agrees(model, *({"x": floats(12), "data": np.float32([pair])} for pair in ends))


def test_a_range_is_one_graph_for_all_its_ends():
    model = parse(
        "(int64 i, int64 j, int64 k, float a, float b, float c) => (y, z) { y = Range(i, j, k)  z = Range(a, b, c) }"
    )
    names, ranges = "ijkabc", [(1, 10, 3), (10, -1, -4), (5, 5, 1), (5, 9, -1)]
    calls = [dict(zip(names, map(np.array, [*ends, *np.float32(ends) / 4]), strict=True)) for ends in ranges]
    assert_one_graph_agrees(model, *calls)
    for name, value in (("k", 0), ("c", np.float32(0)), ("b", np.float32("nan")), ("b", np.float32("inf"))):
        with pytest.raises(ge.GeError, match="Range"):
            ge.compile(ge.from_onnx(model)).run(calls[0] | {name: np.array(value)})


def test_top_k_with_and_without_ties():
    model = parse(
        "(float[n, 2] x) => (a, i, b, j) { a, i = TopK<axis = 0>(x, k)  b, j = TopK<axis = 0, largest = 0>(x, k) }",
        k=[3],
    )
    assert_one_graph_agrees(model, {"x": floats(50, 2)}, {"x": floats(50, 2).round()}, {"x": floats(3, 2)})


def test_a_detector_keeps_its_best_boxes_and_pools_them():
    model = parse(
        """(float[1, n, 4] boxes, float[1, 2, n] scores, float[1, 3, 9, 11] x) => (kept, mean, peak, old) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            images = Gather<axis = 1>(kept, zero)  places = Gather<axis = 1>(kept, two)
            all = Gather(boxes, zero)  rois = Gather(all, places)
            mean = RoiAlign<output_height = 2, output_width = 3>(x, rois, images)
            peak = RoiAlign<mode = "max", sampling_ratio = 2, spatial_scale = 0.5>(x, rois, images)
            padded = Pad(rois, front)  old = MaxRoiPool<pooled_shape = [2, 3]>(x, padded)
        }""",
        most=[6], overlap=np.float32([0.3]), least=np.float32([0.2]), zero=0, two=2, front=[0, 1, 0, 0],
    )  # fmt: skip
    corners = rng.uniform(-2, 9, (1, 30, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(0.1, 7, corners.shape)], 2).astype(np.float32)
    feeds = {"boxes": boxes, "scores": floats(1, 2, 30), "x": floats(1, 3, 9, 11)}
    assert_one_graph_agrees(model, feeds)
    nothing = ge.compile(ge.from_onnx(model)).run(feeds | {"scores": np.zeros((1, 2, 30), np.float32)})
    assert [y.shape for y in nothing.values()] == [(0, 3), (0, 3, 2, 3), (0, 3, 1, 1), (0, 3, 2, 3)]


def test_samples_far_outside_an_image():
    modes = [
        ("linear", "reflection", 0),
        ("nearest", "reflection", 1),
        ("cubic", "border", 0),
        ("cubic", "zeros", 1),
    ]
    steps = [
        f'y{at} = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {align}>(x, grid)'
        for at, (mode, padding, align) in enumerate(modes)
    ]
    model = parse(
        f"(float[n, 2, h, w] x, float[n, 3, 5, 2] grid) => (y0, y1, y2, y3) {{ {' '.join(steps)} }}"
    )
    assert_one_graph_agrees(model, {"x": floats(2, 2, 4, 5), "grid": floats(2, 3, 5, 2) * 2})


@pytest.mark.parametrize(
    ("steps", "indices"),
    [
        ("y = ScatterND(x, at, row)", [[2]]),
        ("y = ScatterND(x, at, row)", [[-3]]),
        ("y = ScatterElements<axis = 1>(x, at, row)", [[0, 1, 3]]),
        ("y = TensorScatter<axis = 1>(x, x, at)", [0, 1]),
        ("y = TensorScatter<axis = 1>(x, x, at)", [-1, 0]),
        ("y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, at)", [1, 4]),
        ("y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, at)", [-1, 1]),
        ("y, i = TopK(x, at)", [4]),
        ("y, i = TopK(x, at)", [-1]),
    ],
)
def test_a_bad_index_is_an_error(steps, indices):
    at = np.array(indices)
    model = parse(f"(float[2, 3] x, int64{list(at.shape)} at) => (y) {{ {steps} }}", 24, row=floats(1, 3))
    with pytest.raises(ge.GeError, match=r"out of bounds|k is"):
        ge.compile(ge.from_onnx(model))(floats(2, 3), at)
