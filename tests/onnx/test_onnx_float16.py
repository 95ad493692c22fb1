"""float16 models, whose values are float32 between nodes, and random models in both widths."""

import random

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import geruntime as ge
from tests.onnx.onnx_support import assert_agrees, parse
from tests.plans import normal

X = np.float16([300, 1])
NORM = "(float16[n] x) => (y) { s = Mul(x, x)  m = ReduceMean(s)  r = Sqrt(m)  y = Div(x, r) }"


def test_a_norm_whose_squares_are_beyond_float16():
    assert_agrees(parse(NORM), {"x": X})
    assert ge.compile(ge.from_onnx(parse(NORM))).run({"x": X}, fetch="s")["s"].tolist() == [90000, 1]


def test_narrow_hardware_can_still_be_seen():
    graph = ge.from_onnx(parse(NORM))
    assert ge.compile(graph, precision="float16")(X).tolist() == [0, 0]
    report = ge.compare(graph, {"x": X})
    assert (report.first_bad, report.nodes["s"].overflows, report.kept_error < 1e-2) == ("s", 1, True)


@pytest.mark.parametrize(
    "body",
    [
        "(s, y) { s = Mul(x, x)  y = Sqrt(s) }",
        "(y) { s = Mul(x, x)  y = Cast<to = 1>(s) }",
        "(y) { s = Mul(x, x)  c = Cast<to = 10>(s)  y = Sqrt(c) }",
        "(y) { s = Mul(x, x)  t = Transpose(s)  y = Sqrt(t) }",
    ],
)
def test_only_an_output_is_rounded(body):
    assert_agrees(parse(f"(float16[2] x) => {body}"), {"x": X})


def test_a_cast_from_float32_rounds():
    model = parse("(float[2] x) => (y) { c = Cast<to = 10>(x)  y = Cast<to = 1>(c) }")
    assert ge.compile(ge.from_onnx(model))(np.float32([9e4, 2049])).tolist() == [np.inf, 2048]


def test_a_language_models_block_through_onnx_runtimes_converter():
    steps = """e = Gather(table, ids)  h = Add(e, x)  s = Pow(h, two)  m = ReduceMean<axes = [-1]>(s)
        v = Add(m, epsilon)  r = Sqrt(v)  n = Div(h, r)  y = MatMul(n, w)"""
    weights = {
        "table": normal(9, 16) * 900,
        "w": normal(16, 9),
        "two": np.float32(2),
        "epsilon": np.float32(1e-5),
    }
    model = parse(f"(int64[t] ids, float[t, 16] x) => (float[t, 9] y) {{ {steps} }}", 17, **weights)
    for number, node in enumerate(model.graph.node):
        node.name = f"node_{number}"
    model = convert_float_to_float16(model, keep_io_types=True)
    plan = assert_agrees(model, {"ids": np.array([3, 0, 8]), "x": normal(3, 16)}, tolerance=2e-3)
    assert [node.dtype for node in plan.graph.nodes if node.shape == (9, 16)] == ["float16"]


# Each keeps a square matrix square, and its values of a moderate size.
STEPS = [
    "Add",
    "Sub",
    "Mul",
    "Max",
    "MatMul",
    "Tanh",
    "Relu",
    "Sigmoid",
    "Softmax",
    "Transpose",
    "Neg",
    "norm",
]


def random_model(choices, dtype):
    """Return a model with shuffled nodes, repeated outputs and optional inputs, and feeds for it."""
    rng = np.random.default_rng(choices.getrandbits(32))
    names, nodes = ["v", "w", "x"], []

    def add(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def matrix():
        return rng.uniform(-1, 1, (4, 4)).astype(dtype)

    for op in choices.choices(STEPS, k=choices.randint(3, 8)):
        if op == "norm":  # by way of squares that float16 cannot hold
            large = add("Mul", add("Add", add("Abs", names[-1]), "one"), "thousand")
            names.append(
                add("Div", large, add("Sqrt", add("ReduceMean", add("Mul", large, large), axes=[1])))
            )
        else:
            names.append(add(op, names[-1], *choices.choices(names, k=op in STEPS[:5])))
    choices.shuffle(nodes)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    stored = {"v": matrix(), "w": matrix(), "one": dtype(1), "thousand": dtype(1000)}
    read = [name for name in "vw" if any(name in node.input for node in nodes)]
    outputs = [names[-1], *choices.choices(names[3:], k=2), names[-1]]
    graph = helper.make_graph(
        nodes,
        "random",
        [helper.make_tensor_value_info(name, kind, (4, 4)) for name in ["x", *read]],
        [helper.make_tensor_value_info(name, kind, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in stored.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model, {"x": matrix(), "w": matrix()} if "w" in read else {"x": matrix()}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
@pytest.mark.parametrize("seed", range(10))
def test_random_models(seed, dtype, tolerance):
    model, feeds = random_model(random.Random(seed), dtype)
    assert_agrees(model, feeds, {"x": feeds["x"]}, tolerance=tolerance)
