"""Writes a fusion group out as a kernel: a loop IR of instructions, and the operands that they go through."""

from dataclasses import replace

from geruntime.compiler.buffers import Buffers
from geruntime.compiler.first_hits import FirstHit, is_first_hit
from geruntime.compiler.groups import Group, Store, Use
from geruntime.compiler.indexing import Affine
from geruntime.compiler.loop_ir import (
    NO_OPERAND,
    UNSCALED,
    Access,
    LoopInstruction,
    LoopIR,
    ScaledComplexProd,
    ScaledProd,
    Shift,
)
from geruntime.compiler.product_kernels import kernel_of
from geruntime.compiler.program import Buffer, KernelInstruction, Operand, Space
from geruntime.core.dtypes import COMPLEX128
from geruntime.graph import dims, table
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind


def write_kernel(group: Group, buffers: Buffers) -> KernelInstruction:
    """Return the kernel that does the work of `group`."""
    return _KernelWriter(group, buffers).finish()


class _KernelWriter:
    def __init__(self, group: Group, buffers: Buffers) -> None:
        self._group = group
        self._buffers = buffers
        self._order = self._axis_order()
        self._operands: dict[Operand, int] = {}
        self._instructions: dict[LoopInstruction, int] = {}
        self._value_nodes: list[Node] = []
        self._computed: dict[Node, int] = {}
        self._is_packed = False

    def _axis_order(self) -> list[int]:
        """Return the group's loops as the loop IR's axes. A product needs rows and columns, if only one of each."""
        loops, product = self._group.loops, self._group.product
        if product is None:
            return list(loops.order) or [loops.private_axis(1)]
        if isinstance(product.op, table.BlockedConv):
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

    def finish(self) -> KernelInstruction:
        group = self._group
        for node in reversed(group.members):
            self._computed[node] = self._add(self._member_instruction(node), node)
        for store in reversed(group.stores):
            self._add(self._store_instruction(store), store.target)
        extents = tuple(group.loops.extents[axis] for axis in self._order)
        inner = frozenset(self._order.index(axis) for axis in group.inner)
        ir = LoopIR(extents, inner, tuple(self._instructions), self._is_packed).with_merged_axes()
        operands = tuple(self._operands)
        return KernelInstruction(
            group.root,
            operands,
            group.overwrites,
            ir=ir,
            value_nodes=tuple(self._value_nodes),
            in_place=() if group.overwrites else _in_place_pairs(ir, operands),
        )

    def _add(self, inst: LoopInstruction, node: Node) -> int:
        if inst not in self._instructions:
            self._instructions[inst] = len(self._instructions)
            self._value_nodes.append(node)
        return self._instructions[inst]

    def _strides(self, address: Affine) -> dims.Shape:
        coefficients = dict(address.terms)
        return tuple(coefficients.get(axis, 0) for axis in self._order)

    def _access(
        self, buffer: Buffer, address: Affine, *, private: int = -1, is_output: bool = False
    ) -> Access:
        operand = Operand(buffer, address.offset * buffer.node.dtype.itemsize, is_output)
        number = self._operands.setdefault(operand, len(self._operands))
        strides = dict(address.terms)
        shifts = tuple(
            Shift(self._position(use), self._group.loops.extents[axis], strides[axis])
            for positions in self._group.shifts.values()
            for axis, use in positions.items()
            if axis in strides
        )
        return Access(number, self._strides(address), strides.get(private, 0), shifts)

    def _position(self, use: Use) -> int:
        """Return the operand that points at a position. No sweep needs the load, which only declares it."""
        access = self._reading(use)
        self._add(LoopInstruction(Kind.LOAD, use.source.dtype, accesses=(access,)), use.source)
        return access.operand

    def _reading(self, use: Use, private: int = -1) -> Access:
        return self._access(
            self._buffers[use.source], self._buffers.address(use.source, use.index), private=private
        )

    def _value(self, use: Use) -> int:
        source = use.source
        if use.is_internal:
            return self._computed[source]
        if source.op.kind is Kind.INDEX and not use.needs_memory:
            address = use.index.address(source.shape)
            weights = Access(NO_OPERAND, self._strides(address))
            size = source.op.dim if isinstance(source.op, table.Size) else address.offset
            return self._add(
                LoopInstruction(Kind.INDEX, source.dtype, accesses=(weights,), size=size), source
            )
        return self._add(LoopInstruction(Kind.LOAD, source.dtype, accesses=(self._reading(use),)), source)

    def _store_instruction(self, store: Store) -> LoopInstruction:
        target = store.target
        access = self._access(
            self._buffers[target], self._buffers.address(target, store.index), is_output=True
        )
        op = target.op if isinstance(target.op, table.Concat) else None
        return LoopInstruction(Kind.STORE, target.dtype, op, (self._value(store.value),), (access,))

    def _member_instruction(self, node: Node) -> LoopInstruction:
        uses = self._group.operands[node]
        if isinstance(node.op, table.BlockedConv):
            strides = dict(self._buffers.address(uses[0].source, uses[0].index).terms)
            extents = self._group.loops.extents
            window = tuple((extents[axis], strides.get(axis, 0)) for axis in self._group.window_axes)
            accesses = (self._reading(uses[0]), self._reading(uses[1]))
            return LoopInstruction(
                Kind.MATMUL, node.dtype, node.op, (), accesses, node.inputs[1].shape[2], window
            )
        if isinstance(node.op, table.DynamicSlice):
            return LoopInstruction(Kind.ELEMENTWISE, node.dtype, node.op, (self._value(uses[0]),))
        if isinstance(node.op, table.Roll):
            return self._roll(node, node.op, uses[0])
        if isinstance(node.op, table.Prod) and node.dtype.kind in "fc":
            return self._scaled_product(node, self._value(uses[0]))
        if isinstance(node.op, table.Min) and is_first_hit(node):
            return LoopInstruction(Kind.REDUCE, node.dtype, FirstHit(node.op.axes), (self._value(uses[0]),))
        if node not in self._group.private_axes:
            return LoopInstruction(node.op.kind, node.dtype, node.op, tuple(map(self._value, uses)))
        private = self._group.private_axes[node]
        size = self._group.loops.extents[private]
        if isinstance(node.op, table.Gather):
            indices, source = self._value(uses[1]), self._reading(uses[0], private)
            return LoopInstruction(Kind.GATHER, node.dtype, node.op, (indices,), (source,), size)
        left, depths = self._reading(uses[0], private), (kernel_of(node.op, node.dtype).depth, 1, 1)
        right = [
            self._packed(use, axis, depth) or self._reading(use, axis)
            for use, axis, depth in zip(uses[1:], self._group.right_axes, depths, strict=False)
        ]
        return LoopInstruction(Kind.MATMUL, node.dtype, node.op, (), (left, *right), size)

    def _roll(self, node: Node, op: table.Roll, use: Use) -> LoopInstruction:
        source, strides = self._reading(use), dict(self._buffers.address(use.source, use.index).terms)
        positions = [
            self._group.members[node].positions[axis]
            for axis, private in zip(op.axes, self._group.shifts[node], strict=True)
            if private in strides  # or the source is broadcast along it
        ]
        walks = [
            Access(NO_OPERAND, self._strides(position), shifts=(shift,))
            for position, shift in zip(positions, source.shifts, strict=True)
        ]
        accesses, starts = (
            (replace(source, shifts=()), *walks),
            tuple(position.offset for position in positions),
        )
        return LoopInstruction(Kind.GATHER, node.dtype, op, accesses=accesses, starts=starts)

    def _scaled_product(self, node: Node, value: int) -> LoopInstruction:
        steps = [ScaledComplexProd(())] if node.dtype.kind == "c" else [ScaledProd(()), UNSCALED]
        for op in (table.Cast(COMPLEX128), *steps):
            value = self._add(LoopInstruction(op.kind, COMPLEX128, op, (value,)), node)
        return LoopInstruction(Kind.ELEMENTWISE, node.dtype, table.Cast(node.dtype), (value,))

    def _packed(self, use: Use, k: int, depth: int) -> Access | None:
        address = use.index.address(use.source.shape)
        axes = (k, self._order[-1])
        if not use.index.axes() <= set(axes):
            return None
        shape = [self._group.loops.extents[axis] for axis in axes]
        strides = [dict(address.terms).get(axis, 0) for axis in axes]
        panels = self._buffers.packed(use.source, (address.offset, *shape, *strides, depth))
        if panels is None:
            return None
        self._is_packed = True
        # Each column has a share of its panel to itself, so a panel's first column finds the panel.
        assert panels.data is not None
        return self._access(panels, Affine(((axes[1], panels.data.shape[1] * depth),)))


def _in_place_pairs(ir: LoopIR, operands: tuple[Operand, ...]) -> tuple[tuple[Buffer, Buffer], ...]:
    """Return each output with each input that the kernel reads only at the very bytes that it then writes."""
    walks: dict[Buffer, set[tuple[object, ...]]] = {}
    for number, inst in enumerate(ir.instructions):
        has_every_axis = len(ir.axes_of[number]) == len(ir.extents)
        is_elementwise = has_every_axis and inst.kind in (Kind.LOAD, Kind.STORE)
        for access in inst.accesses:
            if access.operand != NO_OPERAND:
                operand = operands[access.operand]
                walk = (
                    operand.offset,
                    access.strides,
                    access.shifts,
                    inst.dtype.itemsize,
                    operand.buffer.nbytes,
                )
                # Any other walk equals none.
                walks.setdefault(operand.buffer, set()).add(walk if is_elementwise else (object(),))
    written = [
        operand.buffer
        for operand in operands
        if operand.is_output and operand.buffer.node.op.kind is not Kind.STORE
    ]
    read = dict.fromkeys(operand.buffer for operand in operands if not operand.is_output)
    return tuple(
        (output, source)
        for output in written
        for source in read
        if output.space is source.space is Space.ARENA and walks[output] == walks[source]
    )
