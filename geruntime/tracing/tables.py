"""Lets traced values meet arrays that NumPy would keep plain.

NumPy asks only the array what `table[ids]` and `np.take(table, ids)` mean, so the array has to be one of ours. It asks
nobody what `np.zeros(n)` means, so the function has to be.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from geruntime.tracing.arguments import PLAIN_ARRAYS, holds_tracer
from geruntime.tracing.creation import MAKERS
from geruntime.tracing.softmaxes import traced_softmax
from geruntime.tracing.trace import current_trace
from geruntime.tracing.tracer import dispatch


class _Table(np.ndarray[Any, Any]):
    """A view of a plain array, which joins the trace when a traced value indexes it."""

    def __getitem__(self, key: Any) -> Any:
        return self._seen_by(key)[key]

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        options = {} if out is None and mode == "raise" else {"out": out, "mode": mode}
        return self._seen_by(indices).take(indices, axis, **options)

    def _seen_by(self, index: Any) -> Any:
        trace = current_trace()
        if trace and holds_tracer([index]):
            return dispatch(trace, "getitem", np.asarray, self)
        return self.view(np.ndarray)


PLAIN_ARRAYS.add(_Table)


def _traced_maker(maker: Callable[..., Any]) -> Callable[..., Any]:
    def make(*arguments: Any, like: Any = None, **keywords: Any) -> Any:
        if (trace := current_trace()) is None:
            return maker(*arguments, **keywords)
        return dispatch(trace, maker.__name__, maker, *arguments, **keywords)

    return make


class _Numpy(ModuleType):
    """NumPy, but the arrays that it makes are traced."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        return _traced_maker(value) if any(value is maker for maker in MAKERS) else value


class _Scipy(ModuleType):
    """SciPy or its `special`, but the softmaxes are traced."""

    def __getattr__(self, name: str) -> Any:
        return _from_scipy(getattr(sys.modules[self.__name__], name))


def _from_scipy(value: Any) -> Any:
    if type(value) is ModuleType and value.__name__ in ("scipy", "scipy.special"):
        return _Scipy(value.__name__)
    return traced_softmax(value) or value


def with_tables(function: FunctionType, *, traces_makers: bool = False) -> Callable[..., Any]:
    """Return a copy of `function` that has tables for the arrays which it, or a helper of its module, names."""
    namespace: dict[str, Any] = {}
    copies: dict[FunctionType, FunctionType] = {}

    def swapped(value: Any) -> Any:
        if type(value) is np.ndarray:
            return value.view(_Table)
        if traces_makers and value is np:
            return _Numpy(np.__name__)
        if traces_makers and any(value is maker for maker in MAKERS):
            return _traced_maker(value)
        if type(value) is not FunctionType or value.__globals__ is not function.__globals__:
            return _from_scipy(value)
        if value not in copies:
            copies[value] = value  # for a function that closes over itself
            defaults = tuple(map(swapped, value.__defaults__ or ()))
            closure = tuple(map(swapped_cell, value.__closure__ or ()))
            copies[value] = FunctionType(value.__code__, namespace, None, defaults, closure)
            copies[value].__kwdefaults__ = value.__kwdefaults__
            vars(copies[value]).update(vars(value))
        return copies[value]

    def swapped_cell(cell: CellType) -> CellType:
        with suppress(ValueError):  # an empty cell
            if (contents := swapped(cell.cell_contents)) is not cell.cell_contents:
                return CellType(contents)
        return cell

    namespace.update({name: swapped(value) for name, value in list(function.__globals__.items())})
    copy: FunctionType = swapped(function)
    return copy
