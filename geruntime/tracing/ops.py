"""Operations that NumPy lacks. Each works in traced code, and on plain arrays too."""

import operator
from collections.abc import Sequence
from typing import Any

from geruntime.core.dtypes import FLOAT64
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites, convolution
from geruntime.graph.attention import attention as attend
from geruntime.graph.ir import Node
from geruntime.tracing.arguments import as_ints, lift
from geruntime.tracing.primitives import traceable
from geruntime.tracing.promotion import Operands
from geruntime.tracing.trace import Trace

__all__ = ["attention", "conv", "erf", "softmax"]


def _floats(trace: Trace, x: Any) -> Node:
    return composites.as_floats(trace, lift(trace, x))


def attention(q: Any, k: Any, v: Any, mask: Any = None, *, causal: bool = False, scale: Any = None) -> Any:
    """Return softmax(q @ k.T * scale) @ v, for operands of shape (..., heads, tokens, size).

    k and v may have fewer heads, each of which neighbouring heads of q share. `mask` broadcasts against the scores
    (..., heads, queries, keys): floats are added to them, and truth values say which keys are seen. With `causal`, the
    queries are the last tokens, and each sees no later key. A query that sees no key gives zeros. `scale` is
    1 / sqrt(size) unless given.
    """

    def build(trace: Trace) -> Node:
        promoted = Operands(trace, [q, k, v])
        dtype = promoted.common_dtype()
        queries, keys, values = promoted.converted([dtype if dtype.kind in "fc" else FLOAT64] * 3)
        masks = [] if mask is None else [lift(trace, mask)]
        factor = None if scale is None else lift(trace, scale)
        if factor is not None and (factor.rank or factor.dtype.kind == "c"):
            trace.fail(
                f"scale must be a real number, not {factor.dtype} of shape {factor.shape}", GeTypeError
            )
        return attend(trace, queries, keys, values, *masks, scale=factor, causal=bool(causal))

    return traceable("attention", build, q, k, v, *(x for x in (mask, scale) if x is not None))


def conv(
    x: Any,
    filters: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Any:
    """Return the cross-correlation of x (N, C, ...) with filters (O, C / groups, ...), plus a bias (O,).

    `stride`, `padding` and `dilation` are one number, or one for each spatial axis. An axis's padding, with zeros,
    may also be a pair: before and after.
    """
    operands = [x, filters] if bias is None else [x, filters, bias]

    def build(trace: Trace) -> Node:
        promoted = Operands(trace, operands)
        dtype = promoted.common_dtype()
        image, weights, *offsets = promoted.converted(
            [dtype if dtype.kind in "fc" else FLOAT64] * len(operands)
        )

        def each_axis(option: Any) -> Sequence[Any]:
            return option if isinstance(option, Sequence) else [option] * (image.rank - 2)

        try:
            ends = [as_ints(entry) for entry in each_axis(padding)]
            widths = [
                (before, after) for before, after in (pair * 2 if len(pair) == 1 else pair for pair in ends)
            ]
            strides, dilations = as_ints(each_axis(stride)), as_ints(each_axis(dilation))
            count = operator.index(groups)
        except (TypeError, ValueError):
            given = f"{stride=}, {padding=}, {dilation=}, {groups=}"
            trace.fail(f"expected integers, or pairs of them as an axis's padding; got {given}", GeTypeError)
        return convolution.conv(
            trace,
            image,
            weights,
            *offsets,
            widths=widths,
            strides=strides,
            dilations=dilations,
            groups=count,
        )

    return traceable("conv", build, *operands)


def erf(x: Any) -> Any:
    """Return the error function of each element."""
    return traceable("erf", lambda trace: trace.apply("erf", _floats(trace, x)), x)


def softmax(x: Any, *, axis: int | tuple[int, ...] = -1) -> Any:
    """Return exp(x) scaled to sum to 1 along `axis`, without overflow."""
    return traceable("softmax", lambda trace: composites.softmax(trace, _floats(trace, x), as_ints(axis)), x)
