"""Finds out whether a call may lead to a loop in the user's own code. A wrong answer costs only speed."""

import dis
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from geruntime.capture.holders import (
    ATOMS,
    attributes,
    class_attribute,
    is_users_file,
    is_users_module,
    is_users_object,
)
from geruntime.tracing.staging.syntax import codes_in

# So many functions and objects are looked at, at most.
MAX_VISITS = 256


def may_loop(function: Any, arguments: Iterable[Any] = ()) -> bool:
    """Tell whether a function has a loop, or names something that has. So may its arguments' methods."""
    waiting, seen, names = [*arguments, function], set[tuple[int, int]](), set[str]()
    while waiting and len(seen) < MAX_VISITS:
        item = waiting.pop()
        if type(item) in ATOMS or (id(item), len(names)) in seen:
            continue
        seen.add((id(item), len(names)))
        if type(item) is MethodType:
            waiting += [item.__self__, item.__func__]
        elif type(item) is FunctionType and is_users_file(item.__code__.co_filename):
            has_loop, own = _summary(item.__code__)
            if has_loop:
                return True
            names |= own
            cells = (attributes(cell).get("cell_contents") for cell in item.__closure__ or ())
            waiting += [*cells, *map(item.__globals__.get, own)]
        elif type(item) is ModuleType and is_users_module(item.__name__):
            waiting += map(vars(item).get, names)
        elif type(item) is type and is_users_module(item.__module__):
            members = (class_attribute(item, name) for name in names)
            waiting += [x.__func__ if type(x) in (staticmethod, classmethod) else x for x in members]
        elif is_users_object(item):
            waiting += [*map(attributes(item).get, names), type(item)]
    return False


@lru_cache(maxsize=256)
def _summary(code: CodeType) -> tuple[bool, frozenset[str]]:
    """Return whether some code has a loop or may have a comprehension over a range, and the names that it uses."""
    codes = [code, *codes_in(code)]
    has_loop = any(map(looping_lines, codes)) or (len(codes) > 1 and "range" in code.co_names)
    return has_loop, frozenset(name for inner in codes for name in inner.co_names)


@lru_cache(maxsize=256)
def looping_lines(code: CodeType) -> frozenset[int | None]:
    """Return the lines of a function that are part of a loop. A comprehension's own code has none."""
    instructions = [] if code.co_name.startswith("<") else list(dis.get_instructions(code))
    spans = [(x.argval, x.offset) for x in instructions if "JUMP_BACKWARD" in x.opname]
    inside = (x for x in instructions if any(first <= x.offset <= last for first, last in spans))
    return frozenset(x.positions and x.positions.lineno for x in inside)
