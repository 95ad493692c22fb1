"""What staging gives: a graph that takes the state of a Python loop some trips further, or a reason."""

from collections.abc import Hashable
from dataclasses import dataclass

from geruntime.graph.ir import Graph, Node, Origin
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.staging.forms import Form
from geruntime.tracing.staging.stacks import Appended
from geruntime.tracing.staging.surroundings import Reads

COUNTER = "<counter>"
# The input at which the counter stops. No other graph has one of this name.
END = "<end>"
NEVER = -(2**62)


class Declined(Exception):
    """A loop cannot be compiled for these values."""

    def __init__(self, origin: Origin, reason: str, reads: Reads | None = None) -> None:
        self.origin, self.reason = origin, reason
        # What had been read by then. While that stays the same, so does the verdict.
        self.reads = reads

    def bare(self) -> "Declined":
        """Return a copy to keep. The frames of one that has been raised hold the user's arrays."""
        return Declined(self.origin, self.reason, self.reads)


@dataclass(frozen=True, slots=True)
class StagedLoop:
    """A graph whose first outputs are the state that its inputs `state` take up, and what all that stands for."""

    graph: Graph
    reads: Reads
    # For each node of the state: the input that takes it up, or None if every run begins it afresh.
    state: list[Node | None]
    # The state is these variables, and then these memories.
    forms: dict[str, Form]
    memories: list[Memory]
    # The variables that the results give a value, and the memory of each of `reads.arrays` that they overwrite.
    assigned: list[str]
    stored: dict[int, Memory]
    # The slots of the numbers among them, and the first value of each other input of the state.
    numbers: dict[str, int]
    starts: dict[Node, Node]
    # The input at which the counter stops, and the one that gives the stacks their room.
    end: Node
    room: Node | None
    tags: list[Hashable]
    lists: list[Appended]
    generators: list[int]
    # Which of `reads.arrays` are written, and which of those through a variable that may hold others too.
    written: set[int]
    moving: set[int]
    # Each holds the counter of the latest trip that made an object for the code after the loop, or NEVER. Python has
    # to make those trips, so that it leaves its own objects.
    marks: list[Memory]
    # Whether it has to make the first, in which a list is given an array that the caller may hold too.
    appends_first_value: bool
    # What Python has to do in the trips that come to it, and why.
    detours: list[tuple[Origin, str]]
