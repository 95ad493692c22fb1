"""Traces the reductions of `x[mask]`, as reductions of x with what the mask leaves out made harmless."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from geruntime.graph import composites, dims, table
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import bounds
from geruntime.tracing.arguments import as_axes
from geruntime.tracing.handlers import compact, extends
from geruntime.tracing.reductions import reduced_axes
from geruntime.tracing.results import laid_out_like
from geruntime.tracing.selections import Selection, has_selection
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer

Axes = tuple[int, ...]
Usual = Callable[..., Tracer]


def _reduce(
    across: partial[Tracer],
    usual: Usual,
    trace: Trace,
    a: Any,
    axis: Any = None,
    *others: Any,
    **options: Any,
) -> Tracer:
    """Reduce a selection, by `across` if its first axis is among those reduced."""
    is_complex = isinstance(a, Selection) and a.dtype.kind == "c" and across.func is not _total
    if not isinstance(a, Selection) or is_complex or others or options.keys() - {"ddof", "keepdims"}:
        compact([a, others, *options.values()])
        return usual(trace, a, axis, *others, **options)
    keepdims = operator.index(options.pop("keepdims", False))
    own = tuple(range(a.ndim)) if axis is None else trace.axes(as_axes(axis), a.ndim)
    trailing = tuple(along + a.mask.rank - 1 for along in own if along)
    if 0 not in own:
        return Selection(usual(trace, a.whole, trailing, keepdims=keepdims, **options), a.mask)
    axes = None if axis is None else (*range(a.mask.rank), *trailing)
    result = across(partial(usual, trace, **options), a, axes, **options)
    if not keepdims:
        return result
    return laid_out_like(trace, composites.insert_axes(trace, result.node, own), as_array=True)


def _like_whole(a: Selection, x: Node) -> Tracer:
    return laid_out_like(a.builder, x, a.whole)


def _total(identity: int, usual: Usual, a: Selection, axes: Axes | None) -> Tracer:
    return usual(_like_whole(a, a.padded(a.whole.node, identity)), axes)


def _extreme(end: int, usual: Usual, a: Selection, axes: Axes | None) -> Tracer:
    trace, x = a.builder, a.whole.node
    trace.forbid(trace.apply("invert", trace.reduce(table.Max, a.mask, range(a.mask.rank))), Fault.EMPTY)
    return usual(_like_whole(a, a.padded(x, bounds(x.dtype.numpy)[end])), axes)


def _average(a: Selection, x: Node, axes: Axes, correction: float = 0) -> Node:
    trace = a.builder
    total = trace.reduce(table.Sum, a.padded(x, 0), axes)
    each = trace.scalar(dims.product(x.shape[axis] for axis in axes[a.mask.rank :]), a.count.dtype)
    count = trace.cast(trace.apply("multiply", a.count, each), x.dtype)
    if correction:
        count = trace.apply("subtract", count, trace.scalar(correction, x.dtype))
        count = trace.apply("maximum", count, trace.scalar(0, x.dtype))
    return trace.apply("divide", total, count)


def _moment(name: str, usual: Usual, a: Selection, axes: Axes | None, ddof: float = 0) -> Tracer:
    trace = a.builder
    axes = reduced_axes(trace, a.whole.node, axes)
    model = usual(a.whole, axes)  # for its dtype and its layout
    x = composites.widened(trace, trace.cast(a.whole.node, model.node.dtype))
    result = _average(a, x, axes)
    if name != "mean":
        deviation = trace.apply("subtract", x, result)
        result = _average(a, trace.apply("multiply", deviation, deviation), axes, ddof)
    result = trace.apply("sqrt", result) if name == "std" else result
    return laid_out_like(
        trace, trace.cast(composites.drop_axes(trace, result, axes), model.node.dtype), model
    )


for _name, _across in {
    **dict.fromkeys(["sum", "any", "count_nonzero"], partial(_total, 0)),
    **dict.fromkeys(["prod", "all"], partial(_total, 1)),
    **dict.fromkeys(["max", "amax"], partial(_extreme, 0)),
    **dict.fromkeys(["min", "amin"], partial(_extreme, 1)),
    **{name: partial(_moment, name) for name in ("mean", "var", "std")},
}.items():
    _functions = [getattr(owner, _name) for owner in (np, np.ndarray) if hasattr(owner, _name)]
    extends(*_functions, when=has_selection)(partial(_reduce, _across))
