"""Traces the NumPy functions that make an array from sizes and numbers alone."""

from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT64, INT64
from geruntime.core.integers import ceil_div
from geruntime.graph import composites, dims
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_ELEMENTS
from geruntime.tracing.arguments import as_dim, dtype_argument, lift
from geruntime.tracing.handlers import HANDLERS, handles
from geruntime.tracing.offsets import size_from
from geruntime.tracing.promotion import Operands, convert
from geruntime.tracing.results import new_array, rehearsed
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Scalar, Tracer

# These are costly enough to be traced even where no array goes into them.
COMPUTED = (np.hanning, np.hamming, np.blackman, np.fft.fftfreq, np.fft.rfftfreq)
# NumPy hands these to a traced value only if it is given as `like=`, if at all.
MAKERS: tuple[Any, ...] = (
    np.array, np.asarray, np.asanyarray, np.zeros, np.empty, np.ones, np.full, np.eye, np.identity, np.arange,
    np.linspace, np.ascontiguousarray, np.asfortranarray, np.indices, np.tri, *COMPUTED,
)  # fmt: skip


def _size(trace: Trace, size: Any) -> Dim:
    if _is_computed(size) and not trace.is_in_body:
        return size_from(trace, trace.cast(size.node, INT64), MAX_ELEMENTS)
    return as_dim(size)


def _is_computed(number: Any) -> bool:
    """Tell whether this is an integer that depends on values."""
    return type(number) is Scalar and number.dtype.kind == "i"


def _shape(trace: Trace, sizes: Any) -> Shape:
    shape = tuple(
        _size(trace, size)
        for size in (sizes if isinstance(sizes, list | tuple) or np.ndim(sizes) else [sizes])
    )
    for size in shape:
        trace.require_at_most(0, size, "negative dimensions are not allowed, as in shape {}", shape)
    return shape


def _placed(trace: Trace, node: Node, order: Any = "C", device: Any = None) -> Tracer:
    if device not in (None, "cpu"):
        trace.fail(f"NumPy has no device {device!r}")
    if order not in ("C", "F"):
        trace.refuse(f"order={order!r} cannot be traced; give 'C' or 'F'")
    if order == "C":
        return new_array(trace, node)
    return rehearsed(trace, node, lambda: np.empty((2,) * node.rank, order="F"), as_array=True)


@handles(np.full)
def _full(
    trace: Trace, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Tracer:
    value = (
        lift(trace, fill_value) if dtype is None else convert(trace, fill_value, dtype_argument(trace, dtype))
    )
    return _placed(trace, trace.broadcast_to(value, _shape(trace, shape)), order, device)


@handles(np.zeros, np.empty)
def _zeros(trace: Trace, shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Tracer:
    return _full(trace, shape, 0.0, dtype, order, device=device)


@handles(np.ones)
def _ones(trace: Trace, shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Tracer:
    return _full(trace, shape, 1.0, dtype, order, device=device)


@handles(np.eye)
def _eye(
    trace: Trace,
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
) -> Tracer:
    rows, columns = map(trace.iota, _shape(trace, (N, N if M is None else M)))
    diagonal = trace.apply("add", composites.insert_axes(trace, rows, [1]), trace.scalar(as_dim(k), INT64))
    ones = trace.cast(trace.apply("equal", diagonal, columns), dtype_argument(trace, dtype, FLOAT64))
    return _placed(trace, ones, order, device)


handles(np.identity)(lambda trace, n, dtype=None: _eye(trace, n, dtype=dtype))


@handles(np.tri)
def _tri(trace: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tracer:
    triangle: Tracer = HANDLERS[np.tril](trace, _ones(trace, (N, N if M is None else M), dtype), k)
    return triangle


@handles(np.indices)
def _indices(trace: Trace, dimensions: Any, dtype: Any = int) -> Tracer:
    grid = composites.full(trace, (1, *_shape(trace, dimensions)), 0, dtype_argument(trace, dtype))
    places = (composites.positions(trace, grid, axis) for axis in range(1, grid.rank))
    return new_array(
        trace, trace.concat([trace.broadcast_to(trace.cast(x, grid.dtype), grid.shape) for x in places], 0)
    )


@handles(np.arange)
def _arange(trace: Trace, start: Any, /, stop: Any = None, step: Any = None, dtype: Any = None) -> Tracer:
    numbers = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    wanted = dtype_argument(trace, dtype, INT64)
    if all(type(x) is int or issubclass(type(x), np.signedinteger | DynamicSize) for x in numbers):
        first, last, gap = map(as_dim, numbers)
        # NumPy steps in the dtype itself, which shows in a narrow one.
        is_exact = wanted in (INT64, FLOAT64) or ((first, gap) == (0, 1) and wanted.itemsize >= 4)
        if isinstance(gap, int) and gap and is_exact:
            span = dims.maximum(last - first if gap > 0 else first - last, 0)
            values = trace.iota(ceil_div(span, abs(gap)))
            values = values if gap == 1 else trace.apply("multiply", values, trace.scalar(gap, INT64))
            values = values if first == 0 else trace.apply("add", values, trace.scalar(first, INT64))
            return new_array(trace, trace.cast(values, wanted))
    is_whole = all(type(x) in (int, DynamicSize) or _is_computed(x) for x in numbers[:2]) and step is None
    if is_whole and wanted in (INT64, FLOAT64) and any(map(_is_computed, numbers)) and not trace.is_in_body:
        low, high = (convert(trace, x, INT64) for x in numbers[:2])
        count = trace.apply("maximum", trace.apply("subtract", high, low), trace.scalar(0, INT64))
        places = trace.iota(size_from(trace, count, MAX_ELEMENTS))
        return new_array(trace, trace.cast(trace.apply("add", places, low), wanted))
    if any(isinstance(x, Tracer) for x in numbers):
        trace.refuse("the length of this range depends on values; use np.linspace, or scale np.arange(n)")
    return new_array(trace, trace.copy_in(np.arange(*numbers, dtype=dtype)))


@handles(np.linspace)
def _linspace(
    trace: Trace, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Tracer:
    (count,) = _shape(trace, (num,))
    first, last, zero = Operands(trace, [start, stop, 0.0]).promoted()
    if first.rank or last.rank or first.dtype.kind != "f" or first.dtype.itemsize < 4:
        trace.refuse("only ends that are real numbers of 32 bits or more can be traced")
    places, span = trace.iota(count), trace.apply("subtract", last, first)
    steps, gaps = trace.cast(places, zero.dtype), trace.scalar(dims.maximum(count - endpoint, 1), zero.dtype)
    gap = trace.apply("divide", span, gaps)
    shares = trace.apply("multiply", trace.apply("divide", steps, gaps), span)  # for a gap that underflows
    offsets = trace.where(trace.cast(gap, BOOL), trace.apply("multiply", steps, gap), shares)
    values = trace.apply("add", offsets, first)
    if endpoint:
        is_last = trace.apply("equal", places, trace.scalar(dims.maximum(count - 1, 1), INT64))
        values = trace.where(is_last, last, values)
    wanted = dtype_argument(trace, dtype, values.dtype)
    return new_array(
        trace, trace.cast(trace.apply("floor", values) if wanted.kind in "iu" else values, wanted)
    )


@handles(np.logspace)
def _logspace(
    trace: Trace, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0
) -> Any:
    if np.ndim(base):
        trace.refuse("only one base can be traced")
    return HANDLERS[np.ufunc](trace, np.power, base, _linspace(trace, start, stop, num, endpoint))
