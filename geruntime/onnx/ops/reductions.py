"""Reductions, scans, and the softmaxes."""

import functools
from collections.abc import Callable, Sequence

from geruntime.core.dtypes import FLOAT64, INT64
from geruntime.graph import composites, dims, windows
from geruntime.graph.host import call_host
from geruntime.graph.ir import Node
from geruntime.graph.table import Cast, Max, Min, Prod, Reduce, Sum
from geruntime.onnx.ops.elementwise import divide
from geruntime.onnx.rules import OnnxBuilder, Static, lowers

Reduction = Callable[[OnnxBuilder, Node, Sequence[int]], Node]


def _mean(b: OnnxBuilder, x: Node, axes: Sequence[int]) -> Node:
    count = dims.product(x.shape[axis] for axis in axes)
    if x.dtype.kind == "f":  # ONNX Runtime's mean of nothing is 0.
        return b.apply("divide", b.reduce(Sum, x, axes), dims.maximum(count, 1))
    # A mean fits its dtype where the sum may not.
    if x.dtype.itemsize < 8:
        return divide(b, b.reduce(Sum, b.cast(x, INT64), axes), b.scalar(count, INT64))
    whole, rest = (b.reduce(Sum, b.apply(op, x, count), axes) for op in ("floor_divide", "remainder"))
    floor = b.apply("add", whole, b.apply("floor_divide", rest, count))
    is_inexact = b.apply("not_equal", b.apply("remainder", rest, count), 0)
    return b.apply(
        "add", floor, b.cast(b.apply("bitwise_and", b.apply("less", floor, 0), is_inexact), x.dtype)
    )


def _sum_of_squares(b: OnnxBuilder, x: Node, axes: Sequence[int]) -> Node:
    return b.reduce(Sum, b.apply("multiply", x, x), axes)


def _log_sum_exp(b: OnnxBuilder, x: Node, axes: Sequence[int]) -> Node:
    x = composites.as_floats(b, x)
    peak = b.reduce(Max, x, axes)
    shift = b.where(b.apply("isfinite", peak), peak, b.scalar(0, x.dtype))
    total = b.reduce(Sum, b.apply("exp", b.apply("subtract", x, shift)), axes)
    return b.apply("add", b.apply("log", total), shift)


def _saturating(reduction: Reduction) -> Reduction:
    """Make an integer total that does not fit its dtype the nearest that does, as in ONNX Runtime."""

    def saturating(b: OnnxBuilder, x: Node, axes: Sequence[int]) -> Node:
        is_sizes = x in b.folder.known and b.folder.known[x].dtype == object
        if x.dtype.kind == "f" or is_sizes:
            return reduction(b, x, axes)
        exact, rounded = reduction(b, x, axes), reduction(b, b.cast(x, FLOAT64), axes)
        error = b.apply("absolute", b.apply("subtract", rounded, b.cast(exact, FLOAT64)))
        fits = b.apply("less", error, 2.0 ** (8 * x.dtype.itemsize - 1))
        return b.where(fits, exact, b.cast(rounded, x.dtype))

    return saturating


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": _saturating(lambda b, x, axes: b.reduce(Sum, b.apply("absolute", x), axes)),
    "ReduceL2": lambda b, x, axes: b.apply("sqrt", _sum_of_squares(b, composites.as_floats(b, x), axes)),
    "ReduceLogSum": lambda b, x, axes: b.apply("log", b.reduce(Sum, composites.as_floats(b, x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda b, x, axes: b.reduce(Max, x, axes),
    "ReduceMean": _mean,
    "ReduceMin": lambda b, x, axes: b.reduce(Min, x, axes),
    "ReduceProd": _saturating(lambda b, x, axes: b.reduce(Prod, x, axes)),
    "ReduceSum": _saturating(lambda b, x, axes: b.reduce(Sum, x, axes)),
    "ReduceSumSquare": _saturating(_sum_of_squares),
}


def _reduce(
    reduction: Reduction,
    b: OnnxBuilder,
    x: Node,
    axes: Static = (),
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Node:
    chosen = b.axes(b.ints(axes) or range(0 if noop_with_empty_axes else x.rank), x.rank)
    result = reduction(b, x, chosen)
    return result if keepdims else composites.drop_axes(b, result, chosen)


def _arg_extreme(
    op: type[Reduce], b: OnnxBuilder, x: Node, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Node:
    axis = b.axis(axis, x.rank)
    result = composites.arg_extreme(b, op, x, axis, last=bool(select_last_index), skips_nan=True)
    if (
        x.dtype.kind == "f"
    ):  # ONNX Runtime starts from the first element, and nothing compares better than a NaN.
        result = b.where(b.apply("isnan", composites.span(b, x, axis, 0, 1)), b.scalar(0, INT64), result)
    return result if keepdims else composites.drop_axes(b, result, [axis])


for _op_type, _reduction in _REDUCTIONS.items():
    lowers(_op_type, static="axes", widens=True)(functools.partial(_reduce, _reduction))
lowers("ArgMax")(functools.partial(_arg_extreme, Max))
lowers("ArgMin")(functools.partial(_arg_extreme, Min))


def _running(b: OnnxBuilder, x: Node, ufunc: str, axis: int) -> Node:
    """Return a scan that NumPy computes."""
    return call_host(b, f"numpy.{ufunc}.accumulate", [(x.dtype, x.shape)], x, axis=axis, dtype=x.dtype)[0]


def _cumulative(ufunc: str, b: OnnxBuilder, x: Node, axis: Node, *, exclusive: int, reverse: int) -> Node:
    (along,) = b.axes(b.ints(axis), x.rank)
    order = {along: slice(None, None, -1 if reverse else 1)}
    x = composites.slice_axes(b, x, order)
    if exclusive:
        identity = b.scalar(int(ufunc == "multiply"), x.dtype)
        shifted = windows.pad(b, x, [(int(own == along), 0) for own in range(x.rank)], value=identity)
        x = b.assume_shape(shifted, x.shape)
    return composites.slice_axes(
        b, b.cumsum(x, along) if ufunc == "add" else _running(b, x, ufunc, along), order
    )


lowers("CumSum", static="axis")(functools.partial(_cumulative, "add"))
lowers("CumProd", static="axis", widens=True)(functools.partial(_cumulative, "multiply"))


@lowers("LogCumSumExp", widens=True)
def _log_cumulative_sum_exp(b: OnnxBuilder, x: Node, *, axis: int) -> Node:
    return _running(b, b.cast(x, FLOAT64), "logaddexp", b.axis(axis, x.rank))


@lowers("GlobalAveragePool")
def _global_average_pool(b: OnnxBuilder, x: Node) -> Node:
    return composites.mean(b, x, range(2, x.rank))


@lowers("GlobalMaxPool")
def _global_max_pool(b: OnnxBuilder, x: Node) -> Node:
    return b.reduce(Max, x, range(2, x.rank))


def _softmax_axes(b: OnnxBuilder, x: Node, axis: int) -> Sequence[int]:
    return [axis] if b.opset >= 13 else range(b.axis(axis, x.rank), x.rank)


@lowers("Softmax")
def _softmax(b: OnnxBuilder, x: Node, *, axis: int) -> Node:
    return composites.softmax(b, x, _softmax_axes(b, x, axis))


@lowers("Hardmax")
def _hardmax(b: OnnxBuilder, x: Node, *, axis: int) -> Node:
    axis = b.axis(axis, x.rank)
    rows = x if b.opset >= 13 else b.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    first = _arg_extreme(Max, b, rows, axis=axis, keepdims=1)
    return b.reshape(b.cast(b.apply("equal", composites.positions(b, rows, axis), first), x.dtype), x.shape)


@lowers("LogSoftmax", widens=True)
def _log_softmax(b: OnnxBuilder, x: Node, *, axis: int) -> Node:
    axes = _softmax_axes(b, x, axis)
    shifted = b.apply("subtract", x, b.reduce(Max, x, axes))
    return b.apply("subtract", shifted, _log_normalizer(b, shifted, axes))


def _log_normalizer(b: OnnxBuilder, shifted: Node, axes: Sequence[int]) -> Node:
    """Return log(sum(exp(shifted))) where the maximum is 0, keeping terms that 1 + them would round away."""
    is_peak = b.apply("equal", shifted, 0)
    others = b.reduce(Sum, b.where(is_peak, b.scalar(0, shifted.dtype), b.apply("exp", shifted)), axes)
    peaks = b.reduce(Sum, b.cast(is_peak, shifted.dtype), axes)
    return b.apply("log1p", b.apply("add", others, b.apply("subtract", peaks, 1)))


def _unrounded(x: Node) -> Node:
    """Return what the rule of a narrow float's op widened or rounded."""
    return x.inputs[0] if isinstance(x.op, Cast) and x.origin.op_type.startswith("Reduce") else x


@lowers("Log")
def _log(b: OnnxBuilder, x: Node) -> Node:
    """Take the logarithm, as accurately as LogSoftmax does where the graph spells that op out."""
    total = _unrounded(x)
    if isinstance(total.op, Sum) and (powers := _unrounded(total.inputs[0])).op.name == "exp":
        (shifted,) = powers.inputs
        peak = _unrounded(shifted.inputs[1]) if shifted.op.name == "subtract" else None
        if peak and peak.op == Max(total.op.axes) and _unrounded(peak.inputs[0]) is shifted.inputs[0]:
            wide = composites.widened(b, shifted)
            return b.cast(_log_normalizer(b, wide, total.op.axes), x.dtype)
    return b.apply("log", x)
