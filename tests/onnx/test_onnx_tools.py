"""Small models through ONNX Runtime's own quantisers: the patterns of the files in `make check-models`."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import geruntime as ge
from tests.onnx.many_nodes import Fed, Net, normal, same_draws  # noqa: F401
from tests.onnx.onnx_support import onnx_runtime, parse
from tests.onnx.test_onnx_fused import COS, SIN


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


def residual_net():
    return parse(
        """(float[n, 3, 12, 12] x) => (float[n, 10] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, first, shift)  b = Relu(a)
            c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
            d = Conv(c, second)  e = Add(d, c)  f = Relu(e)  g = GlobalAveragePool(f)  h = Flatten(g)
            y = Gemm<transB = 1>(h, last, bias) }""",
        first=normal(16, 3, 3, 3), shift=normal(16), second=normal(16, 16, 1, 1) / 4, last=normal(10, 16),
        bias=normal(10),
    )  # fmt: skip


def run_saved(path, feeds):
    """Return the results of the file, by way of a saved model."""
    ge.compile(ge.from_onnx(path)).save(path.with_suffix(".ge"))
    model = ge.load_model(path.with_suffix(".ge"))
    assert not model.plan(feeds).reference_nodes
    return list(model.run(feeds).values())


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantized_net(form, tmp_path):
    path, feeds = tmp_path / "net.onnx", {"x": normal(4, 3, 12, 12)}
    quantization.quantize_static(
        residual_net(), path, Calibration(feeds), quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8, per_channel=True, reduce_range=True,
    )  # fmt: skip
    model = onnx.load(path)
    (ours,), (theirs,) = run_saved(path, feeds), onnx_runtime(model).run(None, feeds)
    # ONNX Runtime sums the QDQ form in floats, so a rounding may go the other way.
    step = next(onnx.numpy_helper.to_array(x) for x in model.graph.initializer if x.name == "y_scale")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1.01 * step * (form == "QDQ"))
    assert np.mean(ours == theirs) > 0.9


def test_a_dynamically_quantized_net(tmp_path):
    path, feeds = tmp_path / "net.onnx", {"ids": np.array([[3, 0, 7], [1, 1, 8]])}
    model = parse(
        """(int64[n, t] ids) => (float[n, t, 20] y) {
            x = Gather(table, ids)  h = MatMul(x, up)  g = Add(h, bias)  r = Relu(g)  y = MatMul(r, down) }""",
        table=normal(9, 20), up=normal(20, 33), bias=normal(33), down=normal(33, 20),
    )  # fmt: skip
    quantization.quantize_dynamic(model, path, per_channel=True, reduce_range=True)
    np.testing.assert_array_equal(run_saved(path, feeds), onnx_runtime(onnx.load(path)).run(None, feeds))


def test_one_graph_decodes_a_prompt_and_the_tokens_after_it():
    """The lengths come from the mask, as in the files of onnxruntime-genai's builder."""
    net, empty = Net(), Fed(np.zeros((1, 2, 0, 16), np.float32), ("batch", 2, "past"))
    mask = net.inner("Identity", Fed(np.ones((1, 4), np.int32), ("batch", "total")))
    ends = net.inner("Sub", net.inner("ReduceSum", mask, [1], keepdims=0), np.int32(1))
    total = net.inner("Cast", net.inner("Gather", net.inner("Shape", mask), 1), to=onnx.TensorProto.INT32)
    net.add(
        "ms.GroupQueryAttention", Fed(normal(1, 4, 128), ("batch", "tokens")), None, None, empty, empty, ends, total,
        COS, SIN, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=(0, 1, 2),
    )  # fmt: skip
    graph, session, feeds = ge.from_onnx(net.model), onnx_runtime(net.model), net.feeds
    assert isinstance(graph, ge.Graph)
    model, length = ge.compile(graph), 4
    for count in (1, 3, 1, 1):
        ours = list(model.run(feeds).values())
        for got, wanted in zip(ours, session.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5, strict=True)
        length += count
        feeds = dict(
            zip(feeds, [np.ones((1, length), np.int32), normal(1, count, 128), *ours[1:]], strict=True)
        )
