"""Looks inside the Python objects that can hold arrays: containers, and the user's own objects and closures."""

import operator
import site
import sys
import sysconfig
from abc import ABC
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial, wraps
from types import CellType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, Generic
from weakref import WeakKeyDictionary

import numpy as np

from geruntime.capture.deferred import OPERATORS, Deferred, resolved
from geruntime.tracing.trace import is_library_file

_NUMPY_SCALARS = [np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]]
# Values that hold nothing and run no code of their own.
ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range, *_NUMPY_SCALARS})
CONTAINERS = frozenset({list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict})

# A container of more items than this is not worth a look on every call of a loop.
_LONG = 16
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen ")


def _cached_by_class(test: Callable[[type], bool]) -> Callable[[type], bool]:
    """Cache a test without keeping classes alive, which may hold a `jit` method and its models."""
    answers: WeakKeyDictionary[type, bool] = WeakKeyDictionary()

    @wraps(test)
    def cached(kind: type) -> bool:
        if (answer := answers.get(kind)) is None:
            answer = answers[kind] = test(kind)
        return answer

    return cached


def is_users_file(filename: str) -> bool:
    """Tell whether code from this file is a cell or a module of the user's own, as opposed to a library."""
    return not filename.startswith(_INSTALLED) and not is_library_file(filename)


def is_users_module(name: str) -> bool:
    """Tell whether the module of this name is the notebook, or one of the user's own."""
    filename = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or (filename is not None and is_users_file(filename))


def is_users_object(value: Any) -> bool:
    """Tell whether `value` is a plain record, or of a class that the user wrote from scratch."""
    kind: type = type(value)
    return _is_users_class(kind)


def may_run_users_code(value: Any) -> bool:
    """Tell whether `value` is the user's own function or object, or a decorator's wrapper around some function."""
    if type(value) is FunctionType and is_users_file(value.__code__.co_filename):
        return True
    return is_users_object(value) or (callable(value) and "__wrapped__" in getattr(value, "__dict__", ()))


@_cached_by_class
def _is_users_class(kind: type) -> bool:
    bases = [base for base in kind.__mro__ if base not in (object, tuple, ABC, Generic)]
    return kind is SimpleNamespace or (
        bool(bases) and all(is_users_module(base.__module__) for base in bases)
    )


@_cached_by_class
def is_plain_tuple(kind: type) -> bool:
    """Tell whether a class is tuple, or a named tuple that has no operators of its own."""
    names = [*OPERATORS, *(f"r{name}" for name in OPERATORS), "iter", "len", "array", "array_ufunc"]
    return issubclass(kind, tuple) and all(
        class_attribute(kind, f"__{name}__") is class_attribute(tuple, f"__{name}__") for name in names
    )


def class_attribute(kind: type, name: str) -> Any:
    """Return what a class defines or inherits under `name`, or None. Unlike getattr, this runs no descriptor."""
    for base in kind.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return None


def entries(holder: Any) -> Iterable[tuple[Any, Any]]:
    """Return what `holder` holds, each with its key, index or attribute name. Numbers alone are left out."""
    kind = type(holder)
    if kind is np.ndarray or kind is Deferred or kind in ATOMS:
        return ()
    if isinstance(holder, dict):
        return () if _only_atoms(holder.values()) else list(holder.items())
    if isinstance(holder, list | tuple | deque | set | frozenset):
        return () if _only_atoms(holder) else list(enumerate(holder))
    return attributes(holder).items()


def _contents(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _only_atoms(items: Collection[Any]) -> bool:
    return ATOMS.issuperset(map(type, items))


def attributes(holder: Any) -> dict[str, Any]:
    """Return the attributes of `holder` that may lead to arrays."""
    kind = type(holder)
    if kind in _PARTS and (kind is not FunctionType or is_users_file(holder.__code__.co_filename)):
        return _those_set(holder, _PARTS[kind])
    return attributes_in(holder) if is_users_object(holder) else {}


def attributes_in(instance: Any) -> dict[str, Any]:
    """Return what an instance has in its `__dict__` and its slots."""
    members = (pair for base in type(instance).__mro__ for pair in vars(base).items())
    slots = (name for name, item in members if type(item) is MemberDescriptorType and name != "__dict__")
    return _those_set(instance, [*getattr(instance, "__dict__", ()), *slots])


def _those_set(holder: Any, names: Iterable[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        with suppress(AttributeError, ValueError):  # an unset slot, or an empty cell
            found[name] = object.__getattribute__(holder, name)
    return found


_PARTS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    CellType: ("cell_contents",),
    FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
}


def walk(value: Any, *, skips_long: bool = False) -> Iterator[Any]:
    """Yield `value` and everything within it but atoms, each once, or all that is quick to reach."""
    seen, stack = set(), [value]
    while stack:
        item = stack.pop()
        if type(item) not in ATOMS and id(item) not in seen:
            seen.add(id(item))
            yield item
            if type(item) not in CONTAINERS:
                stack += [inner for _, inner in entries(item)][::-1]
            elif len(item) <= _LONG or not (skips_long or _only_atoms(_contents(item))):
                stack += list(_contents(item))[::-1]


def with_values(value: Any) -> Any:
    """Return `value` with each Deferred in it that has a value replaced: in place, wherever that is possible."""
    root = [value]
    for holder in walk(root):
        replace_within(holder)
    return root[0]


def replace_within(holder: Any) -> None:
    """Put values in place of the Deferreds that a mutable `holder` holds itself, or through tuples."""
    if (
        isinstance(holder, dict)
        and not _only_atoms(holder)
        and any(_rebuilt(key) is not key for key in holder)
    ):
        items = list(holder.items())
        holder.clear()
        for key, item in items:
            holder[_rebuilt(key)] = item
    for key, item in entries(holder):
        if (value := _rebuilt(item)) is item:
            continue
        if isinstance(holder, set):
            holder.remove(item)
            holder.add(value)
        elif isinstance(holder, dict | list | deque):
            holder[key] = value
        elif not isinstance(holder, tuple | frozenset | slice | partial | MethodType):
            object.__setattr__(holder, key, value)


def _rebuilt(value: Any) -> Any:
    if type(value) is slice:
        return slice(*map(resolved, (value.start, value.stop, value.step)))
    if type(value) is Deferred or not isinstance(value, tuple):
        return resolved(value)
    items = [_rebuilt(item) for item in value]
    return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
