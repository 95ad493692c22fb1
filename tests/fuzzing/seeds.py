"""The sound files that the fuzzer damages. Between them, the ONNX models use every rule that has code of its own."""

import re

import numpy as np
import onnx
from onnx import numpy_helper

import geruntime as ge

_INPUTS = {
    "x": "float[n, 4, 5, 6]",
    "fixed": "float[2, 4, 4, 6]",
    "m": "float[n, 6]",
    "other": "float[k, 6]",
    "half": "float16[n, 6]",
    "ids": "int64[n, 2]",
    "fed": "int64[2]",
    "unranked": "float[]",
}


def _ramp(*shape):
    return np.linspace(0.5, 2, np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


_WEIGHTS = {
    "filters": _ramp(4, 2, 3, 2), "depthwise": _ramp(4, 1, 2, 2), "channels": _ramp(4), "row": _ramp(6),
    "matrix": _ramp(6, 6), "large": _ramp(6, 3000), "level": _ramp(), "top": np.float32(4),
    "scales": np.float32([1, 1, 2, 0.5]), "roi": np.float32([0, 0.25, 1, 1]), "no": False,
    "i": 1, "j": 5, "one": [1], "two": [2], "last": [-1], "pair": [2, 3], "starts": [1, -1], "ends": [4, -9],
    "steps": [2, -1], "target": [0, -1, 3], "pads": [1, 0, 2, -1], "halves": [2, 4], "picks": [[0, 1], [1, -2]],
}  # fmt: skip

_STEPS = [
    (20, "h = Conv<group = 2, pads = [1, 0, 1, 1], strides = [2, 1], dilations = [1, 2]>(x, filters, channels)"
         " y = BatchNormalization(h, channels, channels, channels, channels)"),
    (20, 'h = Conv<group = 4, auto_pad = "SAME_UPPER", strides = [2, 2]>(fixed, depthwise)  y = HardSwish(h)'),
    (20, "y = ConvTranspose<strides = [2, 1], pads = [1, 0, 0, 1], output_padding = [1, 0]>(x, filters)"),
    (20, "y = ConvTranspose<group = 2, strides = [2, 2], output_shape = [9, 12]>(fixed, filters, channels)"),
    (20, "h, y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1, storage_order = 1>(x)"),
    (20, "y = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1], dilations = [2, 1]>(fixed)"),
    (20, "y = AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0], strides = [1, 2], count_include_pad = 1>(x)"),
    (20, "a = GlobalAveragePool(x)  b = GlobalMaxPool(x)  y = Mean(a, b, x)"),
    (20, 'y = Pad<mode = "reflect">(x, pads, level, pair)'),
    (20, "y = Pad(m, pads, level)"),
    (7, "h = Pad<pads = [0, 1, 2, -1], value = 1.5>(m)  y = Slice<starts = [1], ends = [9], axes = [1]>(h)"),
    (20, 'y = Resize<mode = "cubic", antialias = 1, exclude_outside = 1>(fixed, "", scales)'),
    (20, 'y = Resize<axes = [2, 3], coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, "", pair)'),
    (20, 'y = Resize<axes = [2, 3], mode = "linear", keep_aspect_ratio_policy = "not_larger">(x, "", "", pair)'),
    (9, "y = Upsample(x, scales)"),
    (20, "y = Slice(x, starts, ends, pair, steps)"),
    (20, "a = Gather<axis = 1>(m, j)  b = Gather(row, ids)  c = Gather<axis = 1>(b, i)  y = Add(a, c)"),
    (20, "y = GatherElements<axis = 1>(m, ids)"),
    (20, "y = GatherND<batch_dims = 1>(x, ids)"),
    (20, "h = GatherND(fixed, picks)  y = Trilu<upper = 0>(h, i)"),
    (20, "h = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(m, matrix, row)  y = Gelu(h)"),
    (20, "h = MatMul(m, large)  y = ReduceMax<keepdims = 0>(h, last)"),
    (20, "t = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, t)  p = Softmax<axis = -1>(s)  y = MatMul(p, x)"),
    (20, "y, mean = LayerNormalization<axis = -1, epsilon = 0.01>(x, row, row)"),
    (23, "h = RMSNormalization<axis = 3>(x, row)  y = InstanceNormalization(h, channels, channels)"),
    (23, "y = Attention<is_causal = 1>(x, x, x)"),
    (21, "y = GroupNormalization<num_groups = 2>(x, channels, channels)"),
    (20, "a = ReduceMean(x, pair)  b = ReduceLogSumExp(x, one)  c = ReduceL2(x)  y = Sum(a, b, c)"),
    (11, "h = ReduceSum<axes = [1, -1], keepdims = 0>(x)  y = LogSoftmax<axis = 1>(h)"),
    (20, "y = ArgMax<axis = 2, keepdims = 0, select_last_index = 1>(x)"),
    (20, "h = CumSum<exclusive = 1, reverse = 1>(m, i)  y = Log(h)"),
    (20, "h = Reshape(x, target)  y = Flatten<axis = 2>(h)"),
    (20, "h = Reshape(m, fed)  y = Tile(h, pair)"),
    (20, "h = Unsqueeze(m, pair)  g = Squeeze(h, two)  y = Expand(g, two)"),
    (20, "h = Squeeze(unranked)  y = Size(h)"),
    (20, "a, b = Split<axis = 1>(m, halves)  y = Concat<axis = -1>(b, m, a)"),
    (20, "a, y = Split<axis = 0, num_outputs = 2>(m)"),
    (20, 'h = SpaceToDepth<blocksize = 2>(fixed)  y = DepthToSpace<blocksize = 2, mode = "CRD">(h)'),
    (20, "s = Shape<start = 0, end = 2>(x)  t = Mul(s, pair)  u = Div(t, two)  v = Mod(u, j)"
         " y = ConstantOfShape<value = int32[1] {7}>(v)"),
    (20, "s = Shape(m)  r = Gather(s, i)  c = Size(m)  y = Range(r, c, j)"),
    (20, "a = Range(level, top, level)  b = Constant<value_floats = [2.0]>()  y = Pow(a, b)"),
    (20, "a = Greater(m, other)  b = Clip(m, level, top)  c = PRelu(other, row)  y = Where(a, b, c)"),
    (20, "a = Cast<to = 17, saturate = 1>(m)  b = CastLike(a, half)  c = Sigmoid(half)  y = Mul(b, c)"),
    (24, 'a = Cast<to = 24, round_mode = "nearest">(m)  b = Cast<to = 1>(a)  y = IsInf<detect_negative = 0>(b)'),
    (20, 'a = Cast<to = 13>(ids)  b = BitShift<direction = "LEFT">(a, a)  y = GreaterOrEqual(a, b)'),
    (20, "a, mask = Dropout(m, level, no)  b = Elu<alpha = 2.0>(a)  c = Softplus(b)  y = Reciprocal(c)"),
    (20, "a = HardSigmoid<beta = 0.4>(m)  b = Relu(a)  c = Identity(b)  y = my.Twice<slope = 0.5>(c)"),
]  # fmt: skip

_FUNCTIONS = """
    <domain: "my", opset_import: ["": 20, "my": 1]>
    Twice<slope>(a) => (c) { b = my.Once<slope: float = @slope>(a)  c = my.Once<slope = 0.25>(b) }
    <domain: "my", opset_import: ["": 20]>
    Once<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
"""


def _model(opset, steps):
    words = set(re.findall(r"\w+", re.sub(r"<[^>]*>", "", steps)))
    inputs = ", ".join(f"{kind} {name}" for name, kind in _INPUTS.items() if name in words)
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>'
    model = onnx.parser.parse_model(
        f"{header} g ({inputs}) => (y) {{ {steps} }} {_FUNCTIONS * ('my' in words)}"
    )
    used = {name: np.asarray(value) for name, value in _WEIGHTS.items() if name in words}
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in used.items())
    return model


ONNX_MODELS = [_model(opset, steps) for opset, steps in _STEPS]


def tensors():
    """Return tensors of which some need our own metadata in a safetensors file."""
    plain = ge.tensor(_ramp(3, 5))
    return {
        "plain": plain,
        "flags": np.ones((2, 0), bool),
        "narrow": plain.astype("hifloat8"),
        "wide": plain.astype("complex128"),
        "blocked": plain.to_format("FRACTAL_NZ", dtype="float16"),
    }
