"""Finds a tracer that a function has stored in something that outlives its trace, and takes it out again."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from geruntime.tracing.trace import Trace, TraceError, is_library_file
from geruntime.tracing.tracer import Tracer

# A function's state is near it. Further off than this many objects lies a library's, or data.
MAX_OBJECTS = 20_000

_Holder = dict[Any, Any] | list[Any] | CellType


@contextmanager
def refusing_escapes(trace: Trace, roots: Iterable[Any]) -> Iterator[None]:
    """Refuse a block that leaves a tracer in what `roots` lead to. Whatever holds one is put back as it was."""
    before = [(holder, _contents(holder)) for holder in _holders(roots)]
    escaped: list[Tracer] = []
    try:
        yield
    finally:
        for holder, old in before:
            kept = set(map(id, old.values()))
            new = (value for value in _contents(holder).values() if id(value) not in kept)
            if found := [
                x for x in _reached(new, deeply=False) if issubclass(type(x), Tracer) and x.builder is trace
            ]:
                escaped += found
                _put_back(holder, old)
    if escaped:
        raise TraceError(
            f"{escaped[0].last_node.origin}: the function stores this value where it outlives the trace, which "
            "a graph cannot do; return it instead, or use ge.jit"
        )


def _holders(roots: Iterable[Any]) -> Iterator[_Holder]:
    for item in _reached(roots, deeply=True):
        if type(item) is FunctionType and not is_library_file(item.__code__.co_filename):
            yield item.__globals__
        elif issubclass(type(item), dict | list | CellType) and _size(item) <= MAX_OBJECTS:
            yield item


def _reached(roots: Iterable[Any], *, deeply: bool) -> Iterator[Any]:
    """Yield the objects that `roots` lead to, nearest first. Only `deeply` does that take in functions' variables."""
    seen: dict[int, Any] = {}
    waiting = deque(roots)
    while waiting and len(seen) < MAX_OBJECTS:
        if id(item := waiting.popleft()) not in seen:
            seen[id(item)] = item
            yield item
            waiting += _parts(item) if deeply or type(item) is not FunctionType else ()


def _parts(item: Any) -> Iterable[Any]:
    kind = type(item)
    if issubclass(kind, dict | list | tuple | CellType):
        return _contents(item).values() if _size(item) <= MAX_OBJECTS else ()
    if kind is FunctionType:
        named = (item.__globals__.get(name) for name in item.__code__.co_names)
        return (
            ()
            if is_library_file(item.__code__.co_filename)
            else [item.__closure__, item.__defaults__, *named]
        )
    if kind is MethodType or kind is partial:
        return (item.__func__, item.__self__) if kind is MethodType else (item.func, item.args, item.keywords)
    if not issubclass(kind, ModuleType | type):
        with suppress(AttributeError):
            return [object.__getattribute__(item, "__dict__")]
    return ()


def _size(holder: Any) -> int:
    return 1 if type(holder) is CellType else len(holder)


def _contents(holder: Any) -> dict[Any, Any]:
    if type(holder) is not CellType:
        return dict(holder if isinstance(holder, dict) else enumerate(holder))
    with suppress(ValueError):  # an empty cell
        return {0: holder.cell_contents}
    return {}


def _put_back(holder: _Holder, old: dict[Any, Any]) -> None:
    if isinstance(holder, CellType):
        holder.cell_contents = old.get(0)
    elif isinstance(holder, list):
        holder[:] = old.values()
    else:
        for key in holder.keys() - old.keys():
            del holder[key]
        holder.update(old)
