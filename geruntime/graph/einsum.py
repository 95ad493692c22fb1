"""Sums of products with labelled axes. Each becomes a matrix product where it can."""

from collections.abc import Hashable, Sequence
from string import ascii_letters
from typing import NamedTuple

from geruntime.graph import composites, dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Node


class Term(NamedTuple):
    """An operand with a label for each axis."""

    node: Node
    labels: Sequence[Hashable]


def _arranged(b: Builder, term: Term, *groups: Sequence[Hashable]) -> Node:
    """Return the term with one axis for each group of labels."""
    sizes = dict(zip(term.labels, term.node.shape, strict=True))
    ordered = b.transpose(term.node, [term.labels.index(label) for group in groups for label in group])
    return b.reshape(ordered, [dims.product(sizes[label] for label in group) for group in groups])


def _summed(b: Builder, term: Term, kept: Sequence[Hashable]) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    total = composites.drop_axes(b, b.reduce(table.Sum, term.node, axes), axes)
    return Term(total, [label for label in term.labels if label in kept])


def _diagonals(b: Builder, term: Term) -> Term:
    """Return the term with each repeated label once."""
    for label in [label for label in dict.fromkeys(term.labels) if term.labels.count(label) > 1]:
        axes = [axis for axis, other in enumerate(term.labels) if other == label]
        rest = [axis for axis in range(term.node.rank) if axis not in axes]
        size = term.node.shape[axes[0]]
        for axis in axes:
            b.require(term.node.shape[axis], [size], "shape {} has no such diagonal", term.node.shape)
        moved = b.transpose(term.node, [*axes, *rest])
        node = composites.take_points(b, moved, [b.iota(size)] * len(axes), 0)
        term = Term(node, [label, *(term.labels[axis] for axis in rest)])
    return term


def _contracted(b: Builder, x: Term, y: Term, kept: Sequence[Hashable]) -> Term:
    """Multiply two terms, and sum over the labels that are not `kept`."""
    x, y = _summed(b, x, [*kept, *y.labels]), _summed(b, y, [*kept, *x.labels])
    batch = [[label] for label in x.labels if label in y.labels and label in kept]
    inner = [label for label in x.labels if label in y.labels and label not in kept]
    rows = [label for label in x.labels if label not in y.labels]
    columns = [label for label in y.labels if label not in x.labels]
    left = _arranged(b, x, *batch, rows, inner)
    if inner and rows and columns:
        product = composites.matmul(b, left, _arranged(b, y, *batch, inner, columns))
    else:
        # Nothing is used twice, so a fused multiply and sum beats a matrix kernel.
        right = _arranged(b, y, *batch, [], columns, inner)
        pairs = b.apply("multiply", composites.insert_axes(b, left, [-2]), right)
        product = b.reduce(table.Sum, pairs, [-1])
    sizes = dict(zip([*x.labels, *y.labels], [*x.node.shape, *y.node.shape], strict=True))
    labels = [*(label for (label,) in batch), *rows, *columns]
    return Term(b.reshape(product, [sizes[label] for label in labels]), labels)


def sum_of_products(b: Builder, terms: Sequence[Term], output: Sequence[Hashable]) -> Node:
    """Contract terms of one dtype from left to right. Axes of one label must have one size."""
    dtype = terms[0].node.dtype
    sizes: dict[Hashable, dims.Dim] = {}
    fitted = []
    for node, labels in terms:
        shape = tuple(sizes.setdefault(label, size) for label, size in zip(labels, node.shape, strict=True))
        for size, wanted in zip(node.shape, shape, strict=True):
            b.require(size, [wanted], "shape {} does not fit the other operands' {}", node.shape, shape)
        node = composites.widened(b, b.assume_shape(node, shape))
        fitted.append(_diagonals(b, Term(node, labels)))
    result, *rest = fitted
    while rest:
        term, *rest = rest
        result = _contracted(b, result, term, [*output, *(label for later in rest for label in later.labels)])
    result = _summed(b, result, output)
    return b.cast(_arranged(b, result, *([label] for label in output)), dtype)


def _labels(b: Builder, subscripts: str, rank: int) -> list[Hashable]:
    """Return a letter for each axis, and for those under an ellipsis, their position from its end."""
    before, ellipsis, after = subscripts.partition("...")
    spare = rank - len(before) - len(after)
    if not set(before + after) <= set(ascii_letters) or spare < 0 or (spare and not ellipsis):
        b.fail(f"the subscripts {subscripts!r} do not fit {rank} dimensions")
    return [*before, *range(-spare, 0), *after]


def parsed(b: Builder, subscripts: str, nodes: Sequence[Node]) -> tuple[list[Term], list[Hashable]]:
    """Return the terms of an equation, and the labels of its output."""
    inputs, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(nodes):
        b.fail(f"{subscripts!r} does not describe {len(nodes)} operands")
    terms = [Term(x, _labels(b, text, x.rank)) for x, text in zip(nodes, inputs.split(","), strict=True)]
    present = [label for term in terms for label in term.labels]
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in inputs if present.count(letter) == 1))
    stacked = len({label for label in present if isinstance(label, int)})
    output = _labels(b, wanted, len(wanted.replace("...", "")) + stacked)
    if len(set(output)) < len(output) or not set(output) <= set(present):
        b.fail(f"the output's subscripts {wanted!r} must each be an operand's, once")
    return terms, output


def einsum(b: Builder, given: Sequence[Term], output: Sequence[Hashable]) -> Node:
    """Return the value of an equation."""
    terms = list(given)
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
        terms[index] = Term(composites.drop_axes(b, node, units), remaining)
    return sum_of_products(b, terms, output)
