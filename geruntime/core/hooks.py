"""The one way for an earlier layer to reach a later one.

`geruntime/__init__.py` fills the table with import paths, so a layer loads only when it is first used.
"""

from functools import cache
from pkgutil import resolve_name
from typing import Any

TARGETS: dict[str, str] = {}


@cache
def hook(name: str) -> Any:
    """Return the object registered under `name`."""
    return resolve_name(TARGETS[name])
