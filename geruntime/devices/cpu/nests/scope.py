"""The values of one body while its C is written, and who may write over which array."""

from collections import Counter
from collections.abc import Collection, Sequence

from geruntime.devices.cpu.nests.bounds import Bounds
from geruntime.devices.cpu.nests.code import Code, Term
from geruntime.devices.cpu.nests.values import Uniform, Value, View, computed, copied
from geruntime.graph.ir import Graph, Node

# A recipe is stored before it gets deeper than this.
MAX_DEPTH = 16


class Scope:
    """A body's nodes are written in order. An array changes in place once all that still reads it has a copy."""

    def __init__(
        self, code: Code, bounds: Bounds, body: Graph, operands: Sequence[Value], kept: Collection[str]
    ) -> None:
        """`kept` are the arrays that must outlast the body unchanged."""
        self.code, self.bounds, self.body = code, bounds, body
        self._kept = kept
        self._values: dict[Node, Value] = {}
        # Of each node, the reads that are still to come; and of each that has some, the arrays that it reads.
        self._reads = Counter([*(source for node in body.nodes for source in node.inputs), *body.results])
        self._live: dict[Node, set[str]] = {}
        for node, value in zip(body.inputs.values(), operands, strict=True):
            self._remember(node, value)

    def __contains__(self, node: Node) -> bool:
        return node in self._values

    def __getitem__(self, node: Node) -> Value:
        return self._values[node]

    def __setitem__(self, node: Node, value: Value) -> None:
        if value.is_single and not isinstance(value, Uniform):
            value = Uniform(value.dtype, value.shape, value.at(self.code, value.origin))
        elif self._reads[node] > 1 or value.depth >= MAX_DEPTH:
            value = computed(self.code, value)
        self._remember(node, value)

    def _remember(self, node: Node, value: Value) -> None:
        self._values[node] = value
        if self._reads[node] and (pointers := value.pointers):
            self._live[node] = pointers

    def term(self, node: Node) -> Term:
        """Return the one element of a node."""
        return self[node].at(self.code, self[node].origin)

    def begin(self, node: Node) -> None:
        """Note that `node` is being written, so that what only it reads is needed no longer."""
        self._reads.subtract(node.inputs)
        for source in node.inputs:
            if not self._reads[source]:
                self._live.pop(source, None)

    def kept(self) -> set[str]:
        """Return the arrays that the present node must leave as they are."""
        return {*self._kept}.union(*self._live.values())

    def can_claim(self, node: Node) -> bool:
        """Tell whether the present node may write over the memory of one of its inputs."""
        value = self[node]
        is_own = isinstance(value, View) and value.is_whole and value.pointer not in self._kept
        return is_own and not self._reads[node]

    def claim(self, node: Node, also_read: Collection[Node] = ()) -> View:
        """Return memory that holds an input of the present node, and that neither later nodes nor `also_read` read."""
        value = self[node]
        if not isinstance(value, View) or not self.can_claim(node) or node in also_read:
            return copied(self.code, value)
        for reader in dict.fromkeys([*self._live, *also_read]):
            if value.pointer in self[reader].pointers:
                self._remember(reader, copied(self.code, self[reader]))
        return value
