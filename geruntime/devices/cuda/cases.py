"""The tiling cases of a kernel on a GPU, and what each keeps in shared memory.

The schedule and the tile planner are the CPU's. A vector is the few elements that one thread moves at once.
"""

from collections.abc import Sequence

from geruntime.compiler.cases import schedules_for
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.options import Target
from geruntime.compiler.schedule import Case, Schedule, Sweep, ordered
from geruntime.compiler.tile_layout import TileLayout, lay_out
from geruntime.core.integers import round_up
from geruntime.graph.op import Kind

WARP = 32
BLOCK = 256
# What a block's tiles may take. With a reduction's exchange, that is within the 48 KiB that every GPU grants.
TILE_BYTES = 32 << 10
TARGET = Target(register_bytes=16, near_bytes=TILE_BYTES, far_bytes=TILE_BYTES, queue_slots=2)

# The most operands that a kernel fetches ahead. Others are loaded where they are used.
MAX_FETCHED = 4
# A transposed tile is this many threads wide, which is what its shuffled rows are free of bank conflicts for.
TILE_THREADS = 8
# With a shorter side, most threads of a transposed tile would idle.
MIN_TRANSPOSED = 8
# Shorter reductions are never shared among blocks.
MIN_SPLIT_ROW = 8192
MIN_SPLIT_COLUMN = 256


def cases_for(ir: LoopIR) -> list[TileLayout]:
    """Return the cases of `ir`: the usual one, and perhaps one for the shapes that this does not suit."""
    first = schedules_for(ir, TARGET)[0]
    vector, lanes = first.vector_axis, first.lanes
    moved = [inst.dtype.itemsize for inst in ir.instructions if inst.accesses]
    if max(moved) <= 2 and max(inst.dtype.itemsize for inst in ir.instructions) <= 4:
        lanes *= 2  # narrow elements need more lanes for a wide access

    def schedule(case: Case, cross: int | None = None) -> Schedule:
        return ordered(Schedule(ir, case, lanes, vector, cross))

    if not ir.inner:
        plain = _map_layout(schedule(Case.MAP))
        if ir.product is not None:
            plain.schedule.case = Case.MATMUL
        if first.case is not Case.TRANSPOSE or first.cross_axis is None:
            return [plain]
        staged = lay_out(schedule(Case.TRANSPOSE, first.cross_axis), TARGET)
        sides = [ir.extents[vector], ir.extents[first.cross_axis]]
        known = [side for side in sides if isinstance(side, int)]
        if min(known, default=MIN_TRANSPOSED) < MIN_TRANSPOSED or not _fits(
            staged, transposed_tile(staged, 1)
        ):
            return [plain]
        return [staged] if known == sides else [staged, plain]

    length = ir.row_length
    if ir.numbers(Kind.SCAN) and vector in ir.inner:  # which walks each row once, and keeps nothing
        whole = schedule(Case.SPLIT_ROWS)
        whole.case = Case.ROWS
        is_short = isinstance(length, int) and length < MIN_SPLIT_ROW
        return [TileLayout(whole), TileLayout(schedule(Case.SPLIT_ROWS))][: 1 if is_short else 2]
    if vector not in ir.inner:
        is_short = isinstance(length, int) and length < MIN_SPLIT_COLUMN
        return [
            TileLayout(schedule(case)) for case in (Case.COLUMNS, Case.SPLIT_COLUMNS)[: 1 if is_short else 2]
        ]
    rows = _with_slots(schedule(Case.ROWS))
    if isinstance(length, int) and length < MIN_SPLIT_ROW and len(ir.inner) == 1:
        tile = [
            round_up(length or 1, BLOCK * lanes) if axis == vector else 1 for axis in range(len(ir.extents))
        ]
        if _fits(rows, tile):
            return [rows]
    return [rows, TileLayout(schedule(Case.SPLIT_ROWS))]


def tile_width(layout: TileLayout) -> int:
    """Return the size of a transposed tile along its cross axis: rows of 256 bytes, and never under 128."""
    sizes = [tensor.itemsize for tensor in layout.staged.values()]
    return max(128 // min(sizes), min(256 // max(sizes), 64))


def transposed_tile(layout: TileLayout, turns: int) -> list[int]:
    """Return the tile in which each thread takes `turns` vectors along the vector axis."""
    schedule = layout.schedule
    sizes = {
        schedule.vector_axis: TILE_THREADS * schedule.lanes * turns,
        schedule.cross_axis: tile_width(layout),
    }
    return [sizes.get(axis, 1) for axis in range(len(schedule.ir.extents))]


def fetched(schedule: Schedule) -> list[int]:
    """Return the loads that a thread starts all at once, into slots of its own, before it needs the first."""
    ir = schedule.ir
    if schedule.case not in (Case.MAP, Case.ROWS) or ir.product is not None or ir.numbers(Kind.SCAN):
        return []
    return [
        number
        for number in ir.numbers(Kind.LOAD)
        if len(ir.axes_of[number]) == len(ir.extents)
        and ir.instructions[number].accesses[0].strides[schedule.vector_axis] == 1
        and ir.instructions[number].dtype.kind != "c"
    ][:MAX_FETCHED]


def _fits(layout: TileLayout, tile: Sequence[int]) -> bool:
    return layout.total_bytes(tile) <= TILE_BYTES


def _map_layout(schedule: Schedule) -> TileLayout:
    for sweep in schedule.sweeps:
        sweep.loops = (*(axis for axis in schedule.around if axis not in sweep.loops), *sweep.loops)
    schedule.around = ()
    return TileLayout(schedule) if schedule.ir.product is not None else _with_slots(schedule)


def _with_slots(schedule: Schedule) -> TileLayout:
    """Begin with a sweep that fetches, and plan the slots in which threads keep values between sweeps."""
    ir, early = schedule.ir, fetched(schedule)
    for sweep in schedule.sweeps:
        sweep.recalled = sorted({*sweep.recalled, *(number for number in sweep.computed if number in early)})
        sweep.computed = [number for number in sweep.computed if number not in early]
    if early:
        loops = max((sweep.loops for sweep in schedule.sweeps), key=len)
        schedule.sweeps.insert(0, Sweep(loops, early, []))
    layout = lay_out(schedule, TARGET)
    # With slots of one size, a thread's are its own whichever value a block holds, and need no barrier.
    sizes = [ir.instructions[n].dtype.itemsize if n in early else x.itemsize for n, x in layout.kept.items()]
    for tensor in layout.kept.values():
        tensor.itemsize, tensor.axes = max(sizes), tuple(range(len(ir.extents)))
    return layout
