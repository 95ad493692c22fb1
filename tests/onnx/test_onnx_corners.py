"""Corners of the specification that the node suite does not reach."""

import inspect

import numpy as np
import pytest
from onnx import defs, helper
from onnx.reference import ReferenceEvaluator

import geruntime as ge
from geruntime.core.errors import UnsupportedError
from geruntime.onnx.ops import RULES
from geruntime.onnx.rules import NEWEST_OPSET, OLDEST_OPSET
from tests.onnx.onnx_support import assert_agrees, onnx_runtime, parse
from tests.plans import normal

f32, f64, i32, i64 = np.float32, np.float64, np.int32, np.int64


def model_of(steps, opset, x, **weights):
    """Return a model from an input like x, of any size, to y."""
    model = parse(f"(float x) => (y) {{ {steps} }}", opset, **weights)
    sizes = [f"size{axis}" for axis in range(x.ndim)]
    model.graph.input[0].CopyFrom(
        helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), sizes)
    )
    return model


def result(model, x):
    return np.asarray(ge.compile(ge.from_onnx(model))(x))


def test_each_rule_takes_its_schemas_attributes_and_keeps_their_defaults():
    refused = set()
    for op, rule in RULES.items():
        defaults = {name: x.default for name, x in inspect.signature(rule.lower).parameters.items()}
        opsets = [opset for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1) if defs.has(op, opset)]
        for name, declared in (x for opset in opsets for x in defs.get_schema(op, opset).attributes.items()):
            if name not in rule.parameters:
                refused.add(name)
            elif declared.default_value.type and defaults.get(name) not in (inspect.Parameter.empty, None):
                # Ours stands in at the opsets that lack the attribute.
                assert helper.make_attribute(name, defaults[name]) == declared.default_value, op
    assert refused == {"sparse_value", "value_string", "value_strings"}


NEAREST = 'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
AS_ONNX_RUNTIME = {
    "Clip's old default bounds": (7, "y = Clip<min = 0.0>(x)", f32([np.inf, -np.inf, 1]), {}),
    "Clip's default upper bound": (13, "y = Clip(x, z)", f32([np.inf, -np.inf, np.nan]), {"z": f32(0)}),
    "Clip's default lower bound": (13, "y = Clip(x, , z)", f64([np.inf, -np.inf, -1]), {"z": f64(0)}),
    "Clip's bounds in float16": (13, "y = Clip(x)", np.float16([np.inf, -np.inf, 1]), {}),
    "a wide value passes a float16 Clip": (
        13,
        "square = Mul(x, x)  clipped = Clip(square, z)  y = Sqrt(clipped)",
        np.float16([300]),
        {"z": np.float16(0)},
    ),
    "an empty input of axes": (13, "y = Squeeze(x, a)", np.ones((1, 2, 1), f32), {"a": i64([])}),
    "the old mask of Dropout": (10, "z, y = Dropout(x)", f32([1, 2]), {}),
    "the mask of Dropout": (12, "z, y = Dropout(x)", f32([1, 2]), {}),
    "a mean of nothing": (13, "y = ReduceMean<axes = [1]>(x)", np.ones((2, 0), f32), {}),
    "defaults are float32": (16, "y = LeakyRelu(x)", f64([-1]), {}),
    "an empty list of axes": (11, "y = Squeeze<axes: ints = []>(x)", np.ones((1, 2, 1), f32), {}),
    "an odd exponent past 2**24": (20, "y = Pow(x, e)", f32([-1]), {"e": i64([2**24 + 1])}),
    "an exponent that is nearly whole": (20, "y = Pow(x, e)", f32([-2]), {"e": f64([2 + 1e-9])}),
    "an exponent wider than the base": (20, "y = Pow(x, e)", i32([0, -1]), {"e": i64([2**32, 3])}),
    "a mean whose sum overflows": (20, "y = ReduceMean(x)", i32([2**30] * 4), {}),
    "Sum rounds once": (20, "n = Neg(x)  y = Sum(x, x, n)", np.float16([6e4]), {}),
    "Celu with a negative alpha": (20, "y = Celu<alpha = -2.0>(x)", f32([0, 1]), {}),
    "Shrink of integers": (9, "y = Shrink<lambd = 1.5, bias = 0.5>(x)", i32([-3, -1, 1, 2]), {}),
    "shrinking by a rounded scale": (
        20,
        f"y = Resize<{NEAREST}>(x, , s)",
        np.arange(15, dtype=f32),
        {"s": f32([0.6])},
    ),
    "growing by a rounded scale": (9, "y = Upsample(x, s)", np.arange(15, dtype=f32), {"s": f32([1.2])}),
}


@pytest.mark.parametrize(("opset", "steps", "x", "weights"), AS_ONNX_RUNTIME.values(), ids=AS_ONNX_RUNTIME)
def test_exactly_as_onnx_runtime(opset, steps, x, weights):
    model = model_of(steps, opset, x, **weights)
    np.testing.assert_array_equal(result(model, x), onnx_runtime(model).run(None, {"x": x})[0], strict=True)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("axis", "last"), [(0, 0), (-1, 0), (-1, 1)])
def test_the_index_of_an_extreme_passes_over_nan_unless_it_is_first(op, axis, last):
    x = np.random.default_rng(0).choice(f32([np.nan, np.nan, -np.inf, np.inf, 0, 1]), (200, 3))
    x = x.T.copy() if axis == 0 else x
    assert_agrees(model_of(f"y = {op}<axis = {axis}, select_last_index = {last}>(x)", 13, x), {"x": x})


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare"])
@pytest.mark.parametrize("dtype", [i32, i64])
def test_an_integer_total_that_does_not_fit_saturates(op, dtype):
    big = 2 ** (np.iinfo(dtype).bits - 2)
    x = dtype([[big, big, big], [-big, -big, -big], [big, big, -big], [big, big, 0], [3, -4, 5], [big, 2, 1]])
    x[-1, 1:] *= dtype is i32  # beyond 2**53 ONNX Runtime rounds
    assert_agrees(model_of(f"y = {op}(x, a)", 18, x, a=i64([1])), {"x": x})


def test_an_integer_total_that_fits_is_exact():
    x = i64([2**62 + 1, 2**62, -(2**62), 2])
    assert result(model_of("y = ReduceSum(x)", 13, x), x).tolist() == [2**62 + 3]


def test_a_product_of_sizes_stays_symbolic():
    steps = "s = Shape(x)  n = ReduceProd(s)  y = Reshape(x, n)"
    assert isinstance(ge.from_onnx(model_of(steps, 13, normal(2, 3))), ge.Graph)


# ONNX Runtime has no kernels for these types.
AS_THE_REFERENCE = {
    "integers are truncated once": ("y = Gemm<alpha = 0.5, beta = 0.5>(x, x, x)", i32([[1]]), {}),
    "statistics wider than the input": (
        "y = BatchNormalization<epsilon = 0.0>(x, one, one, mean, variance)",
        f32([[1e8]]),
        {"one": f32([1]), "mean": f64([1e8 + 3]), "variance": f64([1])},
    ),
}


@pytest.mark.parametrize(("steps", "x", "weights"), AS_THE_REFERENCE.values(), ids=AS_THE_REFERENCE)
def test_exactly_as_the_reference(steps, x, weights):
    model = model_of(steps, 23, x, **weights)
    np.testing.assert_array_equal(
        result(model, x), ReferenceEvaluator(model).run(None, {"x": x})[0], strict=True
    )


def test_rms_normalization_gives_the_type_of_its_scale():
    # As the schema says. The reference of onnx 1.20 gives the input's.
    model = model_of("y = RMSNormalization<epsilon = 0.0>(x, s)", 23, f32([2]), s=f64([1e300]))
    np.testing.assert_array_equal(result(model, f32([2])), f64([1e300]), strict=True)


# Neither ONNX Runtime nor the reference does what the schema says.
AS_THE_SCHEMA = {
    "whole factors keep integers exact": (
        "y = Gemm<alpha = -2.0>(x, w)",
        i64([[2**60 + 1]]),
        [[1]],
        [[-(2**61) - 2]],
    ),
    "statistics in float64": (
        "y = RMSNormalization<stash_type = 11>(x, w)",
        f32([2**100, -(2**100)]),
        [1, 3],
        [1, -3],
    ),
    "complex numbers": (
        'y = Resize<mode = "linear">(x, , two)',
        np.complex64([4j, 4]),
        0,
        [4j, 1 + 3j, 3 + 1j, 4],
    ),
}


@pytest.mark.parametrize(("steps", "x", "w", "expected"), AS_THE_SCHEMA.values(), ids=AS_THE_SCHEMA)
def test_exactly_as_the_schema(steps, x, w, expected):
    model = model_of(steps, 23, x, w=np.array(w, x.dtype), two=f32([2]))
    np.testing.assert_array_equal(result(model, x), np.array(expected, x.dtype), strict=True)


def test_a_small_whole_exponent_keeps_the_power_in_float32():
    graph = ge.from_onnx(parse("(float[n] x) => (y) { y = Pow(x, e) }", e=i64(2)))
    assert {node.dtype.name for node in graph.nodes if node.op.name == "power"} == {"float32"}


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_a_cast_to_e8m0_that_does_not_saturate_gives_nan_out_of_range(mode):
    x = f32([0, 2.0**-128, 2.0**-127, 3, 2.0**127, 1.25 * 2.0**127, np.inf])
    model = model_of(f'c = Cast<to = 24, saturate = 0, round_mode = "{mode}">(x)  y = Cast<to = 1>(c)', 24, x)
    expected = f32([np.nan, np.nan, 2.0**-127, 2 if mode == "down" else 4, 2.0**127, np.nan, np.nan])
    np.testing.assert_array_equal(result(model, x), expected, strict=True)


@pytest.mark.parametrize(("opset", "scale"), [(18, [1, 2]), (21, [1, 1, 2, 2])])
def test_group_normalization_far_from_zero(opset, scale):
    x = normal(2, 4, 3) + f32(3000)
    model = model_of("y = GroupNormalization<num_groups = 2>(x, s, s)", opset, x, s=f32(scale))
    groups = x.astype(f64).reshape(2, 2, 6)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    # The mean is a float32, and so known to 2e-4.
    np.testing.assert_allclose(result(model, x), ((standard + 1) * [[1], [2]]).reshape(x.shape), atol=2e-3)


@pytest.mark.parametrize(("attributes", "axes"), [("", (0, 2, 3)), ("<axes = [-1]>", -1)])
def test_mean_variance_normalization_far_from_zero(attributes, axes):
    x = normal(2, 3, 2, 16) + f32(3000)
    model = model_of(f"y = MeanVarianceNormalization{attributes}(x)", 18, x)
    centred = x - x.mean(axes, f64, keepdims=True)
    np.testing.assert_allclose(result(model, x), centred / centred.std(axes, keepdims=True), atol=2e-3)


@pytest.mark.parametrize(
    "op",
    [
        "Selu",
        "Selu<alpha = 2.0, gamma = -3.0>",
        "Softsign",
        "ThresholdedRelu",
        "Shrink<lambd = 1.0, bias = 1.5>",
    ],
)
def test_activations_that_onnx_defines_by_other_ops_only_from_opset_18(op):
    x = f32([-200, -2, -1, -0.25, 0, 0.25, 1, 2, 200, np.nan])
    model = model_of(f"y = {op}(x)", 10, x)
    np.testing.assert_allclose(result(model, x), onnx_runtime(model).run(None, {"x": x})[0], rtol=1e-6)


def test_a_computed_zero_in_a_target_shape():
    body = "(float[a, b, 5] x, float[c, d, 5] z) => (y) { s = Shape(z)  y = Reshape%s(x, s) }"
    x, z = np.zeros((2, 0, 5), f32), np.zeros((0, 0, 5), f32)
    assert_agrees(parse(body % "<allowzero = 1>"), {"x": x, "z": z})
    assert_agrees(parse(body % ""), {"x": z, "z": z}, {"x": x, "z": x}, {"x": x, "z": z})


@pytest.mark.parametrize(
    ("steps", "x", "message"),
    [
        ("y = Not(x)", i32([1]), "does not define it for int32"),
        ("y = LeakyRelu<alpha = 0.5>(x)", i32([-4]), "does not define it for int32"),
        ("y = Gemm(x, x, square)", normal(1, 1), "cannot broadcast"),
        ("y = LayerNormalization(x, square)", normal(1, 2), "cannot broadcast"),
        ("y = BatchNormalization(x, pair, pair, pair, pair)", normal(3, 1), "cannot broadcast"),
        ("y = InstanceNormalization(x, pair, pair)", normal(1, 1, 3), "cannot broadcast"),
        (
            "y = GroupNormalization<num_groups = 2>(x, pair, pair)",
            normal(1, 3, 2),
            "3 channels into 2 groups",
        ),
        ("y = GatherND<batch_dims = 1>(x, zeros)", normal(3, 2), "batch axes"),
        ("y, z = Split<num_outputs = 3>(x)", normal(6), "num_outputs is 3"),
        ("y = Conv<kernel_shape = [2]>(x, x)", normal(1, 1, 3), "do not have kernel_shape"),
        ('y = ConvTranspose<auto_pad = "SAME">(x, x)', normal(1, 1, 3), "auto_pad cannot be 'SAME'"),
        (
            "y = MaxPool<kernel_shape = [2], pads = [0, 2], ceil_mode = 1>(x)",
            normal(1, 1, 3),
            "a whole window",
        ),
        ("y = Mod<fmod = 2>(x, x)", normal(2), "fmod must be 0 or 1"),
        ("y = Upsample(x, pair)", normal(1, 2), "deprecated"),
    ],
)
def test_what_has_no_one_answer_is_refused(steps, x, message):
    model = model_of(steps, 22, x, square=normal(2, 2), pair=f32([1, 2]), zeros=i64([[0], [0]]))
    with pytest.raises(ge.GeError, match=message):
        result(model, x)


# Functions

LEAKY = """
    <domain: "my", opset_import: ["": 20]>
    Leaky<slope: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
    <domain: "my", opset_import: ["": 20, "my": 1]>
    Twice<outer: float = 0.25>(a) => (c) { b = my.Leaky<slope: float = @outer>(a)  c = my.Leaky(b) }
    <domain: "my", opset_import: ["": 20, "my": 1]>
    Bare<outer>(a) => (b) { b = my.Leaky<slope: float = @outer>(a) }
"""


@pytest.mark.parametrize(
    ("call", "slope"),
    [
        ("Leaky", 0.5),
        ("Leaky<slope = 2.0>", 2),
        ("Twice", 0.125),
        ("Twice<outer = 4.0>", 2),
        ("Bare<outer = 3.0>", 3),
    ],
)
def test_a_functions_default_attributes(call, slope):
    model = parse(f"(float[n] x) => (y) {{ y = my.{call}(x) }} {LEAKY}")
    before = model.SerializeToString()
    assert result(model, f32([-1])).tolist() == [-slope]
    assert model.SerializeToString() == before


def test_a_default_behind_an_attribute_that_has_none_is_refused():
    with pytest.raises(UnsupportedError, match="'Bare' leaves out 'outer'"):
        ge.from_onnx(parse(f"(float[n] x) => (y) {{ y = my.Bare(x) }} {LEAKY}"))


@pytest.mark.parametrize(
    ("own", "inner", "share"), [(None, 13, 1 / 2), (None, 11, 1 / 4), ("ai.onnx", 11, 1 / 4)]
)
def test_a_function_means_what_its_own_opset_meant(own, inner, share):
    model = parse(
        f"""(float[1, 2, 2] x) => (y) {{ y = my.Soft(x) }}
        <domain: "my", opset_import: ["": {inner}]> Soft(a) => (b) {{ b = Softmax(a) }}"""
    )
    if own:
        model.opset_import[0].domain = own
    else:
        del model.opset_import[0]
    np.testing.assert_allclose(result(model, np.zeros((1, 2, 2), f32)), share)
