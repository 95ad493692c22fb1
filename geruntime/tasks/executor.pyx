"""Runs a task list on the CPU: flattened once into C arrays, and then replayed without the GIL."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_WRITE
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t
from libc.string cimport memset

from geruntime.core.descriptors cimport RtTensor
from geruntime.core.dtypes cimport DType
from geruntime.core.ndarrays cimport export_ndarray
from geruntime.core.pool cimport ChunkBody, IdleBody, parallel_for_or_idle, thread_count
from geruntime.core.tensor cimport Tensor, allocate, share

import os
import threading
from array import array

import numpy as np

from geruntime.core.errors import GeIndexError
from geruntime.graph.reference_ops import index_error
from geruntime.graph.reference import evaluate
from geruntime.tasks.definitions import (
    CopyTask, EventTask, InstructionTask, KernelTask, Region, SubgraphTask,
)
from geruntime.tasks.fences import fence_table

cdef extern from "run_loop.h" nogil:
    ctypedef bint bool
    ctypedef int64_t shared_int "_Atomic int64_t"
    enum:
        GE_ABSOLUTE, GE_ARENA, GE_PRIVATE, GE_FIRST_BOUND, GE_POISONS
    ctypedef struct ge_fault:
        int64_t instruction, index, size
    ctypedef struct ge_operand:
        pass
    ctypedef struct ge_task:
        int64_t first_operand, operand_count
    ctypedef struct ge_run:
        const ge_task *tasks
        const ge_operand *operands
        const int64_t *tilings
        const void *products
        const int64_t *ranges
        char **bases
        char *scratch
        int64_t worker_bytes, tile_bytes
        int workers, streams
        shared_int *cursors
        shared_int *claims
        shared_int *events
        shared_int *times
        void (*parallel_for)(int64_t, int, ChunkBody, IdleBody, void *) noexcept nogil
        bool (*run_reference)(ge_run *, int64_t) noexcept nogil
        bool (*is_interrupted)(ge_run *) noexcept nogil
        void *owner
        ge_fault fault
        int64_t status
    char *ge_address(const ge_run *run, const ge_operand *operand, int64_t slice, int worker)
    void ge_run_tasks(ge_run *run)

cnp.import_array()

cdef int NEXT_FIELD = 5  # where a ge_task has `next`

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

    cdef Tensor take(self, int64_t size):
        cdef Tensor workspace = self._idle.pop() if self._idle else None
        if workspace is not None and workspace.extents[0] >= size:
            return workspace
        workspace = None
        return allocate((size,), "uint8", self.allocator)


@cython.final
cdef class Executor:
    """One plan, ready to run. Several threads may run it at once."""

    cdef readonly list tasks  # with the members of each subgraph behind it
    cdef object _sizes
    cdef list _inputs, _outputs, _constants
    cdef Workspaces _workspaces
    cdef size_t _products
    cdef int64_t[::1] _task_table, _operand_table, _tiling_table, _fence_table, _first_tasks
    cdef int64_t _arena_bytes, _tile_bytes, _worker_bytes, _table_bytes
    cdef int _threads, _streams, _events, _bound

    def __init__(self, task_def, Workspaces workspaces not None, size_t products):
        tasks, program, sizes = task_def.tasks, task_def.program, task_def.sizes
        self.tasks = [entry for task in tasks for entry in (task, *getattr(task, "members", ()))]
        self._sizes, self._threads, self._constants = sizes, task_def.threads, [share(x) for x in task_def.constants]
        self._workspaces, self._products = workspaces, products
        self._inputs = [(sizes.shape(x.node.shape), x.node.dtype) for x in program.inputs]
        self._outputs = [(sizes.shape(x.node.shape), x.node.dtype) for x in program.outputs]
        self._bound = len(program.inputs) + len(program.outputs) + len(program.variables)
        self._streams = task_def.streams
        self._events = 1 + max([task.event for task in tasks if isinstance(task, EventTask)], default=-1)
        self._arena_bytes = task_def.arena_bytes
        self._tile_bytes = max([x.tiling.tile_bytes for x in self.tasks if isinstance(x, KernelTask)], default=0)
        self._worker_bytes = self._tile_bytes + max([getattr(x, "private_bytes", 0) for x in tasks], default=0)
        self._table_bytes = 8 * (GE_FIRST_BOUND + self._bound + 2 * self._streams + self._events)
        self._flatten(task_def.functions)
        if GE_POISONS:
            self._fence()

    cdef _fence(self):
        """Put a cache line after each worker's tiles and private values, and list what each task may touch."""
        self._tile_bytes += 64
        self._worker_bytes += 128
        scratches = [self._arena_bytes + worker * self._worker_bytes for worker in range(self._threads)]
        self._fence_table = fence_table(self.tasks, self._sizes, scratches, self._tile_bytes)

    cdef _flatten(self, functions):
        # A row is a ge_task. Each table ends with a spare entry, so that none is empty.
        rows, operands, tilings = [], array("q"), array("q")
        first, last = [-1] * self._streams, [None] * self._streams
        cdef int members_left = 0
        for number, task in enumerate(self.tasks):
            count, is_parallel, is_commit, members, kernel = 0, False, False, 0, 0
            if isinstance(task, KernelTask):
                count, is_parallel, kernel = task.tiling.units, task.tiling.is_parallel, functions[task.symbol]
            elif isinstance(task, SubgraphTask):
                count, is_parallel, members = task.slices, True, len(task.members)
            elif isinstance(task, CopyTask):
                count, is_parallel, is_commit = task.nbytes, True, any(task.output_is_var)
            elif isinstance(task, EventTask):
                count = task.event
            addresses = task.addresses if isinstance(task, InstructionTask) else ()
            places = [len(operands) // 3, len(addresses), len(tilings)]
            rows.append([task.type, count, is_parallel, is_commit, members, -1, kernel, *places])
            for address in addresses:
                operands.extend(self._operand(address))
            tilings.extend(getattr(task, "tiling_data", ()))
            if members_left:
                members_left -= 1
                continue
            if last[task.stream] is None:
                first[task.stream] = number
            else:
                last[task.stream][NEXT_FIELD] = number
            last[task.stream], members_left = rows[-1], members
        self._task_table = array("q", [field for row in rows for field in row] + [0])
        self._operand_table, self._tiling_table = operands + array("q", [0]), tilings + array("q", [0])
        self._first_tasks = array("q", first)

    cdef tuple _operand(self, address):
        region, slot, offset, _, slice_step = address
        if region is Region.CONSTANT:
            return GE_ABSOLUTE, <int64_t>(<Tensor>self._constants[slot]).data + offset, 0
        if region is Region.ZERO_COPY:
            return GE_FIRST_BOUND + slot, offset, 0
        if region is Region.VARIABLE:
            return GE_FIRST_BOUND + len(self._inputs) + len(self._outputs) + slot, offset, 0
        return GE_ARENA if region is Region.ARENA else GE_PRIVATE, offset, slice_step

    def call(self, tuple arguments not None):
        """Run on NumPy arrays that need no checks or conversion, and return the results; for others, return None."""
        if len(arguments) != len(self._inputs) or self._threads != thread_count():
            return None
        cdef Py_ssize_t position
        for position in range(len(arguments)):
            shape, dtype = self._inputs[position]
            if not is_bindable_array(arguments[position], shape, dtype):
                return None
        outputs = [allocate(shape, dtype, self._workspaces.allocator) for shape, dtype in self._outputs]
        self._run((*arguments, *outputs), [], NULL)
        return [as_numpy(output) for output in outputs]

    def run(self, list tensors not None):
        """Run on the inputs, outputs and variables, in that order: each of its planned shape, and bindable."""
        self._run((), tensors, NULL)

    def time(self, list tensors not None):
        """Run, and return when each task began and ended, in nanoseconds; for a subgraph's member, 0 and its total."""
        times = np.zeros((len(self.tasks) + 1, 2), np.int64)
        self._run((), tensors, <shared_int *>share(times).data)
        return times[:-1]

    cdef int _run(self, tuple arrays, list tensors, shared_int *times) except -1:
        """The zero-copy table is filled from `arrays`, and then from `tensors`."""
        assert len(arrays) + len(tensors) == self._bound
        # A user's allocator may not align its blocks, hence the spare cache line.
        cdef int64_t scratch_bytes = self._threads * self._worker_bytes
        cdef Tensor workspace = self._workspaces.take(63 + self._arena_bytes + scratch_bytes + self._table_bytes)
        cdef char *arena = workspace.data + (-<size_t>workspace.data) % 64
        cdef ge_run run
        cdef list state = [self, None]  # what the reference engine needs, and room for an exception
        memset(&run, 0, sizeof(run))
        run.tasks, run.operands = <ge_task *>&self._task_table[0], <ge_operand *>&self._operand_table[0]
        run.tilings, run.products = &self._tiling_table[0], <void *>self._products
        run.ranges = &self._fence_table[0] if GE_POISONS else NULL
        run.scratch, run.worker_bytes, run.tile_bytes = arena + self._arena_bytes, self._worker_bytes, self._tile_bytes
        run.workers, run.streams, run.times = self._threads, self._streams, times
        run.parallel_for, run.run_reference, run.owner = parallel_for_or_idle, run_reference, <void *>state
        if <unsigned long>PyThread_get_thread_ident() == main_thread:
            run.is_interrupted = is_interrupted
        run.bases = <char **>(run.scratch + scratch_bytes)
        memset(run.bases, 0, self._table_bytes)
        run.bases[GE_ARENA] = arena
        cdef int i
        for i in range(len(arrays)):
            x = arrays[i]
            run.bases[GE_FIRST_BOUND + i] = cnp.PyArray_BYTES(x) if i < len(self._inputs) else (<Tensor>x).data
        for i in range(len(tensors)):
            run.bases[GE_FIRST_BOUND + len(arrays) + i] = (<RtTensor?>tensors[i]).data
        run.cursors = <shared_int *>(run.bases + GE_FIRST_BOUND + self._bound)
        run.claims, run.events = run.cursors + self._streams, run.cursors + 2 * self._streams
        for i in range(self._streams):
            run.cursors[i] = self._first_tasks[i]

        with nogil:
            ge_run_tasks(&run)

        self._workspaces._idle.append(workspace)
        if state[1] is not None:
            raise state.pop()
        if run.status > 0:
            node = self.tasks[run.status - 1].instruction.value_nodes[run.fault.instruction - 1]
            raise GeIndexError(f"{node.origin}: {index_error(run.fault.index, run.fault.size)}")
        return 0

    cdef _evaluate(self, ge_run *run, int64_t number):
        node = self.tasks[number].instruction.node
        cdef const ge_operand *operands = run.operands + run.tasks[number].first_operand
        cdef int position
        arrays = []
        for position, value in enumerate((*node.inputs, node)):
            shape = self._sizes.shape(value.shape)
            nbytes = int(np.prod(shape, dtype=np.int64)) * value.dtype.itemsize
            address = ge_address(run, operands + position, 0, 0) if nbytes else <char *>run
            memory = PyMemoryView_FromMemory(address, nbytes, PyBUF_WRITE)
            arrays.append(np.frombuffer(memory, value.dtype.numpy).reshape(shape))
        result = arrays.pop()
        result[...] = evaluate(node, arrays, self._sizes)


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


cdef bint is_aligned(const void *address, DType dtype) noexcept:
    return <size_t>address % min(dtype.itemsize, 8) == 0


cdef bint is_bindable_array(value, tuple shape, DType dtype) except -1:
    """Tell whether `value` is a plain ndarray of this shape and dtype that kernels can use where it is."""
    if not cnp.PyArray_CheckExact(value):
        return False
    cdef cnp.ndarray given = <cnp.ndarray>value
    if cnp.PyArray_NDIM(given) != len(shape):
        return False
    cdef int axis
    for axis in range(len(shape)):
        if cnp.PyArray_DIM(given, axis) != <cnp.npy_intp>shape[axis]:
            return False
    return (
        cnp.PyArray_TYPE(given) == (<cnp.dtype>dtype.to_numpy()).type_num
        and cnp.PyArray_ISNOTSWAPPED(given)
        and cnp.PyArray_IS_C_CONTIGUOUS(given)
        and is_aligned(cnp.PyArray_DATA(given), dtype)
    )


cpdef bint is_bindable(Tensor tensor):
    """Tell whether kernels can use a host tensor where it is: dense, and aligned to its elements."""
    return not tensor.blocked and tensor.dense() and is_aligned(tensor.data, tensor.dtype)
