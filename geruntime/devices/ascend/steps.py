"""A kernel as a vector core sees it: steps, each one instruction over whole tiles of the Unified Buffer.

A tile has rows and columns, which are two of the loop IR's axes. Every other axis is a loop. Steps know which axes are
cut into several tiles, but not how large a tile is.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from geruntime.compiler.loop_ir import Access, LoopIR
from geruntime.core.dtypes import DType

# Where a step stands: before a core's loop over its units, or in it. Each later number is a sweep's loop within that.
PROLOGUE, UNIT = 0, 1


class NotEmitted(Exception):
    """A kernel that the vector unit cannot run. The message is the reason."""


class Form(Enum):
    """How a tile's elements lie."""

    PLAIN = auto()
    TRANSPOSED = auto()
    # A transfer starts each run on a block, so elements that are apart in memory get a block each.
    SPREAD = auto()
    # The transpose of that, whose first row is the plain tile.
    PACKED = auto()


@dataclass(eq=False, slots=True)
class Tile:
    """A value in the Unified Buffer. One of dtype bool is a mask, with a bit for each element."""

    name: str
    dtype: DType
    # Those of the two that it varies along. Along another it has one element.
    axes: frozenset[int]
    form: Form = Form.PLAIN


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number that the plan knows, and that an instruction takes as it is."""

    value: float
    dtype: DType
    axes: frozenset[int] = frozenset()


Value: TypeAlias = Tile | Scalar


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """One instruction of the HIVM dialect."""

    op: str
    sources: tuple[Value, ...]
    # A store has none. A running total is the result of several steps.
    result: Tile | None
    scope: int
    # The instruction of the loop IR that it is a part of.
    number: int
    # How it rounds, compares or reduces.
    mode: str = ""
    # The axis that it broadcasts along or reduces.
    axis: int | None = None
    # What a transfer walks, or what positions count.
    access: Access | None = None

    @property
    def tiles(self) -> list[Tile]:
        """The tiles that it reads and writes."""
        return [x for x in (*self.sources, self.result) if isinstance(x, Tile)]


@dataclass(frozen=True, slots=True)
class Axes:
    """Which axes a tile spans, and which have more than one tile."""

    rows: int | None
    columns: int
    cut: frozenset[int]

    @property
    def spanned(self) -> frozenset[int]:
        """The axes of a whole tile."""
        return frozenset({self.columns} if self.rows is None else {self.rows, self.columns})


@dataclass(frozen=True, eq=False)
class TileProgram:
    """The steps of one kernel, in order."""

    ir: LoopIR
    axes: Axes
    steps: list[Step]

    @property
    def has_units(self) -> bool:
        """Whether there are several independent tiles, for the cores to share."""
        return bool(self.axes.cut - self.ir.inner)

    def is_streaming(self, scope: int) -> bool:
        """Tell whether a scope is an innermost loop, where the next tile can load while this one is computed."""
        return scope > UNIT if self.axes.cut & self.ir.inner else scope == UNIT and self.has_units
