"""Traces the other forms of a ufunc: where=, its methods, the products among them, and any other library's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL
from geruntime.core.errors import GeTypeError
from geruntime.graph import dims
from geruntime.graph.dims import Shape
from geruntime.graph.routines import routine_of
from geruntime.tracing.arguments import as_axes, as_tracer, holds_tracer, lenient_axis, lift
from geruntime.tracing.composing import composes, in_miniature
from geruntime.tracing.handlers import HANDLERS, handles, wraps
from geruntime.tracing.hosting import call_like, on_host, rehearse, shape_of
from geruntime.tracing.results import laid_out_by
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer, is_weak
from geruntime.tracing.ufuncs import deliver, has_rule


@wraps(np.ufunc)
def _call(usual: Any, trace: Trace, ufunc: np.ufunc, *values: Any, where: Any = True, **keywords: Any) -> Any:
    if ufunc.__name__ in _PRODUCTS and getattr(np, ufunc.__name__, None) is ufunc:
        product = _PRODUCTS[ufunc.__name__](trace, *(as_tracer(trace, x) for x in values), **keywords)
        return laid_out_by(trace, product.node, partial(ufunc, **keywords), *values)
    handler = usual if has_rule(ufunc, _dtypes(values)) else _on_host
    if where is True:
        return handler(trace, ufunc, *values, **keywords)
    out, *others = keywords.pop("out", None) or [None]
    if others or not isinstance(out, Tracer):
        trace.refuse("where= can be traced only with one traced array as out=")
    if (mask := lift(trace, where)).dtype is not BOOL:
        trace.fail(f"where= must be boolean, not {mask.dtype}", GeTypeError)
    if ufunc is np.power and out.dtype.kind in "iu":
        trace.refuse("the powers that where= leaves out might raise")
    whole = HANDLERS[np.copy](trace, out)
    handler(trace, ufunc, *values, out=(whole,), **keywords)
    out.write(trace.where(mask, whole.node, out.node))
    return out


def _dtypes(values: Any) -> Iterator[np.dtype[Any]]:
    for x in values:
        if isinstance(x, np.ndarray | np.generic | complex):
            yield np.dtype(complex) if isinstance(x, complex) else x.dtype


def _on_host(trace: Trace, ufunc: np.ufunc, *values: Any, out: Any = None, **keywords: Any) -> Any:
    if ufunc.signature or (out and ufunc.nout > 1) or keywords.keys() - {"dtype"}:
        trace.refuse("this call cannot be traced")
    operands = [x if is_weak(x) else as_tracer(trace, x) for x in values]
    shape = trace.broadcast_shapes(*(shape_of(trace, x) for x in operands))
    model, routine = rehearse(ufunc, *in_miniature(operands), **keywords), routine_of(ufunc)
    shapes = [shape] * ufunc.nout
    result = call_like(trace, routine, model, shapes, operands, keywords, may_fail=not routine.is_allowed)
    return deliver(trace, result.node, out[0]) if out else result


# Products


def _dot_along_last(trace: Trace, a: Any, b: Any) -> Any:
    message = "the lengths along the axis differ, in shapes {} and {}"
    trace.require(a.node.shape[-1], [b.node.shape[-1]], message, a.node.shape, b.node.shape)
    terms = a * b
    return terms.any(-1) if terms.dtype == bool else terms.sum(-1, terms.dtype)


def _vecdot(trace: Trace, a: Any, b: Any, *, axis: int = -1) -> Any:
    return _dot_along_last(trace, np.moveaxis(a.conj(), axis, -1), np.moveaxis(b, axis, -1))


def _matvec(trace: Trace, a: Any, b: Any) -> Any:
    if a.ndim < 2 or not b.ndim:
        trace.fail("a matrix and a vector are needed")
    return (a @ b[..., None])[..., 0]


_PRODUCTS: dict[str, Callable[..., Any]] = {
    "vecdot": _vecdot,
    "matvec": _matvec,
    "vecmat": lambda trace, a, b: _matvec(trace, b.mT, a.conj()),
}


# Methods


def _outer(ufunc: np.ufunc, trace: Trace, a: Any, b: Any, /) -> Any:
    left, right = lift(trace, a), lift(trace, b)
    pairs = HANDLERS[np.ufunc](trace, ufunc, trace.reshape(left, (*left.shape, *[1] * right.rank)), right)
    if not isinstance(pairs, Tracer):
        trace.refuse("this call cannot be traced")
    return laid_out_by(trace, pairs.node, np.equal.outer, a, b)


def _method_on_host(
    ufunc: np.ufunc, method: str, trace: Trace, shape: Shape, *operands: Tracer, **keywords: Any
) -> Any:
    out = keywords.pop("out", None)
    first, *indices = in_miniature(operands)
    model = rehearse(getattr(ufunc, method), first, *map(np.zeros_like, indices), **in_miniature(keywords))
    if out and out[0].dtype != model.dtype:
        trace.refuse(f"out= can be traced only if it is {model.dtype}")
    routine = routine_of(ufunc, method)
    may_fail = (
        bool(indices) or holds_tracer([*keywords.values()]) or ufunc is np.power or not routine.is_allowed
    )
    result = call_like(trace, routine, model, shape, operands, keywords, may_fail=may_fail)
    return deliver(trace, result.node, out[0]) if out else result


def _reduce(
    ufunc: np.ufunc, trace: Trace, array: Any, axis: Any = 0, *, keepdims: bool = False, **keywords: Any
) -> Any:
    a = as_tracer(trace, array)
    axes = range(a.ndim) if lenient_axis(a.ndim, axis) is None else trace.axes(as_axes(axis), a.ndim)
    shape = tuple(
        1 if at in axes else size for at, size in enumerate(a.node.shape) if keepdims or at not in axes
    )
    return _method_on_host(ufunc, "reduce", trace, shape, a, axis=axis, keepdims=keepdims, **keywords)


def _accumulate(
    ufunc: np.ufunc, trace: Trace, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    a = as_tracer(trace, array)
    if ufunc is np.add and a.ndim and isinstance(axis, int) and out is None:
        return HANDLERS[np.cumsum](trace, a, axis, dtype)
    return _method_on_host(ufunc, "accumulate", trace, a.node.shape, a, axis=axis, dtype=dtype, out=out)


def _reduceat(
    ufunc: np.ufunc, trace: Trace, array: Any, indices: Any, axis: int = 0, dtype: Any = None
) -> Any:
    a, starts = as_tracer(trace, array), as_tracer(trace, indices)
    along, shape = trace.axis(axis, a.ndim), a.node.shape
    shape = (*shape[:along], *starts.node.shape, *shape[along + 1 :])
    return _method_on_host(ufunc, "reduceat", trace, shape, a, starts, axis=axis, dtype=dtype)


for _method, _handler in {
    "outer": _outer,
    "reduce": _reduce,
    "accumulate": _accumulate,
    "reduceat": _reduceat,
}.items():
    handles((np.ufunc, _method))(_handler)


@on_host(np.cumprod, fails_by=())
def _running_shape(trace: Trace, a: Tracer, axis: Any = None, dtype: Any = None) -> Shape:
    return (dims.product(a.node.shape),) if axis is None or not a.ndim else a.node.shape


handles(np.ndarray.cumprod)(HANDLERS[np.cumprod])


def _register_running(standard: Any, function: Any, identity: int) -> None:
    @composes(standard)
    def running(
        trace: Trace, x: Tracer, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and x.ndim > 1:
            trace.fail("For arrays which have more than one dimension ``axis`` argument is required.")
        totals = function(x, axis, dtype)
        if not include_initial:
            return totals
        along = trace.axis(axis or 0, totals.ndim)
        first = np.full_like(totals, identity, shape=(*totals.shape[:along], 1, *totals.shape[along + 1 :]))
        return np.concatenate([first, totals], along).node  # type: ignore[attr-defined]


_register_running(np.cumulative_sum, np.cumsum, 0)
_register_running(np.cumulative_prod, np.cumprod, 1)
