"""The ops that move elements to other places, and compute nothing."""

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeTypeError
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import NO_SIZES, Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.op import Ints, Kind, Op, Type, row
from geruntime.graph.reference_ops import ANY_KIND, Array


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@row("concat", Kind.STORE)
class Concat(Op):
    """Joins values along `axis`."""

    axis: int

    def infer(self, check: Checks, first: Value, *rest: Value) -> Type:
        axis = self.axis
        check.require_axes([axis], first.rank)
        for part in rest:
            if part.rank != first.rank or _with_size(part.shape, axis, 1) != _with_size(first.shape, axis, 1):
                check.fail(f"shapes {first.shape} and {part.shape} may differ only along axis {axis}")
        length = sum(part.shape[axis] for part in (first, *rest))
        dtype = check.common_dtype(self.name, ANY_KIND, first, *rest)
        return dtype, (*first.shape[:axis], length, *first.shape[axis + 1 :])

    def reference(self, sizes: Sizes, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@row("gather", Kind.GATHER)
class Gather(Op):
    """Picks along `axis` as np.take_along_axis does. Other axes broadcast, and negative indices count from the end."""

    axis: int
    cost = 8
    fault = Fault.INDEX

    def infer(self, check: Checks, x: Value, indices: Value) -> Type:
        if indices.dtype is not INT64:
            check.fail(f"indices must be int64, not {indices.dtype}", GeTypeError)
        check.require(
            indices.rank, [x.rank], "indices of shape {} lack the rank of {}", indices.shape, x.shape
        )
        check.require_axes([self.axis], x.rank)
        return x.dtype, check.common_shape(_with_size(x.shape, self.axis, 1), indices.shape)

    def reference(self, sizes: Sizes, x: Array, indices: Array) -> Array:
        shape = np.broadcast_shapes(NO_SIZES.shape(_with_size(x.shape, self.axis, 1)), indices.shape)
        if 0 in shape:
            return np.empty(shape, x.dtype)
        size = x.shape[self.axis]
        outside = indices[(indices < -size) | (indices >= size)]
        if outside.size:
            raise self.fault.error(outside[0], size)
        return np.take_along_axis(x, indices, self.axis)


@row("check", Kind.GATHER)
class Check(Gather):
    """A gather that is there for its error, and so is never dead code. A condition indexes an axis of size 1."""

    fault: Fault


@row("roll", Kind.GATHER)
class Roll(Op):
    """Moves the elements along `axes`, and round their ends, by one 0-d int64 for each."""

    axes: Ints
    cost = 2

    def infer(self, check: Checks, x: Value, *shifts: Value) -> Type:
        check.require_axes(self.axes, x.rank)
        if not shifts or [(shift.dtype, shift.shape) for shift in shifts] != [(INT64, ())] * len(self.axes):
            check.fail(f"each of the axes {self.axes} needs a shift, which is a 0-d int64", GeTypeError)
        return x.dtype, x.shape

    def reference(self, sizes: Sizes, x: Array, *shifts: Array) -> Array:
        return np.roll(x, tuple(map(int, shifts)), self.axes)
