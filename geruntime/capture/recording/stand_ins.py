"""What recorded code holds in place of an array, an object or a number that may vary."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from geruntime.capture.deferred import BINARY_OPERATORS, OPERATORS
from geruntime.graph.dims import Expr

# The special methods that are not operators, by their names.
PROTOCOLS = (
    "abs", "bool", "complex", "contains", "divmod", "enter", "exit", "float", "format", "hash", "index", "int", "iter",
    "len", "next", "repr", "reversed", "round", "str",
)  # fmt: skip


class Listener(Protocol):
    """Who is told of all that is done to a stand-in."""

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...
    def get_attribute(self, owner: Held, name: str) -> Any: ...
    def set_attribute(self, owner: Held, name: str, *new: Any) -> None: ...
    def operate(self, name: str, *operands: Any) -> Any: ...
    def follow_protocol(self, name: str, subject: Held, *others: Any) -> Any: ...
    def note_reached(self, held: Held) -> None: ...
    def is_operand(self, value: Any) -> bool: ...


@dataclass(eq=False, slots=True)
class Held:
    """What a stand-in stands for."""

    listener: Listener
    value: Any
    # Where a replay finds the value, unless the call has made it.
    slot: int | None = None
    # Whether the call has made it, so that changing it has no effect outside.
    is_local: bool = False
    # Whether a later call may bring another value of this type, as far as the guards go.
    varies: bool = False
    # Of an integer that is the size of a dynamic axis, or follows from one.
    dim: Expr | None = None
    # Of an array that plain code would have as a Tensor.
    is_tensor: bool = False


class StandIn:
    """Passes on every use of itself. Only Python's immutable values, and containers that the call makes, are real."""

    __slots__ = ("held",)

    def __init__(self, held: Held) -> None:
        object.__setattr__(self, "held", held)

    def __getattribute__(self, name: str) -> Any:
        return held_by(self).listener.get_attribute(held_by(self), name)

    def __setattr__(self, name: str, new: Any) -> None:
        held_by(self).listener.set_attribute(held_by(self), name, new)

    def __delattr__(self, name: str) -> None:
        held_by(self).listener.set_attribute(held_by(self), name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return held_by(self).listener.call(self, arguments, keywords)


def held_by(stand_in: StandIn) -> Held:
    """Return what a stand-in stands for."""
    held: Held = object.__getattribute__(stand_in, "held")
    return held


def peek(value: Any) -> Any:
    """Return the value behind a stand-in, and anything else as it is. This adds no guard."""
    return held_by(value).value if type(value) is StandIn else value


def map_leaves(function: Callable[[Held], Any], tree: Any) -> Any:
    """Return nested lists, tuples, dicts and slices with `function` applied to what each stand-in holds."""
    kind = type(tree)
    if kind is StandIn:
        return function(held_by(tree))
    if kind is list or kind is tuple:
        return kind([map_leaves(function, item) for item in tree])
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return slice(*map_leaves(function, (tree.start, tree.stop, tree.step))) if kind is slice else tree


def leaves(tree: Any) -> Iterator[Held]:
    """Yield what the stand-ins in such a nesting hold."""
    found: list[Held] = []
    map_leaves(found.append, tree)
    return iter(found)


def _define(name: str, method: Callable[..., Any]) -> None:
    setattr(StandIn, f"__{name}__", method)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: held_by(self).listener.operate(name, self, *others)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: held_by(self).listener.operate(name, other, self)


def _protocol(name: str) -> Callable[..., Any]:
    return lambda self, *others: held_by(self).listener.follow_protocol(name, held_by(self), *others)


for _name in OPERATORS:
    _define(_name, _operator(_name))
for _name in BINARY_OPERATORS:
    _define(f"r{_name}", _reflected(_name))
for _name in PROTOCOLS:
    _define(_name, _protocol(_name))
