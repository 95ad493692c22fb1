"""Generates the tasks of each launch, and joins them into the task list."""

from geruntime.compiler.program import KernelInstruction, ReferenceInstruction, Space
from geruntime.graph.ir import Origin
from geruntime.tasks.definitions import (
    Address, CopyTask, KernelTask, Point, RecordTask, ReferenceTask, Region, SubgraphTask, TraceTask, WaitTask,
)


cdef class AddressBook:
    """Where each buffer of a program is, whatever the shapes: its region, and its slot there."""

    cdef readonly list constants
    cdef dict _places

    def __init__(self, program):
        operands = [operand for instruction in program.instructions for operand in instruction.operands]
        self.constants = list(dict.fromkeys([x.buffer for x in operands if x.buffer.space is Space.CONSTANT]))
        tables = {
            Region.CONSTANT: self.constants,
            Region.ZERO_COPY: program.inputs + program.outputs,
            Region.VARIABLE: program.variables,
        }
        self._places = {
            buffer: (region, slot) for region, buffers in tables.items() for slot, buffer in enumerate(buffers)
        }


cdef class TaskGenerator:
    """Turns the launches of one set of shapes into tasks."""

    cdef list _launches
    cdef AddressBook _book
    cdef object _memory, _sizes, _sources, _streams
    cdef dict _points, _waits, _records, _tiling_data

    def __init__(self, launches, *, AddressBook book not None, memory, sizes, sources, streams, points):
        """`sources` maps loop IRs to their source, and `points` the profiling points to the launches that have them."""
        self._launches, self._book, self._memory, self._sizes = list(launches), book, memory, sizes
        self._sources, self._streams, self._points = sources, streams, dict(points)
        self._waits, self._records, self._tiling_data = {}, {}, {}

    def generate(self, int threads=1):
        """Return the task list. Each launch writes a list of its own, so the threads' timing cannot show."""
        lists = self._generate_each(range(len(self._launches)), threads)
        self._waits, self._records = self._streams.waits, self._streams.records
        changed = sorted(self._waits.keys() | self._records.keys())
        for number, again in zip(changed, self._generate_each(changed, threads)):
            lists[number] = again

        start = {"stream": 0, "op_name": "start", "origin": Origin()}
        end = start | {"op_name": "end"}
        tasks = [] if self._streams.start_event is None else [RecordTask(event=self._streams.start_event, **start)]
        tasks += [task for own in lists for task in own]
        tasks += [WaitTask(event=event, **end) for event in self._streams.join_events]
        return tasks + ([TraceTask(point=Point.END, **end)] if Point.END in self._points else [])

    cdef list _generate_each(self, numbers, int threads):
        if threads == 1:
            return list(map(self.tasks_of, numbers))
        from concurrent.futures import ThreadPoolExecutor  # late: it brings logging, which takes 8 ms

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(self.tasks_of, numbers))

    def tasks_of(self, int number):
        """Return the tasks of one launch, with the events and profiling points around them."""
        launch = self._launches[number]
        stream = self._streams.order.streams[number]
        label = describe(launch.instructions[-1], stream)
        tasks = [WaitTask(event=event, **label) for event in self._waits.get(number, ())]
        if self._points.get(Point.FP) == number:
            tasks.append(TraceTask(point=Point.FP, **label))
        tasks += self._engine_tasks(launch, stream)
        if self._points.get(Point.BP) == number:
            tasks.append(TraceTask(point=Point.BP, **label))
        if number in self._records:
            tasks.append(RecordTask(event=self._records[number], **label))
        return tasks

    cdef list _engine_tasks(self, launch, int stream):
        instruction = launch.instructions[-1]
        label = describe(instruction, stream)
        if len(launch.instructions) > 1:
            members = [self._kernel(launch, position, 0, stream) for position in range(len(launch.instructions))]
            private_bytes = self._memory.private[launch].arena_bytes
            return [SubgraphTask(slices=launch.slices, members=tuple(members), private_bytes=private_bytes, **label)]
        if isinstance(instruction, KernelInstruction):
            return [self._kernel(launch, 0, phase, stream) for phase in range(launch.tilings[0].phases)]
        addresses = self._addresses(launch, instruction)
        if isinstance(instruction, ReferenceInstruction):
            return [ReferenceTask(instruction=instruction, addresses=addresses, **label)]
        nbytes = self._sizes(instruction.reads[0].nbytes)
        return [CopyTask(instruction=instruction, addresses=addresses, nbytes=nbytes, **label)]

    cdef object _kernel(self, launch, int position, int phase, int stream):
        instruction, tiling = launch.instructions[position], launch.tilings[position]
        source = self._sources[instruction.ir]
        if tiling not in self._tiling_data:
            fields = source.fields[tiling.key]
            self._tiling_data[tiling] = [tiling.values[x] if isinstance(x, str) else self._sizes(x) for x in fields]
        return KernelTask(
            instruction=instruction,
            addresses=self._addresses(launch, instruction),
            symbol=source.symbol,
            tiling=tiling,
            tiling_data=(tiling.key, phase, *self._tiling_data[tiling]),
            **describe(instruction, stream),
        )

    cdef tuple _addresses(self, launch, instruction):
        addresses = [self._address(launch, x.buffer, self._sizes(x.offset), x.is_output) for x in instruction.operands]
        if launch.workspace is not None:
            addresses.append(self._address(launch, launch.workspace, 0, True))
        return tuple(addresses)

    cdef object _address(self, launch, buffer, offset, bint is_output):
        if buffer.space is not Space.ARENA:
            region, slot = self._book._places[buffer]
            return Address(region, slot, offset, is_output)
        if buffer in self._memory.allocations:
            return Address(Region.ARENA, 0, self._memory.allocations[buffer].offset + offset, is_output)
        # The kernel addresses the whole value, so each slice moves the base back by the slices before it.
        offset += self._memory.private[launch].allocations[buffer].offset
        return Address(Region.PRIVATE, 0, offset, is_output, -(self._sizes(buffer.nbytes) // launch.slices))


cdef dict describe(instruction, int stream):
    return {"stream": stream, "op_name": instruction.node.name, "origin": instruction.node.origin}
