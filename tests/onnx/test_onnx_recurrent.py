"""LSTM, GRU and RNN against ONNX Runtime."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph.op import Kind
from tests.onnx.onnx_support import assert_agrees, parse

rng = np.random.default_rng(0)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def floats(*shape):
    return rng.standard_normal(shape, np.float32) / 2


def layer(op, attributes, hidden, directions):
    width = GATES[op] * hidden
    weights = {"W": floats(directions, width, 3), "R": floats(directions, width, hidden) / hidden**0.5}
    weights |= {"B": floats(directions, 2 * width), "P": floats(directions, 3 * hidden)}
    outputs, more = ("y, h, c", ", start, P") if op == "LSTM" else ("y, h", "")
    return parse(
        f"""(float[steps, n, 3] x, int32[n] lengths, float[{directions}, n, {hidden}] start) => ({outputs}) {{
            {outputs} = {op}<hidden_size = {hidden}, {attributes}>(x, W, R, B, lengths, start{more})
        }}""",
        **weights,
    )


def feeds(steps, lengths, hidden, directions):
    batch = len(lengths)
    return {
        "x": floats(steps, batch, 3),
        "lengths": np.int32(lengths),
        "start": floats(directions, batch, hidden),
    }


@pytest.mark.parametrize(
    ("op", "attributes", "hidden"),
    [
        ("LSTM", 'direction = "bidirectional", clip = 0.7', 100),
        ("LSTM", 'input_forget = 1, activations = ["HardSigmoid", "Softsign", "LeakyRelu"], '
                 "activation_alpha = [0.3, 0.1], activation_beta = [0.4]", 5),
        ("GRU", 'direction = "bidirectional", linear_before_reset = 1', 5),
        ("GRU", 'direction = "reverse", clip = 0.7', 130),
        ("RNN", 'activations = ["ScaledTanh"], activation_alpha = [1.5], activation_beta = [0.5]', 5),
    ],
)  # fmt: skip
def test_sequences_of_unequal_lengths(op, attributes, hidden):
    directions = 1 + ("bidirectional" in attributes)
    calls = [feeds(6, [6, 2, 0], hidden, directions), feeds(1, [1, 1], hidden, directions)]
    assert_agrees(layer(op, attributes, hidden, directions), *calls)


def test_only_the_states_product_is_in_the_loop():
    graph = ge.from_onnx(layer("LSTM", "layout = 0", 5, 1))
    (body,) = (body for node in graph.nodes for body in node.bodies)
    depths = [
        [x.inputs[0].shape[-1] for x in part.nodes if x.op.kind is Kind.MATMUL] for part in (graph, body)
    ]
    assert depths == [[3], [5]]


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_beyond_the_steps_is_an_error(length):
    model = ge.compile(
        ge.from_onnx(layer("GRU", 'direction = "bidirectional", linear_before_reset = 1', 5, 2))
    )
    with pytest.raises(ge.GeError, match="out of bounds"):
        model.run(feeds(4, [4, length], 5, 2))


def test_a_number_of_steps_that_depends_on_values_may_be_zero():
    model = parse(
        "(float[n, 1, 3] x, bool[n] kept) => (y) { some = Compress<axis = 0>(x, kept)  y = RNN(some, W, R) }",
        W=floats(1, 2, 3),
        R=floats(1, 2, 2),
    )
    assert ge.compile(ge.from_onnx(model))(floats(2, 1, 3), np.zeros(2, bool)).shape == (0, 1, 1, 2)
