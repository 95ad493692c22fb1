"""The ONNX models that several of these tests use."""

from tests.onnx.onnx_support import parse
from tests.plans import normal

# Its feeds decide a shape, so it has no one graph.
RESHAPE = parse("(float[6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")


def two_blocks():
    """Two layers with module paths. The second squares values of about 1,000, which float16 cannot hold."""
    steps = """(float[batch, 8] x) => (y) {
        h = Gemm(x, w1, b)  t = Tanh(h)
        u = MatMul(t, w2)  square = Mul(u, u)  turned = Transpose(square)  y = Sqrt(turned)
    }"""
    model = parse(steps, w1=normal(8, 8), b=normal(8), w2=normal(8, 8).T * 400)
    scopes = ["net.0.linear", "net.0.act", "net.1.linear", *["net.1.norm"] * 3]
    for node, scope in zip(model.graph.node, scopes, strict=True):
        node.name = f"node_{node.output[0]}"
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", scope, node.output[0]]))
    return model
