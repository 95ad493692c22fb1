"""Proves from a plan's task list alone that no value is overwritten while it is still needed.

It shares no code with the planner: it works out which tasks are ordered from the streams and events, and which
bytes each task touches from its addresses.
"""

import math
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import combinations

from geruntime.tasks.definitions import (
    InstructionTask,
    JumpTask,
    RecordTask,
    Region,
    SubgraphTask,
    SwapTask,
    WaitTask,
)


@dataclass(eq=False)
class Value:
    name: str
    start: int
    size: int
    writers: set = field(default_factory=set)
    readers: set = field(default_factory=set)
    overwriters: set = field(default_factory=set)
    is_callers: bool = False
    walks: dict = field(default_factory=lambda: defaultdict(set))

    @property
    def users(self):
        return self.writers | self.readers


def finished_before(tasks):
    """For each task, the set of tasks that have certainly finished when it starts."""
    known, recorded, result = defaultdict(set), {}, []
    for number, task in enumerate(tasks):
        if isinstance(task, WaitTask):
            known[task.stream] |= recorded[task.event]
        result.append(set(known[task.stream]))
        known[task.stream].add(number)
        if isinstance(task, RecordTask):
            recorded[task.event] = set(known[task.stream])
    assert len(known[0]) == len(tasks), "stream 0 ends before another stream has"
    return result


def members_of(task):
    return task.members if isinstance(task, SubgraphTask) else [task] * isinstance(task, InstructionTask)


def values_in(plan, tasks, region, slices=1):
    """The values that `tasks` keep in `region`. The phases of one kernel count as their first."""
    values, first_phase = {}, {}
    for number, task in enumerate(tasks):
        for member in members_of(task):
            at = first_phase.setdefault(member.instruction, number)
            for position, address in enumerate(member.addresses):
                if address.region is not region:
                    continue
                if position == len(member.instruction.operands):
                    key, offset, size = member.instruction, 0, member.tiling.workspace_bytes
                else:
                    operand = member.instruction.operands[position]
                    key, offset = operand.buffer, plan.sizes(operand.offset)
                    size = math.prod(plan.sizes.shape(key.node.shape)) * key.node.dtype.itemsize // slices
                value = values.setdefault(key, Value(key.node.name, address.offset - offset, size))
                assert value.start == address.offset - offset
                (value.writers if address.is_output else value.readers).add(at)
                if address.is_output and member.instruction.overwrites:
                    value.overwriters.add(at)
                value.is_callers = getattr(key, "space", None) in ("input", "variable")
                instructions = (
                    member.instruction.ir.instructions
                    if hasattr(member.instruction, "ir") and member is task
                    else ()
                )
                walks = [
                    (x.kind, (a.strides, a.shifts))
                    for x in instructions
                    for a in x.accesses
                    if a.operand == position
                ]
                is_elementwise = walks and all(action in ("load", "store") for action, _ in walks)
                value.walks[at] |= (
                    {(offset, strides) for _, strides in walks} if is_elementwise else {object()}
                )
    return list(values.values())


def overwrites_in_place(old, new):
    """The task that reads each element of `old` just before it writes the same bytes of `new`, if any."""
    shared = old.readers & new.writers
    same_bytes = (old.start, old.size) == (new.start, new.size)
    return {task for task in shared if same_bytes and len(old.walks[task] | new.walks[task]) == 1}


def check_order(value, before):
    """A write and any other use come in list order, unless they fill different parts of a concatenation."""
    for writer in value.writers:
        for other in value.users - {writer}:
            is_part = other not in value.readers and not {writer, other} & value.overwriters
            assert is_part or min(writer, other) in before[max(writer, other)], f"a race on {value.name}"
    for task in value.writers & value.readers & value.overwriters:
        assert len(value.walks[task]) == 1, f"{value.name} is written while other parts of it are read"


def check_commits(plan):
    """The caller's inputs and the variables are written only once no check is left to fail."""
    before = finished_before(plan.tasks)
    values = [*values_in(plan, plan.tasks, Region.ZERO_COPY), *values_in(plan, plan.tasks, Region.VARIABLE)]
    for value in values:
        check_order(value, before)
    checks = {
        number
        for number, task in enumerate(plan.tasks)
        for member in members_of(task)
        if any(node.op.name == "check" for node in getattr(member.instruction, "value_nodes", ()))
    }
    for value in values:
        for writer in value.writers if value.is_callers else ():
            assert checks <= before[writer], f"{value.name} is written before a check"


def check_region(plan, tasks, region, limit, slices=1):
    """Return the peak of live bytes when the tasks run in list order."""
    before, values = finished_before(tasks), values_in(plan, tasks, region, slices)
    live = [0] * len(tasks)
    for value in values:
        assert 0 <= value.start <= limit - value.size, value.name
        check_order(value, before)
        for task in range(min(value.users), max(value.users) + 1):
            live[task] += value.size
    for pair in combinations(values, 2):
        old, new = sorted(pair, key=lambda value: min(value.writers))
        if min(old.start + old.size, new.start + new.size) > max(old.start, new.start):
            in_place = overwrites_in_place(old, new)
            for task in in_place:
                live[task] -= new.size
            ordered = all(a in before[b] or (a == b and a in in_place) for a in old.users for b in new.users)
            assert ordered, f"{old.name} and {new.name} overlap while both are live"
    return max(live, default=0)


def path_through(tasks, rng):
    """The tasks of one possible run, in which no loop goes round more than three times in a row."""
    number, trips = 0, defaultdict(int)
    while number < len(tasks):
        yield (task := tasks[number])
        if isinstance(task, JumpTask):
            is_back_edge = task.target < number
            is_taken = not task.addresses or rng.random() < (0.7 if is_back_edge else 0.3)
            trips[task] = trips[task] + 1 if is_back_edge and is_taken else 0
            number = task.target if is_taken and trips[task] < 3 else number
        number += 1


def check_path(plan, path):
    """Follow the arena's bytes: whatever a task reads was last written as that buffer, or was swapped into it."""
    moved, intact = defaultdict(int), {}

    def place(operand, address):
        start = moved[address.slot] + address.offset - plan.sizes(operand.offset)
        return start, start + plan.sizes(operand.buffer.nbytes)

    for task in (member for launch in path for member in members_of(launch)):
        pairs = zip(task.instruction.operands, task.addresses, strict=False)
        used = [(x, address, place(x, address)) for x, address in pairs if address.region is Region.ARENA]
        if isinstance(task, SwapTask):
            (a, first, here), (b, second, there) = used
            assert 0 != first.slot != second.slot != 0
            moved[first.slot] += there[0] - here[0]
            moved[second.slot] -= there[0] - here[0]
            intact[a.buffer], intact[b.buffer] = intact.get(b.buffer), intact.get(a.buffer)
            continue
        for operand, address, (start, end) in used:
            is_read = not address.is_output and start < end
            assert not is_read or intact.get(operand.buffer) == (start, end), (
                f"{task.op_name} reads a lost value"
            )
        written = [(operand.buffer, span) for operand, address, span in used if address.is_output]
        for workspace in task.addresses[len(task.instruction.operands) :]:
            written.append((None, (workspace.offset, workspace.offset + task.tiling.workspace_bytes)))
        for buffer, (start, end) in written:
            intact = {x: at for x, at in intact.items() if at and min(end, at[1]) <= max(start, at[0])}
            intact[buffer] = start, end


def check_arena(plan):
    """Check the arena and each subgraph's private one, and return the peak of live bytes in the arena."""
    for task in plan.tasks:
        if isinstance(task, SubgraphTask):
            on_one_stream = [replace(member, stream=0) for member in task.members]
            check_region(plan, on_one_stream, Region.PRIVATE, task.private_bytes, task.slices)
    check_commits(plan)
    for seed in range(8 if any(isinstance(task, JumpTask) for task in plan.tasks) else 0):
        check_path(plan, path_through(plan.tasks, random.Random(seed)))
    return check_region(plan, plan.tasks, Region.ARENA, plan.memory.arena_bytes)
