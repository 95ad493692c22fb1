"""Traces `x[mask]` without compacting it: every element is computed, and the mask says in the end which count.

Only a call that needs the elements side by side makes an array of them, whose length then depends on values.
"""

import operator
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeIndexError, GeTypeError
from geruntime.graph import composites, dims, table
from geruntime.graph.ir import Node, Origin
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import lift
from geruntime.tracing.compacting import coordinates, flat_positions
from geruntime.tracing.handlers import HANDLERS, compact, extends
from geruntime.tracing.indexing import items_of
from geruntime.tracing.offsets import are_same
from geruntime.tracing.promotion import convert
from geruntime.tracing.results import laid_out_like, rehearsed
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer
from geruntime.tracing.ufuncs import has_rule


class Selection(Tracer):
    """The elements or rows of `whole` that `mask` picks along its leading axes. It has no memory, until it needs it."""

    __slots__ = ()
    selected: tuple[Tracer, Node, Origin]

    def __init__(self, whole: Tracer, mask: Node, /) -> None:
        self.builder, self.last_node = whole.builder, whole.last_node
        self.selected = whole, mask, whole.builder.origin
        self.is_scalar = self.is_view = self.is_weak = False
        self.builder.has_selections = True

    @property
    def whole(self) -> Tracer:
        return self.selected[0]

    @property
    def mask(self) -> Node:
        return self.selected[1]

    def compact(self) -> None:
        trace, x, rank = self.builder, self.whole.node, self.mask.rank
        later, trace.origin = trace.origin, self.selected[2]
        rows = trace.reshape(x, (dims.product(x.shape[:rank]), *x.shape[rank:]))
        picked = composites.take(trace, rows, flat_positions(trace, self.mask), 0)
        trace.origin = later
        array = rehearsed(trace, picked, lambda a: a[np.ones(a.shape[:rank], bool)], self.whole)
        vars(object)["__class__"].__set__(self, Tracer)  # since other names may refer to it
        Tracer.__init__(self, trace, array.memory)

    def _of_array(self, name: str) -> Any:
        self.compact()
        return getattr(self, name)

    node = property(lambda self: self._of_array("node"))
    memory = property(lambda self: self._of_array("memory"))
    chain = property(lambda self: self._of_array("chain"))

    @property  # type: ignore[misc]
    def dtype(self) -> np.dtype[Any]:
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.rank + 1

    @property
    def count(self) -> Node:
        """Its length."""
        trace = self.builder
        return trace.reshape(trace.reduce(table.Sum, trace.cast(self.mask, INT64), range(self.mask.rank)), ())

    @property  # type: ignore[misc]
    def shape(self) -> tuple[Any, ...]:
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


def _is_basic(item: Any) -> bool:
    return isinstance(item, slice | NoneType | EllipsisType | int | np.integer) and not isinstance(item, bool)


def _is_mask(item: Any) -> bool:
    if isinstance(item, list):
        return bool(item) and all(isinstance(x, bool | np.bool_) for x in item)
    return isinstance(item, np.ndarray) and item.dtype == np.bool_ and item.ndim > 0


def _has_mask(a: Any, key: Any, *value: Any) -> bool:
    return any(map(_is_mask, items_of(key)))


def _fitted(trace: Trace, mask: Node, shape: dims.Shape) -> Node:
    message = "a mask of shape {} does not match shape {}"
    if mask.rank != len(shape):
        trace.fail(message.format(mask.shape, shape), GeIndexError)
    for own, size in zip(mask.shape, shape, strict=True):
        if isinstance(own - size, int) and own != size:
            trace.fail(message.format(mask.shape, shape), GeIndexError)
        if own != size:
            trace.require_in_range(
                own, size, message, mask.shape, shape
            )  # first, so that its error is raised
            trace.require(own, [size], message, mask.shape, shape)
    return trace.assume_shape(mask, shape)


def _under_mask(trace: Trace, a: Tracer, key: Any) -> tuple[Tracer, Node, int] | None:
    """Return the view that an index shows but for its mask, the mask, and the axis of the view where that begins."""
    items = items_of(key)
    at = [*map(_is_mask, items)].index(True)
    before, mask, after = items[:at], lift(trace, items[at]), items[at + 1 :]
    is_last = [*map(type, before)] == [EllipsisType] and not after
    if not all(map(_is_basic, (*before, *after))) or (EllipsisType in map(type, before) and not is_last):
        return None
    view: Tracer = HANDLERS[operator.getitem](trace, a, (*before, *[slice(None)] * mask.rank, *after))
    axis = view.ndim - mask.rank if is_last else sum(isinstance(x, slice | NoneType) for x in before)
    return view, _fitted(trace, mask, view.node.shape[axis : axis + mask.rank]), axis


def _by_positions(trace: Trace, a: Tracer, key: Any) -> tuple[Any, ...]:
    """Return an index with the positions of each mask in its place."""
    items, positions, axis = items_of(key), [], 0
    ranks = [np.ndim(x) if _is_mask(x) else int(x is not None and x is not Ellipsis) for x in items]
    for item, rank in zip(items, ranks, strict=True):
        if _is_mask(item):
            mask = _fitted(trace, lift(trace, item), a.node.shape[axis : axis + rank])
            positions += [Tracer(trace, Memory(index)) for index in coordinates(trace, mask)]
        else:
            positions.append(item)
        axis += a.ndim - sum(ranks) if item is Ellipsis else rank
    return tuple(positions)


@extends(operator.getitem, when=lambda a, key: type(a) is Selection or _has_mask(a, key))
def _select(usual: Callable[..., Any], trace: Trace, a: Tracer, key: Any) -> Any:
    if isinstance(a, Selection):
        first, *rest = items_of(key) or [None]
        if isinstance(first, slice) and first == slice(None) and all(map(_is_basic, rest)):
            return Selection(usual(trace, a.whole, (*[first] * a.mask.rank, *rest)), a.mask)
    compact([a, key])
    found = _under_mask(trace, a, key) if _has_mask(a, key) else None
    if found and not found[2]:
        return Selection(HANDLERS[np.copy](trace, found[0]), found[1])
    return usual(trace, a, _by_positions(trace, a, key))


@extends(operator.setitem, when=_has_mask)
def _assign(usual: Callable[..., Any], trace: Trace, a: Tracer, key: Any, value: Any) -> None:
    compact([a, key])
    if found := _under_mask(trace, a, key):
        view, mask, axis = found
        view.chain.require_writable(trace, view.memory)
        old, rank = view.node, view.ndim - mask.rank + 1
        if isinstance(value, Selection):
            is_in_step = not axis and value.ndim == rank and are_same(value.mask, mask)
            new = convert(trace, value.whole, old.dtype) if is_in_step else None
        else:
            new = (
                convert(trace, value, old.dtype) if lift(trace, value).rank < (1 if axis else rank) else None
            )
        if new:
            spread = composites.insert_axes(trace, mask, range(axis))
            view.write(_chosen(trace, spread, trace.broadcast_to(new, old.shape), old))
            return
    if len(items_of(key)) == 1 and np.ndim(items_of(key)[0]) == a.ndim and np.ndim(value) > 1:
        trace.fail("assignment through a mask takes a number or a vector", GeTypeError)
    compact(value)
    usual(trace, a, _by_positions(trace, a, key), value)


# Elementwise calls


def _goes_with(trace: Trace, model: Selection, operand: Any) -> bool:
    """Tell whether an operand has a meaning in the call on all elements."""
    if isinstance(operand, Selection):
        return operand.ndim == model.ndim and are_same(operand.mask, model.mask)
    if isinstance(operand, np.ufunc):  # a host task would compute what the mask leaves out
        return not operand.signature and operand.nout == 1 and has_rule(operand, [model.dtype])
    return not isinstance(operand, np.ndarray | list | tuple) or lift(trace, operand).rank < model.ndim


@extends(
    np.ufunc, np.where, np.clip, np.ndarray.clip, np.astype, np.ndarray.astype, np.copy, np.ndarray.copy, np.round,
    np.around, np.ndarray.round, np.nan_to_num, np.real, when=has_selection,
)  # fmt: skip
def _elementwise(usual: Callable[..., Any], trace: Trace, *arguments: Any, **keywords: Any) -> Any:
    out = keywords.get("out")
    targets = [] if out is None else out if isinstance(out, tuple) else [out]
    operands = [*arguments, *(value for key, value in keywords.items() if key != "out"), *targets]
    given = [x for x in operands if isinstance(x, Selection)]
    model = given[0]
    is_in_step = all(isinstance(x, Selection) for x in targets) and all(
        _goes_with(trace, model, x) for x in operands
    )
    is_index = usual is HANDLERS[np.where] and len(arguments) == 1
    if is_index or not is_in_step:
        compact(operands)
        return usual(trace, *arguments, **keywords)

    def whole_of(operand: Any) -> Any:
        if isinstance(operand, tuple) and operand is out:
            return tuple(map(whole_of, targets))
        return operand.whole if isinstance(operand, Selection) else operand

    wholes = [*map(whole_of, arguments)]
    if arguments[0] is np.power and isinstance(arguments[2], Selection):  # a negative integer raises
        wholes[2] = laid_out_like(trace, model.padded(wholes[2].node, 1), wholes[2])
    result = usual(trace, *wholes, **{key: whole_of(value) for key, value in keywords.items()})
    return next((x for x in given if x.whole is result), Selection(result, model.mask))
