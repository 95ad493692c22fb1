"""A kernel's tiling case and its tile sizes for one set of input shapes. Each device chooses its own."""

import math
from dataclasses import dataclass, replace

from geruntime.compiler.geometry import CACHE_LINE
from geruntime.compiler.tile_layout import TileLayout
from geruntime.core.forks import cached_property
from geruntime.core.integers import ceil_div, round_up
from geruntime.graph import dims
from geruntime.graph.dims import Dim
from geruntime.graph.op import Kind

# Cost is counted in vector instructions. This much takes about 10 us, and less is not worth waking a thread for.
PARALLEL_WORK = 60_000
# The same for a prebuilt kernel, in operations on single numbers.
PARALLEL_FLOPS = 2 * PARALLEL_WORK


@dataclass(frozen=True, eq=False)
class Tiling:
    """How one kernel runs on one set of input shapes."""

    layout: TileLayout
    # Which of the kernel's cases this is.
    key: int
    extents: tuple[int, ...]
    tile: tuple[int, ...]
    cost: int

    @cached_property
    def counts(self) -> list[int]:
        """The number of tiles along each axis. An empty reduction still has its identity to store."""
        inner = self.layout.schedule.ir.inner
        return [
            max(ceil_div(n, t), axis in inner)
            for axis, (n, t) in enumerate(zip(self.extents, self.tile, strict=True))
        ]

    @property
    def units(self) -> int:
        """The number of independent calls in one launch."""
        return math.prod(self.counts)

    def units_formula(self) -> Dim:
        """Return the number of units for any extents that these tiles serve."""
        ir = self.layout.schedule.ir
        counts = (ceil_div(extent, size) for extent, size in zip(ir.extents, self.tile, strict=True))
        return dims.product(
            dims.maximum(count, 1) if axis in ir.inner else count for axis, count in enumerate(counts)
        )

    @property
    def is_parallel(self) -> bool:
        """Whether the work is worth sharing among threads."""
        return self.cost >= PARALLEL_WORK

    @property
    def phases(self) -> int:
        """The number of launches: a split reduction needs all its parts finished before it can go on."""
        schedule = self.layout.schedule
        if not schedule.case.is_split:
            return 1
        return 1 + sum(bool(schedule.reductions(sweep)) for sweep in schedule.sweeps)

    @cached_property
    def tile_bytes(self) -> int:
        """The tile memory that each thread needs."""
        return self.layout.total_bytes(self.tile)

    @cached_property
    def _partials(self) -> dict[str, int]:
        schedule = self.layout.schedule
        width = self.tile[schedule.vector_axis] if schedule.is_across else 1
        points = self.units * round_up(width, schedule.lanes)
        numbers = schedule.ir.numbers(Kind.REDUCE) if schedule.case.is_split else []
        instructions = schedule.ir.instructions
        return {f"partials{n}": round_up(points * instructions[n].lane_bytes, CACHE_LINE) for n in numbers}

    @property
    def workspace_bytes(self) -> int:
        """The memory through which the parts of split reductions meet."""
        return sum(self._partials.values())

    @cached_property
    def values(self) -> dict[str, int]:
        """The tiling data that is not a dimension of the graph, by the names that kernels use."""
        values = {f"tile{axis}": size for axis, size in enumerate(self.tile)}
        values["parts"] = math.prod(self.counts[axis] for axis in self.layout.schedule.ir.inner)
        blocks = {block.name: self.layout.block_bytes(block, self.tile) for block in self.layout.blocks}
        for regions in (blocks, self._partials):
            offset = 0
            for name, size in regions.items():
                values[name] = offset
                offset += size
        return values

    def sliced(self, slices: int) -> "Tiling | None":
        """Return a tiling whose units fall into `slices` equal runs along axis 0, or None if there is no good one."""
        schedule = self.layout.schedule
        length, rest = divmod(self.extents[0], slices)
        if rest or not length or 0 in schedule.ir.inner or schedule.case.is_split:
            return None
        multiple = schedule.lanes if schedule.vector_axis == 0 else 1
        fewest = ceil_div(length, self.tile[0])
        for count in range(fewest, 2 * fewest + 1):
            if length % (count * multiple) == 0:
                return replace(self, tile=(length // count, *self.tile[1:]))
        return None
