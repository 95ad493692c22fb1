"""Covers the two questions that Python asks no object, and so no stand-in can answer: `type(x)` and `a is b`."""

import dis
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType, GenericAlias, MethodType
from typing import Any

from geruntime.graph.ir import Origin
from geruntime.tracing.trace import Traced, TraceError, is_library_file


class _LikeType(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        is_traced = len(arguments) == 1 and isinstance(arguments[0], Traced)
        return arguments[0].__class__ if is_traced else type(*arguments, **keywords)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type)

    def __getitem__(cls, parameters: Any) -> Any:
        return GenericAlias(type, parameters)


class _Type(type, metaclass=_LikeType):
    """`type`, but for a stand-in it gives the type of what that stands for."""


@contextmanager
def true_types(function: Callable[..., Any]) -> Iterator[None]:
    """Shadow `type` meanwhile, in the modules of those functions which `function` names that use it."""
    shadowed = []
    for user in _named_functions(function):
        if "type" in _names(user.__code__) and "type" not in user.__globals__:
            user.__globals__["type"] = _Type
            shadowed.append(user.__globals__)
    try:
        yield
    finally:
        for namespace in shadowed:
            if namespace.get("type") is _Type:
                del namespace["type"]


def names_any(function: Callable[..., Any], names: set[str]) -> bool:
    """Tell whether `function`, or one that it names, uses a global or an attribute with one of these names."""
    return any(names & _names(user.__code__) for user in _named_functions(function))


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _named_functions(root: Callable[..., Any]) -> Iterator[FunctionType]:
    """Yield the functions that `root` is, wraps or names, and the methods of its objects, and so on."""
    waiting: list[Any] = [root]
    seen = set()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if type(value) is FunctionType:
            # The standard library's `copy`, for one, calls the methods of what `type` gives.
            package = value.__globals__.get("__name__", "").partition(".")[0]
            if package not in sys.stdlib_module_names and not is_library_file(value.__code__.co_filename):
                yield value
                waiting += (value.__globals__.get(name) for name in _names(value.__code__))
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # an empty cell
                    waiting.append(cell.cell_contents)
        elif type(value) is MethodType:
            waiting += value.__func__, value.__self__
        elif type(value) is partial:
            waiting.append(value.func)
        elif isinstance(value, type):
            waiting += (item for item in vars(value).values() if type(item) is FunctionType)
        else:
            waiting += type(value).__mro__


def refuse_identity_tests(code: CodeType, arrays: Mapping[str, Any]) -> None:
    """Refuse `a is b` on two parameters that were given one array: in a graph they are two inputs."""
    loaded: list[Any] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            loaded += instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
            continue
        if instruction.opname == "IS_OP" and len(pair := set(loaded[-2:]) & arrays.keys()) == 2:
            first, second = sorted(pair)
            if arrays[first] is arrays[second]:
                line = instruction.positions.lineno if instruction.positions else None
                origin = Origin("is", scope=code.co_qualname, file=code.co_filename, line=line or 0)
                raise TraceError(
                    f"{origin}: {first} and {second} are one array now, but two inputs of the graph; "
                    "trace a function of one parameter, or pass a .copy() as the other"
                )
        loaded = []
