"""Traces writes by index."""

import operator
from functools import partial
from typing import Any

import numpy as np

from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, dims
from geruntime.graph.ir import Node
from geruntime.graph.scatter import COMBINERS, Scatter
from geruntime.tracing.handlers import handles
from geruntime.tracing.indexing import (
    Entry,
    Offset,
    checked_points,
    index_arrays,
    items_of,
    parse_index,
    sliced,
)
from geruntime.tracing.promotion import Operands, convert, stored
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer

# Up to this many points, as in `a[[i, j]] = a[[j, i]]`, are written one by one, in place.
_FEW_POINTS = 4
# More are written into a copy. For a caller's array, that does not pay where most of a large one stays as it is.
_LARGE_ARRAY, _MOST_COPIED_A_POINT = 1 << 16, 32


@handles(operator.setitem)
def _setitem(trace: Trace, a: Tracer, key: Any, value: Any) -> None:
    _require_writable(trace, a)
    entries, adjacent = parse_index(trace, key, a.ndim)
    if index_arrays(entries):
        _write_points(trace, a, entries, adjacent, convert(trace, value, a.last_node.dtype))
        return
    view = a.viewed(lambda x: sliced(trace, x, entries))
    if isinstance(value, Tracer) and value.memory is a.memory and value.chain.shows_same_as(view.chain):
        return  # the end of `a[i] += b`, which has already written through the view
    new = stored(trace, value, a.last_node.dtype)
    is_element = not view.ndim and not any(item is Ellipsis for item in items_of(key))
    if new.rank > view.ndim and (is_element or isinstance(value, list | tuple)):
        trace.fail(f"a sequence of shape {new.shape} cannot be assigned to shape {view.last_node.shape}")
    view.write(composites.drop_axes(trace, new, range(new.rank - view.ndim)))


def _combine_at(ufunc: np.ufunc, trace: Trace, a: Any, key: Any, value: Any, /) -> None:
    if not isinstance(a, Tracer):
        trace.refuse("a traced result cannot be written into a plain array")
    _require_writable(trace, a)
    entries, adjacent = parse_index(trace, key, a.ndim)
    dtype = a.node.dtype
    if not index_arrays(entries) or set(Operands(trace, [a, value]).loop_dtypes(ufunc)) != {dtype}:
        trace.refuse("this can be traced only with an array of indices, and values of the array's own dtype")
    _write_points(trace, a, entries, adjacent, convert(trace, value, dtype), ufunc.__name__)


for _ufunc in (getattr(np, name) for name in COMBINERS):
    handles((_ufunc, "at"))(partial(_combine_at, _ufunc))


def _require_writable(trace: Trace, a: Tracer) -> None:
    if a.is_scalar:
        trace.fail("a NumPy scalar does not support item assignment", GeTypeError)
    a.chain.require_writable(trace, a.memory)


def _write_points(
    trace: Trace, a: Tracer, entries: list[Entry], adjacent: bool, new: Node, combiner: str = ""
) -> None:
    view, arrays = a.viewed(lambda x: sliced(trace, x, entries)), index_arrays(entries)
    indices = checked_points(trace, view.node, arrays)
    points = trace.broadcast_shapes(*(index.shape for index in indices))
    rest = tuple(size for axis, size in enumerate(view.node.shape) if axis not in arrays)
    at, count = min(arrays) if adjacent else 0, dims.product(points)
    shape = (*rest[:at], *points, *rest[at:])
    new = trace.broadcast_to(composites.drop_axes(trace, new, range(new.rank - len(shape))), shape)
    points_first = [*range(at, at + len(points)), *range(at), *range(at + len(points), len(shape))]
    values = trace.reshape(trace.transpose(new, points_first), (count, *rest))
    indices = [composites.flattened(trace, trace.broadcast_to(index, points)) for index in indices]
    if combiner or not isinstance(count, int) or count > _FEW_POINTS:
        size, written = (dims.when_large(dims.product(x.shape)) for x in (a.memory.node, values))
        if a.memory.is_callers and size > max(_LARGE_ARRAY, _MOST_COPIED_A_POINT * written):
            trace.refuse("NumPy is quicker at writing so few elements of a large array")
        view.write(trace.add(Scatter(tuple(arrays), combiner), view.node, values, *indices))
        return
    for point in range(count):
        value, *positions = (
            sliced(trace, x, [point, *[slice(None)] * (x.rank - 1)]) for x in (values, *indices)
        )
        single: list[Entry] = [
            Offset(positions.pop(0)) if isinstance(entry, Node) else entry for entry in entries
        ]
        a.viewed(partial(sliced, trace, entries=single)).write(value)
