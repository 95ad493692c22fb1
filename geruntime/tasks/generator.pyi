from collections.abc import Mapping, Sequence

from typing_extensions import disjoint_base

from geruntime.codegen.source import Source
from geruntime.compiler.arena import MemoryPlan
from geruntime.compiler.jobs import Job
from geruntime.compiler.kernel import Body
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
        jobs: Sequence[Job],
        *,
        book: AddressBook,
        memory: MemoryPlan,
        sizes: Sizes,
        sources: Mapping[Body, Source],
        streams: StreamPlan,
        points: Mapping[Point, int | None],
    ) -> None: ...
    def generate(self, threads: int = 1) -> list[Task]: ...
    def tasks_of(self, number: int) -> list[Task]: ...
