"""Gives stored values their buffers."""

from geruntime.compiler.fusion import dense_source
from geruntime.compiler.packing import pack_panels
from geruntime.compiler.program import Buffer, Space
from geruntime.graph import dims, table
from geruntime.graph.ir import Node

_SOURCE_SPACES: dict[str, Space] = {
    "input": Space.INPUT,
    "variable": Space.VARIABLE,
    "constant": Space.CONSTANT,
}


def new_buffer(node: Node, space: Space) -> Buffer:
    """Return a buffer for the value of `node`."""
    data = node.op.value if isinstance(node.op, table.Constant) and space is Space.CONSTANT else None
    return Buffer(node, space, dims.product(node.shape) * node.dtype.itemsize, data)


class Buffers:
    """The buffer of each value, made when it is first asked for."""

    def __init__(self, may_pack: bool) -> None:
        self.of_node: dict[Node, Buffer] = {}
        self._packed: dict[tuple[object, ...], Buffer] = {}
        self._may_pack = may_pack

    def __getitem__(self, node: Node) -> Buffer:
        node = dense_source(node)
        if node not in self.of_node:
            self.of_node[node] = new_buffer(node, _SOURCE_SPACES.get(node.op.name, Space.ARENA))
        return self.of_node[node]

    def packed(self, node: Node, layout: tuple[dims.Dim, ...]) -> Buffer | None:
        """Return panels of the matrix that `layout` (offset, shape, strides) finds in a constant, if it is one."""
        static = tuple(item for item in layout if isinstance(item, int))
        if not self._may_pack or not isinstance(node.op, table.Constant) or static != layout:
            return None
        if (node, *static) not in self._packed:
            offset, shape, strides = static[0], static[1:3], static[3:]
            data = pack_panels(node.op.value, offset, shape, strides)
            self._packed[node, *static] = Buffer(node, Space.CONSTANT, data.nbytes, data)
        return self._packed[node, *static]
