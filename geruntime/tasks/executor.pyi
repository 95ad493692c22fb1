from collections.abc import Mapping, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from geruntime.compiler.program import Program
from geruntime.core.memory import Allocator
from geruntime.core.tensor import Tensor
from geruntime.graph.dims import Sizes
from geruntime.tasks.definitions import Task

@final
class Workspaces:
    def __init__(self, allocator: Allocator | None) -> None: ...
    @property
    def allocator(self) -> Allocator | None: ...

@final
class Executor:
    def __init__(
        self,
        tasks: Sequence[Task],
        *,
        program: Program,
        constants: Sequence[NDArray[Any]],
        functions: Mapping[str, int],
        products: int,
        sizes: Sizes,
        arena_bytes: int,
        threads: int,
        streams: int,
        workspaces: Workspaces,
    ) -> None: ...
    @property
    def tasks(self) -> list[Task]: ...
    def call(self, arguments: tuple[Any, ...]) -> list[NDArray[Any]] | None: ...
    def run(self, tensors: list[Tensor]) -> None: ...
    def time(self, tensors: list[Tensor]) -> NDArray[np.int64]: ...

def is_bindable(tensor: Tensor) -> bool: ...
