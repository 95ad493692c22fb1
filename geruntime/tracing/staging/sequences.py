"""Indexing, and stepping through ranges, arrays, tuples and lists."""

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeIndexError
from geruntime.graph import dims
from geruntime.graph.dims import Dim
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.promotion import stored
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.staging.integers import as_constant, as_index, is_integer, make_sizes, of_dim
from geruntime.tracing.staging.numbers import chosen, for_each_type, kinds_of, number, truth_of
from geruntime.tracing.staging.surroundings import MAX_ITEMS, Surroundings, code_points, mapping_item
from geruntime.tracing.staging.trace import LONGEST_FIXED_AXIS, LoopTrace
from geruntime.tracing.staging.values import Indexed, Items, Letter, Mixed, Outer, Range, Table, is_array
from geruntime.tracing.tracer import Scalar, Tracer

# Where a loop has to be unrolled, it may have this many trips.
MAX_UNROLLED = 64
_UNLIKE_ITEMS = (
    "the items are not numbers of one type, and which is meant depends on values; make them one array"
)


class Sequences:
    """What the items of each kind of value are."""

    def __init__(self, trace: LoopTrace, around: Surroundings) -> None:
        self._trace, self._around = trace, around

    def opened(self, value: Any) -> Any:
        """Return a tuple or a table for a sequence from around the loop, and any other value as it is."""
        if type(value) is not Outer:
            return value
        real, is_bytes = value.value, type(value.value) in (bytes, bytearray, str)
        is_named_tuple = isinstance(real, tuple) and type(real).__getitem__ is tuple.__getitem__
        if type(real) is range:
            parts = (
                self._around.part(value, f"{value.label}.{x}", operator.attrgetter(x))
                for x in Range.__slots__
            )
            return Range(*parts)
        if type(real) is not list and not is_named_tuple and not is_bytes:
            self._trace.refuse(
                f"only Python can look into {value.label}, a {type(real).__name__}; use an array"
            )
        if (is_bytes or len(real) > LONGEST_FIXED_AXIS) and (table := self._around.table(value)):
            return table
        if len(real) > MAX_ITEMS:
            self._trace.refuse(f"the items of {value.label} are not numbers of one type; make it an array")
        return self._around.items(value)

    def length(self, value: Any) -> Any:
        """Return `len(value)`."""
        value = self.opened(value)
        if type(value) is Range:
            return self.indexed(value).length
        array = value.array if type(value) is Table else value
        return array.shape[0] if isinstance(array, Tracer) and array.ndim else len(array)

    def indexed(self, value: Any) -> Indexed:
        """Return `iter(value)`."""
        value = self.opened(value)
        if type(value) is Indexed:
            return value
        if type(value) is Range:
            return Indexed(self._trips(value), partial(_item_of_range, value))
        if type(value) is str and len(value) > LONGEST_FIXED_AXIS:
            value = self._text(value)
        if type(value) is Items:
            value.body = None  # Python would see it grow
        is_unrolled = type(value) in (tuple, Items, str)
        return Indexed(self.length(value), partial(self.item, value), (value,), is_unrolled)

    def _text(self, text: str) -> Table:
        return Table(Tracer(self._trace, Memory(self._trace.constant(code_points(text)))), True, is_text=True)

    def _trips(self, steps: Range) -> Any:
        start, stop, step = steps.start, steps.stop, steps.step
        if type(step) is int and abs(step) == 1:
            return larger(self._trace, stop - start if step > 0 else start - stop, 0)
        return larger(self._trace, -((start - stop) // step), 0)

    def unrolled(self, value: Any, count: int | None = None) -> list[Any]:
        """Return all the items, of which there must be few: `count` of them, if that is given."""
        items = self.indexed(value)
        if count not in (None, length := self.few(items)):
            self._trace.fail(f"{length} values cannot be unpacked into {count}")
        return list(map(items.item, range(length)))

    def few(self, items: Indexed) -> int:
        """Return the number of some items that have to be taken one by one."""
        reason = "the number of items depends on values; fill an array of a known size instead"
        length = as_constant(self._trace, items.length, reason)
        if length > MAX_UNROLLED:
            self._trace.refuse(
                f"it has over {MAX_UNROLLED} items to take one by one; fill an array in a loop instead"
            )
        return length

    def item(self, value: Any, key: Any) -> Any:
        """Return `value[key]`."""
        trace = self._trace
        if type(value) is Outer and isinstance(value.value, dict):
            key = (
                key
                if type(key) is str
                else as_constant(trace, key, "only Python can look a value up in a dict")
            )
            if type(value.value).__getitem__ is not dict.__getitem__ or key not in value.value:
                trace.refuse(f"only Python can look {key!r} up in {value.label}")
            return self._around.part(value, f"{value.label}[{key!r}]", partial(mapping_item, key))
        value = self.opened(value)
        if type(value) is str and isinstance(key, Tracer | Mixed):
            value = self._text(value)
        if isinstance(value, Tracer):
            return value[self._key(value, key)]
        if type(value) is Table and (is_integer(key) or type(key) is slice):
            part = value.array[self._key(value.array, key)]
            if part.ndim:
                return replace(value, array=part)
            found = python_number(trace, part.node) if value.is_weak else part
            return Letter(found) if value.is_text else found
        if type(value) not in (tuple, Items, str):
            trace.refuse("only Python can index this")
        if type(key) is slice:
            ends = key.start, key.stop, key.step
            part = value[slice(*(None if x is None else as_constant(trace, x, _UNLIKE_ITEMS) for x in ends))]
            return self.new_list(part) if type(value) is Items else part
        key = as_index(trace, key)
        if type(key) is int or not value or not _are_numbers(list(value)):
            return value[as_constant(trace, key, _UNLIKE_ITEMS)]
        trace.check_indices(key.node, len(value))
        position = key % len(value)
        return chosen(trace, [(truth_of(trace, position == at), item) for at, item in enumerate(value)])

    def stepped(self, target: Any, key: Any) -> Range | None:
        """Return the positions of a slice whose step depends on values, which no view could show."""
        if not is_array(target) or type(key) is not slice or not isinstance(key.step, Tracer | Mixed):
            return None
        trace, size, step = self._trace, self.length(target), as_index(self._trace, key.step)
        start, stop = (x if x is None else as_index(trace, x) for x in (key.start, key.stop))
        for is_unusual in (step <= 0, *(end < 0 for end in (start, stop) if end is not None)):
            trace.leave_to_python(truth_of(trace, is_unusual))
        return Range(
            0 if start is None else start, size if stop is None else smaller(trace, stop, size), step
        )

    def place(self, target: Any, key: Any) -> Any:
        """Return an index to write through: for such a slice, an array of its positions."""
        if (steps := self.stepped(target, key)) is None:
            return key
        trace = self._trace
        count = trace.size_of(stored(trace, self._trips(steps), INT64), target.last_node.shape[0])
        return Tracer(trace, Memory(trace.iota(count))) * steps.step + steps.start

    def assign_item(self, target: Any, key: Any, value: Any) -> None:
        """Carry out `target[key] = value`."""
        trace = self._trace
        if type(target) is Items:
            self.require_changeable(target)
            target[as_constant(trace, key, _UNLIKE_ITEMS)] = value
            return
        if not isinstance(target, Tracer):
            trace.refuse("a compiled loop can write only into an array; use one for this list or dict")
        value, dtype = self.plain(value), target.last_node.dtype
        if type(value) is Mixed or type(value) in (tuple, list):

            def converted(x: Any) -> Any:
                node = stored(trace, x, dtype)
                return (
                    np.array(x, dtype.numpy, like=target)
                    if node.rank
                    else number(trace, node, dtype.numpy.type)
                )

            value = for_each_type(trace, converted, value)
        target[self._key(target, key)] = value

    def new_list(self, items: Any) -> Items:
        """Return a list that the open body may change."""
        made = Items(items)
        made.body = self._trace.open_bodies[-1]
        return made

    def require_changeable(self, items: Items) -> None:
        """Insist that the length and the items of a list can be followed."""
        if items.body is not self._trace.open_bodies[-1]:
            self._trace.refuse(
                "a list that is made within the loop changes in an inner loop or a branch; use an array"
            )

    def plain(self, value: Any) -> Any:
        """Return an argument as NumPy's handlers take it."""
        is_list = type(value) is Items or (type(value) is Outer and type(value.value) is list)
        is_buffer = type(value) is Outer and type(value.value) in (bytes, bytearray)
        value = self.opened(value)
        if type(value) is tuple or type(value) is Items:
            return (list if is_list else tuple)(map(self.plain, value))
        if is_buffer or type(value) is Letter or (type(value) is Table and value.is_text):
            self._trace.refuse("only Python can compute with text; take ord() of its characters")
        if type(value) is Range:
            return self.unrolled(value)
        return value.array if type(value) is Table else value

    def _key(self, array: Tracer, key: Any) -> Any:
        items = [self.plain(item) for item in (key if type(key) is tuple else [key])]
        # Past a mask or an ellipsis the axes are not counted, which only forgoes a simpler spelling.
        sizes: list[Dim | None] = [*array.last_node.shape]
        for at, item in enumerate(items):
            is_counted = item is None or type(item) is slice or is_integer(item)
            sizes = sizes if is_counted else []
            size = sizes.pop(0) if sizes and item is not None else None
            if type(item) is slice:
                items[at] = self._slice(item, size)
            elif type(item) is Mixed:
                if not is_integer(item):
                    self._trace.fail("only integers are valid indices", GeIndexError)
                items[at] = as_index(self._trace, item)
            elif type(item) is DynamicSize:
                items[at] = self._from_the_end(item, size)
        return tuple(items) if type(key) is tuple else items[0]

    def _slice(self, part: slice, size: Dim | None) -> slice:
        trace = self._trace
        start, stop = (None if end is None else as_index(trace, end) for end in (part.start, part.stop))
        make_sizes(trace, [start, stop])
        step = (
            None if part.step is None else as_constant(trace, part.step, "a slice's step depends on values")
        )
        if type(start) is Scalar or type(stop) is Scalar:
            return slice(start, stop, step)
        if type(stop) is DynamicSize and stop.dim == size and (step or 1) > 0:
            stop = None
        return slice(self._from_the_end(start, size), self._from_the_end(stop, size), step)

    def _from_the_end(self, position: Any, size: Dim | None) -> Any:
        """Return `len(a) - 1` as -1, of which more can be proved."""
        gap = position.dim - size if type(position) is DynamicSize and size is not None else None
        if size is None or not isinstance(gap, int) or gap >= 0:
            return position
        self._trace.require_at_most(-gap, size, "an axis of {} is too short for the loop as compiled", size)
        return gap


def _item_of_range(steps: Range, position: Any) -> Any:
    offset = position if type(steps.step) is int and steps.step == 1 else position * steps.step
    return offset if type(steps.start) is int and steps.start == 0 else steps.start + offset


def _are_numbers(values: list[Any]) -> bool:
    """Tell whether these are all numbers, or tuples of one length that have numbers in the same places."""
    if all(type(value) is tuple and len(value) == len(values[0]) for value in values):
        return all(_are_numbers(list(column)) for column in zip(*values, strict=True))
    return all(map(kinds_of, values))


def larger(trace: LoopTrace, a: Any, b: Any) -> Any:
    """Return the larger of two Python integers, as a size if both are."""
    if {type(a), type(b)} <= {int, DynamicSize}:
        return of_dim(trace, dims.maximum(getattr(a, "dim", a), getattr(b, "dim", b)))
    return python_number(trace, trace.apply("maximum", stored(trace, a, INT64), stored(trace, b, INT64)))


def smaller(trace: LoopTrace, a: Any, b: Any) -> Any:
    """Return the smaller of two Python integers, as a size if both are."""
    if {type(a), type(b)} <= {int, DynamicSize}:
        return of_dim(trace, dims.minimum(getattr(a, "dim", a), getattr(b, "dim", b)))
    return python_number(trace, trace.apply("minimum", stored(trace, a, INT64), stored(trace, b, INT64)))


def zipped(trace: LoopTrace, parts: list[Indexed]) -> Indexed:
    """Return `zip(*parts)`."""
    return Indexed(
        reduce(partial(smaller, trace), (part.length for part in parts)),
        lambda position: tuple(part.item(position) for part in parts),
        tuple(parts),
        any(part.is_unrolled for part in parts),
    )


def product_of(parts: list[Indexed]) -> Indexed:
    """Return `itertools.product(*parts)`."""

    def item(position: Any) -> tuple[Any, ...]:
        found = []
        for part in parts[:0:-1]:
            position, at = divmod(position, part.length)
            found.append(part.item(at))
        return parts[0].item(position), *found[::-1]

    length = reduce(operator.mul, (part.length for part in parts))
    return Indexed(length, item, tuple(parts), all(part.is_unrolled for part in parts))


def enumerated(items: Indexed, start: Any) -> Indexed:
    """Return `enumerate(items, start)`."""
    counter = partial(_item_of_range, Range(start, None))
    return Indexed(items.length, lambda at: (counter(at), items.item(at)), (items,), items.is_unrolled)


def backwards(items: Indexed) -> Indexed:
    """Return `reversed(items)`."""
    return Indexed(items.length, lambda at: items.item(items.length - 1 - at), (items,), items.is_unrolled)
