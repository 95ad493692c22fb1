"""Chooses, for one set of input shapes, a kernel's tiling case and its tile sizes on the CPU."""

import math
from collections.abc import Sequence

from geruntime.compiler.cases import MIN_SPLIT_COLUMN, MIN_SPLIT_ROW, sweep_costs
from geruntime.compiler.geometry import BLOCK_ROWS, FEW_ROWS, PANEL_COLUMNS, SLICE_K
from geruntime.compiler.loop_ir import LoopInstruction
from geruntime.compiler.options import Target
from geruntime.compiler.product_kernels import BYTES
from geruntime.compiler.schedule import Case
from geruntime.compiler.tile_layout import MAX_COPIED_PANELS, TileLayout
from geruntime.compiler.tiling import PARALLEL_WORK, Tiling
from geruntime.core.integers import ceil_div, round_up
from geruntime.graph.dims import Sizes
from geruntime.graph.op import Kind
from geruntime.transfer.permutations import MOVING_ROWS, permutation_of, transpose_type

# A unit does about this much, so that finding its place is noise and a slow thread's last unit is short.
UNIT_WORK = 30_000
# This much takes about 50 ms. Ctrl-C is noticed only between units, so one thread too gets none that is much longer.
MAX_UNIT_WORK = 200_000_000
# With fewer units than this for each thread, one late thread holds up the rest.
UNITS_PER_THREAD = 4
# An interleaved axis is at most this long, as the colours of an image are.
MAX_CHANNELS = 4
# Columns are not cut narrower than this for the sake of threads.
MIN_TILE_COLUMNS = 64
# For tiles that copy no right operand. Threads that stream shorter parts of its rows only fetch each other's.
WIDE_TILE_PANELS, MIN_STREAMED_COLUMNS = 256, 256
# A model's weights come from memory, of which one core reads about a byte in the time of a vector instruction.
COST_OF_A_BYTE = 1
# The part of the left operand that a tile reads again for each panel. ResNet-50 and DistilGPT2 ran 5% faster with
# this much than with twice as much, on a second cache of 512 KiB.
LEFT_BYTES = 108 << 10
MAX_TILE_ROWS = 204
# A transpose that moves short rows finds each on another page, where no prefetcher follows. So its tile reads only
# a few runs of rows, side by side. With rows of 64 bytes, 8 took 0.6 to 0.8 of a plain map's time, and
# 32 took 0.7 to 1.2 (benchmarks/transposes.py).
MOVED_RUNS = 8
MAX_MOVED_ROW_BYTES = 256
PAGE_BYTES = 4096


def choose_tiling(cases: Sequence[TileLayout], sizes: Sizes, target: Target, threads: int) -> Tiling:
    """Return the tiling of a kernel whose `cases` are its plain one and, perhaps, a split one."""
    tiler = _Tiler(cases[0], sizes, target, threads)
    key = int(len(cases) > 1 and tiler.needs_split())
    if key:
        tiler = _Tiler(cases[key], sizes, target, threads)
    return Tiling(cases[key], key, tiler.extents, tiler.tile(), tiler.cost)


class _Tiler:
    """Sizes the tiles of one case. They start as one row, or one element, and grow."""

    def __init__(self, layout: TileLayout, sizes: Sizes, target: Target, threads: int) -> None:
        self._layout = layout
        self._target, self._sizes = target, sizes
        schedule = layout.schedule
        ir = self._ir = schedule.ir
        self._vector, self._lanes = schedule.vector_axis, schedule.lanes
        self.extents = sizes.shape(ir.extents)
        self._k = 0 if ir.product is None else sizes(ir.instructions[ir.product].size)
        self._vector_cost = sweep_costs(ir, self._vector, self._lanes)[0] + self._k
        self.cost = math.prod(self.extents) * self._vector_cost // self._lanes
        if ir.product is not None:
            self.cost = max(self.cost, self._reading_cost(ir.instructions[ir.product]))
        self._threads = threads if self.cost >= PARALLEL_WORK else 1
        self._wanted_units = self._threads * UNITS_PER_THREAD if self._threads > 1 else 1
        self._wanted_units = max(self._wanted_units, self.cost // MAX_UNIT_WORK)
        self._rows = math.prod(self.extents[axis] for axis in ir.outer)
        self._length = math.prod(self.extents[axis] for axis in ir.inner)
        self._tile = [max(extent, 1) if axis in ir.inner else 1 for axis, extent in enumerate(self.extents)]
        if schedule.is_blocked:
            self._tile[self._vector] = PANEL_COLUMNS

    def _reading_cost(self, product: LoopInstruction) -> int:
        """Return the cost of fetching the right operand, which is what a product of a few rows waits for."""
        strides = zip(self.extents, product.accesses[1].strides, strict=True)
        count = math.prod(extent for extent, stride in strides if stride != 0) * self._k
        return count * product.kernel.right.itemsize * COST_OF_A_BYTE if all(self.extents) else 0

    def needs_split(self) -> bool:
        """Tell whether reductions have to be cut into parts, to fit in tile memory or to occupy every thread."""
        if self._layout.schedule.is_across:
            has_few_columns = self._rows < self._wanted_units * self._widest_columns()
            return has_few_columns and self._length >= MIN_SPLIT_COLUMN
        if self._layout.total_bytes(self._tile) > self._target.far_bytes:
            return True
        return (
            self._length >= MIN_SPLIT_ROW
            and self._rows < self._wanted_units
            and (self._rows % self._threads != 0 or self.cost > self._rows * MAX_UNIT_WORK)
        )

    def tile(self) -> tuple[int, ...]:
        """Return the size of a tile along each axis."""
        schedule = self._layout.schedule
        if schedule.column_axes:
            self._size_product()
        elif schedule.case is Case.TRANSPOSE:
            self._size_transposed()
        elif schedule.is_across:
            self._size_columns()
        elif schedule.case is Case.MAP and (moved := self._moved_rows()):
            self._size_moved_rows(*moved)
            return tuple(self._tile)
        if schedule.case.is_split:
            self._size_parts()
        else:
            self._grow_to_a_unit()
        return tuple(self._tile)

    def _cut(self, axis: int, limit: int, multiple: int = 1) -> None:
        """Give `axis` tiles of nearly equal size, about `limit` at most."""
        extent = max(self.extents[axis], 1)
        multiple = max(multiple, self._lanes if axis == self._vector else 1)
        self._tile[axis] = round_up(ceil_div(extent, ceil_div(extent, max(limit, 1))), multiple)

    def _fill(self, axes: Sequence[int], points: int) -> None:
        """Spend `points` on `axes`, innermost first."""
        for axis in sorted(axes, key=lambda axis: (axis == self._vector, axis), reverse=True):
            self._cut(axis, points)
            points //= self._tile[axis]

    def _is_interleaved(self, axis: int) -> bool:
        """Tell whether an axis is like an image's channels, which share cache lines and so belong in one tile."""
        strides = (access.strides for inst in self._ir.instructions for access in inst.accesses)
        extent = self.extents[axis]
        return 1 < extent <= MAX_CHANNELS and any((x[axis], x[self._vector]) == (1, extent) for x in strides)

    def _widest_columns(self) -> int:
        trial = [self._lanes if axis == self._vector else 1 for axis in range(len(self.extents))]
        return max(self._target.far_bytes // 2 // max(self._layout.total_bytes(trial), 1), 1) * self._lanes

    def _size_columns(self) -> None:
        columns, is_split = self.extents[self._vector], self._layout.schedule.case.is_split
        units = 1 if is_split else ceil_div(self._wanted_units * columns, self._rows or 1)
        self._cut(self._vector, min(self._widest_columns(), max(columns // (units or 1), MIN_TILE_COLUMNS)))

    def _size_parts(self) -> None:
        units = math.prod(ceil_div(self.extents[axis], self._tile[axis]) for axis in self._ir.outer)
        # Each part combines them all, so their cost grows with the square of their number.
        parts = min(ceil_div(self._wanted_units, units or 1), math.isqrt(self._length // 16) or 1)
        self._fill(sorted(self._ir.inner), ceil_div(self._length, parts))

    def _unit_elements(self) -> int:
        return min(
            UNIT_WORK * self._lanes // self._vector_cost, math.prod(self.extents) // self._wanted_units
        )

    def _grow_to_a_unit(self) -> None:
        schedule, elements = self._layout.schedule, self._unit_elements()
        free = [*schedule.around, self._vector] if schedule.case is Case.MAP else schedule.around
        for axis in filter(self._is_interleaved, schedule.around):
            self._tile[axis] = self.extents[axis]
        self._fill([axis for axis in free if self._tile[axis] == 1], elements // math.prod(self._tile))

    def _moved_rows(self) -> tuple[int, int] | None:
        """If an operand's transpose moves short rows far apart, return the axis that they follow, and their bytes."""
        around = self._layout.schedule.around
        for number in self._ir.numbers(Kind.LOAD) if len(around) > 1 else ():
            load = self._ir.instructions[number]
            strides, itemsize = self._sizes.shape(load.accesses[0].strides), load.dtype.itemsize
            row_bytes = self.extents[self._vector] * itemsize
            if (
                transpose_type(permutation_of(strides, self._vector, is_load=True)) in MOVING_ROWS
                and 0 < row_bytes <= MAX_MOVED_ROW_BYTES
                and abs(strides[around[-1]]) * itemsize >= PAGE_BYTES
            ):
                return min((abs(strides[axis]), axis) for axis in around if strides[axis])[1], row_bytes
        return None

    def _size_moved_rows(self, cross: int, row_bytes: int) -> None:
        *others, last = self._layout.schedule.around
        self._cut(self._vector, self.extents[self._vector])
        self._cut(last, max(MOVED_RUNS, MAX_MOVED_ROW_BYTES // row_bytes))
        for axis in [cross, *(axis for axis in reversed(others) if axis != cross)]:
            self._cut(axis, self._unit_elements() // math.prod(self._tile))

    def _size_transposed(self) -> None:
        cross = self._layout.schedule.cross_axis
        assert cross is not None
        trial = [self._lanes] * len(self.extents)
        points = self._target.near_bytes // 2 * self._lanes**2 // self._layout.total_bytes(trial)
        side = 1 << (points.bit_length() - 1) // 2
        self._cut(cross, max(side, points // max(self.extents[self._vector], 1)), self._lanes)
        self._cut(self._vector, points // min(self._tile[cross], max(self.extents[cross], 1)))

    def _size_product(self) -> None:
        schedule, extents = self._layout.schedule, [max(extent, 1) for extent in self.extents]
        batch, rows, columns = (
            math.prod(extents[axis] for axis in axes)
            for axes in (schedule.around, schedule.row_axes, schedule.column_axes)
        )
        # A block of sums may span several panels, and a tile that ends inside one leaves its registers idle.
        group = ceil_div(self._target.block_vectors * self._lanes, PANEL_COLUMNS)
        groups = ceil_div(columns, group * PANEL_COLUMNS)
        assert self._ir.product is not None
        product = self._ir.instructions[self._ir.product]
        height = self._product_height(product, rows, batch, groups)
        if len(schedule.row_axes) == 1:
            self._cut(schedule.row_axes[0], height, BLOCK_ROWS)
        else:
            self._fill(schedule.row_axes, height)
        down = math.prod(ceil_div(extents[axis], self._tile[axis]) for axis in schedule.row_axes)
        widest = WIDE_TILE_PANELS if product.kernel.rounds else MAX_COPIED_PANELS
        width = min(max(groups // ceil_div(self._wanted_units, batch * down), 1) * group, widest)
        if rows <= FEW_ROWS and (streams := self._stream_count(product, columns, batch)):
            width = ceil_div(groups, streams) * group
        # A convolution counts its panels along an axis of their own.
        across, *channels = schedule.column_axes
        panel = 1 if channels else PANEL_COLUMNS
        self._cut(across, width * panel, min(group, ceil_div(columns, PANEL_COLUMNS)) * panel)
        for axis in channels:
            self._cut(axis, PANEL_COLUMNS, PANEL_COLUMNS)

    def _product_height(self, product: LoopInstruction, rows: int, batch: int, groups: int) -> int:
        """Return the rows of a tile. What it does to an operand for itself takes more of the other to pay."""
        kernel, copies = product.kernel, self._layout.product
        if kernel.rounds:  # its rows
            return min(LEFT_BYTES // copies["left_copy"].itemsize, 4 * BLOCK_ROWS)
        # It sorts a right operand of bytes, and copies or widens others.
        left_bytes = LEFT_BYTES * (3 if kernel is BYTES else 2 if "right_copy" in copies else 1)
        row_bytes = min(self._k * kernel.left.itemsize, SLICE_K * kernel.sums.itemsize)
        for_threads = rows // ceil_div(self._wanted_units, batch * groups)
        return min(left_bytes // max(row_bytes, 1), MAX_TILE_ROWS, max(for_threads, 4 * BLOCK_ROWS))

    def _stream_count(self, product: LoopInstruction, columns: int, batch: int) -> int:
        """Return how many tiles a few rows stream their right operand in, or 0 if they have to copy it.

        Each thread gets one if it can. With four each, SmolLM2's products in int4 took 15% longer.
        """
        count = round_up(ceil_div(columns, WIDE_TILE_PANELS * PANEL_COLUMNS), ceil_div(self._threads, batch))
        if self._ir.is_packed:
            return count
        if product.kernel.depth > 1 or product.window or self._sizes(product.accesses[1].strides[-1]) != 1:
            return 0
        return min(count, max(columns // MIN_STREAMED_COLUMNS, 1))
