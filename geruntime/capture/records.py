"""What a cell is asked to do, and what it did."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from geruntime.graph.ir import Graph, Origin
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class CellOptions:
    """The options of `%%npu` that change how the cell runs."""

    # The variable that receives the Model.
    name: str | None = None
    # The only arrays to keep, or None for all.
    outputs: tuple[str, ...] | None = None
    strict: bool = False
    run: bool = True
    # The keywords of `compile`.
    compile: Mapping[str, Any] = field(default_factory=dict)

    @property
    def must_trace(self) -> bool:
        """Whether the whole cell has to become one graph."""
        return self.strict or not self.run


@dataclass(slots=True)
class Fallback:
    """A call that ran in NumPy or Python instead of in a graph."""

    origin: Origin
    # The cell's line that led to the call, which may itself stand in a helper.
    line: int
    reason: str
    count: int = 1

    def __str__(self) -> str:
        times = f" ({self.count} times)" if self.count > 1 else ""
        return f"line {self.line}: {self.origin.op_type}{times}: {self.reason}"


@dataclass(slots=True)
class GraphRun:
    """One graph that a cell ran, as often as `count` says."""

    graph: Graph
    model: Model
    # Those of the first run.
    feeds: dict[str, Any]
    count: int = 0
    compile_seconds: float = 0.0
    run_seconds: float = 0.0

    @property
    def plan(self) -> Plan:
        """The plan that ran."""
        return self.model.plan(self.feeds)


@dataclass(slots=True)
class CellRun:
    """The account of one run of a cell."""

    graphs: list[GraphRun]
    fallbacks: list[Fallback]
    # The value of the cell's last expression, if it ends in one.
    result: Any

    @property
    def main(self) -> GraphRun | None:
        """The largest graph, or None if the cell computed no array."""
        return max(self.graphs, key=lambda run: len(run.graph.nodes), default=None)
