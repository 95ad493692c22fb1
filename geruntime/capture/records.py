"""What a cell or a `jit` function is asked to do, and what it did."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from geruntime.graph.ir import Graph, Origin
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class CellOptions:
    """The options of `%%npu` that change how the cell runs. An interpreted call of a `jit` function has some."""

    # The variable that receives the Model.
    name: str | None = None
    # The only arrays to keep, or None for all.
    outputs: tuple[str, ...] | None = None
    strict: bool = False
    run: bool = True
    device: str = "cpu"
    precision: Any = None
    # Whether even small arrays are compiled, as for a profile.
    wants_graphs: bool = False

    @property
    def has_own_floats(self) -> bool:
        """Whether graphs give other numbers than NumPy would, on purpose."""
        return self.precision is not None

    @property
    def needs_graphs(self) -> bool:
        """Whether the options ask for something that NumPy would not give."""
        return self.wants_graphs or self.strict or self.has_own_floats or self.device != "cpu"

    @property
    def skips_small_work(self) -> bool:
        """Whether NumPy gets what is too small to repay a compile."""
        return not self.needs_graphs and not self.name


@dataclass(slots=True)
class Fallback:
    """A call that ran in NumPy or Python instead of in a graph."""

    origin: Origin
    # The line of the cell or of the `jit` function that led to the call, which may itself stand in a helper.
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
    is_loop: bool = False

    @property
    def plan(self) -> Plan:
        """The plan that ran."""
        return self.model.plan(self.feeds)


@dataclass(frozen=True, slots=True)
class LoopRun:
    """What has become of a loop. The `reason` says why Python has made its trips, or some of them."""

    origin: Origin
    reason: str = ""
    # The call or the syntax that the reason is about.
    cause: Origin | None = None
    is_compiled: bool = False
    plan: Plan | None = None

    def __str__(self) -> str:
        loop = f"the loop on {_line_of(self.origin)}"
        if not self.reason:
            return f"{loop} is compiled"
        has_cause = self.cause is not None and self.cause != self.origin
        cause = f"{_line_of(self.cause)}: {self.cause.op_type}: " if self.cause and has_cause else ""
        verdict = "is compiled, but for the trips that come to" if self.is_compiled else "ran in Python:"
        return f"{loop} {verdict} {cause}{self.reason}"


def _line_of(origin: Origin) -> str:
    function = origin.scope.rpartition("<locals>.")[2]
    return f"line {origin.line}" + (f" of {function}" if function and not function.startswith("<") else "")


@dataclass(slots=True)
class CellRun:
    """The account of one run of a cell."""

    graphs: list[GraphRun]
    fallbacks: list[Fallback]
    # The value of the cell's last expression, if it ends in one.
    result: Any
    loops: tuple[LoopRun, ...] = ()
    # The names that the cell bound to arrays, and that `outputs` left as they were.
    unset: tuple[str, ...] = ()

    @property
    def main(self) -> GraphRun | None:
        """The largest graph, or None if the cell computed no array."""
        return max(self.graphs, key=lambda run: len(run.graph.nodes), default=None)


@dataclass(frozen=True, slots=True)
class CallRun:
    """The account of a call of a `jit` function. It holds none of the call's arrays."""

    # The places whose work kernels did.
    compiled: tuple[Origin, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()
    # Why all of the call ran as the user's own code, or "".
    why_plain: str = ""
    # What had changed since an earlier call, or "".
    why_traced: str = ""
    # That of its largest graph.
    plan: Plan | None = None
    loops: tuple[LoopRun, ...] = ()

    def summary(self) -> list[str]:
        """Return what happened, in a few sentences."""
        lines = [f"compiled {_places(self.compiled)}"] if self.compiled else []
        lines += map(str, self.loops)
        if self.why_plain:
            rest = "the rest " * any(loop.is_compiled for loop in self.loops)
            lines.append(f"{rest}ran as Python: {self.why_plain}")
        else:
            lines += [f"in Python at {fallback}" for fallback in self.fallbacks]
        return (lines or ["nothing to compute"]) + [f"traced again, since {self.why_traced}"] * bool(
            self.why_traced
        )


def _places(origins: Iterable[Origin]) -> str:
    """Return "lines 3-5, 9 of f and line 2 of g"."""
    by_function: dict[str, set[int]] = {}
    for origin in origins:
        by_function.setdefault(origin.scope.rpartition("<locals>.")[2], set()).add(origin.line)
    parts = []
    for name, lines in by_function.items():
        runs = [
            [line for _, line in run] for _, run in groupby(enumerate(sorted(lines)), lambda x: x[1] - x[0])
        ]
        spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
        parts.append(f"line{'s' * (len(lines) > 1)} {spans} of {name}")
    return " and ".join(parts)
