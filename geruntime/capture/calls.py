"""Sorts the calls of rewritten code: the user's own functions, built-ins, NumPy, and unknown code."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from geruntime.capture.deferred import Deferred
from geruntime.capture.holders import ATOMS, CONTAINERS, is_users_file, is_users_object
from geruntime.capture.instrument import HOOKS, instrumented_function
from geruntime.capture.loops.hooks import Loops
from geruntime.capture.operations import (
    ARRAY_TYPES,
    Method,
    Operation,
    Thunk,
    done,
    has_traced_form,
    is_self_contained,
    only_holds,
)
from geruntime.capture.proxies import Hooks
from geruntime.capture.recording.routes import constructed
from geruntime.capture.scheduler import NO_TRACED_FORM, Scheduler

_NATIVE = frozenset({BuiltinFunctionType, np.ufunc})


class Calls:
    """The calls of one run of a cell."""

    def __init__(self, hooks: Hooks, scheduler: Scheduler, loops: Loops) -> None:
        self._hooks, self._loops = hooks, loops
        self._scheduler = scheduler
        self._twins: dict[CodeType, CodeType | None] = {}

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Thunk:
        """`function(...)`"""
        # A short cut for most calls of a loop over elements.
        is_simple = type(function) in _NATIVE and not keywords and ATOMS.issuperset(map(type, arguments))
        if is_simple and (is_self_contained(function) or only_holds(function)):
            return partial(function, *arguments)
        if type(function) in ARRAY_TYPES:  # a slip, such as x.T()
            return self._scheduler.run_now(Operation("call", function, arguments, keywords), NO_TRACED_FORM)
        if type(function) is partial:
            return self.call(function.func, *function.args, *arguments, **(function.keywords | keywords))
        for sort in (self._call_users, self._call_builtin):
            if thunk := sort(function, arguments, keywords):
                return thunk
        operation = Operation.calling(function, arguments, keywords)
        if operation.name == "resize" and isinstance(operation.function, Method):
            return self._scheduler.resizing(operation)
        is_known = is_self_contained(operation.function)
        has_no_array = ATOMS.issuperset(map(type, (*operation.arguments, *keywords.values())))
        if is_known and has_no_array and not operation.computes_long_array:
            return partial(function, *arguments, **keywords)
        if has_traced_form(operation):
            return self._scheduler.submit(operation)
        operation.arguments = tuple(self._hooks.for_others(operation.name, x) for x in operation.arguments)
        return self._scheduler.run_now(operation, NO_TRACED_FORM, reaches_further=not is_known)

    def close(self) -> None:
        """Let go of the rewritten code. It holds the hooks, and the collector does not look into code."""
        self._twins.clear()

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
        return partial(constructed, instance, self.call(initialize, instance, *arguments, **keywords))

    def _twin(self, function: FunctionType) -> FunctionType | None:
        code = function.__code__
        if code not in self._twins:
            is_own = is_users_file(code.co_filename) or code.co_filename == self._scheduler.filename
            rewritten = instrumented_function(code) if is_own else None
            self._twins[code] = rewritten and self._loops.bound(
                rewritten, code.co_filename, {HOOKS: self._hooks}
            )
        if (twin_code := self._twins[code]) is None:
            return None
        self._scheduler.variables.note_namespace(function.__globals__)
        for cell in function.__closure__ or ():
            self._scheduler.variables.note_holder(cell)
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
        if type(function) is BuiltinFunctionType and type(function.__self__) in CONTAINERS:
            self._scheduler.note_holder(function.__self__)
        if only_holds(function):
            if function is len or function is hasattr:
                if type(first) not in ARRAY_TYPES:
                    self._hooks.look(function.__name__, first)
            elif function.__name__ in ("dict", "update") and not self._hooks.is_plain_iterable(first):
                return None
            return partial(function, *arguments, **keywords)
        if not arguments:
            return None
        if function is zip:
            return partial(zip, *map(self._hooks.iterate, arguments), **keywords)
        if function is enumerate or function is list or function is tuple or _is_list_extend(function):
            return partial(function, self._hooks.iterate(first), *rest, **keywords)
        if (function is iter or function is next or function is reversed) and self._hooks.is_plain_iterable(
            first
        ):
            return partial(function, *arguments, **keywords)
        if function is sum and not keywords and len(rest) < 2:
            return done(self._sum(self._hooks.iterate(first), *rest))
        return None

    def _sum(self, terms: Iterable[Any], start: Any = 0) -> Any:
        """Add terms as they come, since the next may overwrite the last. Python sums the leading numbers."""
        remaining, first_other = iter(terms), []

        def numbers() -> Iterator[Any]:
            for term in remaining:
                if type(term) not in ATOMS:
                    first_other.append(term)
                    return
                yield term

        total = sum(numbers(), start) if type(start) in ATOMS else start
        for term in chain(first_other, remaining):
            total = self._hooks.operate("add", total, term)()
        return total


def _is_list_extend(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and function.__qualname__ == "list.extend"
