import numpy as np
from onnx import TensorProto, helper, numpy_helper


def node(op_type, inputs, output, *, scope="", **attributes):
    made = helper.make_node(op_type, inputs.split(), [output], name=f"node_{output}", **attributes)
    if scope:
        made.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", scope, output]))
    return made


def model(nodes, inputs, weights=None):
    """A float32 model whose output is its last node's. An input called "shape" is int64."""
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(
                name, TensorProto.INT64 if name == "shape" else TensorProto.FLOAT, shape
            )
            for name, shape in inputs.items()
        ],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def two_blocks():
    """Two layers with module paths. The second squares values of about 1,000, which float16 cannot hold."""
    nodes = [
        node("Gemm", "x w1 b", "h", scope="net.0.linear"),
        node("Tanh", "h", "t", scope="net.0.act"),
        node("MatMul", "t w2", "u", scope="net.1.linear"),
        node("Mul", "u u", "square", scope="net.1.norm"),
        node("Transpose", "square", "turned", scope="net.1.norm"),
        node("Sqrt", "turned", "y", scope="net.1.norm"),
    ]
    weights = {"w1": normal(8, 8), "b": normal(8), "w2": normal(8, 8, seed=1) * 400}
    return model(nodes, {"x": ["batch", 8]}, weights)
