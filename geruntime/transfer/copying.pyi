from typing import final

from geruntime.core.device import Stream

def copy(dst: object, src: object, *, saturate: bool = False, stream: Stream | None = None) -> None: ...
def assign(dst: object, src: object, *, saturate: bool = False) -> None: ...
def plan_copy(dst: object, src: object, *, saturate: bool = False) -> CopyPlan: ...

@final
class CopyPlan:
    @property
    def workspace_size(self) -> int: ...
    def run(
        self,
        dst: object = None,
        src: object = None,
        *,
        workspace: object = None,
        stream: Stream | None = None,
    ) -> None: ...
    def _repr_html_(self) -> str: ...
