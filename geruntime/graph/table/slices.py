"""Slice updates, and slices whose position is an operand.

Along each of its `axes`, a dynamic slice starts where a 0-d int64 operand says. That picks one of the places where the
slice fits, as an index would: -1 is the last. The builder adds a `Check` of it. Without one, a kernel would take a
position that is out of range to be 0, and so never leaves its buffer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeTypeError
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.op import Ints, Kind, Op, Type, row
from geruntime.graph.reference_ops import ANY_KIND, Array
from geruntime.graph.table.views import Slice


def place_count(whole: Shape, part: Shape, axis: int) -> Dim:
    """Return the number of places along `axis` where a slice of shape `part` fits."""
    return whole[axis] - part[axis] + 1


def require_places(check: Checks, whole: Shape, part: Shape, axis: int) -> Dim:
    """Return the same, insisting that there is one at least."""
    check.require_at_most(
        part[axis], whole[axis], "a slice of shape {} does not fit in shape {}", part, whole
    )
    return place_count(whole, part, axis)


def _require_positions(check: Checks, x: Value, place: Slice, axes: Ints, positions: Sequence[Value]) -> None:
    place.infer(check, x)
    check.require_axes(axes, x.rank)
    if len(positions) != len(axes) or any((at.dtype, at.shape) != (INT64, ()) for at in positions):
        check.fail(f"each of the axes {axes} needs a position, which is a 0-d int64", GeTypeError)
    for axis in axes:
        if (place.starts[axis], place.steps[axis]) != (0, 1):
            check.fail(f"axis {axis} has a position, so it can have no start or step of its own")
        require_places(check, x.shape, place.shape, axis)


def _view(sizes: Sizes, x: Array, place: Slice, axes: Ints, positions: Sequence[Array]) -> Array:
    starts = list(place.starts)
    for axis, position in zip(axes, map(int, positions), strict=True):
        count = sizes(place_count(x.shape, place.shape, axis))
        if not -count <= position < count:
            raise Fault.INDEX.error(position, count)
        starts[axis] = position % count
    return Slice(place.shape, tuple(starts), place.steps).reference(sizes, x)


@row("dynamic_slice", Kind.GATHER)
class DynamicSlice(Op):
    """A slice of the first input, moved along `axes` by the others."""

    shape: Shape
    starts: Shape
    steps: Ints
    axes: Ints

    @property
    def place(self) -> Slice:
        """The slice before it is moved."""
        return Slice(self.shape, self.starts, self.steps)

    def infer(self, check: Checks, x: Value, *positions: Value) -> Type:
        _require_positions(check, x, self.place, self.axes, positions)
        return x.dtype, self.shape

    def check_bounds(self, check: Checks, x: Value, *positions: Value) -> None:
        self.place.check_bounds(check, x)

    def reference(self, sizes: Sizes, x: Array, *positions: Array) -> Array:
        return _view(sizes, x, self.place, self.axes, positions)


@dataclass(frozen=True)
class Update(Op):
    """The first input, with the second in place of the slice of that shape at `starts`."""

    starts: Shape
    steps: Ints

    @property
    def moved_axes(self) -> Ints:
        """The axes along which further inputs move the slice."""
        return ()

    def place(self, shape: Shape) -> Slice:
        """Return the slice that a part of `shape` replaces, before it is moved."""
        return Slice(shape, self.starts, self.steps)

    def infer(self, check: Checks, x: Value, part: Value, *positions: Value) -> Type:
        _require_positions(check, x, self.place(part.shape), self.moved_axes, positions)
        return check.common_dtype(self.name, ANY_KIND, x, part), x.shape

    def check_bounds(self, check: Checks, x: Value, part: Value, *positions: Value) -> None:
        self.place(part.shape).check_bounds(check, x)

    def reference(self, sizes: Sizes, x: Array, part: Array, *positions: Array) -> Array:
        result = x.copy()
        _view(sizes, result, self.place(part.shape), self.moved_axes, positions)[...] = part
        return result


@row("update_slice", Kind.STORE)
class UpdateSlice(Update):
    """An update at a place that the sizes decide."""


@row("dynamic_update_slice", Kind.STORE)
class DynamicUpdateSlice(Update):
    """An update at a place that values decide."""

    axes: Ints

    @property
    def moved_axes(self) -> Ints:
        return self.axes
