"""Traces the sums of products: dot, einsum and their kin. Each becomes a matrix product where it can."""

from collections.abc import Hashable, Sequence
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.graph import composites, dims, table
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_ints, as_tracer
from geruntime.tracing.handlers import HANDLERS, handles
from geruntime.tracing.promotion import promoted_arrays
from geruntime.tracing.results import laid_out_by, new_array, rehearsed
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


class Term(NamedTuple):
    """An operand with a label for each axis."""

    node: Node
    labels: Sequence[Hashable]


def _arranged(trace: Trace, term: Term, *groups: Sequence[Hashable]) -> Node:
    """Return the term with one axis for each group of labels."""
    sizes = dict(zip(term.labels, term.node.shape, strict=True))
    ordered = trace.transpose(term.node, [term.labels.index(label) for group in groups for label in group])
    return trace.reshape(ordered, [dims.product(sizes[label] for label in group) for group in groups])


def _summed(trace: Trace, term: Term, kept: Sequence[Hashable]) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    total = composites.drop_axes(trace, trace.reduce(table.Sum, term.node, axes), axes)
    return Term(total, [label for label in term.labels if label in kept])


def _diagonals(trace: Trace, term: Term) -> Term:
    """Return the term with each repeated label once."""
    for label in [label for label in dict.fromkeys(term.labels) if term.labels.count(label) > 1]:
        axes = [axis for axis, other in enumerate(term.labels) if other == label]
        rest = [axis for axis in range(term.node.rank) if axis not in axes]
        size = term.node.shape[axes[0]]
        for axis in axes:
            trace.require(term.node.shape[axis], [size], "shape {} has no such diagonal", term.node.shape)
        moved = trace.transpose(term.node, [*axes, *rest])
        node = composites.take_points(trace, moved, [trace.iota(size)] * len(axes), 0)
        term = Term(node, [label, *(term.labels[axis] for axis in rest)])
    return term


def _contracted(trace: Trace, a: Term, b: Term, kept: Sequence[Hashable]) -> Term:
    """Multiply two terms, and sum over the labels that are not `kept`."""
    a, b = _summed(trace, a, [*kept, *b.labels]), _summed(trace, b, [*kept, *a.labels])
    batch = [[label] for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left = _arranged(trace, a, *batch, rows, inner)
    if inner and rows and columns:
        product = composites.matmul(trace, left, _arranged(trace, b, *batch, inner, columns))
    else:
        # Nothing is used twice, so a fused multiply and sum beats a matrix kernel.
        right = _arranged(trace, b, *batch, [], columns, inner)
        pairs = trace.apply("multiply", composites.insert_axes(trace, left, [-2]), right)
        product = trace.reduce(table.Sum, pairs, [-1])
    sizes = dict(zip([*a.labels, *b.labels], [*a.node.shape, *b.node.shape], strict=True))
    labels = [*(label for (label,) in batch), *rows, *columns]
    return Term(trace.reshape(product, [sizes[label] for label in labels]), labels)


def _sum_of_products(trace: Trace, terms: Sequence[Term], output: Sequence[Hashable]) -> Node:
    """Contract terms of one dtype from left to right. Axes of one label must have one size."""
    dtype = terms[0].node.dtype
    sizes: dict[Hashable, dims.Dim] = {}
    fitted = []
    for node, labels in terms:
        shape = tuple(sizes.setdefault(label, size) for label, size in zip(labels, node.shape, strict=True))
        for size, wanted in zip(node.shape, shape, strict=True):
            trace.require(size, [wanted], "shape {} does not fit the other operands' {}", node.shape, shape)
        node = composites.widened(trace, trace.assume_shape(node, shape))
        fitted.append(_diagonals(trace, Term(node, labels)))
    result, *rest = fitted
    while rest:
        term, *rest = rest
        result = _contracted(
            trace, result, term, [*output, *(label for later in rest for label in later.labels)]
        )
    result = _summed(trace, result, output)
    return trace.cast(_arranged(trace, result, *([label] for label in output)), dtype)


def _labels(trace: Trace, subscripts: str, rank: int) -> list[Hashable]:
    """Return a letter for each axis, and for those under an ellipsis, their position from its end."""
    before, ellipsis, after = subscripts.partition("...")
    spare = rank - len(before) - len(after)
    if not set(before + after) <= set(ascii_letters) or spare < 0 or (spare and not ellipsis):
        trace.fail(f"the subscripts {subscripts!r} do not fit {rank} dimensions")
    return [*before, *range(-spare, 0), *after]


@handles(np.einsum)
def _einsum(trace: Trace, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Tracer:
    if not isinstance(subscripts, str):
        trace.refuse("subscripts as lists cannot be traced; give a string")
    inputs, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(operands):
        trace.fail(f"{subscripts!r} does not describe {len(operands)} operands")
    nodes = promoted_arrays(trace, *operands)
    terms = [Term(x, _labels(trace, text, x.rank)) for x, text in zip(nodes, inputs.split(","), strict=True)]
    present = [label for term in terms for label in term.labels]
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in inputs if present.count(letter) == 1))
    stacked = len({label for label in present if isinstance(label, int)})
    output = _labels(trace, wanted, len(wanted.replace("...", "")) + stacked)
    if len(set(output)) < len(output) or not set(output) <= set(present):
        trace.fail(f"the output's subscripts {wanted!r} must each be an operand's, once")
    if len(terms) == 1 and set(output) == set(present) and output:  # NumPy gives a view
        if len(output) < len(present):
            trace.refuse("a view of a diagonal cannot be traced here")
        return as_tracer(trace, operands[0]).viewed(
            lambda x: trace.transpose(x, [*map(present.index, output)])
        )
    # An axis of size 1 broadcasts against a longer one of its label.
    long = {
        label for node, labels in terms for label, size in zip(labels, node.shape, strict=True) if size != 1
    }
    for index, (node, labels) in enumerate(terms):
        units = [
            axis
            for axis, label in enumerate(labels)
            if label in long and node.shape[axis] == 1 == labels.count(label)
        ]
        remaining = [label for axis, label in enumerate(labels) if axis not in units]
        terms[index] = Term(composites.drop_axes(trace, node, units), remaining)
    result = _sum_of_products(trace, terms, output)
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
    product = _sum_of_products(trace, [Term(left, range(left.rank)), Term(right, labels)], output)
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


@handles(np.trace, np.ndarray.trace)
def _trace(trace: Trace, a: Tracer) -> Tracer:
    if a.ndim < 2:
        trace.fail("a trace needs at least two dimensions")
    steps = trace.iota(dims.minimum(*a.node.shape[:2]))
    total = HANDLERS[np.sum](trace, composites.take_points(trace, a.node, [steps, steps], 0), 0)
    return laid_out_by(trace, total.node, np.trace, a)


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
