cimport cython
from libc.stdint cimport int64_t


cdef extern from "task_table.h" nogil:
    ctypedef enum ge_task_type:
        GE_KERNEL, GE_RECORD, GE_WAIT, GE_REFERENCE, GE_TRACE, GE_COPY, GE_SUBGRAPH, GE_JUMP, GE_SWAP, GE_NEST
    ctypedef enum ge_region:
        GE_CONSTANT, GE_ARENA, GE_PRIVATE, GE_ZERO_COPY, GE_VARIABLE, GE_REGIONS
    ctypedef struct ge_operand:
        int64_t offset, slice_step
        int slot
        ge_region region
    ctypedef struct ge_task:
        ge_task_type type
        int stream, next, instruction, members, first_operand, operand_count, first_tiling
        int64_t count
        size_t kernel
        bint is_parallel, is_commit


@cython.final
cdef class Table:
    cdef void *rows


@cython.final
cdef class ModelTaskDef:
    cdef readonly object program, sizes
    cdef readonly object constants  # arrays, by slot
    cdef readonly list bound  # what a run binds, as RtTensors with no data: the inputs, outputs and variables
    cdef readonly int64_t arena_bytes
    cdef readonly int threads, streams, arena_slots

    # The tables. The members of a subgraph follow it in `rows`.
    cdef ge_task *rows
    cdef ge_operand *operands
    cdef int64_t *tiling_data
    cdef int64_t *first_rows  # of each stream
    cdef char **constant_addresses  # on the host
    cdef int row_count, operand_count, tiling_length, event_count
    cdef int64_t tile_bytes, private_bytes  # the most that any task needs for each thread
    cdef list tables

    # What only the Task objects need. `tilings` has an entry for each instruction.
    cdef list tilings, _tasks
    cdef dict subgraph_bytes
    cdef object sources, nests

    cdef ModelTaskDef copy(self)
    cdef object _task(self, int number)


cdef void *new_table(list owner, size_t count, size_t row_bytes) except NULL
cdef list tiling_values(source, tiling, sizes)
