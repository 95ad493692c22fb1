from collections.abc import Mapping, Sequence

from typing_extensions import disjoint_base

from geruntime.codegen.source import KernelSource
from geruntime.compiler.arena import MemoryPlan
from geruntime.compiler.launches import Launch
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.program import Buffer, Program
from geruntime.graph.dims import Sizes
from geruntime.tasks.definitions import Point, Task
from geruntime.tasks.streams import StreamPlan

@disjoint_base
class AddressBook:
    def __init__(self, program: Program) -> None: ...
    @property
    def constants(self) -> list[Buffer]: ...

@disjoint_base
class TaskGenerator:
    def __init__(
        self,
        launches: Sequence[Launch],
        *,
        book: AddressBook,
        memory: MemoryPlan,
        sizes: Sizes,
        sources: Mapping[LoopIR, KernelSource],
        streams: StreamPlan,
        points: Mapping[Point, int | None],
    ) -> None: ...
    def generate(self, threads: int = 1) -> list[Task]: ...
    def tasks_of(self, number: int) -> list[Task]: ...
