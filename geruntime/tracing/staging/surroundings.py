"""All that a loop reads from around it. Each read leaves a step that repeats it, and a guard on what it gave."""

import builtins
import inspect
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, EllipsisType, FunctionType, MemberDescriptorType, ModuleType, NoneType
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, INT64, as_dtype
from geruntime.graph import dims
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.handlers import HANDLERS
from geruntime.tracing.memory_order import element_strides
from geruntime.tracing.staging.integers import of_dim
from geruntime.tracing.staging.memories import Memories
from geruntime.tracing.staging.numbers import NUMBERS, PYTHON_NUMBERS, number
from geruntime.tracing.staging.values import UNBOUND, Method, Outer, Scope, Table
from geruntime.tracing.staging.windows import base_of, window_of
from geruntime.tracing.trace import is_supported
from geruntime.tracing.tracer import Tracer

# The first slots: the variables of the loop's function, its globals, and what a `for` steps through.
LOCALS, GLOBALS, SEQUENCE = range(3)
# The items of a tuple or a list up to this long are read one by one, and may be unlike.
MAX_ITEMS = 32

Slots = Sequence[Any]
_EQUAL_IS_SAME = (bool, str, NoneType, EllipsisType, slice)
_CONSTANT = (ModuleType, BuiltinFunctionType, np.ufunc, type(np.sum), np.finfo, np.iinfo)
_LIBRARIES = ("builtins", "cmath", "itertools", "math", "numpy")
_FIELD = type(inspect.Attribute.name)


@dataclass(slots=True)
class Reads:
    """How to read again what a loop has read, and to tell that its graph still fits."""

    # Each fills the next slot. It raises if what it finds will not do.
    steps: list[Callable[[Slots], Any]] = field(default_factory=list)
    # The slot that each input is fed from.
    feeds: dict[Node, int] = field(default_factory=dict)
    # The slots of the arrays, and of the integers that are in sizes, with what each is in the graph.
    arrays: list[tuple[int, Tracer]] = field(default_factory=list)
    sizes: list[tuple[int, Dim]] = field(default_factory=list)

    def require(self, test: Callable[[Slots], bool]) -> None:
        """Add a guard on all the slots."""
        self.steps.append(lambda slots: _require(test(slots)))

    def repeat(self, *first_slots: Any) -> list[Any] | None:
        """Return all the slots, or None if the loop would now be traced otherwise."""
        slots = list(first_slots)
        try:
            for step in self.steps:
                slots.append(step(slots))
        except (LookupError, AttributeError, ArithmeticError, TypeError, ValueError):
            return None
        return slots


def _require(holds: bool, value: Any = None) -> Any:
    if not holds:
        raise LookupError
    return value


def is_librarys(value: Any) -> bool:
    """Tell whether `value` is a module, a function or a class of Python's own or of NumPy."""
    module = value.__name__ if type(value) is ModuleType else getattr(value, "__module__", None)
    return type(value) is np.ufunc or (isinstance(module, str) and module.partition(".")[0] in _LIBRARIES)


class Surroundings:
    """The reads of one trace."""

    def __init__(self, memories: Memories, first_slots: Slots) -> None:
        self.reads = Reads()
        self.slots = list(first_slots)
        self._memories, self._trace = memories, memories.trace
        self._seen: dict[Hashable, Any] = {}
        self._objects: dict[int, tuple[int, Any]] = {}

    def close(self) -> None:
        """Let go of the user's objects."""
        for held in (self.slots, self._seen, self._objects):
            held.clear()

    def step(self, read: Callable[..., Any], *slots: int) -> int:
        """Fill a new slot with a function of earlier ones, and return it."""
        first, last = slots[0], slots[-1]
        self.slots.append(read(*(self.slots[slot] for slot in slots)))
        self.reads.steps.append(
            (lambda x: read(x[first], x[last])) if slots[1:] else lambda x: read(x[first])
        )
        return len(self.slots) - 1

    def guard(self, describe: Callable[..., Any], *slots: int) -> Any:
        """Insist that a function of some slots gives what it gives now, and return that."""
        expected = describe(*(self.slots[slot] for slot in slots))
        self.step(lambda *values: _require(describe(*values) == expected), *slots)
        return expected

    def once(self, key: Hashable, read: Callable[[], Any]) -> Any:
        """Return `read()`, or what that gave the first time."""
        if key not in self._seen:
            with self._trace.at_top():
                self._seen[key] = read()
        return self._seen[key]

    def variable_slot(self, namespace: int, name: str) -> int:
        """Return the slot of a variable's value, which may be UNBOUND. Behind globals stand the built-ins."""
        fallback = {} if namespace == LOCALS else vars(builtins)
        return self.step(
            lambda found: found[name] if name in found else fallback.get(name, UNBOUND), namespace
        )

    def variable(self, namespace: int, name: str) -> Any:
        """Return the value of a variable that the loop does not assign."""
        return self.once((namespace, name), lambda: self.value(self.variable_slot(namespace, name), name))

    def part(self, owner: Outer, label: str, read: Callable[[Any], Any]) -> Any:
        """Return the value that `read` finds in an object."""
        return self.once((owner.slot, label), lambda: self.value(self.step(read, owner.slot), label))

    def value(self, slot: int, label: str, *, owner: Scope | None = None) -> Any:
        """Return what stands for the value in a slot. If it is in a variable that the loop assigns, that `owner`'s."""
        value, kind = self.slots[slot], type(self.slots[slot])
        is_text = kind is str and len(value) > MAX_ITEMS
        if (kind in _EQUAL_IS_SAME and not is_text) or value is UNBOUND or isinstance(value, np.dtype):
            self.step(lambda x: _require(type(x) is kind and x == value), slot)
            return value
        if kind in NUMBERS:
            return self._number(slot, label)
        is_known = kind is FunctionType and (value in HANDLERS or is_librarys(value))
        if kind in _CONSTANT or is_known or (isinstance(value, type) and is_librarys(value)):
            self.step(lambda x: _require(x is value), slot)
            return value
        if kind is tuple and len(value) <= MAX_ITEMS:
            self.guard(type, slot)
            return self.items(Outer(slot, label, value), owner=owner)
        is_shared = kind is np.ndarray and id(base_of(value)) in self._trace.hints.bases
        if is_shared and value is not base_of(value):
            return self._view(slot, label)
        owner = None if is_shared else owner
        if id(value) in self._objects and not owner:
            first, seen = self._objects[id(value)]
            self.guard(operator.is_, first, slot)
            return seen
        if kind is np.ndarray:
            seen = self._array(slot, label, owner)
        else:
            self.step(lambda x: _require(type(x) is kind), slot)
            seen = Outer(slot, label, value)
        if not owner:
            self._objects[id(value)] = slot, seen
        return seen

    def input(self, slot: int, label: str, dtype: Any, shape: Shape = ()) -> Node:
        """Add an input that is fed from a slot."""
        trace = self._trace
        node = trace.input(label if label not in trace.inputs else f"{label}#{slot}", dtype, shape)
        self.reads.feeds[node] = slot
        return node

    def _number(self, slot: int, label: str) -> Any:
        trace, value = self._trace, self.slots[slot]
        kind = type(value)
        if kind is int and not -(2**63) <= value < 2**63:
            trace.refuse(f"{label} does not fit in 64 bits")
        convert = NUMBERS[kind].numpy.type
        fed = self.step(lambda x: convert(_require(type(x) is kind, x)), slot)
        if NUMBERS[kind].kind in "iu":
            label = self._unique(label)
            trace.examples[label] = int(value)
            if label in trace.hints.dims:
                return self._size(slot, label)
        node = self.input(fed, label, NUMBERS[kind])
        if label in trace.examples:
            trace.integers[node] = label
        return number(trace, node, kind)

    def _unique(self, label: str) -> str:
        while (label,) in self._seen:
            label += "'"
        self._seen[label,] = None
        return label

    def _size(self, slot: int, label: str) -> Any:
        trace, value = self._trace, self.slots[slot]
        dim = trace.dim(label, int(value))
        self.reads.sizes.append((slot, dim))
        if dims.label_of(dim) == label:  # only an input's shape gives a symbol its value
            self.input(self.step(lambda x: np.empty((x, 0), bool), slot), label, BOOL, (dim, 0))
        if type(value) is int:
            return of_dim(trace, dim)
        size = trace.cast(trace.scalar(dim, INT64), NUMBERS[type(value)])
        return value if isinstance(dim, int) else number(trace, size, type(value))

    def _array(self, slot: int, label: str, owner: Scope | None) -> Tracer:
        trace, array, label = self._trace, self.slots[slot], self._unique(label)
        if not is_supported(array.dtype) or array.dtype.type not in NUMBERS:
            trace.refuse(f"{label} is an array of {array.dtype}, which a compiled loop cannot hold")
        shape = tuple(trace.dim(f"{label}.shape[{axis}]", size) for axis, size in enumerate(array.shape))
        dtype, rank, strides = array.dtype, array.ndim, element_strides(array, shape)

        def checked(x: Array) -> Any:
            _require(type(x) is np.ndarray and x.dtype == dtype and x.ndim == rank)
            is_alike = x.flags.c_contiguous if strides is None else element_strides(x, shape) == strides
            return _require(is_alike, x)

        slot = self.step(checked, slot)
        tracer = Tracer(trace, Memory(self.input(slot, label, as_dtype(dtype), shape), strides=strides))
        self._memories.note_external(tracer.memory, len(self.reads.arrays), owner)
        self.reads.arrays.append((slot, tracer))
        return tracer

    def _view(self, slot: int, label: str) -> Any:
        def window(x: Any) -> Any:
            return _require(type(x) is np.ndarray and x is not base_of(x)) or window_of(x) or _require(False)

        if window_of(self.slots[slot]) is None:
            self._trace.refuse(
                f"{label} shares memory with an array that the loop writes into; give it a .copy()"
            )
        found = self.step(window, slot)
        stretches, permutation = self.guard(operator.itemgetter(slice(2)), found)
        slots = [self.step(lambda x, at=at: x.positions[at], found) for at in range(stretches.count(None))]
        positions = (self.value(own, f"<position in {label}>") for own in slots)
        base = self.value(self.step(base_of, slot), f"{label}.base")
        now = {base.memory: base.memory.node}  # which may be a body's
        self._memories.assign({base.memory: self._memories.externals[base.memory]})
        base.forget_node()
        part = base[*(slice(x.before, -x.after or None) if x else next(positions) for x in stretches)]
        view = part[*(slice(None, None, x.step) for x in stretches if x)].transpose(permutation)
        self._memories.note_outer_view(view)
        self._memories.assign(now)
        return view

    def require_distinct_lists(self) -> None:
        """Insist that no two of the lists that the loop reaches become one."""
        slots = [slot for slot, _ in self._objects.values() if type(self.slots[slot]) is list]
        self.reads.require(lambda found: len({id(found[slot]) for slot in slots}) == len(slots))

    def items(self, sequence: Outer, *, owner: Scope | None = None) -> tuple[Any, ...]:
        """Return the items of a short tuple or list."""

        def read() -> Iterator[Any]:
            for at in range(self.guard(len, sequence.slot)):
                slot = self.step(operator.itemgetter(at), sequence.slot)
                yield self.value(slot, f"{sequence.label}[{at}]", owner=owner)

        return self.once((sequence.slot, "items"), lambda: tuple(read()))  # type: ignore[no-any-return]

    def table(self, sequence: Outer) -> Table | None:
        """Return a list, a tuple or bytes as an array, or None unless all its numbers have one type."""

        def read() -> Table | None:
            if (kind := _kind_of_numbers(sequence.value)) is None:
                return None
            array = self._array(self.step(partial(_as_array, kind), sequence.slot), sequence.label, None)
            array.memory.protection = (
                f"{sequence.label} is a list; make it an array, which a loop can write into"
            )
            return Table(array, kind in PYTHON_NUMBERS, is_text=type(sequence.value) is str)

        return self.once((sequence.slot, "table"), read)  # type: ignore[no-any-return]

    def is_read(self, sequence: Outer) -> bool:
        """Tell whether the loop looks into a list."""
        return any((sequence.slot, way) in self._seen for way in ("items", "table"))

    def attribute(self, owner: Outer | ModuleType, name: str) -> Any:
        """Return an attribute, a method, or the method that computes a property, without running any of them."""
        if isinstance(owner, ModuleType):
            module = owner
            owner = self.once(
                module, lambda: Outer(self.step(lambda _: module, LOCALS), module.__name__, module)
            )
        assert isinstance(owner, Outer)
        kind, label = type(owner.value), f"{owner.label}.{name}"
        found = inspect.getattr_static(kind, name, None)
        is_plain = type(inspect.getattr_static(kind, "__getattribute__")) is not FunctionType
        is_own = name in getattr(owner.value, "__dict__", ()) and not hasattr(found, "__set__")
        if is_plain and not is_own and type(found) in (FunctionType, property):
            function = self.part(owner, label, partial(_class_function, name, type(found)))
            return (
                Method(owner, function) if type(found) is FunctionType else partial(Method, owner, function)
            )
        if is_plain and is_own and not isinstance(owner.value, type):
            return self.part(owner, label, lambda x: vars(x)[name])
        is_stored = type(found) in (MemberDescriptorType, _FIELD) or not hasattr(found, "__get__")
        if not is_plain or not is_stored or inspect.getattr_static(owner.value, name, UNBOUND) is UNBOUND:
            self._trace.refuse(f"only Python can use {label}; move it out of the loop")
        return self.part(owner, label, operator.attrgetter(name))


def _class_function(name: str, kind: type, owner: Any) -> Any:
    found = getattr(type(owner), name)
    _require(type(found) is kind and name not in getattr(owner, "__dict__", ()))
    return found.fget if kind is property else found


def _kind_of_numbers(items: Any) -> type | None:
    """Return the type of all the numbers in nested lists of equal lengths, or None if there is no such type."""
    if type(items) in (bytes, bytearray, str):
        return int
    while True:
        kinds = set(map(type, items))
        if not kinds or not kinds <= {list, tuple} or len(set(map(len, items))) > 1:
            return kinds.pop() if len(kinds) == 1 and kinds <= NUMBERS.keys() else None
        items = [item for row in items for item in row]


def code_points(text: str) -> Array:
    """Return what `ord` gives for each character."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.int64)


def _as_array(kind: type, items: Any) -> Array:
    _require(_kind_of_numbers(items) is kind)
    if type(items) is str:
        return code_points(items)
    return np.array(memoryview(items) if type(items) in (bytes, bytearray) else items, NUMBERS[kind].numpy)


def mapping_item(key: Any, mapping: Mapping[Any, Any]) -> Any:
    """Return an item of a dict, which adds none to a defaultdict."""
    return dict.get(mapping, key) if key in mapping else _require(False)  # type: ignore[call-overload]
