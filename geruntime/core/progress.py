"""Lets slow work say how far it has come, to whichever front end is listening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from geruntime.core.hooks import hook

# Each is given an activity, how much of it is done, and how much there is. The last report has the two equal.
listeners: list[Callable[[str, int, int], None]] = []

# Repeats the latest report of the `steps` that are under way.
_repeat: ContextVar[Callable[[], None] | None] = ContextVar("repeat", default=None)


def report(activity: str, done: int, total: int) -> None:
    """Tell the listeners. Slow work does so several times a second, whether or not it has got further."""
    if repeat := _repeat.get():
        repeat()
        return
    for listener in listeners:
        listener(activity, done, total)


def tick() -> None:
    """Say that the `steps` under way are still alive."""
    if repeat := _repeat.get():
        repeat()


@contextmanager
def steps(activity: str, total: int) -> Iterator[Callable[[], None]]:
    """Give a function to call after each step of long work. The reports of its parts only show that it goes on.

    If nobody listens, it has a bar of its own.
    """
    audience, done = listeners or [hook("progress_bar")()], 0

    def tell() -> None:
        for listener in audience:
            listener(activity, done, total)

    def step() -> None:
        nonlocal done
        done = min(done + 1, total - 1)
        tell()

    token = _repeat.set(tell)
    try:
        tell()
        yield step
    finally:
        _repeat.reset(token)
        done = total
        tell()
