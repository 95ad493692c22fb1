import en_dtypes
import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.analysis.compare_emulator import Emulator
from geruntime.compiler.options import Options
from geruntime.compiler.precision import PRECISIONS, narrowed
from geruntime.graph.layers import find_layers, select_nodes
from geruntime.graph.reference import run_reference
from tests.lab.onnx_models import two_blocks
from tests.onnx.onnx_support import parse
from tests.plans import normal
from tests.programs import programs

HALVES = [np.float16, ml_dtypes.bfloat16]
EIGHTS = {
    "float8_e4m3fn": (ml_dtypes.float8_e4m3fn, 448),
    "float8_e5m2": (ml_dtypes.float8_e5m2, 57344),
    "hifloat8": (en_dtypes.hifloat8, 15),
}


def rounded(x, dtype=np.float16):
    return np.asarray(x).astype(dtype).astype(np.float32)


def quantized(x, name):
    dtype, top = EIGHTS[name]
    scale = np.abs(x).max() / np.float32(top)
    return rounded(x / scale, dtype) * scale


@pytest.mark.parametrize("dtype", HALVES)
def test_sixteen_bits_round_inputs_constants_and_every_result(dtype):
    x, w = normal(5, 33), normal(33)
    y = ge.jit(lambda x: (x * w + 0.1) / x, precision=dtype)(x)
    low = x.astype(dtype)
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, ((low * w.astype(dtype) + dtype(0.1)) / low).astype(np.float32))


def test_float64_is_rounded_once_and_integers_not_at_all():
    x, counts = np.array([1 + 2**-8 + 2**-40]), np.array([100_001])
    y, total = ge.jit(lambda x, counts: (-x, counts + 2), precision="bfloat16")(x, counts)
    assert (y.dtype, y[0], total[0]) == (np.float64, -1.0078125, 100_003)


def test_a_layer_computes_wide_inside():
    x = np.full(100_000, 3, np.float32)  # neither the count nor the sum fits in float16
    assert ge.jit(lambda x: x.mean(), precision="float16")(x) == 3


@pytest.mark.parametrize("dtype", HALVES)
def test_finite_constants_saturate_and_inputs_overflow(dtype):
    extremes = np.array([np.finfo(np.float32).min, -np.inf, np.nan, 1], np.float32)
    graph = ge.trace(lambda x: (np.zeros_like(x) + extremes, -x), extremes)
    constant, fed = ge.compile(graph, precision=dtype)(extremes)
    np.testing.assert_array_equal(constant, [float(ml_dtypes.finfo(dtype).min), -np.inf, np.nan, 1])
    np.testing.assert_array_equal(fed, [np.inf, np.inf, np.nan, -1])


def test_a_mask_saturates_behind_a_view():
    body = "(float[2] x) => (y) { mask = Expand(low, size)  y = Mul(x, mask) }"
    graph = ge.from_onnx(parse(body, low=np.float32(-3.4e38), size=[2]))
    assert ge.compile(graph, precision="float16")(np.array([0, 1], np.float32)).tolist() == [0, -65504]


def test_only_edges_between_kept_nodes_stay_wide():
    def f(x):
        square = x * x
        root = np.sqrt(square.T)
        return root + 0

    x = np.array([[1000.1, 3.001]], np.float32)
    graph = ge.trace(f, x)
    both = ge.compile(graph, precision="float16", keep=["square", "root"])
    np.testing.assert_array_equal(both(x), rounded(x.T))
    np.testing.assert_array_equal(both.run({"x": x}, fetch="square")["square"], x * x)
    for alone in ("square", "root"):
        assert ge.compile(graph, precision="float16", keep=alone)(x)[0, 0] == np.inf


def test_a_fetched_value_is_the_rounded_one():
    graph, x = ge.from_onnx(two_blocks()), normal(3, 8)
    values = ge.compile(graph, precision="float16").run({"x": x}, fetch=["h", "node_t"])
    np.testing.assert_allclose(values["h"], rounded(rounded(x) @ rounded(normal(8, 8)) + rounded(normal(8))))
    np.testing.assert_array_equal(values["node_t"], rounded(np.tanh(values["h"])))


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("node_t", "t"),
        ("t", "t"),
        ("turned", "square"),
        ("matmul", "u"),
        ("net.0", "h t"),
        ("*.linear", "h u"),
        ("net.[0].*", "h t"),
        ("node_[hy]", "h y"),
    ],
)
def test_what_keep_selects(pattern, names):
    graph = ge.from_onnx(two_blocks())
    layers = find_layers(graph)
    selected = select_nodes(graph, [pattern])
    assert [x.nodes[-1].name for x in layers if selected >= set(x.nodes)] == names.split()


def test_a_kept_input_is_read_unrounded():
    x = np.array([1e6], np.float32)
    assert ge.jit(lambda x: np.sqrt(x), precision="float16", keep="x")(x) == 1000


@pytest.mark.parametrize("name", EIGHTS)
def test_eight_bits_quantize_the_operands_of_products_alone(name):
    w, v, bias = normal(6, 16), normal(6), normal(6)[::-1]

    def f(x):
        return x @ w.T + bias, x[:, :6] @ v, x * x

    compiled = ge.jit(f, precision=name, dynamic={"x": {0: "batch"}})
    for x in (normal(5, 16), normal(9, 16) * 1e6):
        matrix, vector, square = compiled(x)
        slack = {"atol": 2e-6 * np.abs(x).max()}
        np.testing.assert_allclose(matrix, quantized(x, name) @ quantized(w, name).T + bias, **slack)
        np.testing.assert_allclose(vector, quantized(x[:, :6], name) @ quantized(v, name), **slack)
        np.testing.assert_array_equal(square, x * x)


def test_eight_bits_cover_convolutions_but_not_their_bias():
    x, filters, bias = normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4)
    proto = parse(
        "(float[1, 3, 6, 6] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w, b) }", w=filters, b=bias
    )
    operands = quantized(x, "float8_e4m3fn"), quantized(filters, "float8_e4m3fn"), bias
    expected = torch.conv2d(*map(torch.from_numpy, operands), padding=1)
    np.testing.assert_allclose(ge.compile(ge.from_onnx(proto), precision="e4m3fn")(x), expected, atol=1e-5)


def test_a_run_time_scale_is_that_of_quantize():
    graph = ge.trace(lambda x: x @ np.ones((1, 1), np.float32), normal(3, 1), dynamic={"x": {0: "n"}})
    compiled = ge.compile(graph, precision="HiFloat8")
    for values in ([], [0, 0], [1, np.inf, np.nan, -3], [1e-44, 0], [3e38, 1e37]):
        x = np.array(values, np.float32).reshape(-1, 1)
        codes, scale = ge.quantize(x, "hifloat8")
        np.testing.assert_allclose(compiled(x), codes.astype("float32").numpy() * scale, rtol=2e-7)


def test_variables_are_rounded_as_they_are_assigned():
    total = ge.Session().variable(np.float32([2048]))
    ge.jit(lambda x: total.assign(total + x), precision="float16")(np.float32([3]))
    assert total.value[0] == 2052


def test_the_plan_shows_the_stage():
    x = normal(3, 8)
    stages = ge.compile(ge.from_onnx(two_blocks()), precision="float16", tf32=True).plan({"x": x}).stages()
    assert list(stages)[:2] == ["source", "precision"]
    assert ["float16" in repr(stages[name]) for name in ("source", "precision")] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "precision= must be one of float16, bfloat16"),
        ({"precision": 16}, "precision= must be one of"),
        ({"precision": "float16", "keep": ["node_squre"]}, "did you mean 'node_square'"),
        ({"precision": "float16", "keep": [""]}, "matches no node"),
        ({"keep": "x"}, "keep= exempts nodes from precision=, weights= and compute="),
        ({"precision": "float32", "keep": ["x"]}, "none of which is set"),
        ({"precision": "float16", "keep": None}, "keep= must be a list"),
        ({"tf32": "yes"}, "tf32= must be True or False"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(ge.from_onnx(two_blocks()), **options)


@settings(max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(programs(), st.sampled_from(list(PRECISIONS.values())), st.randoms())
def test_the_pass_and_the_emulator_agree(program, precision, random):
    graph = ge.trace(program.function, **program.inputs)
    emulator = Emulator(graph, Options(precision=precision))
    names = [layer.name for layer in emulator.layers if precision.applies_to(layer)]
    keep = [name for name in names if random.random() < 0.3]
    expected = run_reference(narrowed(graph, precision, keep), program.inputs).values()
    for actual, wanted in zip(
        emulator.outputs(program.inputs, set(names) - set(keep)), expected, strict=True
    ):
        np.testing.assert_array_equal(actual, wanted, strict=True)
