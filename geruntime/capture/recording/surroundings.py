"""Gives recorded code a stand-in for each value that it reaches, and guards what it has learnt of that value."""

import math
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from geruntime.capture.holders import is_plain_tuple
from geruntime.capture.recording import kinds
from geruntime.capture.recording.declining import Verdict, own_way
from geruntime.capture.recording.guards import Guards
from geruntime.capture.recording.stand_ins import Held, Listener, StandIn, held_by, leaves, map_leaves
from geruntime.capture.recording.steps import Attribute, Equals, Global, HasLength, HasType, Is, IsSlot, Item
from geruntime.graph import dims
from geruntime.graph.dims import Expr, Sizes

# Checking more than this many on each call would cost more than a graph is likely to save.
MAX_ITEMS = 4096


class Surroundings:
    """All that one recording has reached. One object has one stand-in, so `is` answers as it would."""

    def __init__(self, listener: Listener, verdict: Verdict, *, has_float_inputs: bool) -> None:
        self.guards = Guards()
        # Whether the code may have asked if two objects are one.
        self.identity_matters = False
        # For the label of each dynamic axis, its size now and the slot that a replay has it in.
        self.axes: dict[str, tuple[int, int]] = {}
        self._listener, self._verdict, self._has_float_inputs = listener, verdict, has_float_inputs
        # By id: the value, which keeps the id its own, what recorded code has for it, and its slot.
        self._known: dict[int, tuple[Any, Any, int | None]] = {}
        self._constants: dict[int, int] = {}
        self._found: dict[Hashable, Any] = {}
        self._stand_ins: dict[Held, StandIn] = {}

    # Values that come from outside

    def reach(self, value: Any, slot: int, *, is_constant: bool = False) -> Any:
        """Return what recorded code gets for the value in a slot. A float that `is_constant` is no input."""
        kind, expect = type(value), partial(self.guards.expect, value)
        if kind in kinds.LITERALS:
            expect(Equals, slot, value)
            return value
        if kind is complex or kind is range:
            self.guards.expect_result(repr(value), repr, slot, label=self.guards.labels[slot])
            return value
        is_constant |= not self._has_float_inputs
        # `is np.nan` is common enough.
        if kinds.is_singular(value) or (kind is float and (is_constant or not math.isfinite(value))):
            expect(Is, slot, value)
            if kind is float or kind is FunctionType:  # as what varies may be too
                self._constants[id(value)] = slot
            return self.wrap(value, self.guards.labels[slot])
        if (known := self._known.get(id(value))) and known[2] is not None:
            expect(IsSlot, slot, known[2])
            return known[1]
        if kind is not np.ndarray:
            expect(HasType, slot, kind)
        seen = self._first_seen(value, slot)
        self._known[id(value)] = value, seen, slot
        return seen

    def _first_seen(self, value: Any, slot: int) -> Any:
        kind = type(value)
        if kind is tuple:
            return tuple(self._items(value, slot))
        if kind is slice or kind is MethodType:
            names = ("start", "stop", "step") if kind is slice else ("__func__", "__self__")
            return kind(*(self._attribute(value, slot, name) for name in names))
        varies = self._has_float_inputs and (kinds.is_number(value) or kinds.is_value(value))
        stand_in = self.stand_in(value, slot=slot, varies=varies)
        self._listener.note_reached(held_by(stand_in))
        return stand_in

    def global_named(self, namespace: dict[str, Any], name: str, value: Any) -> Any:
        """Return a function's global or a built-in."""
        return self._once(
            (id(namespace), name), lambda: self.reach(value, self.guards.fill(name, Global, namespace, name))
        )

    def attribute(self, owner: Held, name: str, *, label: str = "", is_constant: bool = False) -> Any:
        """Return an attribute, whose reading must run no Python code."""
        slot = self.slot_of(owner)
        return self._once((slot, name), lambda: self._attribute(owner.value, slot, name, label, is_constant))

    def _attribute(self, owner: Any, slot: int, name: str, label: str = "", is_constant: bool = False) -> Any:
        label = label or f"{self.guards.labels[slot]}.{name}"
        if not hasattr(owner, name):
            self.guards.expect_result(False, partial(_has, name), slot, label=f"whether there is {label}")
        value = getattr(owner, name)
        return self.reach(value, self.guards.fill(label, Attribute, slot, name), is_constant=is_constant)

    def item(self, container: Held, key: Any) -> Any:
        """Return an item that a list or a dict has."""
        slot = self.slot_of(container)
        return self._once((slot, "[]", id(type(key)), key), lambda: self._item(container.value, slot, key))

    def _item(self, container: Any, slot: int, key: Any, label: str = "") -> Any:
        label = label or f"{self.guards.labels[slot]}[{key!r}]"
        return self.reach(container[key], self.guards.fill(label, Item, slot, key))

    def _items(self, sequence: Any, slot: int) -> list[Any]:
        if len(sequence) > MAX_ITEMS:
            label = self.guards.labels[slot]
            raise self._verdict.decline(
                label, "it has too many items to check on each call; make it an array"
            )
        self.guards.expect(sequence, HasLength, slot, len(sequence))
        return [self._item(sequence, slot, index) for index in range(len(sequence))]

    def contents(self, container: Held) -> Any:
        """Return a shallow copy of a container, with stand-ins in it."""
        value, kind = container.value, type(container.value)
        if container.is_local:
            return tuple(value)
        slot = self.slot_of(container)
        if issubclass(kind, list | tuple):
            items = self._once((slot, "..."), lambda: self._items(value, slot))
            return list(items) if kind is list else tuple(items)
        keys = self._once((slot, "..."), lambda: self._keys(value, slot))
        if issubclass(kind, dict):
            pairs = {key: self.item(container, self.pinned(key)) for key in keys}
            return pairs if kind is defaultdict else kind(pairs)
        return deque(keys, self.attribute(container, "maxlen")) if kind is deque else kind(keys)

    def _keys(self, container: Any, slot: int) -> list[Any]:
        label = f"list({self.guards.labels[slot]})"
        return self._items(tuple(container), self.guards.call(tuple, slot, label=label))

    def _once(self, key: Hashable, find: Callable[[], Any]) -> Any:
        if key not in self._found:
            self._found[key] = find()
        return self._found[key]

    def guard_identities(self) -> None:
        """Check that what were different objects still are, if that matters."""
        reached = {key: slot for key, (_, _, slot) in self._known.items() if slot is not None}
        slots = (reached | self._constants).values()
        if self.identity_matters and len(slots) > 1:
            self.guards.expect_result(
                len(slots), _count_objects, *slots, label="the number of different objects"
            )

    # Values that the call makes

    def stand_in(self, value: Any, **facts: Any) -> StandIn:
        """Return a new stand-in."""
        held = Held(self._listener, value, **facts)
        self._stand_ins[held] = StandIn(held)
        return self._stand_ins[held]

    def stand_in_of(self, held: Held) -> StandIn:
        """Return the one stand-in for something."""
        return self._stand_ins[held]

    def wrap(self, value: Any, label: str = "") -> Any:
        """Return what recorded code gets for a value that is the same on every call."""
        kind = type(value)
        if kind in kinds.LITERALS or kind in (float, complex, range, StandIn) or kinds.is_transparent(value):
            return value
        if kind is tuple or kind is list:
            return kind(map(self.wrap, value))
        if is_plain_tuple(kind):
            return self.local(tuple.__new__(kind, map(self.wrap, value)))
        if kind is slice:
            return slice(*self.wrap((value.start, value.stop, value.step)))
        if id(value) not in self._known:
            self._known[id(value)] = value, self.stand_in(value, is_local=kind is np.ndarray), None
        stand_in = self._known[id(value)][1]
        if label and held_by(stand_in).slot is None:
            held_by(stand_in).slot = self.guards.constant(value, label)
        return stand_in

    def local(self, instance: Any) -> StandIn:
        """Return the stand-in for an object that the call has made, whose attributes hold stand-ins."""
        stand_in = self.stand_in(instance, is_local=True)
        self._known[id(instance)] = instance, stand_in, None
        return stand_in

    def size(self, dim: dims.Dim) -> Any:
        """Return what recorded code gets for a dimension."""
        return self.stand_in(self.sizes()(dim), varies=True, dim=dim) if isinstance(dim, Expr) else dim

    def sizes(self) -> Sizes:
        """Return the sizes of the dynamic axes in this call."""
        return Sizes({label: size for label, (size, _) in self.axes.items()})

    def sizes_slot(self) -> int:
        """Return the slot that has them in a replay."""
        slots = [slot for _, slot in self.axes.values()]
        return self.guards.call(partial(_sizes, tuple(self.axes)), *slots, label="the dynamic sizes")

    # Using values

    def slot_of(self, held: Held) -> int:
        """Return where a replay has a value that comes from outside, follows from that, or never changes."""
        if held.slot is not None:
            return held.slot
        if held.dim is None:
            held.slot = self.guards.constant(held.value, getattr(held.value, "__name__", ""))
        elif label := dims.label_of(held.dim):
            held.slot = self.axes[label][1]
        else:
            dim = self.guards.constant(held.dim)
            held.slot = self.guards.call(operator.call, self.sizes_slot(), dim, label=str(held.dim))
        return held.slot

    def opened(self, tree: Any, call: str) -> Any:
        """Return arguments for NumPy, with containers from outside made real. Decline what would run other code."""
        kind = type(tree)
        if kind is list or kind is tuple:
            return kind([self.opened(item, call) for item in tree])
        if kind is dict:
            return {self.pinned(key): self.opened(item, call) for key, item in tree.items()}
        if kind is slice:
            return slice(*self.opened((tree.start, tree.stop, tree.step), call))
        value = held_by(tree).value if kind is StandIn else tree
        if kind is StandIn and (type(value) in (list, dict) or is_plain_tuple(type(value))):
            return self.opened(self.contents(held_by(tree)), call)
        if not self._listener.is_operand(value):
            raise self._verdict.decline(call, own_way(value))
        return tree

    def pin(self, held: Held) -> Any:
        """Return the value of a number, which every call on this route must then have."""
        if held.varies:
            slot, value = self.slot_of(held), held.value
            if type(value) is int or (type(value) is float and not math.isnan(value)):
                self.guards.expect(value, Equals, slot, value)
            else:
                self.guards.expect_result(repr(value), repr, slot, label=self.guards.labels[slot])
            held.varies, held.dim = False, None
        return held.value

    def pinned(self, key: Any) -> Any:
        """Return the value of a key, or of a number that Python itself needs."""
        for held in leaves(key):
            if type(held.value) is np.ndarray or not (
                kinds.is_data(held.value) or kinds.is_singular(held.value)
            ):
                raise self._verdict.decline("key", f"a {type(held.value).__name__} is not a constant")
        return map_leaves(self.pin, key)

    def derived(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], result: Any, name: str
    ) -> Any:
        """Return the `result` of a function of numbers that vary. A replay computes it again, among its guards."""
        slots = [self._slot_of_tree(argument) for argument in arguments]
        label = f"{name}({', '.join(self.guards.labels[slot] for slot in slots)})"
        slot = self.guards.call(function, *slots, label=label if len(label) < 60 else f"{name}(...)")
        if kinds.is_number(result):
            self.guards.expect(result, HasType, slot, type(result))
            return self.stand_in(result, slot=slot, varies=True)
        return self.reach(result, slot)

    def _slot_of_tree(self, tree: Any) -> int:
        if type(tree) is StandIn:
            return self.slot_of(held_by(tree))
        if type(tree) in (list, tuple) and any(held.varies for held in leaves(tree)):
            slots = [self._slot_of_tree(item) for item in tree]
            return self.guards.call(partial(pack, type(tree)), *slots, label="...")
        return self.guards.constant(map_leaves(self.pin, tree))

    def close(self) -> None:
        """Let go of everything at once: stand-ins and their listener form cycles, which only a collection frees."""
        for held in self._stand_ins:
            held.value = None
        for table in (self._known, self._found, self._stand_ins):
            table.clear()


def pack(kind: Callable[[Any], Any], *items: Any) -> Any:
    """Return a container of these items."""
    return kind(items)


def _has(name: str, owner: Any) -> bool:
    return hasattr(owner, name)


def _count_objects(*values: Any) -> int:
    return len(set(map(id, values)))


def _sizes(labels: tuple[str, ...], *values: int) -> Sizes:
    return Sizes(dict(zip(labels, values, strict=True)))
