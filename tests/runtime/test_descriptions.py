import numpy as np
import pytest

import geruntime as ge
from tests.onnx.onnx_support import parse
from tests.plans import normal


def described(tensors):
    assert all(isinstance(x, ge.GeTensor) and not x.has_data for x in tensors.values())
    return [(name, str(x.dtype), x.shape) for name, x in tensors.items()]


def steps(x, scale):
    change = (x[1:] - x[:-1]) * scale
    peak = change.argmax()
    return change, peak


def test_a_graph_describes_its_inputs_and_outputs():
    model = ge.compile(ge.trace(steps, normal(5, 3), np.float32(2), dynamic={"x": {0: "n"}}))
    assert described(model.inputs) == [("x", "float32", (-1, 3)), ("scale", "float32", ())]
    assert described(model.outputs) == [("change", "float32", (-1, 3)), ("peak", "int64", ())]
    assert model.inputs["x"].attributes["dims"] == ("n", 3)
    planned = model.plan({"x": normal(7, 3), "scale": 2.0}).task_def
    assert [(type(x), x.shape) for x in planned.bound[2:]] == [(ge.RtTensor, (6, 3)), (ge.RtTensor, ())]


def test_an_axis_that_varies_has_no_size():
    varying = ge.GeTensor((-1, -1), "int8")
    for use in (lambda: varying.nbytes, varying.to_rt, varying.to_tensor):
        with pytest.raises(ge.GeError, match="varies"):
            use()
    with pytest.raises(ge.GeError, match="negative"):
        ge.RtTensor((-1,), "int8")


def test_a_jit_function_describes_its_latest_call():
    model = ge.jit(lambda x: x + 1)
    assert model.inputs == model.outputs == {}
    for x in (normal(2), np.arange(3)):
        model(x)
        assert described(model.inputs) == [("x", x.dtype.name, x.shape)]
        assert [entry[1:] for entry in described(model.outputs)] == [(x.dtype.name, x.shape)]


def test_an_onnx_family_gives_what_its_file_declares():
    body = "(float[] x, int64[2] shape) => (float[rows, 2] y, z) { y = Reshape(x, shape) z = IsNaN(x) }"
    model = ge.compile(ge.from_onnx(parse(body)))
    assert described(model.inputs) == [("x", "float32", (-1,)), ("shape", "int64", (2,))]
    assert described(model.outputs) == [("y", "float32", (-1, 2)), ("z", "bool", (-1,))]
    assert (model.inputs["x"].attributes["dims"], model.outputs["z"].attributes["dims"]) == (None, None)


def test_an_input_called_out_is_an_input():
    x, given = normal(4), normal(4) + 1
    before = given.copy()
    model = ge.compile(ge.trace(lambda x, out: x - out, x, given))
    np.testing.assert_array_equal(model(x, out=given), x - before)
    np.testing.assert_array_equal(given, before)
