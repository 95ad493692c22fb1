"""Decides which nodes the vector unit takes, and makes a kernel of each fusion group."""

from dataclasses import dataclass, replace

from geruntime.compiler.loop_ir import NO_OPERAND, Access, LoopIR
from geruntime.compiler.program import Buffer, KernelInstruction
from geruntime.core.errors import UnsupportedError
from geruntime.core.formats import Format, resolve_c0, storage_shape
from geruntime.devices.ascend.calls import known_values
from geruntime.devices.ascend.chip import Chip
from geruntime.devices.ascend.dialect import Parameter, emit_kernel
from geruntime.devices.ascend.functions import rule_for
from geruntime.devices.ascend.steps import NotEmitted
from geruntime.devices.ascend.tiling import CoreTiling, choose_tiling
from geruntime.graph import dims, table
from geruntime.graph.decomposition import Composite
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind


@dataclass(frozen=True, eq=False, repr=False)
class VectorKernel:
    """A fused kernel for the vector cores, at one plan's sizes."""

    instruction: KernelInstruction
    tiling: CoreTiling
    # The buffers that it is given, in order.
    arguments: tuple[Buffer, ...]
    symbol: str
    # In AscendNPU-IR. The tiles %vN and %vN_M there compute `instruction.value_nodes[N]`.
    source: str

    @property
    def name(self) -> str:
        """The name of the last value that it computes."""
        return self.instruction.node.name

    @property
    def nodes(self) -> list[Node]:
        """The nodes that it computes or stores, in order."""
        pairs = zip(self.instruction.value_nodes, self.instruction.ir.instructions, strict=True)
        return list(dict.fromkeys(node for node, inst in pairs if inst.kind is not Kind.LOAD))

    def __repr__(self) -> str:
        ops = ", ".join(node.op.name for node in self.nodes)
        return f"<kernel {self.name}: {self.tiling.case} over {self.tiling.extents}: {ops}>"


def refuse_missing_dtypes(chip: Chip, graph: Graph) -> None:
    """Raise for the first array of a dtype that the chip lacks. Single numbers are the host's to compute."""
    for node in graph.walk():
        if not chip.has(node.dtype) and dims.product(node.shape) != 1:
            where = f"the input {node.name!r}" if node in graph.inputs.values() else str(node.origin)
            raise UnsupportedError(
                f"{where} brings in {node.dtype}, which {chip.name} does not have; "
                f"its floats are {', '.join(x.name for x in chip.carriers if x.kind == 'f')}"
            )


def why_not_emitted(chip: Chip, node: Node) -> str | None:
    """Return why no vector kernel computes a node, or None if one does."""
    op = node.op
    if op.kind is Kind.MATMUL:
        return "a product is the cube unit's work"
    if op.kind in (Kind.CALL, Kind.CONTROL) or op.binds:
        return "it runs on the host"
    for value in (*node.inputs, node):
        if value.dtype not in chip.carriers:
            return f"the vector unit does not compute in {value.dtype}"
    if op.kind is Kind.GATHER or isinstance(op, table.DynamicSlice | table.DynamicUpdateSlice | table.Roll):
        return "its addresses depend on values"
    if isinstance(op, table.Function):
        dtype = node.inputs[0].dtype
        is_known = not op.expression and rule_for(op.name, dtype)
        return None if is_known else f"{op.name} of {dtype} has no instruction and no decomposition"
    if isinstance(op, table.Prod) and node.dtype.kind == "f":
        return "the vector unit's product could overflow where the whole product does not"
    if op.kind is Kind.SCAN or isinstance(op, Composite):
        return f"{op.name} has no vector kernel"
    return None


def fractal_shape(node: Node, sizes: Sizes) -> tuple[int, ...]:
    """Return the shape that a product's operand has in FRACTAL_NZ, which the cube unit reads."""
    c0 = resolve_c0(Format.FRACTAL_NZ, node.dtype, None)
    return storage_shape(Format.FRACTAL_NZ, sizes.shape(node.shape), c0)


def _at(ir: LoopIR, sizes: Sizes) -> LoopIR:
    """Return a loop IR with numbers for its sizes."""
    extents = sizes.shape(ir.extents)

    def sized(access: Access) -> Access:
        strides = (
            sizes(stride) * (extent > 1) for stride, extent in zip(access.strides, extents, strict=True)
        )
        return replace(access, strides=tuple(strides))

    instructions = (
        replace(x, accesses=tuple(map(sized, x.accesses)), size=sizes(x.size)) for x in ir.instructions
    )
    return LoopIR(extents, ir.inner, tuple(instructions)).with_merged_axes()


class KernelMaker:
    """Makes the kernels of one plan. Those of equal layers are tiled and written once."""

    def __init__(self, chip: Chip, sizes: Sizes) -> None:
        self._chip, self._sizes = chip, sizes
        self._made: dict[object, tuple[CoreTiling, str, str]] = {}

    def make(self, instruction: KernelInstruction) -> VectorKernel:
        """Return the kernel for an instruction, or raise NotEmitted."""
        ir, sizes = _at(instruction.ir, self._sizes), self._sizes
        if 0 in ir.extents:
            raise NotEmitted("its arrays are empty")
        assert all(x.operand == NO_OPERAND or not x.shifts for inst in ir.instructions for x in inst.accesses)
        constants, starts = {}, dict[Buffer, list[tuple[int, int]]]()
        for number, operand in enumerate(instruction.operands):
            buffer = operand.buffer
            if buffer.data is not None and buffer.data.size == 1:
                constants[number] = buffer.data.reshape(())
            else:
                starts.setdefault(buffer, []).append(
                    (number, sizes(operand.offset) // buffer.node.dtype.itemsize)
                )
        parameters = [
            Parameter(x.node.dtype, sizes(x.nbytes) // x.node.dtype.itemsize, (*own,))
            for x, own in starts.items()
        ]
        key = ir, *parameters, *((number, value.tobytes()) for number, value in constants.items())
        if key not in self._made:
            tiling = choose_tiling(self._chip, ir, known_values(ir, constants))
            self._made[key] = tiling, *emit_kernel(tiling, parameters)
        tiling, symbol, source = self._made[key]
        return VectorKernel(instruction, tiling, tuple(starts), symbol, source)
