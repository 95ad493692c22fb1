"""Turns a write through a view into a write into the array behind it, so that it can be done in place."""

from dataclasses import replace

from geruntime.core.dtypes import INT64
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node


def collapse_updates(b: Builder, node: Node) -> Node | None:
    """Update an array directly where an updated slice is put back, or an updated transpose or squeeze is undone."""
    match node:
        case Node(table.Update(), [_, Node(table.Update()), *_]):
            return _within(b, node)
        case Node(
            table.Transpose() | table.Reshape(), [Node(table.Update() as op, [view, part, *positions])]
        ):
            axes = _source_axes(node)
            if axes is None or not _undoes(node, view) or not set(op.moved_axes) <= set(axes):
                return None
            if any(size != 1 for axis, size in enumerate(part.shape) if axis not in axes):  # it is empty
                return None
            moved = replace(
                op,
                starts=tuple(0 if axis is None else op.starts[axis] for axis in axes),
                steps=tuple(1 if axis is None else op.steps[axis] for axis in axes),
            )
            if isinstance(moved, table.DynamicUpdateSlice):
                moved = replace(moved, axes=tuple(map(axes.index, moved.axes)))
            if isinstance(node.op, table.Transpose):
                part = b.transpose(part, node.op.permutation)
            else:
                part = b.reshape(part, [1 if axis is None else part.shape[axis] for axis in axes])
            return b.add(moved, view.inputs[0], part, *positions)
    return None


def _within(b: Builder, outer: Node) -> Node | None:
    """Return one update for the update of a slice that is then put back."""
    x, inner, *positions = outer.inputs
    view, part = inner.inputs[:2]
    assert isinstance(outer.op, table.Update)
    assert isinstance(inner.op, table.Update)
    place, moved = outer.op.place(view.shape), outer.op.moved_axes
    taken = table.DynamicSlice(view.shape, place.starts, place.steps, moved) if moved else place
    if view.op != taken or list(view.inputs) != [x, *positions]:
        return None
    starts: list[Dim | Node] = []
    steps = []
    for axis, (at, own) in enumerate(zip(_starts(outer), _starts(inner), strict=True)):
        step, gap = outer.op.steps[axis], inner.op.steps[axis]
        whole, shown, size = x.shape[axis], view.shape[axis], part.shape[axis]
        steps.append(1 if size == 1 else step * gap)
        if not isinstance(at, Node) and not isinstance(own, Node):
            starts.append(at + step * own)
        elif steps[-1] != 1:
            return None
        elif (own, size) == (0, shown):
            starts.append(at)
        elif (at, step, shown) == (0, 1, whole):
            starts.append(own)
        else:
            offset = _from_the_front(b, own, shown - size + 1)
            offset = offset if step == 1 else b.apply("multiply", offset, b.scalar(step, INT64))
            starts.append(b.apply("add", _from_the_front(b, at, whole - shown + 1), offset))
    fixed = tuple(0 if isinstance(at, Node) else at for at in starts)
    if not (nodes := {axis: at for axis, at in enumerate(starts) if isinstance(at, Node)}):
        return b.update_slice(x, part, fixed, tuple(steps))
    return b.add(table.DynamicUpdateSlice(fixed, tuple(steps), tuple(nodes)), x, part, *nodes.values())


def _starts(update: Node) -> list[Dim | Node]:
    assert isinstance(update.op, table.Update)
    moved = dict(zip(update.op.moved_axes, update.inputs[2:], strict=True))
    return [moved.get(axis, start) for axis, start in enumerate(update.op.starts)]


def _from_the_front(b: Builder, position: Dim | Node, places: Dim) -> Node:
    if not isinstance(position, Node):
        return b.scalar(position, INT64)
    is_negative = b.apply("less", position, b.scalar(0, INT64))
    return b.where(is_negative, b.apply("add", position, b.scalar(places, INT64)), position)


def _source_axes(view: Node) -> list[int | None] | None:
    """Return which axis of its input each axis of a view is, if it only reorders them or adds and drops 1s."""
    if isinstance(view.op, table.Transpose):
        return list(view.op.permutation)
    old = view.inputs[0].shape
    if [size for size in old if size != 1] != [size for size in view.shape if size != 1]:
        return None
    kept = (axis for axis, size in enumerate(old) if size != 1)
    return [None if size == 1 else next(kept) for size in view.shape]


def _undoes(later: Node, earlier: Node) -> bool:
    match later.op, earlier.op:
        case table.Transpose(second), table.Transpose(first):
            return [first[axis] for axis in second] == list(range(len(first)))
        case table.Reshape(shape), table.Reshape():
            return shape == earlier.inputs[0].shape
    return False
