import numpy as np
import pytest

from tests.onnx.many_nodes import Fed, Net, levels, normal, same_draws, scales  # noqa: F401
from tests.onnx.test_onnx_fused import COS, SIN, grouped
from tests.onnx.test_onnx_quantized import n_bits, weights

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.slow_to_emulate]


def test_quantized_ops():
    net, x = Net(device="cuda"), (Fed(levels(np.uint8, 1, 3, 5, 6)), scales(), np.uint8(77))
    result = scales(about=0.2), np.uint8(3)
    y = net.add(
        "QLinearConv", *x, weights(3, 3, 3, 3), scales(3), np.zeros(3, np.int8), *result, pads=[1] * 4
    )
    net.add("ms.QLinearAdd", *x, y, *result, *result)
    net.add("ms.DynamicQuantizeMatMul", Fed(normal(2, 9)), weights(9, 4), scales(4))
    n_bits(net, Fed(normal(2, 40)), 4, 32, "packed")
    net.check()


def test_group_query_attention():
    grouped(Net(device="cuda"), 1, 6, [7, 4], COS, SIN, do_rotary=1).check()
