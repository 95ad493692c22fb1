"""Reads the arguments of a traced call: arrays, dtypes, shapes and axes."""

import operator
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from geruntime.core.dtypes import DType, as_dtype
from geruntime.graph import composites
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Node
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.handlers import HANDLERS
from geruntime.tracing.trace import ANOTHER_TRACE, Trace
from geruntime.tracing.tracer import Tracer, as_dim


class Traceable(ABC):
    """Something besides an array that traced code may use as one: a variable."""

    @abstractmethod
    def _traced(self, trace: Trace) -> Tracer: ...


def lift(trace: Trace, value: Any) -> Node:
    """Return the node for anything that NumPy takes as an array."""
    if isinstance(value, Node):
        return value
    if isinstance(value, Traceable):
        value = value._traced(trace)
    if isinstance(value, Tracer):
        if value.trace is not trace:
            trace.refuse(ANOTHER_TRACE)
        return value.node
    if holds_tracer(value):
        stacked: Node = HANDLERS[np.stack](trace, value).node
        return stacked
    return trace.copy_in(value)


def lift_along(trace: Trace, a: Any, axis: int | None) -> tuple[Node, int]:
    """Return an array and an axis of it. The array is flattened if it has no axes, or if none is given."""
    x = lift(trace, a)
    if axis is None or not x.rank:
        x = composites.flattened(trace, x)
    return x, trace.axis(axis or 0, x.rank)


def holds_tracer(value: Any) -> bool:
    """Tell whether `value` is a list or a tuple with a traced value somewhere in it."""
    return isinstance(value, list | tuple) and any(isinstance(x, Tracer) or holds_tracer(x) for x in value)


def as_tracer(trace: Trace, value: Any) -> Tracer:
    """Return `value` itself if it is a traced array, else a traced snapshot of it."""
    if isinstance(value, Tracer) and value.trace is trace:
        return Tracer(trace, Memory(value.node)) if value.is_scalar else value
    return Tracer(trace, Memory(lift(trace, value), "this array is not part of the trace"))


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


def as_dims(sizes: Any) -> Shape:
    """Return one size, or a sequence of them, as a shape."""
    is_sequence = isinstance(sizes, list | tuple | range) or np.ndim(sizes) > 0
    return tuple(map(as_dim, sizes if is_sequence else [sizes]))


def lenient_axis(rank: int, axis: Any) -> Any:
    """Return `axis` as ufuncs' reductions and squeeze read it: on an array without axes, 0 and -1 mean None."""
    return None if not rank and isinstance(axis, int | np.integer) and axis in (0, -1) else axis


def as_ints(axes: Any) -> tuple[int, ...]:
    """Return one axis, or a sequence of them, as a tuple."""
    return tuple(map(operator.index, axes if np.ndim(axes) else [axes]))
