"""What a model is made from."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from geruntime.compiler.options import Options
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.runtime.session import Session
from geruntime.tracing.functions import Dynamic


@dataclass(frozen=True, slots=True)
class PythonFunction:
    """What `jit` was given. Its graphs come from `capture`."""

    function: Callable[..., Any]
    dynamic: Dynamic
    strict: bool


@dataclass(frozen=True, slots=True)
class Definition:
    """All that it takes to compile a model again: what a file or a pickle holds of it."""

    source: Graph | GraphFamily | PythonFunction
    options: Options
    device: str
    session: Session | None
    # What another process knows the model by.
    id: bytes = field(default_factory=lambda: os.urandom(16))

    def may_join(self, device: str) -> bool:
        """Tell whether the work may become part of another's graph on `device`, and give the same numbers there."""
        return not self.options.narrowing and not self.options.tf32 and self.device in ("cpu", device)
