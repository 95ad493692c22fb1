"""What keeps a `fork` from leaving the child with a lock that a vanished thread holds."""

import functools
import itertools
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from operator import call
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# In order of age, so that two threads that fork at once take them in the same order.
_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()
_numbers = itertools.count()
_forking = threading.local()


class cached_property(functools.cached_property[T]):
    """The standard one without the lock that it has before Python 3.12, which all instances share."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def fork_safe_lock() -> AbstractContextManager[bool]:
    """Return a reentrant lock that a fork waits for, so that the child finds it free and what it guards whole."""
    lock = _locks[next(_numbers)] = threading.RLock()
    return lock


def _take_all() -> None:
    _forking.held = []
    # Other threads may make more locks while this one waits.
    while free := [lock for lock in map(call, _locks.valuerefs()) if lock and lock not in _forking.held]:
        for lock in free:
            lock.acquire()
            _forking.held.append(lock)


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
