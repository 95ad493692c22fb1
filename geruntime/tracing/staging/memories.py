"""Keeps track of every array that a loop can reach, so that a body's writes become its results."""

from typing import Any, NamedTuple

from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.staging.values import Scope, arrays_in, is_array
from geruntime.tracing.tracer import Tracer

# The identity of an array that the loop has made.
NEW = -1


class Lineage(NamedTuple):
    """Which of the arrays from around the loop a memory may be, and which one it is."""

    origins: frozenset[int] = frozenset()
    identity: Node | int = NEW
    is_exact: bool = True


class Snapshot(NamedTuple):
    """What there was when a body began."""

    nodes: dict[Memory, Node]
    array_count: int


class Memories:
    """The arrays that exist at the statement that is being interpreted."""

    def __init__(self, trace: LoopTrace) -> None:
        self.trace = trace
        # The functions under way, outermost first.
        self.scopes: list[Scope] = []
        # What exists from before the loop, with its first value.
        self.externals: dict[Memory, Node] = {}
        # The arrays from around the loop that are written through a variable which may hold others, too.
        self.written_origins: set[int] = set()
        self._arrays: dict[int, Tracer] = {}
        self._outer_views: list[Tracer] = []
        self._owners: dict[Memory, Scope | None] = {}
        self._lineages: dict[Memory, Lineage] = {}
        self._first_nodes: dict[Memory, Node] = {}

    def note(self, value: Any) -> None:
        """Note the arrays in a value that the current function has computed."""
        for array in arrays_in(value):
            self._arrays.setdefault(id(array), array)
            self._owners.setdefault(array.memory, self.scopes[-1])

    def note_external(self, memory: Memory, origin: int | None = None, owner: Scope | None = None) -> None:
        """Note a memory from before the loop. Only its `owner`, if it has one, reaches it."""
        self.externals[memory], self._owners[memory] = memory.node, owner
        if origin is not None:
            self._lineages[memory] = Lineage(frozenset([origin]), origin)

    def note_outer_view(self, view: Tracer) -> None:
        """Note a view from before the loop, which outlasts every body."""
        self._outer_views.append(view)

    def note_joined(self, array: Tracer, lineage: Lineage) -> None:
        """Note an array that is one or another, depending on the path."""
        self.note(array)
        self._lineages[array.memory], self._first_nodes[array.memory] = lineage, array.memory.node

    def lineage(self, memory: Memory) -> Lineage:
        """Return what a memory may be."""
        return self._lineages.get(memory, Lineage())

    def origins_of(self, value: Any) -> set[int]:
        """Return which of the arrays from around the loop those in a value may be."""
        return {origin for array in arrays_in(value) for origin in self.lineage(array.memory).origins}

    def may_move(self, memory: Memory) -> bool:
        """Tell whether only the current function's variables can reach a memory."""
        owner = self._owners.get(memory, self.scopes[-1])
        return owner is not None and owner not in self.scopes[:-1]

    def is_reached_from_outside(self, memory: Memory) -> bool:
        """Tell whether a memory is from before the loop, and in no variable that the loop assigns."""
        return memory in self.externals and self._owners[memory] is None

    def outlasts(self, value: Any) -> bool:
        """Tell whether `value` is an array that was not made in a body which has ended."""
        return is_array(value) and (
            id(value) in self._arrays or (not value.is_view and value.memory in self.externals)
        )

    def protect(self, memory: Memory, reason: str) -> None:
        """Have writes into a memory refused from here on."""
        memory.protection = memory.protection or reason

    def snapshot(self) -> Snapshot:
        """Return the state before a body."""
        memories = [*self.externals, *(array.memory for array in self._arrays.values())]
        return Snapshot({memory: memory.node for memory in memories}, len(self._arrays))

    def before(self, snapshot: Snapshot, memory: Memory) -> Node:
        """Return what a memory held before a body, even if the body was the first to reach it."""
        return snapshot.nodes.get(memory) or self.externals[memory]

    def restore(self, snapshot: Snapshot) -> dict[Memory, Node]:
        """Go back to the state before a body. Return what the body has written into the memories of then."""
        for memory, node in self._first_nodes.items():
            if memory.node is not node:
                self.written_origins |= self._lineages[memory].origins
        while len(self._arrays) > snapshot.array_count:
            self._arrays.popitem()
        nodes = self.externals | snapshot.nodes
        written = {memory: memory.node for memory, node in nodes.items() if memory.node is not node}
        self.assign({memory: nodes[memory] for memory in written})
        return written

    def assign(self, nodes: dict[Memory, Node]) -> None:
        """Give memories new values. No view keeps a node from the body that was open."""
        for memory, node in nodes.items():
            memory.node = node
        for array in (*self._arrays.values(), *self._outer_views):
            array.forget_node()
