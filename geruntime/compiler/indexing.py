"""Indices as affine functions of a kernel's loop axes, and what views do to them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from geruntime.graph import dims, table
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node


class Affine(NamedTuple):
    """offset + the sum of coefficient * axis, with the axes in rising order."""

    terms: tuple[tuple[int, Dim], ...] = ()
    offset: Dim = 0

    @classmethod
    def of(cls, axis: int) -> "Affine":
        """Return the loop index of `axis` itself."""
        return cls(((axis, 1),))

    def substituted(self, axis: int, value: "Affine") -> "Affine":
        """Return this function with `value` in place of `axis`."""
        parts = [(value if own == axis else Affine.of(own), scale) for own, scale in self.terms]
        return combine(parts, self.offset)


def combine(parts: Iterable[tuple[Affine, Dim]], offset: Dim = 0) -> Affine:
    """Return offset + the sum of function * scale."""
    total: dict[int, Dim] = {}
    for function, scale in parts:
        offset = offset + function.offset * scale
        for axis, coefficient in function.terms:
            total[axis] = total.get(axis, 0) + coefficient * scale
    return Affine(tuple((axis, total[axis]) for axis in sorted(total) if total[axis] != 0), offset)


class Index(NamedTuple):
    """Which element of a value each turn of the loops touches."""

    # One function for each axis of the value. Or, if `is_flat`, one alone: the position in row-major order.
    positions: tuple[Affine, ...]
    is_flat: bool = False

    def address(self, shape: Shape) -> Affine:
        """Return the element's position in a dense array of `shape`."""
        if self.is_flat:
            return self.positions[0]
        return combine(zip(self.positions, dims.dense_strides(shape), strict=True))

    def axes(self) -> set[int]:
        """Return the loop axes that the element depends on."""
        return {axis for position in self.positions for axis, _ in position.terms}

    def substituted(self, axis: int, value: Affine) -> "Index":
        """Return this index with `value` in place of `axis`."""
        return Index(tuple(position.substituted(axis, value) for position in self.positions), self.is_flat)

    def broadcast_from(self, shape: Shape) -> "Index":
        """Return the index into an operand of `shape` that NumPy's broadcasting implies."""
        own = self.positions[len(self.positions) - len(shape) :]
        return Index(tuple(Affine() if size == 1 else at for size, at in zip(shape, own, strict=True)))


class Loops:
    """The loop axes of a kernel that is being put together."""

    def __init__(self, on_split: Callable[[int, int, Affine], None]) -> None:
        self.extents: list[Dim] = []
        # Outermost first. An axis that only one op walks (a product's K, a gather's choice) is not among them.
        self.order: list[int] = []
        self._on_split = on_split

    def private_axis(self, extent: Dim) -> int:
        """Add an axis that is not a loop of the kernel."""
        self.extents.append(extent)
        return len(self.extents) - 1

    def loop(self, extent: Dim) -> int:
        """Add an innermost loop."""
        self.order.append(self.private_axis(extent))
        return self.order[-1]

    def over(self, shape: Shape) -> Index:
        """Add a loop for each axis of `shape` that needs one."""
        return Index(tuple(Affine() if size == 1 else Affine.of(self.loop(size)) for size in shape))

    def row_major(self, axes: Sequence[int]) -> Affine:
        """Return the number of the current turn of the loops `axes`."""
        strides = dims.dense_strides(tuple(self.extents[axis] for axis in axes))
        return combine(zip(map(Affine.of, axes), strides, strict=True))

    def digits(self, position: Affine, size: Dim) -> list[int] | None:
        """Return the axes, outermost first, if `position` counts once through 0..size-1 in them."""
        waiting = list(position.terms)
        found: list[int] = []
        covered: Dim = 1
        while term := next((term for term in waiting if term[1] == covered), None):
            waiting.remove(term)
            found.append(term[0])
            covered = covered * self.extents[term[0]]
        return found[::-1] if not waiting and position.offset == 0 and covered == size else None

    def covered_by(self, index: Index, shape: Shape) -> set[int] | None:
        """Return the loops that visit each element of `shape` exactly once through `index`, or None."""
        if index.is_flat:
            return None
        axes: set[int] = set()
        for position, size in zip(index.positions, shape, strict=True):
            own = self.digits(position, size)
            if own is None or axes.intersection(own):
                return None
            axes.update(own)
        return axes

    def unflatten(self, position: Affine, shape: Shape, *, may_split: bool) -> list[Affine] | None:
        """Return the index into `shape` of the element at a row-major `position`, or None if it is not affine.

        A loop that runs across two axes of the shape is split in two, which changes every index of the kernel.
        """
        if len(shape) == 1:
            return [position]
        axes = self.digits(position, dims.product(shape))
        if axes is None:
            return None
        positions = []
        for size in reversed(shape):
            own: list[int] = []
            while size != 1:
                if not axes:
                    return None
                extent = self.extents[axes[-1]]
                if (rest := dims.exact_quotient(size, extent)) is not None:
                    own.append(axes.pop())
                    size = rest
                elif may_split and (rest := dims.exact_quotient(extent, size)) is not None:
                    own.append(self._split(axes[-1], rest, size))
                    size = 1
                else:
                    return None
            positions.append(self.row_major(own[::-1]))
        return positions[::-1]

    def _split(self, axis: int, outer: Dim, inner: Dim) -> int:
        """Leave `axis` with the extent `outer`, and return a new loop just inside it."""
        added = self.private_axis(inner)
        self.order.insert(self.order.index(axis) + 1, added)
        self.extents[axis] = outer
        self._on_split(axis, added, self.row_major([axis, added]))
        return added


def _matching_runs(new: Shape, old: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair off runs of axes of two shapes that hold the same elements, leaving out axes of size 1."""
    left = [axis for axis, size in enumerate(new) if size != 1]
    right = [axis for axis, size in enumerate(old) if size != 1]
    runs = []
    while left or right:
        ends = (
            (i, j)
            for i in range(1, len(left) + 1)
            for j in range(1, len(right) + 1)
            if dims.product(new[axis] for axis in left[:i]) == dims.product(old[axis] for axis in right[:j])
        )
        i, j = next(ends, (len(left), len(right)))
        runs.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    return runs


def _through_reshape(node: Node, index: Callable[[], Index], loops: Loops, may_split: bool) -> Index:
    old = node.inputs[0].shape
    positions = [Affine()] * len(old)
    for new_axes, old_axes in _matching_runs(node.shape, old):
        run = Index(tuple(index().positions[axis] for axis in new_axes))
        flat = run.address(tuple(node.shape[axis] for axis in new_axes))
        sizes = tuple(old[axis] for axis in old_axes)
        found = None if 0 in old else loops.unflatten(flat, sizes, may_split=may_split)
        if found is None:
            return Index((index().address(node.shape),), is_flat=True)
        for axis, position in zip(old_axes, found, strict=True):
            positions[axis] = position
    return Index(tuple(positions))


def through_view(node: Node, current: Callable[[], Index], loops: Loops, *, may_split: bool) -> Index:
    """Return the index into a view's input. `current` gives the index into the view, which a split changes."""
    index = current()
    if isinstance(node.op, table.Reshape):
        return index if index.is_flat else _through_reshape(node, current, loops, may_split)
    if isinstance(node.op, table.Transpose):
        moved = sorted(zip(node.op.permutation, range(node.rank), strict=True))
        return Index(tuple(index.positions[axis] for _, axis in moved))
    if isinstance(node.op, table.Slice):
        return through_slice(index, node.op.starts, node.op.steps)
    if isinstance(node.op, table.Slide):
        *positions, within = index.positions
        axis = node.op.axis
        positions[axis] = combine([(positions[axis], node.op.step), (within, node.op.dilation)])
        return Index(tuple(positions))
    # A broadcast axis of unknown size steps by 0 if that size turns out to be 1, and else by 1.
    shape = node.inputs[0].shape
    added = node.rank - len(shape)
    steps = [
        1 if a == b else dims.minimum(dims.maximum(a - 1, 0), 1)
        for a, b in zip(shape, node.shape[added:], strict=True)
    ]
    return through_slice(Index(index.positions[added:]), (0,) * len(shape), steps)


def through_slice(index: Index, starts: Shape, steps: Sequence[Dim]) -> Index:
    """Return the index into an array, given the index into a slice of it."""
    return Index(
        tuple(
            combine([(at, step)], start)
            for at, start, step in zip(index.positions, starts, steps, strict=True)
        )
    )
