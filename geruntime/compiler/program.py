"""A compiled graph, for any input shapes: buffers, and the work that reads and writes them, in order."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from geruntime.compiler.kernel import Body
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Graph, Node
from geruntime.graph.meanings import Array


class Space(StrEnum):
    """Where a buffer lives."""

    INPUT = auto()
    OUTPUT = auto()
    VARIABLE = auto()
    CONSTANT = auto()
    ARENA = auto()


@dataclass(eq=False, slots=True)
class Buffer:
    """Dense, row-major memory for the value of `node`."""

    node: Node
    space: Space
    nbytes: Dim
    # A constant's contents, which may be a packed form of the node's.
    data: Array | None = None


@dataclass(frozen=True, slots=True)
class Port:
    """An address that a piece of work is given."""

    buffer: Buffer
    # In bytes.
    offset: Dim = 0
    is_output: bool = False


@dataclass(eq=False, slots=True)
class Work:
    """One thing to run. On its own, a copy from its first port to its second."""

    node: Node
    ports: tuple[Port, ...]
    # Whether it writes over what earlier work wrote or read, and so must wait for that work.
    overwrites: bool = False

    @property
    def reads(self) -> list[Buffer]:
        """The buffers that it reads."""
        return [port.buffer for port in self.ports if not port.is_output]

    @property
    def writes(self) -> list[Buffer]:
        """The buffers that it writes."""
        return [port.buffer for port in self.ports if port.is_output]


@dataclass(eq=False, slots=True)
class ReferenceWork(Work):
    """A node for the reference engine, with a port for each of its inputs and one for its value."""


@dataclass(eq=False, slots=True, kw_only=True)
class KernelWork(Work):
    """A fused kernel."""

    body: Body
    # The node that each step of the body computes, loads or stores.
    step_nodes: tuple[Node, ...]
    # Pairs of an output and an input that it could be written over, element for element.
    in_place: tuple[tuple[Buffer, Buffer], ...]


@dataclass(eq=False, slots=True)
class Program:
    """The work of one graph."""

    graph: Graph
    works: list[Work]
    # What a run binds, in the order of the zero-copy table.
    inputs: list[Buffer]
    outputs: list[Buffer]
    variables: list[Buffer]
    refusals: dict[Node, str] = field(default_factory=dict)
