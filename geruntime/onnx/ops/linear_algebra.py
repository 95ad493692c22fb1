"""Einsum, determinants, and what is built on a vector's norm."""

from collections.abc import Sequence

from geruntime.graph import composites, einsum, windows
from geruntime.graph.host import call_host
from geruntime.graph.ir import Node
from geruntime.graph.table import Max, Sum
from geruntime.onnx.ops.windows import PADDED_AWAY, SlidingWindow, added
from geruntime.onnx.rules import OnnxBuilder, lowers


@lowers("Einsum")
def _einsum(b: OnnxBuilder, *operands: Node, equation: str) -> Node:
    return einsum.einsum(b, *einsum.parsed(b, equation, operands))


@lowers("Det", widens=True)
def _determinant(b: OnnxBuilder, x: Node) -> Node:
    b.require(x.shape[-1], [x.shape[-2]], "matrices of shape {} are not square", x.shape)
    return call_host(b, "numpy.linalg.det", [(x.dtype, x.shape[:-2])], x)[0]


def _norm(b: OnnxBuilder, x: Node, axes: Sequence[int], p: float) -> tuple[Node, Node]:
    """Return a scale, and the norm of x over that. With it, no power overflows or vanishes."""
    if not p > 0:
        b.fail(f"p must be positive, not {p}")
    sizes = b.apply("absolute", x)
    peak = b.reduce(Max, sizes, axes)
    is_usable = b.apply("bitwise_and", b.apply("isfinite", peak), b.apply("less", 0, peak))
    scale = b.where(is_usable, peak, b.scalar(1, x.dtype))
    scaled = b.apply("divide", sizes, scale)
    total = b.reduce(Sum, scaled if p == 1 else b.apply("power", scaled, p), axes)
    return scale, total if p == 1 else b.apply("sqrt", total) if p == 2 else b.apply("power", total, 1 / p)


@lowers("LpNormalization", widens=True)
def _lp_normalization(b: OnnxBuilder, x: Node, *, axis: int, p: int) -> Node:
    scale, norm = _norm(b, x, [axis], p)
    return b.where(norm, b.apply("divide", b.apply("divide", x, scale), norm), b.scalar(0, x.dtype))


@lowers("GlobalLpPool", widens=True)
def _global_lp_pool(b: OnnxBuilder, x: Node, *, p: int) -> Node:
    return b.apply("multiply", *_norm(b, x, range(2, x.rank), p))


@lowers("LpPool", widens=True, limits=f"not {PADDED_AWAY}")
def _lp_pool(
    b: OnnxBuilder,
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    window, within = SlidingWindow.of(kernel_shape, strides, dilations), range(x.rank, 2 * x.rank - 2)
    widths = window.padding(x, auto_pad, pads)
    terms = window.over(b, x, added(widths, window.overhang(b, x, widths, ceil_mode)), b.scalar(0, x.dtype))
    return composites.drop_axes(b, b.apply("multiply", *_norm(b, terms, within, p)), within)


@lowers("LRN", widens=True)
def _local_response_normalization(
    b: OnnxBuilder, x: Node, *, alpha: float, beta: float, bias: float, size: int
) -> Node:
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)]
    squares = b.slide(windows.pad(b, b.apply("multiply", x, x), widths), 1, size)
    total = b.reshape(b.reduce(Sum, squares, [-1]), x.shape)
    return b.apply(
        "divide", x, b.apply("power", b.apply("add", b.apply("multiply", total, alpha / size), bias), beta)
    )
