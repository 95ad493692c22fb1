"""The sound files that the fuzzer damages. Between them, the ONNX models use every rule that has code of its own."""

import re

import ml_dtypes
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
    "q": "uint8[n, 4, 5, 6]",
    "qm": "uint8[n, 6]",
    "words": "int32[n, 2]",
    "hidden": "float[n, 3, 12]",
    "past": "float[n, 1, k, 4]",
    "lengths": "int32[n]",
}


def _ramp(*shape):
    return np.linspace(0.5, 2, np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


_WEIGHTS = {
    "filters": _ramp(4, 2, 3, 2), "depthwise": _ramp(4, 1, 2, 2), "channels": _ramp(4), "row": _ramp(6),
    "matrix": _ramp(6, 6), "large": _ramp(6, 3000), "level": _ramp(), "top": np.float32(4),
    "scales": np.float32([1, 1, 2, 0.5]), "roi": np.float32([0, 0.25, 1, 1]), "no": False,
    "i": 1, "j": 5, "one": [1], "two": [2], "last": [-1], "pair": [2, 3], "starts": [1, -1], "ends": [4, -9],
    "steps": [2, -1], "target": [0, -1, 3], "pads": [1, 0, 2, -1], "halves": [2, 4], "picks": [[0, 1], [1, -2]],
    "zero": np.uint8(3), "qfilters": _ramp(4, 2, 3, 2).astype(np.int8), "qmatrix": _ramp(6, 6).astype(np.uint8),
    "signed": np.int8(1), "sums": np.arange(4, dtype=np.int32), "nibbles": _ramp(6, 6).astype(ml_dtypes.int4),
    "blocks": _ramp(1, 6), "codes": np.arange(48, dtype=np.uint8).reshape(6, 8), "column": _ramp(6, 1),
    "qw": _ramp(1, 12, 12).astype(np.int8), "qr": _ramp(1, 3, 12).astype(np.int8), "each": _ramp(1) / 64,
    "yes": True, "gates": _ramp(2, 8, 12) / 9, "loops": _ramp(2, 8, 2) / 9, "six": _ramp(1, 6, 12) / 9,
    "again": _ramp(1, 6, 2) / 9, "biases": _ramp(2, 16), "single": _ramp(1, 4, 12) / 9, "square": _ramp(1, 4, 4) / 9,
    "theta": _ramp(2, 2, 3) / 3, "size": [2, 1, 3, 2], "boxes": _ramp(2, 4) ** 2, "rois": _ramp(2, 5) ** 2 - 0.25,
    "images": [1, 0], "shifts": _ramp(2, 12, 2, 5), "block": [2, 2], "fifth": [5], "columns": [-1, 4, 6],
    "nil": np.int8([0]), "thirds": _ramp(3, 12),
    "zeros": np.arange(6, dtype=np.uint8).reshape(6, 1), "turns": _ramp(9, 2) / 2, "qkv": _ramp(12, 12) / 99,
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
    (23, "h = QuantizeLinear<axis = 1>(x, channels)  y = DequantizeLinear<output_dtype = 1>(h, level, zero)"),
    (21, "h = QuantizeLinear<output_dtype = 22, block_size = 4, axis = 0>(qkv, thirds)  y = DequantizeLinear(h, top)"),
    (21, "w = DequantizeLinear<axis = 0, block_size = 16>(nibbles, blocks)  y = MatMul(m, w)"),
    (20, "h, s, z = DynamicQuantizeLinear(m)  y = MatMulInteger(h, qmatrix, z, zero)"),
    (20, "h = QLinearMatMul(qm, level, zero, qmatrix, row, zero, top, zero)"
         " y = com.microsoft.QGemm<transB = 1, alpha = 0.5>(h, level, zero, qmatrix, row, zero)"),
    (20, "y = QLinearConv<group = 2, pads = [1, 0, 1, 1]>"
         "(q, level, zero, qfilters, channels, signed, top, zero, sums)"),
    (20, "y = ConvInteger<group = 2, strides = [2, 1]>(q, qfilters, zero)"),
    (20, 'y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 3>(hidden, qw, qr, "", "", "", "", "", each, nil,'
         " each, nil)"),
    (20, "y = com.microsoft.DynamicQuantizeMatMul(m, qmatrix, row, zero, row)"),
    (20, "h = com.microsoft.QLinearAdd(q, level, zero, q, top, zero, top, zero)"
         " g = com.microsoft.QLinearMul(h, level, zero, q, top, zero, top, zero)"
         " y = com.microsoft.QLinearConcat<axis = 1>(top, zero, g, level, zero, q, top, zero)"),
    (20, "h = com.microsoft.QLinearAveragePool<kernel_shape = [2, 2], channels_last = 1>(q, top, zero, level, zero)"
         " y = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(h, top, zero, level, zero)"),
    (20, "h = com.microsoft.QLinearLeakyRelu<alpha = 0.5>(qm, top, zero, level, zero)"
         " y = com.microsoft.QLinearSoftmax<axis = 1, opset = 13>(h, top, zero, level, zero)"),
    (20, "y = com.microsoft.MatMulNBits<K = 6, N = 6, bits = 4, block_size = 16, accuracy_level = 4>"
         '(m, codes, column, zeros, "", row)'),
    (20, "y = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 16>(codes, ids, column, zeros)"),
    (21, "y = com.microsoft.GatherBlockQuantized<gather_axis = 1, quantize_axis = 0>(nibbles, ids, blocks)"),
    (20, 'h, l = com.microsoft.EmbedLayerNormalization(words, "", matrix, matrix, "", row, row, words)'
         " g = com.microsoft.SkipLayerNormalization<epsilon = 0.1>(h, h, row, row)  y = com.microsoft.FastGelu(g)"),
    (20, "h = SimplifiedLayerNormalization<axis = -1>(m, row)  g = com.microsoft.QuickGelu<alpha = 1.0>(h)"
         " y = com.microsoft.SkipSimplifiedLayerNormalization(g, m, row)"),
    (20, "h = com.microsoft.FusedMatMul<transB = 1, transBatchA = 0>(x, x)  y = com.microsoft.Gelu(h)"),
    (20, 'y = com.microsoft.FusedConv<group = 2, activation = "LeakyRelu", activation_params = [0.5]>(x, filters)'),
    (20, 'y = com.microsoft.FusedGemm<activation = "Elu", activation_alpha = 0.5>(m, matrix, row)'),
    (20, 'y = com.microsoft.QEmbedLayerNormalization(words, "", qmatrix, qmatrix, "", zero, zero, words,'
         ' level, top, "", level, top, zero, zero, "", zero, zero)'),
    (20, "y = com.microsoft.RotaryEmbedding<interleaved = 1, num_heads = 3>(hidden, one, turns, turns)"),
    (20, 'y, both = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(hidden, qkv, "", lengths)'),
    (20, 'y = com.microsoft.MultiHeadAttention<num_heads = 3, scale = 0.5>(hidden, hidden, hidden, "", lengths)'),
    (20, "s = Shape<start = 2, end = 3>(past)  t = Add(s, two)  u = Add(t, one)  total = Cast<to = 6>(u)"
         " l = Abs(lengths)  y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1,"
         ' do_rotary = 1, local_window_size = 2>(hidden, "", "", past, past, l, total, turns, turns)'),
    (20, "s = ReduceSum<keepdims = 0>(m)  p = Less(s, top)"
         " y = If(p) <then_branch = t () => (u) { u = Add(m, row) }, else_branch = e () => (v) { v = Transpose(m) }>"),
    (20, "s = Shape<end = 1>(m)  p = Equal(s, one)"
         " y = If(p) <then_branch = t () => (u) { u = Neg(row) }, else_branch = e () => (v) { v = Neg(m) }>"),
    (20, "h, y = Loop(j, yes, m) <body = b (t, c, g) => (d, f, e) { at = Unsqueeze(t, last)  to = Add(at, one)"
         " e = Slice(row, at, to)  f = Add(g, e)  s = ReduceSum<keepdims = 0>(f)  d = Less(s, top) }>"),
    (20, 'h, y = Loop("", yes, level) <body = b (t, c, g) => (d, f, e) { f = Add(g, g)  d = Less(f, top)'
         " e = Mul(m, f) }>"),
    (20, 'y = Loop(j, "", m) <body = b (t, c, g) => (c, f) { f = Concat<axis = 0>(g, m) }>'),
    (20, "h, y = Scan(row, x) <num_scan_inputs = 1, scan_input_axes = [2], scan_output_directions = [1],"
         " body = b (g, e) => (f, e) { s = ReduceMax<keepdims = 0>(e)  f = Add(g, s) }>"),
    (20, "s = SplitToSequence<axis = 1>(m)  e = SequenceEmpty()  l = SequenceLength(s)"
         " r = Loop(l, yes, e) <body = b (t, c, g) => (c, f) { p = SequenceAt(s, t)  f = SequenceInsert(g, p) }>"
         " y = ConcatFromSequence<axis = 1, new_axis = 1>(r)"),
    (20, "s = SequenceConstruct(m, other, m)  e = SequenceErase(s, i)  o = Optional(e)  g = OptionalGetElement(o)"
         " r = SequenceMap(g) <body = b (u) => (v) { h = OptionalHasElement(o)  v = Where(h, u, row) }>"
         " y = ConcatFromSequence<axis = 0>(r)"),
    (20, 'l = Abs(lengths)  y, h, c = LSTM<hidden_size = 2, direction = "bidirectional", layout = 1, clip = 3.0>'
         "(hidden, gates, loops, biases, l)"),
    (20, "h, y = GRU<hidden_size = 2, linear_before_reset = 1>(hidden, six, again)"),
    (20, 'y = RNN<hidden_size = 4, activations = ["Elu"], activation_alpha = [0.5]>(hidden, single, square)'),
    (20, "h = NonZero(m)  p = Transpose(h)  g = GatherND(m, p)  y = ScatterND<reduction = \"add\">(m, p, g)"),
    (20, 'g = GatherElements<axis = 1>(m, ids)  y = ScatterElements<axis = 1, reduction = "max">(m, ids, g)'),
    (24, 'h = Slice(x, one, two, two)  l = Cast<to = 7>(lengths)  y = TensorScatter<mode = "circular">(x, h, l)'),
    (20, "h, p = TopK<axis = 1, largest = 0>(m, two)  y = OneHot<axis = 1>(p, j, pair)"),
    (20, "u, f, y = Unique<axis = 1, sorted = 0>(m)"),
    (20, "p = Less(row, level)  d = Not(p)  h = Compress<axis = 1>(m, d)  y = EyeLike<k = 1>(h)"),
    (20, "s = ReduceMax<keepdims = 0>(ids)  r = Range(i, s, i)  g = ReduceMin(ids)  f = Reshape(g, one)"
         " h = Slice(row, f, two)  c = Cast<to = 1>(r)  y = Concat<axis = 0>(c, h)"),
    (20, "b = Slice(hidden, one, fifth, two)  t = Transpose<perm = [0, 2, 1]>(hidden)"
         " y = NonMaxSuppression<center_point_box = 1>(b, t, two, level, level)"),
    (20, 'g = AffineGrid(theta, size)  y = GridSample<padding_mode = "reflection">(fixed, g)'),
    (20, "a = RoiAlign<output_height = 2>(fixed, boxes, images)  b = MaxRoiPool<pooled_shape = [2, 2]>(fixed, rois)"
         " y = Add(a, b)"),
    (20, "y = DeformConv<group = 2>(fixed, filters, shifts, channels)"),
    (20, "h, p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(fixed)  g = LRN<size = 3>(h)"
         " y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(g, p)"),
    (20, "h = Flatten<axis = 2>(fixed)  g = Reshape(h, columns)  y = Col2Im<pads = [0, 0, 1, 1]>(g, pair, block)"),
    (20, "h = STFT(m, i, channels)  y = DFT<inverse = 1>(h, j, i)"),
    (20, "y = MelWeightMatrix(j, j, j, level, top)"),
    (20, 'h = Einsum<equation = "...ij,...kj->...ik">(fixed, fixed)  y = Hardmax<axis = 0>(h)'),
    (20, "h = Det(matrix)  a = LpPool<kernel_shape = [2, 2], p = 3>(x)  b = GlobalLpPool(a)"
         " c = LpNormalization<axis = 1>(b)  y = Add(c, h)"),
    (29, "l = Cast<to = 7>(lengths)  h = ReverseSequence<batch_axis = 0, time_axis = 1>(m, l)  b = BitCast<to = 6>(h)"
         " f = BitCast<to = 1>(b)  g = CumProd<exclusive = 1>(f, i)  y = LogCumSumExp<axis = 1>(g)"),
    (20, "u = RandomUniform<shape = [6], seed = 1.0>()  r = RandomNormalLike<seed = 2.0>(m)  c = Bernoulli(u)"
         " h = Sum(r, c)  y = Multinomial<sample_size = 2>(h)"),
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
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1, "com.microsoft": 1]>'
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
