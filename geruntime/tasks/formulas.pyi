from collections.abc import Iterable
from typing import final

from geruntime.graph.dims import Dim

@final
class Formulas:
    def __init__(self, labels: Iterable[str]) -> None: ...
    @property
    def labels(self) -> tuple[str, ...]: ...
    def slot(self, dim: Dim) -> int: ...
