"""The ops that only change how their input is addressed."""

import numpy as np

from geruntime.graph import dims
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.op import Ints, Kind, Op, Type, row
from geruntime.graph.reference_ops import Array

CANNOT_RESHAPE = "cannot reshape an array of shape {} into shape {}"


@row("reshape", Kind.VIEW)
class Reshape(Op):
    """The same elements in row-major order."""

    shape: Shape

    def infer(self, check: Checks, x: Value) -> Type:
        for size in self.shape:
            check.require_at_most(0, size, CANNOT_RESHAPE, x.shape, self.shape)
        check.require(dims.product(self.shape), [dims.product(x.shape)], CANNOT_RESHAPE, x.shape, self.shape)
        return x.dtype, self.shape

    def reference(self, sizes: Sizes, x: Array) -> Array:
        return x.reshape(sizes.shape(self.shape))


@row("transpose", Kind.VIEW)
class Transpose(Op):
    """Axis i of the result is axis permutation[i] of the input."""

    permutation: Ints

    def infer(self, check: Checks, x: Value) -> Type:
        check.require_axes(self.permutation, x.rank)
        if len(self.permutation) != x.rank:
            check.fail(f"{self.permutation} is not a permutation of {x.rank} axes")
        return x.dtype, tuple(x.shape[axis] for axis in self.permutation)

    def reference(self, sizes: Sizes, x: Array) -> Array:
        return x.transpose(self.permutation)


@row("broadcast", Kind.VIEW)
class Broadcast(Op):
    """Stretches axes of size 1, and adds leading ones."""

    shape: Shape

    def infer(self, check: Checks, x: Value) -> Type:
        check.require_broadcastable(x, self.shape)
        return x.dtype, self.shape

    def reference(self, sizes: Sizes, x: Array) -> Array:
        return np.broadcast_to(x, sizes.shape(self.shape))


@row("slice", Kind.VIEW)
class Slice(Op):
    """`shape` elements from `starts` on, `steps` apart."""

    shape: Shape
    starts: Shape
    steps: Ints

    @classmethod
    def plain(cls, shape: Shape, starts: Shape, steps: Ints) -> "Slice":
        """Drop a start that is never read and a step that is never taken: either may be too large for an offset."""
        return cls(
            shape,
            tuple(0 if size == 0 else start for start, size in zip(starts, shape, strict=True)),
            tuple(1 if size in (0, 1) else step for step, size in zip(steps, shape, strict=True)),
        )

    def is_all_of(self, x: Value) -> bool:
        """Tell whether it shows x as it is."""
        return self.shape == x.shape and all(step == 1 for step in self.steps)

    def infer(self, check: Checks, x: Value) -> Type:
        if {len(self.shape), len(self.starts), len(self.steps)} != {x.rank}:
            check.fail(f"a slice needs a size, a start and a step for each of {x.rank} axes")
        if 0 in self.steps:
            check.fail("a slice's step cannot be zero")
        return x.dtype, self.shape

    def check_bounds(self, check: Checks, x: Value) -> None:
        if self != self.plain(self.shape, self.starts, self.steps):
            check.fail("a slice has a start or a step that it does not use")
        message = ("a slice of shape {} at {} does not lie within shape {}", self.shape, self.starts, x.shape)
        for length, start, step, size in zip(x.shape, self.starts, self.steps, self.shape, strict=True):
            if (start, step, size) != (0, 1, length):
                is_used = dims.minimum(size, 1)  # an empty slice may start anywhere
                last = start + (size - 1) * step
                lowest, highest = (start, last) if step > 0 else (last, start)
                check.require_at_most(0, is_used * lowest, *message)
                check.require_at_most(is_used * (highest + 1), length, *message)

    def reference(self, sizes: Sizes, x: Array) -> Array:
        shape = sizes.shape(self.shape)
        if 0 in shape:
            return np.empty(shape, x.dtype)
        onward = zip(sizes.shape(self.starts), self.steps, strict=True)
        return x[tuple(slice(start, None, step) for start, step in onward)][tuple(map(slice, shape))]


@row("slide", Kind.VIEW)
class Slide(Op):
    """Replaces `axis` with one entry for each window that fits, and adds a last axis through the window."""

    axis: int
    size: Dim
    step: int
    dilation: int

    @property
    def reach(self) -> Dim:
        """How many elements a window spans."""
        return (self.size - 1) * self.dilation + 1

    def count(self, check: Checks, length: Dim) -> Dim:
        """Return how many windows fit in `length` elements, which must be one or more."""
        if min(self.step, self.dilation) < 1:
            check.fail(f"strides and dilations must be positive, not {self.step} and {self.dilation}")
        reach = self.reach
        check.require_at_most(1, self.size, "a window cannot have size {}", self.size)
        check.require_at_most(reach, length, "a window that spans {} does not fit in {}", reach, length)
        return (length - reach) // self.step + 1

    def infer(self, check: Checks, x: Value) -> Type:
        check.require_axes([self.axis], x.rank)
        count = self.count(check, x.shape[self.axis])
        return x.dtype, (*x.shape[: self.axis], count, *x.shape[self.axis + 1 :], self.size)

    def reference(self, sizes: Sizes, x: Array) -> Array:
        starts = np.arange(0, x.shape[self.axis] - sizes(self.reach) + 1, self.step)
        places = starts[:, None] + np.arange(sizes(self.size)) * self.dilation
        return np.moveaxis(x.take(places, self.axis), self.axis + 1, -1)
