"""The schedule of one tiling case: a kernel's instructions, ordered into sweeps over a tile.

A kernel runs as independent units, one tile each. Within a unit, the `around` loops enclose a list of sweeps,
each a loop nest of its own. A reduction ends a sweep, so a softmax has three. A value that a later sweep needs
stays in a register, is computed again, or is kept in tile memory.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum, auto

from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.compiler.loop_ir import LoopIR
from geruntime.graph import table
from geruntime.graph.dims import Dim
from geruntime.graph.op import Kind

# An operand that is contiguous for fewer elements than this is not worth a transposed tile.
MIN_TRANSPOSED = 4
# Anything dearer than a load and one cheap op is kept rather than computed twice.
MAX_RECOMPUTED_COST = 2
# Windows of up to this many elements are reduced in registers. Their loops are too short to be walked as columns.
SHORT_WINDOW = 81


class Case(StrEnum):
    """A tiling case. A kernel holds one function for each case that some input shape may call for."""

    MAP = auto()
    TRANSPOSE = auto()  # a map with operands that go through a transposed tile
    MATMUL = auto()
    CONV = auto()  # a product over windows, whose rows are pixels and whose columns are blocks of channels
    ROWS = auto()  # vectors run along the reduced axes
    SPLIT_ROWS = auto()
    SHORT_ROWS = auto()
    COLUMNS = auto()  # vectors run across them
    SPLIT_COLUMNS = auto()

    @property
    def is_split(self) -> bool:
        """Whether several units share a reduction, so that each sweep is a launch of its own."""
        return self in (Case.SPLIT_ROWS, Case.SPLIT_COLUMNS)


@dataclass(slots=True)
class Sweep:
    """One loop nest over the tile."""

    loops: tuple[int, ...]
    computed: list[int]
    # The values that it reads back from tile memory.
    recalled: list[int]


@dataclass(eq=False, slots=True)
class Schedule:
    """One tiling case of a loop IR."""

    ir: LoopIR
    case: Case
    lanes: int
    vector_axis: int
    # The other axis of a tile that is transposed.
    cross_axis: int | None = None
    # The axes that the rows and the columns of a product run over.
    row_axes: tuple[int, ...] = ()
    column_axes: tuple[int, ...] = ()
    around: tuple[int, ...] = ()
    sweeps: list[Sweep] = field(default_factory=list)

    @property
    def is_across(self) -> bool:
        """Whether each lane has a reduction of its own, whose running state lives in tile memory."""
        return self.case in (Case.COLUMNS, Case.SPLIT_COLUMNS)

    @property
    def is_blocked(self) -> bool:
        """Whether it is a convolution or a pool whose vectors run along a block of channels, which no tile cuts."""
        return (self.case is Case.CONV or self.has_windows) and self._runs_along_a_block

    @property
    def has_windows(self) -> bool:
        """Whether each lane reduces a small window, as in a pool: one of several axes, or over a block of channels."""
        is_pool = self.case is Case.SHORT_ROWS and not self.ir.numbers(Kind.SCAN)
        return is_pool and (len(self.ir.inner) > 1 or self._runs_along_a_block)

    @property
    def _runs_along_a_block(self) -> bool:
        return self.ir.extents[self.vector_axis] == PANEL_COLUMNS

    def reductions(self, sweep: Sweep) -> list[int]:
        """Return the instructions that `sweep` accumulates."""
        return [number for number in sweep.computed if self.ir.instructions[number].kind is Kind.REDUCE]

    def is_rare(self, reductions: list[int]) -> bool:
        """Tell whether the sweep for these reductions is one that nearly every unit skips."""
        return len(reductions) == 1 and isinstance(self.ir.instructions[reductions[0]].op, table.SecondSum)

    def is_compensated(self, number: int) -> bool:
        """Tell whether a reduction carries its rounding errors along, as float sums of more than a few terms do."""
        inst = self.ir.instructions[number]
        # A running sum walks rows of any length as if they were short.
        is_short = self.case is Case.SHORT_ROWS and not self.ir.numbers(Kind.SCAN)
        return isinstance(inst.op, table.Sum) and inst.dtype.kind == "f" and not is_short

    def is_staged(self, number: int) -> bool:
        """Tell whether an instruction goes through a two-dimensional tile instead of straight to or from memory."""
        inst = self.ir.instructions[number]
        if self.case is Case.TRANSPOSE and inst.kind in (Kind.LOAD, Kind.STORE):
            return transposed_axis(self.ir, number, self.vector_axis) == self.cross_axis
        return inst.kind is Kind.MATMUL


def instruction_cost(ir: LoopIR, number: int, vector_axis: int, lanes: int) -> int:
    """Return roughly how many machine instructions value `number` takes for one vector."""
    inst = ir.instructions[number]
    if inst.kind in (Kind.LOAD, Kind.STORE) or isinstance(inst.op, table.Roll):
        is_strided = inst.accesses[0].strides[vector_axis] not in (0, 1)
        if not is_strided:
            return 1
        return lanes * 3 // 2 if inst.kind is Kind.STORE else lanes
    return inst.op.cost if inst.op else 1


def assumed(extent: Dim) -> float:
    """Return an extent, taking one that varies to be long."""
    return extent if isinstance(extent, int) else math.inf


def transposed_axis(ir: LoopIR, number: int, vector_axis: int) -> int | None:
    """Return the axis along which an operand is contiguous, if that is a long one and not the vector axis."""
    strides = ir.instructions[number].accesses[0].strides
    if strides[vector_axis] in (0, 1) or 1 not in strides:
        return None
    axis = strides.index(1)
    return axis if assumed(ir.extents[axis]) >= MIN_TRANSPOSED else None


def ordered(schedule: Schedule, *, stores_with_sums: bool = False) -> Schedule:
    """Fill in the loops and the sweeps. If it `stores_with_sums`, a sweep of sums may store their terms too."""
    ir, vector = schedule.ir, schedule.vector_axis

    def vector_last(axes: list[int]) -> tuple[int, ...]:
        # A convolution's results lie block by block.
        return tuple(sorted(axes, key=lambda axis: (axis == vector, axis not in schedule.column_axes, axis)))

    tiled = [vector, schedule.cross_axis, *schedule.row_axes, *schedule.column_axes]
    swept = [] if schedule.case is Case.SHORT_ROWS else tiled
    narrow_loops = vector_last([axis for axis in ir.outer if axis in swept])
    wide_loops = vector_last([*ir.inner, *narrow_loops])
    schedule.around = vector_last([axis for axis in ir.outer if axis not in swept])

    # A wide value changes along the reduced axes, and a narrow one has one element a row.
    is_wide = [bool(axes & ir.inner) for axes in ir.axes_of]
    levels: list[int] = []  # how many reductions a value waits for
    for inst in ir.instructions:
        levels.append(max((levels[n] for n in inst.arguments), default=0) + (inst.kind is Kind.REDUCE))
    # What a whole column has in common is worked out before the rows are walked.
    shared = {
        argument
        for number, inst in enumerate(ir.instructions)
        for argument in inst.arguments
        if schedule.is_across and (is_wide[number] or inst.kind is Kind.REDUCE) and not is_wide[argument]
        if vector in ir.axes_of[argument] and ir.instructions[argument].kind not in (Kind.LOAD, Kind.REDUCE)
    }
    reductions, stores = ir.numbers(Kind.REDUCE), ir.numbers(Kind.STORE)
    wide_stores = [number for number in stores if is_wide[number]]
    # The sums' sweep must be the last to read the inputs, and never stop early.
    is_last = max(levels) == 1 and all(levels[number] == 0 for number in wide_stores)
    are_sums = all(
        type(x.op) is table.Sum and x.dtype.kind != "b" for x in (ir.instructions[n] for n in reductions)
    )
    early = wide_stores if stores_with_sums and is_last and are_sums else []
    planner = _SweepPlanner(schedule, set(wide_loops), is_wide)
    for level in range(max(levels) + 1):
        planner.add(narrow_loops, [number for number in sorted(shared) if levels[number] == level])
        planner.add(
            wide_loops, [n for n in reductions if levels[n] == level + 1] + (early if level == 0 else [])
        )
    # Stores come last, so that an output may take the place of an input.
    planner.add(wide_loops, [] if early else wide_stores)
    planner.add(narrow_loops, [number for number in stores if not is_wide[number]])
    return schedule


class _SweepPlanner:
    """Appends sweeps to a schedule, and decides what each computes again and what it recalls."""

    def __init__(self, schedule: Schedule, swept: set[int], is_wide: list[bool]) -> None:
        self._schedule = schedule
        self._swept = swept
        self._is_wide = is_wide
        self._done: set[int] = set()
        self._costs: list[int] = []
        ir = schedule.ir
        for number, inst in enumerate(ir.instructions):
            own = instruction_cost(ir, number, schedule.vector_axis, schedule.lanes)
            self._costs.append(own + sum(self._costs[n] for n in inst.arguments if is_wide[n]))

    def add(self, loops: tuple[int, ...], goals: list[int]) -> None:
        """Append the sweep that computes `goals`, if there are any."""
        if not goals:
            return
        ir = self._schedule.ir
        sweep = Sweep(loops, [], [])
        needed, is_rare = set(goals), self._schedule.is_rare(goals)
        for number in range(max(goals), -1, -1):
            if number not in needed:
                continue
            if number in self._done and not ir.axes_of[number] & self._swept:
                continue  # still in its register
            if (
                number in self._done
                and self._is_worth_keeping(number)
                and not (is_rare and self._is_wide[number])
            ):
                sweep.recalled.insert(0, number)
            else:
                sweep.computed.insert(0, number)
                needed.update(ir.instructions[number].arguments)
        self._done.update(sweep.computed)
        self._schedule.sweeps.append(sweep)

    def _is_worth_keeping(self, number: int) -> bool:
        schedule, ir = self._schedule, self._schedule.ir
        if not self._is_wide[number]:
            return ir.instructions[number].kind is not Kind.LOAD
        holds_row = schedule.case in (Case.ROWS, Case.SHORT_ROWS) and ir.inner <= ir.axes_of[number]
        return holds_row and self._costs[number] > MAX_RECOMPUTED_COST
