"""A compiled graph, for any input shapes: buffers, and the instructions that read and write them, in order."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from geruntime.compiler.loop_ir import LoopIR
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Compound, Graph, Node
from geruntime.graph.op import Type
from geruntime.graph.reference_ops import Array


class Space(StrEnum):
    """Where a buffer lives."""

    INPUT = auto()
    OUTPUT = auto()
    VARIABLE = auto()
    CONSTANT = auto()
    ARENA = auto()


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for the value of `node`. It is dense and row-major, unless it has `strides`."""

    node: Node
    space: Space
    nbytes: Dim
    # A constant's contents, which may be a packed form of the node's.
    data: Array | None = None
    # In elements: a strided input's steps, and how far into the buffer its first element lies.
    strides: Shape | None = None
    start: Dim = 0


@dataclass(frozen=True, slots=True)
class Operand:
    """An address that an instruction is given."""

    buffer: Buffer
    # In bytes.
    offset: Dim = 0
    is_output: bool = False


@dataclass(eq=False, slots=True)
class Instruction:
    """One thing to run. On its own, a copy from its first operand to its second."""

    node: Node
    operands: tuple[Operand, ...]
    # Whether it writes over what earlier instructions wrote or read, and so must wait for them.
    overwrites: bool = False

    @property
    def reads(self) -> list[Buffer]:
        """The buffers that it reads."""
        return [operand.buffer for operand in self.operands if not operand.is_output]

    @property
    def writes(self) -> list[Buffer]:
        """The buffers that it writes."""
        return [operand.buffer for operand in self.operands if operand.is_output]

    @property
    def is_commit(self) -> bool:
        """Whether it writes to an input or a variable, which happens only once nothing can fail any more."""
        return any(buffer.space in (Space.INPUT, Space.VARIABLE) for buffer in self.writes)


def copy(node: Node, source: Buffer, destination: Buffer, *, overwrites: bool = False) -> Instruction:
    """Return the instruction that copies one buffer to another."""
    return Instruction(node, (Operand(source), Operand(destination, is_output=True)), overwrites)


@dataclass(eq=False, slots=True)
class Swap(Instruction):
    """Exchanges the addresses of two buffers in the arena, and so their contents."""


@dataclass(eq=False, slots=True, repr=False)
class Jump(Instruction):
    """Goes on after `target`: a back edge if its operand is true, and any other unless it has one that is."""

    target: "Jump | None" = None
    is_back_edge: bool = False


@dataclass(eq=False, slots=True)
class NestInstruction(Instruction):
    """A whole loop as one function, which updates the carried operands in place."""


@dataclass(eq=False, slots=True)
class ReferenceInstruction(Instruction):
    """A node for the reference engine, with an operand for each of its inputs and one for each value that it gives."""

    @property
    def types(self) -> list[Type]:
        """The dtype and the shape of each operand."""
        op = self.node.op
        results = op.result_types if isinstance(op, Compound) else [(self.node.dtype, self.node.shape)]
        return [*((source.dtype, source.shape) for source in self.node.inputs), *results]


@dataclass(eq=False, slots=True, kw_only=True)
class KernelInstruction(Instruction):
    """A fused kernel."""

    ir: LoopIR
    # The node that each instruction of the loop IR computes, loads or stores.
    value_nodes: tuple[Node, ...]
    # Pairs of an output and an input that it could be written over, element for element.
    in_place: tuple[tuple[Buffer, Buffer], ...]


@dataclass(eq=False, slots=True, kw_only=True)
class PrebuiltInstruction(Instruction):
    """A kernel that the device has ready. It needs no tiler: all that it is told is a formula."""

    symbol: str
    tiling_data: Shape
    units: Dim
    tile_bytes: int
    flops: Dim


@dataclass(eq=False, slots=True)
class Program:
    """The instructions of one graph."""

    graph: Graph
    instructions: list[Instruction]
    # What a run binds, in the order of the zero-copy table.
    inputs: list[Buffer]
    outputs: list[Buffer]
    variables: list[Buffer]
    # Why a node is not fused, or not written in place.
    refusals: dict[Node, str] = field(default_factory=dict)
