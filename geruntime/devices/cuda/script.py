"""Turns a task list into the commands that run it on a GPU."""

from collections import defaultdict
from typing import NamedTuple

from geruntime.core.tensor import zeros
from geruntime.devices.cuda.commands import CommandList
from geruntime.devices.cuda.driver import Resource
from geruntime.devices.cuda.gemm import Gemm, Place
from geruntime.devices.cuda.kernel_call import NULL, KernelCall, Pointer
from geruntime.devices.cuda.residence import Residence
from geruntime.devices.cuda.tiling import BlockTiling
from geruntime.graph.op import Kind
from geruntime.tasks.definitions import (
    Address,
    CopyTask,
    InstructionTask,
    JumpTask,
    KernelTask,
    NestTask,
    RecordTask,
    ReferenceTask,
    Region,
    SwapTask,
    Task,
    WaitTask,
)
from geruntime.tasks.task_def import ModelTaskDef

FAULT_WORDS = 4  # of a ge_fault


class Stage(NamedTuple):
    """Commands that the GPU runs with no help from the host, and what the host does after them."""

    commands: CommandList
    may_fault: bool
    on_host: InstructionTask | None


class Script:
    """The stages of one plan. Their bases are the arena, the inputs, outputs and variables, and its other slots."""

    def __init__(self, residence: Residence, task_def: ModelTaskDef, *, is_timed: bool) -> None:
        self._residence, self._gpu = residence, residence.gpu
        self._constants = residence.constants(task_def.constants)
        bound = len(task_def.program.inputs) + len(task_def.program.outputs)
        self._first_bases = {Region.ARENA: 0, Region.ZERO_COPY: 1, Region.VARIABLE: 1 + bound}
        self._first_slot = len(task_def.bound)
        self._events: defaultdict[object, Resource] = defaultdict(self._gpu.context.event)
        self.streams = self._gpu.streams(task_def.streams)
        # Where kernels record a bad index.
        self.fault = (
            zeros(FAULT_WORDS, "int64", device=self._gpu.name)
            if any(map(_may_fault, task_def.tasks))
            else None
        )
        # If it is timed, an event on either side of each task.
        self.marks: list[Resource] = []
        self.stages: list[Stage] = []
        # The stage that each task begins in.
        self.stage_of: list[int] = []
        self._commands, self._is_checked = CommandList(), True
        for number, task in enumerate(task_def.tasks):
            if _is_commit(task) and not self._is_checked:
                self._cut(None)
            self.stage_of.append(len(self.stages))
            if is_timed:
                self._mark(task.stream)
            self._add(number, task)
            if is_timed:
                self._mark(task.stream)
            if isinstance(task, JumpTask | SwapTask):
                self._cut(task)
        self.stages.append(Stage(self._commands, not self._is_checked, None))

    def pointers(self, task: InstructionTask) -> list[Pointer]:
        """Return where a task's operands are."""
        return [
            Pointer(None, self._constants[x.slot].address + x.offset)
            if x.region is Region.CONSTANT
            else Pointer(self.base_of(x), x.offset)
            for x in task.addresses
        ]

    def base_of(self, address: Address) -> int:
        """Return which of a run's bases an address that is no constant's is relative to."""
        is_swapped = address.region is Region.ARENA and address.slot
        return (self._first_slot if is_swapped else self._first_bases[address.region]) + address.slot

    def _cut(self, on_host: InstructionTask | None) -> None:
        """End a stage. The host works on the default stream, so the others meet that before and after."""
        others = range(1, len(self.streams))
        for stream in others:
            self._order(stream, 0)
        self.stages.append(Stage(self._commands, not self._is_checked, on_host))
        self._commands, self._is_checked = CommandList(), True
        for stream in others:
            self._order(0, stream)

    def _order(self, earlier: int, later: int) -> None:
        self._commands.record(earlier, self._events["cut"])
        self._commands.wait(later, self._events["cut"])

    def _mark(self, stream: int) -> None:
        self.marks.append(self._gpu.context.event(is_timed=True))
        self._commands.record(stream, self.marks[-1])

    def _add(self, number: int, task: Task) -> None:
        match task:
            case RecordTask():
                self._commands.record(task.stream, self._events[task.event])
            case WaitTask():
                self._commands.wait(task.stream, self._events[task.event])
            case ReferenceTask() | NestTask():
                self._cut(task)
            case CopyTask() if task.nbytes:
                # A bound tensor is sure to be aligned only to its elements.
                copy = self._gpu.copier.move([(task.nbytes, 1, 1)], task.instruction.node.dtype.itemsize)
                copy.add_to(self._commands, task.stream, self.pointers(task))
            case KernelTask():
                self._add_kernel(number, task)

    def _add_kernel(self, number: int, task: KernelTask) -> None:
        tiling, operands = task.tiling, self.pointers(task)
        assert isinstance(tiling, BlockTiling)
        if tiling.gemm:
            self._add_product(tiling.gemm, task.stream, operands)
            if tiling.gemm.is_stored:
                return
        kernel = KernelCall(
            self._gpu.compiler, self._residence.sources[task.symbol], tiling, task.tiling_data
        )
        fault = NULL if self.fault is None else Pointer(None, self.fault.address)
        kernel.add_to(self._commands, task.stream, operands, fault=fault, task=number)
        self._is_checked &= not _may_fault(task)

    def _add_product(self, gemm: Gemm, stream: int, operands: list[Pointer]) -> None:
        def at(*places: Place) -> list[Pointer]:
            return [operands[place.operand].moved(place.offset) for place in places]

        size, handle = gemm.dtype.itemsize, self._gpu.cublas(self.streams[stream])
        for destination, source, axes in gemm.packings:
            in_bytes = [(extent, to * size, stride * size) for extent, to, stride in axes]
            copy = self._gpu.copier.move([*in_bytes, (size, 1, 1)], size)
            copy.add_to(self._commands, stream, at(source, destination))
        for places in gemm.places():
            self._commands.multiply(stream, handle, gemm, at(*places), tf32=self._residence.tf32)


def _may_fault(task: Task) -> bool:
    return isinstance(task, KernelTask) and bool(task.instruction.ir.numbers(Kind.GATHER))


def _is_commit(task: Task) -> bool:
    return isinstance(task, InstructionTask) and task.instruction.is_commit
