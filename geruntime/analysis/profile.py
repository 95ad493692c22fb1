"""Where the time of a run goes."""

import json
import math
import os
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geruntime.core.atomic_write import replacing
from geruntime.core.descriptors import RtTensor
from geruntime.core.hooks import Displayable
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind
from geruntime.runtime.plan import Plan
from geruntime.tasks.definitions import (
    InstructionTask,
    JumpTask,
    KernelTask,
    NestTask,
    Point,
    PrebuiltTask,
    SubgraphTask,
    SwapTask,
    Task,
    TraceTask,
)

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
    # How often it ran, which the other figures are the totals of. For a nest, its trips.
    runs: int = 1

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


@dataclass(frozen=True, slots=True)
class LoopTime:
    """All the trips of one loop in a profiled run, with the loops inside it."""

    node: Node
    seconds: float
    trips: int

    @property
    def name(self) -> str:
        """The name of the loop's node."""
        return self.node.name


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Displayable):
    """The times of one run. A subgraph is listed as its kernels, which share its time in proportion.

    A task in a loop is listed once, as if all its runs had come in a row.
    """

    plan: Plan
    tasks: list[TaskTime]
    # When the run passed "fp", "bp" and "end".
    points: dict[str, float]
    # Each after those inside it. The loops within a nest have no times of their own.
    loops: list[LoopTime]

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
    return _read(plan, runs[len(runs) // 2])


def _read(plan: Plan, times: NDArray[np.int64]) -> Profile:
    found = Profile(plan, [], {}, [])
    # For each stream, when its last task ended.
    clocks: defaultdict[int, float] = defaultdict(float)
    ends: list[float] = []
    position = 0
    for task in plan.tasks:
        first, last, count = times[position].tolist()
        start, seconds = max((first - int(times[0, 0])) / 1e9, clocks[task.stream]), (last - first) / 1e9
        clocks[task.stream] = start + seconds
        ends.append(start + seconds)
        position += 1
        match task:
            case TraceTask():
                found.points[Point(task.point).name.lower()] = start
            case JumpTask() if task.instruction.is_back_edge:
                found.loops.append(LoopTime(task.instruction.node, ends[-1] - ends[task.target], count))
            case NestTask():
                found.loops.append(LoopTime(task.instruction.node, seconds, count))
                found.tasks.append(TaskTime(task, start, seconds, *_traffic(plan, task), count))
            case InstructionTask() if not isinstance(task, JumpTask | SwapTask):
                found.tasks.append(_task_time(plan, task, start, seconds, count))
            case SubgraphTask():
                busy = times[position : position + len(task.members), 1]
                position += len(task.members)
                for member, share in zip(
                    task.members, (seconds * busy / max(busy.sum(), 1)).tolist(), strict=True
                ):
                    found.tasks.append(_task_time(plan, member, start, share, count))
                    start += share
    return found


def _task_time(plan: Plan, task: InstructionTask, start: float, seconds: float, runs: int) -> TaskTime:
    nbytes, flops = _traffic(plan, task)
    return TaskTime(task, start, seconds, runs * nbytes, runs * flops, runs)


def _traffic(plan: Plan, task: InstructionTask) -> tuple[int, int]:
    """Return the bytes and the operations of a task. The phases of a split reduction share them equally."""
    if isinstance(task, PrebuiltTask):
        nbytes = sum(plan.sizes(x.nbytes) for x in {operand.buffer for operand in task.instruction.operands})
        return (nbytes, plan.sizes(task.instruction.flops)) if task.units else (0, 0)
    if not isinstance(task, KernelTask):
        return sum(plan.sizes(operand.buffer.nbytes) for operand in task.instruction.operands), 0
    ir, extents = task.instruction.ir, task.tiling.extents
    nbytes = flops = 0
    for inst, axes in zip(ir.instructions, ir.axes_of, strict=True):
        count = math.prod(extents[axis] for axis in axes)
        if inst.kind is Kind.MATMUL:
            k = plan.sizes(inst.size)
            flops += 2 * count * k
            for access, dtype in inst.typed_accesses:
                walked = (
                    extent for extent, stride in zip(extents, access.strides, strict=True) if stride != 0
                )
                # A convolution's windows overlap, so they may cover more than there is.
                held = plan.sizes(task.instruction.operands[access.operand].buffer.nbytes)
                nbytes += min(math.prod(walked) * k * dtype.itemsize, held)
        elif inst.kind in (Kind.LOAD, Kind.STORE, Kind.GATHER):
            nbytes += count * inst.dtype.itemsize
        elif inst.kind is not Kind.INDEX:
            flops += math.prod(extents) if inst.kind is Kind.REDUCE else count
    return nbytes // task.tiling.phases, flops // task.tiling.phases
