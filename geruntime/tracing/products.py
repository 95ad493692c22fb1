"""Traces the sums of products: dot, einsum and their kin. Each becomes a matrix product where it can."""

from typing import Any

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.graph import composites, dims, table
from geruntime.graph.einsum import Term, einsum, parsed, sum_of_products
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_ints, as_tracer
from geruntime.tracing.handlers import handles
from geruntime.tracing.promotion import promoted_arrays
from geruntime.tracing.results import laid_out_by, new_array, rehearsed
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


@handles(np.einsum)
def _einsum(trace: Trace, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Tracer:
    if not isinstance(subscripts, str):
        trace.refuse("subscripts as lists cannot be traced; give a string")
    nodes = promoted_arrays(trace, *operands)
    terms, output = parsed(trace, subscripts, nodes)
    present = [label for term in terms for label in term.labels]
    if len(terms) == 1 and set(output) == set(present) and output:  # NumPy gives a view
        if len(output) < len(present):
            trace.refuse("a view of a diagonal cannot be traced here")
        return as_tracer(trace, operands[0]).viewed(
            lambda x: trace.transpose(x, [*map(present.index, output)])
        )
    result = einsum(trace, terms, output)
    if optimize:
        # Which pair NumPy contracts first depends on the real sizes.
        models = (np.broadcast_to(0.0, [*map(dims.when_large, x.shape)]) for x in nodes)
        optimize, _ = np.einsum_path(subscripts, *models, optimize=optimize)
    return rehearsed(trace, result, lambda *x: np.einsum(subscripts, *x, optimize=optimize), *operands)


@handles(np.tensordot)
def _tensordot(trace: Trace, a: Any, b: Any, axes: Any = 2) -> Tracer:
    left, right = promoted_arrays(trace, a, b)
    ours, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    pairs = dict(
        zip(trace.axes(as_ints(theirs), right.rank), trace.axes(as_ints(ours), left.rank), strict=True)
    )
    labels = [pairs.get(axis, left.rank + axis) for axis in range(right.rank)]
    output = [label for label in [*range(left.rank), *labels] if label not in pairs.values()]
    product = sum_of_products(trace, [Term(left, range(left.rank)), Term(right, labels)], output)
    return new_array(trace, product)


def _paired(trace: Trace, a: Any, b: Any, axis_of_b: int) -> Node:
    left, right = promoted_arrays(trace, a, b)
    if 0 in (left.rank, right.rank):
        return trace.apply("multiply", left, right)
    if right.rank == 1 or (right.rank == 2 and axis_of_b == -2):
        return composites.matmul(trace, left, right)
    return _tensordot(trace, left, right, (-1, axis_of_b)).node


handles(np.dot, np.ndarray.dot)(
    lambda trace, a, b: laid_out_by(trace, _paired(trace, a, b, -2), np.dot, a, b)
)
handles(np.inner)(lambda trace, a, b: laid_out_by(trace, _paired(trace, a, b, -1), np.inner, a, b))


@handles(np.outer)
def _outer(trace: Trace, a: Any, b: Any) -> Node:
    left, right = (composites.flattened(trace, x) for x in promoted_arrays(trace, a, b))
    return trace.apply("multiply", composites.insert_axes(trace, left, [1]), right)


@handles(np.convolve)
def _convolve(trace: Trace, a: Any, v: Any, mode: str = "full") -> Node:
    signal, kernel = promoted_arrays(trace, a, v)
    if (signal.rank, kernel.rank) != (1, 1) or mode not in ("full", "same", "valid"):
        trace.refuse("only two vectors, in the mode full, same or valid, can be traced")
    if isinstance(spare := signal.shape[0] - kernel.shape[0], int) and spare < 0:
        signal, kernel = kernel, signal
    (size,) = kernel.shape
    trace.require_at_most(size, signal.shape[0], "the second vector, of size {}, must be the shorter", size)
    weights = composites.slice_axes(trace, kernel, {0: slice(None, None, -1)})
    middle = composites.matmul(trace, trace.slide(signal, 0, size), weights)
    if mode == "valid":
        return middle
    before, after = (size - 1, size - 1) if mode == "full" else (size // 2, (size - 1) // 2)
    head = _overhanging(trace, signal, weights, -before, before)
    tail = _overhanging(trace, signal, weights, middle.shape[0], after)
    return trace.concat([head, middle, tail], 0)


def _overhanging(trace: Trace, signal: Node, weights: Node, start: dims.Dim, count: dims.Dim) -> Node:
    """Weigh `count` windows from `start` on. Zeros will not do for what they lack: 0 times infinity is NaN."""
    (size,) = weights.shape
    span = trace.apply("add", trace.iota(count + size), trace.scalar(start, INT64))
    places = trace.apply("remainder", span, trace.scalar(signal.shape[0], INT64))
    is_inside, values = (
        composites.span(trace, trace.slide(line, 0, size), 0, 0, count)
        for line in (trace.apply("equal", places, span), composites.take(trace, signal, places, 0))
    )
    factors = (composites.widened(trace, x) for x in (values, weights))
    products = trace.apply("multiply", *factors)
    terms = trace.where(is_inside, products, trace.scalar(0, products.dtype))
    return trace.cast(trace.reshape(trace.reduce(table.Sum, terms, [1]), [count]), signal.dtype)
