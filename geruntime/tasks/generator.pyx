"""Generates the task list of each set of shapes. It gathers the plan's numbers, and launch_tasks.h writes the rows."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from geruntime.core.descriptors cimport Described, RtTensor
from geruntime.core.pool cimport parallel_for
from geruntime.core.tensor cimport share
from geruntime.tasks.task_def cimport (
    GE_ARENA, GE_CONSTANT, GE_COPY, GE_JUMP, GE_KERNEL, GE_NEST, GE_PRIVATE, GE_REFERENCE, GE_SWAP, GE_VARIABLE,
    GE_ZERO_COPY, ModelTaskDef, ge_operand, ge_region, ge_task, ge_task_type, new_table, tiling_values,
)

from geruntime.compiler.program import (
    Jump, KernelInstruction, NestInstruction, PrebuiltInstruction, ReferenceInstruction, Space, Swap,
)
from geruntime.compiler.tiling import PARALLEL_FLOPS
from geruntime.graph.descriptions import describe
from geruntime.tasks.definitions import Point

cdef extern from "launch_tasks.h" nogil:
    enum: GE_LAUNCHES_PER_CHUNK
    ctypedef struct ge_instruction_spec:
        ge_task_type type
        bint is_commit
        size_t kernel
        int nbytes_dim, first_operand, operand_count
    ctypedef struct ge_operand_spec:
        int buffer, offset_dim
    ctypedef struct ge_tiling_spec:
        int64_t units
        bint is_parallel
        int phases, first_tiling, tiling_length
    ctypedef struct ge_launch_spec:
        int first_instruction, instruction_count
        int64_t slices, workspace
        int stream, first_wait, wait_count, record, point_before, point_after, first_task, next_task
    ctypedef struct ge_generation:
        const ge_instruction_spec *instructions
        const ge_operand_spec *operand_specs
        int64_t *dims
        ge_operand *buffers
        ge_tiling_spec *tilings
        ge_launch_spec *launches
        int *waits
        int launch_count
        ge_task *tasks
        ge_operand *operands
    int ge_task_count(const ge_generation *generation, const ge_launch_spec *launch)
    void ge_write_chunk(void *generation, int64_t chunk, int worker) noexcept

# Gathering a launch's numbers needs the GIL and takes most of the 0.17 us that it costs. On two busy cores, the pool
# gained nothing steady up to 2,048 launches, and from 0 to 5% at 4,096 (benchmarks/task_generation.py).
MIN_POOLED_LAUNCHES = 4096


@cython.final
cdef class TaskGenerator:
    """What the task lists of one program have in common, whatever the shapes."""

    cdef object _program, _sources, _nests
    cdef list _constants, _bound, _descriptions, _tables
    cdef dict _buffers, _dims  # the position of each in its table
    cdef dict _swapped  # each such buffer's slot of the arena
    cdef ge_instruction_spec *_instructions
    cdef ge_operand_spec *_operands
    cdef ge_operand *_places  # of the buffers; a plan fills in the arena's
    cdef char **_constant_addresses
    cdef int _operand_count

    def __init__(self, program, sources, functions, nests):
        """`sources` maps loop IRs to their source, and `functions` each kernel's symbol to what launches it."""
        self._program, self._sources, self._nests = program, sources, nests
        self._tables, self._buffers, self._dims, self._swapped = [], {}, {}, {}
        self._bound = program.inputs + program.outputs + program.variables
        self._descriptions = [describe(buffer.node.dtype, buffer.node.shape) for buffer in self._bound]
        self._list_instructions(functions)
        constants = [buffer for buffer in self._buffers if buffer.space is Space.CONSTANT]
        self._constants = [buffer.data for buffer in constants]
        self._constant_addresses = <char **>new_table(self._tables, len(constants), sizeof(char *))
        for slot, array in enumerate(self._constants):
            self._constant_addresses[slot] = share(array).data
        self._places = <ge_operand *>new_table(self._tables, len(self._buffers), sizeof(ge_operand))
        self._assign_slots(GE_CONSTANT, constants)
        self._assign_slots(GE_ZERO_COPY, program.inputs + program.outputs)
        self._assign_slots(GE_VARIABLE, program.variables)

    cdef _list_instructions(self, functions):
        cdef list instructions = self._program.instructions
        self._operand_count = sum([len(instruction.operands) + 1 for instruction in instructions])
        self._operands = <ge_operand_spec *>new_table(self._tables, self._operand_count, sizeof(ge_operand_spec))
        self._instructions = <ge_instruction_spec *>new_table(
            self._tables, len(instructions), sizeof(ge_instruction_spec)
        )
        cdef ge_instruction_spec *spec = self._instructions
        cdef int row = 0
        for instruction in instructions:
            spec.type, spec.kernel, nbytes = GE_REFERENCE, 0, 0
            if isinstance(instruction, KernelInstruction):
                spec.type, spec.kernel = GE_KERNEL, functions[self._sources[instruction.ir].symbol]
            elif isinstance(instruction, PrebuiltInstruction):
                spec.type, spec.kernel = GE_KERNEL, functions[instruction.symbol]
            elif isinstance(instruction, NestInstruction):
                spec.type, spec.kernel = GE_NEST, functions[self._nests[instruction].source.symbol]
            elif isinstance(instruction, Jump):
                spec.type = GE_JUMP
            elif isinstance(instruction, Swap):
                spec.type = GE_SWAP
                for buffer in instruction.writes:
                    self._swapped.setdefault(buffer, 1 + len(self._swapped))
            elif not isinstance(instruction, ReferenceInstruction):
                spec.type, nbytes = GE_COPY, instruction.reads[0].nbytes
            spec.is_commit = instruction.is_commit
            spec.nbytes_dim = position_in(self._dims, nbytes)
            spec.first_operand, spec.operand_count = row, len(instruction.operands)
            for operand in instruction.operands:
                self._operands[row].buffer = position_in(self._buffers, operand.buffer)
                self._operands[row].offset_dim = position_in(self._dims, operand.offset)
                row += 1
            row, spec = row + 1, spec + 1

    cdef _assign_slots(self, ge_region region, list buffers):
        for slot, buffer in enumerate(buffers):
            if buffer in self._buffers:
                self._places[<int>self._buffers[buffer]] = ge_operand(0, 0, slot, region)

    def generate(self, list launches not None, *, memory, sizes, streams, points, int threads):
        """Return the tasks of `launches`. `points` maps the profiling points to the launches that have them."""
        cdef ModelTaskDef made = ModelTaskDef.__new__(ModelTaskDef)
        made.program, made.sources, made.sizes, made.constants = self._program, self._sources, sizes, self._constants
        made.arena_bytes, made.threads, made.streams = memory.arena_bytes, threads, streams.stream_count
        made.constant_addresses = self._constant_addresses
        made.nests, made.arena_slots = self._nests, 1 + len(self._swapped)
        made.operand_count = self._operand_count
        made.tables.append(self._tables)
        made.bound = self._sized(sizes)

        cdef list scratch = []
        cdef ge_generation generation
        cdef ge_generation *g = &generation
        g.instructions, g.operand_specs = self._instructions, self._operands
        g.dims = <int64_t *>new_table(scratch, len(self._dims), sizeof(int64_t))
        for position, dim in enumerate(self._dims):
            g.dims[position] = sizes(dim)
        g.buffers = <ge_operand *>new_table(scratch, len(self._buffers), sizeof(ge_operand))
        self._place_buffers(made, g.buffers, memory)
        g.tilings = <ge_tiling_spec *>new_table(scratch, len(self._program.instructions), sizeof(ge_tiling_spec))
        list_tilings(made, g.tilings, launches)
        list_launches(made, g, scratch, launches, memory)
        add_events(made, g, scratch, streams)
        add_points(g, points)
        allot_rows(made, g)
        g.tasks = made.rows = <ge_task *>new_table(made.tables, made.row_count, sizeof(ge_task))
        g.operands = made.operands = <ge_operand *>new_table(made.tables, self._operand_count, sizeof(ge_operand))

        cdef int workers = threads if len(launches) >= MIN_POOLED_LAUNCHES else 1
        with nogil:
            parallel_for((g.launch_count - 1) // GE_LAUNCHES_PER_CHUNK + 1, workers, ge_write_chunk, g)
        link_jumps(made)
        return made

    cdef list _sized(self, sizes):
        """Turn the GeTensors of what a run binds into RtTensors. A strided input is stored as the span it lies in."""
        cdef Described tensor
        cdef list tensors = []
        for description, buffer in zip(self._descriptions, self._bound):
            tensor = (<Described>description).convert(RtTensor, False, False)
            tensor.shape = tensor.storage_shape = sizes.shape(buffer.node.shape)
            if buffer.strides is not None:
                tensor.storage_shape = (sizes(buffer.nbytes) // tensor.dtype.itemsize,)
            tensors.append(tensor)
        return tensors

    cdef _place_buffers(self, ModelTaskDef made, ge_operand *places, memory):
        memcpy(places, self._places, len(self._buffers) * sizeof(ge_operand))
        for buffer, allocation in memory.allocations.items():
            if buffer in self._buffers:  # a workspace is not
                slot = self._swapped.get(buffer, 0)
                places[<int>self._buffers[buffer]] = ge_operand(allocation.offset, 0, slot, GE_ARENA)
        for launch, private in memory.private.items():
            for buffer, allocation in private.allocations.items():
                # The kernel addresses the whole value, so each slice moves the base back by the slices before it.
                step = -(made.sizes(buffer.nbytes) // launch.slices)
                places[<int>self._buffers[buffer]] = ge_operand(allocation.offset, step, 0, GE_PRIVATE)


cdef int position_in(dict positions, key) except -1:
    return positions.setdefault(key, len(positions))


cdef list_tilings(ModelTaskDef made, ge_tiling_spec *specs, list launches):
    """Fill in the tiling of each instruction. Those that have the same one share its data."""
    made.tilings = [tiling for launch in launches for tiling in launch.tilings or (None,)]
    cdef dict first_users = {}, starts = {}
    cdef list data = []
    cdef int number, first
    for number, tiling in enumerate(made.tilings):
        first = first_users.setdefault(tiling, number)
        if tiling is None and (nest := made.nests.get(made.program.instructions[number])):
            specs[number] = ge_tiling_spec(0, False, 1, len(data), len(nest.sizes))
            data += made.sizes.shape(nest.sizes)
        elif tiling is None and isinstance(made.program.instructions[number], PrebuiltInstruction):
            own = made.program.instructions[number]
            is_parallel = made.sizes(own.flops) >= PARALLEL_FLOPS
            start = starts.setdefault(own.tiling_data, len(data))
            specs[number] = ge_tiling_spec(made.sizes(own.units), is_parallel, 1, start, len(own.tiling_data))
            if start == len(data):
                data += made.sizes.shape(own.tiling_data)
            made.tile_bytes = max(made.tile_bytes, <int64_t>own.tile_bytes)
        elif tiling is None:
            specs[number] = ge_tiling_spec(0, False, 1, 0, 0)
        elif first < number:
            specs[number] = specs[first]
        else:
            values = tiling_values(made.sources[made.program.instructions[number].ir], tiling, made.sizes)
            specs[number] = ge_tiling_spec(tiling.units, tiling.is_parallel, tiling.phases, len(data), 2 + len(values))
            for phase in range(specs[number].phases):
                data += [tiling.key, phase, *values]
            made.tile_bytes = max(made.tile_bytes, <int64_t>tiling.tile_bytes)
    made.tiling_length = len(data)
    made.tiling_data = <int64_t *>new_table(made.tables, len(data), sizeof(int64_t))
    for number in range(len(data)):
        made.tiling_data[number] = data[number]


cdef list_launches(ModelTaskDef made, ge_generation *g, list scratch, list launches, memory):
    """List the launches between two that have no instructions, and that start and end a run."""
    g.launch_count = len(launches) + 2
    g.launches = <ge_launch_spec *>new_table(scratch, g.launch_count, sizeof(ge_launch_spec))
    cdef int number, first = 0
    for number in range(g.launch_count):
        g.launches[number] = ge_launch_spec(0, 0, 1, -1, 0, 0, 0, -1, 0, 0, 0, -1)
    cdef ge_launch_spec *spec = g.launches
    for launch in launches:
        spec += 1
        spec.first_instruction, spec.instruction_count = first, len(launch.instructions)
        first += spec.instruction_count
        if spec.instruction_count > 1:
            spec.slices = launch.slices
            made.subgraph_bytes[first - 1] = memory.private[launch].arena_bytes
        elif launch.workspace is not None:
            spec.workspace = memory.allocations[launch.workspace].offset
    made.private_bytes = max(made.subgraph_bytes.values(), default=0)


cdef add_events(ModelTaskDef made, ge_generation *g, list scratch, streams):
    cdef ge_launch_spec *launches = g.launches + 1
    cdef dict waits = streams.waits | {g.launch_count - 2: streams.join_events}
    cdef dict records = streams.records | ({} if streams.start_event is None else {-1: streams.start_event})
    cdef int number, position = 0
    for number, stream in enumerate(streams.order.streams):
        launches[number].stream = stream
    for number, event in records.items():
        launches[number].record = event
    made.event_count = len(records)
    g.waits = <int *>new_table(scratch, sum(map(len, waits.values())), sizeof(int))
    for number, events in waits.items():
        launches[number].first_wait, launches[number].wait_count = position, len(events)
        for event in events:
            g.waits[position] = event
            position += 1


cdef add_points(ge_generation *g, points):
    if points.get(Point.FP) is not None:
        g.launches[1 + <int>points[Point.FP]].point_before = Point.FP
    if points.get(Point.BP) is not None:
        g.launches[1 + <int>points[Point.BP]].point_after = Point.BP
    if Point.END in points:
        g.launches[g.launch_count - 1].point_after = Point.END


cdef allot_rows(ModelTaskDef made, ge_generation *g):
    """Give each launch its rows, and chain the launches of each stream."""
    made.first_rows = <int64_t *>new_table(made.tables, made.streams, sizeof(int64_t))
    cdef ge_launch_spec *launch
    cdef int number
    for number in range(g.launch_count):
        g.launches[number].first_task = made.row_count
        made.row_count += ge_task_count(g, g.launches + number)
    for number in range(made.streams):
        made.first_rows[number] = -1
    for number in reversed(range(g.launch_count)):
        launch = g.launches + number
        if ge_task_count(g, launch):
            launch.next_task, made.first_rows[launch.stream] = made.first_rows[launch.stream], launch.first_task


cdef link_jumps(ModelTaskDef made):
    """Give each jump the row of its target."""
    cdef dict rows = {}
    cdef int number
    for number in range(made.row_count):
        if made.rows[number].type == GE_JUMP:
            rows[made.program.instructions[made.rows[number].instruction]] = number
    for jump, number in rows.items():
        made.rows[number].count = rows[jump.target]
