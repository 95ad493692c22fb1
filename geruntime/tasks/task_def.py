"""What the task generator hands to a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from geruntime.compiler.program import Program
from geruntime.graph.dims import Sizes
from geruntime.graph.reference_ops import Array
from geruntime.tasks.definitions import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelTaskDef:
    """The task list of one plan, and all that a device needs to run it."""

    tasks: Sequence[Task]
    program: Program
    # By slot.
    constants: Sequence[Array]
    # What launches each kernel, by symbol.
    functions: Mapping[str, int]
    sizes: Sizes
    arena_bytes: int
    threads: int
    streams: int
