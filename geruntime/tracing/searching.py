"""Traces the calls that look values up in a sorted table, and those that count them in bins."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64, INT32, INT64
from geruntime.graph import composites, dims
from geruntime.graph.bounds import is_within
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.scatter import Scatter
from geruntime.tracing.arguments import as_dim, as_tracer, holds_tracer, lift
from geruntime.tracing.composing import composes
from geruntime.tracing.handlers import HANDLERS, handles, wraps
from geruntime.tracing.hosting import hosted, new_size, on_host, shape_of
from geruntime.tracing.promotion import promoted_arrays
from geruntime.tracing.results import new_array
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer

# A search takes a step for each bit of the table's length, all in one kernel. In a longer table, NumPy searches.
MAX_SEARCHED = 1 << 12


def _rising(small: Any) -> Any:
    return np.arange(len(small)).astype(small.dtype) if np.ndim(small) == 1 else small


def _places_shape(
    trace: Trace, a: Tracer, v: Tracer, side: str = "left", sorter: Tracer | None = None
) -> Shape:
    return v.node.shape


_search_on_host = hosted(np.searchsorted, _places_shape, ["sorter"], {"sorter": _rising})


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


@on_host(np.digitize, trial={"bins": _rising})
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


# Counting


def _totals(trace: Trace, bins: Node, weights: Node | None, count: Dim) -> Node:
    """Return the sum of the weights, or else the number of entries, in each of `count` bins."""
    weights = composites.full(trace, bins.shape, 1, INT64) if weights is None else weights
    return trace.add(Scatter((0,), "add"), composites.full(trace, (count,), 0, weights.dtype), weights, bins)


def _counts_shape(trace: Trace, x: Tracer, /, weights: Tracer | None = None, minlength: Any = 0) -> Shape:
    return (new_size(trace),)


_count_on_host = hosted(np.bincount, _counts_shape, trial={"minlength": lambda length: min(length, 1)})


@composes(np.bincount)
def _bincount(trace: Trace, x: Tracer, /, weights: Tracer | None = None, minlength: Any = 0) -> Any:
    is_plain = (
        x.ndim == 1
        and 0 not in x.node.shape
        and x.dtype.kind == "i"
        and (weights is None or weights.dtype.kind == "f")
    )
    count = as_dim(minlength)
    if not (
        is_plain and dims.is_nonnegative(count - 1) and is_within(trace.bounds, x.node, -(2**63), count - 1)
    ):
        return _count_on_host(trace, x, weights, minlength)
    bins, terms = trace.cast(x.node, INT64), None
    if weights is not None:
        trace.require(weights.ndim, [1], "the weights must be a vector")
        trace.require(weights.node.shape[0], bins.shape, "The weights and list don't have the same length.")
        terms = trace.assume_shape(trace.cast(weights.node, FLOAT64), bins.shape)
    if not is_within(trace.bounds, x.node, 0, count - 1):
        trace.forbid(trace.apply("less", bins, trace.scalar(0, INT64)), Fault.NEGATIVE_BIN)
    return _totals(trace, bins, terms, count)


def _bin_count(trace: Trace, bins: Any) -> Dim:
    if isinstance(bins, str):
        return new_size(trace)
    if not (shape := shape_of(trace, bins)):
        return as_dim(bins)
    if shape[0] == 0:
        trace.refuse("there are no edges")
    return dims.maximum(shape[0] - 1, 0)


def _few(bins: Any) -> Any:
    if isinstance(bins, list | tuple) and any(np.ndim(item) for item in bins):
        return [*map(_few, bins)]
    return _rising(bins) if isinstance(bins, np.ndarray) else bins


_BINNED = {"bins": _few}


@on_host(np.histogram_bin_edges, trial=_BINNED)
def _edges_shape(
    trace: Trace, a: Tracer, bins: Any = 10, range: Any = None, weights: Tracer | None = None
) -> Shape:
    return (new_size(trace) if isinstance(bins, str) else _bin_count(trace, bins) + 1,)


def _histogram_shapes(
    trace: Trace,
    a: Tracer,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Tracer | None = None,
) -> list[Shape]:
    count = _bin_count(trace, bins)
    return [(count,), (count + 1,)]


_histogram_on_host = hosted(np.histogram, _histogram_shapes, trial=_BINNED)


@composes(np.histogram)
def _histogram(
    trace: Trace,
    a: Tracer,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Tracer | None = None,
) -> Any:
    is_plain = a.dtype in (np.float32, np.float64) and (weights is None or weights.dtype == np.float64)
    size = dims.product(a.node.shape)
    is_known = range is not None and not holds_tracer([range])
    if not (
        is_plain and type(bins) is int and (is_known or (range is None and dims.is_nonnegative(size - 1)))
    ):
        return _histogram_on_host(trace, a, bins, range, density, weights)
    edges: Any
    if is_known:
        edges = new_array(trace, trace.constant(np.histogram_bin_edges(np.empty(0, a.dtype), bins, range)))
    else:
        edges = np.histogram_bin_edges(np.stack([a.min(), a.max()]), bins)
    terms = None
    if weights is not None:
        trace.require(weights.ndim, [a.ndim], "weights should have the same shape as a.")
        for own, wanted in zip(weights.node.shape, a.node.shape, strict=True):
            trace.require(own, [wanted], "weights should have the same shape as a.")
        terms = composites.flattened(trace, trace.assume_shape(weights.node, a.node.shape))
    found = _even_bins(trace, composites.flattened(trace, a.node), edges.node, bins)
    counts = new_array(trace, composites.span(trace, _totals(trace, found, terms, bins + 1), 0, 0, bins))
    return (counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts), edges


def _even_bins(trace: Trace, x: Node, edges: Node, count: int) -> Node:
    """Return the bin of each element, or one past the last. Arithmetic finds the nearest edge, which then decides."""
    apply = partial(composites.apply, trace)
    ends = [composites.span(trace, edges, 0, at, 1) for at in (0, count)]
    wide, first, last = (trace.cast(y, FLOAT64) for y in (x, *ends))
    share = apply("divide", apply("subtract", wide, first), apply("subtract", last, first))
    # Vectors convert to int32 in one instruction.
    nearest = trace.cast(
        apply("add", apply("multiply", share, count), 0.5), INT32 if count < 2**31 else INT64
    )
    nearest = trace.cast(apply("minimum", apply("maximum", nearest, 0), count), INT64)
    is_below = trace.cast(apply("less", x, composites.take(trace, edges, nearest, 0)), INT64)
    is_inside = apply("bitwise_and", apply("less_equal", ends[0], x), apply("less_equal", x, ends[1]))
    found = apply("minimum", apply("subtract", nearest, is_below), count - 1)
    return trace.where(is_inside, found, trace.scalar(count, INT64))


def _grid_shapes(trace: Trace, bins: Any, rank: int) -> list[Shape]:
    each = bins if isinstance(bins, list | tuple) and len(bins) == rank else [bins] * rank
    if isinstance(bins, np.ndarray) and bins.ndim:
        trace.refuse("give the bins as a list, with an entry for each axis")
    counts = [_bin_count(trace, own) for own in each]
    return [tuple(counts), *((count + 1,) for count in counts)]


@on_host(np.histogram2d, trial=_BINNED)
def _histogram2d(
    trace: Trace,
    x: Tracer,
    y: Tracer,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Tracer | None = None,
) -> list[Shape]:
    return _grid_shapes(trace, bins, 2)


handles(np.ndarray.searchsorted)(HANDLERS[np.searchsorted])
