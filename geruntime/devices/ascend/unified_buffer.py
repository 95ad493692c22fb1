"""A kernel's plan of the Unified Buffer: the tile-buffer allocator's blocks, and their bytes for one size of tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from geruntime.compiler.tile_buffers import Block, Level, LiveRange, TileNode, TileTensor, Unit, plan_tiles
from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.forks import cached_property
from geruntime.core.integers import ceil_div, round_up
from geruntime.devices.ascend.chip import Chip
from geruntime.devices.ascend.steps import PROLOGUE, UNIT, Form, Step, Tile, TileProgram

# vtranspose works on squares of this many rows, or of a block's elements if those are more.
TRANSPOSED_ROWS = 16
# The bytes that an instruction takes in one go.
REPEAT = 256


class Blocks:
    """Which tiles share a block, whatever their size."""

    def __init__(self, chip: Chip, program: TileProgram) -> None:
        self.chip, self.program = chip, program
        self.tiles: dict[TileTensor, Tile] = {}
        # For each of the allocator's moments, the number of the step that it is or follows.
        self.moments: list[int] = []
        slots = chip.target.queue_slots if program.axes.cut else 1
        self.blocks = plan_tiles(list(self._nodes()), queue_slots=slots)
        tiles = self.tiles.values()
        self.column_multiple = chip.alignment // min(x.dtype.itemsize for x in tiles if x.dtype is not BOOL)
        sides = [self.side(x) for x in tiles if x.form is Form.TRANSPOSED]
        self.row_multiple = max(sides, default=1)
        self.column_multiple = max(self.column_multiple, self.row_multiple)

    def side(self, tile: Tile) -> int:
        """Return the side of the squares that a transpose of `tile` is made of."""
        return max(TRANSPOSED_ROWS, self.chip.alignment // tile.dtype.itemsize)

    def _nodes(self) -> Iterator[TileNode]:
        steps = self.program.steps
        tensors: dict[Tile, TileTensor] = {}
        scopes: dict[Tile, int] = {}
        # What a loop reads from outside it lives until the loop ends.
        held: dict[int, list[TileTensor]] = {step.scope: [] for step in steps} | {UNIT: []}
        for number, step in enumerate(steps):
            inputs, outputs = [x for x in step.tiles if x in tensors], []
            if step.result and step.result not in tensors:
                level = Level.LARGEST if step.result.axes == self.program.axes.spanned else Level.SCALAR
                tensor = TileTensor(step.result.name, step.result.dtype.itemsize, (*step.result.axes,), level)
                tensors[step.result], self.tiles[tensor], scopes[step.result] = (
                    tensor,
                    step.result,
                    step.scope,
                )
                outputs.append(tensor)
            outer = [x for x in inputs if scopes[x] != step.scope]
            for tile in outer:
                held[UNIT if scopes[tile] == PROLOGUE else step.scope].append(tensors[tile])
            is_queued = (self.program.is_streaming(step.scope) or not self.program.axes.cut) and not outer
            unit = {"load": Unit.LOAD, "store": Unit.STORE}.get(step.op) if is_queued else None
            is_alike = all((x.axes, x.form) == (step.tiles[-1].axes, Form.PLAIN) for x in step.tiles)
            self.moments.append(number)
            yield TileNode(
                unit or Unit.COMPUTE,
                [tensors[x] for x in inputs],
                outputs,
                loop_axes=frozenset({step.scope}),
                allows_in_place=is_alike and step.op in self.chip.instructions,
            )
            is_last = number + 1 == len(steps)
            ended = [step.scope] * (step.scope > UNIT and (is_last or steps[number + 1].scope != step.scope))
            for scope in ended + [UNIT] * is_last:
                self.moments.append(number)
                yield TileNode(Unit.COMPUTE, held[scope], loop_axes=frozenset({scope}))


class Tenant(NamedTuple):
    """A tile's place in its block, and the steps for which it has it."""

    tile: Tile
    block: Block
    offset: int
    nbytes: int
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class UnifiedBuffer:
    """The blocks of a kernel for one size of tile. The vendor's compiler gives them their addresses."""

    shared: Blocks
    # The elements of a tile along each axis of the loop IR.
    tile: tuple[int, ...]

    @property
    def blocks(self) -> list[Block]:
        """The queues and the plain buffers."""
        return self.shared.blocks

    def plain_shape(self, tile: Tile) -> tuple[int, int]:
        """Return the rows and columns that arithmetic sees. Padding makes each row start on a block."""
        shared, axes = self.shared, self.shared.program.axes
        return (
            round_up(self.tile[axes.rows], shared.row_multiple) if axes.rows in tile.axes else 1,
            round_up(self.tile[axes.columns], shared.column_multiple) if axes.columns in tile.axes else 1,
        )

    def shape(self, tile: Tile) -> tuple[int, int]:
        """Return the rows and columns that it has in the buffer."""
        rows, columns = self.plain_shape(tile)
        if tile.form in (Form.SPREAD, Form.PACKED):
            rows = self.shared.chip.alignment // tile.dtype.itemsize
            columns = round_up(self.plain_shape(tile)[0] * columns, self.shared.side(tile))
        return (columns, rows) if tile.form in (Form.TRANSPOSED, Form.SPREAD) else (rows, columns)

    def nbytes(self, tile: Tile) -> int:
        """Return a tile's size, in whole blocks."""
        rows, columns = self.shape(tile)
        size = ceil_div(rows * columns, 8) if tile.dtype is BOOL else rows * columns * tile.dtype.itemsize
        return round_up(size, self.shared.chip.alignment)

    def _range_bytes(self, live_range: LiveRange) -> int:
        sizes = [self.nbytes(self.shared.tiles[tensor]) for tensor in live_range.tensors]
        return sum(sizes) if live_range.is_side_by_side else max(sizes)

    @cached_property
    def slot_bytes(self) -> dict[Block, int]:
        """The size of each block. A queue has that for each of its slots."""
        return {block: max(map(self._range_bytes, block.live_ranges)) for block in self.blocks}

    @cached_property
    def tenants(self) -> dict[Tile, Tenant]:
        """Where each tile lives, and when."""
        steps, moments, tenants = self.shared.program.steps, self.shared.moments, {}
        born = {step.result: number for number, step in reversed(list(enumerate(steps)))}
        for block in self.blocks:
            for live_range in block.live_ranges:
                tiles = [self.shared.tiles[tensor] for tensor in live_range.tensors]
                end, offset = moments[int(min(live_range.end, len(moments) - 1))], 0
                for tile, successor in zip(tiles, [*tiles[1:], None], strict=True):
                    last = born[successor] - 1 if successor and not live_range.is_side_by_side else end
                    tenants[tile] = Tenant(tile, block, offset, self.nbytes(tile), born[tile], last)
                    offset += self.nbytes(tile) * live_range.is_side_by_side
        return tenants

    def temporary_bytes(self, step: Step) -> int:
        """Return the most that the vendor's compiler adds for an instruction, which it has only while it runs."""
        chip, last = self.shared.chip, step.tiles[-1]
        if step.op == "vreduce":
            source = step.tiles[0]
            return self.slot_bytes[self.tenants[source].block] * (1 if source.dtype.kind == "f" else 2)
        if step.op == "vtranspose" or (step.op == "vsel" and last.dtype is INT64):
            return self.nbytes(last)
        if step.axis == self.shared.program.axes.columns:  # each row's element is first made a block
            return round_up(self.plain_shape(last)[0], 8) * chip.alignment
        return 0 if step.access else REPEAT

    @cached_property
    def reserved_bytes(self) -> int:
        """The room for those temporary buffers."""
        return max(map(self.temporary_bytes, self.shared.program.steps))

    @cached_property
    def total_bytes(self) -> int:
        """All that the kernel needs."""
        return sum(size * block.slots for block, size in self.slot_bytes.items()) + self.reserved_bytes
