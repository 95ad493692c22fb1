"""Where the time of a run goes."""

import json
import math
import os
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from geruntime.core.atomic_write import replacing
from geruntime.core.descriptors import RtTensor
from geruntime.core.hooks import Displayable
from geruntime.graph.op import Kind
from geruntime.runtime.plan import Plan
from geruntime.tasks.definitions import InstructionTask, KernelTask, Point, SubgraphTask, Task, TraceTask

# After one run to warm the caches, runs go on until either limit. The one of median length is reported.
MAX_RUNS = 25
MAX_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class TaskTime:
    """One task of a profiled run. Times are in seconds, from the start of the run."""

    task: Task
    start: float
    seconds: float
    # What it must read and write at the least, and its arithmetic with a multiply-add as 2 and any other op as 1.
    bytes: int
    flops: int

    @property
    def name(self) -> str:
        """The name of the task's op."""
        return self.task.op_name

    @property
    def gb_per_second(self) -> float:
        """Its memory traffic."""
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gflop_per_second(self) -> float:
        """Its arithmetic rate."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Displayable):
    """The times of one run. A subgraph is listed as its kernels, which share its time in proportion."""

    plan: Plan
    tasks: list[TaskTime]
    # When the run passed "fp", "bp" and "end".
    points: dict[str, float]

    @property
    def seconds(self) -> float:
        """The length of the run."""
        return self.points["end"]

    def chrome_trace(self) -> dict[str, Any]:
        """Return the run in the Trace Event format that Perfetto and chrome://tracing open."""
        spans = [
            {
                "name": row.name,
                "cat": row.task.type.name,
                "ph": "X",
                "ts": row.start * 1e6,
                "dur": row.seconds * 1e6,
                "pid": 0,
                "tid": row.task.stream,
                "args": {"bytes": row.bytes, "flops": row.flops, "line": row.task.origin.line},
            }
            for row in self.tasks
        ]
        marks = [
            {"name": name, "ph": "i", "s": "g", "ts": at * 1e6, "pid": 0, "tid": 0}
            for name, at in self.points.items()
        ]
        return {"traceEvents": spans + marks}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the Chrome trace as JSON."""
        with replacing(path) as draft:
            draft.write_text(json.dumps(self.chrome_trace()))

    def __repr__(self) -> str:
        return f"<Profile: {len(self.tasks)} tasks in {self.seconds * 1e3:.3f} ms>"


def profile(plan: Plan, tensors: list[RtTensor]) -> Profile:
    """Time a plan that has profiling points."""
    plan.executor.run(tensors)
    deadline = time.perf_counter() + MAX_SECONDS
    runs = [plan.executor.time(tensors)]
    while len(runs) < MAX_RUNS and time.perf_counter() < deadline:
        runs.append(plan.executor.time(tensors))
    runs.sort(key=lambda times: times[-1, 1] - times[0, 0])
    times = runs[len(runs) // 2]
    origin = times[0, 0]
    rows: list[TaskTime] = []
    points = {}
    position = 0
    for task in plan.tasks:
        start, end = (float(reading - origin) / 1e9 for reading in times[position, :2])
        position += 1
        if isinstance(task, TraceTask):
            points[Point(task.point).name.lower()] = start
        elif isinstance(task, InstructionTask):
            rows.append(TaskTime(task, start, end - start, *_traffic(plan, task)))
        elif isinstance(task, SubgraphTask):
            busy = times[position : position + len(task.members), 1]
            position += len(task.members)
            shares = (end - start) * busy / max(busy.sum(), 1)
            for member, offset, share in zip(task.members, np.cumsum(shares) - shares, shares, strict=True):
                rows.append(TaskTime(member, start + float(offset), float(share), *_traffic(plan, member)))
    return Profile(plan, rows, points)


def _traffic(plan: Plan, task: InstructionTask) -> tuple[int, int]:
    """Return the bytes and the operations of a task. The phases of a split reduction share them equally."""
    if not isinstance(task, KernelTask):
        return sum(plan.sizes(operand.buffer.nbytes) for operand in task.instruction.operands), 0
    ir, extents = task.instruction.ir, task.tiling.extents
    nbytes = flops = 0
    for inst, axes in zip(ir.instructions, ir.axes_of, strict=True):
        count = math.prod(extents[axis] for axis in axes)
        if inst.kind is Kind.MATMUL:
            k = plan.sizes(inst.size)
            flops += 2 * count * k
            for access in inst.accesses:
                walked = (
                    extent for extent, stride in zip(extents, access.strides, strict=True) if stride != 0
                )
                # A convolution's windows overlap, so they may cover more than there is.
                held = plan.sizes(task.instruction.operands[access.operand].buffer.nbytes)
                nbytes += min(math.prod(walked) * k * inst.dtype.itemsize, held)
        elif inst.kind in (Kind.LOAD, Kind.STORE, Kind.GATHER):
            nbytes += count * inst.dtype.itemsize
        elif inst.kind is not Kind.INDEX:
            flops += math.prod(extents) if inst.kind is Kind.REDUCE else count
    return nbytes // task.tiling.phases, flops // task.tiling.phases
