from typing import Self, final

from geruntime.transfer.explain import WalkSummary
from geruntime.transfer.layouts import TensorLayout

@final
class Route:
    def __new__(cls, dst: TensorLayout, src: TensorLayout, *, saturate: bool) -> Self: ...
    def summaries(self) -> list[WalkSummary]: ...

__pyx_capi__: dict[str, object]
