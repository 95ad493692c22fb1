"""A small cache of what was used most recently."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Takes no lock, so it survives a fork. Two threads that miss at once both do the work, and one result stays."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Key, Value] = OrderedDict()

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        """Return the value for `key`, calling `make` if there is none."""
        value = self._entries.get(key)
        if value is None:
            value = self._entries.setdefault(key, make())
        with suppress(KeyError):  # another thread has just dropped it
            self._entries.move_to_end(key)
            if len(self._entries) > self._limit:
                self._entries.popitem(last=False)
        return value
