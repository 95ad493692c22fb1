"""Chooses the two axes of a kernel's tile, and the largest tile that fits and that the cores can share."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations

from geruntime.compiler.cases import schedules_for
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.schedule import Case
from geruntime.core.integers import ceil_div, round_up
from geruntime.devices.ascend.calls import write_steps
from geruntime.devices.ascend.chip import Chip
from geruntime.devices.ascend.steps import Axes, Form, NotEmitted, TileProgram
from geruntime.devices.ascend.unified_buffer import TRANSPOSED_ROWS, Blocks, UnifiedBuffer
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.reference_ops import Array

# A tile is not made smaller than this to give another core work, nor a transfer's run shorter than that.
MIN_SHARE, MIN_RUN = 1024, 64
# Only so many of the longest axes are tried in place of the first choice, whose transfers are the best.
# So their tile must be this much larger.
MAX_TRIED_AXES, MIN_GAIN = 4, 1.5


@dataclass(frozen=True, eq=False)
class CoreTiling:
    """How one kernel runs. A unit is one tile of the axes that are not reduced, and each core takes every n-th."""

    buffer: UnifiedBuffer

    @property
    def program(self) -> TileProgram:
        """The kernel's steps."""
        return self.buffer.shared.program

    @property
    def extents(self) -> tuple[int, ...]:
        """The length of each axis."""
        return NO_SIZES.shape(self.program.ir.extents)

    @property
    def tile(self) -> tuple[int, ...]:
        """A tile's length along each. The last tile may be shorter."""
        return self.buffer.tile

    @property
    def counts(self) -> list[int]:
        """The number of tiles along each."""
        return list(map(ceil_div, self.extents, self.tile))

    @property
    def units(self) -> int:
        """The number of independent parts."""
        return math.prod(self.counts[axis] for axis in self.program.ir.outer)

    @property
    def cores(self) -> int:
        """How many cores it is launched on, which CANN calls block_dim."""
        return min(self.units, self.buffer.shared.chip.vector_cores)

    @property
    def case(self) -> Case:
        """The tiling case. Split rows and columns are longer than a tile, and one core sweeps them."""
        ir, axes = self.program.ir, self.program.axes
        if not ir.inner:
            is_transposed = any(x.form is Form.TRANSPOSED for x in self.buffer.tenants)
            return Case.TRANSPOSE if is_transposed else Case.MAP
        if axes.columns in ir.inner:
            return Case.SPLIT_ROWS if axes.cut & ir.inner else Case.ROWS
        return Case.SPLIT_COLUMNS if axes.cut & ir.inner else Case.COLUMNS


def choose_tiling(chip: Chip, ir: LoopIR, known: Mapping[int, Array]) -> CoreTiling:
    """Return the tiling of a kernel whose extents and strides are numbers.

    The columns are the schedules' vector axis, and the rows suit them. Where those two axes are too short to fill
    half of the buffer, and there are tiles to spare, any pair that gives a larger tile takes their place.
    """
    extents, walks = NO_SIZES.shape(ir.extents), _walks(ir)
    forwards = [a for a, n in enumerate(extents) if n > 1 and all(walk[a] >= 0 for walk in walks)]
    columns = schedules_for(ir, chip.target)[0].vector_axis

    def merit(axis: int) -> tuple[bool, bool, int]:
        return _crosses(ir, axis, columns), (axis in ir.inner) != (columns in ir.inner), extents[axis]

    rows = max((axis for axis in forwards if axis != columns), key=merit, default=None)
    first = _Tiler(chip, ir, known, rows, columns).best()
    if 2 * first.buffer.total_bytes >= chip.buffer_bytes or math.prod(first.counts) <= chip.vector_cores:
        return first
    tilings = [first]
    for pair in permutations(sorted(forwards, key=extents.__getitem__)[-MAX_TRIED_AXES:], 2):
        with suppress(NotEmitted):
            tilings.append(_Tiler(chip, ir, known, *pair).best())
    tilings = [x for x in tilings if x is first or math.prod(x.tile) >= MIN_GAIN * math.prod(first.tile)]
    return max(tilings, key=lambda x: (2 * x.buffer.total_bytes >= chip.buffer_bytes, math.prod(x.tile)))


def _walks(ir: LoopIR) -> list[tuple[int, ...]]:
    return [NO_SIZES.shape(ir.instructions[number].accesses[0].strides) for number in ir.transfers]


def _crosses(ir: LoopIR, rows: int, columns: int) -> bool:
    """Tell whether some operand is contiguous down a tile, and so is transposed."""
    return any(walk[rows] == 1 and walk[columns] > 1 for walk in _walks(ir))


class _Tiler:
    """Sizes a tile along two given axes."""

    def __init__(
        self, chip: Chip, ir: LoopIR, known: Mapping[int, Array], rows: int | None, columns: int
    ) -> None:
        self._chip, self._ir, self._known, self._rows, self._columns = chip, ir, known, rows, columns
        self._extents = NO_SIZES.shape(ir.extents)
        self._blocks: dict[Axes, Blocks] = {}

    def tiling(self, sizes: Mapping[int, int]) -> CoreTiling:
        """Return the kernel for a tile of these sizes by axis, whether or not it fits."""
        tile = tuple(min(sizes.get(axis, 1), extent) for axis, extent in enumerate(self._extents))
        rows = self._rows if self._rows is not None and tile[self._rows] > 1 else None
        axes = Axes(rows, self._columns, frozenset(a for a, n in enumerate(self._extents) if tile[a] < n))
        if axes not in self._blocks:
            self._blocks[axes] = Blocks(self._chip, write_steps(self._chip, self._ir, axes, self._known))
        return CoreTiling(UnifiedBuffer(self._blocks[axes], tile))

    def best(self) -> CoreTiling:
        """Return the tiling. Reduced axes are kept whole if they fit, so that a row is loaded only once."""
        rows, columns, inner = self._rows, self._columns, self._ir.inner
        sizes = {columns: self._chip.alignment}
        if (
            rows is not None
            and _crosses(self._ir, rows, columns)
            and self._fits(sizes | {rows: TRANSPOSED_ROWS})
        ):
            sizes[rows] = TRANSPOSED_ROWS
            # Both sides of a transpose want long runs.
            sizes = self._grown(sizes, rows, MIN_RUN) if columns not in inner else sizes
        if not self._fits(sizes):
            raise NotEmitted("even its smallest tile is too large for the Unified Buffer")
        order = [columns] if rows is None else [columns, rows]
        if rows in inner and columns not in inner:
            sizes, order = self._grown(sizes, columns, MIN_RUN), order[::-1]
        for axis in order:
            sizes = self._grown(sizes, axis, self._extents[axis])
        for axis in sorted(set(order) - inner, key=lambda axis: axis == columns):
            sizes = self._shared(sizes, axis)
        return self.tiling(sizes)

    def _fits(self, sizes: Mapping[int, int]) -> bool:
        return self.tiling(sizes).buffer.total_bytes <= self._chip.buffer_bytes

    def _multiple(self, sizes: Mapping[int, int], axis: int) -> int:
        shared = self.tiling(sizes).buffer.shared
        return shared.column_multiple if axis == self._columns else shared.row_multiple

    def _grown(self, sizes: dict[int, int], axis: int, limit: int) -> dict[int, int]:
        if self._fits(sizes | {axis: limit}):
            return sizes | {axis: limit}
        multiple = self._multiple(sizes, axis)
        lengths = range(multiple, min(limit, self._chip.buffer_bytes), multiple)
        fitting = bisect_left(lengths, True, key=lambda length: not self._fits(sizes | {axis: length}))
        return sizes | {axis: max(lengths[fitting - 1], sizes.get(axis, 1))} if fitting else sizes

    def _shared(self, sizes: dict[int, int], axis: int) -> dict[int, int]:
        """Shorten the tile along an axis while that leaves no core with more tiles than before."""
        tiling, cores = self.tiling(sizes), self._chip.vector_cores
        length, others = tiling.tile[axis], tiling.units // tiling.counts[axis]
        even = ceil_div(self._extents[axis], round_up(tiling.units, cores) // others)
        least = ceil_div(MIN_SHARE * length, math.prod(tiling.tile))
        if tiling.units > cores:  # all cores are busy already, and small tiles have their own cost
            least = ceil_div(3 * length, 4)
        shorter = max(even, least, MIN_RUN if axis == self._columns else 1)
        shared = sizes | {axis: min(round_up(shorter, self._multiple(sizes, axis)), length)}
        return shared if self._fits(shared) else sizes
