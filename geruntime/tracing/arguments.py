"""Reads the arguments of a traced call: arrays, dtypes, shapes and axes."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from geruntime.core.dtypes import DType, as_dtype
from geruntime.core.tensor import Tensor
from geruntime.graph import composites
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.handlers import HANDLERS
from geruntime.tracing.memory_order import element_strides
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.trace import ANOTHER_TRACE, Trace, as_int
from geruntime.tracing.tracer import Tracer

# The arrays whose arithmetic is NumPy's own.
PLAIN_ARRAYS: set[type] = {np.ndarray, np.memmap, Tensor}
_NUMBERS = {bool, int, float, complex}
_OVERRIDES = ("__array_ufunc__", "__array_function__", "__array_priority__", "__array_wrap__")


class Traceable(ABC):
    """Something besides an array that traced code may use as one: a variable."""

    @abstractmethod
    def _traced(self, trace: Trace) -> Tracer: ...


def lift(trace: Trace, value: Any) -> Node:
    """Return the node for anything that NumPy takes as an array."""
    if isinstance(value, Tracer):
        if value.builder is not trace:
            trace.refuse(ANOTHER_TRACE)
        return value.node
    if isinstance(value, Node):
        return value
    if isinstance(value, Traceable):
        return value._traced(trace).node
    if holds_tracer(value):
        stacked: Node = HANDLERS[np.stack](trace, value).node
        return stacked
    require_plain(trace, value)
    return trace.copy_in(value)


def has_own_arithmetic(value: Any) -> bool:
    """Tell whether `value` has units, labels, a mask or operators of its own, which a graph would lose."""
    kind = type(value)
    if kind in PLAIN_ARRAYS or kind in _NUMBERS or isinstance(value, np.generic):
        return False
    return any(hasattr(kind, name) for name in _OVERRIDES)


def require_plain(trace: Trace, value: Any) -> None:
    """Refuse an operand that has arithmetic of its own, or a list with one in it."""
    if has_own_arithmetic(value):
        trace.refuse(
            f"a {type(value).__name__} has arithmetic of its own, which a graph would lose; "
            "use np.asarray of it if the plain numbers will do"
        )
    if isinstance(value, list | tuple) and not _NUMBERS.issuperset(map(type, value)):
        for item in value:
            require_plain(trace, item)


def lift_along(trace: Trace, a: Any, axis: int | None) -> tuple[Node, int]:
    """Return an array and an axis of it. The array is flattened if it has no axes, or if none is given."""
    x = lift(trace, a)
    if axis is None or not x.rank:
        x = composites.flattened(trace, x)
    return x, trace.axis(0 if axis is None else axis, x.rank)


def holds_tracer(value: Any) -> bool:
    """Tell whether `value` is a list or a tuple with a traced value somewhere in it."""
    return isinstance(value, list | tuple) and any(isinstance(x, Tracer) or holds_tracer(x) for x in value)


def as_tracer(trace: Trace, value: Any) -> Tracer:
    """Return `value` itself if it is a traced array, else what np.asarray makes of it."""
    if isinstance(value, Traceable):
        return value._traced(trace)
    if isinstance(value, Tracer) and not value.is_scalar and value.builder is trace:
        return value
    memory = Memory(lift(trace, value))
    if not isinstance(value, Node | Tracer | np.generic | list | tuple) and type(value) not in _NUMBERS:
        memory.protection = (
            "a graph cannot write into an array that the function closes over; work on a .copy()"
        )
        memory.source = np.asarray(value)
        memory.strides, memory.is_swapped = element_strides(memory.source), not memory.source.dtype.isnative
    return Tracer(trace, memory)


def dtype_argument(trace: Trace, dtype: Any, default: DType | None = None) -> DType:
    """Return the dtype that a call asks for, which is `default` if it gives None."""
    if dtype is None and default is not None:
        return default
    try:
        wanted = as_dtype(dtype)
    except TypeError as error:
        trace.refuse(str(error))
    if isinstance(dtype, np.dtype | str) and dtype != wanted.name and not np.dtype(dtype).isnative:
        trace.refuse(f"the byte order of {dtype} cannot be traced")
    return wanted


def as_dim(size: Any) -> Dim:
    """Return an integer or a dynamic size as a dimension."""
    return size.dim if isinstance(size, DynamicSize) else as_int(size)


def as_dims(sizes: Any) -> Shape:
    """Return one size, or a sequence of them, as a shape."""
    is_sequence = isinstance(sizes, list | tuple | range) or np.ndim(sizes) > 0
    return tuple(map(as_dim, sizes if is_sequence else [sizes]))


def lenient_axis(rank: int, axis: Any) -> Any:
    """Return `axis` as ufuncs' reductions and squeeze read it: on an array without axes, 0 and -1 mean None."""
    return None if not rank and isinstance(axis, int | np.integer) and axis in (0, -1) else axis


def as_ints(axes: Any) -> tuple[int, ...]:
    """Return one axis, or a sequence of them, as a tuple."""
    return tuple(map(as_int, axes if np.ndim(axes) else [axes]))


def as_axes(axes: Any) -> tuple[int, ...]:
    """Return one axis or a tuple of them, for the calls that take no other sequence."""
    return tuple(map(as_int, axes if isinstance(axes, tuple) else [axes]))


def require_elements(trace: Trace, size: Dim) -> None:
    """Insist that an array which is to be repeated has elements. NumPy has a special meaning for one that has none."""
    if size == 0:
        trace.refuse("this call cannot be traced on an empty array")
    trace.require_at_most(1, size, "this call was not traced for an empty array")
