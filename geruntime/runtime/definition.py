"""What a model is made from."""

import os
from dataclasses import dataclass, field

from geruntime.compiler.options import Options
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.runtime.session import Session


@dataclass(frozen=True, slots=True)
class Definition:
    """All that it takes to compile a model again: what a file or a pickle holds of it."""

    source: Graph | GraphFamily
    options: Options
    device: str
    session: Session | None
    # What another process knows the model by.
    id: bytes = field(default_factory=lambda: os.urandom(16))
