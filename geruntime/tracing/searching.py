"""Traces the calls that look values up in a sorted table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.graph import composites
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_tracer, lift
from geruntime.tracing.composing import composes
from geruntime.tracing.handlers import HANDLERS, handles, wraps
from geruntime.tracing.hosting import hosted, note_paired, on_host
from geruntime.tracing.promotion import promoted_arrays
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer

# A search takes a step for each bit of the table's length, all in one kernel. In a longer table, NumPy searches.
MAX_SEARCHED = 1 << 12


def rising(small: Any) -> Any:
    """Return the miniature of a sorted table."""
    return np.arange(len(small)).astype(small.dtype) if np.ndim(small) == 1 else small


def _places_shape(
    trace: Trace, a: Tracer, v: Tracer, side: str = "left", sorter: Tracer | None = None
) -> Shape:
    note_paired(trace, a, sorter)
    return v.node.shape


_search_on_host = hosted(np.searchsorted, _places_shape, ["sorter"], {"sorter": rising})


@composes(np.searchsorted)
def _searchsorted(
    trace: Trace, a: Tracer, v: Tracer, side: str = "left", sorter: Tracer | None = None
) -> Any:
    size = a.node.shape[0] if a.ndim == 1 else 0
    is_plain = sorter is None and side in ("left", "right") and "c" not in (a.dtype.kind, v.dtype.kind)
    is_short = isinstance(size, int) and size <= MAX_SEARCHED
    if not (is_plain and size != 0 and (is_short or (trace.is_in_body and not v.ndim))):
        return _search_on_host(trace, a, v, side, sorter)
    table, keys = promoted_arrays(trace, a, v)

    def is_beyond(place: Node) -> Node:
        probe = composites.take(trace, table, place, 0)
        return (
            _precedes(trace, probe, keys)
            if side == "left"
            else trace.apply("invert", _precedes(trace, keys, probe))
        )

    found = (
        _unrolled(trace, size, keys.shape, is_beyond)
        if isinstance(size, int) and is_short
        else _looped(trace, size, is_beyond)
    )
    trace.bounds[found] = 0, size
    return found


def _unrolled(trace: Trace, size: int, shape: Shape, is_beyond: Callable[[Node], Node]) -> Node:
    """Search for all keys at once. Each answer is from `low` to `low + size`, and each step halves that."""
    low = composites.full(trace, shape, 0, INT64)
    while size:
        half, step = size // 2, max(size // 2, 1)
        further = composites.apply(trace, "add", low, step)
        low, size = (
            trace.where(is_beyond(composites.apply(trace, "add", low, half)), further, low),
            size - step,
        )
    return low


def _looped(trace: Trace, size: Dim, is_beyond: Callable[[Node], Node]) -> Node:
    """Search for one key, by a loop that becomes part of the nest around it."""
    first, last = trace.scalar(0, INT64), trace.scalar(size, INT64)
    with trace.body() as body:
        low, high = trace.parameter(INT64, ()), trace.parameter(INT64, ())
        middle = composites.apply(trace, "right_shift", trace.apply("add", low, high), 1)
        is_right = is_beyond(middle)
        ends = (
            trace.where(is_right, composites.apply(trace, "add", middle, 1), low),
            trace.where(is_right, high, middle),
        )
        go_on = trace.apply("less", *ends)
    return trace.loop(
        trace.apply("less", first, last), body, go_on, {low: (first, ends[0]), high: (last, ends[1])}
    )[0]


def _precedes(trace: Trace, a: Node, b: Node) -> Node:
    """Tell whether a sorts before b. NaN sorts last."""
    if a.dtype.kind != "f":
        return trace.apply("less", a, b)
    return trace.apply(
        "bitwise_and", trace.apply("invert", trace.apply("less_equal", b, a)), trace.apply("equal", a, a)
    )


@on_host(np.digitize, trial={"bins": rising})
def _digitized(trace: Trace, x: Tracer, bins: Tracer, right: bool = False) -> Shape:
    return x.node.shape


@on_host(np.interp, fails_by=["period"])
def _interpolated(
    trace: Trace, x: Tracer, xp: Tracer, fp: Tracer, left: Any = None, right: Any = None, period: Any = None
) -> Shape:
    if xp.ndim == fp.ndim == 1:
        trace.require(fp.node.shape[0], xp.node.shape, "fp and xp are not of the same length.")
    return x.node.shape


@wraps(np.interp)
def _interp(usual: Any, trace: Trace, x: Any, xp: Any, fp: Any, *others: Any, **options: Any) -> Any:
    """Within a loop, one number is looked up without a host task."""
    x, xp, fp = (as_tracer(trace, array) for array in (x, xp, fp))
    is_plain = (x.ndim, xp.ndim, fp.ndim) == (0, 1, 1) and all(a.dtype.kind in "iuf" for a in (x, xp, fp))
    if not (trace.is_in_body and is_plain) or others or options or 0 in xp.node.shape:
        return usual(trace, x, xp, fp, *others, **options)
    _interpolated(trace, x, xp, fp)
    x, xp, fp = (array.astype(np.float64) for array in (x, xp, fp))
    after = np.searchsorted(xp, x, "right")
    left, right = np.maximum(after - 1, 0), np.minimum(after, xp.shape[0] - 1)
    x0, x1, y0, y1 = xp[left], xp[right], fp[left], fp[right]
    slope = (y1 - y0) / (x1 - x0)
    # Beside an infinity, one end of the line may give NaN where the other does not.
    y = slope * (x - x0) + y0
    y = np.where(np.isnan(y), slope * (x - x1) + y1, y)
    y = np.where((left == right) | (x == x0) | (np.isnan(y) & (y0 == y1)), y0, y)
    return lift(trace, np.where(np.isnan(x) & (xp.shape[0] > 1), x, y))


handles(np.ndarray.searchsorted)(HANDLERS[np.searchsorted])
