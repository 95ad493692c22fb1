"""The kernels for narrow operands, through the compiler, in each instruction set that runs here."""

import ml_dtypes
import numpy as np
import pytest

import geruntime as ge
from geruntime.compiler.product_kernels import BYTES, CODES, HALVES
from geruntime.devices.cpu import backend
from geruntime.devices.cpu.products import active_products
from geruntime.graph import composites, convolution, quantized
from geruntime.graph.block_quantized import block_matmul
from geruntime.transfer import variants
from tests.plans import integers, normal
from tests.quantized_graphs import Cases, correlated, kernels_of, rounded_in_blocks, sum_bound


@pytest.fixture
def each_variant(monkeypatch):
    """Check the cases with each table of prebuilt products, and return their kernels."""

    def check(cases):
        before, tables = variants.active_variant(), set()
        for name in variants.SUPPORTED_VARIANTS:
            variants.limit_variant(name)
            tables |= {active_products(dot_product=False), active_products()}
        variants.limit_variant(before)
        for address in tables:
            monkeypatch.setattr(backend, "active_products", lambda address=address: address)
            plan = cases.plan()
        return kernels_of(plan)

    return check


def test_integer_products_are_exact(each_variant):
    b = Cases()
    sizes = [(1, 64, 48), (2, 37, 17), (3, 1543, 33), (9, 3100, 70), (23, 132, 150), (5, 0, 20), (7, 1, 1)]
    # From words that are all split to runs of every length.
    for kind in ("extreme", 30, 15, 8):
        for m, k, n in sizes:
            left, right = b.bytes((m, k), np.uint8, "extreme"), b.bytes((k, n), np.int8, kind)
            left[0] = 255
            product = quantized.integer_matmul(b, b.fed(left), b.constant(right))
            b.expect(f"{kind} {m}", product, left.astype(int) @ right)
    assert each_variant(b) == [BYTES] * len(b.outputs)


def test_weights_at_the_edge_of_16_bits(each_variant):
    b, left = Cases(), np.full((9, 32), 255, np.uint8)
    for sign in (1, -1):
        for total in (128, 129):
            for other in (1, 5, 12, 29):  # in a word, and in runs of 2, 4 and 8
                right = np.zeros((32, 16), np.int8)
                right[[0, other], 11] = sign * 64, sign * (total - 64)
                product = quantized.integer_matmul(b, b.fed(left), b.constant(right))
                b.expect(f"{sign * total} {other}", product, left.astype(int) @ right)
    each_variant(b)


def test_zero_points_signs_and_strides(each_variant):
    b = Cases()
    for left_type, right_type, place in (np.int8, np.uint8, b.constant), (np.uint8, np.int8, b.fed):
        left, right = b.bytes((2, 41, 7), left_type), b.bytes((2, 41, 35), right_type)
        zeros = b.bytes((7, 1), left_type), b.bytes((35,), right_type)
        turned = b.transpose(b.fed(left), (0, 2, 1))
        product = quantized.integer_matmul(b, turned, place(right), *map(place, zeros))
        expected = (left.swapaxes(1, 2).astype(int) - zeros[0]) @ (right.astype(int) - zeros[1])
        b.expect(left_type.__name__, product, expected)
    left, right = b.bytes((6, 1602), np.uint8), b.bytes((19, 1602), np.int8)
    product = quantized.integer_matmul(b, b.fed(left), b.transpose(b.fed(right), (1, 0)))
    b.expect("turned", product, left.astype(int) @ right.T)
    assert each_variant(b) == [BYTES] * 3


def test_integer_convolutions_are_exact(each_variant):
    b = Cases()
    for channels, outputs, size, stride, dilation, groups, dtype in [
        (3, 20, 3, 2, 1, 1, np.int8),
        (180, 40, 3, 1, 2, 1, np.uint8),
        (10, 6, 2, 1, 1, 2, np.uint8),
        (5, 5, 3, 1, 1, 5, np.int8),
    ]:
        image = b.bytes((2, channels, 8, 7), dtype, "extreme")
        filters = b.bytes((outputs, channels // groups, size, size), np.int8, 9 + channels % 4 * 9)
        zero, zeros = b.bytes((), dtype), b.bytes((outputs,), np.int8) * (channels != 180)
        window = {
            "widths": [(1, 1)] * 2,
            "strides": [stride] * 2,
            "dilations": [dilation] * 2,
            "groups": groups,
        }
        given = b.fed(filters) if channels == 10 else b.constant(filters)
        conv = quantized.integer_conv(b, b.fed(image), given, b.constant(zero), b.constant(zeros), **window)
        centered = image.astype(int) - zero, filters.astype(int) - zeros.reshape(-1, 1, 1, 1)
        b.expect(str(channels), conv, correlated(*centered, 1, stride, dilation, groups))
    assert set(each_variant(b)) == {BYTES}


@pytest.mark.parametrize(("bits", "rounds"), CODES)
def test_block_quantized_weights(bits, rounds, each_variant):
    b = Cases()
    for m, k, n, block in (
        (1, 801, 83, 32),
        (2, 70, 16, 64),
        (3, 45, 1, 128),
        (13, 1001, 75, 96),
        (5, 9, 33, 32),
    ):
        x = normal(m, k)
        x[0, :block], x[-1, -32:] = 0, -9  # a block with no scale, and the largest partial sums
        weights, values = b.blocks(n, k, bits, block, has_zeros=m != 2)
        left = b.transpose(b.fed(x.T.copy()), (1, 0)) if m in (3, 13) else b.fed(x)
        expected = (rounded_in_blocks(x, block) if rounds else x) @ values.T
        b.expect(str(m), block_matmul(b, left, weights, rounds=rounds), expected, sum_bound(x, values.T))
    assert each_variant(b) == [CODES[bits, rounds]] * 5


def test_half_weights_give_the_bits_of_their_floats(each_variant):
    b, x = Cases(), normal(7, 803)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        weights = normal(803, 75).astype(dtype)
        wide = b.matmul(b.fed(x), b.constant(weights.astype(np.float32)))
        for rows in (1, 2, 7):
            narrow = b.matmul(b.fed(x[:rows]), composites.widened(b, b.constant(weights)))
            difference = b.apply("subtract", narrow, composites.span(b, wide, 0, 0, rows))
            b.expect(f"{dtype} {rows}", difference, np.zeros((rows, 75)))
    assert set(each_variant(b)) > set(HALVES.values())


def test_a_few_rows_give_the_same_bits_as_many(each_variant):
    b = Cases()
    for dtype, k, n in (np.float32, 1003, 2301), (np.float64, 389, 67), (np.int32, 21, 64):
        x, matrix = (normal(9, k) * 9).astype(dtype), (normal(k, n) * 9).astype(dtype)
        packed, right = b.constant(matrix), b.fed(matrix)
        many = b.matmul(b.fed(x), packed)
        for rows, matrix in (1, right), (4, right), (1, packed), (2, packed):
            few = b.matmul(b.fed(x[:rows]), matrix)
            difference = b.apply("subtract", few, composites.span(b, many, 0, 0, rows))
            b.expect(few.name, difference, np.zeros((rows, n)))
    assert len(each_variant(b)) == 15


def test_one_row_times_a_matrix_whose_columns_are_dense():
    product = ge.jit(lambda x, w: x @ w, dynamic={"x": {1: "k"}, "w": {0: "k", 1: "n"}}, strict=True)
    for k, n in (1003, 301), (16, 2), (5, 70):
        x, w = integers(1, k), integers(n, k).T
        np.testing.assert_array_equal(product(x, w), x @ w)
    # In order these cancel, and in a vector's lanes they overflow.
    x, w = np.ones((1, 64), np.float32), np.resize(np.float32([3e38, -3e38]), (70, 64)).T
    np.testing.assert_array_equal(product(x, w), np.zeros((1, 70)))


def test_dequantized_operands_are_multiplied_as_integers():
    b, scale, zero = Cases(), np.float32(0.03), np.int8(-5)
    image, filters = normal(1, 20, 6, 6), b.bytes((24, 20, 3, 3), np.int8)
    scales = np.abs(normal(24, 1, 1, 1))
    parameters = b.constant(np.array(scale)), b.constant(np.array(zero))
    x = quantized.dequantize(b, quantized.quantize(b, b.fed(image), *parameters), *parameters)
    seen = ((np.rint(image / scale) + zero).clip(-128, 127) - zero).astype(float) * scale
    weights = quantized.dequantize(b, b.constant(filters), b.constant(scales))
    conv = convolution.conv(b, x, weights, widths=[(1, 1)] * 2, strides=[1, 1], dilations=[1, 1], groups=1)
    expected = correlated(seen, filters * scales.astype(float), 1, 1, 1, 1)
    b.expect("conv", conv, expected, 3e-7 * np.abs(expected) + 1e-9)

    codes, scales = b.bytes((50, 720), np.uint8), np.abs(normal(50, 1))
    weights = quantized.dequantize(
        b, b.constant(codes), b.constant(scales), b.constant(np.array(100, np.uint8))
    )
    weights, values = b.transpose(weights, (1, 0)), ((codes - 100.0) * scales).T
    expected = seen.reshape(1, -1) @ values
    b.expect("matmul", b.matmul(b.reshape(x, (1, 720)), weights), expected, 3e-7 * np.abs(expected))
    rows = normal(4, 720)
    b.expect("weights only", b.matmul(b.fed(rows), weights), rows @ values, sum_bound(rows, values))
    assert kernels_of(b.plan()) == [BYTES, BYTES, CODES[8, False]]
