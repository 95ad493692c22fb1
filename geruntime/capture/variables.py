"""The variables that rewritten code works on: what to call their arrays, and where deferred values have been put."""

import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from geruntime.capture.holders import ATOMS, CONTAINERS, entries, replace_within, with_values
from geruntime.capture.segment import Real
from geruntime.core.tensor import Tensor

# A container of more items than this is not worth a look after every graph of a loop.
_LONG = 16


class Variables:
    """A cell's namespace, or a function's arguments. Nothing lives longer for being known here."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.assigned: set[str] = set()
        self._first_ids = {name: id(value) for name, value in namespace.items()}
        self._unread = set(namespace)
        # For the id of each array that was there at the start, the array and an expression for it. In the order read.
        self._labels: dict[int, tuple[Callable[[], Any], str]] = {}
        self._holders: dict[int, Any] = {}
        self._namespaces = {id(namespace): namespace}

    def note_read(self, name: str, value: Any) -> None:
        """Note that the code has read `value` by this name."""
        if name not in self._unread or name in self.assigned or self._first_ids[name] != id(value):
            return
        self._unread.remove(name)
        stack, seen = [(name, value)], set()
        while stack:
            label, item = stack.pop()
            if type(item) in ATOMS or id(item) in seen:
                continue
            seen.add(id(item))
            if type(item) in (np.ndarray, Tensor) and not self.had(item):
                self._labels[id(item)] = _reference(item), label
            form = "{}[{!r}]" if isinstance(item, dict | list | tuple | deque) else "{}.{}"
            stack += [(form.format(label, key), inner) for key, inner in entries(item)][::-1]

    def forget(self, array: Real) -> None:
        """Drop even the weak reference to an array."""
        self._labels.pop(id(array), None)

    def had(self, array: Real) -> bool:
        """Tell whether an array was there at the start."""
        return id(array) in self._labels and self._labels[id(array)][0]() is array

    def label(self, array: Real) -> str:
        """Return what to call an array as a graph's input."""
        variables = (name for name, value in self.namespace.items() if value is array)
        return self._labels[id(array)][1] if self.had(array) else next(variables, "array")

    def reading_order(self) -> list[int]:
        """Return the ids of the arrays that were there at the start, in the order first read."""
        return list(self._labels)

    def changed_names(self) -> list[str]:
        """Return the names that have been bound since."""
        first = self._first_ids
        return [
            name for name, x in self.namespace.items() if name in self.assigned or first.get(name) != id(x)
        ]

    def note_holder(self, holder: Any) -> None:
        """Note a container, an object or a closure's cell into which a deferred value may have gone."""
        self._holders[id(holder)] = holder

    def note_namespace(self, namespace: dict[str, Any]) -> None:
        """Note the globals of a helper, which may assign them."""
        self._namespaces[id(namespace)] = namespace

    def drop_unused_holders(self) -> None:
        """Forget the holders that nobody else has, so that what is in them need not be computed."""
        # One reference is the table's, and one the argument's.
        while unused := [key for key in self._holders if sys.getrefcount(self._holders[key]) <= 2]:
            for key in unused:
                del self._holders[key]

    def fill_in_values(self, *, everywhere: bool) -> None:
        """Replace each Deferred that has a value: `everywhere` that one was put, or where that is quick."""
        for namespace in self._namespaces.values():
            replace_within(namespace)
        if everywhere:
            with_values([self.namespace[name] for name in self.changed_names()])
        for key, holder in list(self._holders.items()):
            if everywhere or (type(holder) in CONTAINERS and len(holder) <= _LONG):
                with_values(holder)
                if type(holder) in CONTAINERS and not everywhere:
                    del self._holders[key]

    def close(self) -> None:
        """Let go of everything."""
        self.namespace = {}
        for table in (self._labels, self._holders, self._namespaces):
            table.clear()


def _reference(array: Real) -> Callable[[], Any]:
    return weakref.ref(array) if isinstance(array, np.ndarray) else lambda: array
