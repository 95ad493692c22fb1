"""Gives stored values their buffers."""

from geruntime.compiler.in_place import Writes
from geruntime.compiler.indexing import Affine, Index, combine
from geruntime.compiler.program import Buffer, Space
from geruntime.compiler.weights import Panels, Weight
from geruntime.graph import dims, table
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array


def new_buffer(node: Node, space: Space, data: Array | None = None) -> Buffer:
    """Return a buffer for the value of `node`."""
    return Buffer(node, space, dims.product(node.shape) * node.dtype.itemsize, data)


def _home(node: Node) -> Buffer:
    match node.op:
        case table.Input():
            return new_buffer(node, Space.INPUT)
        case table.Variable():
            return new_buffer(node, Space.VARIABLE)
        case Weight() as weight:
            return new_buffer(node, Space.CONSTANT, weight.packed(None))
        case table.Constant(value):
            return new_buffer(node, Space.CONSTANT, value)
    return new_buffer(node, Space.ARENA)


class Buffers:
    """The buffer of each value, made when it is first asked for."""

    def __init__(self, writes: Writes, may_pack: bool) -> None:
        self.of_node: dict[Node, Buffer] = {}
        self._packed: dict[tuple[Node, Panels], Buffer] = {}
        self._writes = writes
        self._may_pack = may_pack

    def __getitem__(self, node: Node) -> Buffer:
        node = self._writes.home(node)
        if node not in self.of_node:
            self.of_node[node] = _home(node)
        return self.of_node[node]

    def address(self, node: Node, index: Index) -> Affine:
        """Return where in its buffer an element of a value lies."""
        buffer = self[node]
        if buffer.strides is None:
            return index.address(node.shape)
        assert not index.is_flat  # strides.py sees to that
        return combine(zip(index.positions, buffer.strides, strict=True), buffer.start)

    def packed(self, node: Node, layout: tuple[dims.Dim, ...]) -> Buffer | None:
        """Return a matrix within a constant as the `Panels` with these fields, if it is one."""
        static = tuple(item for item in layout if isinstance(item, int))
        if not self._may_pack or not isinstance(node.op, Weight) or static != layout:
            return None
        panels = Panels(*static)
        if (node, panels) not in self._packed:
            data = node.op.packed(panels)
            self._packed[node, panels] = Buffer(node, Space.CONSTANT, data.nbytes, data)
        return self._packed[node, panels]
