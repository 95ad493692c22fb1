"""Turns the paths through a function's statements into the ops `if` and `loop`."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from geruntime.graph.bodies import Body
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.staging.forms import Form, Forms, Same, types_of
from geruntime.tracing.staging.memories import Memories, Snapshot
from geruntime.tracing.staging.numbers import Kinds, Number, kinds_of
from geruntime.tracing.staging.values import DEAD, UNBOUND, Conflict, arrays_in

# Types only widen, so a few rounds settle any loop.
MAX_ROUNDS = 12

Truth = Node | bool


@dataclass(frozen=True, slots=True)
class Path:
    """A body, and the state at its end."""

    body: Body
    variables: dict[str, Same]
    written: dict[Memory, Node]


@dataclass(frozen=True, slots=True)
class Cycle:
    """The body of a loop, with forms that each trip keeps. It carries those, and then the written memories."""

    forms: dict[str, Form]
    written: list[Memory]
    body: Body
    go_on: Node
    parameters: list[Node]
    successors: list[Node]


class UnsettledError(Exception):
    """The first trip of a loop changes a variable into another kind of value, as `total = total + row` does 0."""


class Flow:
    """Branches and loops over the variables of the current function. A name in <> is the interpreter's own."""

    def __init__(self, memories: Memories) -> None:
        self.forms = Forms(memories)
        # Names that are live throughout the loop's own function, since the code after the loop reads them.
        self.kept: set[str] = set()
        self._memories, self._trace = memories, memories.trace
        # What each loop carried when it was last traced, which saves rounds the next time.
        self._guesses: dict[Hashable, tuple[dict[str, Number], list[Memory]]] = {}

    def branch(
        self,
        condition: Truth,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        live: Container[str] | None,
    ) -> None:
        """Interpret both of two actions, and go on with the variables that are `live`, or with all."""
        if not isinstance(condition, Node):
            (then if condition else otherwise)()
            return
        trace, scope, origin = self._trace, self._memories.scopes[-1], self._trace.origin
        entry, before = scope.variables, self._memories.snapshot()
        paths = []
        for action in (then, otherwise):
            scope.variables = dict(entry)
            with trace.body() as body:
                action()
            paths.append(Path(body, self._live_variables(live), self._memories.restore(before)))
        names = dict.fromkeys(name for path in paths for name in path.variables)
        forms = {
            name: self.forms.joined(*(path.variables.get(name, Same(UNBOUND)) for path in paths))
            for name in names
        }
        written = list(dict.fromkeys(memory for path in paths for memory in path.written))
        trace.origin = replace(origin, op_type="if")
        if not any(path.body.nodes for path in paths) and not written and _are_numbers(forms.values()):
            yes, no = (self._nodes(forms, path.variables) for path in paths)
            results = [a if a is b else trace.where(condition, a, b) for a, b in zip(yes, no, strict=True)]
        else:
            yes, no = (self._results(path, forms, written, before) for path in paths)
            results = trace.branch(condition, (paths[0].body, yes), (paths[1].body, no))
        self.go_on_with(forms, written, results)

    def loop(
        self, key: Hashable, test: Callable[[], Truth], trip: Callable[[], Truth], live: Container[str]
    ) -> None:
        """Interpret a loop. A `trip` tells whether another follows, as `test` does for the first."""
        trace, go = self._trace, test()
        if go is False:
            return
        origin = trace.origin
        try:
            cycle = self.settle(key, trip, live, is_final=False)
        except UnsettledError:
            trace.leave_to_python(trace.negation(go))
            go = trip()
            cycle = self.settle(key, trip, live)
        trace.origin = origin
        self.close(cycle, go)

    def expect(self, key: Hashable, names: Iterable[str], also: Mapping[str, Kinds] = {}) -> None:
        """Note that a loop assigns these variables, so that the numbers among them are no constants to it."""
        variables, (numbers, _) = self._memories.scopes[-1].variables, self._guesses.setdefault(key, ({}, []))
        for name in names:
            if name not in numbers and (kinds := kinds_of(variables.get(name, DEAD))):
                numbers[name] = Number(kinds.union(also.get(name, ())))

    def settle(
        self, key: Hashable, trip: Callable[[], Truth], live: Container[str], *, is_final: bool = True
    ) -> Cycle:
        """Interpret a trip over and over, until it leaves each variable in the form that it found it in."""
        trace, memories, scope = self._trace, self._memories, self._memories.scopes[-1]
        entry, before = scope.variables, memories.snapshot()
        forms: dict[str, Form] = dict(self._live_variables(live))
        numbers, written = self._guesses.get(key, ({}, []))
        for name in [name for name in forms if name in numbers]:
            if type(guess := self.forms.joined(forms[name], numbers[name])) is Number:
                forms[name] = guess
        written = [memory for memory in written if memory in before.nodes]
        for _ in range(MAX_ROUNDS):
            with trace.body() as body:
                types = [kind for form in forms.values() for kind in types_of(form)]
                types += [(memory.node.dtype, memory.node.shape) for memory in written]
                self.go_on_with(forms, written, parameters := [trace.parameter(*kind) for kind in types])
                given = {memory: memory.node for memory in written}
                go_on = trace.condition(trip())
            path = Path(body, self._live_variables(live), memories.restore(before))
            scope.variables = entry
            wider = {
                name: self.forms.joined(forms.get(name, Same(UNBOUND)), x)
                for name, x in path.variables.items()
            }
            # An array that has moved into a node of its own is written there, and no longer in its memory.
            changed = [memory for memory, node in path.written.items() if node is not given.get(memory)]
            if wider == forms and set(changed) == set(written):
                break
            if not is_final and any(_is_unsettled(forms.get(name), form) for name, form in wider.items()):
                raise UnsettledError
            forms, written = wider, changed
        else:
            trace.refuse(
                "the types of its variables keep changing; start each with the type that it ends with"
            )
        self._guesses[key] = {name: form for name, form in forms.items() if type(form) is Number}, written
        return Cycle(forms, written, body, go_on, parameters, self._results(path, forms, written, before))

    def close(self, cycle: Cycle, go: Truth) -> list[Node]:
        """Add the loop, go on with its results, and return them."""
        trace = self._trace
        for memory in cycle.written:
            if memory.protection:  # since a later line of the trip before
                trace.refuse(memory.protection)
        trace.origin = replace(trace.origin, op_type="loop")
        initial = [
            *self._nodes(cycle.forms, self._live_variables(None)),
            *(memory.node for memory in cycle.written),
        ]
        carried = dict(zip(cycle.parameters, zip(initial, cycle.successors, strict=True), strict=True))
        results = trace.loop(trace.condition(go), cycle.body, cycle.go_on, carried)
        self.go_on_with(cycle.forms, cycle.written, results)
        return results

    def go_on_with(self, forms: Mapping[str, Form], written: list[Memory], nodes: list[Node]) -> None:
        """Give the variables and the memories the values that these nodes hold."""
        remaining = iter(nodes)
        variables = {name: self.forms.value(form, remaining) for name, form in forms.items()}
        self._memories.scopes[-1].variables = variables
        self._memories.assign(dict(zip(written, remaining, strict=True)))

    def _live_variables(self, live: Container[str] | None) -> dict[str, Same]:
        scopes = self._memories.scopes
        kept = self.kept if len(scopes) == 1 else ()
        variables = {
            name: value if live is None or name in live or name in kept or name[0] == "<" else DEAD
            for name, value in scopes[-1].variables.items()
        }
        holders = Counter(array.memory for value in variables.values() for array in arrays_in(value))
        return {name: Same(value, holders) for name, value in variables.items()}

    def _nodes(self, forms: Mapping[str, Form], variables: Mapping[str, Same]) -> list[Node]:
        values = (variables[name].value if name in variables else UNBOUND for name in forms)
        return [node for nodes in map(self.forms.nodes, forms.values(), values) for node in nodes]

    def _results(
        self, path: Path, forms: Mapping[str, Form], written: list[Memory], before: Snapshot
    ) -> list[Node]:
        with self._trace.body(path.body):
            self._memories.assign(path.written)
            nodes = [*self._nodes(forms, path.variables), *(memory.node for memory in written)]
        self._memories.restore(before)
        return nodes


def _are_numbers(forms: Iterable[Form]) -> bool:
    return not any(shape for form in forms for _, shape in types_of(form))


def _is_unsettled(before: Form | None, after: Form) -> bool:
    has_value = type(before) is not Same or not (before.value is UNBOUND or type(before.value) is Conflict)
    return type(after) is Conflict and before is not None and type(before) is not Conflict and has_value
