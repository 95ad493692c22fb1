"""Depthwise, grouped and transposed convolutions at ragged sizes, against PyTorch and the reference engine."""

import numpy as np
import pytest
import torch

import geruntime as ge
from geruntime.graph.reference import run_reference
from tests.onnx.onnx_support import parse
from tests.plans import cases, integers


def assert_is_the_references(graph, *inputs, **options):
    """Sums of small integers are exact in any order. Returns the last plan."""
    model = ge.compile(graph, **options)
    for x in inputs:
        for name, expected in run_reference(graph, {"x": x}).items():
            np.testing.assert_array_equal(model.run({"x": x})[name], expected, strict=True)
        plan = model.plan({"x": x})
        assert not plan.reference_nodes
    return plan


# Filters, groups and options.
SMALL_GROUPS = [
    ((20, 1, 3, 3), 20, {"padding": 1, "stride": 2}),
    ((16, 1, 7, 7), 16, {"padding": 3}),
    ((32, 4, 3, 3), 8, {"padding": 1, "dilation": (1, 2)}),
    *(
        pytest.param(*case, marks=pytest.mark.exhaustive)
        for case in [
            ((40, 1, 3, 2), 20, {"stride": (2, 1)}),
            ((3, 1, 9, 9), 3, {"padding": 4}),
            ((17, 1, 1, 21), 17, {"padding": (0, 10)}),
            ((4, 8, 1, 1), 2, {}),
            ((6, 2, 5, 5), 2, {"padding": 2}),
        ]
    ),
]


@pytest.mark.parametrize("is_blocked", [False, True])
@pytest.mark.parametrize(("shape", "groups", "options"), SMALL_GROUPS)
def test_small_groups_are_pools_in_either_layout(shape, groups, options, is_blocked):
    channels = shape[1] * groups

    def layer(x):
        x = ge.ops.conv(x, integers(channels, channels, 1, 1)) if is_blocked else x
        return np.maximum(ge.ops.conv(x, integers(*shape), integers(shape[0]), groups=groups, **options), 0)

    inputs = [integers(2, channels, *size) for size in [(3, 5), (11, 19)]]
    plan = assert_is_the_references(ge.trace(layer, inputs[0], dynamic={"x": {2: "h", 3: "w"}}), *inputs)
    assert cases(plan).count("conv") == is_blocked
    assert {"short_rows"} <= set(cases(plan)) or (shape[2] == 1 and not is_blocked)


def test_an_infinity_stays_in_its_group():
    x, filters = np.ones((1, 16, 4, 9), np.float32), np.ones((16, 4, 3, 3), np.float32)
    x[0, 5] = np.inf
    y = ge.compile(ge.trace(lambda x: ge.ops.conv(x, filters, groups=4), x))(x)
    np.testing.assert_array_equal(y[0, :, 0, 0], np.repeat([36, np.inf, 36, 36], 4))


@pytest.mark.parametrize("dtype", ["float64", "float16", "int8"])
def test_long_windows_of_any_reduction(dtype):
    def reduced(x):
        return x.max(axis=(1, 3)), x.sum(axis=(1, 3)), (x - x.min(axis=(1, 3), keepdims=True))

    x = integers(3, 5, 2, 11, 16, dtype=dtype)
    model = ge.compile(ge.trace(reduced, x))
    for got, expected in zip(model(x), reduced(x), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert "short_rows" in cases(model.plan({"x": x}))


@pytest.mark.parametrize("threads", [1, 3])
def test_only_the_border_of_padded_blocks_is_filled(set_threads, threads):
    def layers(x):
        h = ge.ops.conv(x, integers(24, 16, 1, 1))
        return ge.ops.conv(h, integers(16, 24, 3, 3), padding=[(2, 0), (1, 3)])

    set_threads(threads)
    inputs = [integers(2, 16, *size) for size in [(1, 1), (37, 41), (5, 2), (30, 33)]]
    plan = assert_is_the_references(ge.trace(layers, inputs[1], dynamic={"x": {2: "h", 3: "w"}}), *inputs)
    fills = [kernel for kernel in plan.kernels if kernel.tiling.layout.schedule.case == "map"]
    assert sum(np.prod(kernel.tiling.extents) for kernel in fills) == 2 * 32 * (32 * 37 - 30 * 33)


def transposed(filters, groups=1, **attributes):
    axes = ", ".join("hwd"[: filters.ndim - 2])
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    step = f"y = ConvTranspose<group = {groups}, {listed}>(x, filters)"
    return ge.from_onnx(parse(f"(float[n, {len(filters)}, {axes}] x) => (y) {{ {step} }}", filters=filters))


def torch_transposed(x, filters, groups, strides, dilations, pads, output_padding):
    function = getattr(torch.nn.functional, f"conv_transpose{x.ndim - 2}d")
    y = function(torch.tensor(x), torch.tensor(filters), None, strides, 0, 0, groups, dilations).numpy()
    y = np.pad(y, [(0, 0), (0, 0), *((0, extra) for extra in output_padding)])
    return y[:, :, *(slice(pads[axis], n - pads[axis + x.ndim - 2]) for axis, n in enumerate(y.shape[2:]))]


def transposed_cases(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 2
    strides = rng.integers(1, 5, rank)
    attributes = {
        "strides": strides,
        "dilations": rng.integers(1, 4, rank),
        "pads": rng.integers(0, 4, 2 * rank),
        "output_padding": rng.integers(0, strides),
    }
    groups, channels, outputs = [(1, 5, 9), (3, 3, 1), (2, 32, 16)][seed % 3]
    filters = integers(channels, outputs, *rng.integers(1, 6, rank).tolist())
    return filters, groups, {name: value.tolist() for name, value in attributes.items()}


def test_phases_add_up_to_a_transposed_convolution():
    for filters, groups, attributes in map(transposed_cases, range(60)):
        graph, x = transposed(filters, groups, **attributes), integers(2, len(filters), 7, 8)
        x = x[:, :, 0] if filters.ndim == 3 else x
        assert "matmul" not in {node.op.name for node in graph.nodes}
        expected = torch_transposed(x, filters, groups, **attributes)
        np.testing.assert_array_equal(run_reference(graph, {"x": x})["y"], expected, strict=True)


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(3, 24))]
)
def test_phases_are_compiled_for_any_size(seed):
    filters, groups, attributes = transposed_cases(seed)
    sizes = [size[: filters.ndim - 2] for size in [(7, 9), (21, 8)]]
    inputs = [integers(2, len(filters), *size) for size in sizes]
    assert_is_the_references(transposed(filters, groups, **attributes), *inputs)


def test_no_phase_multiplies_an_infinity_by_a_zero():
    x = np.float32([[[1, np.inf, 1]]])
    y = ge.compile(transposed(np.ones((1, 8, 3), np.float32), strides=[2]))(x)
    np.testing.assert_array_equal(y[0], np.tile([1, 1, np.inf, np.inf, np.inf, 1, 1], (8, 1)))


def test_padding_may_crop_all_of_the_result_and_no_more():
    model = ge.compile(transposed(np.ones((1, 8, 2), np.float32), strides=[2], pads=[2, 2]))
    assert model(np.ones((1, 1, 2), np.float32)).shape == (1, 8, 0)
    with pytest.raises(ge.GeError, match="leaves -2 elements"):
        model(np.ones((1, 1, 1), np.float32))
