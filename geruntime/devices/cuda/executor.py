"""Runs a task list on a GPU: captured once as a CUDA graph, with its streams and events, and then replayed.

Kernels find the arena, the inputs, the outputs and the variables through the zero-copy table in device memory, so a
run with new addresses only rewrites that table. cuBLAS takes plain addresses: a plan keeps a few graphs, by the
addresses that its products touch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geruntime.core.descriptors import RtTensor
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor, allocate
from geruntime.devices.cuda.driver import DEFAULT_STREAM, Resource, api, call
from geruntime.devices.cuda.kernel_call import KernelCall, Pointer
from geruntime.devices.cuda.tiling import BlockTiling
from geruntime.graph.op import Kind
from geruntime.graph.reference import evaluate
from geruntime.graph.table import Gather
from geruntime.tasks.definitions import (
    Address,
    CopyTask,
    KernelTask,
    RecordTask,
    ReferenceTask,
    Region,
    Task,
    WaitTask,
)
from geruntime.tasks.task_def import ModelTaskDef

if TYPE_CHECKING:
    from geruntime.devices.cuda.backend import CudaBackend

MAX_GRAPHS = 8
# The table begins with a ge_fault, and then has the arena and the bound tensors.
FAULT_WORDS = 4


class _Segment(NamedTuple):
    """Tasks that the GPU runs with no help from the host."""

    numbers: list[int]
    # The entries of the table whose addresses are captured, and a graph for those seen lately.
    captured: list[int]
    graphs: dict[tuple[int, ...], Resource]


class GraphExecutor:
    """One plan, ready to run. A run returns once it is queued, unless it has indices to check."""

    def __init__(self, backend: CudaBackend, task_def: ModelTaskDef, allocator: Allocator | None) -> None:
        self._backend, self._device = backend, backend.device
        self._tasks, self._sizes, self._arrays = list(task_def.tasks), task_def.sizes, task_def.constants
        self._arena_bytes, self._allocator = task_def.arena_bytes, allocator
        self._first_variable = 1 + len(task_def.program.inputs) + len(task_def.program.outputs)
        self._stream_count = task_def.streams
        self._gathers = {
            number
            for number, task in enumerate(self._tasks)
            if isinstance(task, KernelTask) and task.instruction.ir.numbers(Kind.GATHER)
        }
        self._stages = self._cut()
        # On the GPU from the first run on.
        self._constants: list[Tensor] = []
        self._table: Tensor | None = None
        self._table_address = 0
        self._bases: list[int] = []
        self._timed: tuple[list[_Segment | int], list[Resource]] | None = None

    def _cut(self) -> list[_Segment | int]:
        """Stop at each task of the reference engine, and before variables change if an index may be out of range."""
        stages: list[_Segment | int] = []
        is_checked = True
        for number, task in enumerate(self._tasks):
            if isinstance(task, ReferenceTask):
                stages.append(number)
                continue
            commits = isinstance(task, CopyTask) and any(task.output_is_var)
            if not stages or isinstance(stages[-1], int) or (commits and not is_checked):
                segment, is_checked = _Segment([], [], {}), True
                stages.append(segment)
            segment.numbers.append(number)
            is_checked &= number not in self._gathers
            entries = {self._entry(x) for x in _matrices(task) if x.region is not Region.CONSTANT}
            segment.captured.extend(entries.difference(segment.captured))
        return stages

    def call(self, arguments: tuple[Any, ...]) -> None:
        """Decline: NumPy arrays have to be uploaded first."""

    def run(self, tensors: list[RtTensor]) -> None:
        """Run on the inputs, outputs and variables, in that order."""
        self._run(tensors, self._stages, [])

    def time(self, tensors: list[RtTensor]) -> NDArray[np.int64]:
        """Run with an event before and after each task, and return when those were reached, in nanoseconds."""
        context = self._device.context
        with context, self._device.lock:
            if self._timed is None:
                self._timed = self._cut(), [context.event(is_timed=True) for _ in range(2 * len(self._tasks))]
            stages, marks = self._timed
            self._run(tensors, stages, marks)
            call(api.cuStreamSynchronize, DEFAULT_STREAM)
            times = [call(api.cuEventElapsedTime, marks[0].handle, mark.handle) * 1e6 for mark in marks]
        return np.array(times).astype(np.int64).reshape(-1, 2)

    def _run(self, tensors: list[RtTensor], stages: list[_Segment | int], marks: list[Resource]) -> None:
        device = self._device
        with device.context, device.lock:
            self._constants = self._backend.constants(self._arrays)
            arena = self._backend.arena(self._arena_bytes, self._allocator)
            bases = [arena.address, *(tensor.address for tensor in tensors)]
            self._bind(bases)
            try:
                for stage in stages:
                    if isinstance(stage, int):
                        self._evaluate(stage, marks[2 * stage : 2 * stage + 2])
                        continue
                    call(api.cuGraphLaunch, self._graph(stage, marks).handle, DEFAULT_STREAM)
                    if not self._gathers.isdisjoint(stage.numbers):
                        self._check_indices()
            finally:
                device.let_go(bases)

    def _bind(self, bases: list[int]) -> None:
        if self._table is None:
            self._table = allocate(FAULT_WORDS + len(bases), "int64", None, self._device.name)
            self._table_address = self._table.address
        if bases != self._bases:
            self._device.upload(self._table_address, np.array([0] * FAULT_WORDS + bases, np.int64))
            self._bases = bases

    def _check_indices(self) -> None:
        fault = np.empty(FAULT_WORDS, np.int64)
        self._device.download(fault, self._table_address)
        faulted, number, index, size = fault.tolist()
        if faulted:
            self._bases = []  # so that the next run writes the table again
            task = self._tasks[number]
            assert isinstance(task, KernelTask)
            node = task.instruction.value_nodes[faulted - 1]
            assert isinstance(node.op, Gather)
            raise node.op.fault.error(index, size, node.origin)

    # Addresses

    def _entry(self, address: Address) -> int:
        first = {Region.ARENA: 0, Region.ZERO_COPY: 1, Region.VARIABLE: self._first_variable}
        return first[address.region] + address.slot

    def _resolved(self, address: Address) -> int:
        if address.region is Region.CONSTANT:
            return self._constants[address.slot].address + address.offset
        return self._bases[self._entry(address)] + address.offset

    def _operand(self, address: Address) -> Pointer:
        if address.region is Region.CONSTANT:
            return Pointer(0, self._resolved(address))
        return Pointer(self._table_address + 8 * (FAULT_WORDS + self._entry(address)), address.offset)

    # Capture

    def _graph(self, segment: _Segment, marks: list[Resource]) -> Resource:
        key = tuple(self._bases[entry] for entry in segment.captured)
        graph = segment.graphs.pop(key, None) or self._capture(segment.numbers, marks)
        segment.graphs[key] = graph
        if len(segment.graphs) > MAX_GRAPHS:
            del segment.graphs[next(iter(segment.graphs))]
        return graph

    def _capture(self, numbers: list[int], marks: list[Resource]) -> Resource:
        context = self._device.context
        # Whatever may compile, allocate or wait comes before the capture begins.
        launches = {number: self._prepare(self._tasks[number]) for number in numbers}
        first, *others = streams = self._device.capture_streams(self._stream_count)
        events: dict[object, Resource] = {}

        def record(name: object, stream: Any) -> None:
            events[name] = context.event()
            call(api.cuEventRecord, events[name].handle, stream)

        call(api.cuStreamBeginCapture, first, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for stream in others:
                record(("fork", int(stream)), first)
                call(api.cuStreamWaitEvent, stream, events["fork", int(stream)].handle, 0)
            for number in numbers:
                task = self._tasks[number]
                stream = streams[task.stream]
                _mark(marks[2 * number : 2 * number + 1], stream)
                if isinstance(task, RecordTask):
                    record(task.event, stream)
                elif isinstance(task, WaitTask) and task.event in events:  # else an earlier segment's
                    call(api.cuStreamWaitEvent, stream, events[task.event].handle, 0)
                elif isinstance(task, KernelTask | CopyTask):
                    self._queue(number, task, launches[number], stream)
                _mark(marks[2 * number + 1 : 2 * number + 2], stream)
            for stream in others:
                record(("join", int(stream)), stream)
                call(api.cuStreamWaitEvent, first, events["join", int(stream)].handle, 0)
        except BaseException:
            status, graph = api.cuStreamEndCapture(first)
            if not status:
                api.cuGraphDestroy(graph)
            raise
        graph = call(api.cuStreamEndCapture, first)
        try:
            return Resource(context, call(api.cuGraphInstantiate, graph, 0), api.cuGraphExecDestroy)
        finally:
            api.cuGraphDestroy(graph)

    def _prepare(self, task: Task) -> KernelCall | None:
        if isinstance(task, CopyTask) and task.nbytes:
            # A bound tensor is sure to be aligned only to its elements.
            return self._device.copier.move([(task.nbytes, 1, 1)], task.instruction.node.dtype.itemsize)
        if not isinstance(task, KernelTask):
            return None
        assert isinstance(task.tiling, BlockTiling)
        if task.tiling.gemm:
            self._device.cublas_workspace(task.stream)
            if task.tiling.gemm.is_stored:
                return None
        return KernelCall(
            self._device.compiler, self._backend.sources[task.symbol], task.tiling, task.tiling_data
        )

    def _queue(
        self, number: int, task: KernelTask | CopyTask, launch: KernelCall | None, stream: Any
    ) -> None:
        if matrices := _matrices(task):
            gemm, cublas = task.tiling.gemm, self._device.cublas  # type: ignore[union-attr]
            assert cublas is not None
            workspace = self._device.cublas_workspace(task.stream)
            cublas.multiply(
                gemm, list(map(self._resolved, matrices)), int(stream), workspace, tf32=self._backend.tf32
            )
        if launch:
            launch.queue(
                list(map(self._operand, task.addresses)), stream, fault=self._table_address, task=number
            )

    # The reference engine

    def _evaluate(self, number: int, marks: list[Resource]) -> None:
        task = self._tasks[number]
        assert isinstance(task, ReferenceTask)
        node = task.instruction.node
        *inputs, result = (np.empty(self._sizes.shape(x.shape), x.dtype.numpy) for x in (*node.inputs, node))
        *sources, destination = map(self._resolved, task.addresses)
        for mark in marks[:1]:
            call(api.cuEventRecord, mark.handle, DEFAULT_STREAM)
        for host, source in zip(inputs, sources, strict=True):
            self._device.download(host, source)
        result[...] = evaluate(node, inputs, self._sizes)
        self._device.upload(destination, result)
        for mark in marks[1:]:
            call(api.cuEventRecord, mark.handle, DEFAULT_STREAM)


def _matrices(task: Task) -> list[Address]:
    """Return the addresses that a task gives cuBLAS."""
    if isinstance(task, KernelTask) and isinstance(task.tiling, BlockTiling) and task.tiling.gemm:
        return [task.addresses[matrix.operand] for matrix in task.tiling.gemm.matrices]
    return []


def _mark(marks: list[Resource], stream: Any) -> None:
    """Make recording an event a node of the graph, which a plain record during a capture is not."""
    external = int(api.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
    for mark in marks:
        call(api.cuEventRecordWithFlags, mark.handle, stream, external)
