"""Lets slow work say how far it has come, to whichever front end is listening."""

from collections.abc import Callable

# Each is given an activity, how much of it is done, and how much there is. The last report has the two equal.
listeners: list[Callable[[str, int, int], None]] = []


def report(activity: str, done: int, total: int) -> None:
    """Tell the listeners. Slow work does so several times a second, whether or not it has got further."""
    for listener in listeners:
        listener(activity, done, total)
