"""Turns a program's instructions into launches for one set of input shapes, joining runs of kernels into subgraphs.

A subgraph, the Graph Engine's FFTS, is cut into slices along its leading axis. A thread takes a slice through all of
its kernels with no barrier between them, and the values between them shrink to one slice for each thread.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from geruntime.compiler.loop_ir import NO_OPERAND, LoopIR
from geruntime.compiler.program import Buffer, Instruction, KernelInstruction, Program, Space
from geruntime.compiler.schedule import Case
from geruntime.compiler.tiling import Tiling
from geruntime.core.forks import cached_property
from geruntime.graph.dims import Sizes

# Every slice of a product reads all of the right operand, which pays only with this many rows to use it on.
MIN_SLICE_ROWS = 96
# With 4, MiniLM ran 4% faster than kernel by kernel. With 2, waiting for the slower thread made it 13% slower.
SLICES_PER_THREAD = 4


@dataclass(eq=False, slots=True)
class Launch:
    """What is launched as one: an instruction, or a subgraph."""

    instructions: list[Instruction]
    # One for each instruction, if they are kernels.
    tilings: list[Tiling] = field(default_factory=list)
    slices: int = 1
    # The values that only this subgraph touches, one slice at a time.
    private: list[Buffer] = field(default_factory=list)
    # Where the parts of a split reduction meet.
    workspace: Buffer | None = None

    @property
    def reads(self) -> list[Buffer]:
        """The shared buffers that it reads."""
        return self._shared([buffer for instruction in self.instructions for buffer in instruction.reads])

    @property
    def writes(self) -> list[Buffer]:
        """The shared buffers that it writes."""
        written = self._shared([buffer for instruction in self.instructions for buffer in instruction.writes])
        return [*written, self.workspace] if self.workspace else written

    @property
    def is_commit(self) -> bool:
        """Whether it writes to an input or a variable."""
        return self.instructions[0].is_commit

    def _shared(self, buffers: list[Buffer]) -> list[Buffer]:
        if not self.private:
            return buffers
        private = set(self.private)
        return [buffer for buffer in buffers if buffer not in private]


def make_launches(
    program: Program, sizes: Sizes, tile: Callable[[LoopIR, int], Tiling], threads: int, *, subgraphs: bool
) -> list[Launch]:
    """Return the launches in running order. `tile` gives the tiling of a loop IR for a number of threads."""
    slicer = _Slicer(program, sizes, tile, threads)
    launches: list[Launch] = []
    start = 0
    while start < len(program.instructions):
        instruction = program.instructions[start]
        launch = slicer.run_from(start) if subgraphs and threads > 1 else None
        if launch and len(launch.instructions) > 1:
            launch.private = slicer.private_buffers(launch)
        elif isinstance(instruction, KernelInstruction):
            tiling = tile(instruction.ir, threads)
            launch = Launch([instruction], [tiling])
            if tiling.workspace_bytes:
                launch.workspace = Buffer(instruction.node, Space.ARENA, tiling.workspace_bytes)
        else:
            launch = Launch([instruction])
        launches.append(launch)
        start += len(launch.instructions)
    return launches


class _Slicer:
    def __init__(
        self, program: Program, sizes: Sizes, tile: Callable[[LoopIR, int], Tiling], threads: int
    ) -> None:
        self._threads, self._slices = threads, threads * SLICES_PER_THREAD
        self._instructions = program.instructions
        self._sizes = sizes
        self._tile = tile
        self._sliced: dict[LoopIR, Tiling | None] = {}

    @cached_property
    def _touches(self) -> Counter[Buffer]:
        return Counter(
            operand.buffer for instruction in self._instructions for operand in instruction.operands
        )

    def run_from(self, start: int) -> Launch:
        """Return the longest run of kernels from `start` on in which no slice needs another's results."""
        launch = Launch([], slices=self._slices)
        is_sliced: dict[Buffer, bool] = {}  # for each buffer that the run has written
        for instruction in map(self._instructions.__getitem__, range(start, len(self._instructions))):
            tiling = (
                self._slice_tiling(instruction.ir) if isinstance(instruction, KernelInstruction) else None
            )
            if not isinstance(instruction, KernelInstruction) or tiling is None or instruction.overwrites:
                break
            stays = self._stays_in_slice(instruction)
            inherited = [buffer for buffer in instruction.reads if buffer in is_sliced]
            needs_others = not all(is_sliced[buffer] and stays[buffer] for buffer in inherited)
            if needs_others or (launch.instructions and not inherited):
                break
            is_sliced |= {
                buffer: stays[buffer] and is_sliced.get(buffer, True) for buffer in instruction.writes
            }
            launch.instructions.append(instruction)
            launch.tilings.append(tiling)
        return launch

    def private_buffers(self, launch: Launch) -> list[Buffer]:
        """Return the values that are written and read within `launch` alone."""
        touches = Counter(
            operand.buffer for instruction in launch.instructions for operand in instruction.operands
        )
        read = dict.fromkeys(buffer for instruction in launch.instructions for buffer in instruction.reads)
        return [
            buffer
            for buffer in read
            if buffer.space is Space.ARENA and touches[buffer] == self._touches[buffer]
        ]

    def _slice_tiling(self, ir: LoopIR) -> Tiling | None:
        if ir not in self._sliced:
            whole = self._tile(ir, self._threads)
            is_product = whole.layout.schedule.case is Case.MATMUL and len(ir.extents) == 2
            has_few_rows = is_product and whole.extents[0] < MIN_SLICE_ROWS * self._slices
            pays = whole.is_parallel and not has_few_rows
            self._sliced[ir] = self._tile(ir, 1).sliced(self._slices) if pays else None
        return self._sliced[ir]

    def _stays_in_slice(self, instruction: KernelInstruction) -> dict[Buffer, bool]:
        """Tell for each buffer whether any part of axis 0 touches only the same part of that buffer."""
        extents = self._sizes.shape(instruction.ir.extents)
        stays = dict.fromkeys((operand.buffer for operand in instruction.operands), True)
        for inst in instruction.ir.instructions:
            for access, dtype in (pair for pair in inst.typed_accesses if pair[0].operand != NO_OPERAND):
                operand = instruction.operands[access.operand]
                lead, *strides = self._sizes.shape((*access.strides, access.private_stride))
                reach = _reach(strides, [*extents[1:], self._sizes(inst.size)])
                if inst.window:
                    sizes, gaps = (self._sizes.shape(column) for column in zip(*inst.window, strict=True))
                    reach += _reach(gaps, sizes)
                first = self._sizes(operand.offset) // dtype.itemsize
                is_proportional = lead * extents[0] * dtype.itemsize == self._sizes(operand.buffer.nbytes)
                is_moved = access.shifts or inst.starts
                stays[operand.buffer] &= is_proportional and first + reach < lead and not is_moved
        return stays


def _reach(strides: Sequence[int], extents: Sequence[int]) -> float:
    """Return how far past its first element a walk goes. One that also goes backwards is not followed."""
    if any(stride < 0 for stride in strides):
        return math.inf
    return sum(stride * max(extent - 1, 0) for stride, extent in zip(strides, extents, strict=True))
