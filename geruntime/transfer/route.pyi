from typing import Self, final

from geruntime.transfer.explain import WalkSummary
from geruntime.transfer.layouts import Layout

@final
class Route:
    def __new__(cls, dst: Layout, src: Layout, *, saturate: bool) -> Self: ...
    def summaries(self) -> list[WalkSummary]: ...

__pyx_capi__: dict[str, object]
