"""`list.append` on a list from around the loop. The items are stacked in arrays, and become objects afterwards."""

from dataclasses import dataclass, field
from typing import Any

from geruntime.core.dtypes import BOOL, INT64
from geruntime.graph import dims
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.staging.forms import SHARED, Form, Forms, parts_of, types_of
from geruntime.tracing.staging.memories import Memories
from geruntime.tracing.staging.numbers import Number
from geruntime.tracing.staging.trace import Retrace
from geruntime.tracing.staging.values import Conflict, Outer, arrays_in

CAPACITY = dims.symbol("<capacity>")
REPEATED = "it may append one array several times; append a .copy()"


@dataclass(eq=False, slots=True)
class Stack:
    """Values of one form: for each of its nodes an array of them, and how many there are."""

    form: Form
    columns: list[Memory]
    count: Memory


@dataclass(eq=False, slots=True)
class Appended:
    """What is appended to one list: a numbered stack for each form, and if several, one of each item's number."""

    slot: int
    order: Stack | None
    stacks: dict[int, Stack] = field(default_factory=dict)

    @property
    def memories(self) -> list[Memory]:
        """All that holds it."""
        stacks = filter(None, (self.order, *self.stacks.values()))
        return [memory for stack in stacks for memory in (*stack.columns, stack.count)]


class Stacks:
    """The lists that a loop appends to."""

    def __init__(self, memories: Memories, forms: Forms) -> None:
        self.lists: dict[Outer, Appended] = {}
        # The input whose length is the room in each stack.
        self.room: Node | None = None
        # Which of the arrays from around the loop a list may be given.
        self.origins: set[int] = set()
        # Whether the current trip has appended an array.
        self.has_new_array = False
        self._memories, self._trace, self._forms = memories, memories.trace, forms

    def append(self, target: Outer, value: Any) -> None:
        """Carry out `target.append(value)`."""
        trace, form = self._trace, self._forms.snapshot(value)
        sizes = [size for _, shape in types_of(form) for size in shape]
        if any(type(part) is Conflict for part in parts_of(form)) or any(map(trace.is_bound, sizes)):
            trace.refuse("only numbers, arrays of one shape and tuples of them can be appended")
        for array in arrays_in(value):
            if array.is_view or self._memories.is_reached_from_outside(array.memory):
                trace.refuse("the list would share this array's memory; append a .copy()")
            if self.has_new_array and array.memory.protection == SHARED:
                trace.refuse(REPEATED)
            self.has_new_array = True
            self.origins |= self._memories.origins_of(array)
            self._memories.protect(array.memory, SHARED)
        if target not in self.lists:
            order = self._new_stack(Number(frozenset([int]))) if trace.hints.has_unlike_items else None
            self.lists[target] = Appended(target.slot, order)
        appended = self.lists[target]
        number = next(
            (at for at, stack in appended.stacks.items() if stack.form == form), len(appended.stacks)
        )
        if number not in appended.stacks:
            appended.stacks[number] = self._new_stack(form)
        self._push(appended.stacks[number], value)
        if appended.order:
            self._push(appended.order, number)

    def finish(self, written: list[Memory]) -> list[Appended]:
        """Return the lists, without the stacks that were used only before the loop's types had settled."""
        for appended in self.lists.values():
            appended.stacks = {at: stack for at, stack in appended.stacks.items() if stack.count in written}
            if len(appended.stacks) > 1 and not appended.order:
                self._trace.hints.has_unlike_items = True
                raise Retrace
        return [appended for appended in self.lists.values() if appended.stacks]

    def _new_stack(self, form: Form) -> Stack:
        trace = self._trace
        with trace.at_top():
            self.room = self.room or trace.input(str(CAPACITY), BOOL, (CAPACITY, 0))
            columns = [Memory(trace.stack(dtype, shape, CAPACITY)[0]) for dtype, shape in types_of(form)]
        stack = Stack(form, columns, Memory(trace.scalar(0, INT64)))
        for memory in (*columns, stack.count):
            self._memories.note_external(memory)
        return stack

    def _push(self, stack: Stack, value: Any) -> None:
        count = stack.count.node
        for column, node in zip(stack.columns, self._forms.nodes(stack.form, value), strict=True):
            column.node, stack.count.node = self._trace.push(column.node, count, node)
