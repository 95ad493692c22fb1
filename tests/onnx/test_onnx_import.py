"""Reading models: files, names, symbolic sizes, opsets, and what is refused."""

import math
import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import geruntime as ge
from geruntime.core.errors import UnsupportedError
from geruntime.graph.ir import GraphFamily
from tests.onnx.onnx_support import assert_agrees, parse
from tests.plans import normal

WEIGHTS = normal(4, 3)


def linear():
    return parse("(float[n, 4] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS)


def save_with_external_data(model, folder):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return folder / "model.onnx"


def assert_is_linear(source):
    x = normal(2, 4)
    np.testing.assert_allclose(ge.compile(ge.from_onnx(source))(x), x @ WEIGHTS, atol=1e-6)


# Files


def test_a_path_a_proto_and_bytes(tmp_path):
    model = linear()
    data = model.SerializeToString()
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (model, data, tmp_path / "model.onnx", str(tmp_path / "model.onnx")):
        assert_is_linear(source)
    assert model.SerializeToString() == data


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("no such file.onnx", "cannot read"),
        (b"", "no outputs"),
        (b"this is text", "not an ONNX model"),
        (linear().SerializeToString()[:-30], "cut short"),
        (linear().SerializeToString().replace(b"MatMul", b"Mat\xfful"), "damaged"),
        (7, "expected a path"),
    ],
    ids=["absent", "empty", "text", "truncated", "garbled", "number"],
)
def test_what_is_no_model(source, message):
    with pytest.raises(ge.GeError, match=message):
        ge.from_onnx(source)


def test_external_data_beside_the_model_its_link_or_its_target(tmp_path):
    path = save_with_external_data(linear(), tmp_path / "blobs")
    assert_is_linear(path)
    link = tmp_path / "snapshot" / "model.onnx"
    link.parent.mkdir()
    link.symlink_to(path)
    assert_is_linear(link)
    (path.parent / "weights").rename(path.parent / "0a1b")
    (link.parent / "weights").symlink_to(path.parent / "0a1b")
    assert_is_linear(link)


@pytest.mark.parametrize("location", ["../weights", "{folder}/weights", "link"])
def test_external_data_elsewhere_is_not_read(tmp_path, location):
    model = onnx.load(save_with_external_data(linear(), tmp_path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link").symlink_to(tmp_path / "weights")
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ge.GeError, match="outside the model's folder"):
        ge.from_onnx(inner / "model.onnx")


def test_external_data_that_is_short_or_absent(tmp_path):
    path = save_with_external_data(linear(), tmp_path)
    with pytest.raises(ge.GeError, match="pass the model's path"):
        ge.from_onnx(path.read_bytes())
    (tmp_path / "weights").write_bytes(bytes(5))
    with pytest.raises(ge.GeError, match=r"tensor 'w'.*too short"):
        ge.from_onnx(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(ge.GeError, match=r"tensor 'w' from .*weights: No such file"):
        ge.from_onnx(path)


# Names


def test_values_and_nodes_keep_their_names_and_module_paths():
    model = parse("(float[3] x) => (y) { h = Neg(x)  g = Relu(h)  y = Exp(g) }")
    first, second, _ = model.graph.node
    first.name, second.name = "/encoder/layer.0/Neg", "node_relu"
    second.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'net', 'net.act', 'relu']")
    graph = ge.from_onnx(model)
    assert [graph.find(name).origin.scope for name in "hgy"] == ["encoder.layer.0", "net.act", ""]
    assert (graph.find("node_relu").name, graph.find("g").origin.op_type) == ("g", "Relu")
    fetched = ge.compile(graph).run({"x": np.float32([1, -2, 3])}, fetch=["h", "node_relu"])
    assert (fetched["h"].tolist(), fetched["node_relu"].tolist()) == ([-1, 2, -3], [0, 2, 0])


def test_outputs_that_are_inputs_weights_or_each_other():
    model = parse(
        "(float[2] x) => (a, b, c, d) { a = Identity(x) b = Identity(w) c = Neg(x) d = Identity(c) }",
        w=WEIGHTS,
    )
    assert_agrees(model, {"x": normal(2)})


@pytest.mark.parametrize("labels", [("n", "n + 1"), ("?", "?"), ("", "")])
def test_a_dimension_name_is_only_a_label(labels):
    model = parse("(float[n] x, float[m] z) => (y) { y = Concat<axis = 0>(x, z) }")
    for entry, label in zip(model.graph.input, labels, strict=True):
        entry.type.tensor_type.shape.dim[0].dim_param = label
    assert_agrees(model, {"x": normal(2), "z": normal(7)})


# Sizes

SHAPE_ARITHMETIC = {
    "flatten": "p = ReduceProd(s)  y = Reshape(x, p)",
    "regroup": "h = Div(cols, two)  t = Concat<axis = 0>(minus, h, two)  y = Reshape(x, t)",
    "expand": "t = Concat<axis = 0>(cols, minus, minus)  e = Equal(t, minus)  u = Where(e, one, t)  y = Expand(x, u)",
    "tile": "t = Concat<axis = 0>(two, rows)  y = Tile(x, t)",
    "tail": "n = Neg(rows)  y = Slice(x, n, cols, one)",
    "backwards": "n = Neg(rows)  m = Mul(cols, far)  y = Slice(x, n, m, one, minus)",
    "range": "a = Squeeze(rows)  b = Squeeze(cols)  c = Squeeze(two)  y = Range(a, b, c)",
    "fill": "m = Max(rows, cols)  r = Mod(m, two)  t = Concat<axis = 0>(m, r)  y = ConstantOfShape(t)",
    "pad": "d = Sub(rows, two)  t = Concat<axis = 0>(one, d, rows, one)  y = Pad(x, t)",
    "as data": "f = Cast<to = 1>(cols)  r = Sqrt(f)  y = Div(x, r)",
    "as output": "y = Add(s, one)",
    "compare": "g = Greater(rows, two)  n = Not(g)  t = Where(n, rows, cols)  y = ConstantOfShape(t)",
}


@pytest.mark.parametrize("steps", SHAPE_ARITHMETIC.values(), ids=SHAPE_ARITHMETIC)
def test_shape_arithmetic_stays_symbolic(steps):
    numbers = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "far": [-9]}
    sizes = "s = Shape(x)  rows = Gather(s, zero)  cols = Slice(s, one, two)"
    model = parse(f"(float[n, m] x) => (y) {{ {sizes}  {steps} }}", **numbers)
    assert isinstance(ge.from_onnx(model), ge.Graph)
    assert_agrees(model, *({"x": normal(*shape)} for shape in [(1, 2), (3, 10), (7, 4), (2, 2)]))


def test_a_size_that_the_model_cannot_take_names_the_input_and_the_node():
    model = ge.compile(ge.from_onnx(parse("(float[n] x) => (y) { y = Reshape(x, t) }", t=[-1, 4])))
    with pytest.raises(ge.GeError, match=r"input 'x' of shape \(6,\), Reshape \(y\)"):
        model(normal(6))
    assert model(normal(8)).shape == (2, 4)


@pytest.mark.parametrize(
    "steps",
    [
        "y = Squeeze(x)",
        "s = Shape(x)  f = Cast<to = 1>(s)  r = Sqrt(f)  t = Cast<to = 7>(r)  y = ConstantOfShape(t)",
    ],
    ids=["rank", "floats"],
)
def test_what_symbols_cannot_decide_is_decided_for_each_shape(steps):
    model = parse(f"(float[n, m] x) => (y) {{ {steps} }}")
    assert_agrees(model, {"x": normal(1, 9)}, {"x": normal(4, 17)})


def test_an_input_of_unknown_rank():
    assert_agrees(
        parse("(float[] x) => (y) { y = Transpose(x) }"), {"x": normal(2, 3)}, {"x": normal(2, 3, 4)}
    )


def test_a_fed_value_decides_a_shape_and_the_family_travels_whole(tmp_path):
    model = parse(
        "(float[n, 4] x, int64[2] t) => (y) { h = MatMul(x, w)  u = Abs(t)  y = Reshape(h, u) }", w=WEIGHTS
    )
    x = normal(2, 4)
    assert_agrees(model, *({"x": x, "t": np.array(t)} for t in ([1, 6], [-3, 2], [1, 6])))
    family = ge.from_onnx(save_with_external_data(model, tmp_path))
    assert isinstance(family, GraphFamily)
    (tmp_path / "weights").unlink()
    ge.compile(family).save(tmp_path / "model.ge")
    for compiled in (ge.compile(pickle.loads(pickle.dumps(family))), ge.load_model(tmp_path / "model.ge")):
        np.testing.assert_allclose(compiled(x, [6, 1]), (x @ WEIGHTS).reshape(6, 1), atol=1e-6)
    for feeds, message in [
        ({"x": x}, "input 't' is missing"),
        ({"x": x, "t": [1, 2, 3]}, "input 't' has the wrong shape"),
        ({"x": x, "t": [5, 5]}, "cannot reshape"),
        ({"x": x, "t": [2, 3], "z": x}, "no input named 'z'"),
    ]:
        with pytest.raises(ge.GeError, match=message):
            compiled.run(feeds)


# Opsets and functions


@pytest.mark.parametrize(("opset", "share"), [(7, 1 / 12), (11, 1 / 12), (13, 1 / 4)])
def test_softmax_means_what_its_opset_meant(opset, share):
    model = ge.compile(ge.from_onnx(parse("(float[2, 3, 4] x) => (y) { y = Softmax(x) }", opset)))
    np.testing.assert_allclose(model(np.zeros((2, 3, 4), np.float32)), share, rtol=1e-6)


OLD_FORMS = [
    (7, "y = Clip<min = -0.5, max = 0.25>(x)"),
    (7, "y = Slice<starts = [1, -3], ends = [1000, -1], axes = [1, 3]>(x)"),
    (7, "y = Pad<pads = [0, 1, 0, 2, 0, 0, -1, 1], value = 1.5>(x)"),
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
    (7, "y = BatchNormalization<spatial = 1>(x, c, c, c, c)"),
    (9, 'y = Upsample<mode = "linear">(x, up)'),
    (9, "y = Dropout<ratio = 0.3>(x)"),
    (10, "y = Resize(x, down)"),
    (10, 'y = Resize<mode = "linear">(x, down)'),
    (11, "a, y = Split<axis = 2, split = [1, 3]>(x)"),
    (11, "u = Unsqueeze<axes = [-1, 0]>(x)  y = Squeeze<axes = [0]>(u)"),
    (11, "y = LogSoftmax<axis = 2>(x)"),
    (12, "y = ReduceSum<axes = [1, -1], keepdims = 0>(x)"),
    (17, "y = ReduceL2<axes = [0]>(x)"),
]


@pytest.mark.parametrize(("opset", "steps"), OLD_FORMS)
def test_older_forms_of_ops(opset, steps):
    weights = {
        "c": np.float32([1, 2, 3]),
        "up": np.float32([1, 1, 2, 3]),
        "down": np.float32([1, 1, 0.6, 0.7]),
    }
    assert_agrees(
        parse(f"(float[n, 3, 4, 10] x) => (y) {{ {steps} }}", opset, **weights), {"x": normal(2, 3, 4, 10)}
    )


def test_functions_are_inlined():
    model = parse(
        """(float[n] x) => (y) { h = my.Twice<slope = 0.5>(x)  y = Mish(h) }
        <domain: "my", opset_import: ["": 20, "my": 1]>
        Twice<slope>(a) => (c) { b = my.Once<slope: float = @slope>(a)  c = my.Once<slope = 0.25>(b) }
        <domain: "my", opset_import: ["": 20]>
        Once<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    )
    assert_agrees(model, {"x": normal(9)})


def test_an_op_that_onnx_defines_by_others_may_read_weights():
    model = parse("(float[n, 70] x) => (y) { h = Mish(w)  y = Add(x, h) }", w=normal(70))
    assert_agrees(model, {"x": normal(2, 70)})


def test_gelu_keeps_its_digits_in_the_negative_tail():
    x = np.linspace(-12, 4, 65, dtype=np.float32)
    exact = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    gelu = ge.compile(ge.from_onnx(parse("(float[n] x) => (y) { y = Gelu(x) }")))
    np.testing.assert_allclose(gelu(x), exact, rtol=3e-5)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_gives_the_next_product_no_denormals(approximate):
    model = parse(f'(float[n] x) => (y) {{ y = Gelu<approximate="{approximate}">(x) }}')
    y = ge.compile(ge.from_onnx(model))(np.append(np.linspace(-20, -8, 2000), np.nan).astype(np.float32))
    assert y[0] == 0 > y[-2]
    assert np.isnan(y[-1])
    assert np.abs(y[y < 0]).min() >= np.finfo(np.float32).smallest_normal


def test_weights_that_are_also_listed_as_inputs_are_weights():
    assert_is_linear(parse("(float[n, 4] x, float[4, 3] w) => (y) { y = MatMul(x, w) }", w=WEIGHTS))


# Refusals


def test_one_error_lists_every_missing_op():
    model = parse(
        """(float[n] x, bool p) => (a, y) {
            a = ImageDecoder(x)  b = Mish(x)  c = my.Op(b)  d = ImageDecoder(c)
            y = If(p) <then_branch = t () => (u) { u = StringConcat(d, d) }, else_branch = e () => (v) { v = Neg(x) }>
        }"""
    )
    model.graph.node[0].name = "first"
    with pytest.raises(UnsupportedError) as caught:
        ge.from_onnx(model)
    assert str(caught.value).endswith(
        "ImageDecoder (node 'first' and 1 more), StringConcat (node 'u'), my.Op (node 'c')"
    )


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("(float[2] x) => (y) { y = Add(x, x) }", 6, "Add as of opset 6"),
        ("(float[2] x) => (y) { y = Neg(x) }", 999, "opset 999"),
        ("(string[2] x) => (y) { y = Identity(x) }", 20, "input 'x': the element type STRING"),
        ("(float[2] x) => (y) { y = Neg(z) }", 20, r"Neg \(y\) reads 'z'"),
        ("(float[2] x) => (y) { y = Neg(x)  y = Abs(x) }", 20, "gives 'y', which already has a value"),
        ('(float[2] x) => (y) { y = Sum(x, "", x) }', 20, "one of its inputs is left out"),
        ("(float[2] x) => (y) { y = Softmax<axis = int64 {0}>(x) }", 20, r"Softmax \(y\).*type"),
        ("(float[2] x, int64[1000000000] i) => (y) { y = GatherND(x, i) }", 20, "cannot index shape"),
        ("(float[1, 1, 2] x) => (y) { y = ConvTranspose<strides = [0]>(x, x) }", 20, "must be positive"),
        ("(float[2] x) => (y) { y = ReduceSum<keepdims = 2>(x) }", 20, "keepdims must be 0 or 1, not 2"),
        ("(float[2] x) => (z) { y = Neg(x) }", 20, "no node gives the output 'z'"),
        ("(float[2] x) => (y) { y = Neg(x, x) }", 20, r"Neg \(y\).*input size 2"),
        ("(float[2] x) => (y) { y = Neg<speed = 1>(x) }", 20, r"Neg \(y\).*speed"),
        ("(float[2] x, float[3] z) => (y) { y = Add(x, z) }", 20, r"Add \(y\).*do not broadcast"),
        ("(float[2] x, int32[2] z) => (y) { y = Add(x, z) }", 20, r"Add \(y\).*float32 and int32"),
        ("(float[2] x) => (y) { y = Softmax<axis = 3>(x) }", 20, r"Softmax \(y\): axis 3"),
        (
            "(float[2] x) => (y) { y = MaxPool<kernel_shape = [2]>(x) }",
            20,
            r"MaxPool \(y\).*do not fit together",
        ),
        ("(float[1, 1, 2] x) => (y) { y = MaxPool<kernel_shape = [4]>(x) }", 20, "spans 4 does not fit in 2"),
        (
            "(float[2] x) => (y) { i = Constant<value_int = 2>()  y = Gather(x, i) }",
            20,
            "index 2 is out of bounds",
        ),
    ],
)
def test_a_bad_model_gets_an_error_that_says_where(body, opset, message):
    with pytest.raises(ge.GeError, match=message):
        ge.from_onnx(parse(body, opset))


def test_a_weight_with_too_few_bytes():
    model = linear()
    model.graph.initializer[0].raw_data = numpy_helper.from_array(normal(5)).raw_data
    with pytest.raises(ge.GeError, match="cannot read tensor 'w'"):
        ge.from_onnx(model)


def test_an_index_out_of_range_raises_at_run_time():
    model = ge.compile(ge.from_onnx(parse("(float[2, 3] x, int64[n, 2] i) => (y) { y = GatherND(x, i) }")))
    with pytest.raises(IndexError, match=r"GatherND \(y\): index 3"):
        model(normal(2, 3), np.array([[0, 3]]))
