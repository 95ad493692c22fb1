"""Convolution: the op, and the padding and bias around it that both front ends need."""

import math
from collections.abc import Sequence

import numpy as np

from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, dims, table, windows
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import Shape, Sizes
from geruntime.graph.ir import Node
from geruntime.graph.op import Ints, Kind, Type, row
from geruntime.graph.reference_ops import Array
from geruntime.graph.table.products import product_dtype


@row("conv", Kind.MATMUL)
class Conv(Composite):
    """Correlates x (N, C, ...) with filters (O, C / groups, ...), without padding."""

    groups: int
    strides: Ints
    dilations: Ints

    @classmethod
    def pass_name(cls) -> str:
        return "expand_convolutions"

    def require_groups(self, check: Checks, x: Value, filters: Value) -> None:
        """Insist that the channels of x and the filters fall into the groups."""
        message = f"filters of shape {{}} in {self.groups} groups do not fit an input of shape {{}}"
        check.require_at_most(1, self.groups, message, filters.shape, x.shape)
        check.require(x.shape[1], [filters.shape[1] * self.groups], message, filters.shape, x.shape)
        check.require(filters.shape[0] % self.groups, [0], message, filters.shape, x.shape)

    def require_ranks(self, check: Checks, x: Value, filters: Value, widths: windows.Widths) -> None:
        """Insist that all that a front end was given has the same spatial axes."""
        if x.rank < 3 or filters.rank != x.rank:
            check.fail(
                f"expected (N, C, ...) and (O, C / groups, ...) of one rank, got {x.shape} and {filters.shape}"
            )
        if {len(widths), len(self.strides), len(self.dilations)} != {x.rank - 2}:
            check.fail(
                f"padding, strides and dilations need one entry for each of the {x.rank - 2} spatial axes"
            )

    def fitted(self, b: Builder, x: Node, filters: Node) -> Node:
        """Return x with its channels spelled as the filters' are."""
        self.require_groups(b, x, filters)
        return b.assume_shape(x, (x.shape[0], filters.shape[1] * self.groups, *x.shape[2:]))

    def infer(self, check: Checks, x: Value, filters: Value) -> Type:
        return product_dtype(check, self.name, "f", 3, x, filters), self.result_shape(check, x, filters)

    def result_shape(self, check: Checks, x: Value, filters: Value) -> Shape:
        """Check the operands' shapes, and return the result's."""
        if x.rank < 3 or {filters.rank - 2, len(self.strides), len(self.dilations)} != {x.rank - 2}:
            check.fail(f"filters, strides and dilations need one entry for each of {x.rank - 2} spatial axes")
        self.require_groups(check, x, filters)
        if x.shape[1] != filters.shape[1] * self.groups:
            check.fail(f"the channels of {x.shape} are not spelled as those of the filters {filters.shape}")
        along = enumerate(zip(filters.shape[2:], self.strides, self.dilations, strict=True), 2)
        counts = (table.Slide(axis, *window).count(check, x.shape[axis]) for axis, window in along)
        return (x.shape[0], filters.shape[0], *counts)

    def windows(self, b: Builder, x: Node, filters: Node, first: int = 2) -> Node:
        """Return the windows that it reads in x, whose spatial axes begin at `first`."""
        return windows.slide_axes(b, x, first, filters.shape[2:], self.strides, self.dilations)

    def decompose(self, b: Builder, x: Node, filters: Node) -> Node:
        """Multiply the filters by the unrolled windows."""
        seen, k = self.windows(b, x, filters), dims.product(filters.shape[1:])
        places = seen.shape[2 : x.rank]
        unrolled = b.transpose(seen, (0, 1, *range(x.rank, seen.rank), *range(2, x.rank)))
        columns = b.reshape(unrolled, (x.shape[0], self.groups, k, dims.product(places)))
        rows = b.reshape(filters, (self.groups, filters.shape[0] // self.groups, k))
        return b.reshape(b.matmul(rows, columns), (x.shape[0], filters.shape[0], *places))

    def reference(self, sizes: Sizes, x: Array, filters: Array) -> Array:
        """Take one position of the filters at a time, which shares nothing with the decomposition."""
        (batch, _, *lengths), (outputs, k, *taps) = x.shape, filters.shape
        along = zip(lengths, taps, self.strides, self.dilations, strict=True)
        places = [(length - (size - 1) * gap - 1) // step + 1 for length, size, step, gap in along]
        per_group = (self.groups, outputs // self.groups, k)
        total = np.zeros((batch, *per_group[:2], math.prod(places)), x.dtype)
        for tap in np.ndindex(*taps):
            starts = (0, 0, *(at * gap for at, gap in zip(tap, self.dilations, strict=True)))
            seen = table.Slice((*x.shape[:2], *places), starts, (1, 1, *self.strides)).reference(sizes, x)
            weights = np.ascontiguousarray(filters[:, :, *tap]).reshape(per_group)
            total += weights @ seen.reshape(batch, self.groups, k, total.shape[-1])
        return total.reshape(batch, outputs, *places)


def conv(
    b: Builder,
    x: Node,
    filters: Node,
    bias: Node | None = None,
    *,
    widths: windows.Widths,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Node:
    """Correlate x (N, C, ...), padded with zeros, with filters (O, C / groups, ...), and add a bias (O,)."""
    op = Conv(groups, tuple(strides), tuple(dilations))
    op.require_ranks(b, x, filters, widths)
    if filters.dtype is not x.dtype:
        b.fail(f"the input is {x.dtype} and the filters are {filters.dtype}", GeTypeError)
    padded = windows.pad(b, composites.widened(b, x), [(0, 0), (0, 0), *widths])
    result = b.add(op, op.fitted(b, padded, filters), composites.widened(b, filters))
    if bias is not None:
        per_channel = b.reshape(bias, (filters.shape[0], *[1] * (x.rank - 2)))
        result = b.apply("add", result, composites.widened(b, per_channel))
    return b.cast(result, x.dtype)
