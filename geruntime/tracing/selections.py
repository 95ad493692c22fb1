"""Traces `x[mask]` without compacting it: every element is computed, and the mask says in the end which count."""

import operator
from collections.abc import Callable
from functools import partial
from types import EllipsisType, NoneType
from typing import Any, NoReturn

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeIndexError
from geruntime.graph import composites, dims, table
from geruntime.graph.ir import Node, Requirement
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import lift
from geruntime.tracing.handlers import HANDLERS, extends
from geruntime.tracing.indexing import NEEDS_COMPACTING, items_of
from geruntime.tracing.offsets import are_same
from geruntime.tracing.promotion import convert
from geruntime.tracing.results import laid_out_like
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer


class Selection(Tracer):
    """The elements or rows of `whole` that `mask` picks along its leading axes. It has no node, and no memory."""

    __slots__ = ("_origin", "mask", "whole")

    def __init__(self, whole: Tracer, mask: Node, /) -> None:
        self.builder, self.last_node = whole.builder, whole.last_node
        self.whole, self.mask, self._origin = whole, mask, whole.builder.origin
        self.is_scalar = self.is_view = self.is_weak = False

    def _refuse(self) -> NoReturn:
        self.builder.origin = self._origin
        self.builder.refuse(NEEDS_COMPACTING)

    node = memory = chain = property(_refuse)  # type: ignore[assignment]

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.rank + 1

    @property
    def count(self) -> Node:
        """Its length."""
        trace = self.builder
        return trace.reshape(trace.reduce(table.Sum, trace.cast(self.mask, INT64), range(self.mask.rank)), ())

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        length = Tracer(self.builder, Memory(self.count), is_scalar=True)
        length.is_weak = True
        return (length, *self.whole.shape[self.mask.rank :])

    @property
    def size(self) -> Any:
        return self.shape[0] * self._size(dims.product(self.last_node.shape[self.mask.rank :]))

    def padded(self, x: Node, filler: Any) -> Node:
        """Return x, of the shape of the whole, with `filler` where the mask leaves an element out."""
        return _chosen(self.builder, self.mask, x, self.builder.scalar(filler, x.dtype))

    def __repr__(self) -> str:
        return f"<selection from {self.whole!r}>"


def _chosen(trace: Trace, mask: Node, new: Node, old: Node) -> Node:
    return trace.where(
        composites.insert_axes(trace, mask, range(mask.rank, max(new.rank, old.rank))), new, old
    )


def has_selection(*operands: Any) -> bool:
    """Tell whether one of the arguments of a call is a Selection."""
    return Selection in map(type, operands)


# Indexing


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == np.bool_ and item.ndim > 0


def _has_mask(a: Any, key: Any, *value: Any) -> bool:
    return any(map(_is_mask, items_of(key)))


def _is_basic(item: Any) -> bool:
    return isinstance(item, slice | NoneType | EllipsisType | int | np.integer) and not isinstance(item, bool)


def _under_mask(trace: Trace, a: Tracer, key: Any) -> tuple[Tracer, Node, int]:
    """Return the view that an index shows but for its mask, the mask, and the axis of the view where that begins."""
    items = items_of(key)
    at = [*map(_is_mask, items)].index(True)
    before, mask, after = items[:at], lift(trace, items[at]), items[at + 1 :]
    is_last = [*map(type, before)] == [EllipsisType] and not after
    if not all(map(_is_basic, (*before, *after))) or (EllipsisType in map(type, before) and not is_last):
        trace.refuse("a mask can be traced only beside integers and slices")
    view: Tracer = HANDLERS[operator.getitem](trace, a, (*before, *[slice(None)] * mask.rank, *after))
    axis = view.ndim - mask.rank if is_last else sum(isinstance(x, slice | NoneType) for x in before)
    shape = view.node.shape[axis : axis + mask.rank]
    message = "a mask of shape {} does not match shape {}"
    for own, size in zip(mask.shape, shape, strict=True):
        if isinstance(own - size, int) and own != size:
            trace.fail(message.format(mask.shape, shape), GeIndexError)
        if own != size:
            demand = Requirement(own, (size,), message, (mask.shape, shape), trace.origin, GeIndexError)
            trace.requirements.setdefault(demand)
    return view, trace.assume_shape(mask, shape), axis


@extends(operator.getitem, when=lambda a, key: type(a) is Selection or _has_mask(a, key))
def _select(usual: Callable[..., Any], trace: Trace, a: Tracer, key: Any) -> Selection:
    if isinstance(a, Selection):
        first, *rest = items_of(key) or [None]
        if not (isinstance(first, slice) and first == slice(None) and all(map(_is_basic, rest))):
            trace.refuse(NEEDS_COMPACTING)
        return Selection(usual(trace, a.whole, (*[first] * a.mask.rank, *rest)), a.mask)
    view, mask, axis = _under_mask(trace, a, key)
    if axis:
        trace.refuse(NEEDS_COMPACTING)
    return Selection(HANDLERS[np.copy](trace, view), mask)


@extends(operator.setitem, when=_has_mask)
def _assign(usual: Callable[..., Any], trace: Trace, a: Tracer, key: Any, value: Any) -> None:
    view, mask, axis = _under_mask(trace, a, key)
    view.chain.require_writable(trace, view.memory)
    old, rank = view.node, view.ndim - mask.rank + 1
    if isinstance(value, Selection):
        if axis or value.ndim != rank or not are_same(value.mask, mask):
            trace.refuse("a selection can be written only through the mask that made it")
        new = convert(trace, value.whole, old.dtype)
    elif (new := convert(trace, value, old.dtype)).rank >= (1 if axis else rank):
        trace.refuse("an array with a value for each selected element cannot be traced; use np.where")
    spread = composites.insert_axes(trace, mask, range(axis))
    view.write(_chosen(trace, spread, trace.broadcast_to(new, old.shape), old))


# Elementwise calls


def _whole_of(trace: Trace, model: Selection, operand: Any) -> Any:
    """Return what stands for an operand in the call on all elements."""
    if isinstance(operand, Selection):
        if operand.ndim != model.ndim or not are_same(operand.mask, model.mask):
            trace.refuse("selections can be combined only if one mask has made them")
        return operand.whole
    if isinstance(operand, np.ndarray | list | tuple) and lift(trace, operand).rank >= model.ndim:
        trace.refuse(NEEDS_COMPACTING)
    return operand


@extends(
    np.ufunc, np.where, np.clip, np.ndarray.clip, np.astype, np.ndarray.astype, np.copy, np.ndarray.copy, np.round,
    np.around, np.ndarray.round, np.real, np.imag, np.ndarray.conj, np.ndarray.conjugate, np.angle, np.nan_to_num,
    when=has_selection,
)  # fmt: skip
def _elementwise(usual: Callable[..., Any], trace: Trace, *arguments: Any, **keywords: Any) -> Selection:
    given = [x for x in (*arguments, *keywords.values()) if isinstance(x, Selection)]
    model, out = given[0], keywords.pop("out", None)
    whole_of = partial(_whole_of, trace, model)
    wholes, keywords = [*map(whole_of, arguments)], {key: whole_of(x) for key, x in keywords.items()}
    if out is not None:
        if type(out) is not tuple or not isinstance(out[0], Selection):
            trace.refuse(NEEDS_COMPACTING)
        given.append(out[0])
        keywords["out"] = (whole_of(out[0]),)
    if arguments and isinstance(arguments[0], np.ufunc) and arguments[0].signature:
        trace.refuse(NEEDS_COMPACTING)
    if (
        arguments and arguments[0] is np.power and isinstance(arguments[2], Selection)
    ):  # a negative integer raises
        wholes[2] = laid_out_like(trace, model.padded(wholes[2].node, 1), wholes[2])
    result = usual(trace, *wholes, **keywords)
    return next((x for x in given if x.whole is result), Selection(result, model.mask))
