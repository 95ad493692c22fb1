"""The hooks that rewritten code calls. They sort its operations into plain Python, NumPy and unknown code."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, partialmethod, reduce
from itertools import chain, repeat
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from geruntime.core.tensor import Tensor
from geruntime.frontends.cells.deferred import BINARY_OPERATORS, METADATA, OPERATORS, Deferred, resolved
from geruntime.frontends.cells.holders import ATOMS, CONTAINERS, is_users_file, is_users_object
from geruntime.frontends.cells.instrument import Pattern, bound, instrumented_function
from geruntime.frontends.cells.operations import (
    ARRAY_TYPES,
    Method,
    Operation,
    Thunk,
    call_of,
    done,
    has_traced_form,
    is_self_contained,
    only_holds,
)
from geruntime.frontends.cells.scheduler import NEEDS_VALUES, NO_TRACED_FORM, UNKNOWN_CODE, Scheduler

_WRITING = frozenset({"setitem", "delitem", *(f"i{name}" for name in BINARY_OPERATORS)})
_BY_KEY = frozenset({"getitem", "setitem", "delitem"})
_JOINING = frozenset({"add", "iadd", "mul", "imul"})
_TRACED_ATTRIBUTES = frozenset({"T", "mT", "real"})
# Built-ins that do nothing with their iterable arguments but step through them.
_STEPPING = (enumerate, iter, list, next, tuple, zip)
_PLAIN_ITERABLES = frozenset(
    {*ATOMS, *CONTAINERS, enumerate, zip, type({}.keys()), type({}.values()), type({}.items()), reversed,
     *(type(make(empty)) for make in (iter, reversed) for empty in ([], (), {}, range(0)))}
)  # fmt: skip


class Interpreter:
    """The hooks of one run of a cell. `instrument` says which syntax calls which."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.result: Any = None
        self._scheduler = scheduler
        self._note_read = scheduler.journal.note_read
        self._twins: dict[CodeType, CodeType | None] = {}

    def read(self, name: str, value: Any) -> Any:
        """`name`"""
        if type(value) in ATOMS:
            return value
        self._note_read(name, value)
        return resolved(value)

    def assigned(self, *names: str) -> None:
        """After `name = ...`"""
        segment, namespace = self._scheduler.segment, self._scheduler.journal.namespace
        self._scheduler.assigned.update(names)
        for name in names:
            if (tracer := segment.tracer_of(namespace.get(name))) is not None:
                segment.recording.note_name(name, tracer.node)

    def finished_with(self, value: Any) -> None:
        """The cell's last expression."""
        self.result = value

    @contextmanager
    def catching(self) -> Iterator[None]:
        """The body of a `try`."""
        self._scheduler.catching += 1
        try:
            yield
        finally:
            self._scheduler.catching -= 1

    # Operators

    def operate(self, name: str, first: Any, *others: Any) -> Thunk:
        """`a + b`, `-a`, `a[b]` and the like."""
        function, kind = OPERATORS[name], type(first)
        if kind in ATOMS and (not others or type(others[0]) in ATOMS):
            return partial(function, first, *others)
        if (kind in CONTAINERS or isinstance(first, tuple)) and kind is not Deferred:
            if name in _BY_KEY:
                return done(resolved(function(first, self.look("index", others[0]), *others[1:])))
            if name in _JOINING and type(others[0]) in (int, list, tuple):
                return partial(function, first, *others)
        operation = Operation(name, function, (first, *others), writes=name in _WRITING)
        kinds = {kind, *map(type, others)}
        # With a NumPy scalar, a sequence is repeated or joined, and not converted.
        is_on_sequence = name in _JOINING and kinds & {list, tuple} and Deferred in kinds
        if name == "delitem" or kind in (str, bytes) or is_on_sequence:
            return self._scheduler.run_now(operation, NO_TRACED_FORM)
        return self._scheduler.submit(operation)

    def look(self, call: str, value: Any) -> Any:
        """`if value`, and wherever else Python itself reads an array."""
        if type(value) not in ARRAY_TYPES:
            return value
        return self._scheduler.run_now(Operation(call, _same, (value,)), NEEDS_VALUES)()

    def shown(self, value: Any) -> Any:
        """`f"{value}"`, which reads what a container holds as well."""
        if type(value) in ATOMS:
            return value
        return self._scheduler.run_now(Operation("format", _same, (value,)), NEEDS_VALUES)()

    # Attributes and targets

    def owner(self, value: Any) -> Any:
        """`value.name`"""
        if type(value) in ATOMS or type(value) in CONTAINERS or type(value) is ModuleType:
            return value
        return _Attributes(partial(self._attribute, value))

    def place(self, value: Any) -> Any:
        """`value[key]` or `value.name` as the target of `=`, `+=` or `del`."""
        return _Place(self, value)

    def _attribute(self, value: Any, name: str) -> Any:
        value = resolved(value)
        if type(value) in ARRAY_TYPES:
            return self._array_attribute(value, name)
        found = getattr(type(value), name, None)
        if is_users_object(value):
            if type(found) is property:
                return self.call(found.fget, value)()
        elif self._scheduler.segment.written and not (
            callable(found) or isinstance(value, type | np.dtype | np.ufunc)
        ):
            self._scheduler.fall_back(name, UNKNOWN_CODE)
        return resolved(getattr(value, name))

    def _array_attribute(self, array: Any, name: str) -> Any:
        if name in METADATA or name == "__class__" or not hasattr(array.__class__, name):
            return getattr(array, name)
        if callable(getattr(array.__class__, name)):
            return partial(Method(name), array) if type(array) is Deferred else getattr(array, name)
        operation = Operation(name, operator.attrgetter(name), (array,), writes=name in ("flat", "data"))
        if name in _TRACED_ATTRIBUTES:
            return self._scheduler.submit(operation)()
        return self._scheduler.run_now(operation, "this attribute of an array cannot be traced")()

    def set_attribute(self, value: Any, name: str, *new: Any) -> None:
        """Assign an attribute, or without a new value, delete it."""
        function = setattr if new else delattr
        if (
            type(value) is not Deferred
            and is_users_object(value)
            and type(getattr(type(value), name, None)) is not property
        ):
            function(value, name, *new)
        else:
            operation = Operation(name, function, (value, name, *new), writes=True)
            self._scheduler.run_now(operation, UNKNOWN_CODE)()

    # Iteration

    def iterate(self, values: Any, pattern: Pattern = ()) -> Any:
        """`for pattern in values` and `*values`."""
        values = resolved(values)
        if type(values) in ARRAY_TYPES:
            if values.ndim:
                rows = values
                values = (self.operate("getitem", rows, index)() for index in range(len(rows)))
        elif not self._is_plain_iterable(values):
            values = self._stepped(self._foreign_iterator(values))
        return (self.unpack(item, pattern) for item in values) if pattern else values

    def unpack(self, value: Any, pattern: Pattern) -> Any:
        """`a, (b, c) = value`"""
        items = self.iterate(value)
        if not any(pattern) or type(items) in ATOMS:
            return items
        parts = chain(pattern, repeat(()))
        return (self.unpack(item, part) if part else item for item, part in zip(items, parts, strict=False))

    def _is_plain_iterable(self, values: Any) -> bool:
        if isinstance(values, GeneratorType):
            code = values.gi_code
            return code.co_filename == __file__ or any(item is self for item in code.co_consts)
        return type(values) in _PLAIN_ITERABLES or isinstance(values, tuple)

    def _foreign_iterator(self, values: Any) -> Any:
        return self._scheduler.run_now(Operation("iteration", iter, (values,)), UNKNOWN_CODE)()

    def _stepped(self, iterator: Iterator[Any]) -> Iterator[Any]:
        for item in iterator:
            yield item
            self._scheduler.make_way("iteration")

    # Calls

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Thunk:
        """`function(...)`"""
        if type(function) is partial:
            return self.call(function.func, *function.args, *arguments, **(function.keywords | keywords))
        if thunk := self._call_users(function, arguments, keywords) or self._call_builtin(
            function, arguments, keywords
        ):
            return thunk
        operation = call_of(function, arguments, keywords)
        # A Tensor's methods are its own, whatever they are called.
        is_tensors = isinstance(operation.function, Method) and type(operation.arguments[0]) is Tensor
        if has_traced_form(operation.function) and not (is_tensors and keywords):
            return self._scheduler.submit(operation)
        reaches_further = not is_self_contained(operation.function)
        return self._scheduler.run_now(operation, NO_TRACED_FORM, reaches_further=reaches_further)

    def _call_users(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Thunk | None:
        """Return the call of the user's own function, method, class or object, rewritten."""
        if type(function) is MethodType:
            return self._call_users(function.__func__, (function.__self__, *arguments), keywords)
        if type(function) is FunctionType:
            twin = self._twin(function)
            return twin and partial(twin, *arguments, **keywords)
        if type(function) is not type:
            is_callable = type(function) is not Deferred and callable(function) and is_users_object(function)
            return self._call_users(function.__call__, arguments, keywords) if is_callable else None
        initialize = function.__init__
        if (
            function.__new__ is not object.__new__
            or type(initialize) is not FunctionType
            or not self._twin(initialize)
        ):
            return None
        instance = object.__new__(function)
        self.call(initialize, instance, *arguments, **keywords)()
        return done(instance)

    def _twin(self, function: FunctionType) -> FunctionType | None:
        code = function.__code__
        if code not in self._twins:
            rewritten = instrumented_function(code) if is_users_file(code.co_filename) else None
            self._twins[code] = rewritten and bound(rewritten, self)
        if (twin := self._twins[code]) is None:
            return None
        copy = FunctionType(
            twin, function.__globals__, function.__name__, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _call_builtin(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Thunk | None:
        """Return the call of a built-in that needs no array's elements."""
        if only_holds(function):
            return partial(function, *arguments, **keywords)
        if not arguments:
            return None
        first, *rest = arguments
        if function is type and type(first) is Deferred and not rest:
            return done(first.__class__)
        if function is zip:
            return partial(zip, *map(self.iterate, arguments), **keywords)
        if function is next and not self._is_plain_iterable(first):
            return None
        if any(function is known for known in _STEPPING) and not (function is iter and rest):
            return partial(function, self.iterate(first), *rest, **keywords)
        if function is reversed and type(first) in (list, tuple, range):
            return partial(reversed, *arguments, **keywords)
        if function is sum and not keywords and len(rest) < 2:
            return self._sum(list(self.iterate(first)), *rest)
        return None

    def _sum(self, terms: Iterable[Any], start: Any = 0) -> Thunk:
        if ATOMS.issuperset(map(type, [start, *terms])):
            return partial(sum, terms, start)
        return done(reduce(lambda total, term: self.operate("add", total, term)(), terms, start))


def _same(value: Any) -> Any:
    return value


class _Attributes:
    """Hands the name in `value.name` to a function. Python has mangled it by then, if it is private."""

    __slots__ = ("_get",)

    def __init__(self, get: Callable[[str], Any]) -> None:
        self._get = get

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "_get")(name)


class _Place:
    """The object to the left of `[key]` or `.name` in a target."""

    __slots__ = ("_parts",)

    def __init__(self, hooks: Interpreter, value: Any) -> None:
        object.__setattr__(self, "_parts", (hooks, resolved(value)))

    def __getattribute__(self, name: str) -> Any:
        hooks, value = object.__getattribute__(self, "_parts")
        return _Updated(hooks, getattr(hooks.owner(value), name))

    def __getitem__(self, key: Any) -> Any:
        hooks, value = object.__getattribute__(self, "_parts")
        return _Updated(hooks, hooks.operate("getitem", value, key)())

    def __setitem__(self, key: Any, new: Any) -> None:
        hooks, value = object.__getattribute__(self, "_parts")
        hooks.operate("setitem", value, key, new)()

    def __delitem__(self, key: Any) -> None:
        hooks, value = object.__getattribute__(self, "_parts")
        hooks.operate("delitem", value, key)()

    def __setattr__(self, name: str, new: Any) -> None:
        hooks, value = object.__getattribute__(self, "_parts")
        hooks.set_attribute(value, name, new)

    def __delattr__(self, name: str) -> None:
        hooks, value = object.__getattribute__(self, "_parts")
        hooks.set_attribute(value, name)


class _Updated:
    """The old value in `place += operand`."""

    def __init__(self, hooks: Interpreter, value: Any) -> None:
        self._hooks, self._value = hooks, value

    def _update(self, name: str, operand: Any) -> Any:
        return self._hooks.operate(name, self._value, operand)()


for _name in BINARY_OPERATORS:
    setattr(_Updated, f"__i{_name}__", partialmethod(_Updated._update, f"i{_name}"))
