"""The tasks that a plan is made of. Their types and trace ids are the Graph Engine's."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from typing import Any, ClassVar, NamedTuple

from geruntime.compiler.program import Instruction, Jump, KernelInstruction, PrebuiltInstruction
from geruntime.compiler.tiling import Tiling
from geruntime.graph.ir import Origin


class TaskType(IntEnum):
    """The Graph Engine's ModelTaskType, as far as we use it, and from 100 on our own."""

    KERNEL = 0
    EVENT_RECORD = 1
    EVENT_WAIT = 2
    KERNEL_EX = 5
    PROFILER_TRACE = 12
    MEMCPY_ASYNC = 13
    FFTS_PLUS = 29
    JUMP = 100
    SWAP = 101
    NEST = 102


class Point(IntEnum):
    """A profiling point, by its log id."""

    FP = 2
    BP = 3
    END = 4


class Region(StrEnum):
    """What an address is relative to. Only a constant's is known before a run."""

    CONSTANT = auto()
    ARENA = auto()
    PRIVATE = auto()  # the running thread's share of a subgraph's values
    ZERO_COPY = auto()  # an input or an output: the caller's own memory
    VARIABLE = auto()


class Address(NamedTuple):
    """`offset` bytes into entry `slot` of a region, and `slice_step` more for each slice of a subgraph."""

    region: Region
    slot: int
    offset: int
    is_output: bool
    slice_step: int = 0

    def __str__(self) -> str:
        return f"{self.region}[{self.slot}]+{self.offset}"


@dataclass(eq=False, slots=True, kw_only=True)
class Task:
    """One entry of the task list."""

    type: ClassVar[TaskType]
    stream: int
    op_name: str
    origin: Origin

    def to_dict(self) -> dict[str, Any]:
        """Return the task as plain data, the same in every process."""
        return {
            "type": self.type.name,
            "stream_id": self.stream,
            "op_name": self.op_name,
            "line": self.origin.line,
        }


@dataclass(eq=False, slots=True, kw_only=True)
class EventTask(Task):
    """One end of an event."""

    event: int

    def to_dict(self) -> dict[str, Any]:
        return Task.to_dict(self) | {"event_id": self.event}


class RecordTask(EventTask):
    """Tells other streams that this one has come so far."""

    type = TaskType.EVENT_RECORD


class WaitTask(EventTask):
    """Holds this stream until an event has been recorded."""

    type = TaskType.EVENT_WAIT


@dataclass(eq=False, slots=True, kw_only=True)
class TraceTask(Task):
    """Notes the time at a profiling point."""

    type = TaskType.PROFILER_TRACE
    point: Point

    def to_dict(self) -> dict[str, Any]:
        return Task.to_dict(self) | {"log_id": int(self.point)}


@dataclass(eq=False, slots=True, kw_only=True)
class InstructionTask(Task):
    """A task that reads and writes memory."""

    instruction: Instruction
    addresses: tuple[Address, ...]

    @property
    def input_is_var(self) -> list[bool]:
        """For each input operand, whether it is bound to a variable."""
        return [address.region is Region.VARIABLE for address in self.addresses if not address.is_output]

    @property
    def output_is_var(self) -> list[bool]:
        """For each output operand, whether it is bound to a variable."""
        return [address.region is Region.VARIABLE for address in self.addresses if address.is_output]

    def to_dict(self) -> dict[str, Any]:
        return Task.to_dict(self) | {
            "args": [str(address) for address in self.addresses],
            "input_is_var": self.input_is_var,
            "output_is_var": self.output_is_var,
        }


@dataclass(eq=False, slots=True, kw_only=True)
class CopyTask(InstructionTask):
    """Copies bytes from its first address to its second."""

    type = TaskType.MEMCPY_ASYNC
    nbytes: int

    def to_dict(self) -> dict[str, Any]:
        return InstructionTask.to_dict(self) | {"count": self.nbytes}


class ReferenceTask(InstructionTask):
    """Has the reference engine compute a node."""

    type = TaskType.KERNEL_EX


@dataclass(eq=False, slots=True, kw_only=True)
class JumpTask(InstructionTask):
    """Goes on after the task at position `target`, as its instruction says."""

    type = TaskType.JUMP
    instruction: Jump
    target: int

    def to_dict(self) -> dict[str, Any]:
        return InstructionTask.to_dict(self) | {"target": self.target}


class SwapTask(InstructionTask):
    """Moves two slots of the arena, so that its two addresses change places."""

    type = TaskType.SWAP


@dataclass(eq=False, slots=True, kw_only=True)
class NestTask(InstructionTask):
    """Calls the function of a whole loop."""

    type = TaskType.NEST
    symbol: str

    def to_dict(self) -> dict[str, Any]:
        return InstructionTask.to_dict(self) | {"kernel": self.symbol}


@dataclass(eq=False, slots=True, kw_only=True)
class KernelTask(InstructionTask):
    """Launches a generated kernel, or one phase of it."""

    type = TaskType.KERNEL
    instruction: KernelInstruction
    symbol: str
    tiling: Tiling
    tiling_data: tuple[int, ...]

    @property
    def units(self) -> int:
        """The number of independent calls."""
        return self.tiling.units

    def to_dict(self) -> dict[str, Any]:
        launch = {
            "kernel": self.symbol,
            "block_dim": self.tiling.units,
            "tiling_data": list(self.tiling_data),
        }
        return InstructionTask.to_dict(self) | launch


@dataclass(eq=False, slots=True, kw_only=True)
class PrebuiltTask(InstructionTask):
    """Launches a kernel that the device has ready."""

    type = TaskType.KERNEL
    instruction: PrebuiltInstruction
    units: int
    tiling_data: tuple[int, ...]

    def to_dict(self) -> dict[str, Any]:
        launch = {
            "kernel": self.instruction.symbol,
            "block_dim": self.units,
            "tiling_data": list(self.tiling_data),
        }
        return InstructionTask.to_dict(self) | launch


@dataclass(eq=False, slots=True, kw_only=True)
class SubgraphTask(Task):
    """Launches several kernels as one: each thread takes whole slices through all of them."""

    type = TaskType.FFTS_PLUS
    slices: int
    members: tuple[KernelTask, ...]
    private_bytes: int

    def to_dict(self) -> dict[str, Any]:
        return Task.to_dict(self) | {
            "slices": self.slices,
            "tasks": [member.to_dict() for member in self.members],
        }
