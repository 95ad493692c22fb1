"""Keeps arrays and their views consistent under writes, in a graph whose values never change.

A write gives the array that owns the memory a new node. A view is a chain of view nodes from its owner, so it
reads by replaying the chain on the owner's latest node, and writes by undoing the chain link by link.
"""

from dataclasses import dataclass

import numpy as np

from geruntime.graph import table
from geruntime.graph.ir import Node
from geruntime.graph.tracing.recording import Recording

_MAY_BE_A_COPY = "whether this reshaped array is a view or a copy depends on the memory layout; call .copy()"


@dataclass(eq=False, slots=True)
class Memory:
    """What an array and all its views share."""

    node: Node
    # Why it may not be written, or "".
    protection: str = ""
    # False where NumPy may have laid it out in another order than C's.
    is_c_ordered: bool = True


@dataclass(frozen=True, slots=True)
class View:
    """A way of seeing a Memory: the view nodes that lead from its node to ours."""

    links: tuple[Node, ...] = ()

    def extended(self, parent: Node, node: Node) -> "View":
        """Return the view that goes on from `parent`, which this one gave, to `node`."""
        added = []
        while node is not parent:
            added.append(node)
            node = node.inputs[0]
        return View((*self.links, *reversed(added)))

    def shows_same_as(self, other: "View") -> bool:
        """Tell whether two views of one Memory take the same steps."""
        mine, theirs = (
            [(link.op, link.shape, link.attributes) for link in view.links] for view in (self, other)
        )
        return mine == theirs

    def keeps_order(self, memory: Memory) -> bool:
        """Tell whether the axes are still in C order, so that NumPy would give a C-ordered result."""
        return memory.is_c_ordered and all(link.op is not table.TRANSPOSE for link in self.links)

    def read(self, recording: Recording, memory: Memory) -> list[Node]:
        """Return the owner's current node, and what each link makes of it."""
        nodes = [memory.node]
        is_dense = memory.is_c_ordered
        for link in self.links:
            if link.op is not table.RESHAPE:
                is_dense = False
            elif not is_dense and _long_axes(link) != _long_axes(link.inputs[0]):
                recording.refuse(_MAY_BE_A_COPY)
            nodes.append(recording.add(link.op, nodes[-1:], link.dtype, link.shape, **link.attributes))
        return nodes

    def write(self, recording: Recording, memory: Memory, value: Node) -> None:
        """Make `value`, of this view's shape and dtype, what the view shows."""
        if memory.protection:
            recording.refuse(memory.protection)
        for link, parent in reversed(list(zip(self.links, self.read(recording, memory), strict=False))):
            if link.op is table.SLICE:
                value = recording.update_window(parent, value, **link.attributes)
            elif link.op is table.TRANSPOSE:
                value = recording.transpose(value, np.argsort(link.attributes["permutation"]).tolist())
            elif link.op is table.RESHAPE:
                value = recording.reshape(value, parent.shape)
            else:
                recording.fail("a broadcast array is read-only")
        memory.node = value


def _long_axes(node: Node) -> list[object]:
    return [size for size in node.shape if size != 1]
