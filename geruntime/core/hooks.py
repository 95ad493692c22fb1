"""The one way for an earlier layer to reach a later one.

`geruntime/__init__.py` fills the table with import paths, so a layer loads only when it is first used.
"""

from pkgutil import resolve_name
from typing import Any

from geruntime.core.forks import fork_safe_lock

TARGETS: dict[str, str] = {}
_loaded: dict[str, Any] = {}


def hook(name: str) -> Any:
    """Return the object registered under `name`."""
    if name not in _loaded:
        _loaded[name] = import_late(TARGETS[name])
    return _loaded[name]


def import_late(target: str) -> Any:
    """Return the object at "module:name". A fork waits meanwhile, or its child could never finish the import."""
    with fork_safe_lock():
        return resolve_name(target)


class Displayable:
    """What a notebook or IPython shows through the views."""

    def __init_subclass__(cls) -> None:
        # IPython prefers a class's own __repr__ to an inherited _repr_pretty_.
        cls._repr_pretty_ = cls._repr_pretty_  # type: ignore[method-assign]

    def _repr_html_(self) -> str:
        return str(hook("html")(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(hook("text")(self))
