"""The elements that a nest reads and writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from geruntime.graph.dims import Dim, Shape

Index: TypeAlias = tuple[Dim, ...]
IndexMap: TypeAlias = Callable[[Index], Index]


@dataclass(frozen=True, slots=True)
class Access:
    """An element of the array that a pointer names, seen as dense with `shape`. No `index` means any element."""

    pointer: str
    shape: Shape
    index: Index | None

    def may_cross(self, written: Access, fixed: Index) -> bool:
        """Tell whether it may be an element that a loop writes on another trip. That loop begins at `fixed`."""
        if self.pointer != written.pointer:
            return False
        if self.index is None or written.index is None or self.shape != written.shape:
            return True
        return any(
            own != at != start for own, at, start in zip(self.index, written.index, fixed, strict=True)
        )
