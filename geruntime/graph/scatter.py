"""The op that writes through arrays of indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.errors import GeTypeError
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.op import Ints, Kind, Type, row
from geruntime.graph.reference_ops import ANY_KIND, Array

# The functions that can combine a new value with the old, as in np.add.at.
COMBINERS = ("add", "subtract", "multiply", "maximum", "minimum")
# A long sum is cut into this many parts, whatever the number of threads, so that its result does not depend on that.
_PARTS, _MIN_SHARED_TERMS = 32, 1 << 17


def _repays_parts(x: Node, values: Node) -> bool:
    sums, terms = dims.product(x.shape), dims.product(values.shape)
    if not isinstance(sums, int):
        return False
    # Terms whose number varies may be few, so the parts must cost next to nothing.
    return terms >= max(_MIN_SHARED_TERMS, 8 * _PARTS * sums) if isinstance(terms, int) else sums <= 64


@row("scatter", Kind.CALL)
class Scatter(Composite):
    """The first input, with each entry of the second written where the others point, one vector for each of `axes`.

    An entry lacks those axes. They are written in order, so without a `combiner` the last of several wins.
    """

    axes: Ints
    combiner: str = ""

    def infer(self, check: Checks, x: Value, values: Value, *indices: Value) -> Type:
        check.require_axes(self.axes, x.rank)
        if not values.rank or values.shape[1:] != self._entry_shape(x.shape):
            check.fail(f"values of shape {values.shape} do not fit the axes {self.axes} of shape {x.shape}")
        if not indices or [(at.dtype, at.shape) for at in indices] != [(INT64, values.shape[:1])] * len(
            self.axes
        ):
            check.fail(f"each of the axes {self.axes} needs an int64 index for each value", GeTypeError)
        if self.combiner not in ("", *COMBINERS):
            check.fail(f"{self.combiner!r} cannot combine scattered values")
        accepts = table.function(self.combiner).accepts if self.combiner else ANY_KIND
        return check.common_dtype(self.name, accepts, x, values), x.shape

    def _entry_shape(self, shape: Shape) -> Shape:
        return tuple(size for axis, size in enumerate(shape) if axis not in self.axes)

    def reference(self, sizes: Sizes, x: Array, values: Array, *indices: Array) -> Any:
        for axis, index in zip(self.axes, indices, strict=True):
            if (outside := index[(index < -x.shape[axis]) | (index >= x.shape[axis])]).size:
                raise Fault.INDEX.error(outside[0], x.shape[axis])
        result = x.copy()
        target = np.moveaxis(result, self.axes, range(len(self.axes)))
        if self.combiner:
            getattr(np, self.combiner).at(target, indices, values)
        else:
            target[tuple(map(np.ascontiguousarray, indices))] = np.ascontiguousarray(values)
        return result

    def decompose(self, b: Builder, x: Node, values: Node, *indices: Node) -> Node:
        """A loop of slice updates, which keeps the order. Many terms of few sums are added in parts."""
        if 0 in (*x.shape, *values.shape):
            return x
        first, count = b.scalar(0, INT64), b.scalar(values.shape[0], INT64)
        if self.combiner != "add" or x.dtype.itemsize < 4 or not _repays_parts(x, values):
            return self._written(b, x, (), first, count, values, indices)
        # Each part has sums of its own, so that threads can take them. -0.0 changes nothing that it is added to.
        length = b.scalar(ceil_div(values.shape[0], _PARTS), INT64)
        blank = composites.full(b, (_PARTS, *x.shape), -0.0, x.dtype)
        with b.body() as body:
            part, old = b.parameter(INT64, ()), b.parameter(blank.dtype, blank.shape)
            start, following = b.apply("multiply", part, length), composites.apply(b, "add", part, 1)
            stop = b.apply("minimum", b.apply("add", start, length), count)
            new = self._written(b, old, (part,), start, stop, values, indices)
            go_on = composites.apply(b, "less", following, _PARTS)
        _, parts = b.loop(b.scalar(True, BOOL), body, go_on, {part: (first, following), old: (blank, new)})
        return b.apply("add", x, b.reshape(b.reduce(table.Sum, parts, [0]), x.shape))

    def _written(
        self,
        b: Builder,
        x: Node,
        lead: Sequence[Node],
        start: Node,
        stop: Node,
        values: Node,
        indices: Sequence[Node],
    ) -> Node:
        """Write the entries from `start` to `stop`, into what the positions `lead` pick along the first axes of x."""
        own, steps = x.shape[len(lead) :], (1,) * x.rank
        shape = (*[1] * len(lead), *(1 if axis in self.axes else size for axis, size in enumerate(own)))
        with b.body() as body:
            turn, old = b.parameter(INT64, ()), b.parameter(x.dtype, x.shape)

            def entry(of: Node, new_shape: Shape) -> Node:
                starts: list[Dim | Node] = [turn, *[0] * (of.rank - 1)]
                return b.reshape(b.dynamic_slice(of, starts, (1,) * of.rank, (1, *of.shape[1:])), new_shape)

            positions = {axis: entry(index, ()) for axis, index in zip(self.axes, indices, strict=True)}
            starts: list[Dim | Node] = [*lead, *(positions.get(axis, 0) for axis in range(len(own)))]
            part = entry(values, shape)
            if self.combiner:
                part = b.apply(self.combiner, b.dynamic_slice(old, starts, steps, shape), part)
            new, following = (
                b.dynamic_update_slice(old, part, starts, steps),
                composites.apply(b, "add", turn, 1),
            )
            go_on = b.apply("less", following, stop)
        body.requirements.clear()  # that no axis is empty, which no trip gets to see
        return b.loop(b.apply("less", start, stop), body, go_on, {turn: (start, following), old: (x, new)})[1]
