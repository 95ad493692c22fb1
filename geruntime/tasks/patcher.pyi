from collections.abc import Callable, Iterable, Sequence
from typing import Any, final

from numpy.typing import NDArray

from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.tiling import Tiling
from geruntime.graph.dims import Dim, Sizes
from geruntime.tasks.task_def import ModelTaskDef

@final
class Patcher:
    def __init__(
        self,
        first: ModelTaskDef,
        *,
        varies: Callable[[Dim], bool],
        limits: Sequence[tuple[Dim, int, int]],
        retiled: Iterable[LoopIR],
        retile: Callable[[LoopIR, Sizes], Tiling | None],
        new_executor: Callable[[ModelTaskDef], Any],
    ) -> None: ...
    @property
    def latest(self) -> ModelTaskDef: ...
    def patched(self, sizes: Sizes) -> ModelTaskDef | None: ...
    def is_worn(self, sizes: Sizes) -> bool: ...
    def call(self, arguments: tuple[Any, ...]) -> list[NDArray[Any]] | None: ...
