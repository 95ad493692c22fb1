"""Describes what a schedule keeps in tile memory, has it planned, and places the blocks for given tile sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from geruntime.compiler.kernel import Action
from geruntime.compiler.options import Target
from geruntime.compiler.schedule import Case, Schedule
from geruntime.compiler.tile_buffers import Block, BlockKind, Level, TileNode, TileTensor, Unit, plan_tiles
from geruntime.graph import table

CACHE_LINE = 64
# How deep a slice of a matrix product is: one panel of it stays in the nearest cache while rows stream past.
PANEL_DEPTH = 256


def ceil_div(a: int, b: int) -> int:
    """Return a / b, rounded up."""
    return -(-a // b)


def round_up(size: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `size`."""
    return ceil_div(size, multiple) * multiple


@dataclass(eq=False, slots=True)
class TileLayout:
    """The tile memory of one schedule. The dictionaries are keyed by step."""

    schedule: Schedule
    # Registers, stored by one sweep for later ones.
    kept: dict[int, TileTensor] = field(default_factory=dict)
    # Elements, in rows along the vector axis: transposed operands, and a matrix product's result.
    staged: dict[int, TileTensor] = field(default_factory=dict)
    # A reduction's running totals, or the panel that a matrix product packs as it goes.
    scratch: dict[int, TileTensor] = field(default_factory=dict)
    # A convolution's two tables: where each pixel's window begins, and where each depth lies within a window.
    offsets: list[TileTensor] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    def tensor_bytes(self, tensor: TileTensor, tile: Sequence[int]) -> int:
        """Return the size of a tensor for a tile of the given sizes."""
        schedule = self.schedule
        # Whatever size a tile is cut to, kernels write whole vectors, and a matrix product writes rows in pairs.
        multiples = {
            schedule.cross_axis: 2 if schedule.case is Case.MATMUL else 1,
            schedule.vector_axis: schedule.lanes,
        }
        return (
            math.prod(round_up(tile[axis], multiples.get(axis, 1)) for axis in tensor.axes) * tensor.itemsize
        )

    def block_bytes(self, block: Block, tile: Sequence[int]) -> int:
        """Return the size of a block: that of its largest tenant, for each slot."""
        slot = max(
            (sum if tenant.kind is BlockKind.COPY_IN else max)(
                self.tensor_bytes(x, tile) for x in tenant.tensors
            )
            for tenant in block.tenants
        )
        return round_up(slot, CACHE_LINE) * block.slots

    def total_bytes(self, tile: Sequence[int]) -> int:
        """Return how much tile memory one unit needs."""
        return sum(self.block_bytes(block, tile) for block in self.blocks)


def lay_out(schedule: Schedule, target: Target) -> TileLayout:
    """Return the tile memory of `schedule`."""
    layout, body = TileLayout(schedule), schedule.body
    around = frozenset(schedule.around)
    before: list[TileNode] = []
    after: list[TileNode] = []
    for number, step in enumerate(body.steps):
        if not schedule.is_staged(number):
            continue
        if schedule.case is Case.CONV:
            before.append(_conv_node(layout, number))
            continue
        assert schedule.cross_axis is not None
        axes = (schedule.cross_axis, schedule.vector_axis)
        tensor = layout.staged[number] = TileTensor(f"v{number}, staged", step.dtype.itemsize, axes)
        if step.action is Action.LOAD:
            before.append(TileNode(Unit.LOAD, outputs=[tensor], loop_axes=around))
        elif step.action is Action.STORE:
            after.append(TileNode(Unit.STORE, inputs=[tensor], loop_axes=around))
        else:
            if not body.is_packed:
                size = PANEL_DEPTH * target.panel_columns(step.dtype.itemsize) * step.dtype.itemsize
                layout.scratch[number] = TileTensor(f"a panel for v{number}", size, (), Level.MEDIUM)
            panel = list(layout.scratch.values())
            before.append(TileNode(Unit.COMPUTE, [], [tensor], panel, around, no_reuse_outputs=[0]))
    sweeps = _sweep_nodes(layout)
    layout.blocks = plan_tiles(
        [*before, *sweeps, *after], queue_slots=target.queue_slots, loads_whole_rows=not schedule.is_across
    )
    return layout


def _conv_node(layout: TileLayout, number: int) -> TileNode:
    schedule = layout.schedule
    step, pixels = schedule.body.steps[number], tuple(schedule.body.pixel_axes)
    assert isinstance(step.size, int)
    sums = TileTensor(f"v{number}, staged", step.dtype.itemsize, (*pixels, schedule.vector_axis))
    layout.staged[number] = sums
    # The tables serve every block of channels in the tile.
    layout.offsets = [
        TileTensor("offsets of pixels", 8, pixels, Level.MEDIUM, schedule.vector_axis),
        TileTensor("offsets within a window", 8 * step.size, (), Level.MEDIUM, schedule.vector_axis),
    ]
    return TileNode(
        Unit.COMPUTE, [], [sums], layout.offsets, frozenset(schedule.around), no_reuse_outputs=[0]
    )


def _sweep_nodes(layout: TileLayout) -> list[TileNode]:
    schedule, body = layout.schedule, layout.schedule.body
    recalled = {number for sweep in schedule.sweeps for number in sweep.recalled}

    def registers(number: int, purpose: str, copies: int = 1, loop_axis: int | None = None) -> TileTensor:
        itemsize = max(body.steps[number].dtype.itemsize, 4) * copies
        if schedule.is_across:
            return TileTensor(purpose, itemsize, (schedule.vector_axis,), Level.SCALAR, loop_axis)
        lanes = schedule.lanes if schedule.case is Case.SHORT_ROWS else 1
        return TileTensor(purpose, itemsize * lanes, tuple(sorted(body.inner)))

    nodes = []
    for sweep in schedule.sweeps:
        reductions = schedule.reductions(sweep)
        for number in reductions if schedule.is_across else ():
            step = body.steps[number]
            is_compensated = step.op is table.SUM and step.dtype.kind == "f"
            layout.scratch[number] = registers(
                number, f"totals for v{number}", 1 + is_compensated, min(body.inner)
            )
        new = {
            n: registers(n, f"v{n}, kept") for n in sweep.computed if n in recalled and n not in layout.kept
        }
        layout.kept |= new
        staged = [
            (body.steps[n].action is Action.STORE, layout.staged[n])
            for n in sweep.computed
            if n in layout.staged
        ]
        nodes.append(
            TileNode(
                Unit.COMPUTE,
                inputs=[
                    *(layout.kept[n] for n in sweep.recalled),
                    *(x for is_stored, x in staged if not is_stored),
                ],
                outputs=[*new.values(), *(x for is_stored, x in staged if is_stored)],
                temporaries=[layout.scratch[n] for n in reductions if n in layout.scratch],
                loop_axes=frozenset(schedule.around),
                # A sweep reads a position of each input before it writes that position, and never returns to it.
                allows_in_place=not staged,
                is_reduction=bool(reductions),
            )
        )
    return nodes
