"""Reductions, and the softmaxes."""

import functools
from collections.abc import Callable, Sequence

from geruntime.core.dtypes import FLOAT64
from geruntime.graph import composites, dims
from geruntime.graph.ir import Node
from geruntime.graph.table import MAX, MIN, PROD, SUM, Op
from geruntime.onnx.ops.elementwise import divide
from geruntime.onnx.rules import OnnxBuilder, Static, lowers

Reduction = Callable[[OnnxBuilder, Node, Sequence[int]], Node]


def _floats(b: OnnxBuilder, x: Node) -> Node:
    return x if x.dtype.kind == "f" else b.cast(x, FLOAT64)


def _mean(b: OnnxBuilder, x: Node, axes: Sequence[int]) -> Node:
    count = dims.product(x.shape[axis] for axis in axes)
    return divide(b, b.reduce(SUM, x, axes), b.scalar(count, x.dtype))


def _sum_of_squares(b: OnnxBuilder, x: Node, axes: Sequence[int]) -> Node:
    return b.reduce(SUM, b.apply("multiply", x, x), axes)


def _log_sum_exp(b: OnnxBuilder, x: Node, axes: Sequence[int]) -> Node:
    x = _floats(b, x)
    peak = b.reduce(MAX, x, axes)
    shift = b.where(b.apply("isfinite", peak), peak, b.scalar(0, x.dtype))
    total = b.reduce(SUM, b.apply("exp", b.apply("subtract", x, shift)), axes)
    return b.apply("add", b.apply("log", total), shift)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda b, x, axes: b.reduce(SUM, b.apply("absolute", x), axes),
    "ReduceL2": lambda b, x, axes: b.apply("sqrt", _sum_of_squares(b, _floats(b, x), axes)),
    "ReduceLogSum": lambda b, x, axes: b.apply("log", b.reduce(SUM, _floats(b, x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda b, x, axes: b.reduce(MAX, x, axes),
    "ReduceMean": _mean,
    "ReduceMin": lambda b, x, axes: b.reduce(MIN, x, axes),
    "ReduceProd": lambda b, x, axes: b.reduce(PROD, x, axes),
    "ReduceSum": lambda b, x, axes: b.reduce(SUM, x, axes),
    "ReduceSumSquare": _sum_of_squares,
}


def _reduce(
    reduction: Reduction,
    b: OnnxBuilder,
    x: Node,
    axes: Static = (),
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Node:
    chosen = b.axes(b.ints(axes) or range(0 if noop_with_empty_axes else x.rank), x.rank)
    result = reduction(b, x, chosen)
    return result if keepdims else composites.drop_axes(b, result, chosen)


def _arg_extreme(
    op: Op, b: OnnxBuilder, x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Node:
    result = composites.arg_extreme(b, op, x, axis, last=bool(select_last_index))
    return result if keepdims else composites.drop_axes(b, result, [axis])


for _op_type, _reduction in _REDUCTIONS.items():
    lowers(_op_type, static="axes", widens=True)(functools.partial(_reduce, _reduction))
lowers("ArgMax")(functools.partial(_arg_extreme, MAX))
lowers("ArgMin")(functools.partial(_arg_extreme, MIN))


@lowers("GlobalAveragePool", widens=True)
def _global_average_pool(b: OnnxBuilder, x: Node) -> Node:
    return _mean(b, x, range(2, x.rank))


@lowers("GlobalMaxPool")
def _global_max_pool(b: OnnxBuilder, x: Node) -> Node:
    return b.reduce(MAX, x, range(2, x.rank))


def _softmax_axes(b: OnnxBuilder, x: Node, axis: int | None) -> Sequence[int]:
    if b.opset >= 13:
        return [-1 if axis is None else axis]
    return range(b.axis(1 if axis is None else axis, x.rank), x.rank)


@lowers("Softmax")
def _softmax(b: OnnxBuilder, x: Node, *, axis: int | None = None) -> Node:
    return composites.softmax(b, x, _softmax_axes(b, x, axis))


@lowers("LogSoftmax", widens=True)
def _log_softmax(b: OnnxBuilder, x: Node, *, axis: int | None = None) -> Node:
    axes = _softmax_axes(b, x, axis)
    shifted = b.apply("subtract", x, b.reduce(MAX, x, axes))
    return b.apply("subtract", shifted, b.apply("log", b.reduce(SUM, b.apply("exp", shifted), axes)))
