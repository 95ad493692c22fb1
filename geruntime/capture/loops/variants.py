"""A loop that has been compiled for one kind of variables: what to feed it, and what its results stand for."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from geruntime.capture.segment import may_overlap_itself
from geruntime.core.errors import GeError
from geruntime.graph import dims, table
from geruntime.graph.dims import Sizes
from geruntime.graph.feeds import bind_sizes
from geruntime.graph.reference_ops import Array
from geruntime.runtime.model import Model
from geruntime.runtime.recent import Recent
from geruntime.tracing.memory_order import axis_order
from geruntime.tracing.staging import forms
from geruntime.tracing.staging.numbers import NUMBERS, PYTHON_NUMBERS, Number
from geruntime.tracing.staging.sources import LoopSource
from geruntime.tracing.staging.stacks import CAPACITY, Appended, Stack
from geruntime.tracing.staging.staged import COUNTER, StagedLoop
from geruntime.tracing.staging.statements import BROKE
from geruntime.tracing.staging.values import UNBOUND
from geruntime.tracing.staging.windows import base_of, window_of

MAX_SIZES = 256


class Misfit(Exception):
    """The graph is the right one, but these arrays are not for it. Another may take views of these `bases`."""

    def __init__(self, reason: str, bases: frozenset[int] = frozenset()) -> None:
        super().__init__(reason)
        self.bases = bases


class Variant:
    """A staged loop and its model. A position counts among the model's inputs, and a place among its results."""

    def __init__(self, source: LoopSource, staged: StagedLoop, model: Model) -> None:
        self.source, self.staged, self.model = source, staged, model
        self.may_break = staged.forms[BROKE] != forms.Same(False)
        at = {node: position for position, node in enumerate(staged.graph.inputs.values())}
        self._fed = [(at[node], slot) for node, slot in staged.reads.feeds.items()]
        self._starts = [(at[node], start) for node, start in staged.starts.items()]
        self.end, self.room = at[staged.end], at[staged.room] if staged.room else None
        # Each result that an input takes up again.
        self.carried = [(at[node], place) for place, node in enumerate(staged.state) if node]
        self._carried_arrays = [at[node] for node in staged.state if node and node.rank]
        self.places: dict[Any, int] = {}
        place = 0
        for name, form in staged.forms.items():
            self.places[name], place = place, place + len(forms.types_of(form))
        self.places |= {memory: place + number for number, memory in enumerate(staged.memories)}
        self.counter = at[staged.state[self.places[COUNTER]]]  # type: ignore[index]
        self._numbers = [
            (at[staged.state[self.places[name]]], slot, staged.forms[name])  # type: ignore[index]
            for name, slot in staged.numbers.items()
        ]
        self._identities = [
            self.places[name] + offset
            for name in staged.assigned
            for offset in forms.identities_in(staged.forms[name])
        ]
        # The position of each array that is written.
        self.written = {
            x: next(at for at, slot in self._fed if slot == staged.reads.arrays[x][0]) for x in staged.written
        }
        self._array_slots = [slot for slot, _ in staged.reads.arrays]
        self._size_slots = [slot for slot, _ in staged.reads.sizes]
        self._blanks: Recent[Hashable, list[Any]] = Recent(MAX_SIZES)
        # What the latest runs have shown: the sizes, the seconds of a trip at those, the trips, and the most
        # items that a trip has appended to a list.
        self.sizes: Hashable = None
        self.pace, self.trips, self.appends = 0.0, 0, 1.0
        # How many trips it made before it last failed.
        self.interval = 0
        # How many of the first trips Python has to make, so that no array of the caller's is left behind.
        self.first_trips = int(staged.appends_first_value)

    def arrays_in(self, slots: Sequence[Any]) -> list[Array]:
        """Return the arrays from around the loop."""
        return [slots[slot] for slot in self._array_slots]

    def feeds(self, slots: Sequence[Any]) -> tuple[list[Any], Hashable] | None:
        """Return the inputs but for the counter's, and their sizes; or None if they need another graph."""
        arrays = self.arrays_in(slots)
        sizes = *[array.shape for array in arrays], *[slots[slot] for slot in self._size_slots]
        feeds = self._blanks.get(sizes, lambda: self._blank(slots)).copy()
        if not feeds:
            return None
        for position, slot, form in self._numbers:
            if (encoded := form.encoded(slots[slot], self.staged.tags)) is None:  # type: ignore[union-attr]
                return None
            feeds[position : position + len(encoded)] = encoded
        for position, slot in self._fed:
            feeds[position] = slots[slot]
        for position in self._carried_arrays:  # as results are, so that one set of kernels takes both
            feeds[position] = np.asarray(feeds[position], order="C")
        for index in self.staged.written:
            _require_writable(arrays, index)
        return feeds, sizes

    def _blank(self, slots: Sequence[Any]) -> list[Any]:
        """Return the inputs that depend on sizes alone, or nothing if the graph does not take these sizes."""
        graph = self.staged.graph
        inputs = list(graph.inputs.values())
        shapes = {position: np.shape(slots[slot]) for position, slot in self._fed}
        pairs = (pair for at, shape in shapes.items() for pair in zip(inputs[at].shape, shape, strict=True))
        sizes = Sizes({str(dim): size for dim, size in pairs if dims.label_of(dim)} | {str(CAPACITY): 1})
        blank: list[Any] = [None] * len(inputs)
        try:
            for position, start in self._starts:
                value = (start.inputs[0] if isinstance(start.op, table.Broadcast) else start).op.reference(
                    sizes
                )
                blank[position] = np.broadcast_to(value, shape := sizes.shape(start.shape))[()]
                shapes[position] = shape
            bind_sizes(graph, [shapes.get(at) or sizes.shape(x.shape) for at, x in enumerate(inputs)])
        except (GeError, ValueError):
            return []
        return blank if all(sizes(dim) == slots[slot] for slot, dim in self.staged.reads.sizes) else []

    def value(self, name: str, results: Sequence[Any]) -> Any:
        """Return the value of one of the interpreter's own variables."""
        return self._decoded(self.staged.forms[name], islice(results, self.places[name], None), [], [])

    def outcome(
        self, results: Sequence[Any], arrays: Sequence[Array]
    ) -> tuple[dict[str, Any], list[tuple[Array, Any]]]:
        """Return the new value of each variable that has one, and the elements of each array that was written."""
        staged = self.staged
        writes = [(arrays[index], results[self.places[memory]]) for index, memory in staged.stored.items()]
        variables = {
            name: self._decoded(staged.forms[name], islice(results, self.places[name], None), arrays, writes)
            for name in staged.assigned
        }
        return {name: value for name, value in variables.items() if value is not UNBOUND}, writes

    def lost(self, results: Sequence[Any]) -> set[int]:
        """Return the arrays that were written through a variable which no longer holds them."""
        return self.staged.moving - {int(results[place]) for place in self._identities}

    def _decoded(
        self,
        form: forms.Form,
        results: Iterator[Any],
        arrays: Sequence[Array],
        writes: list[tuple[Array, Any]],
    ) -> Any:
        match form:
            case Number():
                return form.decoded(results, self.staged.tags)
            case forms.Array():
                elements, origin = next(results), int(next(results)) if form.origins else -1
                if origin in self.staged.moving:
                    writes.append((arrays[origin], elements))
                return arrays[origin] if origin >= 0 else _as_numpys(elements, form)
            case forms.Several():
                items = [self._decoded(item, results, arrays, writes) for item in form.items]
                return tuple(items) if form.kind is tuple else items
            case forms.Optional():
                return self._decoded(form.inner, results, arrays, writes) if next(results) else UNBOUND
        return form.value if type(form) is forms.Same else UNBOUND

    def items(self, appended: Appended, results: Sequence[Any]) -> list[Any]:
        """Return what has been appended to a list."""
        groups = {at: self._stacked(stack, results) for at, stack in appended.stacks.items()}
        if not appended.order:
            return groups.popitem()[1]
        remaining = {at: iter(items) for at, items in groups.items()}
        return [next(remaining[at]) for at in self._stacked(appended.order, results)]

    def _stacked(self, stack: Stack, results: Sequence[Any]) -> list[Any]:
        form, count = stack.form, int(results[self.places[stack.count]])
        columns = [results[self.places[column]][:count] for column in stack.columns]
        kind = next(iter(form.kinds)) if type(form) is Number and len(form.kinds) == 1 else None
        if kind in NUMBERS:
            return columns[0].tolist() if kind in PYTHON_NUMBERS else list(columns[0])
        if type(form) is forms.Array and form.shape and not form.strides:
            return list(map(np.ndarray.copy, columns[0]))
        rows = zip(*columns, strict=True) if columns else [()] * count
        return [self._decoded(form, iter(row), [], []) for row in rows]


def _as_numpys(elements: Any, form: forms.Array) -> Array:
    """Return an array that owns its memory, in the order that NumPy would have given it."""
    if not form.strides:
        return np.array(elements)
    steps = np.empty(len(form.shape), np.intp)
    step = elements.itemsize
    for axis in reversed(axis_order(len(form.shape), [(form.shape, form.strides)])):
        steps[axis], step = step, step * elements.shape[axis]
    array = np.ndarray(elements.shape, elements.dtype, strides=tuple(steps) if elements.size else None)
    array[...] = elements
    return array


def _require_writable(arrays: Sequence[Array], index: int) -> None:
    array = arrays[index]
    if not array.flags.writeable or (not array.flags.c_contiguous and may_overlap_itself(array)):
        raise Misfit("it writes into an array that is read-only, or overlaps itself")
    for at, other in enumerate(arrays):
        is_near = at != index and (other is array or other.base is not None or array.base is not None)
        if is_near and np.may_share_memory(array, other) and _share_memory(array, other):
            base = base_of(array)
            are_views = all(x is base or (base_of(x) is base and window_of(x)) for x in (array, other))
            reason = "it writes into an array that shares memory with another; give it a .copy()"
            raise Misfit(reason, frozenset([id(base)] if are_views else ()))


def _share_memory(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
