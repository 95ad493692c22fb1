"""An LSTM with 8-bit weights, whose inputs and hidden states are quantised as it runs."""

from collections.abc import Sequence

from geruntime.graph.ir import Node
from geruntime.onnx.ops.integer_products import dynamic_matmul
from geruntime.onnx.ops.quantization import checked_scale
from geruntime.onnx.ops.recurrent import Layer, Product, lstm
from geruntime.onnx.rules import OnnxBuilder, lowers


def _product(layer: Layer, name: str, weights: Node, scales: Node, zeros: Node) -> Product:
    """Unlike LSTM's, these weights have a column for each unit."""
    columns, scales = 4 * layer.hidden_size, checked_scale(layer.b, scales)

    def multiply(direction: int, x: Node) -> Node:
        scale, zero = (
            layer.own(f"{name}_{role}", given, direction, *[columns] * (given.rank > 1))
            for role, given in (("scale", scales), ("zero_point", zeros))
        )
        return dynamic_matmul(
            layer.b, x, layer.own(name, weights, direction, x.shape[-1], columns), scale, zero
        )

    return multiply


@lowers("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(
    b: OnnxBuilder,
    x: Node,
    W: Node,
    R: Node,
    B: Node | None,
    sequence_lens: Node | None,
    initial_h: Node | None,
    initial_c: Node | None,
    P: Node | None,
    W_scale: Node,
    W_zero_point: Node,
    R_scale: Node,
    R_zero_point: Node,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int,
    input_forget: int = 0,
) -> list[Node]:
    layer = Layer(b, 4, hidden_size, activation_alpha, activation_beta, activations, clip, direction)
    products = _product(layer, "W", W, W_scale, W_zero_point), _product(layer, "R", R, R_scale, R_zero_point)
    return lstm(layer, x, *products, B, sequence_lens, initial_h, initial_c, P, input_forget=input_forget)
