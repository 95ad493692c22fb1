"""Describes what a schedule keeps in tile memory, has it planned, and places the blocks for given tile sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from geruntime.compiler.geometry import (
    CACHE_LINE,
    CHUNK,
    CHUNK_BYTES,
    GROUP_PANELS,
    LEFT_PITCH,
    PANEL_COLUMNS,
    SLICE_K,
)
from geruntime.compiler.loop_ir import LoopInstruction
from geruntime.compiler.options import Target
from geruntime.compiler.product_kernels import BYTES
from geruntime.compiler.schedule import Case, Schedule, assumed
from geruntime.compiler.tile_buffers import Block, Level, TileNode, TileTensor, Unit, plan_tiles
from geruntime.core.integers import ceil_div, round_up
from geruntime.graph.dims import NO_SIZES, Dim
from geruntime.graph.op import Kind

OFFSET_BYTES = 8
# A transposed left operand is copied for this many columns. With 1,024 that saved a quarter, and with 20 it lost.
MIN_COPYING_WIDTH = 64
MAX_COPIED_PANELS = 8


@dataclass(eq=False, slots=True)
class TileLayout:
    """The tile memory of one schedule. The dictionaries are keyed by instruction."""

    schedule: Schedule
    # Registers, stored by one sweep for later ones.
    kept: dict[int, TileTensor] = field(default_factory=dict)
    # Elements, in rows along the vector axis: transposed operands, and a matrix product's result.
    staged: dict[int, TileTensor] = field(default_factory=dict)
    # A reduction's running totals.
    scratch: dict[int, TileTensor] = field(default_factory=dict)
    # The rest of a product's tile memory, by its names in product.h.
    product: dict[str, TileTensor] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)

    def tensor_bytes(self, tensor: TileTensor, tile: Sequence[int]) -> int:
        """Return the size of a tensor for a tile of the given sizes."""
        schedule = self.schedule
        # Whatever size a tile is cut to, kernels write whole vectors, and a product whole panels.
        width = PANEL_COLUMNS if schedule.column_axes else schedule.lanes
        sizes = (round_up(tile[axis], width if axis == schedule.vector_axis else 1) for axis in tensor.axes)
        count = math.prod(sizes)
        if tensor is self.product.get("right_copy"):  # a wider tile has few rows, and copies nothing
            count = min(count, MAX_COPIED_PANELS * PANEL_COLUMNS)
        return count * tensor.itemsize

    def block_bytes(self, block: Block, tile: Sequence[int]) -> int:
        """Return the size of a block: that of its largest live range, for each slot."""
        slot = 0
        for live_range in block.live_ranges:
            sizes = [self.tensor_bytes(tensor, tile) for tensor in live_range.tensors]
            slot = max(slot, sum(sizes) if live_range.is_side_by_side else max(sizes))
        return round_up(slot, CACHE_LINE) * block.slots

    def total_bytes(self, tile: Sequence[int]) -> int:
        """Return how much tile memory one unit needs."""
        return sum(self.block_bytes(block, tile) for block in self.blocks)


def lay_out(schedule: Schedule, target: Target) -> TileLayout:
    """Return the tile memory of `schedule`."""
    layout, ir = TileLayout(schedule), schedule.ir
    around = frozenset(schedule.around)
    before: list[TileNode] = []
    after: list[TileNode] = []
    for number, inst in enumerate(ir.instructions):
        if not schedule.is_staged(number):
            continue
        if inst.kind is Kind.MATMUL:
            before.append(_product_node(layout, number))
            continue
        assert schedule.cross_axis is not None
        axes = (schedule.cross_axis, schedule.vector_axis)
        tensor = layout.staged[number] = TileTensor(f"v{number}, staged", inst.dtype.itemsize, axes)
        if inst.kind is Kind.LOAD:
            before.append(TileNode(Unit.LOAD, outputs=[tensor], loop_axes=around))
        else:
            after.append(TileNode(Unit.STORE, inputs=[tensor], loop_axes=around))
    sweeps = _sweep_nodes(layout)
    layout.blocks = plan_tiles(
        [*before, *sweeps, *after], queue_slots=target.queue_slots, loads_whole_rows=not schedule.is_across
    )
    return layout


def _product_node(layout: TileLayout, number: int) -> TileNode:
    schedule, inst = layout.schedule, layout.schedule.ir.instructions[number]
    rows, columns = schedule.row_axes, schedule.column_axes
    layout.staged[number] = TileTensor(f"v{number}, staged", inst.dtype.itemsize, (*rows, *columns))
    wanted = {"row_offsets": (OFFSET_BYTES, rows), "k_offsets": (OFFSET_BYTES * SLICE_K, ())}
    k = min(inst.size, SLICE_K) if isinstance(inst.size, int) else SLICE_K
    if inst.kernel.rounds:
        wanted["left_copy"] = (ceil_div(NO_SIZES(inst.size), CHUNK) * CHUNK_BYTES, rows)
    elif not inst.window:
        if _copies_left(inst, schedule.ir.extents[-1]):
            wanted["left_copy"] = (LEFT_PITCH * inst.dtype.itemsize, rows)
        if inst.kernel.format:  # where a group of panels widens
            wanted["right_copy"] = (k * inst.dtype.itemsize * GROUP_PANELS * PANEL_COLUMNS, ())
        elif not schedule.ir.is_packed:
            wanted["right_copy"] = (k * inst.dtype.itemsize, columns)
    # The rest of the kernel runs between the product's panels, so these have to outlast the loop over columns.
    layout.product = {
        name: TileTensor(name.replace("_", " "), itemsize, axes, Level.MEDIUM, schedule.vector_axis)
        for name, (itemsize, axes) in wanted.items()
    }
    temporaries = list(layout.product.values())
    around = frozenset(schedule.around)
    return TileNode(Unit.COMPUTE, [], [layout.staged[number]], temporaries, around, no_reuse_outputs=[0])


def _copies_left(product: LoopInstruction, columns: Dim) -> bool:
    is_strided = product.accesses[0].private_stride != 1
    if product.kernel is BYTES:  # which reads whole words
        return is_strided or product.size % BYTES.depth != 0
    return is_strided and assumed(columns) >= MIN_COPYING_WIDTH


def _sweep_nodes(layout: TileLayout) -> list[TileNode]:
    schedule, ir = layout.schedule, layout.schedule.ir
    recalled = {number for sweep in schedule.sweeps for number in sweep.recalled}

    def registers(number: int, purpose: str, copies: int = 1, loop_axis: int | None = None) -> TileTensor:
        itemsize = ir.instructions[number].lane_bytes * copies
        if schedule.is_across:
            return TileTensor(purpose, itemsize, (schedule.vector_axis,), Level.SCALAR, loop_axis)
        lanes = schedule.lanes if schedule.case is Case.SHORT_ROWS else 1
        return TileTensor(purpose, itemsize * lanes, tuple(sorted(ir.inner)))

    nodes = []
    for sweep in schedule.sweeps:
        reductions = schedule.reductions(sweep)
        for number in reductions if schedule.is_across else ():
            copies = 2 if schedule.is_compensated(number) else 1
            layout.scratch[number] = registers(number, f"totals for v{number}", copies, min(ir.inner))
        wanted = recalled - layout.kept.keys()
        new = {n: registers(n, f"v{n}, kept") for n in sweep.computed if n in wanted}
        layout.kept |= new
        staged = [n for n in sweep.computed if n in layout.staged]
        read = [layout.staged[n] for n in staged if ir.instructions[n].kind is not Kind.STORE]
        written = [layout.staged[n] for n in staged if ir.instructions[n].kind is Kind.STORE]
        nodes.append(
            TileNode(
                Unit.COMPUTE,
                inputs=[*(layout.kept[n] for n in sweep.recalled), *read],
                outputs=[*new.values(), *written],
                temporaries=[layout.scratch[n] for n in reductions if n in layout.scratch],
                loop_axes=frozenset(schedule.around),
                # A sweep reads a position of each input before it writes that position, and never returns to it.
                allows_in_place=not staged,
                is_reduction=bool(reductions),
            )
        )
    return nodes
