"""How a variable is held in nodes where two paths meet: after a branch, and at the head of a loop.

A graph has values, and Python has objects. An array can move into a node of its own only if no other name reaches it,
or else if neither name is written through.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from geruntime.core.dtypes import BOOL, INT64, DType
from geruntime.graph import composites, dims
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Node
from geruntime.graph.op import Type
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.memory_order import is_dense
from geruntime.tracing.staging.memories import NEW, Lineage, Memories
from geruntime.tracing.staging.numbers import Number, kinds_of
from geruntime.tracing.staging.values import UNBOUND, Conflict, Items, Maybe, Outer, is_array
from geruntime.tracing.tracer import Tracer

SHARED = "two variables may hold this array, so the loop cannot write into it; assign a .copy()"
_TWO_LAYOUTS = "this array changes its order in memory, so the loop cannot write into it; assign a .copy()"
_UNLIKE = Conflict("it is not the same kind of value on every path; give it one type and shape")


@dataclass(frozen=True, slots=True)
class Same:
    """The form of a value that is the same on every path, and so needs no node."""

    value: Any = field(compare=False)
    # How many of the live variables on its path hold each memory.
    holders: Counter[Memory] = field(default_factory=Counter, compare=False)

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and _is_same(self.value, other.value)


@dataclass(frozen=True, slots=True)
class Array:
    """The form of an array: its elements, and which of the arrays from around the loop it is, if it may be one."""

    dtype: DType
    shape: Shape
    strides: Shape | None = None
    protection: str = ""
    origins: frozenset[int] = frozenset()
    # Whether it is either one of its origins or an array that nothing else reaches.
    is_exact: bool = True


@dataclass(frozen=True, slots=True)
class Several:
    """The form of a tuple or a list."""

    kind: type
    items: tuple["Form", ...]


@dataclass(frozen=True, slots=True)
class Optional:
    """The form of a variable that may be unbound, and else holds something other than a number."""

    inner: "Form"


Form: TypeAlias = Same | Number | Array | Several | Optional | Conflict


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_is_same, a, b))
    return a is b or (type(a) in (bool, int, float, str) and repr(a) == repr(b))


def types_of(form: Form) -> list[Type]:
    """Return the dtype and the shape of each node that holds a value of this form."""
    match form:
        case Number():
            return form.types
        case Array():
            return [(form.dtype, form.shape), *[(INT64, ())] * bool(form.origins)]
        case Several():
            return [kind for item in form.items for kind in types_of(item)]
        case Optional():
            return [(BOOL, ()), *types_of(form.inner)]
    return []


def identities_in(form: Form, offset: int = 0) -> Iterator[int]:
    """Yield the places, among a form's nodes, of those that say which array from around the loop it holds."""
    if type(form) is Array and form.origins:
        yield offset + 1
    elif type(form) is Optional:
        yield from identities_in(form.inner, offset + 1)
    for item in form.items if type(form) is Several else ():
        yield from identities_in(item, offset)
        offset += len(types_of(item))


def parts_of(form: Form) -> Iterator[Form]:
    """Yield a form and all those within it."""
    yield form
    for inner in form.items if type(form) is Several else [form.inner] if type(form) is Optional else ():
        yield from parts_of(inner)


class Forms:
    """Finds the forms of values, takes values apart into nodes, and puts them together again."""

    def __init__(self, memories: Memories) -> None:
        self._memories, self._trace = memories, memories.trace

    def joined(self, a: Form, b: Form) -> Form:
        """Return a form for the values of both."""
        if a == b:
            return a
        match self.widened(a), self.widened(b):
            case Number(first), Number(second):
                return Number(first | second)
            case _ if any(map(_may_be_unbound, (a, b))):
                bound, *others = filter(None, map(_when_bound, (a, b)))
                inner = self._lasting(self.joined(bound, *others) if others else bound)
                return inner if type(inner) is Conflict else Optional(inner)
            case (Conflict() as conflict, _) | (_, Conflict() as conflict):
                return conflict
            case Array() as first, Array() as second:
                return self._joined_arrays(first, second)
            case Several(kind, first), Several(other, second) if (kind, len(first)) == (other, len(second)):
                items = tuple(map(self.joined, first, second))
                return next((item for item in items if type(item) is Conflict), Several(kind, items))
        return _UNLIKE

    def _lasting(self, form: Form) -> Form:
        """Return a form that means something outside the body in which its value was made."""
        if type(form) is Several:
            return Several(form.kind, tuple(map(self._lasting, form.items)))
        if type(form) is not Same or type(form.value) is Outer or self._memories.outlasts(form.value):
            return form
        wide = self.widened(form)
        if type(wide) is Array and not all(map(self._trace.is_visible, wide.shape)):
            return Conflict(
                "its shape depends on values; use it only within the loop or the branch that makes it"
            )
        return self._lasting(wide) if type(wide) is Several else wide

    def widened(self, form: Form) -> Form:
        """Return a form that also fits other values of the same type."""
        if type(form) is not Same:
            return form
        value = form.value
        if kinds := kinds_of(value):
            return Number(kinds)
        if type(value) is tuple or type(value) is Items:
            return Several(type(value), tuple(Same(item, form.holders) for item in value))
        if is_array(value):
            return self._form_of_array(value, form.holders)
        return value if type(value) is Conflict else _UNLIKE

    def _form_of_array(self, array: Tracer, holders: Counter[Memory]) -> Array:
        memory, node = array.memory, array.last_node
        lineage = self._memories.lineage(memory)
        is_alone = holders[memory] <= 1 and self._memories.may_move(memory)
        if array.is_view and lineage.origins:
            is_alone = is_exact = False
        else:
            is_exact = lineage.is_exact and (is_alone or memory in self._memories.externals)
        is_shared = not is_alone or array.chain.is_read_only
        strides = None if is_dense(node.shape, array.steps) else array.steps
        protection = memory.protection or SHARED * is_shared
        return Array(node.dtype, node.shape, strides, protection, lineage.origins, is_exact)

    def _joined_arrays(self, a: Array, b: Array) -> Form:
        if a.dtype is not b.dtype:
            return Conflict(f"it changes from {a.dtype} to {b.dtype}; start it as an array of {b.dtype}")
        gaps = [x - y for x, y in zip(a.shape, b.shape, strict=False)]
        shape = tuple(x if self._trace.is_visible(x) else y for x, y in zip(a.shape, b.shape, strict=False))
        is_alike = len(a.shape) == len(b.shape) and not any(isinstance(gap, int) and gap for gap in gaps)
        if not is_alike or not all(map(self._trace.is_visible, shape)):
            shapes = " to ".join(dims.format_shape(x.shape) for x in (a, b))
            return Conflict(f"its shape changes from {shapes}; fill an array of the final shape instead")
        protection = a.protection or b.protection or _TWO_LAYOUTS * (bool(a.strides) != bool(b.strides))
        strides = a.strides or b.strides
        return Array(a.dtype, shape, strides, protection, a.origins | b.origins, a.is_exact and b.is_exact)

    def nodes(self, form: Form, value: Any) -> list[Node]:
        """Return the nodes that hold `value` in this form."""
        trace = self._trace
        match form:
            case Number():
                return form.nodes(trace, value)
            case Array():
                self._memories.protect(value.memory, form.protection)
                identity = self._memories.lineage(value.memory).identity
                tag = identity if isinstance(identity, Node) else trace.scalar(identity, INT64)
                return [trace.with_shape(value.node, form.shape), *[tag] * bool(form.origins)]
            case Several():
                if type(value) is Items:
                    value.body = None
                return [
                    x for inner, item in zip(form.items, value, strict=True) for x in self.nodes(inner, item)
                ]
            case Optional() if value is UNBOUND:
                fills = dict.fromkeys(identities_in(form), NEW)
                types = enumerate(types_of(form))
                return [
                    composites.full(trace, shape, fills.get(at, 0), dtype) for at, (dtype, shape) in types
                ]
            case Optional() if type(value) is Maybe:
                return [value.is_bound, *self.nodes(form.inner, value.value)]
            case Optional():
                return [trace.condition(True), *self.nodes(form.inner, value)]
        return []

    def value(self, form: Form, nodes: Iterator[Node]) -> Any:
        """Return the value that the next of these nodes hold."""
        match form:
            case Same():
                return form.value
            case Number():
                return form.value(self._trace, nodes)
            case Array():
                array = Tracer(self._trace, Memory(next(nodes), form.protection, form.strides))
                identity = next(nodes) if form.origins else NEW
                self._memories.note_joined(array, Lineage(form.origins, identity, form.is_exact))
                return array
            case Several():
                return form.kind([self.value(item, nodes) for item in form.items])
            case Optional():
                return Maybe(next(nodes), self.value(form.inner, nodes))
        return form

    def snapshot(self, value: Any) -> Form:
        """Return the form of a copy of `value`."""
        form = self.widened(Same(value))
        if type(form) is Several:
            return Several(form.kind, tuple(map(self.snapshot, value)))
        return replace(form, origins=frozenset(), protection=SHARED) if type(form) is Array else form


def _may_be_unbound(form: Form) -> bool:
    return type(form) is Optional or (
        type(form) is Same and (type(form.value) is Maybe or form.value is UNBOUND)
    )


def _when_bound(form: Form) -> Form | None:
    if type(form) is Same and type(form.value) is Maybe:
        return Same(form.value.value, form.holders)
    if type(form) is Same and form.value is UNBOUND:
        return None
    return form.inner if type(form) is Optional else form
