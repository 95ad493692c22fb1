"""Finds attention that is written out as two products with a softmax between them, by an exporter or in NumPy."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from geruntime.compiler.attention_forms import is_tileable
from geruntime.compiler.constants import viewed_constant
from geruntime.core.dtypes import FLOAT32, FLOAT64
from geruntime.graph import dims, table
from geruntime.graph.attention import Attention
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import OPS, Kind
from geruntime.graph.rewriting import Rewriter, rewrite

# With fewer scores in a head, setting up its unit costs more than fused loops over all the heads do.
MIN_SCORES = 128


@dataclass
class _Found:
    """The operands of one attention, in the old graph."""

    q: Node
    transposed_keys: Node
    v: Node
    # What the scores are multiplied by, and what they are divided by.
    factor: Node | None = None
    divisor: Node | None = None
    mask: Node | None = None
    fill: Node | None = None
    # Whether the mask says which keys are hidden.
    is_inverted: bool = False
    clears_nan: bool = False
    # Whatever lies between the two products, the first included.
    inner: list[Node] = field(default_factory=list)


def match_attention(graph: Graph, takes_whole: Callable[[Node], bool]) -> Graph:
    """Replace softmax(q @ k.T * scale + mask) @ v by the op, where the device takes that and nothing else needs a part.

    Besides the order of the sums, a score moves by 3 ulp of the largest, and a weight by 4 ulp for each 64 keys. NaN
    spreads as it did, but a row that a guard against NaN clears is zeros even if a value is not finite.
    """
    found = {node: match for node in graph.nodes if (match := _Matcher().attention(node))}
    if not found:
        return graph
    readers = Counter([*graph.results, *(x for node in graph.nodes for x in node.inputs)])

    def replacement(b: Rewriter, node: Node) -> Node | None:
        if (match := found.get(b.original)) is None:
            return None
        inner = set(match.inner)
        own = Counter(x for reader in (b.original, *inner) for x in reader.inputs)
        if any(own[x] != readers[x] for x in inner):
            return None
        return _build(b, node, match) if is_tileable(node, match.q, match.v, takes_whole) else None

    return rewrite(graph, replacement)


class _Matcher:
    def __init__(self) -> None:
        self._inner: list[Node] = []

    def attention(self, node: Node) -> _Found | None:
        if not isinstance(node.op, table.MatMul) or node.dtype.kind != "f":
            return None
        weights, v = node.inputs
        guarded = self._guarded(weights)
        if (scores := self._softmax_of(guarded or weights)) is None:
            return None
        found = _Found(node, node, v, clears_nan=bool(guarded), inner=self._inner)
        if not (self._masked_product(scores, found) or self._product(scores, found)):
            return None
        queries, keys = found.q.shape[-2], found.transposed_keys.shape[-1]
        is_stretched = scores.shape[-2:] != (queries, keys)  # by the mask
        is_packed = viewed_constant(found.transposed_keys) or viewed_constant(v)
        return None if is_stretched or is_packed or dims.when_large(queries * keys) < MIN_SCORES else found

    def _masked_product(self, node: Node, found: _Found) -> bool:
        """Match product + mask, or where(mask, product, fill), either way round."""
        if terms := self._operands(node, OPS["add"]):
            for product, mask in (terms, terms[::-1]):
                if self._product(product, found):
                    found.mask = mask
                    return True
        elif choice := self._operands(node, table.Where()):
            mask, yes, no = choice
            for product, fill in ((yes, no), (no, yes)):
                if not fill.rank and self._product(product, found):
                    found.mask, found.fill, found.is_inverted = mask, fill, fill is yes
                    return True
        return False

    def _respelled(self, node: Node) -> Node:
        """Look through reshapes that change nothing in the end, as when an axis is dropped and put back."""
        chain = [node]
        while isinstance(chain[-1].op, table.Reshape):
            chain.append(chain[-1].inputs[0])
        depth = max(at for at, x in enumerate(chain) if x.shape == node.shape)
        self._inner += chain[:depth]
        return chain[depth]

    def _operands(self, node: Node, op: object) -> tuple[Node, ...]:
        if (node := self._respelled(node)).op != op:
            return ()
        self._inner.append(node)
        return tuple(map(self._respelled, node.inputs)) if node.op.kind is Kind.REDUCE else node.inputs

    def _guarded(self, node: Node) -> Node | None:
        """Return x, if `node` is where(isnan(x), 0, x)."""
        match self._operands(node, table.Where()):
            case (test, zero, x) if _constant(zero) == 0 and self._operands(test, OPS["isnan"]) == (x,):
                return x
        return None

    def _softmax_of(self, weights: Node) -> Node | None:
        last = (weights.rank - 1,)
        if not (quotient := self._operands(weights, OPS["divide"])):
            return None
        powers = self._respelled(quotient[0])
        total, shifted = self._operands(quotient[1], table.Sum(last)), self._operands(powers, OPS["exp"])
        if total != (powers,) or not shifted:
            return None
        if not (difference := self._operands(shifted[0], OPS["subtract"])):
            return None
        scores = self._respelled(difference[0])
        return scores if self._operands(difference[1], table.Max(last)) == (scores,) else None

    def _product(self, node: Node, found: _Found) -> bool:
        """Match q @ k.T, perhaps widened to float64, and scaled."""
        known, factor, divisor = len(self._inner), None, None
        if pair := self._operands(node, OPS["multiply"]):
            factor, node = sorted(pair, key=lambda x: x.rank)
        elif pair := self._operands(node, OPS["divide"]):
            node, divisor = pair
        (node,) = self._operands(node, table.Cast(FLOAT64)) or (node,)
        operands = self._operands(node, table.MatMul())
        is_scalar = not (factor and factor.rank) and (not divisor or _has_reciprocal(divisor))
        if not operands or node.dtype not in (FLOAT32, FLOAT64) or not is_scalar:
            del self._inner[known:]
            return False
        (found.q, found.transposed_keys), found.factor, found.divisor = operands, factor, divisor
        return True


def _constant(x: Node) -> float | None:
    return float(x.op.value.item()) if isinstance(x.op, table.Constant) and not x.rank else None


def _has_reciprocal(x: Node) -> bool:
    """Tell whether dividing by x is multiplying by a normal number, but for a rounding."""
    value = _constant(x)
    return value is not None and 2.0**-100 < abs(value) < 2.0**100


def _build(b: Rewriter, node: Node, found: _Found) -> Node:
    q, transposed, v = (b.current[x] for x in (found.q, found.transposed_keys, found.v))
    if transposed.op is OPS["multiply"] and abs(_constant(transposed.inputs[1]) or math.inf) <= 1:
        # The queries can take the keys' share of the scale, which saves a pass over a cache.
        q, transposed = b.apply("multiply", q, transposed.inputs[1]), transposed.inputs[0]
    k, v = _shared_heads(b, _swapped(b, transposed), v)
    leading = node.shape[:-2] or (1,)
    operands = [b.broadcast_to(b.cast(q, node.dtype), (*leading, *q.shape[-2:]))]
    operands += [b.broadcast_to(b.cast(x, node.dtype), (*leading[:-1], *x.shape[-3:])) for x in (k, v)]
    scale = b.current[found.factor] if found.factor else b.scalar(1, node.dtype)
    if found.divisor:
        scale = b.scalar(np.reciprocal(_constant(found.divisor) or 1), node.dtype)
    masking = [b.current[x] for x in (found.mask, found.fill) if x]
    if found.is_inverted:
        masking[0] = b.apply("equal", masking[0], b.scalar(False, masking[0].dtype))
    op = Attention(is_literal=True, clears_nan=found.clears_nan)
    return b.reshape(b.add(op, *operands, scale, *masking), node.shape)


def _swapped(b: Rewriter, x: Node) -> Node:
    """Return x with its last two axes exchanged, by undoing the views that had exchanged them if there are any."""
    match x:
        case Node(table.Transpose(order), [source]):
            return b.transpose(source, (*order[:-2], order[-1], order[-2]))
        case Node(table.Reshape(), [Node(table.Transpose()) as stack]) if stack.shape[-2:] == x.shape[-2:]:
            rows = _swapped(b, stack)
            rows = rows.inputs[0] if isinstance(rows.op, table.Reshape) else rows
            return b.reshape(rows, (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return b.transpose(x, (*range(x.rank - 2), -1, -2))


def _shared_heads(b: Rewriter, k: Node, v: Node) -> list[Node]:
    """Return the keys and the values with an axis of heads, and with each head once if both repeat theirs alike."""
    operands = [x if x.rank > 2 else b.reshape(x, (1, *x.shape)) for x in (k, v)]
    distinct = [_unrepeated(b, x) for x in operands]
    if distinct[0].shape[-3] == distinct[1].shape[-3] != 0:
        return distinct
    heads = b.broadcast_shapes(*(x.shape[-3:-2] for x in operands))
    return [b.broadcast_to(x, (*x.shape[:-3], *heads, *x.shape[-2:])) for x in operands]


def _unrepeated(b: Rewriter, x: Node) -> Node:
    """Undo np.repeat along the heads, which is a new axis after them, stretched and merged with them."""
    match x:
        case Node(table.Reshape(), [Node(table.Broadcast(), [single]) as stretched]):
            batch, rows = x.shape[:-3], x.shape[-2:]
            heads = stretched.shape[-4:-3]
            if (
                stretched.shape[:-4] == batch
                and stretched.shape[-2:] == rows
                and single.shape == (*batch, *heads, 1, *rows)
            ):
                wanted = (*batch, *heads, *rows)
                source = single.inputs[0] if isinstance(single.op, table.Reshape) else single
                return b.reshape(source, wanted)
    return x
