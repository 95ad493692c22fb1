"""The emitters that turn a loop IR's instructions into steps, and the order in which they do."""

from collections.abc import Mapping

import numpy as np

from geruntime.codegen.api_call import API_CALLS, ApiCall, registered
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.schedule import Case, Schedule, ordered
from geruntime.core.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, DType
from geruntime.devices.ascend.chip import Chip
from geruntime.devices.ascend.functions import IN_FLOAT32, rule_for
from geruntime.devices.ascend.steps import (
    PROLOGUE,
    UNIT,
    Axes,
    Form,
    NotEmitted,
    Scalar,
    Step,
    Tile,
    TileProgram,
    Value,
)
from geruntime.devices.ascend.vector_unit import VectorUnit
from geruntime.graph import table
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.op import Kind
from geruntime.graph.reference_ops import Array, bounds, cast, widen


def in_memory(dtype: DType) -> DType:
    """Return the dtype that a transfer moves. A bool is a byte there."""
    return UINT8 if dtype is BOOL else dtype


class TileFrame(VectorUnit):
    """The kernel that the emitters write into."""

    def __init__(self, chip: Chip, ir: LoopIR, axes: Axes, known: Mapping[int, Array]) -> None:
        super().__init__(chip, axes)
        self.ir = ir
        self.values: dict[int, Value] = {}
        for number, value in known.items():
            dtype = ir.instructions[number].dtype
            self.values[number] = Scalar(widen(value).item(), chip.carriers.get(dtype, dtype))


class VectorCall(ApiCall):
    """Writes one instruction for the vector unit."""

    frame: TileFrame  # type: ignore[assignment]

    @property
    def operands(self) -> list[Value]:
        """The values of its arguments."""
        return [self.frame.values[argument] for argument in self.inst.arguments]

    @property
    def source_dtype(self) -> DType:
        """The graph's dtype for its first argument."""
        return self.frame.ir.instructions[self.inst.arguments[0]].dtype

    def emit(self) -> None:
        self.frame.values[self.number] = self.value()

    def value(self) -> Value:
        """Write the steps, and return what they compute."""
        raise NotImplementedError


@registered("ascend.elementwise")
class ElementwiseCall(VectorCall):
    """Applies a function, a cast or a choice."""

    def value(self) -> Value:
        v, op, dtype = self.frame, self.inst.op, self.inst.dtype
        if isinstance(op, table.Where):
            return v.select(*self.operands)
        if not isinstance(op, table.Function):
            return v.convert(self.operands[0], self.source_dtype, dtype)
        rule = rule_for(op.name, self.source_dtype)
        assert rule
        operands = [v.cast(x, FLOAT32) if op.name in IN_FLOAT32 else x for x in self.operands]
        return v.narrow(rule(v, *operands), dtype)


class TransferCall(VectorCall):
    """Moves a tile between global memory and the Unified Buffer, in runs that are contiguous on both sides.

    So a transpose that keeps the last axis is only the transfer's strides, and any other takes vtranspose.
    """

    def parse(self) -> None:
        (self.access,) = self.inst.accesses
        strides, axes = self.access.strides, self.frame.axes
        if any(NO_SIZES(strides[axis]) < 0 for axis in axes.spanned):
            raise NotEmitted("it walks its last axis backwards, and a transfer cannot")
        self.axes = frozenset(axis for axis in axes.spanned if strides[axis])
        runs = [axis for axis in self.axes if strides[axis] == 1]
        if axes.columns in runs or len(runs) == len(self.axes):
            self.form = Form.PLAIN
        else:
            self.form = Form.TRANSPOSED if runs else Form.SPREAD
        self.stored = in_memory(self.inst.dtype)


@registered("ascend.load")
class LoadCall(TransferCall):
    """Brings a tile in."""

    def value(self) -> Value:
        v = self.frame
        tile = v.put("load", v.tile(self.stored, self.axes, self.form), access=self.access)
        if self.form is not Form.PLAIN:
            form = Form.PACKED if self.form is Form.SPREAD else Form.PLAIN
            tile = v.put("vtranspose", v.tile(self.stored, self.axes, form), tile)
        return v.cast(tile, v.chip.carriers[self.inst.dtype])


@registered("ascend.store")
class StoreCall(TransferCall):
    """Takes a tile out."""

    def emit(self) -> None:
        v = self.frame
        tile = v.cast(v.broadcast(self.operands[0], self.axes), self.stored)
        assert isinstance(tile, Tile)
        if self.form is Form.SPREAD:
            tile = v.put("copy", v.tile(self.stored, self.axes, Form.PACKED), tile)
        if self.form is not Form.PLAIN:
            tile = v.put("vtranspose", v.tile(self.stored, self.axes, self.form), tile)
        v.store(tile, self.access)


@registered("ascend.index")
class IndexCall(VectorCall):
    """Gives positions as values."""

    def value(self) -> Value:
        v, (weights,) = self.frame, self.inst.accesses
        reach = (abs(NO_SIZES(a * b)) for a, b in zip(weights.strides, v.ir.extents, strict=True))
        dtype = INT32 if abs(NO_SIZES(self.inst.size)) + sum(reach) < 2**31 else INT64
        axes = frozenset(axis for axis in v.axes.spanned if weights.strides[axis])
        return v.cast(v.put("varange", v.tile(dtype, axes), access=weights), self.inst.dtype)


@registered("ascend.reduce")
class ReduceCall(VectorCall):
    """Reduces a tile, without its padding. Where a row has several tiles, their results meet in a running total."""

    def parse(self) -> None:
        op, dtype = self.inst.op, self.inst.dtype
        assert isinstance(op, table.Reduce)
        self.mode = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}[op.combiner]
        if dtype is BOOL:
            self.mode = {"sum": "max", "prod": "min"}.get(self.mode, self.mode)
        is_float_sum = dtype.kind == "f" and self.mode == "sum"
        self.dtype = FLOAT32 if is_float_sum else self.frame.chip.carriers[dtype]
        lowest, highest = np.array(bounds((FLOAT32 if dtype.kind == "f" else dtype).numpy)).tolist()
        self.identity = Scalar({"sum": 0, "prod": 1, "max": lowest, "min": highest}[self.mode], self.dtype)
        self.is_running = bool(self.frame.axes.cut & self.frame.ir.inner)

    def before_sweep(self) -> None:
        v = self.frame
        if self.is_running:
            self.total = v.broadcast(self.identity, v.axes.spanned - v.ir.inner)

    def emit(self) -> None:
        v = self.frame
        part = v.broadcast(v.cast(self.operands[0], self.dtype), v.axes.spanned)
        for axis in sorted(part.axes & v.ir.inner, key=lambda axis: axis != v.axes.columns):
            # The vendor's lowering for a CPU starts from what the destination holds.
            filled = v.broadcast(self.identity, part.axes - {axis})
            part = v.put("vreduce", filled, part, mode=self.mode, axis=axis)
        if self.is_running:
            op = {"sum": "vadd", "prod": "vmul", "max": "vmax", "min": "vmin"}[self.mode]
            v.put(op, self.total, self.total, part)
        else:
            self.total = part

    def after_sweep(self) -> None:
        self.frame.values[self.number] = self.frame.narrow(self.total, self.inst.dtype)


def known_values(ir: LoopIR, constants: Mapping[int, Array]) -> dict[int, Array]:
    """Return the values of the instructions that follow from sizes, and from the operands that are `constants`."""
    known: dict[int, Array] = {}
    for number, inst in enumerate(ir.instructions):
        if inst.kind is Kind.LOAD and inst.accesses[0].operand in constants:
            known[number] = constants[inst.accesses[0].operand]
        elif inst.kind is Kind.INDEX and not ir.axes_of[number]:
            known[number] = np.array(inst.size, inst.dtype.numpy)
        elif inst.kind is Kind.ELEMENTWISE and inst.op and known.keys() >= set(inst.arguments):
            with np.errstate(all="ignore"):
                result = inst.op.reference(NO_SIZES, *(widen(known[n]) for n in inst.arguments))
            known[number] = cast(np.asarray(result), inst.dtype)
    return known


def write_steps(chip: Chip, ir: LoopIR, axes: Axes, known: Mapping[int, Array]) -> TileProgram:
    """Return a kernel's steps. A value is computed once, in the outermost scope that it can stand in.

    Only what changes from one tile of a long row to the next is computed again in each sweep.
    """
    frame, streamed = TileFrame(chip, ir, axes, known), axes.cut & ir.inner
    case = Case.SPLIT_ROWS if axes.columns in ir.inner else Case.SPLIT_COLUMNS
    schedule = ordered(Schedule(ir, case if ir.inner else Case.MAP, 1, axes.columns))

    def scope_of(number: int, sweep: int) -> int:
        moving = ir.axes_of[number] & axes.cut
        if moving & streamed or (streamed and ir.instructions[number].kind is Kind.REDUCE):
            return sweep
        return UNIT if moving or axes.cut == streamed else PROLOGUE

    for loop, sweep in enumerate(schedule.sweeps, UNIT + 1):
        calls = [
            API_CALLS[f"ascend.{ir.instructions[number].kind}"](frame, number)  # type: ignore[arg-type]
            for number in sweep.computed
            if number not in frame.values or scope_of(number, loop) == loop
        ]
        start = len(frame.steps)
        for call in calls:
            frame.number, frame.scope = call.number, UNIT
            call.before_sweep()
            frame.scope = scope_of(call.number, loop)
            call.emit()
        frame.steps[start:] = sorted(frame.steps[start:], key=lambda step: step.scope)
        for call in calls:
            frame.number, frame.scope = call.number, UNIT
            call.after_sweep()
    return TileProgram(ir, axes, _live(sorted(frame.steps, key=lambda step: step.scope != PROLOGUE)))


def _live(steps: list[Step]) -> list[Step]:
    """Drop what no store depends on, such as the truth values of a comparison that only chooses."""
    needed: set[Tile] = set()
    kept = []
    for step in reversed(steps):
        if step.result is None or step.result in needed:
            needed.update(step.tiles)
            kept.append(step)
    return kept[::-1]
