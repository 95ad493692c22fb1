"""The quantised ops' rules, references and decompositions, against plain NumPy."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.devices.cpu.backend import CpuBackend
from geruntime.graph import quantized
from geruntime.graph.block_quantized import block_matmul
from geruntime.graph.reference import run_reference
from tests.plans import normal
from tests.quantized_graphs import Cases, correlated, rounded_in_blocks, sum_bound


@pytest.fixture(scope="module")
def cases():
    b = Cases()
    x = np.float32([0.25, 0.75, -0.25, 1.25, 99, -99, np.inf, np.nan])
    levels = quantized.quantize(b, b.fed(x), b.constant(np.float32([0.5])), b.constant(np.int8([3])))
    b.expect("quantized", levels, np.array([3, 5, 3, 5, 127, -128, 127, -128]))
    back = quantized.dequantize(b, levels, b.constant(np.float32([0.5])), b.constant(np.int8([3])))
    b.expect("dequantized", back, np.array([0, 1, 0, 1, 62, -65.5, 62, -65.5]))

    left, right = b.bytes((2, 5, 37), np.uint8, "extreme"), b.bytes((37, 3), np.int8, "extreme")
    zeros = b.bytes((5, 1), np.uint8), b.bytes((3,), np.int8)
    product = quantized.integer_matmul(b, b.fed(left), b.constant(right), *map(b.fed, zeros))
    b.expect("matmul", product, (left.astype(int) - zeros[0]) @ (right.astype(int) - zeros[1]))
    b.expect(
        "dot", quantized.integer_matmul(b, *[b.fed(left[0, 0])] * 2), np.square(left[0, 0], dtype=int).sum()
    )

    image, filters, zeros = (
        b.bytes((1, 4, 7, 6), np.int8),
        b.bytes((6, 2, 3, 2), np.uint8),
        b.bytes((6,), np.uint8),
    )
    window = {"widths": [(1, 1)] * 2, "strides": [2, 2], "dilations": [1, 1], "groups": 2}
    conv = quantized.integer_conv(
        b, b.fed(image), b.constant(filters), b.fed(np.int8(-7)), b.constant(zeros), **window
    )
    b.expect(
        "conv",
        conv,
        correlated(image.astype(int) + 7, filters.astype(int) - zeros.reshape(6, 1, 1, 1), 1, 2, 1, 2),
    )

    x = normal(3, 41)
    for bits, rounds in (2, False), (4, True), (8, False):
        weights, values = b.blocks(5, 41, bits, 16, has_zeros=bits != 8)
        product = block_matmul(b, b.fed(x), weights, rounds=rounds)
        b.expect(
            f"int{bits}",
            product,
            (rounded_in_blocks(x, 16) if rounds else x) @ values.T,
            sum_bound(x, values.T),
        )
    b.expect("rows", weights.take(b, b.fed(np.array([4, -2]))), values[[4, -2]].astype(np.float32))
    return b


def test_the_reference_engine(cases):
    cases.check(run_reference(cases.graph(), cases.feeds))


def test_the_decompositions_of_a_saved_graph(cases, monkeypatch, tmp_path):
    monkeypatch.setattr(CpuBackend, "takes_whole", lambda self, node: False)
    ge.compile(cases.graph()).save(tmp_path / "model.ge")
    model = ge.load_model(tmp_path / "model.ge")
    cases.check(model.run(cases.feeds))
    assert not model.plan(cases.feeds).reference_nodes


def test_operands_that_do_not_fit_are_refused():
    b = Cases()
    left, right = b.fed(b.bytes((4, 8), np.uint8)), b.fed(b.bytes((8, 3), np.int8))
    with pytest.raises(ge.GeError, match="zero point of that type"):
        quantized.integer_matmul(b, left, right, b.fed(np.int8(0)))
    with pytest.raises(ge.GeError, match="cannot broadcast"):
        quantized.integer_matmul(b, left, right, b.fed(b.bytes((8,), np.uint8)))
    weights, _ = b.blocks(3, 32, 4, 16, has_zeros=True)
    for wrong, message in (
        ({"block": 32}, "do not hold"),
        ({"bits": 3}, "2, 4 or 8"),
        ({"block": 0}, "whole bytes"),
    ):
        with pytest.raises(ge.GeError, match=message):
            block_matmul(b, b.fed(normal(2, 32)), weights._replace(**wrong))
