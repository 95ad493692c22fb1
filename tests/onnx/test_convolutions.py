"""ops.conv, the passes that convolutions go through, and the kernels for windows and running sums."""

from functools import partial

import numpy as np
import pytest
import torch

import geruntime as ge
from geruntime.core.dtypes import as_dtype
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import symbol
from geruntime.graph.reference import run_reference
from geruntime.graph.windows import PAD_MODES, pad
from tests.plans import cases, checked_plan, integers, normal, snapshot

GEOMETRIES = [
    ((2, 3, 9, 11), (20, 3, 3, 2), {"stride": 2, "padding": 1}),
    ((1, 40, 15, 15), (16, 40, 3, 3), {"padding": (2, 0), "dilation": (2, 1)}),
    ((2, 32, 300), (32, 16, 5), {"groups": 2, "stride": 3}),
    ((1, 6, 4, 5, 6), (9, 2, 2, 1, 3), {"groups": 3}),
    ((1, 24, 8, 8), (24, 1, 5, 5), {"groups": 24, "padding": 2}),
    ((3, 17, 1, 1), (1, 17, 1, 1), {}),
    ((0, 16, 3, 3), (16, 16, 2, 2), {}),
]


def torch_conv(x, filters, bias, **options):
    conv = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    return conv(*(torch.from_numpy(a.astype(np.float64)) for a in (x, filters, bias)), **options).numpy()


@pytest.mark.parametrize(("shape", "filter_shape", "options"), GEOMETRIES)
def test_conv_is_torchs_on_every_path(shape, filter_shape, options):
    x, filters, bias = integers(*shape), integers(*filter_shape), integers(filter_shape[0])
    expected = torch_conv(x, filters, bias, **options).astype(np.float32)
    for result in (
        ge.ops.conv(x, filters, bias, **options),
        snapshot(lambda x: ge.ops.conv(x, filters, bias, **options), x),
        ge.jit(lambda x, w: ge.ops.conv(x, w, bias, **options))(x, filters),
        snapshot(lambda x: ge.ops.conv(x, filters, bias, **options), x, disable="block_channels"),
    ):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("given", "result"), [("float16", "float16"), ("float64", "float64"), ("int8", "float64")]
)
def test_other_dtypes(given, result):
    x, filters = integers(1, 16, 7, 7, dtype=given), integers(16, 16, 3, 3, dtype=given)
    expected = torch_conv(np.pad(x, [(0, 0), (0, 0), (0, 2), (1, 1)]), filters, np.zeros(16)).astype(result)
    got = snapshot(lambda x: ge.ops.conv(x, filters, padding=[(0, 2), 1]), x)
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    ("filter_shape", "options", "message"),
    [
        ((4, 2, 3, 3), {}, "do not fit an input"),
        ((4, 1, 3, 3), {"groups": 3}, "in 3 groups"),
        ((4, 3, 3, 3), {"groups": 0}, "in 0 groups"),
        ((4, 3, 3), {}, "of one rank"),
        ((4, 3, 6, 1), {}, "spans 6 does not fit in 5"),
        ((4, 3, 3, 3), {"stride": 0}, "must be positive"),
        ((4, 3, 3, 3), {"stride": (1, 2, 3)}, "one entry for each"),
        ((4, 3, 3, 3), {"padding": -1}, "cannot pad by -1"),
        ((4, 3, 3, 3), {"padding": "same"}, "padding"),
        ((4, 3, 3, 3), {"stride": 1.5}, "integer"),
    ],
)
def test_bad_arguments(filter_shape, options, message):
    with pytest.raises(ge.GeError, match=message):
        ge.ops.conv(normal(1, 3, 5, 5), normal(*filter_shape), **options)


def per_channel(count, seed):
    return np.roll(normal(count, 1, 1), seed)


def residual_block(x):
    h = np.maximum(ge.ops.conv(x, normal(32, 3, 3, 3), normal(32), padding=1), 0)
    scale = np.tanh(per_channel(16, 2))
    inner = np.maximum((ge.ops.conv(h, normal(16, 32, 1, 1)) - per_channel(16, 1)) * scale, 0)
    return np.maximum(ge.ops.conv(inner, normal(32, 16, 1, 1), normal(32)) + h, 0).mean(axis=(2, 3))


@pytest.mark.parametrize("threads", [1, 3])
def test_the_layout_is_carried_and_each_epilogue_is_fused(set_threads, threads):
    set_threads(threads)
    plan = checked_plan(residual_block, normal(12, 3, 30, 30), dynamic={"x": {0: "batch"}})
    assert cases(plan) == ["map", "map", "conv", "conv", "conv", "split_columns"]
    assert all(kernel.tiling.extents[-1] == 16 for kernel in plan.kernels[2:5])
    assert [node.op.name for node in plan.kernels[3].nodes] == ["blocked_conv", "add", "maximum"]
    assert "reads it many times" in plan.why("h")[0]


def test_a_blocked_value_is_fetched_in_its_plain_shape():
    x = normal(1, 3, 5, 5)
    graph = ge.trace(residual_block, x)
    expected = run_reference(graph.computing(["inner"]), {"x": x})["inner"]
    np.testing.assert_allclose(ge.compile(graph).run({"x": x}, fetch="inner")["inner"], expected, atol=1e-4)


def scales_at_run_time(plan):
    return any(node.op.name in ("multiply", "divide") for kernel in plan.kernels for node in kernel.nodes)


def test_batch_norm_is_folded_unless_that_is_disabled_or_repeats_work():
    def convolved(x):
        return ge.ops.conv(x, normal(16, 16, 3, 3), normal(16))

    def normalized(h):
        return per_channel(16, 1) * ((h - per_channel(16, 2)) / np.exp(per_channel(16, 3))) + per_channel(
            16, 4
        )

    x = normal(1, 16, 6, 6)
    assert not scales_at_run_time(checked_plan(lambda x: normalized(convolved(x)) / 1000, x))
    # A scale above 1 leaves a power of two.
    last = checked_plan(lambda x: normalized(convolved(x)), x).graph
    ops = [node.op.name for node in last.nodes if isinstance(node.op, table.Function)]
    assert ops == ["add", "multiply"]
    assert scales_at_run_time(
        checked_plan(lambda x: normalized(convolved(x)) / 1000, x, disable="fold_batch_norm")
    )
    assert cases(checked_plan(lambda x: normalized(h := convolved(x)) + h, x)).count("conv") == 1


@pytest.mark.parametrize(("value", "weight"), [(1e-30, 1e30), (1e30, 1e-30)])
def test_folding_neither_overflows_nor_flushes_a_weight(value, weight):
    x, filters = np.full((1, 1, 4), value, np.float32), np.full((2, 1, 1), weight, np.float32)
    np.testing.assert_allclose(snapshot(lambda x: ge.ops.conv(x, filters) * weight, x), weight, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 2.0**127), (np.float64, 2.0**1023)])
@pytest.mark.parametrize("scale", [1.5, -8, 1000])
def test_folding_overflows_only_where_the_graph_does(dtype, huge, scale):
    def normalized(x, mean):
        return (ge.ops.conv(x, np.array([[[1.5], [-1.5]]], dtype)) - mean) * dtype(scale) + 1 - 1

    for x, mean in [([huge, huge], 0), ([huge / 2, 0], huge * 0.75)]:
        x = np.array(x, dtype).reshape(1, 2, 1)
        plan = (model := ge.compile(ge.trace(partial(normalized, mean=dtype(mean)), x))).plan({"x": x})
        # In float64 the bias may be out of range, and then nothing is folded.
        assert dtype is np.float64 or "subtract" not in [node.op.name for node in plan.graph.nodes]
        assert abs(model(x).item()) <= huge * np.finfo(dtype).eps * abs(scale) * 2


def test_folding_makes_no_weight_subnormal():
    x, filters = np.full((1, 1, 4), 1e30, np.float32), np.full((2, 1, 1), 1e-30, np.float32)
    np.testing.assert_allclose(snapshot(lambda x: ge.ops.conv(x, filters) * 1e-14, x), 1e-14, rtol=1e-6)


@pytest.mark.parametrize("mode", PAD_MODES)
def test_padding_is_numpys_however_wide(mode):
    b, widths = Builder(), [(0, 7), (9, 2)]
    model = ge.compile(
        b.finish({"y": pad(b, b.input("x", as_dtype("int32"), (symbol("n"), 3)), widths, mode)})
    )
    for rows in (1, 2, 9):
        x = np.arange(rows * 3, dtype=np.int32).reshape(rows, 3)
        np.testing.assert_array_equal(model(x), np.pad(x, widths, mode), strict=True)


def test_what_windows_slide_over_is_computed_once():
    b, x = Builder(), normal(5, 40)
    windows = b.slide(b.apply("exp", b.input("x", as_dtype("float32"), x.shape)), 1, 4, step=2, dilation=3)
    model = ge.compile(b.finish({"y": b.reduce(table.Max, windows, [2])}))
    expected = np.lib.stride_tricks.sliding_window_view(np.exp(x), 10, axis=1)[:, ::2, ::3].max(
        2, keepdims=True
    )
    np.testing.assert_allclose(model(x), expected, rtol=1e-6)
    assert len(model.plan({"x": x}).kernels) == 2


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64"])
def test_running_sums_along_each_axis(dtype):
    b = Builder()
    node = b.input("x", as_dtype(dtype), (symbol("n"), 3, symbol("m")))
    squares = b.apply("multiply", node, node)
    sums = [b.cumsum(squares, 0), b.cumsum(node, 1), b.cumsum(node, 2), b.cumsum(b.reshape(squares, [-1]), 0)]
    model = ge.compile(b.finish({f"y{number}": value for number, value in enumerate(sums)}))
    for shape in [(1, 3, 1), (0, 3, 2), (70, 3, 19), (2, 3, 500)]:
        x = integers(*shape, dtype=dtype)
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        for got, (terms, axis) in zip(model(x), [(x * x, 0), (x, 1), (x, 2), (x * x, None)], strict=True):
            np.testing.assert_array_equal(got, np.cumsum(terms, axis, wide).astype(dtype), strict=True)
    assert not model.plan({"x": x}).reference_nodes


def test_a_long_running_sum_does_not_stall():
    b, x = Builder(), np.full(300_000, 0.1, np.float32)
    node = b.input("x", as_dtype("float32"), x.shape)
    shares = b.apply("divide", node, b.reduce(table.Sum, node, [0]))
    np.testing.assert_allclose(ge.compile(b.finish({"y": b.cumsum(shares, 0)}))(x)[-1], 1, rtol=1e-6)


def test_the_unused_lanes_of_a_broadcast_infinity_add_nothing():
    filters = np.ones((16, 17, 1, 1), np.float32)
    model = ge.compile(
        ge.trace(lambda fill: ge.ops.conv(np.broadcast_to(fill, (1, 17, 2, 2)), filters), np.float32(0))
    )
    np.testing.assert_array_equal(model(np.array(np.inf, np.float32)), np.full((1, 16, 2, 2), np.inf))
