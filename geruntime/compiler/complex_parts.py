"""The passes that work on the parts of complex numbers."""

import numpy as np

from geruntime.compiler.thin_products import is_thin
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Node
from geruntime.graph.op import OPS

# Between this and its reciprocal, a square that overflows or vanishes is still on the right side of the radius.
MAX_RADIUS = 1e15
# In each product of a batch. On Zen 3, real products were faster than NumPy's BLAS up to 4 x 4, and slower beyond.
MAX_TERMS = 64


def _parts(b: Builder, z: Node) -> list[Node]:
    return [b.add(table.ComplexPart(is_imaginary), z) for is_imaginary in (False, True)]


def complex_sums(b: Builder, node: Node) -> Node | None:
    """Turn a sum or a running sum of complex numbers into two of floats."""
    if node.dtype.kind != "c" or type(node.op) not in (table.Sum, table.CumSum):
        return None
    sums = [b.add(node.op, part) for part in _parts(b, node.inputs[0])]
    return b.apply("join_parts", *(b.cast(total, node.dtype) for total in sums))


def complex_products(b: Builder, node: Node) -> Node | None:
    """Turn a product of many tiny complex matrices into four of real ones."""
    if node.dtype.kind != "c" or not isinstance(node.op, table.MatMul) or not is_thin(node):
        return None
    if dims.when_large(dims.product(node.shape[-2:]) * node.inputs[0].shape[-1]) > MAX_TERMS:
        return None
    (left_re, left_im), (right_re, right_im) = (_parts(b, z) for z in node.inputs)
    re = b.apply("subtract", b.add(node.op, left_re, right_re), b.add(node.op, left_im, right_im))
    im = b.apply("add", b.add(node.op, left_re, right_im), b.add(node.op, left_im, right_re))
    return b.apply("join_parts", b.cast(re, node.dtype), b.cast(im, node.dtype))


def magnitude_tests(b: Builder, node: Node) -> Node | None:
    """Compare abs(z) with a constant by its square. The answer is that for a magnitude within 2 ulp."""
    if node.op not in (OPS["less"], OPS["less_equal"]):
        return None
    is_outside = isinstance(node.inputs[0].op, table.Constant)
    match node.inputs[::-1] if is_outside else node.inputs:
        case [Node(table.Cast(), [Node(op, [z])]) as size, Node(table.Constant(radius))] if (
            op is OPS["absolute"] and z.dtype.kind == "c" and z.dtype.itemsize == 2 * size.dtype.itemsize
        ):
            if size.dtype.kind != "f" or radius.ndim or not 1 / MAX_RADIUS < radius < MAX_RADIUS:
                return None
        case _:
            return None
    # The largest square whose rounded root is inside the circle, or on it if that counts as inside.
    is_inside = np.less_equal if (node.op is OPS["less_equal"]) != is_outside else np.less
    near = radius * radius + np.spacing(radius * radius) / 2 * np.arange(-12, 13, dtype=radius.dtype)
    limit = b.scalar(near[is_inside(np.sqrt(near), radius)].max(), size.dtype)
    square = b.apply("add", *(b.apply("multiply", part, part) for part in _parts(b, z)))
    if is_outside:  # an infinite part decides, even beside a NaN
        return b.apply("bitwise_or", b.apply("less", limit, square), b.apply("isinf", z))
    return b.apply("less_equal", square, limit)
