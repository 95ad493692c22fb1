"""Reads views back, and makes the models that the tests of views share."""

import base64
import io
from xml.etree import ElementTree

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

HOSTILE = "<img src=x onerror=alert(1)>\"'&$x$</style></svg>\x1b[2J\u202e"
ELEMENTS = {
    "b", "button", "circle", "details", "div", "em", "g", "i", "image", "path", "pre", "rect", "span", "style",
    "summary", "svg", "table", "tbody", "td", "text", "th", "thead", "title", "tr", "tspan",
}  # fmt: skip


def parse(html):
    """Return the tree of a view, having checked that it is well formed, runs nothing and loads nothing."""
    root = ElementTree.fromstring(f"<div>{html}</div>")
    for element in root.iter():
        assert element.tag in ELEMENTS
        assert not any(name.startswith("on") or name == "src" for name in element.attrib)
        assert element.get("href", "data:image/png;").startswith("data:image/png;")
        if element.tag == "style":
            assert "url(" not in element.text
            element.text = ""
    return root


def words(html):
    return " ".join(parse(html).itertext())


def picks(html):
    return {element.get("data-pick"): element for element in parse(html).iterfind(".//*[@data-pick]")}


def images(html):
    encoded = (element.get("href").partition(",")[2] for element in parse(html).iter("image"))
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGBA")) for data in encoded]


def attention(x, w):
    h = np.tanh(x @ w)
    scores = h @ w
    e = np.exp(scores - scores.max(axis=-1, keepdims=True))
    p = e / e.sum(axis=-1, keepdims=True)
    return p @ w + h**2


def attention_feeds():
    rng = np.random.default_rng(0)
    return {
        "x": rng.standard_normal((24, 32), np.float32),
        "w": rng.standard_normal((32, 32), np.float32) / 6,
    }


def layered_onnx(layers, name="net"):
    """Return tanh(x @ w) many times over. Every name in it begins with `name`, and each layer is a scope."""
    nodes, value = [], f"{name}_x"
    for layer in range(layers):
        scope = f"/{name}/layer.{layer}"
        product, result = f"{scope}/product", f"{name}_y" if layer == layers - 1 else f"{scope}/result"
        nodes.append(
            helper.make_node("MatMul", [value, f"{name}_w"], [product], name=f"{scope}/dense/MatMul")
        )
        nodes.append(helper.make_node("Tanh", [product], [value := result], name=f"{scope}/activation/Tanh"))
    weights = numpy_helper.from_array(
        np.random.default_rng(0).standard_normal((8, 8), np.float32), f"{name}_w"
    )
    x, y = (
        helper.make_tensor_value_info(f"{name}_{end}", TensorProto.FLOAT, [f"{name}_rows", 8]) for end in "xy"
    )
    graph = helper.make_graph(nodes, "layers", [x], [y], [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
