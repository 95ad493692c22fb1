"""If, Loop and Scan, and the sequences that they carry, against ONNX Runtime."""

import os
import signal
import threading

import numpy as np
import onnx
import pytest

import geruntime as ge
from geruntime.core.errors import UnsupportedError
from geruntime.graph.ir import Graph
from geruntime.graph.limits import LimitError
from tests.onnx.onnx_support import assert_agrees, onnx_runtime, parse

rng = np.random.default_rng(0)
NUMBERS = {"zero": 0, "one": 1, "first": [0], "second": [1], "yes": True, "half": np.float32(0.5)}


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def model_of(text, opset=20, **weights):
    return parse(text, opset, **{name: x for name, x in NUMBERS.items() if name in text}, **weights)


def holders(model):
    """Return the loops and branches of a model that is one graph for all its feeds."""
    graph = ge.from_onnx(model)
    assert isinstance(graph, Graph)
    return [node.op.name for node in graph.walk() if node.bodies]


def branch(
    then, otherwise, condition="total = ReduceSum<keepdims = 0>(x)  p = Greater(total, half)", **weights
):
    return model_of(
        f"""(float[n, m] x) => (y) {{
            {condition}
            y = If(p) <then_branch = t () => (u) {{ {then} }}, else_branch = e () => (v) {{ {otherwise} }}>
        }}""",
        **weights,
    )


EITHER_WAY = [{"x": np.abs(floats(3, 4))}, {"x": -np.abs(floats(2, 4))}]


def test_a_branch_on_values_reads_what_is_around_it():
    model = branch("u = Mul(x, total)", "h = MatMul(x, w)  v = Sub(h, x)", w=floats(4, 4))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4
    assert holders(model) == ["if"]
    assert_agrees(model, *EITHER_WAY)


def test_branches_of_different_sizes_are_still_one_graph():
    model = branch("u = Concat<axis = 0>(x, x)", "v = Transpose(x)")
    assert set(holders(model)) == {"if"}
    assert_agrees(model, *EITHER_WAY)


def test_branches_of_different_rank():
    assert_agrees(branch("u = Identity(total)", "v = Neg(x)"), *EITHER_WAY)


def test_a_branch_that_does_not_fit_is_an_error_only_when_it_is_taken():
    model = branch("u = MatMul(x, x)", "v = Neg(x)")
    assert_agrees(model, EITHER_WAY[1])
    with pytest.raises(ge.GeError, match="inner dimensions"):
        ge.compile(ge.from_onnx(model)).run(EITHER_WAY[0])


def test_the_squeeze_that_pytorch_exports_needs_no_graph_for_each_length():
    is_single = "s = Shape<end = 1>(x)  p = Equal(s, second)"
    model = branch("u = Squeeze(x, first)", "v = Identity(x)", is_single)
    assert holders(model) == []
    assert_agrees(model, {"x": floats(3, 4)}, {"x": floats(1, 4)}, {"x": floats(1, 1)})
    family = ge.onnx.family_of(ge.from_onnx(model))
    assert family.specialize({"x": floats(1, 4)}) is family.specialize({"x": floats(1, 9)})


def test_a_flag_chooses_the_graph_and_the_weights_of_a_branch_are_read_from_their_file(tmp_path):
    model = model_of(
        """(float[n, 9] x, bool[1] p) => (y) {
            y = If(p) <then_branch = t () => (u) { u = MatMul(x, w) }, else_branch = e () => (v) { v = Add(x, w) }>
        }"""
    )
    for entry, weight in zip(model.graph.node[0].attribute, (floats(9, 11), floats(9)), strict=True):
        entry.g.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    session = onnx_runtime(model)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    ge.compile(ge.from_onnx(tmp_path / "m.onnx")).save(tmp_path / "m.ge")
    loaded = ge.load_model(tmp_path / "m.ge")
    for flag in (True, False):
        feeds = {"x": floats(2, 9), "p": np.array([flag])}
        np.testing.assert_allclose(loaded.run(feeds)["y"], session.run(None, feeds)[0], atol=1e-5)


def test_a_while_loop_stacks_as_many_results_as_it_takes_trips(tmp_path):
    model = model_of(
        """(float[n] x) => (y, all) {
            top = ReduceMax<keepdims = 0>(x)
            go = Greater(top, half)
            y, all = Loop("", go, x) <body = b (int64 i, bool c, float[n] h) => (more, g, float[n] seen) {
                g = Mul(h, half)  now = ReduceMax<keepdims = 0>(g)  more = Greater(now, half)  seen = Add(h, x)
            }>
        }"""
    )
    assert set(holders(model)) == {"loop"}
    assert_agrees(model, {"x": np.float32([1, 100, 3])}, {"x": np.float32([1e30, 2])})
    ge.compile(ge.from_onnx(model)).save(tmp_path / "m.ge")
    loaded = ge.load_model(tmp_path / "m.ge")
    assert [loaded.run({"x": np.float32([top, 0])})["all"].shape for top in (0.1, 4)] == [(0, 2), (3, 2)]


def test_nested_loops_whose_counts_are_fed_or_are_sizes():
    model = model_of(
        """(float[n, 3] x, int64 count) => (y, rows) {
            s = Shape(x)  length = Gather(s, zero)  start = ReduceSum<keepdims = 0>(x, first)
            y, rows = Loop(count, "", start) <body = b (int64 i, bool c, float[3] h) => (bool d, g, float[3] seen) {
                d = Identity(c)  seen = Neg(h)
                g = Loop(length, yes, h) <body = inner (int64 j, bool e, float[3] k) => (bool f, next) {
                    f = Identity(e)  at = Unsqueeze(j, first)  end = Add(at, second)  row = Slice(x, at, end)
                    flat = Squeeze(row, first)  scale = Cast<to = 1>(i)  term = Mul(flat, scale)  next = Add(k, term)
                }>
            }>
        }"""
    )
    assert set(holders(model)) == {"loop"}
    counts = [(4, 3), (1, 1), (2, 0), (2, -5), (0, 2)]
    assert_agrees(model, *({"x": floats(n, 3), "count": np.array(count)} for n, count in counts))


def test_a_loop_that_stops_before_its_limit():
    model = model_of(
        """(float[2] x) => (all) {
            y, all = Loop(most, yes, x) <body = b (int64 i, bool c, float[2] h) => (more, g, seen) {
                g = Mul(h, half)  now = ReduceMax<keepdims = 0>(g)  more = Greater(now, half)  seen = Identity(i)
            }>
        }""",
        most=5,
    )
    assert holders(model) == ["loop"]
    assert_agrees(model, {"x": np.float32([3, 1])}, {"x": np.float32([1e9, 1])})


GROWING = """(float[n] x, int64 count) => (y) {
    y = Loop(count, yes, x) <body = b (int64 i, bool c, float[] h) => (bool d, g) {
        d = Identity(c)  total = ReduceSum(h)  g = Concat<axis = 0>(h, total)
    }>
}"""


def test_a_value_that_grows_on_each_trip():
    assert_agrees(model_of(GROWING), *({"x": floats(2), "count": np.array(count)} for count in (0, 3)))


def test_a_loop_too_long_to_unroll_is_refused(monkeypatch):
    monkeypatch.setattr("geruntime.onnx.trips.MAX_UNROLLED", 20)
    with pytest.raises(LimitError, match="at most 20 trips"):
        ge.compile(ge.from_onnx(model_of(GROWING))).run({"x": floats(2), "count": np.array(2**62)})


def test_a_list_that_a_loop_appends_to_is_not_unrolled():
    model = model_of(
        """(float[2, n, 3] x) => (stacked, joined, last) {
            parts = SplitToSequence<axis = 1, keepdims = 0>(x)  count = SequenceLength(parts)
            head = ReduceMax<keepdims = 0>(x, second)  start = SequenceConstruct(head)
            all = Loop(count, yes, start) <body = b (int64 i, bool c, seq(float) list) => (bool d, seq(float) more) {
                d = Identity(c)  part = SequenceAt(parts, i)  h = Relu(part)
                longer = SequenceInsert(list, h)  more = SequenceInsert(longer, part)
            }>
            stacked = ConcatFromSequence<axis = -2, new_axis = 1>(all)
            joined = ConcatFromSequence<axis = 1>(all)
            minus = Neg(one)  last = SequenceAt(all, minus)
        }"""
    )
    assert holders(model) == ["loop"]
    assert_agrees(model, {"x": floats(2, 5, 3)}, {"x": floats(2, 1, 3)})


def test_sequences_of_unequal_tensors_and_optionals():
    model = model_of(
        """(float[7, n] x) => (y, count, has, lacks) {
            parts = SplitToSequence(x, three)  fewer = SequenceErase(parts, one)  more = SequenceInsert(fewer, x, zero)
            negated = SequenceMap(more, half) <body = b (float[] z, float by) => (float[] out) { out = Sub(by, z) }>
            boxed = Optional(negated)  has = OptionalHasElement(boxed)  back = OptionalGetElement(boxed)
            lacks = OptionalHasElement()  count = SequenceLength(back)  y = ConcatFromSequence<axis = 0>(back)
        }""",
        three=3,
    )
    assert_agrees(model, {"x": floats(7, 2)})


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_scan_along_any_axis_in_either_direction(kind):
    model = model_of(
        f"""({kind}[2] start, {kind}[2, n] x, {kind}[n, 2] z) => (last, ahead, behind) {{
            last, ahead, behind = Scan(start, x, z) <
                num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [1, 0], scan_output_directions = [0, 1],
                body = b ({kind}[2] h, {kind}[2] u, {kind}[2] v) => ({kind}[2] g, {kind}[2] p, {kind}[2] q) {{
                    p = Mul(u, v)  g = Add(h, p)  q = Max(g, start)
                }}>
        }}"""
    )
    dtype = np.float16 if kind == "float16" else np.float32
    shapes = {"start": [2], "x": [2, 5], "z": [5, 2]}
    assert holders(model) == ["loop"]
    assert_agrees(model, {name: rng.integers(-9, 9, shape).astype(dtype) for name, shape in shapes.items()})
    start = np.ones(2, dtype)
    last, ahead, behind = ge.compile(ge.from_onnx(model))(
        start, np.ones((2, 0), dtype), np.ones((0, 2), dtype)
    )
    assert (np.asarray(last).tolist(), ahead.shape, behind.shape) == ([1, 1], (2, 0), (0, 2))


def test_ctrl_c_stops_a_loop_that_never_ends():
    endless = model_of(
        """(float[2] x) => (y) {
            y = Loop("", yes, x) <body = b (int64 i, bool c, float[2] h) => (more, g) {
                g = Sin(h)  top = ReduceMin<keepdims = 0>(g)  more = Greater(top, floor)
            }>
        }""",
        floor=np.float32(0),
    )
    model = ge.compile(ge.from_onnx(endless))
    ends = np.float32([-1, 1])
    model(ends)
    (timer := threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        model(np.float32([1, 1]))
    timer.join()
    np.testing.assert_allclose(model(ends), np.sin(ends), rtol=1e-6)


@pytest.mark.parametrize(
    ("steps", "error", "message"),
    [
        ("y = SequenceConstruct(x)", UnsupportedError, "output 'y' is not a tensor"),
        ("s = SequenceConstruct(x)  y = Neg(s)", TypeError, "takes only tensors"),
        ("s = SequenceConstruct(x)  y = SequenceAt(s, one)", IndexError, "position 1 is out of bounds"),
        (
            "y = Loop(one, yes, x) <body = b (i, c) => (d, g) { d = Not(c)  g = Neg(x) }>",
            ValueError,
            "takes 2 inputs",
        ),
        (
            "y = Loop(one, yes, x) <body = b (i, c, h) => (d, g) { d = Not(c)  g = Neg(k) }>",
            ValueError,
            "reads 'k'",
        ),
        ("y = Loop(one, yes, x) <body = b (i, c, h) => (g, g) { g = Neg(h) }>", TypeError, "tensor of bool"),
        ("y = Loop(one, yes, x) <body = b (i, c, h) => (c, g) { g = Shape(h) }>", TypeError, "becomes int64"),
    ],
)
def test_unsound_graphs_are_refused(steps, error, message):
    with pytest.raises(error, match=message) as caught:
        ge.from_onnx(model_of(f"(float[n] x) => (y) {{ {steps} }}"))
    assert isinstance(caught.value, ge.GeError)
