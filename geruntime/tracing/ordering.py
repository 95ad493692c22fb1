"""Traces sorting, order statistics and sets, as host tasks."""

from typing import Any

import numpy as np

from geruntime.graph import dims
from geruntime.graph.dims import Shape
from geruntime.tracing.arguments import as_ints
from geruntime.tracing.handlers import HANDLERS, handles
from geruntime.tracing.hosting import new_size, note_paired, on_host, shape_of
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


@on_host(np.sort, np.argsort, fails_by=())
def _sorted(
    trace: Trace, a: Tracer, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Shape:
    return (dims.product(a.node.shape),) if axis is None or not a.ndim else a.node.shape


@on_host(np.partition, np.argpartition, fails_by=["kth"], trial={"kth": np.zeros_like})
def _partitioned(trace: Trace, a: Tracer, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Shape:
    shape = _sorted(trace, a, axis)
    size = shape[trace.axis(0 if axis is None else axis, len(shape))]
    if isinstance(size, int) and not isinstance(kth, Tracer):
        for place in np.ravel(kth):
            if size and not -size <= place < size:
                trace.fail(f"kth(={place}) out of bounds ({size})")
    return shape


on_host(np.sort_complex, fails_by=())(lambda trace, a: a.node.shape)
handles(np.ndarray.argsort)(HANDLERS[np.argsort])
handles(np.ndarray.argpartition)(HANDLERS[np.argpartition])


def _in_place(function: Any) -> Any:
    def method(trace: Trace, a: Tracer, *arguments: Any, **keywords: Any) -> None:
        if a.is_scalar or keywords.get("axis", 0) is None or any(x is None for x in arguments[:2]):
            trace.refuse("this form of the call cannot be traced")
        a.chain.require_writable(trace, a.memory)
        a.write(HANDLERS[function](trace, a, *arguments, **keywords).node)

    return method


handles(np.ndarray.sort)(_in_place(np.sort))
handles(np.ndarray.partition)(_in_place(np.partition))


@on_host(np.lexsort)
def _by_keys(trace: Trace, keys: Any, axis: int = -1) -> Shape:
    if not isinstance(keys, list | tuple):
        return shape_of(trace, keys)[1:]
    if not all(isinstance(key, np.ndarray) for key in keys):
        trace.refuse("each key must be an array")
    note_paired(trace, *keys)
    return shape_of(trace, keys[0])


@on_host(np.median, np.nanmedian, fails_by=())
def _reduced(trace: Trace, a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Shape:
    axes = range(a.ndim) if axis is None else trace.axes(as_ints(axis), a.ndim)
    return tuple(
        1 if at in axes else size for at, size in enumerate(a.node.shape) if keepdims or at not in axes
    )


@on_host(np.percentile, np.quantile, np.nanpercentile, np.nanquantile, fails_by=["q", "weights"])
def _quantiles(
    trace: Trace,
    a: Tracer,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Tracer | None = None,
) -> Shape:
    if not np.iterable(axis):  # or else the weights have their axes in its order
        note_paired(trace, a, weights)
    return (*shape_of(trace, q), *_reduced(trace, a, axis, keepdims=keepdims))


@on_host(np.isin, fails_by=())
def _members(
    trace: Trace, element: Tracer, test_elements: Tracer, assume_unique: bool = False, invert: bool = False
) -> Shape:
    return element.node.shape


@on_host(np.unique)
def _distinct(
    trace: Trace,
    ar: Tracer,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> list[Shape]:
    count, shape = new_size(trace), ar.node.shape
    values, inverse = (count,), shape
    if axis is not None:
        axis = trace.axis(axis, ar.ndim)
        values, inverse = (*shape[:axis], count, *shape[axis + 1 :]), (shape[axis],)  # type: ignore[assignment]
    wanted = (True, return_index, return_inverse, return_counts)
    return [
        own for own, is_wanted in zip((values, (count,), inverse, (count,)), wanted, strict=True) if is_wanted
    ]


on_host(np.unique_values)(lambda trace, x: _distinct(trace, x))
on_host(np.unique_inverse)(lambda trace, x: _distinct(trace, x, return_inverse=True))
on_host(np.unique_counts)(lambda trace, x: _distinct(trace, x, return_counts=True))
on_host(np.unique_all)(lambda trace, x: _distinct(trace, x, True, True, True))


@on_host(np.intersect1d, np.union1d, np.setdiff1d, np.setxor1d)
def _set(
    trace: Trace, ar1: Tracer, ar2: Tracer, assume_unique: bool = False, return_indices: bool = False
) -> list[Shape]:
    return [(new_size(trace),)] * (3 if return_indices else 1)
