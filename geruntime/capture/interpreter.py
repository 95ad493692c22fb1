"""The hooks that rewritten code calls. They sort its operations into plain Python, NumPy and unknown code."""

import operator
from collections import defaultdict, namedtuple
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import chain, product, repeat
from types import FunctionType, GeneratorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from geruntime.capture.array_free import is_array_free
from geruntime.capture.calls import Calls
from geruntime.capture.deferred import METADATA, OPERATORS, Deferred, resolved
from geruntime.capture.holders import (
    ATOMS,
    CONTAINERS,
    class_attribute,
    is_plain_tuple,
    is_users_object,
    walk,
)
from geruntime.capture.instrument import Pattern
from geruntime.capture.loops.hooks import Loops
from geruntime.capture.loops.interpreted import InterpretedLoops
from geruntime.capture.operations import ARRAY_TYPES, WRITING_OPERATORS, Method, Operation, Thunk, done
from geruntime.capture.proxies import Managed, Owner, Place
from geruntime.capture.scheduler import NEEDS_VALUES, NO_TRACED_FORM, UNKNOWN_CODE, Scheduler
from geruntime.core.tensor import Tensor
from geruntime.tracing.staging.sources import Combined, combined
from geruntime.tracing.trace import is_own_file

_BY_KEY = frozenset({"getitem", "setitem", "delitem"})
_JOINING = frozenset({"add", "iadd", "mul", "imul"})
_TRACED_ATTRIBUTES = frozenset({"T", "mT", "real", "imag"})
# The special methods through which Python itself reads an object.
_LOOKS = ("__bool__", "__len__", "__contains__", "__index__")
_FIELD = type(namedtuple("Sample", "field").field)  # type: ignore[attr-defined]
_PLAIN_DESCRIPTORS = (FunctionType, classmethod, staticmethod, MemberDescriptorType, _FIELD)
_SAMPLES: tuple[Any, ...] = ([], (), {}, {}.values(), {}.items(), range(0))
# Stepping through these runs nobody's code: what a zip or an enumerate draws from was seen to when it was made.
_PLAIN_ITERABLES = frozenset(
    {*ATOMS, *CONTAINERS, enumerate, zip, type({}.keys()), *map(type, _SAMPLES)}
    | {type(make(sample)) for make in (iter, reversed) for sample in _SAMPLES}
)


class Interpreter:
    """The hooks of one run of a cell. `instrument` says which syntax calls which."""

    def __init__(self, scheduler: Scheduler, loops: Loops) -> None:
        self.result: Any = None
        self.operations = 0
        self._scheduler = scheduler
        self._variables = scheduler.variables
        self.calls = Calls(self, scheduler, loops)
        self.call = self.calls.call
        self.trips = InterpretedLoops(scheduler, loops, self.iterate).trips

    @property
    def is_resting(self) -> bool:
        """Whether a loop's trips run as the user wrote them."""
        return self._scheduler.is_resting

    # Names and statements

    def read(self, name: str, value: Any) -> Any:
        """`name`"""
        if type(value) not in ATOMS and type(value) is not Deferred:
            self._variables.note_read(name, value)
            return value
        return self._scheduler.current(value)

    def is_array_free(self, *names: str) -> bool:
        """Before a statement of the cell that uses these names. If so, it runs as it was written."""
        return is_array_free(names, self._variables.namespace)

    def assigned(self, *names: str) -> None:
        """After `name = ...` in the cell itself."""
        self._variables.assigned.update(names)
        work = self._scheduler.work
        for name in names if work.inputs else ():
            if (tracer := work.tracer_of(self._variables.namespace.get(name))) is not None:
                work.trace.note_name(name, tracer.node)

    def finished_with(self, value: Any) -> None:
        """The cell's last expression."""
        self.result = value

    def managed(self, manager: Any) -> Any:
        """`with manager`"""
        if type(manager) is np.errstate or not hasattr(type(manager), "__exit__"):
            return manager
        return Managed(manager, partial(self._scheduler.flush_for, "with"))

    def before_reading(self, call: str) -> None:
        """Before code that may read an array but is not expected to write one: a class's body, or a getter."""
        if self._scheduler.work.written:
            self._scheduler.flush_for(call)

    # Operators

    def operate(self, name: str, first: Any, *others: Any) -> Thunk:
        """`a + b`, `-a`, `a[b]` and the like."""
        self.operations += 1
        function, kind = OPERATORS[name], type(first)
        if kind in ATOMS and (not others or type(others[0]) in ATOMS):
            return partial(function, first, *others)
        if kind in CONTAINERS or (issubclass(kind, tuple) and is_plain_tuple(kind)):
            if name in WRITING_OPERATORS:
                self._scheduler.note_holder(first)
            if name in _BY_KEY:
                if kind is defaultdict and _calls_factory(first, others[0]):
                    self.before_reading("defaultdict")
                return done(
                    self._scheduler.current(function(first, self.look("index", others[0]), *others[1:]))
                )
            if name in _JOINING and type(others[0]) in (int, list, tuple):
                return partial(function, first, *others)
        operation = Operation(name, function, (first, *others), writes=name in WRITING_OPERATORS)
        # An array takes over an operator from either side, but not an index, or a string's formatting.
        deciding = (first,) if name in _BY_KEY or kind is str else (first, *others)
        if name == "delitem" or ARRAY_TYPES.isdisjoint(map(type, deciding)):
            return self._scheduler.run_now(operation, NO_TRACED_FORM)
        return self._scheduler.submit(operation)

    def look(self, call: str, value: Any) -> Any:
        """`if value`, and wherever else Python itself reads an array."""
        kind = type(value)
        if kind in ARRAY_TYPES:
            return self._scheduler.run_now(Operation(call, _same, (value,)), NEEDS_VALUES)()
        if kind not in _PLAIN_ITERABLES and any(class_attribute(kind, name) for name in _LOOKS):
            self.before_reading(call)
        return value

    def compared(self, value: Any) -> Any:
        """`a in value` and `a < value < b`, which look into a container."""
        if (
            self._scheduler.alive
            and type(value) in CONTAINERS
            and any(type(x) is Deferred for x in walk(value))
        ):
            return self._scheduler.run_now(Operation("comparison", _same, (value,)), NEEDS_VALUES)()
        return self.look("comparison", value)

    def identity(self, value: Any) -> Any:
        """`value is other`"""
        return resolved(value)

    def shown(self, value: Any) -> Any:
        """`f"{value}"`, which reads what a container holds as well."""
        if type(value) in ATOMS:
            return value
        return self._scheduler.run_now(Operation("format", _same, (value,)), NEEDS_VALUES)()

    # Attributes and targets

    def owner(self, value: Any) -> Any:
        """`value.name`"""
        kind = type(value)
        return value if kind in ATOMS or kind in CONTAINERS or kind is ModuleType else Owner(self, value)

    def place(self, value: Any) -> Place:
        """`value[key]` or `value.name` as the target of `=`, `+=` or `del`."""
        return Place(self, resolved(value))

    def get_attribute(self, value: Any, name: str) -> Any:
        value = resolved(value)
        if type(value) in ARRAY_TYPES:
            return self._array_attribute(value, name)
        found = class_attribute(type(value), name)
        if is_users_object(value):
            if type(found) is property and found.fget:
                return self.call(found.fget, value)()
            runs_code = _intercepts(type(value), found, "__get__", "__getattr__", "__getattribute__")
        else:
            runs_code = not callable(found) and not isinstance(
                value, type | super | ModuleType | np.dtype | np.ufunc
            )
        if runs_code:
            self.before_reading(name)
        return self._scheduler.current(getattr(value, name))

    def _array_attribute(self, array: Any, name: str) -> Any:
        # A Tensor borrows the methods that it lacks: a cell that was given one has returned Tensors.
        kind = np.ndarray if array.__class__ is Tensor and not hasattr(Tensor, name) else array.__class__
        if name in METADATA or name == "__class__" or not hasattr(kind, name):
            return getattr(array, name)
        if callable(getattr(kind, name)):
            return getattr(array, name) if type(array) is np.ndarray else partial(Method(name), array)
        operation = Operation(name, operator.attrgetter(name), (array,), writes=name in ("flat", "data"))
        if name in _TRACED_ATTRIBUTES:
            return self._scheduler.submit(operation)()
        return self._scheduler.run_now(operation, "this attribute of an array cannot be traced")()

    def set_attribute(self, value: Any, name: str, *new: Any) -> None:
        """Assign an attribute, or without a new value, delete it."""
        function: Any = setattr if new else delattr
        kind = type(value)
        if is_users_object(value) and not _intercepts(
            kind, class_attribute(kind, name), "__set__", "__setattr__", "__delattr__"
        ):
            self._scheduler.note_holder(value)
            function(value, name, *new)
        else:
            operation = Operation(name, function, (value, name, *new), writes=True)
            self._scheduler.run_now(operation, UNKNOWN_CODE, reaches_further=True)()

    # Iteration

    def iterate(self, values: Any, pattern: Pattern = ()) -> Any:
        """`for pattern in values` and `*values`"""
        values = resolved(values)
        if type(values) in ARRAY_TYPES:
            values = self._rows(values) if values.ndim else self.look("iteration", values)
        elif type(values) is Combined:
            values = self._opened(values)
        elif not self.is_plain_iterable(values):
            values = self._steps(
                self._scheduler.run_now(Operation("iteration", iter, (values,)), UNKNOWN_CODE)()
            )
        return (self.unpack(item, pattern) for item in values) if pattern else values

    def combined(self, function: Any, /, *arguments: Any, **keywords: Any) -> Thunk:
        """`enumerate(...)`, `zip(...)` or `reversed(...)` in the head of a `for`"""
        if (sequence := combined(function, *arguments, **keywords)) is not NotImplemented:
            return done(sequence)
        return self.call(
            function, *(self._opened(x) if type(x) is Combined else x for x in arguments), **keywords
        )

    def _opened(self, sequence: Combined) -> Any:
        if sequence.function is product:
            return (items for items in sequence)
        if sequence.function is reversed:
            (part,) = sequence.parts
            return self._rows(part, reversed) if type(part) in ARRAY_TYPES else reversed(part)
        parts = map(self.iterate, sequence.parts)
        return (
            zip(*parts, strict=False) if sequence.function is zip else enumerate(next(parts), sequence.start)
        )

    def delegate(self, values: Any) -> Any:
        """`yield from values`, which passes `send` and a return value on if `values` is a generator."""
        return values if isinstance(values, Generator) else self.iterate(values)

    def unpack(self, value: Any, pattern: Pattern) -> Any:
        """`a, (b, c) = value`"""
        items = value if type(value) is tuple else self.iterate(value)
        if not any(pattern) or type(items) in ATOMS:
            return items
        parts = chain(pattern, repeat(()))
        return (self.unpack(item, part) if part else item for item, part in zip(items, parts, strict=False))

    def is_plain_iterable(self, values: Any) -> bool:
        """Tell whether stepping through `values` runs only code that reports to us."""
        kind: type = type(values)
        return kind in _PLAIN_ITERABLES or is_plain_tuple(kind) or self._is_our_generator(values)

    def for_others(self, call: str, value: Any) -> Any:
        """Return an argument for code that is not rewritten, to which our generators must yield real arrays."""
        return self._computed(call, value) if self._is_our_generator(value) else value

    def _is_our_generator(self, value: Any) -> bool:
        if type(value) is not GeneratorType:
            return False
        return is_own_file(value.gi_code.co_filename) or any(item is self for item in value.gi_code.co_consts)

    def _rows(self, array: Any, order: Callable[[range], Iterator[int]] = iter) -> Iterator[Any]:
        for index in order(range(len(array))):
            yield self.operate("getitem", array := resolved(array), index)()

    def _steps(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """Step through somebody else's iterator."""
        self._scheduler.flush_for("iteration")
        for item in iterator:
            yield item
            self._scheduler.flush_for("iteration")

    def _computed(self, call: str, generator: Iterator[Any]) -> Iterator[Any]:
        for item in generator:
            yield self._scheduler.run_now(
                Operation(call, _same, (item,)), NEEDS_VALUES, reaches_further=True
            )()


def _intercepts(kind: type, found: Any, protocol: str, *special_methods: str) -> bool:
    """Tell whether using an attribute runs code: that of the descriptor `found`, or one of the class's methods."""
    is_descriptor = type(found) not in _PLAIN_DESCRIPTORS and hasattr(type(found), protocol)
    return is_descriptor or any(type(class_attribute(kind, name)) is FunctionType for name in special_methods)


def _calls_factory(table: defaultdict[Any, Any], key: Any) -> bool:
    return type(table.default_factory) is FunctionType and key not in table


def _same(value: Any) -> Any:
    return value
