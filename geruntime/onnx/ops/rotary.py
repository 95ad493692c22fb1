"""Rotary position embeddings, and the heads that they and attention split a hidden axis into."""

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.graph import composites
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.onnx.rules import OnnxBuilder, lowers

SWAP_HEADS = (0, 2, 1, 3)


def split_heads(b: OnnxBuilder, x: Node, heads: Dim) -> Node:
    """Return (batch, tokens, hidden) as (batch, heads, tokens, size)."""
    if x.rank != 3:
        b.fail(f"expected (batch, tokens, hidden), got shape {x.shape}")
    b.require_at_most(1, heads, "there cannot be {} heads", heads)
    b.require(x.shape[2] % heads, [0], "cannot split shape {} into {} heads", x.shape, heads)
    return b.transpose(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), SWAP_HEADS)


def merge_heads(b: OnnxBuilder, x: Node) -> Node:
    """Undo `split_heads`."""
    batch, heads, tokens, size = x.shape
    return b.reshape(b.transpose(x, SWAP_HEADS), (batch, tokens, heads * size))


def rows_at(b: OnnxBuilder, table: Node, ids: Node) -> Node:
    """Pick rows of a table. A negative id is an error, and does not count from the end."""
    b.common_dtype("an index", "iu", ids)
    ids = b.cast(ids, INT64)
    return composites.take(
        b, table, b.where(b.apply("less", ids, 0), b.apply("subtract", ids, table.shape[0]), ids), 0
    )


def rotated(b: OnnxBuilder, x: Node, cos: Node, sin: Node, interleaved: int) -> Node:
    """Turn the first pairs of x (batch, heads, tokens, size) by angles (batch, tokens, pairs).

    A pair is two neighbours if `interleaved`, and else one from each half.
    """
    b.common_dtype("rotation", "f", x, cos, sin)
    (batch, heads, tokens, size), pairs = x.shape, cos.shape[-1]
    b.require_at_most(2 * pairs, size, "heads of size {} do not hold {} pairs", size, pairs)
    axis = 4 if interleaved else 3
    shape = (batch, heads, tokens, *((pairs, 2) if interleaved else (2, pairs)))
    paired = composites.widened(b, b.reshape(composites.span(b, x, 3, 0, 2 * pairs), shape))
    cos, sin = (
        composites.insert_axes(b, b.broadcast_to(composites.widened(b, y), (batch, tokens, pairs)), [1, axis])
        for y in (cos, sin)
    )
    # With its partner as a mirrored view, each element is one formula, and the halves need no joining.
    partners = composites.slice_axes(b, paired, {axis: slice(None, None, -1)})
    signs = b.constant(np.array([-1, 1], paired.dtype.numpy).reshape(2, *[1] * (4 - axis)))
    turned = b.apply(
        "add",
        b.apply("multiply", paired, cos),
        b.apply("multiply", partners, b.apply("multiply", sin, signs)),
    )
    front = b.reshape(b.cast(turned, x.dtype), (batch, heads, tokens, 2 * pairs))
    return b.update_slice(x, front, (0,) * 4, (1,) * 4)


@lowers("RotaryEmbedding")
def _rotary_embedding(
    b: OnnxBuilder,
    x: Node,
    cos: Node,
    sin: Node,
    positions: Node | None = None,
    *,
    interleaved: int,
    num_heads: Dim = 0,
    rotary_embedding_dim: int,
) -> Node:
    heads = x if x.rank == 4 else split_heads(b, x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    b.require(2 * cos.shape[-1], [width], "a cache of shape {} does not turn {} elements", cos.shape, width)
    if positions:
        cos, sin = rows_at(b, cos, positions), rows_at(b, sin, positions)
    turned = rotated(b, heads, cos, sin, interleaved)
    return turned if x.rank == 4 else b.reshape(merge_heads(b, turned), x.shape)


@lowers("com.microsoft.RotaryEmbedding", limits="no packed batches")
def _contrib_rotary_embedding(
    b: OnnxBuilder,
    x: Node,
    positions: Node,
    cos: Node,
    sin: Node,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Node:
    """ONNX Runtime ignores `scale`. Unless told how much to turn, it takes the size of a head from the cache."""
    if is_packed_batching:
        b.refuse("is_packed_batching")
    if positions.rank < 2:  # that of the first token
        positions = b.apply("add", b.iota(x.shape[-2]), b.reshape(positions, ()))
    heads = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[-1])
    if rotary_embedding_dim:
        cos, sin = (composites.slice_axes(b, y, {-1: slice(rotary_embedding_dim // 2)}) for y in (cos, sin))
    return _rotary_embedding(
        b,
        x,
        cos,
        sin,
        positions,
        interleaved=interleaved,
        num_heads=heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )
