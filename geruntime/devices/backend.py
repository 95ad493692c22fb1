"""The half of the device seam that compiles and launches. `Device.backend` gives a device's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from geruntime.codegen.source import Source
from geruntime.compiler.options import Target
from geruntime.compiler.tile_layout import TileLayout
from geruntime.graph.ir import Node
from geruntime.tasks.definitions import Task
from geruntime.tasks.executor import Executor


class Backend(ABC):
    """Runs graphs on one device."""

    target: Target

    @abstractmethod
    def supports(self, node: Node) -> bool:
        """Tell whether generated code covers `node`. The reference engine computes the others."""

    @abstractmethod
    def emit(self, cases: Sequence[TileLayout]) -> Source:
        """Return the source of a kernel."""

    @abstractmethod
    def compile(self, sources: Sequence[Source]) -> Mapping[str, int]:
        """Return what launches each kernel, by symbol."""

    @abstractmethod
    def executor(self, tasks: Sequence[Task], **plan: Any) -> Executor:
        """Return what runs a task list. `plan` holds the other arguments of an Executor."""
