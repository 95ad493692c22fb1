"""The value of an array operation whose graph has not run yet."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from geruntime.core.tensor import Tensor, tensor
from geruntime.tracing.tracer import Tracer

BINARY_OPERATORS = (
    "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor",
)  # fmt: skip
# Python's operators, by the names of their special methods.
OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, f"__{name}__")
    for name in (
        *BINARY_OPERATORS,
        *(f"i{name}" for name in BINARY_OPERATORS),
        *("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert", "getitem", "setitem", "delitem"),
    )
}
# What is known of an array before its elements are.
METADATA = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes"})


class Deferred:
    """Stands for an array, a NumPy scalar or a Tensor.

    Only rewritten code should meet one. Should other code do so, the graph runs and this forwards to the value.
    """

    __slots__ = ("__weakref__", "_compute", "_is_tensor", "_tracer", "_value")

    def __init__(self, tracer: Tracer, compute: Callable[[str, Deferred], Any], *, is_tensor: bool) -> None:
        self._tracer: Tracer | None = tracer
        self._compute = compute
        self._is_tensor = is_tensor
        self._value: Any = None

    def _get(self, call: str) -> Any:
        return self._compute(call, self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self._tracer is None:
            return type(self._value)
        return Tensor if self._is_tensor else self._tracer.__class__

    def __getattr__(self, name: str) -> Any:
        if name in METADATA and self._tracer is not None:
            return getattr(self._tracer, name)
        if not hasattr(self.__class__, name):
            raise AttributeError(f"'numpy.{self.__class__.__name__}' object has no attribute {name!r}")
        return getattr(self._get(name), name)

    def __len__(self) -> int:
        return len(self._value if self._tracer is None else self._tracer)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._get("conversion to a NumPy array"), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        def real(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(item._get(ufunc.__name__) if type(item) is Deferred else item for item in items)

        if "out" in keywords:
            keywords["out"] = real(keywords["out"])
        return getattr(ufunc, method)(*real(operands), **keywords)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._get("pickle").__reduce_ex__(protocol)


def _forward(name: str, function: Callable[..., Any]) -> None:
    setattr(Deferred, f"__{name}__", lambda self, *others: function(self._get(name), *others))


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, other: function(other, value)


for _name, _function in OPERATORS.items():
    _forward(_name, _function)
for _name in BINARY_OPERATORS:
    _forward(f"r{_name}", _reflected(OPERATORS[_name]))
for _function in (
    abs, bool, complex, divmod, float, format, hash, int, iter, repr, round, str, math.trunc, operator.contains,
    operator.index,
):  # fmt: skip
    _forward(_function.__name__, _function)


def pending(value: Any) -> Tracer | None:
    """Return the tracer behind a Deferred whose graph has not run, and None for anything else."""
    return value._tracer if type(value) is Deferred else None


def settle(deferred: Deferred, value: Any) -> None:
    """Give a Deferred its value."""
    deferred._tracer, deferred._value = None, tensor(value) if deferred._is_tensor else value


def resolved(value: Any) -> Any:
    """Return the value of a Deferred that has one, and anything else as it is."""
    return value._value if type(value) is Deferred and value._tracer is None else value
