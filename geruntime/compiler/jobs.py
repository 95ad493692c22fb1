"""Turns a program's work into jobs for one set of input shapes, joining runs of kernels into subgraphs.

A subgraph, upstream's FFTS, is cut into slices along its leading axis. A thread takes a slice through all of
its kernels with no barrier between them, and the values between them shrink to one slice for each thread.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from geruntime.compiler.kernel import Action, Body
from geruntime.compiler.program import Buffer, KernelWork, Program, Space, Work
from geruntime.compiler.schedule import Case
from geruntime.compiler.tiling import Tiling
from geruntime.core.forks import cached_property
from geruntime.graph.dims import Sizes

# Every slice of a product reads all of the right factor, which pays only with this many rows to use it on.
MIN_SLICE_ROWS = 96
# With 4, MiniLM ran 4% faster than kernel by kernel. With 2, waiting for the slower thread made it 13% slower.
SLICES_PER_THREAD = 4


@dataclass(eq=False, slots=True)
class Job:
    """What is launched as one: a piece of work, or a subgraph."""

    works: list[Work]
    # One for each work, if they are kernels.
    tilings: list[Tiling] = field(default_factory=list)
    slices: int = 1
    # The values that only this subgraph touches, one slice at a time.
    private: list[Buffer] = field(default_factory=list)
    # Where the parts of a split reduction meet.
    workspace: Buffer | None = None

    @property
    def reads(self) -> list[Buffer]:
        """The shared buffers that it reads."""
        return self._shared([buffer for work in self.works for buffer in work.reads])

    @property
    def writes(self) -> list[Buffer]:
        """The shared buffers that it writes."""
        written = self._shared([buffer for work in self.works for buffer in work.writes])
        return [*written, self.workspace] if self.workspace else written

    @property
    def is_commit(self) -> bool:
        """Whether it gives a variable its new value."""
        return any(buffer.space is Space.VARIABLE for buffer in self.works[0].writes)

    def _shared(self, buffers: list[Buffer]) -> list[Buffer]:
        if not self.private:
            return buffers
        private = set(self.private)
        return [buffer for buffer in buffers if buffer not in private]


def make_jobs(
    program: Program, sizes: Sizes, tile: Callable[[Body, int], Tiling], threads: int, *, subgraphs: bool
) -> list[Job]:
    """Return the jobs in running order. `tile` gives the tiling of a body for a number of threads."""
    slicer = _Slicer(program, sizes, tile, threads)
    jobs: list[Job] = []
    start = 0
    while start < len(program.works):
        work = program.works[start]
        job = slicer.run_from(start) if subgraphs and threads > 1 else None
        if job and len(job.works) > 1:
            job.private = slicer.private_buffers(job)
        elif isinstance(work, KernelWork):
            tiling = tile(work.body, threads)
            job = Job([work], [tiling])
            if tiling.workspace_bytes:
                job.workspace = Buffer(work.node, Space.ARENA, tiling.workspace_bytes)
        else:
            job = Job([work])
        jobs.append(job)
        start += len(job.works)
    return jobs


class _Slicer:
    def __init__(
        self, program: Program, sizes: Sizes, tile: Callable[[Body, int], Tiling], threads: int
    ) -> None:
        self._threads, self._slices = threads, threads * SLICES_PER_THREAD
        self._works = program.works
        self._sizes = sizes
        self._tile = tile
        self._sliced: dict[Body, Tiling | None] = {}

    @cached_property
    def _touches(self) -> Counter[Buffer]:
        return Counter(port.buffer for work in self._works for port in work.ports)

    def run_from(self, start: int) -> Job:
        """Return the longest run of kernels from `start` on in which no slice needs another's results."""
        job = Job([], slices=self._slices)
        is_sliced: dict[Buffer, bool] = {}  # for each buffer that the run has written
        for work in map(self._works.__getitem__, range(start, len(self._works))):
            tiling = self._slice_tiling(work.body) if isinstance(work, KernelWork) else None
            if not isinstance(work, KernelWork) or tiling is None or work.overwrites:
                break
            stays = self._stays_in_slice(work)
            inherited = [buffer for buffer in work.reads if buffer in is_sliced]
            needs_others = not all(is_sliced[buffer] and stays[buffer] for buffer in inherited)
            if needs_others or (job.works and not inherited):
                break
            is_sliced |= {buffer: stays[buffer] and is_sliced.get(buffer, True) for buffer in work.writes}
            job.works.append(work)
            job.tilings.append(tiling)
        return job

    def private_buffers(self, job: Job) -> list[Buffer]:
        """Return the values that are written and read within `job` alone."""
        touches = Counter(port.buffer for work in job.works for port in work.ports)
        read = dict.fromkeys(buffer for work in job.works for buffer in work.reads)
        return [
            buffer
            for buffer in read
            if buffer.space is Space.ARENA and touches[buffer] == self._touches[buffer]
        ]

    def _slice_tiling(self, body: Body) -> Tiling | None:
        if body not in self._sliced:
            whole = self._tile(body, self._threads)
            is_product = whole.layout.schedule.case is Case.MATMUL and len(body.extents) == 2
            has_few_rows = is_product and whole.extents[0] < MIN_SLICE_ROWS * self._slices
            pays = whole.is_parallel and not has_few_rows
            self._sliced[body] = self._tile(body, 1).sliced(self._slices) if pays else None
        return self._sliced[body]

    def _stays_in_slice(self, work: KernelWork) -> dict[Buffer, bool]:
        """Tell for each buffer whether any part of axis 0 touches only the same part of that buffer."""
        extents = self._sizes.shape(work.body.extents)
        stays = dict.fromkeys((port.buffer for port in work.ports), True)
        for step in work.body.steps:
            for access in step.accesses if step.action is not Action.INDEX else ():
                port = work.ports[access.port]
                lead, *strides = self._sizes.shape((*access.strides, access.private_stride))
                reach = _reach(strides, [*extents[1:], self._sizes(step.size)])
                if step.window:
                    sizes, steps = (self._sizes.shape(column) for column in zip(*step.window, strict=True))
                    reach += _reach(steps, sizes)
                first = self._sizes(port.offset) // step.dtype.itemsize
                is_proportional = lead * extents[0] * step.dtype.itemsize == self._sizes(port.buffer.nbytes)
                stays[port.buffer] &= is_proportional and first + reach < lead
        return stays


def _reach(strides: Sequence[int], extents: Sequence[int]) -> float:
    """Return how far past its first element a walk goes. One that also goes backwards is not followed."""
    if any(stride < 0 for stride in strides):
        return math.inf
    return sum(stride * max(extent - 1, 0) for stride, extent in zip(strides, extents, strict=True))
