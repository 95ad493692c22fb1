"""What a variable may hold while a loop is interpreted, besides tracers and constants."""

import ast
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from geruntime.graph.bodies import Body
from geruntime.graph.ir import Node
from geruntime.tracing.tracer import Tracer


class Absent(Enum):
    """The value of a variable that has none."""

    UNBOUND = "unbound"


UNBOUND = Absent.UNBOUND


@dataclass(frozen=True, slots=True)
class Conflict:
    """The value of a variable that no one node can hold. It does no harm unless it is read."""

    reason: str


# What nothing was expected to read any more.
DEAD = Conflict("a function reads it while the loop changes it; pass it as an argument")


@dataclass(frozen=True, eq=False, slots=True)
class Mixed:
    """A number whose type only a run knows, as that of `s` after `s = 0` and some trips of `s += x[i]`.

    Each of its `kinds` is a type, or a constant that it may be instead: None, a string or UNBOUND.
    """

    tag: Node
    # In a dtype that holds all the kinds.
    node: Node
    kinds: frozenset[Hashable]


@dataclass(frozen=True, eq=False, slots=True)
class Maybe:
    """A value other than a number, in a variable that may be unbound."""

    is_bound: Node
    value: Any


class Items(list[Any]):
    """A list that the loop makes. It can change only in the body that made it, where its length is known."""

    body: Body | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Outer:
    """An object from around the loop, which is looked into only as far as the loop does."""

    slot: int
    label: str
    value: Any


@dataclass(frozen=True, eq=False, slots=True)
class Table:
    """A list of numbers, or of lists of them, that is only read."""

    array: Tracer
    # Whether they are Python's own.
    is_weak: bool
    # Whether it is a string, and they are its code points.
    is_text: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Letter:
    """One character of a string."""

    code: Tracer


@dataclass(frozen=True, eq=False, slots=True)
class Range:
    """A `range` whose ends may be traced."""

    start: Any
    stop: Any
    step: Any = 1


@dataclass(frozen=True, eq=False, slots=True)
class Indexed:
    """Something to step through once, as a length and the item at each position."""

    length: Any
    item: Callable[[Any], Any]
    # What the items are taken from.
    sources: tuple[Any, ...] = ()
    # Whether its items are unlike, so that a position has to be a constant.
    is_unrolled: bool = False


@dataclass(eq=False, slots=True)
class Scope:
    """The variables of the loop itself, of a function that it calls, or of a comprehension."""

    # What a name means that is not among the variables.
    outer: Callable[[str], Any]
    name: str
    file: str
    variables: dict[str, Any] = field(default_factory=dict)
    # The names that are live where the paths through each statement meet.
    live: dict[ast.AST, frozenset[str]] = field(default_factory=dict)
    # The calls that have led here.
    path: tuple[ast.AST, ...] = ()
    is_comprehension: bool = False
    unrolls_all: bool = False

    def look_up(self, name: str) -> Any:
        """Return what a name means here."""
        return self.variables[name] if name in self.variables else self.outer(name)


@dataclass(frozen=True, eq=False, slots=True)
class Function:
    """A function whose body can be inlined."""

    node: ast.FunctionDef | ast.Lambda
    outer: Callable[[str], Any]
    name: str
    file: str
    # Gives the default of a parameter.
    default: Callable[[str], Any]


@dataclass(frozen=True, eq=False, slots=True)
class Method:
    """A method with the object that it is called on: a function, or the name of a built-in one."""

    owner: Any
    function: Any


def is_array(value: Any) -> bool:
    """Tell whether `value` is a traced array, as opposed to a scalar."""
    return type(value) is Tracer


def arrays_in(value: Any) -> Iterator[Tracer]:
    """Yield the traced arrays that a value holds."""
    kind = type(value)
    if kind is Tracer:
        yield value
    elif kind is tuple or kind is Items or kind is list:
        for item in value:
            yield from arrays_in(item)
    elif kind is Table:
        yield value.array
    elif kind is Maybe or kind is Indexed or kind is Method:
        yield from arrays_in(
            value.value if kind is Maybe else value.sources if kind is Indexed else value.owner
        )
