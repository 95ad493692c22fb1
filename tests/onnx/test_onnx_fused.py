"""The attention, norms and activations that ONNX Runtime's tools write."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import geruntime as ge
from tests.onnx.many_nodes import Fed, Net, levels, normal, one, op_names, same_draws, scales  # noqa: F401

ANGLES = np.outer(np.arange(20), 0.5 ** np.arange(8)).astype(np.float32)
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)


def tokens(hidden, count=5, dtype=np.float32):
    return Fed(normal(2, count, hidden, dtype=dtype), ("batch", f"tokens{count}"))


def cache(heads, count, dtype=np.float32):
    return Fed(normal(2, heads, count, 16, dtype=dtype), ("batch", heads, f"past{count}"))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_norms(dtype, tolerance):
    net, x = Net(), tokens(24, dtype=dtype)
    scale, shift, bias = normal(3, 24, dtype=dtype)
    net.add("SimplifiedLayerNormalization", x, scale, epsilon=0.1)
    net.add("ms.SkipLayerNormalization", x, tokens(24, dtype=dtype), scale, shift, bias, outputs=(0, 3))
    net.add("ms.SkipSimplifiedLayerNormalization", x, normal(5, 24, dtype=dtype), scale, bias, outputs=(0, 3))
    net.check(tolerance)


def test_activations_products_and_embeddings():
    net, x = Net(), tokens(24)
    net.add("ms.Gelu", x)
    net.add("ms.BiasGelu", x, normal(24))
    net.add("ms.FastGelu", x, normal(24))
    net.add("ms.QuickGelu", x)
    net.add("ms.FusedMatMul", x, tokens(24), transB=1, alpha=0.3)
    net.add(
        "ms.FusedMatMul", Fed(normal(6, 2, 3, 4)), normal(6, 2, 3, 5), transA=1, transBatchA=1, transBatchB=1
    )
    net.add(
        "ms.FusedGemm",
        Fed(normal(3, 4)),
        normal(5, 4),
        normal(5),
        transB=1,
        activation="Elu",
        activation_alpha=0.3,
    )
    image = Fed(normal(1, 2, 5, 4))
    net.add(
        "ms.FusedConv", image, normal(2, 2, 3, 3), normal(2), image, pads=[1] * 4, activation="Clip",
        activation_params=[0.0, 6.0],
    )  # fmt: skip
    ids, kinds = (Fed(levels(np.int32, 2, 5, low=0, high=high), ("batch", "tokens5")) for high in (8, 1))
    words, places, norm = normal(9, 24), normal(12, 24), normal(2, 24)
    mask = Fed(np.int32([[1, 1, 1, 0, 0], [1] * 5]))
    net.add(
        "ms.EmbedLayerNormalization", ids, kinds, words, places, normal(2, 24), *norm, mask, outputs=(0, 1, 2)
    )
    net.add("ms.EmbedLayerNormalization", ids, None, words, places, None, *norm, None, ids, outputs=(0, 1))
    stored = [levels(np.int8, *rows, 24) for rows in [(9,), (12,), (2,), (), ()]]
    net.add(
        "ms.QEmbedLayerNormalization",
        ids,
        kinds,
        *stored,
        mask,
        *scales(5),
        *levels(np.int8, 5),
        outputs=(0, 1),
    )
    net.check()


def test_rotary_embeddings():
    net, places = Net(), Fed(levels(np.int64, 2, 5, low=0, high=19))
    net.add("ms.RotaryEmbedding", tokens(48), places, COS, SIN)
    net.add("ms.RotaryEmbedding", cache(3, 5), Fed(np.array([7])), COS, SIN, interleaved=1)
    net.add("ms.RotaryEmbedding", tokens(48), places, COS, SIN, num_heads=2, rotary_embedding_dim=16)
    net.add(
        "RotaryEmbedding", tokens(48), COS, SIN, places, num_heads=2, rotary_embedding_dim=16, interleaved=1
    )
    net.check()


def test_attention_with_its_own_projection():
    net, x, projection = Net(), Fed(normal(2, 5, 12)), (normal(12, 96) / 3, normal(96))
    flags = np.int32([[1, 0, 1, 1, 0], [0] * 5])
    for mask in (
        None,
        flags[:1].repeat(2, 0),
        np.int32([3, 5]),
        np.int32([4, 5, 1, 2]),
        np.int32(normal(2, 5, 5) > -1),
    ):
        net.add("ms.Attention", x, *projection, mask if mask is None else Fed(mask), num_heads=2)
    net.add("ms.Attention", x, *projection, Fed(flags), num_heads=2, mask_filter_value=-3.0, scale=0.1)
    net.add(
        "ms.Attention",
        x,
        *projection,
        None,
        None,
        normal(1, 2, 5, 5),
        num_heads=2,
        qkv_hidden_sizes=[40, 40, 16],
    )
    past = Fed(normal(2, 2, 2, 3, 16))
    net.add(
        "ms.Attention", x, *projection, np.int32([8, 6]), past, num_heads=2, unidirectional=1, outputs=(0, 1)
    )
    quantized = Fed(levels(np.uint8, 2, 5, 12)), levels(np.int8, 12, 96, low=-63, high=63), normal(96)
    net.add(
        "ms.QAttention",
        *quantized,
        scales(),
        scales(96, about=0.005),
        np.int32([3, 5]),
        np.uint8(128),
        num_heads=2,
    )
    assert op_names(net).count("attention") == len(net.nodes)
    net.check()


def test_multi_head_attention():
    net, own, others = Net(), [tokens(32) for _ in range(3)], (tokens(32, 7), tokens(16, 7))
    net.add(
        "ms.MultiHeadAttention",
        own[0],
        *others,
        normal(80),
        np.int32([4, 7]),
        normal(2, 1, 5, 7),
        num_heads=2,
    )
    net.add("ms.MultiHeadAttention", own[0], *others, num_heads=2, unidirectional=1)
    net.add("ms.MultiHeadAttention", own[0], cache(2, 7), cache(2, 7), normal(96), num_heads=2, scale=0.1)
    net.add(
        "ms.MultiHeadAttention", *own, normal(96), np.int32([[1] * 8, [0, 0, 1, 1, 1, 1, 1, 1]]), None,
        cache(2, 3), cache(2, 3), num_heads=2, unidirectional=1, outputs=(0, 1, 2),
    )  # fmt: skip
    net.add("ms.MultiHeadAttention", *own, None, None, normal(1, 2, 5, 5), num_heads=2, outputs=(0, 3))
    net.types[net.outputs[-1]] = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    net.check()


def grouped(net, count, held, lengths, *more, total=None, dtype=np.float32, packed=False, **attributes):
    """Add a GroupQueryAttention of `count` new tokens. Each row then has its one of `lengths`."""
    new = (
        [tokens(128, count, dtype), None, None] if packed else [tokens(n, count, dtype) for n in (64, 32, 32)]
    )
    past = [None if held is None else cache(2, held, dtype) for _ in range(2)]
    ends, total = Fed(np.int32(lengths) - 1, ("batch",)), np.int32(total or max(lengths))
    net.add(
        "ms.GroupQueryAttention", *new, *past, ends, total, *more,
        num_heads=4, kv_num_heads=2, outputs=(0, 1, 2), **attributes,
    )  # fmt: skip
    return net


def test_group_query_attention():
    net = Net()
    grouped(net, 5, 0, [5, 5], COS, SIN, do_rotary=1, packed=True)
    grouped(net, 5, None, [5, 3], local_window_size=2)
    grouped(net, 1, 6, [7, 4], COS, SIN, do_rotary=1, rotary_interleaved=1, scale=0.1)
    grouped(net, 1, 9, [3, 5], local_window_size=3)
    grouped(net, 1, 6, [7, 7], COS, SIN, np.array([[9], [2]]), normal(2, 1, 1, 7), do_rotary=1)
    grouped(net, 5, 0, [5, 5], COS, SIN, levels(np.int64, 2, 5, low=0, high=9), do_rotary=1)
    grouped(net, 1, 6, [7, 5], None, None, None, None, normal(4))
    grouped(net, 5, None, [5, 5], smooth_softmax=1, softcap=2.0)
    assert op_names(net).count("attention") == len(net.nodes) - 1
    net.check()


def test_a_total_length_that_is_fed_needs_no_graph_of_its_own():
    net = Net()
    new, past = [tokens(128, 1), None, None], [cache(2, 6), cache(2, 6)]
    lengths = Fed(np.int32([6, 2])), Fed(np.int32(7))
    net.add("ms.GroupQueryAttention", *new, *past, *lengths, num_heads=4, kv_num_heads=2, outputs=(0, 1, 2))
    assert isinstance(ge.from_onnx(net.model), ge.Graph)
    net.check()


def test_group_query_attention_in_float16():
    grouped(Net(), 1, 6, [7, 4], np.float16(COS), np.float16(SIN), do_rotary=1, dtype=np.float16).check(2e-3)


@pytest.mark.parametrize("lengths", [[7, 9], [7, -1]])
def test_a_length_outside_the_cache_is_an_error(lengths):
    with pytest.raises(ge.GeError, match=r"GroupQueryAttention.*out of bounds"):
        grouped(Net(), 1, 6, lengths, total=7).run()


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("ms.MultiHeadAttention", [tokens(32)] * 3, {"num_heads": 5}, "into 5 heads"),
        ("ms.MultiHeadAttention", [tokens(32)] * 3, {"num_heads": -1}, "cannot be -1 heads"),
        ("ms.MultiHeadAttention", [tokens(32)] * 2, {"num_heads": 2}, "once each"),
        (
            "ms.Attention",
            [tokens(4), normal(4, 12)],
            {"num_heads": 2, "do_rotary": 1},
            "do_rotary is not supported",
        ),
        ("ms.Gelu", [tokens(4)], {"alpha": 1.0}, "attribute 'alpha' is not supported"),
        ("ms.QuickGelu", [tokens(4)] * 2, {}, "at most 1 inputs"),
        ("ms.MoE", [tokens(4)], {}, "not supported: com.microsoft.MoE"),
    ],
)
def test_what_does_not_fit_is_refused(op, operands, attributes, message):
    with pytest.raises(ge.GeError, match=message):
        ge.from_onnx(one(op, *operands, **attributes).model)
