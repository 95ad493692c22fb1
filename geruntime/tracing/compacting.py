"""Traces the calls that turn a mask into positions, whose number depends on values."""

from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, INT64
from geruntime.graph import composites, dims, table
from geruntime.graph.host import call_host
from geruntime.graph.ir import Node
from geruntime.graph.scatter import Scatter
from geruntime.tracing.arguments import lift
from geruntime.tracing.handlers import handles
from geruntime.tracing.offsets import SizingTrace, spelling
from geruntime.tracing.results import new_array, rehearsed
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


def flat_positions(trace: Trace, mask: Node) -> Node:
    """Return where a mask is true, in row-major order. One mask gives one size, however often it is used."""
    key = id(trace.nodes), spelling(mask)
    if key not in trace.positions:
        found = _found(trace, trace.cast(mask, BOOL))
        trace.bounds[found] = 0, dims.product(mask.shape) - 1
        trace.positions[key] = found, trace.nodes
    return trace.positions[key][0]


def _found(trace: Trace, mask: Node) -> Node:
    if isinstance(mask.op, table.Constant):
        return trace.constant(np.flatnonzero(mask.op.value))
    if not trace.is_in_body:
        (found,) = call_host(trace, "numpy.flatnonzero", [(INT64, (trace.new_size(),))], mask)
        trace.admit(found.inputs[0], may_fail=False)
        return found
    if not isinstance(trace, SizingTrace):
        trace.refuse("within a loop, the size of this result cannot depend on values")
    # Each position goes to the first free place, and stays there only if it is true.
    ones = trace.cast(composites.flattened(trace, mask), INT64)
    (size,) = ones.shape
    places = trace.apply("subtract", trace.cumsum(ones, 0), ones)
    packed = trace.add(Scatter((0,)), composites.full(trace, (size,), 0, INT64), trace.iota(size), places)
    count = trace.reshape(trace.reduce(table.Sum, ones, [0]), ())
    return composites.span(trace, packed, 0, 0, trace.size_of(count, size))


def coordinates(trace: Trace, mask: Node) -> list[Node]:
    """Return where a mask is true, as an index for each axis."""
    flat, found = flat_positions(trace, mask), []
    for size in mask.shape[:0:-1]:
        length = trace.scalar(size, INT64)
        quotient = trace.apply("floor_divide", flat, length)
        found.append(trace.apply("subtract", flat, trace.apply("multiply", quotient, length)))
        flat = quotient
    found = [flat, *found[::-1]]
    trace.bounds |= {index: (0, size - 1) for index, size in zip(found, mask.shape, strict=True)}
    return found


@handles(np.flatnonzero)
def _flatnonzero(trace: Trace, a: Any) -> Node:
    return flat_positions(trace, lift(trace, a))


@handles(np.nonzero, np.ndarray.nonzero)
def nonzero(trace: Trace, a: Any) -> tuple[Tracer, ...]:
    """Trace np.nonzero."""
    if not (mask := lift(trace, a)).rank:
        trace.fail("Calling nonzero on 0d arrays is not allowed")
    return tuple(new_array(trace, index) for index in coordinates(trace, mask))


@handles(np.argwhere)
def _argwhere(trace: Trace, a: Any) -> Tracer:
    if not (mask := lift(trace, a)).rank:
        trace.refuse("an array without axes cannot be traced here")
    rows = trace.concat([composites.insert_axes(trace, index, [1]) for index in coordinates(trace, mask)], 1)
    return rehearsed(trace, rows, lambda: np.argwhere(np.ones((2, 2))))


@handles(np.compress)
def _compress(trace: Trace, condition: Any, a: Any, axis: int | None = None) -> Node:
    mask, x = lift(trace, condition), lift(trace, a)
    if mask.rank != 1:
        trace.fail("condition must be a 1-d array")
    x = composites.flattened(trace, x) if axis is None else x
    along, places = trace.axis(axis or 0, x.rank), flat_positions(trace, mask)
    trace.check_indices(places, x.shape[along])
    return composites.take(trace, x, places, along)


handles(np.ndarray.compress)(lambda trace, a, condition, axis=None: _compress(trace, condition, a, axis))
handles(np.extract)(
    lambda trace, condition, arr: _compress(trace, composites.flattened(trace, lift(trace, condition)), arr)
)
