"""The pass that keeps products off the matrix kernel where they would not fill its blocks."""

import math

from geruntime.compiler.constants import viewed_constant
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Node
from geruntime.graph.layers import view_chain
from geruntime.graph.limits import MAX_ELEMENTS, MAX_RANK
from geruntime.graph.op import Kind

# A matrix product is thin if it sums this few terms, or if one matrix has this few results or this few terms in all.
# On Zen 3, plain loops then ran up to 2.5 times as fast as panels, and 15 times on batches of 3 x 3 matrices.
THIN_K, THIN_RESULTS, THIN_TERMS = 4, 16, 1024
# With fewer terms in the whole batch, either way takes microseconds, and the prebuilt product compiles sooner.
MIN_THIN_WORK = 1 << 14
# Terms for each element of the operands and the result. With more, panels pay. It also bounds the memory that the terms
# take if they cannot be fused into their sum.
MAX_THIN_REUSE = 4
MIN_STREAMED_COLUMNS = 64


def thin_products(b: Builder, node: Node) -> Node | None:
    """Turn a product that would not fill the matrix kernel's blocks into a sum of products, read where they lie.

    Each product takes a rounding of its own, so a result moves by at most half an ulp of the sum of their magnitudes.
    It overflows only where the matrix kernel's would.
    """
    if not isinstance(node.op, table.MatMul) or node.dtype.kind == "c":
        return None
    left, right = node.inputs
    k, columns = right.shape[-2:]
    if _streams_one_matrix(node):
        if columns == 1:
            right = b.reshape(right, (*right.shape[:-2], 1, k))
        else:
            left = b.reshape(left, (*left.shape[:-2], k, 1))
        return _dot(b, left, right, -1 if columns == 1 else -2)
    if not is_thin(node) or node.rank == MAX_RANK:
        return None
    left = b.reshape(left, (*left.shape, 1))
    right = b.reshape(right, (*right.shape[:-2], 1, k, columns))
    return b.reshape(_dot(b, left, right, -2), node.shape)


def _dot(b: Builder, left: Node, right: Node, axis: int) -> Node:
    """Return the sum of products along `axis`.

    The matrix kernel adds terms in order and unrounded, so they may be too large for a float, or for a sum in another
    order, and still cancel. Where that spoils the plain sum, one of the same terms scaled down takes its place.
    """
    total = b.reduce(table.Sum, b.apply("multiply", left, right), [axis])
    if total.dtype.kind != "f" or not isinstance(total.op, table.Sum):
        return total
    k = left.shape[axis]
    # A term that keeps a running sum finite is at most twice the largest float.
    scale = 2.0 ** ((k if isinstance(k, int) else MAX_ELEMENTS).bit_length() + 1)
    small, large = sorted((left, right), key=lambda x: dims.when_large(dims.product(x.shape)))
    terms = b.apply("multiply", b.apply("multiply", small, b.scalar(1 / scale, total.dtype)), large)
    careful = b.apply(
        "multiply", b.add(table.SecondSum(total.op.axes), terms, total), b.scalar(scale, total.dtype)
    )
    return b.where(b.apply("isfinite", total), total, careful)


def first_sums(b: Builder, node: Node) -> Node | None:
    """Keep only the plain sum of such a product, for a nest, where no product is the matrix kernel's."""
    match node:
        case Node(table.Where(), [_, total, Node(inputs=[Node(table.SecondSum()), _])]):
            return total
    return None


def is_thin(product: Node) -> bool:
    """Tell whether a product has short sums or small matrices, and makes little use of each element."""
    left, right, result = ([*map(dims.when_large, value.shape)] for value in (*product.inputs, product))
    k, results = left[-1], math.prod(result[-2:])
    is_small = k <= THIN_K or results <= THIN_RESULTS or results * k <= THIN_TERMS
    elements = sum(map(math.prod, (left, right, result)))
    return is_small and MIN_THIN_WORK <= math.prod(result) * k <= MAX_THIN_REUSE * elements


def _streams_one_matrix(product: Node) -> bool:
    """Tell whether a product has one row or one column, and so reads each element of its other operand once."""
    left, right = product.inputs
    *batch, rows, columns = product.shape
    matrix = left if columns == 1 else right
    is_reused = dims.product(matrix.shape[:-2]) != dims.product(batch)
    return 1 in (rows, columns) and not is_reused and (columns == 1 or not _is_read_in_rows(right))


def _is_read_in_rows(matrix: Node) -> bool:
    """Tell whether the matrix kernel reads a right operand at the memory's speed: packed, or where it lies."""
    *views, source = view_chain(matrix)
    is_turned = any(isinstance(view.op, table.Transpose) for view in views)
    is_wide = dims.when_large(matrix.shape[-1]) >= MIN_STREAMED_COLUMNS
    return bool(viewed_constant(matrix)) or (source.op.kind is Kind.LOAD and is_wide and not is_turned)
