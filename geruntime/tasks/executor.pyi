from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from geruntime.core.descriptors import RtTensor
from geruntime.core.memory import Allocator
from geruntime.tasks.task_def import ModelTaskDef

@final
class Workspaces:
    def __init__(self, allocator: Allocator | None) -> None: ...
    @property
    def allocator(self) -> Allocator | None: ...

@final
class Executor:
    def __init__(self, task_def: ModelTaskDef, workspaces: Workspaces, products: int) -> None: ...
    def call(self, arguments: tuple[Any, ...]) -> list[NDArray[Any]] | None: ...
    def run(self, tensors: list[RtTensor]) -> None: ...
    def time(self, tensors: list[RtTensor]) -> NDArray[np.int64]: ...
