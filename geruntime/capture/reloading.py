"""Lets IPython's `%autoreload` update a `jit` function that was imported by name, as it updates a plain one."""

import sys
from functools import cache
from types import ModuleType
from typing import Any


def allow_autoreload(kind: type) -> None:
    """If autoreload is in use, have it update the functions that objects of this class wrap."""
    # IPython 7 imports its extensions by their bare names.
    for name in ("IPython.extensions.autoreload", "autoreload"):
        if hasattr(autoreload := sys.modules.get(name), "UPDATE_RULES"):
            _add_rule(autoreload, kind)


@cache
def _add_rule(autoreload: ModuleType, kind: type) -> None:
    def applies(old: Any, new: Any) -> bool:
        return isinstance(old, kind) and isinstance(new, kind)

    def update(old: Any, new: Any) -> None:
        autoreload.update_generic(old.__wrapped__, new.__wrapped__)

    autoreload.UPDATE_RULES.append((applies, update))
