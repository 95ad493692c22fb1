"""The hooks that rewritten code calls. They sort its operations into plain Python, NumPy and unknown code."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from itertools import chain, repeat
from types import BuiltinFunctionType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from geruntime.core.tensor import Tensor
from geruntime.frontends.cells.deferred import BINARY_OPERATORS, METADATA, OPERATORS, Deferred, resolved
from geruntime.frontends.cells.holders import ATOMS, CONTAINERS, is_users_file, is_users_object
from geruntime.frontends.cells.instrument import Pattern, bound, instrumented_function
from geruntime.frontends.cells.loops import SMALL_ARRAY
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
from geruntime.frontends.cells.proxies import Managed, Owner, Place
from geruntime.frontends.cells.scheduler import NEEDS_VALUES, NO_TRACED_FORM, UNKNOWN_CODE, Scheduler

_WRITING = frozenset({"setitem", "delitem", *(f"i{name}" for name in BINARY_OPERATORS)})
_BY_KEY = frozenset({"getitem", "setitem", "delitem"})
_JOINING = frozenset({"add", "iadd", "mul", "imul"})
_TRACED_ATTRIBUTES = frozenset({"T", "mT", "real"})
_SAMPLES: tuple[Any, ...] = ([], (), {}, {}.values(), {}.items(), range(0))
# Stepping through these runs nobody's code: what a zip or an enumerate draws from was seen to when it was made.
_PLAIN_ITERABLES = frozenset(
    {*ATOMS, *CONTAINERS, enumerate, zip, type({}.keys()), *map(type, _SAMPLES)}
    | {type(make(sample)) for make in (iter, reversed) for sample in _SAMPLES}
)


class Interpreter:
    """The hooks of one run of a cell. `instrument` says which syntax calls which."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.result: Any = None
        self._scheduler = scheduler
        self._journal = scheduler.journal
        self._twins: dict[CodeType, CodeType | None] = {}

    # Names and statements

    def read(self, name: str, value: Any) -> Any:
        """`name`"""
        if type(value) in ATOMS:
            return value
        self._journal.note_read(name, value)
        return resolved(value)

    def assigned(self, *names: str) -> None:
        """After `name = ...` in the cell itself."""
        self._scheduler.assigned.update(names)
        segment = self._scheduler.segment
        for name in names if segment.inputs else ():
            if (tracer := segment.tracer_of(self._journal.namespace.get(name))) is not None:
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

    def managed(self, manager: Any) -> Any:
        """`with manager`"""
        if type(manager) is np.errstate or not hasattr(type(manager), "__exit__"):
            return manager
        return Managed(manager, partial(self._scheduler.make_way, "with"))

    def before_reading(self, call: str) -> None:
        """Before code that may read an array but is not expected to write one: a class's body, or a getter."""
        if self._scheduler.segment.written:
            self._scheduler.make_way(call)

    # Operators

    def operate(self, name: str, first: Any, *others: Any) -> Thunk:
        """`a + b`, `-a`, `a[b]` and the like."""
        function, kind = OPERATORS[name], type(first)
        if kind in ATOMS and (not others or type(others[0]) in ATOMS):
            return partial(function, first, *others)
        if kind in CONTAINERS or issubclass(kind, tuple):
            if name in _BY_KEY:
                return done(resolved(function(first, self.look("index", others[0]), *others[1:])))
            if name in _JOINING and type(others[0]) in (int, list, tuple):
                return partial(function, first, *others)
        if self._scheduler.is_resting:
            is_element = name in _BY_KEY and kind is np.ndarray and type(others[0]) is int
            if (is_element or _is_small(first)) and all(map(_is_small, others)):
                if name in _WRITING and kind is np.ndarray:
                    self._journal.before_writing([first])
                return partial(function, first, *others)
        operation = Operation(name, function, (first, *others), writes=name in _WRITING)
        kinds = {kind, *map(type, others)}
        # With a NumPy scalar, a sequence is repeated or joined, and not converted.
        is_on_sequence = name in _JOINING and kinds & {list, tuple} and _is_scalar(first, *others)
        if (
            name == "delitem"
            or (kind not in ARRAY_TYPES and name in _BY_KEY)
            or kind is str
            or is_on_sequence
        ):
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
        kind = type(value)
        return value if kind in ATOMS or kind in CONTAINERS or kind is ModuleType else Owner(self, value)

    def place(self, value: Any) -> Place:
        """`value[key]` or `value.name` as the target of `=`, `+=` or `del`."""
        return Place(self, resolved(value))

    def get_attribute(self, value: Any, name: str) -> Any:
        value = resolved(value)
        if type(value) in ARRAY_TYPES:
            return self._array_attribute(value, name)
        found = getattr(type(value), name, None)
        if is_users_object(value):
            if type(found) is property:
                return self.call(found.fget, value)()
            runs_code = type(found) is cached_property or hasattr(type(value), "__getattr__")
        else:
            runs_code = not callable(found) and not isinstance(
                value, type | super | ModuleType | np.dtype | np.ufunc
            )
        if runs_code:
            self.before_reading(name)
        return resolved(getattr(value, name))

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
        if is_users_object(value) and type(getattr(type(value), name, None)) is not property:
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
        elif not self._is_plain_iterable(values):
            values = self._steps(
                self._scheduler.run_now(Operation("iteration", iter, (values,)), UNKNOWN_CODE)()
            )
        return (self.unpack(item, pattern) for item in values) if pattern else values

    def unpack(self, value: Any, pattern: Pattern) -> Any:
        """`a, (b, c) = value`"""
        items = self.iterate(value)
        if not any(pattern) or type(items) in ATOMS:
            return items
        parts = chain(pattern, repeat(()))
        return (self.unpack(item, part) if part else item for item, part in zip(items, parts, strict=False))

    def _is_plain_iterable(self, values: Any) -> bool:
        return type(values) in _PLAIN_ITERABLES or isinstance(values, tuple) or self._is_our_generator(values)

    def _is_our_generator(self, value: Any) -> bool:
        if type(value) is not GeneratorType:
            return False
        return value.gi_code.co_filename == __file__ or any(item is self for item in value.gi_code.co_consts)

    def _rows(self, array: Any) -> Iterator[Any]:
        for index in range(len(array)):
            yield self.operate("getitem", resolved(array), index)()

    def _steps(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """Step through somebody else's iterator."""
        self._scheduler.make_way("iteration")
        for item in iterator:
            yield item
            self._scheduler.make_way("iteration")

    def _computed(self, call: str, generator: Iterator[Any]) -> Iterator[Any]:
        """Let somebody else step through our generator."""
        for item in generator:
            yield self._scheduler.run_now(
                Operation(call, _same, (item,)), NEEDS_VALUES, reaches_further=True
            )()

    # Calls

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Thunk:
        """`function(...)`"""
        if type(function) is partial:
            return self.call(function.func, *function.args, *arguments, **(function.keywords | keywords))
        for sort in (self._call_users, self._call_builtin):
            if thunk := sort(function, arguments, keywords):
                return thunk
        operation = call_of(function, arguments, keywords)
        is_known = is_self_contained(operation.function)
        if is_known and self._is_negligible(operation):
            return partial(function, *arguments, **keywords)
        if has_traced_form(operation):
            return self._scheduler.submit(operation)
        operation.arguments = tuple(
            self._computed(operation.name, item) if self._is_our_generator(item) else item
            for item in operation.arguments
        )
        return self._scheduler.run_now(operation, NO_TRACED_FORM, reaches_further=not is_known)

    def _is_negligible(self, call: Operation) -> bool:
        """Tell whether a call takes no arrays, or only reads small ones in a loop that NumPy has taken over."""
        given = (*call.arguments, *call.keywords.values())
        if self._scheduler.is_resting and all(target is None for target in call.targets):
            return all(map(_is_small, given))
        return ATOMS.issuperset(map(type, given))

    def _call_users(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Thunk | None:
        """Return the call of the user's own function, method, class or object, rewritten."""
        kind = type(function)
        if kind is MethodType:
            return self._call_users(function.__func__, (function.__self__, *arguments), keywords)
        if kind is FunctionType:
            twin = self._twin(function)
            return partial(twin, *arguments, **keywords) if twin else None
        if kind is not type:
            is_callable = is_users_object(function) and callable(function)
            return self._call_users(function.__call__, arguments, keywords) if is_callable else None
        create, initialize = function.__new__, function.__init__
        if create is not object.__new__ or type(initialize) is not FunctionType or not self._twin(initialize):
            return None
        instance = create(function)
        self.call(initialize, instance, *arguments, **keywords)()
        return done(instance)

    def _twin(self, function: FunctionType) -> FunctionType | None:
        code = function.__code__
        if code not in self._twins:
            rewritten = instrumented_function(code) if is_users_file(code.co_filename) else None
            self._twins[code] = rewritten and bound(rewritten, self)
        if (twin_code := self._twins[code]) is None:
            return None
        twin = FunctionType(
            twin_code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def _call_builtin(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Thunk | None:
        """Return the call of a built-in that needs no array's elements."""
        first, *rest = arguments or [None]
        if type(first) is Deferred:
            if function is type and not rest:
                return done(first.__class__)
            if function is isinstance or function is hasattr:
                return partial(issubclass if function is isinstance else hasattr, first.__class__, *rest)
        if only_holds(function):
            return partial(function, *arguments, **keywords)
        if not arguments:
            return None
        if function is zip:
            return partial(zip, *map(self.iterate, arguments), **keywords)
        if function is enumerate or function is list or function is tuple or _is_list_extend(function):
            return partial(function, self.iterate(first), *rest, **keywords)
        if (function is iter or function is next or function is reversed) and self._is_plain_iterable(first):
            return partial(function, *arguments, **keywords)
        if function is sum and not keywords and len(rest) < 2:
            return self._sum(list(self.iterate(first)), *rest)
        return None

    def _sum(self, terms: list[Any], start: Any = 0) -> Thunk:
        if ATOMS.issuperset(map(type, [start, *terms])):
            return partial(sum, terms, start)
        return done(reduce(lambda total, term: self.operate("add", total, term)(), terms, start))


def _same(value: Any) -> Any:
    return value


def _is_small(value: Any) -> bool:
    """Tell at a glance whether `value` is a number, a small array of numbers or a plain index."""
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.size < SMALL_ARRAY)
    return kind in ATOMS or kind is slice or (kind is tuple and all(map(_is_small, value)))


def _is_scalar(*values: Any) -> bool:
    return any(type(value) is Deferred and isinstance(value, np.generic) for value in values)


def _is_list_extend(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and function.__qualname__ == "list.extend"
