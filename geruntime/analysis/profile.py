"""Where the time of a run goes."""

import json
import math
import os
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geruntime.compiler.program import Instruction, KernelInstruction
from geruntime.core.atomic_write import replacing
from geruntime.core.descriptors import RtTensor
from geruntime.core.errors import GeValueError
from geruntime.core.hooks import Displayable
from geruntime.graph.ir import Node
from geruntime.graph.layers import scope_of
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
    TraceTask,
)

# After one run to warm the caches, so many are timed: the least however long they take, and more while there is time.
MIN_RUNS, MAX_RUNS = 5, 25
MAX_SECONDS = 0.25
# What `by` calls the tasks that have no scope, or no line.
UNPLACED = "(other)"
# A fused kernel is known by its heaviest op.
_WEIGHTS = {Kind.MATMUL: 3, Kind.REDUCE: 2, Kind.SCAN: 2, Kind.ELEMENTWISE: 1}


def main_node(instruction: Instruction) -> Node:
    """Return the node that stands for an instruction: its product, else its last reduction, else its last op."""
    nodes = instruction.value_nodes if isinstance(instruction, KernelInstruction) else ()
    kinds = (
        (inst.kind for inst in instruction.ir.instructions)
        if isinstance(instruction, KernelInstruction)
        else ()
    )
    weighed = [(_WEIGHTS[kind], node) for node, kind in zip(nodes, kinds, strict=True) if kind in _WEIGHTS]
    return max(reversed(weighed), key=lambda pair: pair[0])[1] if weighed else instruction.node


def task_name(instruction: Instruction) -> str:
    """Return the name of the ONNX node that is its product or, without one, of the value that it gives."""
    node = main_node(instruction)
    if node.op.kind is Kind.MATMUL and node.origin.name:
        return node.origin.name
    return node.name if node.op.kind is Kind.MATMUL and not node.origin.line else instruction.node.name


@dataclass(frozen=True, slots=True)
class TaskTime:
    """One task of a profiled run. Times are in seconds, from the start of the run."""

    task: InstructionTask
    start: float
    seconds: float
    # What it must read and write at the least, and its arithmetic with a multiply-add as 2 and any other op as 1.
    bytes: int
    flops: int
    # How often it ran, which the other figures are the totals of. For a nest, its trips.
    runs: int = 1

    @property
    def name(self) -> str:
        """The task's name. One that multiplies is named for its product, and not for what is fused into that."""
        return task_name(self.task.instruction)

    @property
    def node(self) -> Node:
        """The heaviest of its ops, which all its time counts for."""
        return main_node(self.task.instruction)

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
    """The median times of several runs. A subgraph is listed as its kernels, which share its time in proportion.

    A task in a loop is listed once, as if all its runs had come in a row.
    """

    plan: Plan
    tasks: list[TaskTime]
    # When the run passed "fp", "bp" and "end".
    points: dict[str, float]
    # Each after those inside it. The loops within a nest have no times of their own.
    loops: list[LoopTime]
    runs: int = 1
    # Which inputs `%npu` gave the model.
    inputs: str = ""

    @property
    def seconds(self) -> float:
        """The length of the run."""
        return self.points["end"]

    def by(self, key: str, *, depth: int = 1) -> dict[str, float]:
        """Return the seconds of each "op", "scope" or "line", largest first. A kernel counts for its heaviest op.

        Scopes are cut `depth` levels below the place where they part.
        """
        if key not in ("op", "scope", "line"):
            raise GeValueError(f"a profile is summed by 'op', 'scope' or 'line', not {key!r}")
        if not isinstance(depth, int) or depth < 1:
            raise GeValueError(f"depth= must be a whole number, at least 1, got {depth!r}")
        nodes = [row.node for row in self.tasks]
        if key == "scope":
            names = _cut_scopes([scope_of(node) for node in nodes], depth)
        elif key == "line":
            names = [f"{x.origin.scope}:{x.origin.line}" if x.origin.line else UNPLACED for x in nodes]
        else:
            names = [node.origin.op_type or node.op.name for node in nodes]
        totals: defaultdict[str, float] = defaultdict(float)
        for name, row in zip(names, self.tasks, strict=True):
            totals[name] += row.seconds
        return dict(sorted(totals.items(), key=lambda pair: -pair[1]))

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


def _cut_scopes(scopes: list[tuple[str, ...]], depth: int) -> list[str]:
    levels = zip(*filter(None, scopes), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [".".join(scope[: shared + depth]) or UNPLACED for scope in scopes]


def profile(plan: Plan, tensors: list[RtTensor]) -> Profile:
    """Time a plan that has profiling points."""
    plan.executor.run(tensors)
    deadline = time.perf_counter() + MAX_SECONDS
    runs: list[NDArray[np.int64]] = []
    while len(runs) < MIN_RUNS or (len(runs) < MAX_RUNS and time.perf_counter() < deadline):
        runs.append(plan.executor.time(tensors))
    return _read(plan, median_run(plan, np.array(runs)), len(runs))


def median_run(plan: Plan, runs: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return a run in which each task, and each gap between two, takes its median time.

    Every run may have a stall somewhere, so the run of median length would not do.
    """
    times: NDArray[np.int64] = np.median(runs, axis=0).astype(np.int64)
    # The rows of a subgraph's members hold lengths already.
    members = [len(task.members) if isinstance(task, SubgraphTask) else 0 for task in plan.tasks]
    rows = np.arange(len(members)) + np.cumsum([0, *members[:-1]])
    moments = runs[:, rows, :2].reshape(len(runs), -1)
    steps = np.median(np.diff(moments, prepend=moments[:, :1]), axis=0).astype(np.int64)
    times[rows, :2] = np.cumsum(steps).reshape(-1, 2)
    return times


def _read(plan: Plan, times: NDArray[np.int64], runs: int) -> Profile:
    found = Profile(plan, [], {}, [], runs)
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
            k = math.prod(plan.sizes(extent) for extent, _ in inst.window or [(inst.size, 0)])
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
