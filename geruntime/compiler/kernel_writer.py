"""Writes a fusion group out as a kernel: a body of steps, and the ports that they go through."""

from geruntime.compiler.buffers import Buffers
from geruntime.compiler.groups import Group, Store, Use
from geruntime.compiler.indexing import Affine
from geruntime.compiler.kernel import NO_PORT, Access, Action, Body, Step
from geruntime.compiler.program import Buffer, KernelWork, Port, Space
from geruntime.graph import dims, table
from geruntime.graph.ir import Node
from geruntime.graph.table import Kind


def write_kernel(group: Group, buffers: Buffers) -> KernelWork:
    """Return the kernel that does the work of `group`."""
    return _KernelWriter(group, buffers).finish()


class _KernelWriter:
    def __init__(self, group: Group, buffers: Buffers) -> None:
        self._group = group
        self._buffers = buffers
        self._order = self._axis_order()
        self._ports: dict[Port, int] = {}
        self._steps: dict[Step, int] = {}
        self._step_nodes: list[Node] = []
        self._computed: dict[Node, int] = {}
        self._is_packed = False

    def _axis_order(self) -> list[int]:
        """Return the group's loops as the body's axes. A product needs rows and columns, if only one of each."""
        loops, product = self._group.loops, self._group.product
        if product is None:
            return list(loops.order) or [loops.private_axis(1)]
        if product.op is table.BLOCKED_CONV:
            batch, group, block, *places, lane = (
                [axis for axis, _ in position.terms] for position in self._group.members[product].positions
            )
            pixels = [axis for axes in places for axis in axes] or [loops.private_axis(1)]
            return [*batch, *group, *pixels, *block, *lane]
        *_, rows, columns = (
            loops.digits(position, size) or [loops.private_axis(1)]
            for position, size in zip(self._group.members[product].positions, product.shape, strict=True)
        )
        return [*(axis for axis in loops.order if axis not in rows + columns), *rows, *columns]

    def finish(self) -> KernelWork:
        group = self._group
        for node in reversed(group.members):
            self._computed[node] = self._add(self._member_step(node), node)
        for store in reversed(group.stores):
            self._add(self._store_step(store), store.target)
        extents = tuple(group.loops.extents[axis] for axis in self._order)
        inner = frozenset(self._order.index(axis) for axis in group.inner)
        body = Body(extents, inner, tuple(self._steps), self._is_packed).with_merged_axes()
        ports = tuple(self._ports)
        return KernelWork(
            group.root,
            ports,
            group.overwrites,
            body=body,
            step_nodes=tuple(self._step_nodes),
            in_place=_in_place_pairs(body, ports),
        )

    def _add(self, step: Step, node: Node) -> int:
        if step not in self._steps:
            self._steps[step] = len(self._steps)
            self._step_nodes.append(node)
        return self._steps[step]

    def _strides(self, address: Affine) -> dims.Shape:
        coefficients = dict(address.terms)
        return tuple(coefficients.get(axis, 0) for axis in self._order)

    def _access(
        self, buffer: Buffer, address: Affine, *, private: int = -1, is_output: bool = False
    ) -> Access:
        port = Port(buffer, address.offset * buffer.node.dtype.itemsize, is_output)
        number = self._ports.setdefault(port, len(self._ports))
        return Access(number, self._strides(address), dict(address.terms).get(private, 0))

    def _reading(self, use: Use, private: int = -1) -> Access:
        return self._access(self._buffers[use.source], use.index.address(use.source.shape), private=private)

    def _value(self, use: Use) -> int:
        source = use.source
        if use.is_internal:
            return self._computed[source]
        if source.op.kind is Kind.GENERATOR and not use.needs_memory:
            address = use.index.address(source.shape)
            weights = Access(NO_PORT, self._strides(address))
            size = source.attributes.get("dim", address.offset)
            return self._add(Step(Action.INDEX, source.dtype, accesses=(weights,), size=size), source)
        return self._add(Step(Action.LOAD, source.dtype, accesses=(self._reading(use),)), source)

    def _store_step(self, store: Store) -> Step:
        target = store.target
        access = self._access(self._buffers[target], store.index.address(target.shape), is_output=True)
        op = target.op if target.op is table.CONCAT else None
        return Step(Action.STORE, target.dtype, op, (self._value(store.value),), (access,))

    def _member_step(self, node: Node) -> Step:
        uses = self._group.operands[node]
        if node.op is table.BLOCKED_CONV:
            strides = dict(uses[0].index.address(uses[0].source.shape).terms)
            extents = self._group.loops.extents
            window = tuple((extents[axis], strides.get(axis, 0)) for axis in self._group.window_axes)
            factors = (self._reading(uses[0]), self._reading(uses[1]))
            return Step(Action.MATMUL, node.dtype, node.op, (), factors, node.inputs[1].shape[2], window)
        if node not in self._group.private_axes:
            action = {Kind.REDUCE: Action.REDUCE, Kind.SCAN: Action.SCAN}.get(node.op.kind, Action.APPLY)
            return Step(action, node.dtype, node.op, tuple(map(self._value, uses)))
        private = self._group.private_axes[node]
        size = self._group.loops.extents[private]
        if node.op is table.GATHER:
            indices, source = self._value(uses[1]), self._reading(uses[0], private)
            return Step(Action.GATHER, node.dtype, node.op, (indices,), (source,), size)
        left = self._reading(uses[0], private)
        right = self._packed(uses[1], private) or self._reading(uses[1], private)
        return Step(Action.MATMUL, node.dtype, node.op, (), (left, right), size)

    def _packed(self, use: Use, depth: int) -> Access | None:
        address = use.index.address(use.source.shape)
        axes = (depth, self._order[-1])
        if not use.index.axes() <= set(axes):
            return None
        shape = [self._group.loops.extents[axis] for axis in axes]
        strides = [dict(address.terms).get(axis, 0) for axis in axes]
        panels = self._buffers.packed(use.source, (address.offset, *shape, *strides))
        if panels is None:
            return None
        self._is_packed = True
        # Each column has a whole depth of elements to itself, so a panel's first column finds the panel.
        return self._access(panels, Affine(((axes[1], shape[0]),)))


def _in_place_pairs(body: Body, ports: tuple[Port, ...]) -> tuple[tuple[Buffer, Buffer], ...]:
    """Return each output with each input that the kernel reads only at the very bytes that it then writes."""
    walks: dict[Buffer, set[tuple[object, ...]]] = {}
    for number, step in enumerate(body.steps):
        has_every_axis = len(body.axes_of[number]) == len(body.extents)
        is_elementwise = has_every_axis and step.action in (Action.LOAD, Action.STORE)
        for access in step.accesses:
            if access.port != NO_PORT:
                port = ports[access.port]
                walk = (port.offset, access.strides, step.dtype.itemsize, port.buffer.nbytes)
                # Any other walk equals none.
                walks.setdefault(port.buffer, set()).add(walk if is_elementwise else (object(),))
    written = [
        port.buffer for port in ports if port.is_output and port.buffer.node.op.kind is not Kind.ASSEMBLE
    ]
    read = dict.fromkeys(port.buffer for port in ports if not port.is_output)
    return tuple(
        (output, source)
        for output in written
        for source in read
        if output.space is source.space is Space.ARENA and walks[output] == walks[source]
    )
