"""Keeps arrays and their views consistent under writes, in a graph whose values never change.

A write gives the array that owns the memory a new node. A view is a chain of view nodes from its owner, so it
reads by replaying the chain on the owner's latest node, and writes by undoing the chain link by link.
"""

from dataclasses import dataclass, replace

import numpy as np

from geruntime.graph import table
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array
from geruntime.tracing.memory_order import reshaped_strides
from geruntime.tracing.trace import Trace

MAY_BE_A_VIEW = (
    "whether a reshape of this array is a view or a copy depends on a dynamic size; reshape a .copy()"
)


@dataclass(eq=False, slots=True)
class Memory:
    """What an array and all its views share."""

    node: Node
    # Why it may not be written, or "".
    protection: str = ""
    # As NumPy would have them, in elements. None stands for C order.
    strides: Shape | None = None
    # The plain array that the node is a snapshot of, which the traced code may go on changing.
    source: Array | None = None
    # Whether the array's bytes are in the other order. The node's never are.
    is_swapped: bool = False
    # Whether it is the memory of a real array, which a run writes into.
    is_callers: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class ViewChain:
    """A way of seeing a Memory: the view nodes that lead from its node to ours. Without any, it shows the whole."""

    # The last of them, and the way to its input.
    link: Node | None = None
    parent: "ViewChain | None" = None
    # Of what the view shows. None for the whole.
    strides: Shape | None = None
    is_read_only: bool = False

    @property
    def links(self) -> list[Node]:
        """The view nodes, from the first on."""
        links, chain = [], self
        while chain.link and chain.parent:
            links.append(chain.link)
            chain = chain.parent
        return links[::-1]

    @property
    def positions(self) -> list[Node]:
        """The 0-d integers that say where the view lies, if only a run knows that."""
        return [position for link in self.links for position in link.inputs[1:]]

    def extended(self, strides: Shape, parent: Node, node: Node, *, is_read_only: bool) -> "ViewChain | None":
        """Return the view that goes on from `parent`, with these strides, to `node`; None if NumPy would copy."""
        added = []
        while node is not parent:
            added.append(node)
            node = node.inputs[0]
        chain = replace(self, is_read_only=True) if is_read_only else self
        for link in reversed(added):
            if (after := _strides_after(link, strides)) is None:
                return None
            chain = ViewChain(link, chain, strides := after, chain.is_read_only)
        return chain

    def shows_same_as(self, other: "ViewChain") -> bool:
        """Tell whether two views of one Memory take the same steps."""
        return [(x.op, x.inputs[1:]) for x in self.links] == [(x.op, x.inputs[1:]) for x in other.links]

    def read(self, trace: Trace, memory: Memory) -> list[Node]:
        """Return the owner's current node, and what each link makes of it."""
        nodes = [memory.node]
        for link in self.links:
            nodes.append(trace.add(link.op, nodes[-1], *link.inputs[1:]))
        return nodes

    def require_writable(self, trace: Trace, memory: Memory) -> None:
        """Insist that a write through this view is allowed, and can be followed."""
        if memory.protection:
            trace.refuse(memory.protection)
        if self.is_read_only:
            trace.fail("a broadcast, a diagonal or a sliding window is read-only; work on a .copy()")

    def write(self, trace: Trace, memory: Memory, value: Node) -> None:
        """Make `value`, of this view's shape and dtype, what the view shows."""
        self.require_writable(trace, memory)
        for link, parent in reversed(list(zip(self.links, self.read(trace, memory), strict=False))):
            if isinstance(link.op, table.Slice):
                value = trace.update_slice(parent, value, link.op.starts, link.op.steps)
            elif isinstance(link.op, table.DynamicSlice):
                update = table.DynamicUpdateSlice(link.op.starts, link.op.steps, link.op.axes)
                value = trace.add(update, parent, value, *link.inputs[1:])
            elif isinstance(link.op, table.ComplexPart):
                other = trace.add(table.ComplexPart(not link.op.is_imaginary), parent)
                parts = (other, value) if link.op.is_imaginary else (value, other)
                value = trace.apply("join_parts", *(trace.cast(part, parent.dtype) for part in parts))
            elif isinstance(link.op, table.Transpose):
                value = trace.transpose(value, np.argsort(link.op.permutation).tolist())
            else:
                value = trace.reshape(value, parent.shape)
        memory.node = value


def _strides_after(link: Node, strides: Shape) -> Shape | None:
    shape = link.inputs[0].shape
    if isinstance(link.op, table.Slice | table.DynamicSlice):
        return tuple(stride * step for stride, step in zip(strides, link.op.steps, strict=True))
    if isinstance(link.op, table.ComplexPart):
        return tuple(2 * stride for stride in strides)
    if isinstance(link.op, table.Transpose):
        return tuple(strides[axis] for axis in link.op.permutation)
    if isinstance(link.op, table.Reshape):
        return reshaped_strides(shape, strides, link.shape)
    if isinstance(link.op, table.Slide):
        axis, step, dilation = link.op.axis, link.op.step, link.op.dilation
        return (*strides[:axis], strides[axis] * step, *strides[axis + 1 :], strides[axis] * dilation)
    kept = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (*[0] * (link.rank - len(shape)), *kept)
