"""Writes one sweep of a kernel in vector C: its loops, and the calls of its instructions in and around them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from geruntime.codegen import elementwise_calls, roll_call  # noqa: F401 (they register themselves)
from geruntime.codegen.api_call import API_CALLS, ApiCall, call_name, write_calls
from geruntime.codegen.frame import Frame
from geruntime.compiler.first_hits import at_the_hit
from geruntime.compiler.schedule import Case, Sweep, assumed
from geruntime.devices.cpu import matmul_call, memory_calls, scan_call  # noqa: F401
from geruntime.devices.cpu.division_call import DivisionCall, has_one_divisor
from geruntime.devices.cpu.packed_loops import PackedLoop, packed_part
from geruntime.devices.cpu.reduce_call import FirstHitCall, ReduceCall
from geruntime.graph.op import Kind

# Unrolling made the short sweeps of layer norm and softmax 10 to 25% faster. Longer ones only compile slower.
MAX_UNROLLED_INSTRUCTIONS = 10
# Across rows this short, such as points in space, the loop along a row costs as much as its body.
MAX_UNROLLED_ROW = 4
# A stretch is totalled in registers. Along a row, it is short enough that a plain sum loses no accuracy. Down columns,
# its rows are few enough to share a set of the nearest cache. Unrolling those ran 25% faster, but compiled 50% slower.
ROW_STRETCH = "128 * GE_LANES"
COLUMN_STRETCH = "8"
# So many factors of float32 can neither overflow nor vanish in float64.
UNSCALED_STRETCH = "6"


def write_sweep(frame: Frame, sweep: Sweep, phase: int) -> None:
    """Write a sweep. In a split kernel, one with reductions runs in the launch `phase`, and ends it."""
    calls = [_call(frame, number) for number in sweep.computed]
    if _may_stop_early(frame, sweep):
        calls[-1] = FirstHitCall(frame, sweep.computed[-1])
    reductions = [call for call in calls if isinstance(call, ReduceCall)]
    condition = _split_condition(frame, sweep, phase) if frame.schedule.case.is_split else ""
    if packed := packed_part(frame, sweep):
        loop = PackedLoop(frame, [call for call in calls if call.number in packed])
        calls = [*(call for call in calls if call.number not in packed), loop]
        write_calls(frame, sweep, calls, condition, frame.nest(sweep.loops[:-1], counts=False))
    else:
        write_calls(frame, sweep, calls, condition, _loops(frame, sweep, reductions))


def _call(frame: Frame, number: int) -> ApiCall:
    call = DivisionCall if has_one_divisor(frame.ir, number) else API_CALLS[call_name(frame, number)]
    return call(frame, number)


def _may_stop_early(frame: Frame, sweep: Sweep) -> bool:
    *others, last = sweep.computed
    return (
        frame.schedule.vector_axis in frame.ir.inner
        and frame.schedule.reductions(sweep) == [last]
        and any(number in others for number in at_the_hit(frame.ir, last)[:1])
        and frame.layout.kept.keys().isdisjoint(others)
    )


def _split_condition(frame: Frame, sweep: Sweep, phase: int) -> str:
    if frame.schedule.reductions(sweep):
        return f"phase == {phase}"
    stores = frame.ir.instructions[sweep.computed[-1]].kind is Kind.STORE
    # Every part knows the row's results, and one stores them.
    return "part == 0" if stores and not frame.ir.inner <= set(sweep.loops) else ""


def _write_prefetches(frame: Frame, sweep: Sweep) -> None:
    """A row is read in its first sweep and written in its last. Keep memory busy in the next to last."""
    schedule, ir = frame.schedule, frame.ir
    is_next_to_last = len(schedule.sweeps) > 2 and sweep is schedule.sweeps[-2]
    if schedule.case is not Case.ROWS or not (is_next_to_last and schedule.around and sweep.loops):
        return
    row, prefetch = schedule.around[-1], "GE_PREFETCH" if _is_unrolled(frame, sweep) else "__builtin_prefetch"
    for number in ir.transfers:
        (access,) = ir.instructions[number].accesses
        if access.strides[schedule.vector_axis] != 1 or access.strides[row] == 0:
            continue
        if ir.instructions[number].kind is Kind.STORE:
            frame.write(f"{prefetch}({frame.address(access)}, 1);")
        else:
            frame.write(f"{prefetch}({frame.address(access, {row: f'(i{row} + 1)'})}, 0);")


def _is_unrolled(frame: Frame, sweep: Sweep) -> bool:
    schedule, ir = frame.schedule, frame.ir
    is_tiny = schedule.case is Case.SHORT_ROWS and assumed(ir.row_length) <= MAX_UNROLLED_ROW
    is_along = schedule.vector_axis in ir.inner
    has_row_loop = not ir.inner.isdisjoint(sweep.loops)
    is_short = len(sweep.computed) <= MAX_UNROLLED_INSTRUCTIONS
    return (
        has_row_loop
        and (is_along or is_tiny)
        and is_short
        and not schedule.is_rare(schedule.reductions(sweep))
    )


@contextmanager
def _loops(frame: Frame, sweep: Sweep, reductions: list[ReduceCall]) -> Iterator[None]:
    """Open the loops of a sweep. If its totals ask for that, the last reduced axis is walked a stretch at a time."""
    is_unrolled, vector = _is_unrolled(frame, sweep), frame.schedule.vector_axis
    stretched = [call for call in reductions if call.is_stretched]
    if not stretched:
        with frame.nest(sweep.loops, unrolled=is_unrolled):
            _write_prefetches(frame, sweep)
            yield
        return
    is_across = frame.schedule.is_across
    *outer, axis = (axis for axis in sweep.loops if axis in frame.ir.inner)
    rows = UNSCALED_STRETCH if any(call.scales_late for call in stretched) else COLUMN_STRETCH
    span, length = f"span{axis}", ROW_STRETCH if axis == vector else rows
    with ExitStack() as scopes:
        if not is_across:
            frame.restart_count()
        scopes.enter_context(frame.nest(outer, counts=False))
        scopes.enter_context(
            frame.block(f"for (int64_t from = {span}.begin; from < {span}.end; from += {length})")
        )
        frame.write(f"const ge_span stretch = ge_stretch({span}, from, {length});")
        scopes.enter_context(frame.nest([vector] if is_across else []))
        for call in stretched:
            scopes.enter_context(call.around_stretch())
        scopes.enter_context(
            frame.loop(
                axis, "stretch", counts=not is_across, unrolled=is_unrolled or rows == UNSCALED_STRETCH
            )
        )
        _write_prefetches(frame, sweep)
        yield
