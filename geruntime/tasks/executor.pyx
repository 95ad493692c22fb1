"""Runs a task list on the CPU, without the GIL."""

cimport cython
from cpython.buffer cimport PyBUF_WRITE
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t
from libc.string cimport memset

from geruntime.core.descriptors cimport RtTensor
from geruntime.core.ndarrays cimport export_ndarray
from geruntime.core.pool cimport ChunkBody, IdleBody, parallel_for_or_idle, thread_count
from geruntime.core.tensor cimport Tensor, allocate, share
from geruntime.tasks.parameters cimport Parameter, Scalar, writes_over_another
from geruntime.tasks.task_def cimport (
    GE_ARENA, GE_CONSTANT, GE_REGIONS, GE_VARIABLE, GE_ZERO_COPY, ModelTaskDef, ge_operand, ge_task,
)

import math
import os
import threading

import numpy as np

from geruntime.core.errors import GeMemoryError
from geruntime.core.tensor import zeros
from geruntime.graph.reference import evaluate_into
from geruntime.tasks.fences import fence_table

cdef extern from "run_loop.h" nogil:
    ctypedef bint bool
    ctypedef int64_t shared_int "_Atomic int64_t"
    enum: GE_POISONS, GE_OUT_OF_MEMORY
    ctypedef struct ge_timing:
        pass
    ctypedef struct ge_fault:
        int64_t instruction, index, size
    ctypedef struct ge_run:
        const ge_task *tasks
        const ge_operand *operands
        const int64_t *tilings
        const void *products
        const int64_t *ranges
        char **bases[<int>GE_REGIONS]
        char *arena
        char *scratch
        int64_t worker_bytes, tile_bytes
        int workers, streams
        shared_int *cursors
        shared_int *claims
        shared_int *events
        ge_timing *times
        void (*parallel_for)(int64_t, int, ChunkBody, IdleBody, void *) noexcept nogil
        bool (*run_reference)(ge_run *, int64_t) noexcept nogil
        bool (*is_interrupted)(ge_run *) noexcept nogil
        void *owner
        ge_fault fault
        int64_t status
    char *ge_address(const ge_run *run, const ge_operand *operand, int64_t slice, int worker)
    void ge_run_tasks(ge_run *run)
    int64_t ge_call_nest(
        ge_run *run, size_t function, void **operands, const int64_t *sizes, int worker, int workers, ge_fault *fault
    )

# The only thread on which Python handles signals.
cdef unsigned long main_thread = threading.main_thread().ident


def _adopt_forking_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_adopt_forking_thread)


@cython.final
cdef class Workspaces:
    """The arenas of one model, kept between runs: one for each thread that has called it at the same time."""

    cdef list _idle
    cdef readonly object allocator

    def __init__(self, allocator):
        self._idle, self.allocator = [], allocator

    def release(self):
        """Free those that no run is using."""
        self._idle.clear()

    cdef Tensor take(self, int64_t size):
        cdef Tensor workspace = self._idle.pop() if self._idle else None
        if workspace is not None and workspace.extents[0] >= size:
            return workspace
        workspace = None
        return allocate((size,), "uint8", self.allocator)


@cython.final
cdef class Executor:
    """One plan, ready to run. Several threads may run it at once."""

    cdef ModelTaskDef _task_def
    cdef list _parameters, _outputs
    cdef Workspaces _workspaces
    cdef size_t _products
    cdef object _fences
    cdef int64_t _tile_bytes, _worker_bytes, _table_bytes
    cdef int _slots  # inputs, outputs and variables

    def __init__(self, ModelTaskDef task_def not None, Workspaces workspaces not None, size_t products):
        self._task_def, self._workspaces, self._products = task_def, workspaces, products
        program, self._slots = task_def.program, len(task_def.bound)
        self._parameters, updates, last = [], program.graph.updates, None
        for descriptor, buffer in zip(task_def.bound, program.inputs):
            if updates or descriptor is not last:
                parameter, last = Parameter(descriptor, buffer, task_def.sizes, buffer.node in updates), descriptor
            self._parameters.append(parameter)
        self._outputs = task_def.bound[len(program.inputs):][:len(program.outputs)]
        self._tile_bytes, self._worker_bytes = task_def.tile_bytes, task_def.tile_bytes + task_def.private_bytes
        cdef int64_t words = self._slots + task_def.arena_slots + 2 * task_def.streams + task_def.event_count
        self._table_bytes = sizeof(int64_t) * words
        if GE_POISONS:
            self._fence()

    cdef _fence(self):
        """Put a cache line after each worker's tiles and private values, and list what each task may touch."""
        self._tile_bytes += 64
        self._worker_bytes += 128
        scratches = [self._task_def.arena_bytes + n * self._worker_bytes for n in range(self._task_def.threads)]
        rows = [row for task in self._task_def.tasks for row in (task, *getattr(task, "members", ()))]
        self._fences = share(fence_table(rows, self._task_def.sizes, scratches, self._tile_bytes))

    def call(self, tuple arguments not None):
        """Run on arguments that need no checks or conversion, and return the results; for others, return None."""
        cdef Py_ssize_t slot, count = len(self._parameters)
        if len(arguments) != count or self._task_def.threads != thread_count():
            return None
        if self._slots != count + len(self._outputs):  # variables are bound under their session's lock
            return None
        for slot in range(count):
            if not (<Parameter>self._parameters[slot]).accepts(arguments[slot]):
                return None
        if writes_over_another(self._parameters, arguments):
            return None
        cdef RtTensor x
        cdef list results = [allocate(x.shape, x.dtype, self._workspaces.allocator) for x in self._outputs]
        cdef ge_run run
        cdef Tensor workspace = self._prepare(&run)
        cdef char **table = run.bases[<int>GE_ZERO_COPY]
        cdef Scalar *scalars = <Scalar *>(<char *>table + self._table_bytes)
        for slot in range(count):
            table[slot] = (<Parameter>self._parameters[slot]).address_of(arguments[slot], scalars + slot)
        for slot in range(len(results)):
            table[count + slot] = (<Tensor>results[slot]).data
        self._run(&run, workspace)
        for slot in range(len(results)):
            results[slot] = as_numpy(results[slot])
        return results

    def run(self, list tensors not None):
        """Run on RtTensors: those that the task list describes, each with data."""
        cdef ge_run run
        self._run(&run, self._bind(&run, tensors))

    def time(self, list tensors not None):
        """Run, and return a row for each task, as `ge_timing` has it. Times are in nanoseconds."""
        cdef Tensor times = zeros((self._task_def.row_count, 3), "int64")
        cdef ge_run run
        cdef Tensor workspace = self._bind(&run, tensors)
        run.times = <ge_timing *>times.data
        self._run(&run, workspace)
        return times.numpy()

    cdef Tensor _bind(self, ge_run *run, list tensors):
        assert len(tensors) == self._slots
        cdef Tensor workspace = self._prepare(run)
        cdef RtTensor tensor
        cdef int slot
        for slot, tensor in enumerate(tensors):
            tensor.check_alive()
            run.bases[<int>GE_ZERO_COPY][slot] = tensor.data
        return workspace

    cdef Tensor _prepare(self, ge_run *run):
        """Fill in all of a run but its zero-copy table, and return the workspace that it points into."""
        cdef ModelTaskDef task_def = self._task_def
        cdef int64_t scratch_bytes = task_def.threads * self._worker_bytes
        cdef int64_t tail_bytes = self._table_bytes + len(self._parameters) * sizeof(Scalar)
        # A user's allocator may not align its blocks, hence the spare cache line.
        cdef Tensor workspace = self._workspaces.take(63 + task_def.arena_bytes + scratch_bytes + tail_bytes)
        memset(run, 0, sizeof(ge_run))
        run.tasks, run.operands, run.tilings = task_def.rows, task_def.operands, task_def.tiling_data
        run.products = <void *>self._products
        run.ranges = <int64_t *>(<Tensor>self._fences).data if GE_POISONS else NULL
        run.arena = workspace.data + (-<size_t>workspace.data) % 64
        run.scratch = run.arena + task_def.arena_bytes
        run.worker_bytes, run.tile_bytes = self._worker_bytes, self._tile_bytes
        run.workers, run.streams = task_def.threads, task_def.streams
        run.parallel_for, run.run_reference = parallel_for_or_idle, run_reference
        if <unsigned long>PyThread_get_thread_ident() == main_thread:
            run.is_interrupted = is_interrupted

        cdef char **table = <char **>memset(run.scratch + scratch_bytes, 0, self._table_bytes)
        run.bases[<int>GE_CONSTANT], run.bases[<int>GE_ARENA] = task_def.constant_addresses, table + self._slots
        run.bases[<int>GE_ZERO_COPY] = table
        run.bases[<int>GE_VARIABLE] = table + len(self._parameters) + len(self._outputs)
        run.cursors = <shared_int *>(table + self._slots + task_def.arena_slots)
        run.claims, run.events = run.cursors + run.streams, run.cursors + 2 * run.streams
        cdef int stream, slot
        for slot in range(task_def.arena_slots):
            run.bases[<int>GE_ARENA][slot] = run.arena
        for stream in range(run.streams):
            run.cursors[stream] = task_def.first_rows[stream]
        return workspace

    cdef int _run(self, ge_run *run, Tensor workspace) except -1:
        cdef list state = [self, None]  # what the reference engine needs, and room for an exception
        run.owner = <void *>state
        with nogil:
            ge_run_tasks(run)
        self._workspaces._idle.append(workspace)
        if state[1] is not None:
            raise state.pop()
        if run.status > 0:
            instruction = self._instruction(run.status - 1)
            raise error_of(run.fault, instruction, self._task_def)
        return 0

    cdef object _instruction(self, int64_t row):
        return self._task_def.program.instructions[self._task_def.rows[row].instruction]

    cdef _evaluate(self, ge_run *run, int64_t number):
        instruction, sizes = self._instruction(number), self._task_def.sizes
        cdef const ge_operand *operands = run.operands + run.tasks[number].first_operand
        cdef int position
        arrays = []
        for position, (dtype, shape) in enumerate(instruction.types):
            shape = sizes.shape(shape)
            nbytes = math.prod(shape) * dtype.itemsize
            address = ge_address(run, operands + position, 0, 0) if nbytes else <char *>run
            memory = PyMemoryView_FromMemory(address, nbytes, PyBUF_WRITE)
            arrays.append(np.ndarray(shape, dtype.numpy, memory))
        count = len(instruction.node.inputs)
        evaluate_into(instruction.node, arrays[:count], arrays[count:], sizes)


def run_nest(ModelTaskDef task_def not None, int number, list arrays not None):
    """Run one nest of another device's task list on copies of its operands, and return its trips."""
    cdef const ge_task *task = task_def.rows + number
    cdef Tensor operands = share(np.array([array.ctypes.data for array in arrays], np.uintp))
    cdef const int64_t *sizes = task_def.tiling_data + task.first_tiling
    cdef list state = [None, None]
    cdef int64_t trips
    cdef ge_run run
    memset(&run, 0, sizeof(ge_run))
    run.owner, run.parallel_for = <void *>state, parallel_for_or_idle
    if <unsigned long>PyThread_get_thread_ident() == main_thread:
        run.is_interrupted = is_interrupted
    with nogil:
        trips = ge_call_nest(&run, task.kernel, <void **>operands.data, sizes, 0, thread_count(), &run.fault)
    if state[1] is not None:
        raise state.pop()
    if run.fault.instruction:
        raise error_of(run.fault, task_def.program.instructions[task.instruction], task_def)
    return trips


cdef object error_of(ge_fault fault, instruction, ModelTaskDef task_def):
    if fault.instruction == GE_OUT_OF_MEMORY:
        return GeMemoryError(f"{instruction.node.origin}: there is no memory for the loop's temporaries")
    nest = task_def.nests.get(instruction)
    node = (nest.fault_nodes if nest else instruction.value_nodes)[fault.instruction - 1]
    return node.op.fault.error(fault.index, fault.size, node.origin)


cdef bool run_reference(ge_run *run, int64_t number) noexcept nogil:
    with gil:
        state = <list>run.owner
        try:
            (<Executor>state[0])._evaluate(run, number)
        except BaseException as error:
            # Its frames hold arrays over memory that is about to be reused.
            state[1] = error.with_traceback(None)
            return False
    return True


cdef bool is_interrupted(ge_run *run) noexcept nogil:
    """Let Python run the handlers of the signals that have come, and keep what they raise."""
    with gil:
        state = <list>run.owner
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            state[1] = error
            return True
    return False


cdef object as_numpy(Tensor output):
    result = export_ndarray(output, output.dtype.to_numpy())
    return result if output.rank else result[()]
