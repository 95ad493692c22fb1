"""Models and feeds that bend the specification, or their own declarations, and that ONNX Runtime runs."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper

import geruntime as ge
from tests.onnx.onnx_support import assert_agrees, onnx_runtime, parse
from tests.plans import normal

W = normal(4, 30)


def test_a_repeated_output_keeps_its_place():
    model, x = parse("(float[2] x) => (a, a, b, a) { a = Neg(x)  b = Abs(x) }"), normal(2)
    compiled = ge.compile(ge.from_onnx(model))
    np.testing.assert_array_equal(compiled(x), onnx_runtime(model).run(None, {"x": x}))
    assert list(compiled.run({"x": x})) == list(compiled.outputs) == ["a", "a#2", "b", "a#3"]


@pytest.mark.parametrize(
    ("opset", "steps"),
    [
        (20, "y = Add(a, b)  b = Neg(a)  a = Abs(x)"),
        (13, "y = LayerNormalization<axis = -1>(x, scale, scale)"),
        (8, "y = ThresholdedRelu<alpha = 0.5>(x)"),
        (20, "y = Neg(x)  unused = Cast<to = 8>(x)"),
        (24, "y = Swish(x)"),
    ],
)
def test_what_exporters_write(opset, steps):
    model = parse(f"(float[n, 4] x) => (y) {{ {steps} }}", opset, scale=normal(4))
    model.graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]))
    assert_agrees(model, {"x": normal(3, 4)})


@pytest.mark.parametrize("steps", ["y = Relu(x)", "y = Mish(x)"])
def test_the_standard_domain_by_its_long_name(steps):
    model = parse(f"(float[n] x) => (y) {{ {steps} }}")
    model.graph.node[0].domain = model.opset_import[0].domain = "ai.onnx"
    assert_agrees(model, {"x": normal(3)})


def test_a_cycle_is_refused():
    with pytest.raises(ge.GeError, match="cycle"):
        ge.from_onnx(parse("(float[2] x) => (y) { y = Add(x, z)  z = Neg(y) }"))


def with_defaults():
    body = "(float[n, 4] x, float[4, m] w, int64[2] t) => (y) { h = MatMul(x, w)  y = Reshape(h, t) }"
    return parse(body, w=W, t=[-1, 2])


def test_an_initializer_that_is_also_an_input_may_be_fed():
    x = normal(2, 4)
    assert list(ge.from_onnx(with_defaults()).inputs) == ["x"]
    others = [{}, {"w": -W}, {"w": W[:, :3].copy()}, {"t": np.array([3, -1])}, {}]
    assert_agrees(with_defaults(), *({"x": x} | other for other in others))


def test_so_may_it_after_saving_and_pickling(tmp_path):
    model, x = ge.compile(ge.from_onnx(with_defaults())), normal(2, 4)
    model.save(tmp_path / "m.ge")
    for copy in (ge.load_model(tmp_path / "m.ge"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy(x, t=[2, 30]), x @ W, atol=1e-5)
        np.testing.assert_allclose(copy(x, w=-W), -model(x), atol=1e-5)
    assert ge.compare(model, {"x": x, "w": W * 1e5}).error == np.inf


def test_so_may_one_that_nothing_reads():
    assert_agrees(parse("(float[2] x, float[4, 30] w) => (y) { y = Neg(x) }", w=W), {"x": normal(2), "w": W})


def test_before_ir_version_4_it_may_not():
    model = with_defaults()
    model.ir_version = 3
    with pytest.raises(ge.GeError, match="no input named 'w'"):
        ge.compile(ge.from_onnx(model))(normal(2, 4), w=W)


def test_one_label_on_unequal_axes():
    square = parse("(float[None, None] x) => (y) { y = Transpose(x) }")
    assert_agrees(square, *({"x": normal(*shape)} for shape in [(2, 3), (2, 2), (5, 1)]))
    joined = parse("(float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }")
    assert_agrees(joined, {"a": normal(2), "b": normal(5)}, {"a": normal(2), "b": normal(2)})
    model = ge.compile(ge.from_onnx(joined))
    assert len({model.plan({"a": normal(n), "b": normal(1)}).source for n in (2, 3, 4)}) == 1


def test_unequal_axes_that_an_op_cannot_take():
    model = ge.compile(ge.from_onnx(parse("(float[n] a, float[n] b) => (y) { y = Add(a, b) }")))
    with pytest.raises(ge.GeError, match=r"input 'a' of shape \(2,\).*do not broadcast"):
        model(normal(2), normal(3))


def test_a_scalar_fed_as_an_array_of_one():
    model = parse("(float x, float[3] z) => (y, s) { y = Mul(x, z)  s = Neg(x) }")
    assert_agrees(
        model, *({"x": np.full(shape, 2, np.float32), "z": normal(3)} for shape in [(1,), (), (1, 1)])
    )


def test_a_target_shape_that_comes_out_as_minus_one_or_zero():
    steps = "s = Shape(z)  d = Sub(s, two)  t = Concat<axis = 0>(d, three)  y = Reshape(x, t)"
    model = parse(f"(float[n, 3] x, float[m] z) => (y) {{ {steps} }}", two=[2], three=[3])
    assert_agrees(model, *({"x": normal(4, 3), "z": normal(size)} for size in (6, 1, 2)))


@pytest.mark.parametrize("opset", [12, 20])
@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1,"])
@pytest.mark.parametrize("more", ["", ", strides = [2, 2]", ", strides = [2, 2], ceil_mode = 1"])
def test_a_pool_that_is_larger_than_its_input(opset, op, more):
    model = parse(f"(float[1, 1, h, w] x) => (y) {{ y = {op} kernel_shape = [3, 3]{more}>(x) }}", opset)
    assert_agrees(model, {"x": normal(1, 1, 2, 5)})


@pytest.mark.parametrize(
    "values", [[17 * 10**17] * 6, [2**63 - 1] * 3, [-(2**63)] * 3, [-7, 2], [7, -2], [-4, 0]]
)
def test_an_integer_mean_does_not_wrap(values):
    assert_agrees(parse("(int64[n] x) => (y) { y = ReduceMean(x) }"), {"x": np.array(values)})


@pytest.mark.parametrize("attributes", ["strides = [1]", "strides = [2]", "strides = [3], dilations = [2]"])
def test_a_transposed_convolution_multiplies_in_no_zeros(attributes):
    model = parse(f"(float[1, 1, n] x, float[1, 1, 2] w) => (y) {{ y = ConvTranspose<{attributes}>(x, w) }}")
    calls = [([1, 2, 3], [np.inf, 1]), ([1, np.inf, 3], [2, 1])]
    assert_agrees(model, *({"x": np.float32([[x]]), "w": np.float32([[w]])} for x, w in calls))


@pytest.mark.parametrize(("group", "stride"), [(1, 1), (2, 1), (4, 1), (4, 2)])
@pytest.mark.parametrize("tap", [2, np.inf])
def test_a_transposed_convolution_gathers_only_with_finite_filters(group, stride, tap):
    filters = np.arange(1, 25, dtype=np.float32).reshape(4, 1, 3, 2)
    filters[1, 0, 0, 0] = tap
    attributes = f"group = {group}, strides = [{stride}, {stride}], pads = [3, 0, 1, 1], dilations = [1, 2]"
    model = parse(f"(float[n, 4, h, 5] x) => (y) {{ y = ConvTranspose<{attributes}>(x, w) }}", w=filters)
    assert any(node.op.name == "conv" for node in ge.from_onnx(model).nodes) == (tap == 2)
    x = np.arange(1, 161, dtype=np.float32).reshape(2, 4, 4, 5)
    x[1, 2, 2, 2] = np.inf
    assert_agrees(model, {"x": x})
