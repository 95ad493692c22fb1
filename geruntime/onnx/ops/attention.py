"""ONNX's Attention, and ONNX Runtime's forms for encoders. Each becomes the graph's one attention op."""

import math
from collections.abc import Sequence

from geruntime.core.dtypes import BOOL, FLOAT32, INT64
from geruntime.graph import composites, dims, windows
from geruntime.graph.attention import attention, score_stages, visible_keys
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.onnx.ops.integer_products import matmul_to_float
from geruntime.onnx.ops.layers import combined
from geruntime.onnx.ops.rotary import SWAP_HEADS, merge_heads, split_heads
from geruntime.onnx.rules import OnnxBuilder, lowers

_NO_SHARED_BUFFER = "no cache that past and present share"


def _with_past(
    b: OnnxBuilder, k: Node, v: Node, past_key: Node | None, past_value: Node | None
) -> tuple[Node, Node, Dim]:
    """Return all the keys, all the values, and how many of them are past."""
    if past_key and past_value:
        return b.concat([past_key, k], 2), b.concat([past_value, v], 2), past_key.shape[2]
    if past_key or past_value:
        b.fail("past_key and past_value go together")
    return k, v, 0


def each_row(b: OnnxBuilder, lengths: Node) -> Node:
    """Shape an integer for each row of the batch so that it broadcasts against the scores."""
    b.common_dtype("a length", "i", lengths)
    return b.reshape(b.cast(lengths, INT64), (dims.product(lengths.shape), 1, 1, 1))


@lowers("Attention")
def _attention(
    b: OnnxBuilder,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    lengths: Node | None = None,
    *,
    is_causal: int,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float,
    softmax_precision: int = 0,
) -> list[Node]:
    """The softmax is in float32 or the operands' wider type, whatever `softmax_precision` asks for."""
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        b.fail("a window's size is at least -1, and qk_matmul_output_mode is from 0 to 3")
    if lengths and past_key:
        b.fail("nonpad_kv_seqlen does not go with a past")
    q, k, v = (
        x if x.rank == 4 else split_heads(b, x, heads)
        for x, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
    )
    k, v, past = _with_past(b, k, v, past_key, past_value)
    queries, keys = q.shape[2], k.shape[2]
    masks = [_padded_mask(b, mask, keys)] if mask else []
    first: Dim | Node = past
    if lengths:
        masks.append(b.apply("less", b.iota(keys), each_row(b, lengths)))
        first = b.apply("subtract", each_row(b, lengths), queries)
    causal = bool(is_causal) and first == keys - queries
    before = None if left_window_size < 0 else left_window_size
    after = 0 if is_causal and not causal else None if right_window_size < 0 else right_window_size
    if (before, after) != (None, None):
        masks.append(visible_keys(b, queries, keys, first, before=before, after=after))
    softcap = max(softcap, 0)
    y = attention(b, q, k, b.cast(v, q.dtype), *masks, scale=scale, causal=causal, softcap=softcap)
    results = [y if query.rank == 4 else merge_heads(b, y), k, v]
    if b.output_count > 3:
        stages = score_stages(b, q, k, *masks, scale=scale, causal=causal, softcap=softcap)
        results.append(b.cast(stages[qk_matmul_output_mode], q.dtype))
    return results


def _padded_mask(b: OnnxBuilder, mask: Node, keys: Dim) -> Node:
    """From opset 24 on, a mask hides the keys that it is too short for."""
    mask = b.cast(mask, FLOAT32) if mask.dtype.kind in "iu" else mask
    if b.opset < 24 or not mask.rank:
        return mask
    hidden = b.scalar(False if mask.dtype is BOOL else -math.inf, mask.dtype)
    return windows.pad(b, mask, [*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1])], value=hidden)


def _unpadded(b: OnnxBuilder, mask: Node, batch: Dim, keys: Dim) -> Node:
    """Return which keys are no padding, by ONNX Runtime's kinds of mask: flags, or where each row ends and starts."""
    if mask.rank in (2, 3):
        return composites.insert_axes(b, b.apply("less", 0, mask), range(1, 5 - mask.rank))
    if mask.rank != 1:
        b.refuse(f"a mask of {mask.rank} dimensions")
    count = mask.shape[0]
    if count not in (2 * batch, 3 * batch + 2):
        b.require(count, [batch], "a mask of shape {} does not fit a batch of {}", mask.shape, batch)
    seen = b.apply("less", b.iota(keys), each_row(b, composites.span(b, mask, 0, 0, batch)))
    if count != 2 * batch:
        return seen
    starts = each_row(b, composites.span(b, mask, 0, batch, batch))
    return b.apply("bitwise_and", seen, b.apply("less_equal", starts, b.iota(keys)))


def _masks(
    b: OnnxBuilder, q: Node, k: Node, padding: Node | None, bias: Node | None, fill: float
) -> list[Node]:
    """Padding only lowers a score by `fill`, so a row that is all padding still attends."""
    masks = [bias] if bias else []
    if padding:
        seen = _unpadded(b, padding, q.shape[0], k.shape[2])
        masks.append(b.where(seen, b.scalar(0, FLOAT32), b.scalar(fill, FLOAT32)))
    return masks


def _thirds(b: OnnxBuilder, x: Node, sizes: Sequence[Dim]) -> list[Node]:
    """Split the last axis into the parts for queries, keys and values."""
    b.require(x.shape[-1], [sum(sizes)], "cannot split shape {} into {}", x.shape, tuple(sizes))
    for size in sizes:
        b.require_at_most(1, size, "cannot split shape {} into {}", x.shape, tuple(sizes))
    return [composites.span(b, x, x.rank - 1, sum(sizes[:at]), sizes[at]) for at in range(3)]


@lowers("com.microsoft.MultiHeadAttention", limits=_NO_SHARED_BUFFER)
def _multi_head_attention(
    b: OnnxBuilder,
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    bias: Node | None = None,
    padding: Node | None = None,
    attention_bias: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    past_length: Node | None = None,
    cache_indirection: Node | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Node]:
    if past_length or cache_indirection:
        b.refuse("a cache that past and present share")
    operands = [head for x in (query, key, value) if x for head in _as_heads(b, x, num_heads)]
    if len(operands) != 3:
        b.fail("its inputs do not hold queries, keys and values once each")
    if bias:
        shifts = _thirds(b, bias, [x.shape[1] * x.shape[3] for x in operands])
        # Keys and values that are already in heads come from a cache, and have their bias.
        for at in range(1 if key and key.rank == 4 else 3):
            operands[at] = b.apply("add", operands[at], b.reshape(shifts[at], (num_heads, 1, -1)))
    q = operands[0]
    k, v, past = _with_past(b, operands[1], operands[2], past_key, past_value)
    masks = _masks(b, q, k, padding, attention_bias, mask_filter_value)
    causal = bool(unidirectional) and past == k.shape[2] - q.shape[2]
    if (
        unidirectional and not causal
    ):  # ONNX Runtime counts from the first key, but the last query sees them all.
        is_last = b.apply("equal", composites.positions(b, q, 2), q.shape[2] - 1)
        masks.append(b.apply("bitwise_or", visible_keys(b, q.shape[2], k.shape[2], past, after=0), is_last))
    results = [merge_heads(b, attention(b, q, k, v, *masks, scale=scale or None, causal=causal)), k, v]
    if b.output_count > 3:
        results.append(b.cast(score_stages(b, q, k, *masks, scale=scale or None, causal=causal)[2], q.dtype))
    return results


def _as_heads(b: OnnxBuilder, x: Node, heads: int) -> list[Node]:
    """Return the operands that an input holds: several if it is (batch, tokens, heads, operands, size)."""
    if x.rank != 5:
        return [x if x.rank == 4 else split_heads(b, x, heads)]
    parts = (composites.span(b, x, 3, at, 1) for at in range(min(b.fixed(x.shape[3]), 4)))
    return [b.transpose(composites.drop_axes(b, part, [3]), SWAP_HEADS) for part in parts]


def _self_attention(
    b: OnnxBuilder,
    projected: Sequence[Node],
    padding: Node | None,
    past: Node | None,
    bias: Node | None,
    heads: int,
    fill: float,
    scale: float,
    unidirectional: int,
) -> list[Node]:
    """Return the result, and the keys stacked on the values if those are asked for."""
    q, k, v = (split_heads(b, x, heads) for x in projected)
    if past:
        b.require(past.shape[0], [2], "the past has shape {}, not (2, ...)", past.shape)
        k, v, _ = _with_past(
            b, k, v, *(composites.drop_axes(b, composites.span(b, past, 0, at, 1), [0]) for at in (0, 1))
        )
    masks = _masks(b, q, k, padding, bias, fill)
    y = merge_heads(b, attention(b, q, k, v, *masks, scale=scale or None, causal=bool(unidirectional)))
    return (
        [y, b.concat([composites.insert_axes(b, x, [0]) for x in (k, v)], 0)] if b.output_count > 1 else [y]
    )


@lowers("com.microsoft.Attention", limits=f"{_NO_SHARED_BUFFER}, and no do_rotary")
def _projecting_attention(
    b: OnnxBuilder,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    padding: Node | None = None,
    past: Node | None = None,
    attention_bias: Node | None = None,
    past_length: Node | None = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Node]:
    if do_rotary or past_present_share_buffer:
        b.refuse("do_rotary" if do_rotary else "past_present_share_buffer")
    projected = combined(b, "add", composites.matmul(b, x, weights), bias)
    parts = _thirds(b, projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3)
    return _self_attention(
        b, parts, padding, past, attention_bias, num_heads, mask_filter_value, scale, unidirectional
    )


@lowers("com.microsoft.QAttention")
def _quantized_attention(
    b: OnnxBuilder,
    x: Node,
    weights: Node,
    bias: Node,
    x_scale: Node,
    weight_scale: Node,
    padding: Node | None = None,
    x_zero: Node | None = None,
    weight_zero: Node | None = None,
    past: Node | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Node]:
    projected = matmul_to_float(b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    parts = _thirds(b, projected, [projected.shape[-1] // 3] * 3)
    return _self_attention(b, parts, padding, past, None, num_heads, mask_filter_value, scale, unidirectional)
