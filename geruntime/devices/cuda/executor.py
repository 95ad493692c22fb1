"""Runs a task list on a GPU: recorded once as lists of commands, and replayed on each run's addresses."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geruntime.compiler.program import ReferenceInstruction
from geruntime.core.descriptors import RtTensor
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor
from geruntime.devices.cuda.driver import DEFAULT_STREAM, api, call
from geruntime.devices.cuda.residence import Residence
from geruntime.devices.cuda.script import Script
from geruntime.graph.reference import evaluate_all
from geruntime.graph.table import Gather
from geruntime.tasks.definitions import (
    JumpTask,
    KernelTask,
    NestTask,
    ReferenceTask,
    SwapTask,
    Task,
)
from geruntime.tasks.executor import run_nest
from geruntime.tasks.task_def import ModelTaskDef


class CudaExecutor:
    """One plan, ready to run. A run returns once it is queued, unless it has indices to check or jumps to take."""

    def __init__(self, residence: Residence, task_def: ModelTaskDef, allocator: Allocator | None) -> None:
        self._residence, self._gpu, self._task_def = residence, residence.gpu, task_def
        self._allocator = allocator
        # A plan takes nothing on the GPU before it runs.
        self._scripts: dict[bool, Script] = {}
        # Of each nest, since a timed run began.
        self._trips: Counter[Task] = Counter()

    def call(self, arguments: tuple[Any, ...]) -> None:
        """Decline: NumPy arrays have to be uploaded first."""

    def run(self, tensors: list[RtTensor]) -> None:
        """Run on the inputs, outputs and variables, in that order."""
        with self._gpu.context, self._gpu.lock:
            self._run(self._script(is_timed=False), tensors)

    def time(self, tensors: list[RtTensor]) -> NDArray[np.int64]:
        """Run with an event before and after each task, which in a loop is taken to cost what it did the last time."""
        with self._gpu.context, self._gpu.lock:
            script = self._script(is_timed=True)
            self._trips.clear()
            runs = self._run(script, tensors)
            for stream in script.streams:
                call(api.cuStreamSynchronize, stream)
            marks = [mark.handle for mark in script.marks]
            times = np.zeros((len(script.stage_of), 3), np.int64)
            for number, count in enumerate(runs[stage] for stage in script.stage_of):
                if count:
                    own = marks[2 * number : 2 * number + 2]
                    start, end = (call(api.cuEventElapsedTime, marks[0], mark) * 1e6 for mark in own)
                    trips = self._trips.get(self._task_def.tasks[number], count)
                    times[number] = start, start + count * (end - start), trips
        return times

    def _script(self, *, is_timed: bool) -> Script:
        if is_timed not in self._scripts:
            self._scripts[is_timed] = Script(self._residence, self._task_def, is_timed=is_timed)
        return self._scripts[is_timed]

    def _run(self, script: Script, tensors: list[RtTensor]) -> list[int]:
        """Return how often each stage ran."""
        arena = self._residence.arena(self._task_def.arena_bytes, self._allocator)
        held = [arena.address, *(tensor.address for tensor in tensors)]
        bases = held + [arena.address] * (self._task_def.arena_slots - 1)
        runs, number = [0] * len(script.stages), 0
        try:
            while number < len(runs):
                commands, may_fault, on_host = script.stages[number]
                commands.replay(script.streams, bases)
                runs[number] += 1
                if may_fault:
                    self._raise_fault(script.fault)
                match on_host:
                    case ReferenceTask():
                        self._evaluate(script, on_host, bases)
                    case NestTask():
                        self._trips[on_host] += self._run_nest(script, on_host, bases)
                    case SwapTask(addresses=(a, b)):
                        first, second = (pointer.resolved(bases) for pointer in script.pointers(on_host))
                        bases[script.base_of(a)], bases[script.base_of(b)] = (
                            second - a.offset,
                            first - b.offset,
                        )
                    case JumpTask() if self._is_taken(script, on_host, bases):
                        number = script.stage_of[on_host.target]
                number += 1
        except BaseException:
            for stream in script.streams:  # which may still be at memory that is about to be freed
                self._gpu.context.order(stream, DEFAULT_STREAM)
            raise
        finally:
            self._gpu.let_go(held)
        return runs

    def _is_taken(self, script: Script, jump: JumpTask, bases: list[int]) -> bool:
        if not jump.addresses:
            return True
        condition = np.empty(1, np.bool_)
        self._gpu.download(condition, script.pointers(jump)[0].resolved(bases))
        return bool(condition[0]) == jump.instruction.is_back_edge

    def _raise_fault(self, record: Tensor | None) -> None:
        assert record is not None
        fault = np.empty(record.shape, np.int64)
        self._gpu.download(fault, record.address)
        faulted, number, index, size = fault.tolist()
        if faulted:
            self._gpu.upload(record.address, np.zeros_like(fault))
            task = self._task_def.tasks[number]
            assert isinstance(task, KernelTask)
            node = task.instruction.value_nodes[faulted - 1]
            assert isinstance(node.op, Gather)
            raise node.op.fault.error(index, size, node.origin)

    def _run_nest(self, script: Script, task: NestTask, bases: list[int]) -> int:
        operands, sizes = task.instruction.operands, self._task_def.sizes
        arrays = [np.empty(sizes(operand.buffer.nbytes), np.uint8) for operand in operands]
        addresses = [pointer.resolved(bases) for pointer in script.pointers(task)]
        for host, source in zip(arrays, addresses, strict=True):
            self._gpu.download(host, source)
        trips = run_nest(self._task_def, self._task_def.tasks.index(task), arrays)
        for operand, host, destination in zip(operands, arrays, addresses, strict=True):
            if operand.is_output:
                self._gpu.upload(destination, host)
        return trips

    def _evaluate(self, script: Script, task: ReferenceTask, bases: list[int]) -> None:
        instruction, sizes = task.instruction, self._task_def.sizes
        assert isinstance(instruction, ReferenceInstruction)
        arrays = [np.empty(sizes.shape(shape), dtype.numpy) for dtype, shape in instruction.types]
        places = [
            (host, pointer.resolved(bases))
            for host, pointer in zip(arrays, script.pointers(task), strict=True)
        ]
        count = len(instruction.node.inputs)
        for host, source in places[:count]:
            self._gpu.download(host, source)
        values = evaluate_all(instruction.node, arrays[:count], sizes)
        for (host, destination), value in zip(places[count:], values, strict=True):
            host[...] = value
            self._gpu.upload(destination, host)
