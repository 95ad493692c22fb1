"""The op that adds new tokens to a key-value cache in which each row of the batch has its own length."""

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.graph import dims
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import Dim, Sizes
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind, Type, row
from geruntime.graph.reference_ops import Array


@row("append_tokens", Kind.CALL)
class AppendTokens(Composite):
    """A cache (batch, heads, length, size): in each row its past up to its start, then the new tokens, then zeros.

    The starts are int64 of shape (batch, 1, 1, 1), and are held to the past's length.
    """

    length: Dim

    def infer(self, check: Checks, past: Value, new: Value, starts: Value) -> Type:
        shapes = (past.shape, new.shape, starts.shape)
        if (
            past.rank != 4
            or new.rank != 4
            or (*past.shape[:2], past.shape[3]) != (*new.shape[:2], new.shape[3])
        ):
            check.fail("a past of shape {} does not go with new tokens of shape {}".format(*shapes))
        if (starts.dtype, starts.shape) != (INT64, (new.shape[0], 1, 1, 1)):
            check.fail(f"each row needs an int64 start, not {starts.dtype} of shape {starts.shape}")
        check.require_at_most(
            past.shape[2], self.length, "a past of shape {} is longer than {}", past.shape, self.length
        )
        return check.common_dtype(self.name, "f", past, new), (*new.shape[:2], self.length, new.shape[3])

    def decompose(self, b: Builder, past: Node, new: Node, starts: Node) -> Node:
        """In two stretches, so that the past is read where it lies."""
        held, tokens = past.shape[2], new.shape[2]
        zero, nought = b.scalar(0, new.dtype), b.scalar(0, INT64)
        padding = b.broadcast_to(zero, (*new.shape[:2], 1, new.shape[3]))
        padded = b.concat([new, padding], 2)

        def clamped(x: Node, limit: Dim) -> Node:
            return b.apply("maximum", b.apply("minimum", x, b.scalar(limit, INT64)), nought)

        def stretch(first: Dim, count: Dim, earlier: Node) -> Node:
            rows = b.reshape(b.apply("add", b.iota(count), b.scalar(first, INT64)), (count, 1))
            places = b.apply("subtract", rows, clamped(starts, held))
            return b.where(
                b.apply("less", places, nought), earlier, b.gather(padded, clamped(places, tokens), 2)
            )

        whole = b.concat(
            [stretch(0, held, past), stretch(held, dims.maximum(self.length - held, 0), zero)], 2
        )
        return b.assume_shape(whole, (*new.shape[:2], self.length, new.shape[3]))

    def reference(self, sizes: Sizes, past: Array, new: Array, starts: Array) -> Array:
        cache = np.zeros((*new.shape[:2], sizes(self.length), new.shape[3]), new.dtype)
        for own, earlier, later, start in zip(
            cache, past, new, starts.ravel().clip(0, past.shape[2]), strict=True
        ):
            joined = np.concatenate([earlier[:, :start], later], axis=1)[:, : own.shape[1]]
            own[:, : joined.shape[1]] = joined
        return cache
