"""What the task generator hands to a device: flat tables, and Task objects for whoever asks."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from geruntime.graph.ir import Origin
from geruntime.tasks.definitions import (
    Address, CopyTask, JumpTask, KernelTask, NestTask, Point, PrebuiltTask, RecordTask, ReferenceTask, Region,
    SubgraphTask, SwapTask, TraceTask, WaitTask,
)

cdef tuple REGIONS = tuple(Region)


@cython.final
cdef class Table:
    """Owns a C array."""

    def __dealloc__(self):
        PyMem_Free(self.rows)


cdef void *new_table(list owner, size_t count, size_t row_bytes) except NULL:
    """Return room for `count` rows, which lasts as long as `owner`."""
    cdef Table table = Table.__new__(Table)
    table.rows = PyMem_Malloc(count * row_bytes)
    if table.rows == NULL:
        raise MemoryError
    owner.append(table)
    return table.rows


cdef void *copied_table(list owner, const void *rows, size_t count, size_t row_bytes) except NULL:
    return memcpy(new_table(owner, count, row_bytes), rows, count * row_bytes)


cdef list tiling_values(source, tiling, sizes):
    """Return what follows the key and the phase in a kernel's tiling data."""
    return [tiling.values[x] if isinstance(x, str) else sizes(x) for x in source.fields[tiling.key]]


@cython.final
cdef class ModelTaskDef:
    """The task list of one plan, and all that a device needs to run it. A TaskGenerator makes it."""

    def __cinit__(self):
        self.tables, self.subgraph_bytes = [], {}

    cdef ModelTaskDef copy(self):
        """Return one whose rows, operands and tiling data are its own, and which has no sizes yet."""
        cdef ModelTaskDef new = ModelTaskDef.__new__(ModelTaskDef)
        new.program, new.constants, new.sources, new.nests = self.program, self.constants, self.sources, self.nests
        new.threads, new.streams, new.arena_slots = self.threads, self.streams, self.arena_slots
        new.arena_bytes, new.tile_bytes, new.private_bytes = self.arena_bytes, self.tile_bytes, self.private_bytes
        new.row_count, new.operand_count, new.event_count = self.row_count, self.operand_count, self.event_count
        new.first_rows, new.constant_addresses = self.first_rows, self.constant_addresses
        new.tiling_length, new.tilings, new.subgraph_bytes = self.tiling_length, self.tilings, self.subgraph_bytes
        new.tables.append(self.tables)
        new.rows = <ge_task *>copied_table(new.tables, self.rows, self.row_count, sizeof(ge_task))
        new.operands = <ge_operand *>copied_table(new.tables, self.operands, self.operand_count, sizeof(ge_operand))
        new.tiling_data = <int64_t *>copied_table(new.tables, self.tiling_data, self.tiling_length, sizeof(int64_t))
        return new

    @property
    def tasks(self):
        """The task list as objects."""
        cdef int number = 0
        if self._tasks is None:
            tasks, positions = [], {}
            while number < self.row_count:
                positions[number] = len(tasks)
                tasks.append(self._task(number))
                number += 1 + self.rows[number].members
            for task in tasks:
                if isinstance(task, JumpTask):
                    task.target = positions[task.target]
            self._tasks = tasks
        return self._tasks

    cdef object _task(self, int number):
        cdef const ge_task *row = self.rows + number
        if row.instruction < 0:
            label = {"op_name": "start" if row.type == GE_RECORD else "end", "origin": Origin()}
        else:
            instruction = self.program.instructions[row.instruction]
            label = {"op_name": instruction.node.name, "origin": instruction.node.origin}
        label["stream"] = row.stream
        if row.type == GE_RECORD or row.type == GE_WAIT:
            return (RecordTask if row.type == GE_RECORD else WaitTask)(event=row.count, **label)
        if row.type == GE_TRACE:
            return TraceTask(point=Point(row.count), **label)
        if row.type == GE_SUBGRAPH:
            members = tuple([self._task(number + 1 + member) for member in range(row.members)])
            private_bytes = self.subgraph_bytes[row.instruction]
            return SubgraphTask(slices=row.count, members=members, private_bytes=private_bytes, **label)

        is_output = [operand.is_output for operand in instruction.operands] + [True]  # a workspace comes last
        addresses = [as_address(self.operands[row.first_operand + i], is_output[i]) for i in range(row.operand_count)]
        label |= {"instruction": instruction, "addresses": tuple(addresses)}
        if row.type == GE_REFERENCE:
            return ReferenceTask(**label)
        if row.type == GE_JUMP:
            return JumpTask(target=row.count, **label)
        if row.type == GE_SWAP:
            return SwapTask(**label)
        if row.type == GE_NEST:
            return NestTask(symbol=self.nests[instruction].source.symbol, **label)
        if row.type == GE_COPY:
            return CopyTask(nbytes=row.count, **label)
        if self.tilings[row.instruction] is None:
            data = [self.tiling_data[row.first_tiling + i] for i in range(len(instruction.tiling_data))]
            return PrebuiltTask(units=row.count, tiling_data=tuple(data), **label)
        source, tiling = self.sources[instruction.ir], self.tilings[row.instruction]
        data = [self.tiling_data[row.first_tiling + i] for i in range(2 + len(source.fields[tiling.key]))]
        return KernelTask(symbol=source.symbol, tiling=tiling, tiling_data=tuple(data), **label)


cdef object as_address(ge_operand operand, bint is_output):
    return Address(REGIONS[<int>operand.region], operand.slot, operand.offset, is_output, operand.slice_step)
