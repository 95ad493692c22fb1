"""Carries out statements on tracers. A jump sets flags, under which what follows it is skipped."""

import ast
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from geruntime.core.dtypes import INT64
from geruntime.graph import table
from geruntime.graph.bounds import Bounds, bounds_of
from geruntime.graph.ir import Node
from geruntime.tracing.promotion import stored
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.staging import prelude
from geruntime.tracing.staging.expressions import OPERATORS, Expressions
from geruntime.tracing.staging.flow import Truth
from geruntime.tracing.staging.numbers import kinds_of, truth_of
from geruntime.tracing.staging.syntax import always_jumps, assigned_in, own_nodes
from geruntime.tracing.staging.trace import LONGEST_FIXED_AXIS, LoopTrace
from geruntime.tracing.staging.values import Indexed, Outer, Range

# Whether the rest of the trip is skipped, whether the loop is over, and whether the function is.
SKIPS, BROKE, RETURNED, RESULT = "<skips>", "<broke>", "<returned>", "<result>"
NO_JUMP = dict.fromkeys((SKIPS, BROKE, RETURNED), False)

Loop = ast.For | ast.While


class Counter(NamedTuple):
    """The variable that counts the trips of a `for`, where it stops, and what it may be within a trip."""

    name: str
    stop: Node
    step: int
    bounds: Bounds


class Statements(Expressions):
    """The half of the interpreter that changes variables and arrays."""

    def __init__(self, trace: LoopTrace, first_slots: Sequence[Any]) -> None:
        super().__init__(trace, first_slots)
        # The arms of branches that the statement at hand is in, outermost first. An error leaves them here.
        self.arms: list[Hashable] = []
        self._arm_of: dict[Hashable, Hashable] = {}

    @abstractmethod
    def call_prelude(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Inline a function of the prelude."""

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        """Carry out a block."""
        for at, statement in enumerate(statements):
            rest, live = statements[at + 1 :], self.scope.live[statements[-1]]
            arm, around = self._arm_of.get((statement, self.scope.path)), self.arms
            if arm in (self.trace.hints.detours or ()):
                self.visit(statement, "if")
                self.trace.leave_to_python(True)
                continue
            self.arms = [*around, arm] if arm else around
            if (
                isinstance(statement, ast.If)
                and rest
                and (any(map(always_jumps, (statement.body, statement.orelse))))
            ):
                condition, self.arms = self.test(statement.test), around
                return self._choose(statement, condition, rest, live)
            self._execute(statement)
            self.arms = around
            if self.scope.variables[SKIPS] is not False:
                return self._unless(SKIPS, partial(self.execute, rest), live) if rest else None
        return None

    def _choose(self, node: ast.If, condition: Truth, rest: Sequence[ast.stmt], live: frozenset[str]) -> None:
        """Carry out an `if`, and after whichever of its arms does not jump, the `rest`."""
        actions = []
        for block in (node.body, node.orelse):
            places = [(statement, self.scope.path) for statement in block]
            self._arm_of |= dict.fromkeys(
                places, places[0] if places and isinstance(condition, Node) else None
            )
            actions.append(partial(self.execute, block if always_jumps(block) else [*block, *rest]))
        self.flow.branch(condition, actions[0], actions[1], live)

    def _unless(self, flag: str, action: Callable[[], Any], live: frozenset[str] | None) -> None:
        def jumped() -> None:
            self.scope.variables[flag] = True

        def goes_on() -> None:
            self.scope.variables |= NO_JUMP
            action()

        self.flow.branch(self.flag(flag), jumped, goes_on, live)

    def flag(self, name: str) -> Truth:
        """Return whether a flag is set."""
        return truth_of(self.trace, self.scope.variables[name])

    def _execute(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, source):
                value = self.evaluate(source)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(ast.Name() as target, _, source) if source and self.scope.name != "<module>":
                self.assign(target, self.evaluate(source))
            case ast.AugAssign():
                self._update_target(node)
            case ast.If(test):
                self._choose(node, self.test(test), [], self.scope.live[node])
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Continue():
                self.scope.variables[SKIPS] = True
            case ast.Break():
                self.scope.variables |= {SKIPS: True, BROKE: True}
            case ast.Return():
                result = self.returned(node)
                self.scope.variables |= dict.fromkeys(NO_JUMP, True) | {RESULT: result}
            case ast.Assert() | ast.Raise():
                holds = isinstance(node, ast.Assert) and self.test(node.test)
                self.visit(node, type(node).__name__.lower())
                self.trace.leave_to_python(self.trace.negation(holds))
            case ast.FunctionDef(name, decorator_list=[]):
                self.bind(name, self.define(node))
            case ast.Pass():
                pass
            case _:
                self.refuse_syntax(node)

    def returned(self, node: ast.Return) -> Any:
        """Return what a `return` statement gives."""
        return node.value and self.evaluate(node.value)

    def bind(self, name: str, value: Any) -> None:
        """Carry out `name = value`."""
        self.scope.variables[name] = value

    def assign(self, target: ast.expr, value: Any) -> None:
        """Carry out `target = value`."""
        self.memories.note(value)
        match target:
            case ast.Name(name):
                if type(value) is Indexed:
                    self.visit(target, name)
                    self.trace.refuse("only Python can keep an iterator; write it into the head of its loop")
                self.bind(name, value)
            case ast.Tuple(places) | ast.List(places):
                self.visit(target, "unpacking")
                for place, item in zip(places, self.sequences.unrolled(value, len(places)), strict=True):
                    self.assign(place, item)
            case ast.Subscript(owner, key):
                container, index = self.evaluate(owner), self.evaluate(key)
                self.visit(target, "setitem")
                if kinds_of(value) and (steps := self.sequences.stepped(container, index)):
                    self.call_prelude(prelude.fill_steps, [container, steps, value], {})
                else:
                    self.sequences.assign_item(container, self.sequences.place(container, index), value)
            case ast.Attribute(owner, name):
                self._require_unchanged(target, self.evaluate(owner), name, value)
            case _:
                self.refuse_syntax(target)

    def _require_unchanged(self, node: ast.expr, owner: Any, name: str, value: Any) -> None:
        """Insist that an attribute is given what it has, as it is by `self.x += y` on an array."""
        kind: Any = type(owner.value) if type(owner) is Outer else None
        is_plain = (
            kind
            and kind.__setattr__ is object.__setattr__
            and type(getattr(kind, name, None)) is not property
        )
        self.visit(node, name)
        if not is_plain or self.attribute(node, owner, name) is not value:
            self.trace.refuse(
                "only Python can assign an attribute; use a variable, and assign it after the loop"
            )

    def _update_target(self, node: ast.AugAssign) -> None:
        def updated(current: Any) -> Any:
            self.memories.note(current)
            return self.operate(node, f"i{OPERATORS[type(node.op)]}", current, self.evaluate(node.value))

        match node.target:
            case ast.Name(name):
                self.assign(node.target, updated(self.read(node.target, name)))
            case ast.Subscript(owner, key):
                container, index = self.evaluate(owner), self.evaluate(key)
                self.visit(node, "getitem")
                index = self.sequences.place(container, index)
                value = updated(current := self.sequences.item(container, index))
                self.visit(node, "setitem")
                if value is not current or not _holds_objects(container):
                    self.sequences.assign_item(container, index, value)
            case ast.Attribute(owner, name):
                holder = self.evaluate(owner)
                self._require_unchanged(
                    node.target, holder, name, updated(self.attribute(node.target, holder, name))
                )

    # Loops

    def _loop(self, loop: Loop) -> None:
        scope, live = self.scope, self.scope.live[loop]
        if isinstance(loop, ast.While):
            self._repeat(loop, partial(self.test, loop.test), partial(self.trip_of_while, loop))
        else:
            self._step_through(loop, self.evaluate(loop.iter))
        has_returned = scope.variables[RETURNED]
        if loop.orelse:
            scope.variables |= {SKIPS: has_returned, "<left>": scope.variables[BROKE], BROKE: has_returned}
            self._unless("<left>", partial(self._otherwise, loop), live)
            del scope.variables["<left>"]
        else:
            scope.variables |= {SKIPS: has_returned, BROKE: has_returned}

    def _otherwise(self, loop: Loop) -> None:
        self.execute(loop.orelse)
        self.scope.variables["<left>"] = True

    def _repeat(
        self, loop: Loop, test: Callable[[], Truth], trip: Callable[[], Truth], *counter: str
    ) -> None:
        def first_test() -> Truth:
            go = test()
            self.visit(loop, "loop")
            return go

        self.flow.expect(key := (loop, self.scope.path), [*counter, *assigned_in(loop.body)])
        self.flow.loop(key, first_test, trip, self.scope.live[loop])

    def trip(self, loop: Loop) -> None:
        """Carry out a loop's body once."""
        self.scope.variables |= NO_JUMP
        self.execute(loop.body)
        self.scope.variables[SKIPS] = False

    def trip_of_while(self, loop: ast.While, may_go_on: Truth = True) -> Truth:
        """Carry out a trip, and return whether another follows. The test is made only if one may."""
        self.trip(loop)
        return self.test_if(
            self.trace.conjunction(may_go_on, self.trace.negation(self.flag(BROKE))), loop.test
        )

    def _step_through(self, loop: ast.For, source: Any) -> None:
        self.visit(loop, "loop")
        source = self.sequences.opened(source)
        items = self.sequences.indexed(source)
        counter, held = (
            f"<counter {loop.lineno}:{loop.col_offset}>",
            f"<items {loop.lineno}:{loop.col_offset}>",
        )
        self.scope.variables[held] = items
        if self._is_unrolled(loop, items):
            for position in range(self.sequences.few(items)):
                self._unless(
                    BROKE, partial(self._trip_with, loop, items.item, position), self.scope.live[loop]
                )
        else:
            is_counted = type(source) is Range and type(source.step) is int
            steps = source if is_counted else Range(0, items.length)
            if abs(steps.step) > 1:
                steps.stop + steps.step  # the counter must not wrap
            start, stop = (stored(self.trace, end, INT64) for end in (steps.start, steps.stop))
            first, last = (bounds_of(self.trace.bounds, end) for end in (start, stop))
            bounds = (first[0], last[1] - 1) if steps.step > 0 else (last[0] + 1, first[1])
            trip = partial(
                self.trip_of_for,
                loop,
                Counter(counter, stop, steps.step, bounds),
                None if is_counted else items,
            )
            self.scope.variables[counter] = steps.start
            self._repeat(loop, partial(self.is_before, start, stop, steps.step), trip, counter)
            del self.scope.variables[counter]
        del self.scope.variables[held]

    def _is_unrolled(self, loop: ast.For, items: Indexed) -> bool:
        if items.is_unrolled or self.scope.unrolls_all or loop in self.trace.hints.unrolled:
            return True
        is_short = type(items.length) is int and items.length <= LONGEST_FIXED_AXIS
        return is_short and not any(isinstance(node, ast.For | ast.While) for node in own_nodes(loop.body))

    def _trip_with(self, loop: ast.For, item: Callable[[Any], Any], position: Any) -> None:
        self.visit(loop, "loop")
        self.assign(loop.target, item(position))
        self.trip(loop)

    def is_before(self, position: Node, stop: Node, step: int) -> Node:
        """Return whether a counter has yet to reach `stop`."""
        return self.trace.apply("less", *(position, stop)[:: 1 if step > 0 else -1])

    def trip_of_for(self, loop: ast.For, counter: Counter, items: Indexed | None) -> Truth:
        """Carry out the trip that a counter has come to, and return whether another follows."""
        trace, (name, stop, step, bounds) = self.trace, counter
        position = stored(trace, self.scope.variables[name], INT64)
        if position in trace.nodes and isinstance(position.op, table.Input):
            trace.bounds[position], trace.integers[position] = bounds, loop
        self._trip_with(loop, items.item if items else lambda at: at, python_number(trace, position))
        self.visit(loop, "loop")
        successor = trace.apply("add", position, trace.scalar(step, INT64))
        self.scope.variables[name] = python_number(trace, successor)
        return trace.conjunction(self.is_before(successor, stop, step), trace.negation(self.flag(BROKE)))


def _holds_objects(container: Any) -> bool:
    return type(container) is Outer and type(container.value) in (list, dict)
