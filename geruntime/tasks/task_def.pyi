from collections.abc import Sequence
from typing import final

from geruntime.compiler.program import Program
from geruntime.core.descriptors import RtTensor
from geruntime.graph.dims import Sizes
from geruntime.graph.reference_ops import Array
from geruntime.tasks.definitions import Task

__pyx_capi__: dict[str, object]

@final
class Table: ...

@final
class ModelTaskDef:
    @property
    def tasks(self) -> list[Task]: ...
    @property
    def program(self) -> Program: ...
    @property
    def sizes(self) -> Sizes: ...
    @property
    def constants(self) -> Sequence[Array]: ...
    @property
    def bound(self) -> list[RtTensor]: ...
    @property
    def arena_bytes(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def arena_slots(self) -> int: ...
    @property
    def streams(self) -> int: ...
