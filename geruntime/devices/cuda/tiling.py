"""Chooses, for one set of input shapes, a kernel's case, its tile, and the threads of a block along each axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from geruntime.compiler.schedule import Case
from geruntime.compiler.tile_layout import TileLayout
from geruntime.compiler.tiling import Tiling
from geruntime.core.integers import ceil_div, round_up
from geruntime.devices.cuda import cases as limits
from geruntime.devices.cuda.cases import BLOCK, TILE_THREADS, WARP, transposed_tile
from geruntime.devices.cuda.gemm import Gemm, plan_gemm
from geruntime.graph.dims import Sizes
from geruntime.graph.op import Kind

# This many blocks keep a multiprocessor busy. Past that, each thread takes more vectors, or each block more tiles.
BLOCKS_PER_PROCESSOR = 8
MAP_TURNS = 4
ROW_TURNS = 8
TILES_PER_BLOCK = 4
# A reduction is shared among blocks only if that leaves each thread this many turns.
MIN_PART_TURNS = 16
# Indices below this cannot overflow 32 bits, even a tile past the end.
NARROW_LIMIT = 1 << 30


@dataclass(frozen=True, eq=False)
class BlockTiling(Tiling):
    """How one kernel is launched on one set of input shapes."""

    # The threads along each axis, in the order in which they take the bits of a thread's number.
    threads: dict[int, int]
    grid: int
    is_wide: bool
    # How cuBLAS computes the kernel's matrix product, if it does.
    gemm: Gemm | None

    @property
    def block(self) -> int:
        """The number of threads in a block."""
        return math.prod(self.threads.values())

    @cached_property
    def _team(self) -> tuple[int, int]:
        """How far apart the threads that share a reduction are, and how many."""
        inner = self.layout.schedule.ir.inner
        before = next((position for position, axis in enumerate(self.threads) if axis in inner), 0)
        return math.prod(list(self.threads.values())[:before]), math.prod(
            self.threads[axis] for axis in inner
        )

    def _vector_bytes(self, number: int) -> int:
        schedule = self.layout.schedule
        inst = schedule.ir.instructions[number]
        return schedule.lanes * (8 if inst.kind is Kind.SCAN else inst.lane_bytes)

    @property
    def phases(self) -> int:
        """A split scan takes one launch more, in which each part finds its total."""
        schedule = self.layout.schedule
        return super().phases + (schedule.case.is_split and bool(schedule.ir.numbers(Kind.SCAN)))

    @cached_property
    def tile_bytes(self) -> int:
        """The shared memory of a block: its tiles, and then the place where the warps of a team meet."""
        stride, size = self._team
        meeting = self.layout.schedule.ir.numbers(Kind.REDUCE) if size > 1 and stride * size > WARP else []
        return self.layout.total_bytes(self.tile) + self.block * max(
            map(self._vector_bytes, meeting), default=0
        )

    @cached_property
    def _partials(self) -> dict[str, int]:
        schedule = self.layout.schedule
        totalled = schedule.ir.numbers(Kind.REDUCE) + schedule.ir.numbers(Kind.SCAN)
        numbers = totalled if schedule.case.is_split else []
        teams = self.units * self.block // self._team[1]
        return {f"partials{n}": round_up(teams * self._vector_bytes(n), 64) for n in numbers}

    @property
    def workspace_bytes(self) -> int:
        """The memory in which cuBLAS finds and leaves matrices, or through which the parts of a reduction meet."""
        return self.gemm.workspace_bytes if self.gemm else super().workspace_bytes

    @cached_property
    def values(self) -> dict[str, int]:
        """The tiling data that is not a dimension of the graph, by the names that kernels use."""
        values = super().values | {
            "units": self.units,
            "exchange": self.layout.total_bytes(self.tile),
            "team_stride": self._team[0],
            "team_size": self._team[1],
            "is_multiplied": int(self.gemm is not None),
        }
        bit = 0
        for axis, threads in self.threads.items():
            values |= {f"count{axis}": self.counts[axis], f"threads{axis}": threads, f"bit{axis}": bit}
            bit += threads.bit_length() - 1
        for block in self.layout.blocks:
            values[f"{block.name}_slot"] = self.layout.block_bytes(block, self.tile) // block.slots
        return values


def choose_blocks(
    cases: Sequence[TileLayout], sizes: Sizes, processors: int, *, has_cublas: bool
) -> BlockTiling:
    """Return the tiling of a kernel for a GPU with this many multiprocessors."""
    ir = cases[0].schedule.ir
    tiler, key = _Tiler(cases[0], sizes, processors), 0
    if not tiler.suits() and len(cases) > 1:
        tiler, key = _Tiler(cases[1], sizes, processors), 1
    extents, units = tiler.extents, tiler.blocks()
    reaches = [math.prod(max(extent, 1) for extent in extents)]
    for inst in ir.instructions:
        for access in inst.accesses:
            strides = sizes.shape((*access.strides, access.private_stride, 1))
            lengths = (*extents, sizes(inst.size), sizes(inst.size))
            reaches.append(sum(abs(a) * max(abs(b), 1) for a, b in zip(strides, lengths, strict=True)))
    is_queued = tiler.case is Case.TRANSPOSE and units >= tiler.busy * TILES_PER_BLOCK
    return BlockTiling(
        cases[key],
        key,
        extents,
        tuple(tiler.tile),
        math.prod(extents),
        tiler.threads,
        grid=ceil_div(units, TILES_PER_BLOCK if is_queued else 1),
        is_wide=max(reaches) >= NARROW_LIMIT,
        gemm=plan_gemm(ir, sizes) if has_cublas else None,
    )


def _covering_power(count: int) -> int:
    """Return the least power of two that is at least `count`."""
    return 1 << (max(count, 1) - 1).bit_length()


class _Tiler:
    def __init__(self, layout: TileLayout, sizes: Sizes, processors: int) -> None:
        schedule = layout.schedule
        self._layout, self._ir, self._vector = layout, schedule.ir, schedule.vector_axis
        self.case = schedule.case
        self.extents = sizes.shape(self._ir.extents)
        self.busy = processors * BLOCKS_PER_PROCESSOR
        self._widths = [schedule.lanes if axis == self._vector else 1 for axis in range(len(self.extents))]
        self._points = list(map(ceil_div, self.extents, self._widths))
        axes = sorted(range(len(self.extents)), key=lambda axis: (axis == self._vector, axis), reverse=True)
        self._inner = [axis for axis in axes if axis in self._ir.inner]
        self._outer = [axis for axis in axes if axis not in self._ir.inner]
        self.threads: dict[int, int] = {}
        self.tile = [1] * len(axes)
        if self.case is Case.TRANSPOSE:
            self._size_transposed()
        elif not self._inner:
            self._size_map()
        elif self._ir.numbers(Kind.SCAN):
            self._size_scan()
        elif schedule.is_across:
            self._size_columns()
        else:
            self._size_rows()
        if self.case.is_split:
            self._split()

    def blocks(self) -> int:
        """Return the number of tiles."""
        counts = map(ceil_div, self.extents, self.tile)
        return math.prod(max(count, axis in self._inner) for axis, count in enumerate(counts))

    def suits(self) -> bool:
        """Tell whether the case fits in shared memory, and occupies the GPU as well as the other one would."""
        if self.case is Case.TRANSPOSE:
            sides = (self._vector, self._layout.schedule.cross_axis or 0)
            return min(self.extents[axis] for axis in sides) >= limits.MIN_TRANSPOSED
        return self._fits() and self._parts() < 2

    def _fits(self) -> bool:
        return self._layout.total_bytes(self.tile) <= limits.TILE_BYTES

    def _turns(self, axis: int) -> int:
        return self.tile[axis] // (self.threads[axis] * self._widths[axis])

    def _parts(self) -> int:
        turns = math.prod(map(self._turns, self._inner))
        return min(self.busy // max(self.blocks(), 1), turns // MIN_PART_TURNS)

    def _spread(self, axes: Sequence[int], most: int = BLOCK) -> None:
        """Give `axes` up to `most` of the block's remaining threads. A tile covers a reduced axis whole."""
        for axis in axes:
            points = max(self._points[axis], 1)
            threads = min(_covering_power(points), most, BLOCK // math.prod(self.threads.values()))
            while axis in self._outer and threads > WARP and round_up(points, threads) > points * 9 // 8:
                threads //= 2
            self._assign(axis, threads)
            most //= threads

    def _assign(self, axis: int, threads: int) -> None:
        self.threads[axis] = threads
        covered = round_up(max(self._points[axis], 1), threads) if axis in self._inner else threads
        self.tile[axis] = covered * self._widths[axis]

    def _fill_warp(self) -> None:
        last = list(self.threads)[-1]
        self._assign(last, self.threads[last] * max(WARP // math.prod(self.threads.values()), 1))

    def _size_map(self) -> None:
        # Short axes that lie within the vector axis go first, so that a warp still touches neighbours.
        short = [axis for axis in self._outer if axis > self._vector and self.extents[axis] < TILE_THREADS]
        self._spread([*short, *(axis for axis in self._outer if axis not in short)])
        self._fill_warp()
        turns = MAP_TURNS if self.case is Case.MAP else 1
        for axis in self.threads:
            while turns > 1 and self.blocks() >= 2 * self.busy and self.tile[axis] * 2 <= self.extents[axis]:
                self.tile[axis] *= 2
                turns //= 2
                if not self._fits():
                    self.tile[axis] //= 2

    def _size_transposed(self) -> None:
        cross = self._layout.schedule.cross_axis
        assert cross is not None
        self.threads = {self._vector: TILE_THREADS, cross: BLOCK // TILE_THREADS}
        self.threads |= {axis: 1 for axis in self._outer if axis not in self.threads}
        self.tile = transposed_tile(self._layout, 2)
        if not self._fits() or self._points[self._vector] <= TILE_THREADS:
            self.tile = transposed_tile(self._layout, 1)
        self.threads[cross] = min(self.threads[cross], self.tile[cross])

    def _size_rows(self) -> None:
        # Many rows take small teams, which meet by shuffles alone. A few take all the threads they can use.
        vectors = math.prod(self._points[axis] for axis in self._inner)
        turns = min(max(math.prod(self._points) // (self.busy * BLOCK), 1), ROW_TURNS)
        team = min(max(_covering_power(vectors // turns), TILE_THREADS), BLOCK)
        while True:
            self.threads = {}
            self._spread(self._inner, team)
            self._spread(self._outer)
            self._fill_warp()
            if self._fits() or team == BLOCK:
                return
            team *= 2

    def _size_scan(self) -> None:
        # A team lies within a warp, and along the last of the scanned axes: the others must be walked in order.
        columns = self._outer[:1] if self._layout.schedule.is_across else []
        self._spread(columns, WARP)
        self._spread(self._inner[1:], 1)
        self._spread(self._inner[:1], WARP // math.prod(self.threads.values()))
        self._spread(self._outer[len(columns) :])
        self._fill_warp()
        self.busy *= 2 if math.prod(self.threads.values()) == WARP else 1

    def _size_columns(self) -> None:
        columns = math.prod(self._points[axis] for axis in self._outer)
        length = math.prod(self._points[axis] for axis in self._inner)
        team = _covering_power(min(self.busy * BLOCK // max(columns, 1), length // 4))
        self._spread(self._outer[:1], max(BLOCK // team, WARP))
        self._spread(self._inner, team)
        self._spread(self._outer[1:])
        self._fill_warp()

    def _split(self) -> None:
        parts = max(self._parts(), 1)
        for axis in reversed(self._inner):
            turns = ceil_div(self._turns(axis), parts)
            parts = max(parts // ceil_div(self._turns(axis), turns), 1)
            self.tile[axis] = turns * self.threads[axis] * self._widths[axis]
