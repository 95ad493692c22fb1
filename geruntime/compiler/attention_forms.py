"""The form in which the prebuilt kernel takes an attention, and the pass that gives it that."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from geruntime.compiler.geometry import MAX_HEAD_SIZE
from geruntime.graph import dims, table
from geruntime.graph.attention import Attention
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Dim, Sizes
from geruntime.graph.ir import Graph, Node
from geruntime.graph.kv_cache import AppendTokens
from geruntime.graph.op import Kind, Op, Type, row
from geruntime.graph.reference_ops import Array
from geruntime.graph.rewriting import Rewriter, rewrite

_TOKENS_FIRST = (0, 2, 1, 3)


@row("tiled_attention", Kind.MATMUL)
class TiledAttention(Op):
    """Attention on operands of four axes, which gives (batch, tokens, heads, size), as the product after it reads."""

    is_internal = True
    form: Attention

    def infer(self, check: Checks, *operands: Value) -> Type:
        dtype, (batch, heads, tokens, size) = self.form.infer(check, *operands)
        return dtype, (batch, tokens, heads, size)

    def reference(self, sizes: Sizes, *arrays: Array) -> Array:
        return self.form.reference(sizes, *arrays).transpose(_TOKENS_FIRST)

    def __str__(self) -> str:
        return str(self.form)


@row("attended_cache", Kind.CALL)
class AttendedCache(Op):
    """An attention's keys or values, as `AppendTokens` gives them, or with no starts as a concatenation does.

    The attention reads the past and the new tokens where they lie, and copies them here while they are at hand.
    """

    is_internal = True
    length: Dim

    def infer(self, check: Checks, past: Value, new: Value, *starts: Value) -> Type:
        return new.dtype, (*new.shape[:2], self.length, new.shape[3])

    def reference(self, sizes: Sizes, past: Array, new: Array, *starts: Array) -> Array:
        if starts:
            return AppendTokens(self.length).reference(sizes, past, new, *starts)
        return np.concatenate([past, new], axis=2)


def is_tileable(node: Node, q: Node, v: Node, takes_whole: Callable[[Node], bool]) -> bool:
    """Tell whether the device has the kernel, and that takes these heads, whose sizes decide its tile memory."""
    fits = all(isinstance(size := x.shape[-1], int) and 0 < size <= MAX_HEAD_SIZE for x in (q, v))
    return fits and takes_whole(replace(node, op=TiledAttention(Attention())))


def tile_attention(graph: Graph, takes_whole: Callable[[Node], bool]) -> Graph:
    """Give each attention one batch axis and the kernel's order of results, and let it take over its cache."""
    tiled = {
        node
        for node in graph.nodes
        if isinstance(node.op, Attention) and is_tileable(node, node.inputs[0], node.inputs[2], takes_whole)
    }
    if not tiled:
        return graph
    caches = set(_caches(graph, tiled))

    def rule(b: Rewriter, node: Node) -> Node | None:
        if b.original in caches:
            return b.add(AttendedCache(node.shape[2]), *node.inputs)
        return _tiled(b, node) if b.original in tiled else None

    return rewrite(graph, rule)


def _tiled(b: Builder, node: Node) -> Node:
    assert isinstance(node.op, Attention)

    def with_four_axes(x: Node) -> Node:
        padded = (*[1] * (node.rank - x.rank), *x.shape)
        if any(size != 1 for size in padded[:-3]):
            x = b.broadcast_to(x, (*node.shape[:-3], *padded[-3:]))
        return b.reshape(x, (dims.product(x.shape[:-3]), *padded[-3:]))

    q, k, v, scale, *masking = node.inputs
    operands = [*map(with_four_axes, (q, k, v)), scale, *map(with_four_axes, masking[:1]), *masking[1:]]
    tiled = b.add(TiledAttention(node.op), *operands)
    return b.reshape(tiled if node.shape[-3] == 1 else b.transpose(tiled, _TOKENS_FIRST), node.shape)


def _caches(graph: Graph, attentions: set[Node]) -> Iterator[Node]:
    """Yield the keys and values that grow alike, and that nothing reads but their attention and the caller."""
    live, readers = set(graph.results), Counter[Node]()
    for node in reversed(graph.nodes):
        if node in live or node.op.has_effect:
            live.update(node.inputs)
            readers.update(node.inputs)
    growths: dict[Node, object] = {}
    for node in graph.nodes:
        if isinstance(node.op, AppendTokens) or (
            node.op == table.Concat(2) and (node.rank, len(node.inputs)) == (4, 2)
        ):
            past, new, *starts = node.inputs
            if readers[node] == 1 and node not in graph.updates.values():
                growths[node] = past.shape[2], new.shape[2], starts
        elif isinstance(node.op, table.Update) or node.op.kind in (Kind.CALL, Kind.CONTROL):
            growths.clear()  # it may write over a past before the attention has read that
        elif node in attentions and node in live:
            k, v = node.inputs[1:3]
            if k in growths and growths[k] == growths.get(v):
                yield from (k, v)
