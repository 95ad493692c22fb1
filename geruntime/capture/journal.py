"""Remembers the notebook's variables as a cell found them, so that a cell that fails changes none."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from geruntime.capture.holders import ATOMS, attributes, entries, is_users_object, with_values
from geruntime.core.tensor import Tensor
from geruntime.graph.reference_ops import Array


def _owner(array: Array | Tensor) -> Array | Tensor:
    while type(array) is np.ndarray and type(array.base) is np.ndarray:
        array = array.base
    return array


class Journal:
    """The variables that a cell has read, and what they held."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.before = dict(namespace)
        # For the id of each array that the notebook had, an expression for it. In the order first read.
        self.labels: dict[int, str] = {}
        self._seen: dict[int, Any] = {}
        self._unsaved: set[int] = set()
        self._undo: list[Callable[[], object]] = []

    def note_read(self, name: str, value: Any) -> None:
        """Note that the cell has read `value` by this name, and so may change it or anything in it."""
        if id(value) in self._seen or self.before.get(name, self) is not value:
            return
        stack = [(name, value)]
        while stack:
            label, item = stack.pop()
            if type(item) in ATOMS or id(item) in self._seen:
                continue
            self._seen[id(item)] = item
            self._remember(label, item)
            form = "{}[{!r}]" if isinstance(item, dict | list | tuple | deque) else "{}.{}"
            stack += [(form.format(label, key), inner) for key, inner in entries(item)][::-1]

    def _remember(self, label: str, item: Any) -> None:
        if type(item) in (np.ndarray, Tensor):
            self.labels[id(item)] = label
            self._unsaved.add(id(_owner(item)))
        elif isinstance(item, list | deque):
            self._undo.append(partial(_refill, item, item.extend, list(item)))
        elif isinstance(item, dict | set):
            self._undo.append(partial(_refill, item, item.update, item.copy()))
        elif isinstance(item, np.random.Generator):
            self._undo.append(partial(setattr, item.bit_generator, "state", item.bit_generator.state))
        elif is_users_object(item):
            self._undo.append(partial(_reset_attributes, item, attributes(item)))

    def fill_in_values(self) -> None:
        """Replace each Deferred that has a value, in all that the cell has read or assigned."""
        assigned = {name: self.namespace[name] for name in self.changed_names()}
        with_values([assigned, list(self._seen.values())])
        self.namespace.update(assigned)

    def label(self, array: Array | Tensor) -> str:
        """Return what to call an array as a graph's input."""
        variables = (name for name, value in self.namespace.items() if value is array)
        return self.labels.get(id(array)) or next(variables, "array")

    def before_writing(self, arrays: Iterable[Array | Tensor]) -> None:
        """Save each of these arrays that the notebook had, unless it is saved already."""
        for owner in map(_owner, arrays):
            if id(owner) in self._unsaved:
                self._unsaved.remove(id(owner))
                if not owner.readonly if isinstance(owner, Tensor) else owner.flags.writeable:
                    self._undo.append(partial(_write_back, owner, owner.copy()))

    def changed_names(self) -> list[str]:
        """Return the names that the cell has bound to something new."""
        return [name for name, value in self.namespace.items() if self.before.get(name, self) is not value]

    def restore_name(self, name: str) -> None:
        """Let `name` mean what it meant before the cell, or nothing."""
        if name in self.before:
            self.namespace[name] = self.before[name]
        else:
            del self.namespace[name]

    def roll_back(self) -> None:
        """Undo the cell."""
        for undo in reversed(self._undo):
            undo()
        for name in {*self.changed_names(), *(self.before.keys() - self.namespace.keys())}:
            self.restore_name(name)

    def close(self) -> None:
        """Let go of everything that was remembered."""
        for held in (self.before, self.labels, self._seen, self._unsaved, self._undo):
            held.clear()


def _write_back(array: Array | Tensor, saved: Any) -> None:
    if isinstance(array, np.ndarray):
        if (array.size, array.dtype) != (saved.size, saved.dtype):
            return  # resized in place, which cannot be undone while views of it may exist
        array.flags.writeable = True
        if array.shape != saved.shape:
            # NumPy 2.5 deprecates this, but has no other way for an array of any layout.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                array.shape = saved.shape
    array[...] = saved


def _refill(container: Any, fill: Callable[[Any], None], contents: Any) -> None:
    container.clear()
    fill(contents)


def _reset_attributes(holder: Any, saved: dict[str, Any]) -> None:
    for name in attributes(holder).keys() - saved.keys():
        object.__delattr__(holder, name)
    for name, value in saved.items():
        object.__setattr__(holder, name, value)
