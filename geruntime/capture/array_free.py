"""Proves that a statement can neither reach an array nor make one, so that it may run as plain Python."""

import builtins
import dis
import gc
from collections.abc import Iterable
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from geruntime.capture.holders import ATOMS, is_users_file, is_users_module
from geruntime.capture.operations import REACHING_BUILTINS

# These touch only what they are given. A leading underscore is ignored. No clock is among them: a cell that times
# itself must see its graph run first.
_HARMLESS_MODULES = frozenset(
    {"abc", "bisect", "builtins", "cmath", "collections", "copy", "dataclasses", "decimal", "enum", "fractions",
     "functools", "heapq", "itertools", "json", "math", "operator", "random", "re", "statistics", "string", "types",
     "typing"}
)  # fmt: skip
# An array may share the memory of these without their knowing.
_BUFFERS = (bytearray, memoryview)
# Looking through more objects than this would cost more than it is likely to save.
MAX_OBJECTS = 100_000


def is_array_free(names: Iterable[str], namespace: dict[str, Any]) -> bool:
    """Tell whether these variables lead only to plain Python."""
    layer, seen = _look_up(names, namespace), set()
    while layer:
        found: list[Any] = []
        for item in layer:
            if type(item) in ATOMS or id(item) in seen:
                continue
            seen.add(id(item))
            if len(seen) > MAX_OBJECTS or (parts := _parts(item)) is None:
                return False
            found += parts
        layer = found
    return True


def _parts(item: Any) -> list[Any] | None:
    """Return what using `item` may lead to, or None if that is unknown."""
    kind = type(item)
    if kind in _BUFFERS or (kind is BuiltinFunctionType and item in REACHING_BUILTINS):
        return None
    if kind is ModuleType:
        return [] if _is_harmless(item.__name__) else None
    if issubclass(kind, type):
        if _is_harmless(item.__module__):
            return []
        return gc.get_referents(item) if is_users_module(item.__module__) else None
    if kind is not FunctionType:
        return [kind, *gc.get_referents(item)]
    held = [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
    if _is_harmless(item.__globals__.get("__name__")):
        return held
    names = _globals_named(item.__code__) if is_users_file(item.__code__.co_filename) else None
    return None if names is None else [*held, *_look_up(names, item.__globals__)]


def _is_harmless(module: object) -> bool:
    return isinstance(module, str) and module.lstrip("_").partition(".")[0] in _HARMLESS_MODULES


def _look_up(names: Iterable[str], namespace: dict[str, Any]) -> list[Any]:
    return [namespace.get(name, vars(builtins).get(name)) for name in names]


@lru_cache(maxsize=256)
def _globals_named(code: CodeType) -> frozenset[str] | None:
    """Return the globals that code and the code within it read, or None if it imports."""
    names, waiting = set(), [code]
    while waiting:
        for instruction in dis.get_instructions(waiting.pop()):
            if instruction.opname == "IMPORT_NAME":
                return None
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(instruction.argval)
            elif isinstance(instruction.argval, CodeType):
                waiting.append(instruction.argval)
    return frozenset(names)
