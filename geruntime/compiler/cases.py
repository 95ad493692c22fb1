"""Picks a kernel's vector axis by cost, and the tiling cases that its input shapes may call for."""

from geruntime.compiler.kernel import Action, Body, Step
from geruntime.compiler.options import Target
from geruntime.compiler.schedule import Case, Schedule, assumed, ordered, step_cost, transposed_axis
from geruntime.core.integers import ceil_div
from geruntime.graph.dims import Dim

# Rows up to this long are reduced a vector of rows at a time, all in registers.
SHORT_ROW = 16
# Shorter rows and columns are never shared among threads: combining the parts would cost more than it saves.
MIN_SPLIT_ROW = 8192
MIN_SPLIT_COLUMN = 256


def schedules_for(body: Body, target: Target) -> list[Schedule]:
    """Return the tiling cases of `body`."""
    last = len(body.extents) - 1
    if body.product is not None:
        return [ordered(_product_schedule(body, body.steps[body.product], target))]
    if body.numbers(Action.SCAN):
        # The inner loops must run in order, so they are never split, and only the last can be the vector axis.
        axis = min([max(body.inner), *body.outer], key=lambda axis: _cost_per_element(body, axis, target))
        case = Case.ROWS if axis in body.inner else Case.SHORT_ROWS
        return [ordered(Schedule(body, case, _lanes(body, axis, target), axis))]
    axis = min(range(last, -1, -1), key=lambda axis: _cost_per_element(body, axis, target))
    lanes = _lanes(body, axis, target)
    if not body.inner:
        crossed = (transposed_axis(body, number, axis) for number in body.transfers)
        cross = next((own for own in crossed if own is not None), None)
        return [ordered(Schedule(body, Case.MAP if cross is None else Case.TRANSPOSE, lanes, axis, cross))]
    length = assumed(body.row_length)
    if axis in body.inner:
        cases = [Case.ROWS, Case.SPLIT_ROWS] if length >= MIN_SPLIT_ROW else [Case.ROWS]
    elif length <= SHORT_ROW:
        cases = [Case.SHORT_ROWS]
    else:
        cases = [Case.COLUMNS, Case.SPLIT_COLUMNS] if length >= MIN_SPLIT_COLUMN else [Case.COLUMNS]
    return [ordered(Schedule(body, case, lanes, axis)) for case in cases]


def _product_schedule(body: Body, product: Step, target: Target) -> Schedule:
    lanes, last = target.lanes(product.dtype.itemsize), len(body.extents) - 1
    if not product.window:
        return Schedule(body, Case.MATMUL, lanes, last, row_axes=(last - 1,), column_axes=(last,))
    # The last axis is a block's channels. The one before it counts blocks, if its panels follow one another.
    image, filters = (access.strides for access in product.accesses)
    pixels = tuple(axis for axis, stride in enumerate(filters) if stride == 0)
    has_blocks = (image[last - 1], filters[last - 1]) == (0, product.size * body.extents[last])
    channels = (last - 1, last) if has_blocks else (last,)
    return Schedule(body, Case.CONV, lanes, last, row_axes=pixels, column_axes=channels)


def _lanes(body: Body, axis: int, target: Target) -> int:
    varying = (step for step, axes in zip(body.steps, body.axes_of, strict=True) if axis in axes)
    # The two parts of a complex number have a register each.
    sizes = (step.dtype.itemsize // (2 if step.dtype.kind == "c" else 1) for step in varying)
    return target.lanes(max(sizes, default=4))


def _cost_per_element(body: Body, axis: int, target: Target) -> float:
    lanes = _lanes(body, axis, target)
    each_vector, each_row = sweep_costs(body, axis, lanes)
    length = max(assumed(body.row_length), 1)
    filled = _filled(body.extents[axis], lanes)
    if axis in body.inner:
        # A row ends with a reduction across the lanes, and its own values do not share a vector with other rows'.
        return each_vector / filled + (each_row + 2 * lanes * len(body.numbers(Action.REDUCE))) / length
    return (each_vector + each_row / length) / filled


def sweep_costs(body: Body, vector_axis: int, lanes: int) -> tuple[int, int]:
    """Return the cost of the steps that run for each vector of elements, and of those that run once a row."""
    each_vector, each_row = 1, 0
    for number, axes in enumerate(body.axes_of):
        cost = step_cost(body, number, vector_axis, lanes)
        if body.inner and not axes & body.inner and body.steps[number].action is not Action.REDUCE:
            each_row += cost if axes else 0
        elif vector_axis in axes or body.steps[number].action is Action.REDUCE:
            each_vector += cost
    return each_vector, each_row


def _filled(extent: Dim, lanes: int) -> float:
    """Return how many lanes are in use on average."""
    return max(extent, 1) / max(ceil_div(extent, lanes), 1) if isinstance(extent, int) else lanes
