"""Small ONNX models written as text, and their results from ONNX Runtime."""

import numpy as np
import onnx
from onnx import numpy_helper

import geruntime as ge


def parse(body, opset=20, **weights):
    """Return the model whose graph is `body`, as in "(float[n] x) => (y) { y = Relu(x) }"."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> model {body}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def onnx_runtime(model):
    import onnxruntime  # here, so that `parse` works on a Python that is too new for it

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_agrees(model, *calls, tolerance=1e-5, **options):
    """Check each set of feeds against ONNX Runtime, and return the last one's plan."""
    compiled, session = ge.compile(ge.from_onnx(model), **options), onnx_runtime(model)
    for feeds in calls:
        for got, wanted in zip(compiled.run(feeds).values(), session.run(None, feeds), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            if wanted.dtype.kind == "f":
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * float(scale))
            else:
                np.testing.assert_array_equal(got, wanted)
        plan = compiled.plan(feeds)
        assert not plan.reference_nodes
    return plan
