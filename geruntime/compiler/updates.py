"""Turns a write through a view into a write into the array behind it, so that it can be done in place."""

from dataclasses import replace

from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Node


def collapse_updates(b: Builder, node: Node) -> Node | None:
    """Update an array directly where an updated slice is put back, or an updated transpose or squeeze is undone."""
    match node:
        case Node(table.UpdateSlice() as outer, [x, Node(table.UpdateSlice() as inner, [view, part])]):
            if view.op != outer.place(view.shape) or view.inputs[0] is not x:
                return None
            along = zip(outer.starts, outer.steps, inner.starts, inner.steps, strict=True)
            starts, steps = zip(*((at + step * own, step * gap) for at, step, own, gap in along), strict=True)
            return b.update_slice(x, part, starts, steps)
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
