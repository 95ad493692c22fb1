"""What an operator or an index means to recorded code: on arrays and numbers, on containers, and on objects."""

import dis
import operator
from typing import Any

from geruntime.capture.deferred import BINARY_OPERATORS, OPERATORS
from geruntime.capture.holders import class_attribute
from geruntime.capture.operations import WRITING_OPERATORS, Operation
from geruntime.capture.recording import kinds
from geruntime.capture.recording.arrays import Arrays
from geruntime.capture.recording.attributes import CHANGES_STATE, Attributes, is_same
from geruntime.capture.recording.declining import Verdict, own_way
from geruntime.capture.recording.stand_ins import Held, StandIn, held_by, peek
from geruntime.capture.recording.surroundings import Surroundings
from geruntime.tracing.trace import users_frame

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_MIRRORED |= {name: f"r{name}" for name in BINARY_OPERATORS}


class Operators:
    """The operators of one recording."""

    def __init__(
        self, around: Surroundings, arrays: Arrays, attributes: Attributes, verdict: Verdict
    ) -> None:
        self._around, self._arrays, self._attributes, self._verdict = around, arrays, attributes, verdict

    def apply(self, name: str, first: Any, *others: Any) -> Any:
        """`a + b`, `-a`, `a[b]` and the like, of which some operand is a stand-in."""
        deciding = [peek(first)] if name.endswith("item") else [peek(x) for x in (first, *others)]
        has_array = any(map(self._arrays.is_array, deciding))
        if self._attributes.special(first, name) or not (has_array or all(map(self._is_plain, deciding))):
            return self._on_objects(name, first, *others)
        if not has_array and any(map(kinds.is_container, deciding)):
            return self._on_containers(name, first, *others)
        operation = Operation(name, OPERATORS[name], (first, *others), writes=name in WRITING_OPERATORS)
        return self._arrays.compute(operation, is_operator=True)

    def _is_plain(self, value: Any) -> bool:
        return kinds.is_data(value) or kinds.is_container(value) or self._arrays.is_array(value)

    def _on_objects(self, name: str, first: Any, *others: Any) -> Any:
        """Try the operands' own methods, in Python's order."""
        plain = name[1:] if name[1:] in BINARY_OPERATORS else name
        attempts = [(first, own, others) for own in dict.fromkeys([name, plain])]
        if plain in _MIRRORED:
            left, right = type(peek(first)), type(peek(others[0]))
            goes_first = left is not right and issubclass(right, left)
            attempts.insert(len(attempts) - goes_first, (others[0], _MIRRORED[plain], (first,)))
        for subject, own, rest in attempts:
            method = self._attributes.special(subject, own)
            if method and (result := method(*rest)) is not NotImplemented:
                return result
        if name == "ne" and any(self._attributes.special(x, "eq") for x in (first, *others)):
            return not self.apply("eq", first, *others)
        values = [peek(x) for x in (first, *others)]
        objects = [value for value in values if not self._is_plain(value)]
        if (
            name in ("eq", "ne")
            and not any(map(self._arrays.is_array, values))
            and all(map(_equals_itself_only, objects))
        ):
            self._around.identity_matters = True
            return (values[0] is values[1]) == (name == "eq")
        raise self._verdict.decline(name, own_way(objects[0]))

    def _on_containers(self, name: str, first: Any, *others: Any) -> Any:
        if type(first) is not StandIn:
            name = f"i{name}" if name in BINARY_OPERATORS and _is_in_place() else name
        elif name in ("getitem", "setitem") and type(others[0]) is not slice and not held_by(first).is_local:
            return self._by_key(name, held_by(first), self._around.pinned(others[0]), *others[1:])
        elif name in WRITING_OPERATORS and type(peek(first)) in kinds.CONTAINERS:
            raise self._verdict.decline(name, CHANGES_STATE)
        return OPERATORS[name](*map(self._as_python_has_it, (first, *others)))

    def _by_key(self, name: str, container: Held, key: Any, *new: Any) -> Any:
        """Read an item. An assignment passes only if it changes nothing, as at the end of `state["w"] -= g`."""
        if isinstance(container.value, dict) and key not in container.value:
            self.contains(container, key)
            if new or hasattr(container.value, "__missing__"):
                raise self._verdict.decline(name, CHANGES_STATE)
            raise KeyError(key)
        if not isinstance(container.value, dict) and not -len(container.value) <= key < len(container.value):
            len(self._around.stand_in_of(container))  # for its guard
        old = self._around.item(container, key)
        if new and not is_same(old, *new):
            raise self._verdict.decline(name, CHANGES_STATE)
        return None if new else old

    def _as_python_has_it(self, operand: Any) -> Any:
        if type(operand) is not StandIn:
            return operand
        held = held_by(operand)
        return self._around.contents(held) if kinds.is_container(held.value) else self._around.pinned(operand)

    def contains(self, container: Held, key: Any) -> bool:
        """Tell whether a dict or a set from outside has a key."""
        found, guards, slot = key in container.value, self._around.guards, self._around.slot_of(container)
        label = f"whether {guards.labels[slot]} has {key!r}"
        guards.expect_result(found, operator.contains, slot, guards.constant(key), label=label)
        return found


def _equals_itself_only(value: Any) -> bool:
    return class_attribute(type(value), "__eq__") is object.__eq__ or kinds.is_singular(value)


def _is_in_place() -> bool:
    """Tell `a += b` from `a + b`. For both, Python asks a stand-in on the right of a list for `__radd__`."""
    frame = users_frame()
    current = (x for x in dis.get_instructions(frame.f_code) if x.offset == frame.f_lasti) if frame else ()
    return any(found.opname == "BINARY_OP" and found.argrepr.endswith("=") for found in current)
