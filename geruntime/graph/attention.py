"""Attention: the op, and the masks around it that both front ends need."""

import math

import numpy as np

from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, table
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind, Type, row
from geruntime.graph.reference_ops import Array
from geruntime.graph.table.products import product_dtype

_UNGROUPED = "the heads of queries of shape {} do not fall into groups for keys of shape {}"
_MISFIT = "queries, keys and values of shapes {}, {} and {} do not fit one another"


@row("attention", Kind.MATMUL)
class Attention(Composite):
    """softmax(q @ k.T * scale) @ v, for (..., heads, tokens, size). Neighbouring heads of q may share one of k and v.

    A mask of floats is added to the scores. Where one of truth values is false, the score is `fill`.
    """

    # Whether each query sees only the keys up to its own, which for the last query is the last.
    causal: bool = False
    # Whether it stands for the formula as written, in which a query that sees no key gives NaN, as does a value of
    # NaN under a weight of 0. If not, the first gives zeros, and the second may not be read.
    is_literal: bool = False
    # Whether a query whose weights are NaN gives zeros, as in the export of PyTorch's attention.
    clears_nan: bool = False

    def infer(self, check: Checks, q: Value, k: Value, v: Value, scale: Value, *masking: Value) -> Type:
        dtype = product_dtype(check, self.name, "f", 3, q, k, v)
        if (q.shape[:-3], q.shape[-1], k.shape[:-1]) != (k.shape[:-3], k.shape[-1], v.shape[:-1]):
            check.fail(_MISFIT.format(q.shape, k.shape, v.shape))
        check.require_at_most(1, k.shape[-3], _UNGROUPED, q.shape, k.shape)
        check.require(q.shape[-3] % k.shape[-3], [0], _UNGROUPED, q.shape, k.shape)
        kinds = [x.dtype for x in (scale, *masking)]
        if kinds not in ([dtype], [dtype, dtype], [dtype, BOOL, dtype]) or any(
            x.rank for x in (scale, *masking[1:])
        ):
            check.fail(
                f"attention takes a {dtype} scale, and a mask of that or of bool with a fill", GeTypeError
            )
        scores = (*q.shape[:-1], k.shape[-2])
        if masking and check.common_shape(masking[0].shape, scores) != scores:
            check.fail(f"a mask of shape {masking[0].shape} does not fit scores of shape {scores}")
        return dtype, (*q.shape[:-1], v.shape[-1])

    def decompose(self, b: Builder, q: Node, k: Node, v: Node, scale: Node, *masking: Node) -> Node:
        """Store all the scores."""
        scores = _masked(b, scaled_scores(b, q, k, scale), *masking)
        if self.causal:
            seen = visible_keys(b, q.shape[-2], k.shape[-2], k.shape[-2] - q.shape[-2], after=0)
            scores = b.where(seen, scores, b.scalar(-math.inf, q.dtype))
        weights = composites.softmax(b, scores, [-1]) if self.is_literal else guarded_softmax(b, scores)
        if self.clears_nan:
            weights = b.where(b.apply("isnan", weights), b.scalar(0, q.dtype), weights)
        return grouped_product(b, weights, v)

    def reference(self, sizes: Sizes, q: Array, k: Array, v: Array, scale: Array, *masking: Array) -> Array:
        """Repeat the shared heads, which the decomposition does not."""
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
        scores = q @ np.swapaxes(k, -1, -2) * scale
        if masking:
            scores = np.where(masking[0], scores, masking[1]) if masking[1:] else scores + masking[0]
        if self.causal:
            queries, keys = scores.shape[-2:]
            scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
        largest = scores.max(-1, keepdims=True, initial=-np.inf)
        powers = np.exp(scores - largest)
        weights = powers / powers.sum(-1, keepdims=True)
        is_cleared = np.isnan(weights) if self.clears_nan else (largest == -np.inf) & (not self.is_literal)
        return np.asarray(np.where(is_cleared, 0, weights) @ v)


def grouped_product(b: Builder, x: Node, shared: Node) -> Node:
    """Multiply each head of x by its group's matrix. A group's heads become rows, so that nothing is repeated."""
    (*batch, heads, tokens, size), groups = x.shape, shared.shape[-3]
    rows = x if heads == groups else b.reshape(x, (*batch, groups, heads // groups * tokens, size))
    return b.reshape(b.matmul(rows, shared), (*x.shape[:-1], shared.shape[-1]))


def scaled_scores(b: Builder, q: Node, k: Node, scale: Node) -> Node:
    """Return the scores (..., heads, queries, keys), before any mask."""
    return b.apply("multiply", grouped_product(b, q, b.transpose(k, (*range(k.rank - 2), -1, -2))), scale)


def _masked(b: Builder, scores: Node, mask: Node | None = None, fill: Node | None = None) -> Node:
    if mask is None:
        return scores
    return b.apply("add", scores, mask) if fill is None else b.where(mask, scores, fill)


def guarded_softmax(b: Builder, scores: Node) -> Node:
    """Return the softmax along the last axis, with zeros for a row that is all minus infinity."""
    largest = b.reduce(table.Max, scores, [-1])
    is_empty = b.apply("equal", largest, b.scalar(-math.inf, scores.dtype))
    return b.where(is_empty, b.scalar(0, scores.dtype), composites.softmax(b, scores, [-1]))


def visible_keys(
    b: Builder,
    queries: Dim,
    keys: Dim,
    past: Dim | Node,
    *,
    before: int | None = None,
    after: int | None = None,
) -> Node:
    """Return which keys each query sees: those from `before` its own to `after` it, where None is no limit.

    The first query's own key is number `past`, which may be int64 values that broadcast against the scores.
    """
    first = past if isinstance(past, Node) else b.scalar(past, INT64)
    own = b.apply("add", b.reshape(b.iota(queries), (queries, 1)), first)
    ahead = b.apply("subtract", b.iota(keys), own)
    seen = b.scalar(True, BOOL) if after is None else b.apply("less_equal", ahead, b.scalar(after, INT64))
    if before is not None:
        seen = b.apply("bitwise_and", seen, b.apply("less_equal", b.scalar(-before, INT64), ahead))
    return seen


def attention(
    b: Builder,
    q: Node,
    k: Node,
    v: Node,
    *masks: Node,
    scale: Node | float | None = None,
    causal: bool = False,
    softcap: float = 0,
) -> Node:
    """Attend with operands (..., heads, tokens, size) of one dtype. The scale is 1 / sqrt(size) unless given.

    Masks broadcast against the scores: floats are added, and truth values say which keys are seen. A `softcap`
    squashes the scores before that. A query that sees no key gives zeros.
    """
    dtype = b.common_dtype("attention", "f", q, k, v)
    q, k, v = fitted(b, q, k, v)
    if softcap:
        weights = score_stages(b, q, k, *masks, scale=scale, causal=causal, softcap=softcap)[-1]
        return b.cast(grouped_product(b, weights, v), dtype)
    masking = _one_mask(b, (*q.shape[:-1], k.shape[-2]), q, masks)
    return b.cast(b.add(Attention(causal), q, k, v, _scale(b, q, scale), *masking), dtype)


def score_stages(
    b: Builder,
    q: Node,
    k: Node,
    *masks: Node,
    scale: Node | float | None = None,
    causal: bool = False,
    softcap: float = 0,
) -> list[Node]:
    """Return what `attention` never stores, in 32 bits or more: the scores scaled, capped, masked, and as weights."""
    q, k, _ = fitted(b, q, k, k)
    capped = scores = scaled_scores(b, q, k, _scale(b, q, scale))
    if softcap:
        cap = b.scalar(softcap, q.dtype)
        capped = b.apply("multiply", b.apply("tanh", b.apply("divide", scores, cap)), cap)
    if causal:
        masks = (*masks, visible_keys(b, q.shape[-2], k.shape[-2], k.shape[-2] - q.shape[-2], after=0))
    masked = _masked(b, capped, *_one_mask(b, scores.shape, q, masks))
    return [scores, capped, masked, guarded_softmax(b, masked)]


def fitted(b: Builder, q: Node, k: Node, v: Node) -> list[Node]:
    """Return the operands widened, broadcast over their batch axes, and with equal sizes spelled alike."""
    shapes = (q.shape, k.shape, v.shape)
    if min(q.rank, k.rank, v.rank) < 3:
        b.fail("expected operands of shape (..., heads, tokens, size), got {}, {} and {}".format(*shapes))
    wanted = (q.shape[-3:], (*k.shape[-3:-1], q.shape[-1]), (*k.shape[-3:-1], v.shape[-1]))
    b.require_at_most(1, k.shape[-3], _UNGROUPED, q.shape, k.shape)
    b.require(q.shape[-3] % k.shape[-3], [0], _UNGROUPED, q.shape, k.shape)
    batch = b.broadcast_shapes(*(shape[:-3] for shape in shapes))
    operands = []
    for x, tail in zip((q, k, v), wanted, strict=True):
        for size, full in zip(x.shape[-3:], tail, strict=True):
            b.require(size, [full], _MISFIT, *shapes)
        spelled = b.assume_shape(composites.widened(b, x), (*x.shape[:-3], *tail))
        operands.append(b.broadcast_to(spelled, (*batch, *tail)))
    return operands


def _scale(b: Builder, q: Node, scale: Node | float | None) -> Node:
    if scale is None:
        return b.apply("divide", b.scalar(1, q.dtype), b.apply("sqrt", b.scalar(q.shape[-1], q.dtype)))
    return b.cast(scale, q.dtype) if isinstance(scale, Node) else b.scalar(scale, q.dtype)


def _one_mask(b: Builder, scores: Shape, q: Node, masks: tuple[Node, ...]) -> list[Node]:
    """Return the op's operands for any number of masks."""
    seen: Node | None = None
    bias: Node | None = None
    for given in masks:
        if given.dtype.kind not in "bf":
            b.fail(f"a mask holds truth values or floats, not {given.dtype}", GeTypeError)
        b.require_broadcastable(given, scores)
        pairs = zip(given.shape, scores[len(scores) - given.rank :], strict=True)
        mask = b.broadcast_to(given, [1 if size == 1 else full for size, full in pairs])
        if mask.dtype is BOOL:
            seen = mask if seen is None else b.apply("bitwise_and", seen, mask)
        else:
            mask = b.cast(mask, q.dtype)
            bias = mask if bias is None else b.apply("add", bias, mask)
    if seen is None:
        return [] if bias is None else [bias]
    hidden = b.scalar(-math.inf, q.dtype)
    return [seen, hidden] if bias is None else [b.where(seen, bias, hidden)]
