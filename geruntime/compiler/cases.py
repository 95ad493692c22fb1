"""Picks a kernel's vector axis by cost, and the tiling cases that its input shapes may call for."""

from geruntime.compiler.first_hits import at_the_hit
from geruntime.compiler.loop_ir import LoopInstruction, LoopIR
from geruntime.compiler.options import Target
from geruntime.compiler.schedule import (
    SHORT_WINDOW,
    Case,
    Schedule,
    assumed,
    instruction_cost,
    ordered,
    transposed_axis,
)
from geruntime.core.integers import ceil_div
from geruntime.graph.dims import Dim
from geruntime.graph.op import Kind

# Rows up to this long are reduced a vector of rows at a time, all in registers.
SHORT_ROW = 16
# Shorter rows and columns are never shared among threads: combining the parts would cost more than it saves.
MIN_SPLIT_ROW = 8192
MIN_SPLIT_COLUMN = 256


def schedules_for(ir: LoopIR, target: Target) -> list[Schedule]:
    """Return the tiling cases of `ir`."""
    last = len(ir.extents) - 1
    if ir.product is not None:
        return [ordered(_product_schedule(ir, ir.instructions[ir.product], target))]
    if ir.numbers(Kind.SCAN):
        # The inner loops must run in order, so they are never split, and only the last can be the vector axis.
        axis = min([max(ir.inner), *ir.outer], key=lambda axis: _cost_per_element(ir, axis, target))
        case = Case.ROWS if axis in ir.inner else Case.SHORT_ROWS
        return [ordered(Schedule(ir, case, _lanes(ir, axis, target), axis))]
    axis = min(range(last, -1, -1), key=lambda axis: _cost_per_element(ir, axis, target))
    lanes = _lanes(ir, axis, target)
    if not ir.inner:
        crossed = (transposed_axis(ir, number, axis) for number in ir.transfers)
        cross = next((own for own in crossed if own is not None), None)
        return [ordered(Schedule(ir, Case.MAP if cross is None else Case.TRANSPOSE, lanes, axis, cross))]
    length = assumed(ir.row_length)
    if axis in ir.inner:
        cases = [Case.ROWS, Case.SPLIT_ROWS] if length >= MIN_SPLIT_ROW else [Case.ROWS]
    elif length <= (SHORT_WINDOW if Schedule(ir, Case.SHORT_ROWS, lanes, axis).has_windows else SHORT_ROW):
        cases = [Case.SHORT_ROWS]
    else:
        cases = [Case.COLUMNS, Case.SPLIT_COLUMNS] if length >= MIN_SPLIT_COLUMN else [Case.COLUMNS]
    # The parts of a row keep nothing from one launch to the next, so they would compute the terms twice.
    return [ordered(Schedule(ir, x, lanes, axis), stores_with_sums=x is Case.SPLIT_ROWS) for x in cases]


def _product_schedule(ir: LoopIR, product: LoopInstruction, target: Target) -> Schedule:
    lanes, last = target.lanes(product.dtype.itemsize), len(ir.extents) - 1
    if not product.window:
        return Schedule(ir, Case.MATMUL, lanes, last, row_axes=(last - 1,), column_axes=(last,))
    # The last axis is a block's channels. The one before it counts blocks, if its panels follow one another.
    image, filters = (access.strides for access in product.accesses)
    pixels = tuple(axis for axis, stride in enumerate(filters) if stride == 0)
    has_blocks = (image[last - 1], filters[last - 1]) == (0, product.size * ir.extents[last])
    channels = (last - 1, last) if has_blocks else (last,)
    return Schedule(ir, Case.CONV, lanes, last, row_axes=pixels, column_axes=channels)


def _lanes(ir: LoopIR, axis: int, target: Target) -> int:
    rare = {n for number in ir.numbers(Kind.REDUCE) for n in at_the_hit(ir, number) if axis in ir.inner}
    varying = (inst for n, inst in enumerate(ir.instructions) if axis in ir.axes_of[n] and n not in rare)
    # The two parts of a complex number have a register each.
    sizes = (inst.dtype.itemsize // (2 if inst.dtype.kind == "c" else 1) for inst in varying)
    return target.lanes(max(sizes, default=4))


def _cost_per_element(ir: LoopIR, axis: int, target: Target) -> float:
    lanes = _lanes(ir, axis, target)
    each_vector, each_row = sweep_costs(ir, axis, lanes)
    length = max(assumed(ir.row_length), 1)
    filled = _filled(ir.extents[axis], lanes)
    if axis in ir.inner:
        # A row ends with a reduction across the lanes, and its own values do not share a vector with other rows'.
        return each_vector / filled + (each_row + 2 * lanes * len(ir.numbers(Kind.REDUCE))) / length
    return (each_vector + each_row / length) / filled


def sweep_costs(ir: LoopIR, vector_axis: int, lanes: int) -> tuple[int, int]:
    """Return the cost of the instructions that run for each vector of elements, and of those that run once a row."""
    each_vector, each_row = 1, 0
    for number, axes in enumerate(ir.axes_of):
        cost = instruction_cost(ir, number, vector_axis, lanes)
        if ir.inner and not axes & ir.inner and ir.instructions[number].kind is not Kind.REDUCE:
            each_row += cost if axes else 0
        elif vector_axis in axes or ir.instructions[number].kind is Kind.REDUCE:
            each_vector += cost
    return each_vector, each_row


def _filled(extent: Dim, lanes: int) -> float:
    """Return how many lanes are in use on average."""
    return max(extent, 1) / max(ceil_div(extent, lanes), 1) if isinstance(extent, int) else lanes
