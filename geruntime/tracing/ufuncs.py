"""Traces NumPy's ufuncs, and the functions that are elementwise in all but name."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT64
from geruntime.core.errors import GeTypeError
from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.graph.op import OPS
from geruntime.graph.reference_ops import largest_finite
from geruntime.tracing import special
from geruntime.tracing.arguments import dtype_argument, lift
from geruntime.tracing.handlers import handles
from geruntime.tracing.promotion import Operands, convert, fits, numpy_stand_in
from geruntime.tracing.results import laid_out_by, laid_out_like, miniature_of
from geruntime.tracing.trace import Trace, as_int
from geruntime.tracing.tracer import Tracer, is_weak
from geruntime.tracing.ufunc_rules import RULES, plain_power, root_or_power, takes_root

_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


def _rule(ufunc: np.ufunc) -> Callable[..., Any] | None:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc:
        return special.ufunc_rule(ufunc)
    return RULES.get(name) or ((lambda b, *nodes: b.apply(name, *nodes)) if name in OPS else None)


def has_rule(ufunc: np.ufunc, dtypes: Iterable[np.dtype[Any]]) -> bool:
    """Tell whether a ufunc on such arrays becomes generated code, and no host task."""
    is_numpys = getattr(np, ufunc.__name__, None) is ufunc
    return _rule(ufunc) is not None and (is_numpys or all(dtype.kind != "c" for dtype in dtypes))


@handles(np.ufunc)
def call_ufunc(
    trace: Trace,
    ufunc: np.ufunc,
    *values: Any,
    out: tuple[Any, ...] | None = None,
    dtype: Any = None,
    is_operator: bool = False,
) -> Tracer:
    """Trace `ufunc(*values)`. The few with two results, which only users call, give a pair."""
    name, rule = ufunc.__name__, _rule(ufunc)
    if rule is None:
        trace.refuse("this call cannot be traced")
    if name in _COMPARISONS and any(isinstance(value, int) and isinstance(value, Tracer) for value in values):
        values = _as_exact_integers(trace, values)
    operands = Operands(trace, values)
    dtypes = operands.loop_dtypes(ufunc, None if dtype is None else dtype_argument(trace, dtype))
    if name in _COMPARISONS and not all(map(fits, values, dtypes)):
        # Every element lies on the same side of a number that its dtype cannot hold.
        outcome = bool(
            ufunc(*(value if type(value) is int else np.zeros((), dtypes[0].numpy) for value in values))
        )
        shape = next(lift(trace, value).shape for value in values if type(value) is not int)
        result = composites.full(trace, shape, outcome, BOOL)
    elif ufunc is np.power and takes_root(dtypes[0], is_operator=is_operator, is_weak=is_weak(values[1])):
        result = root_or_power(trace, *operands.converted(dtypes))
    else:
        result = rule(trace, *operands.converted(dtypes))
    if isinstance(result, tuple):
        pairs = zip(result, out or (None, None), strict=True)
        return tuple(deliver(trace, x, to, *values) for x, to in pairs)
    if ufunc.signature and out is None:
        return laid_out_by(trace, result, ufunc, *values)
    return deliver(trace, result, out and out[0], *values)


@handles(operator.pow)
def _scalar_power(trace: Trace, base: Any, exponent: Any) -> Node:
    operands = Operands(trace, [base, exponent])
    return plain_power(trace, *operands.converted(operands.loop_dtypes(np.power)))


def _as_exact_integers(trace: Trace, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Make a traced Python integer an int64 beside integers, whose own dtype may be too small for it."""
    if Operands(trace, values).common_dtype().kind not in "iu":
        return values
    return tuple(lift(trace, x) if isinstance(x, Tracer) and x.is_weak else x for x in values)


def deliver(trace: Trace, result: Node, out: Any, *operands: Any) -> Tracer:
    """Return `result` as a new array laid out like `operands`, or write it to `out` and return that."""
    if out is None:
        return laid_out_like(trace, result, *operands)
    if not isinstance(out, Tracer) or out.is_scalar:
        trace.refuse("a traced result cannot be written into a plain array; write a = a + b for a += b")
    wanted = out.last_node.dtype
    if not np.can_cast(numpy_stand_in(result.dtype), numpy_stand_in(wanted), "same_kind"):
        trace.fail(f"cannot cast the output from {result.dtype} to {wanted}", GeTypeError)
    out.write(result)
    return out


@handles(np.where)
def _where(trace: Trace, condition: Any, x: Any, y: Any, /) -> Tracer:
    chosen = trace.where(lift(trace, condition), *Operands(trace, [x, y]).promoted())
    return laid_out_like(trace, chosen, condition, x, y, as_array=True)


@handles(np.clip)
def _clip_function(
    trace: Trace,
    a: Any,
    a_min: Any = ...,
    a_max: Any = ...,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tracer:
    if a_min is ... and a_max is ...:
        return _clip(trace, a, min, max, out)
    if a_min is ... or a_max is ... or min is not None or max is not None:
        trace.fail("give the bounds as a_min and a_max, or as min and max")
    return _clip(trace, a, a_min, a_max, out)


@handles(np.ndarray.clip)
def _clip(trace: Trace, a: Any, min: Any = None, max: Any = None, out: Any = None) -> Tracer:
    a = lift(trace, a) if is_weak(a) else a
    dtype = lift(trace, a).dtype
    low, high = min, max
    # A Python integer beyond the dtype's range on its own side clips nothing.
    bounds = {"maximum": None if not fits(low, dtype) and low < 0 else low}
    bounds["minimum"] = None if not fits(high, dtype) and high > 0 else high
    bounds = {op: bound for op, bound in bounds.items() if bound is not None}
    if not bounds:
        return call_ufunc(trace, np.positive, a, out=None if out is None else (out,))
    result, *limits = Operands(trace, [a, *bounds.values()]).promoted()
    for op, limit in zip(bounds, limits, strict=True):
        result = trace.apply(op, result, limit)
    return deliver(trace, result, out, a, low, high)


@handles(np.round, np.around, np.ndarray.round)
def _round(trace: Trace, a: Tracer, decimals: int = 0) -> Tracer:
    rounded = _rounded(trace, a.node, as_int(decimals))
    if a.dtype.kind in "iu" and np.round(small := miniature_of(a), decimals) is small:  # before NumPy 2.4
        return a
    return laid_out_by(trace, rounded, lambda x: np.round(x, decimals), a)


def _rounded(trace: Trace, x: Node, decimals: int) -> Node:
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if x.dtype.kind in "bc":
        trace.refuse(f"rounding {x.dtype} cannot be traced")
    if not decimals:
        return trace.apply("rint", x)
    real = x if x.dtype.kind == "f" else trace.cast(x, FLOAT64)
    scale = trace.scalar(10.0 ** abs(decimals), real.dtype)
    up, down = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    return trace.cast(trace.apply(down, trace.apply("rint", trace.apply(up, real, scale)), scale), x.dtype)


@handles(np.nan_to_num)
def _nan_to_num(trace: Trace, x: Tracer, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tracer:
    node = x.node
    if node.dtype.kind == "c":
        trace.refuse("this call cannot be traced on complex numbers")
    if node.dtype.kind != "f":
        return laid_out_by(trace, node, np.copy, x)
    limit = largest_finite(node.dtype)
    high, low, missing = (
        convert(trace, value, node.dtype)
        for value in (limit if posinf is None else posinf, -limit if neginf is None else neginf, nan)
    )
    bounded = trace.where(
        trace.apply("isinf", node), trace.where(trace.apply("signbit", node), low, high), node
    )
    return laid_out_by(trace, trace.where(trace.apply("isnan", node), missing, bounded), np.copy, x)
