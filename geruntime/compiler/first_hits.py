"""Recognises the minimum that finds where a condition first holds, as argmax has it. A kernel may stop there."""

import numpy as np

from geruntime.compiler.loop_ir import LoopIR
from geruntime.graph import dims, table
from geruntime.graph.ir import Node


class FirstHit(table.Min):
    """The instruction for such a minimum."""


def is_first_hit(node: Node) -> bool:
    """Tell whether a node is the least of where(condition, positions, length), along one axis."""
    match node:
        case Node(table.Min((axis,)), [Node(table.Where(), [_, positions, otherwise]) as terms]):
            length = terms.shape[axis]
            is_along = positions.rank == terms.rank and positions.shape[axis] == dims.product(positions.shape)
            return (
                node.dtype.name in ("int32", "int64")
                and is_along
                and _count(positions) == _value(otherwise) == length
            )
    return False


def _count(node: Node) -> dims.Dim | None:
    """Return n if the elements are 0, 1, ..., n - 1."""
    match node:
        case Node(table.Reshape(), [source]):
            return _count(source)
        case Node(table.Cast(), [source]) if source.dtype.name == "int64":
            return count if isinstance(count := _count(source), int) and count < 2**31 else None
        case Node(table.Iota((count,))):
            return count
        case Node(table.Constant(value)) if np.array_equal(value.ravel(), np.arange(value.size)):
            return value.size
    return None


def _value(node: Node) -> dims.Dim | None:
    if isinstance(node.op, table.Constant) and not node.rank:
        return int(node.op.value)
    return node.op.dim if isinstance(node.op, table.Size) else None


def at_the_hit(ir: LoopIR, number: int) -> list[int]:
    """If instruction `number` can stop at its first hit, return those that it needs only there."""
    inst = ir.instructions[number]
    if not isinstance(inst.op, FirstHit) or len(ir.inner) != 1:
        return []
    terms = ir.instructions[inst.arguments[0]]
    if not isinstance(terms.op, table.Where):  # another kernel's
        return []
    return [inst.arguments[0], terms.arguments[1], *ir.instructions[terms.arguments[1]].arguments]
