import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import geruntime as ge
from geruntime.onnx.skeleton import read_skeleton
from tests.plans import normal

WEIGHTS = normal(200, 300)


@pytest.fixture
def path(tmp_path):
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    nodes = [helper.make_node("Add", ["x", "w"], ["h"]), helper.make_node("Mul", ["h", "small"], ["y"])]
    stored = [numpy_helper.from_array(WEIGHTS, "w"), numpy_helper.from_array(np.float32(2), "small")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ports, stored)), tmp_path / "modèle 1.onnx")
    return tmp_path / "modèle 1.onnx"


def test_large_weights_are_read_straight_from_the_file_and_only_once(path):
    assert read_skeleton(path).ByteSize() < 1000
    model = ge.compile(ge.from_onnx(path))
    path.write_bytes(b"")
    np.testing.assert_array_equal(model(WEIGHTS), WEIGHTS * 4)


def test_weights_that_say_outright_that_they_are_inside(path):
    """As those of any model do that was loaded with external data, and saved whole."""
    model = onnx.load(path)
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    onnx.save(model, path)
    np.testing.assert_array_equal(ge.compile(ge.from_onnx(path))(WEIGHTS), WEIGHTS * 4)


@pytest.mark.parametrize("kept", [1, 3, 50, 100_000, -20])
def test_a_file_that_is_cut_short_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ge.GeError, match="cut short"):
        ge.from_onnx(path)
