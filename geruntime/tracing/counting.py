"""Traces the calls that count values in bins."""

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
from geruntime.tracing.arguments import as_dim, holds_tracer
from geruntime.tracing.composing import composes
from geruntime.tracing.hosting import hosted, new_size, note_paired, on_host, shape_of
from geruntime.tracing.results import new_array
from geruntime.tracing.searching import rising
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


def _totals(trace: Trace, bins: Node, weights: Node | None, count: Dim) -> Node:
    """Return the sum of the weights, or else the number of entries, in each of `count` bins."""
    weights = composites.full(trace, bins.shape, 1, INT64) if weights is None else weights
    return trace.add(Scatter((0,), "add"), composites.full(trace, (count,), 0, weights.dtype), weights, bins)


def _counts_shape(trace: Trace, x: Tracer, /, weights: Tracer | None = None, minlength: Any = 0) -> Shape:
    note_paired(trace, x, weights)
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
    return rising(bins) if isinstance(bins, np.ndarray) else bins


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
    note_paired(trace, a, weights)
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
    note_paired(trace, x, y, weights)
    return _grid_shapes(trace, bins, 2)
