"""Compares each quantised node of a model with ONNX Runtime's, on the inputs that it has there."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import geruntime as ge

QUANTIZED = ("Quantize", "Dequantize", "Integer", "QLinear", "QGemm", "NBits")
# These sum floats, in an order of their own. As a share of the largest element.
TOLERANCES = {"MatMulNBits": 1e-5}


def plain_session(model):
    """Return a session that runs the nodes as they are written, and whose integer products do not saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options)


def check_quantized_nodes(model, feeds):
    """Raise unless each gives what it gives in ONNX Runtime. Return how many there are."""
    graph = model.graph
    nodes = [node for node in graph.node if any(word in node.op_type for word in QUANTIZED)]
    stored = {tensor.name for tensor in graph.initializer}
    seen = sorted(
        {name for node in nodes for name in (*node.input, *node.output) if name} - stored - feeds.keys()
    )
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, seen))
    values = feeds | dict(zip(seen, plain_session(model.SerializeToString()).run(None, feeds), strict=True))

    # One graph holds them all, each cut off from the others.
    inputs = {name: values[name] for node in nodes for name in node.input if name in values}
    wanted = {f"{name}'": (node, values[name]) for node in nodes for name in node.output}
    for node in nodes:
        node.output[:] = [f"{name}'" for name in node.output]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in wanted]
    apart = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    apart.graph.CopyFrom(helper.make_graph(nodes, "apart", declared, outputs, graph.initializer))
    wrong = []
    for name, ours in ge.compile(ge.from_onnx(apart)).run(inputs).items():
        node, theirs = wanted[name]
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        error = np.abs(np.float64(ours) - theirs).max()
        if not error <= TOLERANCES.get(node.op_type, 0) * np.abs(np.float64(theirs)).max():
            wrong.append(
                f"{node.op_type} {name} is off by {error:.2g} in {np.count_nonzero(ours != theirs)} places"
            )
    assert not wrong, f"{len(wrong)} of {len(nodes)} nodes differ: {'; '.join(wrong[:5])}"
    return len(nodes)
