"""The interpreter for the loop that Python has come to."""

import ast
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import product
from typing import Any

from geruntime.core.dtypes import INT64
from geruntime.graph import dims, table
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.staging.calls import Calls
from geruntime.tracing.staging.flow import Cycle, Truth
from geruntime.tracing.staging.forms import Array, Optional, Same, parts_of, types_of
from geruntime.tracing.staging.numbers import NUMBERS, Number, kinds_of
from geruntime.tracing.staging.sequences import backwards, enumerated, product_of, zipped
from geruntime.tracing.staging.sources import MAX_POSITION, Combined, LoopSource, counting_of
from geruntime.tracing.staging.stacks import REPEATED
from geruntime.tracing.staging.staged import COUNTER, END, NEVER, StagedLoop
from geruntime.tracing.staging.statements import NO_JUMP, Counter
from geruntime.tracing.staging.surroundings import GLOBALS, LOCALS, SEQUENCE
from geruntime.tracing.staging.trace import LoopTrace, Retrace
from geruntime.tracing.staging.values import (
    DEAD,
    UNBOUND,
    Conflict,
    Indexed,
    Outer,
    Scope,
    arrays_in,
    is_array,
)


class Outermost(Calls):
    """Its variables are Python's, before and after."""

    def __init__(
        self,
        trace: LoopTrace,
        slots: Sequence[Any],
        is_transparent: Callable[[Any], bool],
        source: LoopSource,
    ) -> None:
        super().__init__(trace, slots, is_transparent)
        self._source = source
        self._own = Scope(self._variable, source.function, source.file, dict(NO_JUMP), source.live)
        self.memories.scopes.append(self._own)
        self._numbers: dict[str, int] = {}
        # By the name of what is no number and is read after the loop, or by a list that is given a variable's array.
        self._marks: dict[Hashable, Memory] = {}
        # Of those names, whether each is given only arrays of its own.
        self._are_own: dict[str, bool] = {}
        # Of the arrays from before the loop: which each variable begins with, and which may outlive it in any.
        self._first_origins: dict[str, set[int]] = {}
        self._handed_on: set[int] = set()
        self._counter = trace.scalar(NEVER, INT64)
        self.flow.kept = set(source.left)

    def _variable(self, name: str) -> Any:
        return self.around.variable(self._namespace(name), name)

    def _namespace(self, name: str) -> int:
        return LOCALS if name in self._source.local_names else GLOBALS

    def global_of(self, namespace: int, name: str) -> Any:
        is_shared = self.around.once(
            (namespace, "is shared"), partial(self.around.guard, _is_same, namespace, GLOBALS)
        )
        if is_shared and name in self._source.assigned - self._source.local_names:
            return self._own.variables[name]
        return self.around.variable(GLOBALS if is_shared else namespace, name)

    def free_variable(self, function: Outer, name: str) -> Any:
        if name in self._source.assigned & self._source.local_names:
            return DEAD
        return super().free_variable(function, name)

    def bind(self, name: str, value: Any) -> None:
        super().bind(name, value)
        if self.scope is not self._own or name not in self._source.outliving:
            return
        self._handed_on |= self.memories.origins_of(value)
        if self._lists_variables and any(True for _ in arrays_in(value)):
            self._mark(name)
        if name in self._source.carried:
            return
        if not _are_numbers(value) and name not in self.trace.hints.carried:
            self.flow.kept.discard(name)
            is_own = (
                is_array(value)
                and not value.is_view
                and not any(map(self.trace.is_bound, value.last_node.shape))
            )
            self._are_own[name] = self._are_own.get(name, True) and is_own
        if name in self._are_own:
            self._mark(name)

    @property
    def _lists_variables(self) -> bool:
        """Whether a list is given an array that a variable holds. Only Python makes them one object."""
        return any(target in self._marks for target in self.stacks.lists)

    def _mark(self, key: Hashable) -> None:
        if key not in self._marks:
            self._marks[key] = Memory(self.trace.scalar(NEVER, INT64))
            self.memories.note_external(self._marks[key])
        self._marks[key].node = self._counter

    def append(self, target: Outer, value: Any) -> None:
        super().append(target, value)
        variables = (x for scope in self.memories.scopes for x in scope.variables.values())
        held = {array.memory for x in variables for array in arrays_in(x)}
        if any(array.memory in held for array in arrays_in(value)):
            self._mark(target)

    def returned(self, node: ast.Return) -> Any:
        return self._source.returns.index(node) if self.scope is self._own else super().returned(node)

    def staged(self) -> StagedLoop:
        trace, source, loop = self.trace, self._source, self._source.loop
        self.visit(loop, "loop")
        for name in sorted(source.assigned):
            self._own.variables[name] = self._first_value(name) if name in source.carried else UNBOUND
        self._own.variables[COUNTER] = 0
        end = trace.input(END, INT64, ())
        test, trip = self._turns(end)
        self.flow.expect(loop, [COUNTER, *self._numbers], trace.hints.kinds)
        cycle = self.flow.settle(
            loop, partial(self._watched, trip), source.carried, is_final=not trace.hints.is_first
        )
        self.visit(loop, "loop")
        if others := {name for name in self._numbers if type(cycle.forms[name]) is Optional}:
            trace.hints.carried |= others
            raise Retrace
        exact = sorted(source.assigned & (source.carried | self.flow.kept))
        self._require_exact(cycle, exact)
        assigned = [name for name in exact if type(cycle.forms[name]) is not Same]
        lists = self.stacks.finish(cycle.written)
        state, starts, initial = self._inputs(cycle)
        self.flow.go_on_with(cycle.forms, cycle.written, initial)
        go = test()
        self.visit(loop, "loop")
        results = self.flow.close(cycle, go)
        stored = {
            at: x.memory for at, (_, x) in enumerate(self.around.reads.arrays) if x.memory in cycle.written
        }
        moving = self.memories.written_origins
        if lists:
            self.around.require_distinct_lists()
        for target in self.stacks.lists:
            if self.around.is_read(target):
                trace.refuse("it reads a list as well as appending to it; fill an array instead")
        return StagedLoop(
            graph=trace.finish({f"<state {at}>": node for at, node in enumerate(results)}),
            reads=self.around.reads,
            state=state,
            forms=cycle.forms,
            memories=cycle.written,
            assigned=assigned,
            stored=stored,
            numbers=self._numbers,
            starts=starts,
            end=end,
            room=self.stacks.room,
            tags=list(trace.tags),
            lists=lists,
            generators=self.generators.slots,
            written=stored.keys() | moving,
            moving=moving,
            marks=[memory for memory in self._marks.values() if memory in cycle.written],
            detours=list((trace.hints.detours or {}).values()),
            appends_first_value=bool(self.stacks.origins),
        )

    def _first_value(self, name: str) -> Any:
        self.trace.enter(name)
        slot = self.around.variable_slot(self._namespace(name), name)
        value = self.around.slots[slot]
        if kinds_of(value) and (value is not UNBOUND or name not in self.trace.hints.carried):
            self._numbers[name] = slot
            return value
        self.memories.note(array := self.around.value(slot, name, owner=self._own))
        self._first_origins[name] = self.memories.origins_of(array)
        return array

    def _turns(self, end: Node) -> tuple[Callable[[], Truth], Callable[[], Truth]]:
        """Return what tells whether there is a first trip, and what makes a trip and tells whether another follows."""
        trace, loop = self.trace, self._source.loop

        def has_trips(step: int = 1) -> Truth:
            return self.is_before(self._own.variables[COUNTER].node, end, step)

        if isinstance(loop, ast.For):
            step, is_signed = self.around.guard(counting_of, SEQUENCE)
            counter = Counter(COUNTER, end, step or 1, (-MAX_POSITION * is_signed, MAX_POSITION))
            items = None if step else self._items(SEQUENCE, "<items>")
            self._own.variables["<items>"] = items
            return partial(has_trips, step or 1), partial(self.trip_of_for, loop, counter, items)

        def trip() -> Truth:
            counter = trace.apply("add", self._own.variables[COUNTER].node, trace.scalar(1, INT64))
            self._own.variables[COUNTER] = python_number(trace, counter)
            return self.trip_of_while(loop, has_trips())

        return lambda: self.test_if(has_trips(), loop.test), trip

    def _items(self, slot: int, label: str) -> Indexed:
        around, trace = self.around, self.trace
        if around.guard(type, slot) is not Combined:
            if type(real := around.slots[slot]) not in (list, tuple, str):
                return self.sequences.indexed(around.value(slot, label))
            sequence = around.value(slot, label) if type(real) is list else Outer(slot, label, real)
            numbers = around.table(sequence) or trace.refuse(
                "its items are not numbers of one type; make them an array"
            )
            return self.sequences.indexed(numbers)
        function, count = around.guard(lambda x: (x.function, len(x.parts)), slot)
        slots = [around.step(lambda x, at=at: x.parts[at], slot) for at in range(count)]
        parts = [self._items(part, f"{label}[{at}]") for at, part in enumerate(slots)]
        if function is enumerate:
            return enumerated(parts[0], around.value(around.step(lambda x: x.start, slot), "<start>"))
        if function is product:
            return product_of(parts)
        return zipped(trace, parts) if function is zip else backwards(parts[0])

    def _watched(self, trip: Callable[[], Truth]) -> Truth:
        """Make a trip. An array that only some trips assign is carried, if it can be, rather than made again."""
        trace, source = self.trace, self._source
        self._counter, self.stacks.has_new_array = self._own.variables[COUNTER].node, False
        go_on = trip()
        self.visit(source.loop, "loop")
        variables = self._own.variables
        own = {name for name, is_own in self._are_own.items() if is_own} - source.assigned_at_top
        rare = {name for name in own if self._marks[name].node is not self._counter}
        if rare and trace.hints.may_carry:
            trace.hints.carried |= rare
            raise Retrace
        for name, first in self._first_origins.items():
            if name in source.carried and self.memories.origins_of(variables.get(name)) & self.stacks.origins:
                trace.refuse(REPEATED)
            may_be_listed = any(array.memory.protection for array in arrays_in(variables.get(name)))
            if self._lists_variables and may_be_listed and first & self._handed_on:
                trace.refuse(f"an earlier {name} may stay in a variable and in the list; append a .copy()")
        return go_on

    def _require_exact(self, cycle: Cycle, names: list[str]) -> None:
        """Insist that these variables can be given Python's own values afterwards."""
        for name in names:
            self.trace.enter(name)
            for part in parts_of(cycle.forms[name]):
                if type(part) is Conflict:
                    self.trace.refuse(part.reason)
                if type(part) is Array and not part.is_exact:
                    self.trace.refuse(
                        "it ends as a view, or as an array that another variable holds; assign a .copy()"
                    )
                if type(part) is Same and part is not cycle.forms[name] and not _is_constant(part.value):
                    self.trace.refuse("it may or may not be given another variable's value; assign a .copy()")

    def _inputs(self, cycle: Cycle) -> tuple[list[Node | None], dict[Node, Node], list[Node]]:
        """Return the inputs of the state, the first values of those that no slot feeds, and the initial nodes."""
        trace, initial = self.trace, []
        for name, form in cycle.forms.items():
            if type(form) is Number and (name in self._numbers or name == COUNTER):
                initial += [
                    trace.input(f"{name}{'.type' * at}", *kind) for at, kind in enumerate(types_of(form))
                ]
            else:
                initial += self.flow.forms.nodes(form, self._own.variables.get(name, UNBOUND))
        initial += [memory.node for memory in cycle.written]
        stacked = {x for appended in self.stacks.lists.values() for x in appended.memories}
        stacked.update(self._marks.values())
        places = range(len(initial) - len(cycle.written), len(initial))
        afresh = {at for at, memory in zip(places, cycle.written, strict=True) if memory in stacked}
        state: list[Node | None] = []
        starts = {}
        for at, node in enumerate(initial):
            if at in afresh or (isinstance(node.op, table.Input) and node not in state):
                state.append(None if at in afresh else node)
                continue
            if not isinstance(
                (node.inputs[0] if isinstance(node.op, table.Broadcast) else node).op, table.Constant
            ):
                trace.refuse("an item of a tuple changes its type; start it with the type that it ends with")
            shape = tuple(
                x if isinstance(x, int) or dims.label_of(x) else dims.symbol(f"<{x}>") for x in node.shape
            )
            state.append(fed := trace.input(f"<state {at}>.in", node.dtype, shape))
            starts[fed], initial[at] = (
                node,
                fed if shape == node.shape else trace.assume_shape(fed, node.shape),
            )
        return state, starts, initial


def _is_same(a: Any, b: Any) -> bool:
    return a is b


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return type(value) in NUMBERS or type(value) is str or value is None


def _are_numbers(value: Any) -> bool:
    return all(map(_are_numbers, value)) if type(value) is tuple else bool(kinds_of(value))
