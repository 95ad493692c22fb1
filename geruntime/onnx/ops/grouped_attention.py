"""GroupQueryAttention: a decoder's attention, over a cache in which each row of the batch has its own length."""

from geruntime.core.dtypes import BOOL, FLOAT32, INT64
from geruntime.graph import composites, dims, windows
from geruntime.graph.attention import attention, visible_keys
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.kv_cache import AppendTokens
from geruntime.onnx.ops.attention import each_row
from geruntime.onnx.ops.rotary import merge_heads, rotated, rows_at, split_heads
from geruntime.onnx.ops.windows import pad_or_crop
from geruntime.onnx.rules import OnnxBuilder, lowers


def _at_most(b: OnnxBuilder, counts: Node, limit: Dim) -> Node:
    """Return counts, which the run checks to be from 0 to `limit`. Unlike checks, equal lookups are merged."""
    return rows_at(b, b.iota(limit + 1), counts)


def _appended(b: OnnxBuilder, past: Node | None, new: Node, starts: Node, length: Dim) -> Node:
    """Return a cache of `length`: in each row its past up to its start, the new tokens, and zeros."""
    if past is None:
        past = composites.span(b, new, 2, 0, 0)
    message = "a past of shape {} does not go with new tokens of shape {}"
    b.require(past.rank, [4], message, past.shape, new.shape)
    shape = (*new.shape[:2], past.shape[2], new.shape[3])
    for size, wanted in zip(past.shape, shape, strict=True):
        b.require(size, [wanted], message, past.shape, new.shape)
    return b.add(AppendTokens(length), b.assume_shape(past, shape), new, starts)


def _with_sink(b: OnnxBuilder, k: Node, v: Node, masks: list[Node], sink: Node) -> list[Node]:
    """Return keys, values and masks with one more key, whose score is `sink` and whose value is zero."""

    def extended(x: Node, axis: int, fill: Node | None = None) -> Node:
        return windows.pad(b, x, [(0, int(at == x.rank + axis)) for at in range(x.rank)], value=fill)

    keys = k.shape[2]
    score = b.where(b.apply("equal", b.iota(keys + 1), keys), sink, b.scalar(0, sink.dtype))
    masks = [extended(mask, -1, b.scalar(mask.dtype is BOOL, mask.dtype)) for mask in masks]
    return [extended(k, -2), extended(v, -2), *masks, score]


@lowers(
    "com.microsoft.GroupQueryAttention",
    varying="total_sequence_length",
    limits="no quantised or sliding cache, norms of queries and keys, or output of scores",
)
def _group_query_attention(
    b: OnnxBuilder,
    query: Node,
    key: Node | None,
    value: Node | None,
    past_key: Node | None,
    past_value: Node | None,
    seqlens_k: Node,
    total_sequence_length: Node,
    cos: Node | None = None,
    sin: Node | None = None,
    positions: Node | None = None,
    bias: Node | None = None,
    head_sink: Node | None = None,
    k_scale: Node | None = None,
    v_scale: Node | None = None,
    q_norm_weight: Node | None = None,
    k_norm_weight: Node | None = None,
    query_seqlens: Node | None = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Node]:
    if k_scale or v_scale or q_norm_weight or k_norm_weight or query_seqlens:
        b.refuse("an input after head_sink")
    if bool(key) != bool(value) or bool(past_key) != bool(past_value):
        b.fail("keys and values go together")
    if min(num_heads, kv_num_heads) < 1:
        b.fail(f"there cannot be {min(num_heads, kv_num_heads)} heads")
    if key and value:
        q, k, v = split_heads(b, query, num_heads), *(split_heads(b, x, kv_num_heads) for x in (key, value))
    else:
        packed = split_heads(b, query, num_heads + 2 * kv_num_heads)
        q = composites.span(b, packed, 1, 0, num_heads)
        k, v = (composites.span(b, packed, 1, num_heads + at, kv_num_heads) for at in (0, kv_num_heads))
    (batch, _, tokens, _), (total,) = q.shape, b.sizes(total_sequence_length)
    b.require(k.shape[2], [tokens], "keys of shape {} do not go with queries of shape {}", k.shape, q.shape)
    b.require_at_most(tokens, total, "a total length of {} does not hold {} new tokens", total, tokens)
    held = past_key.shape[2] if past_key else 0
    length = dims.maximum(total, held)
    ends = _at_most(b, b.apply("add", b.broadcast_to(each_row(b, seqlens_k), (batch, 1, 1, 1)), 1), length)
    # A row that ends before the new tokens do is a first prompt, padded on the right.
    starts = _at_most(b, b.apply("maximum", b.apply("subtract", ends, tokens), 0), held)
    if do_rotary:
        if not (cos and sin):
            b.fail("do_rotary needs cos_cache and sin_cache")
        places = b.apply("add", b.reshape(starts, (batch, 1)), b.iota(tokens))
        if positions:  # Of a first prompt's positions, only the very first counts.
            b.require_at_most(1, dims.product(positions.shape), "position_ids is empty")
            counted = b.apply("add", composites.span(b, composites.flattened(b, positions), 0, 0, 1), places)
            places = b.where(b.apply("equal", b.scalar(total, INT64), tokens), counted, positions)
        cos, sin = rows_at(b, cos, places), rows_at(b, sin, places)
        q, k = (rotated(b, x, cos, sin, rotary_interleaved) for x in (q, k))
    present = [_appended(b, past, new, starts, length) for past, new in ((past_key, k), (past_value, v))]
    before = local_window_size - 1 if local_window_size > 0 else None
    masks = [
        visible_keys(b, tokens, length, starts, before=before, after=0 if causal else None),
        b.apply("less", b.iota(length), ends),
    ]
    if bias:
        masks.append(pad_or_crop(b, bias, [*[(0, 0)] * (bias.rank - 1), (0, length - bias.shape[-1])]))
    operands = [*present, *masks]
    if head_sink or smooth_softmax == 1:
        sink = b.reshape(head_sink, (num_heads, 1, 1)) if head_sink else b.scalar(0, FLOAT32)
        operands = _with_sink(
            b, present[0], present[1], [b.apply("bitwise_and", *masks[:2]), *masks[2:]], sink
        )
    return [
        merge_heads(b, attention(b, q, *operands, scale=scale or None, softcap=max(softcap, 0))),
        *present,
    ]
