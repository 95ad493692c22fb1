"""The quantised ops, which agree with ONNX Runtime to the last level."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import geruntime as ge
from geruntime.core.errors import UnsupportedError
from tests.onnx.many_nodes import Fed, Net, levels, normal, one, op_names, rng, same_draws, scales  # noqa: F401

BYTES = (np.uint8, np.int8)


def nibbles(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def weights(*shape):
    """Seven bits, since ONNX Runtime's products saturate on some CPUs."""
    return levels(np.int8, *shape, low=-63, high=63)


def test_quantizing_and_back_for_a_tensor_an_axis_and_blocks():
    net = Net()
    x = net.inner("Identity", Fed(normal(3, 37, 5) * 3, ("n",)))
    forms = [((), {}), ((37,), {}), ((5,), {"axis": -1}), ((3, 5, 5), {"block_size": 8})]
    for dtype, (shape, form) in zip([np.uint8, np.int8, np.uint16, np.int8], forms, strict=True):
        parameters = scales(*shape), levels(dtype, *shape)
        net.add("DequantizeLinear", net.add("QuantizeLinear", x, *parameters, **form), *parameters, **form)
    for dtype, (shape, form) in zip([ml_dtypes.int4, ml_dtypes.uint4], forms[1::2], strict=True):
        parameters = scales(*shape, about=0.3), nibbles(dtype, *shape)
        net.add("DequantizeLinear", net.inner("QuantizeLinear", x, *parameters, **form), *parameters, **form)
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        parameters = scales(about=0.01), np.zeros((), dtype)
        net.add("DequantizeLinear", net.inner("QuantizeLinear", x, *parameters), *parameters)
    net.add(
        "DequantizeLinear",
        net.inner("QuantizeLinear", x, scales(), output_dtype=onnx.TensorProto.INT4),
        scales(),
    )
    net.add("DequantizeLinear", Fed(levels(np.int32, 7)), scales(7), axis=0)
    net.add(
        "ms.DequantizeLinear", net.add("ms.QuantizeLinear", x, scales(), np.int16(-5)), scales(), np.int16(9)
    )
    net.check(tolerance=0)


def test_ties_go_to_even_and_the_ends_saturate():
    x = np.float32([-np.inf, -1e30, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 126.5, 1e30, np.inf])
    (got,) = one("QuantizeLinear", Fed(x), np.float32(1), np.int8(1)).run()
    assert got.tolist() == [-128, -128, -1, -1, 1, 1, 3, 3, 127, 127, 127]


def test_dynamic_quantization():
    net = Net()
    for x in (normal(4, 99), np.abs(normal(4, 99)), -np.abs(normal(4, 99)), np.zeros((4, 99), np.float32)):
        net.add("DynamicQuantizeLinear", Fed(x), outputs=(0, 1, 2))
    net.check(tolerance=0)


def test_integer_products_do_not_saturate():
    left, right = np.full((3, 70), 255, np.uint8), np.tile(np.int8([-128, 127]), (70, 9))
    by_row, by_column = levels(np.uint8, 3), levels(np.int8, 18)
    net = one("MatMulInteger", Fed(left), right)
    net.add("MatMulInteger", Fed(left), Fed(right), by_row, by_column)
    net.add("ConvInteger", Fed(left.reshape(3, 70, 1)), right.T.reshape(18, 70, 1))
    wide, plain = np.int32(left), np.int32(left) @ np.int32(right)
    net.check(wanted=[plain, (wide - by_row[:, None]) @ (np.int32(right) - by_column), plain[..., None]])


def test_matrix_products():
    net = Net()
    x, w = (Fed(levels(np.uint8, 2, 9, 50), ("n", "m")), scales(), np.uint8(121)), weights(50, 21)
    columns, result = (w, scales(21), weights(21) // 16), (scales(about=0.2), np.uint8(99))
    net.add("MatMulInteger", x[0], w, x[2], columns[2])
    net.add("QLinearMatMul", *x, *columns, *result)
    net.add("QLinearMatMul", *x, Fed(weights(2, 50, 4), ("n",)), scales(1), np.int8([0]), *result)
    net.add("ms.MatMulIntegerToFloat", x[0], w, x[1], columns[1], x[2], columns[2], normal(21))
    net.add("ms.DynamicQuantizeMatMul", Fed(normal(9, 50)), *columns, normal(21))
    rows, bias = (Fed(levels(np.uint8, 9, 50)), *x[1:]), levels(np.int32, 21, low=-9999, high=9999)
    net.add("ms.QGemm", *rows, w.T, *columns[1:], bias, *result, transB=1, alpha=0.7)
    net.add("ms.QGemm", Fed(levels(np.uint8, 50, 9)), *x[1:], *columns, transA=1)
    net.check(tolerance=2e-7)


def test_convolutions():
    net = Net()
    x, result = (
        (Fed(levels(np.uint8, 2, 6, 9, 8), ("n",)), scales(), np.uint8(77)),
        (scales(about=0.3), np.uint8(3)),
    )
    bias = levels(np.int32, 6, low=-9999, high=9999)
    net.add(
        "ConvInteger", x[0], levels(np.uint8, 4, 3, 2, 3), x[2], np.uint8(130), group=2, pads=[1, 0, 2, 1]
    )
    net.add(
        "QLinearConv", *x, weights(6, 6, 3, 3), scales(6), np.zeros(6, np.int8), *result, bias, pads=[1] * 4
    )
    net.add(
        "QLinearConv", *x, weights(6, 1, 3, 3), scales(), np.int8(0), *result, group=6, strides=[2, 2],
        auto_pad="SAME_UPPER",
    )  # fmt: skip
    net.check()


@pytest.mark.parametrize("dtype", BYTES)
def test_the_ops_between_products(dtype):
    def operand(value):
        return Fed(value), scales(), levels(dtype)

    def result(about=0.03):
        return scales(about=about), levels(dtype, low=0, high=127)

    net, every = Net(), np.arange(256).astype(dtype)
    x, y = (operand(np.array(grid)) for grid in np.meshgrid(every, every))
    image = operand(levels(dtype, 2, 5, 7, 6))
    for _ in range(3):
        net.add("ms.QLinearAdd", *x, *y, *result())
        net.add("ms.QLinearMul", *x, *y, *result(0.1))
    net.add("ms.QLinearAdd", *image, *operand(levels(dtype, 6)), *result())
    net.add("ms.QLinearConcat", *x[1:], *x, *y, axis=-1)
    net.add("ms.QLinearWhere", Fed(normal(256, 256) > 0), *x, *y, *result())
    net.add("ms.QLinearSigmoid", *operand(every), *result(0.004))
    net.add("ms.QLinearLeakyRelu", *operand(every), *result(), alpha=0.1)
    for opset in (12, 13):
        net.add(
            "ms.QLinearSoftmax", *image, np.float32(1 / 256), dtype(np.iinfo(dtype).min), axis=2, opset=opset
        )
    for last in (0, 1):
        net.add("ms.QLinearGlobalAveragePool", *image, *result(), channels_last=last)
        net.add(
            "ms.QLinearAveragePool", *image, *result(), kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 1],
            channels_last=last, count_include_pad=last,
        )  # fmt: skip
    net.check()


def test_a_quantized_lstm():
    net = Net()
    for directions, each, lengths in [(2, (20,), None), (1, (), Fed(np.int32([6, 5])))]:
        parameters = [
            x for _ in "WR" for x in (scales(directions, *each), np.zeros((directions, *each), np.int8))
        ]
        net.add(
            "ms.DynamicQuantizeLSTM", Fed(normal(6, 2, 7), ("steps",)), weights(directions, 7, 20),
            weights(directions, 5, 20), normal(directions, 40), lengths, Fed(normal(directions, 2, 5)), None, None,
            *parameters, hidden_size=5, direction=["forward", "bidirectional"][directions - 1], outputs=(0, 1, 2),
        )  # fmt: skip
    net.check()


def n_bits(net, x, bits, block, zeros=None, groups=None, **attributes):
    length, count = x.value.shape[-1], -(-x.value.shape[-1] // block)
    zeros = {
        None: None,
        "packed": levels(np.uint8, 19, -(-count * bits // 8)),
        "floats": normal(19, count) + 7,
    }[zeros]
    codes, steps = levels(np.uint8, 19, count, block * bits // 8), normal(19 * count, dtype=x.value.dtype)
    return net.add(
        "ms.MatMulNBits", x, codes, steps, zeros, groups, normal(19, dtype=x.value.dtype),
        K=length, N=19, bits=bits, block_size=block, **attributes,
    )  # fmt: skip


def test_products_with_block_quantized_weights():
    net, x = Net(), Fed(normal(2, 3, 80), ("n", "m"))
    for bits, block, zeros in [(4, 32, None), (4, 32, "packed"), (8, 16, "packed"), (2, 16, None)]:
        n_bits(net, x, bits, block, zeros)
    n_bits(net, x, 4, 32, accuracy_level=4)
    assert op_names(net).count("block_matmul") == 5
    n_bits(net, x, 4, 16, "floats")
    n_bits(net, x, 4, 16, None, np.int32(rng.permutation(80) // 16))
    net.check()


def test_a_product_with_dequantized_blocks_keeps_them_narrow():
    net, x = Net(), Fed(normal(3, 70))
    for dtype, has_zeros in itertools.product((ml_dtypes.int4, ml_dtypes.uint4, np.int8), (False, True)):
        stored = nibbles(dtype, 70, 9), scales(3, 9), nibbles(dtype, 3, 9) if has_zeros else None
        net.add("MatMul", x, net.inner("DequantizeLinear", *stored, axis=0, block_size=32))
    assert op_names(net).count("block_matmul") == 6
    net.check()


def test_block_quantized_tables():
    net, ids = Net(), Fed(np.array([[0, 4, -1], [-5, 5, -6]]), ("n",))
    for bits, zeros in [(4, None), (4, levels(np.uint8, 5, 2)), (8, levels(np.uint8, 5, 3)), (2, None)]:
        table = levels(np.uint8, 5, 6 * bits)
        net.add("ms.GatherBlockQuantized", table, ids, scales(5, 3), zeros, bits=bits, block_size=16)
    net.add("ms.GatherBlockQuantized", nibbles(ml_dtypes.uint4, 5, 41), ids, scales(5, 3), block_size=16)
    table = (
        nibbles(ml_dtypes.int4, 41, 5),
        Fed(np.int32([33, 2, -1, 4])),
        scales(3, 5),
        nibbles(ml_dtypes.int4, 3, 5),
    )
    for axis in (0, 1):
        net.add("ms.GatherBlockQuantized", *table, block_size=16, gather_axis=axis, quantize_axis=0)
    net.check(tolerance=0)


def test_float16_scales():
    net, x, half = Net(), Fed(normal(3, 64, dtype=np.float16)), np.float16(scales(64, 2))
    n_bits(net, x, 4, 32, "packed")
    stored = nibbles(ml_dtypes.int4, 64, 64)
    net.add("MatMul", x, net.inner("DequantizeLinear", stored, half.T, axis=0, block_size=32))
    net.add("ms.GatherBlockQuantized", stored, Fed(np.array([5, 1])), half, block_size=32)
    net.add("DequantizeLinear", net.add("QuantizeLinear", x, half[0, 0], np.int8(3)), half[0, 0], np.int8(3))
    net.add("QuantizeLinear", Fed(normal(999)), scales(), np.int16(3), precision=onnx.TensorProto.FLOAT16)
    assert op_names(net).count("block_matmul") == 2
    net.check(tolerance=2e-3)


def test_packed_weights_in_external_data_and_in_a_saved_model(tmp_path):
    stored = nibbles(ml_dtypes.int4, 33, 77)
    net = Net()
    net.add("Mul", net.inner("DequantizeLinear", stored, np.float32(0.5)), Fed(np.float32([2]), ("n",)))
    onnx.save(net.model, tmp_path / "net.onnx", save_as_external_data=True)
    ge.compile(ge.from_onnx(tmp_path / "net.onnx")).save(tmp_path / "net.ge")
    np.testing.assert_array_equal(
        ge.load_model(tmp_path / "net.ge")(np.float32([2])), stored.astype(np.float32)
    )


X, CODES = Fed(normal(2, 32)), levels(np.uint8, 3, 2, 8)
SHAPE = {"K": 32, "N": 3, "block_size": 16}


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("QuantizeLinear", [X, np.float32(0)], {}, "a scale cannot be 0"),
        ("QuantizeLinear", [X, np.float32(np.nan)], {}, "a scale cannot be nan"),
        ("QuantizeLinear", [X, np.int8(1)], {}, "a scale cannot be int8"),
        ("QuantizeLinear", [X, scales(31)], {}, r"have shape \(32,\), not \(31,\)"),
        ("QuantizeLinear", [X, scales(2, 3)], {"block_size": 8}, r"blocks of 8 .* \(2, 4\), not \(2, 3\)"),
        ("QuantizeLinear", [X, scales(2, 4)], {"block_size": -8}, "block_size cannot be -8"),
        ("QuantizeLinear", [X, scales(), np.int8(0)], {"output_dtype": 2}, "output_dtype is uint8"),
        ("DequantizeLinear", [CODES, np.float32(np.inf)], {}, "a scale cannot be inf"),
        ("DequantizeLinear", [CODES, scales(), np.int8(0)], {}, "are uint8 and their zero point is int8"),
        (
            "ms.QLinearAdd",
            [CODES, scales(2), None, CODES, scales(), None, scales()],
            {},
            "expected one scale",
        ),
        ("ms.QLinearAdd", [CODES, scales(), None, CODES], {}, "'y_scale' is left out"),
        ("ms.MatMulNBits", [X, CODES, scales(6)], SHAPE | {"block_size": 24}, "power of two"),
        ("ms.MatMulNBits", [X, CODES, scales(6)], SHAPE | {"bits": 3}, "2, 4 or 8"),
        ("ms.MatMulNBits", [X, CODES, scales(6)], SHAPE | {"N": 4}, "call for weights"),
        ("ms.MatMulNBits", [X, CODES, scales(5)], SHAPE, "call for scales"),
        ("ms.MatMulNBits", [X, CODES, scales(2, 3)], SHAPE, "call for scales"),
        ("ms.MatMulNBits", [X, CODES, scales(6)], SHAPE | {"K": 32.0}, "'K' has the wrong type"),
        ("ms.MatMulNBits", [X, CODES, scales(6)], {"K": 32, "N": 3}, "'block_size' is left out"),
        ("ms.GatherBlockQuantized", [CODES[0], [0], scales(2, 1)], {"block_size": 0}, "power of two"),
    ],
)
def test_bad_parameters_are_refused_when_the_file_is_read(op, operands, attributes, message):
    with pytest.raises(ge.GeError, match=message):
        ge.from_onnx(one(op, *operands, **attributes).model)


def test_only_the_quantized_ops_see_a_packed_type():
    with pytest.raises(UnsupportedError, match=r"output .* INT4"):
        ge.from_onnx(one("QuantizeLinear", X, scales(), nibbles(ml_dtypes.int4)).model)
    with pytest.raises(UnsupportedError, match=r"Transpose.* UINT4"):
        ge.from_onnx(one("Transpose", nibbles(ml_dtypes.uint4, 2, 3)).model)
