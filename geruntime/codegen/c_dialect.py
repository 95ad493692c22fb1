"""Writes a kernel in vector C: one function for each tiling case, and an entry point that picks among them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from hashlib import sha256

from geruntime.codegen import (  # noqa: F401 (they register themselves)
    elementwise_calls,
    matmul_call,
    memory_calls,
    scan_call,
)
from geruntime.codegen.api_call import API_CALLS, call_name
from geruntime.codegen.frame import INDENT, Frame
from geruntime.codegen.reduce_call import ReduceCall
from geruntime.codegen.source import Source
from geruntime.compiler.kernel import Action
from geruntime.compiler.options import Target
from geruntime.compiler.schedule import Case, Sweep
from geruntime.compiler.tile_layout import TileLayout

# Unrolling made the short sweeps of layer norm and softmax 10 to 25% faster. Longer ones only compile slower.
MAX_UNROLLED_STEPS = 10
# A stretch is totalled in registers. Along a row, it is short enough that a plain sum loses no accuracy. Down columns,
# its rows are few enough to share a set of the nearest cache.
ROW_STRETCH = "128 * GE_LANES"
COLUMN_STRETCH = "8"

_PARAMETERS = "(const ge_launch *launch, int64_t unit, char *tiles)"
# A kernel is named after a digest of its text, which is first written with this in the name's place.
_UNNAMED = "ge_kernel_unnamed"
# What GE_ONLY_FLOAT32 rules out: casts, and the headers and functions that are named after another type.
_BEYOND_FLOAT32 = re.compile(
    r"_from_|formats_(?!common)|\bge_\w+_(bool|[iuc]\d+|f64)\b|\bge_\w*(int\d|float(?!32)|complex)"
)


def emit_kernel(cases: Sequence[TileLayout], target: Target) -> Source:
    """Return the source of the kernel with these tiling cases."""
    frames = [_write_case(Frame(layout, target)) for layout in cases]
    if len(frames) == 1:
        functions = [_function(f"void {_UNNAMED}", frames[0].lines())]
    else:
        names = [f"{_UNNAMED}_{frame.schedule.case}" for frame in frames]
        functions = [
            _function(f"static void {name}", frame.lines()) for name, frame in zip(names, frames, strict=True)
        ]
        choices = [f"case {key}: {name}(launch, unit, tiles); break;" for key, name in enumerate(names)]
        functions.append(_function(f"void {_UNNAMED}", ["switch (launch->tiling[0]) {", *choices, "}"]))
    draft = Source(
        _UNNAMED,
        tuple(frames[0].settings.items()),
        tuple(sorted({'"kernel.h"'}.union(*(frame.includes for frame in frames)))),
        tuple(dict.fromkeys(definition for frame in frames for definition in frame.definitions)),
        "\n\n".join(functions),
        tuple(tuple(frame.fields.values()) for frame in frames),
    )
    only_float32 = not _BEYOND_FLOAT32.search(draft.text)
    draft = replace(draft, settings=(*draft.settings, ("GE_ONLY_FLOAT32", str(int(only_float32)))))
    symbol = f"ge_kernel_{sha256(draft.text.encode()).hexdigest()[:16]}"
    return replace(draft, symbol=symbol, functions=draft.functions.replace(_UNNAMED, symbol))


def _function(head: str, lines: list[str]) -> str:
    return "\n".join([f"{head}{_PARAMETERS} {{", *(INDENT + line if line else "" for line in lines), "}"])


def _write_case(frame: Frame) -> Frame:
    schedule, body = frame.schedule, frame.body
    frame.write("int64_t digits = unit;")
    for axis in [*sorted(body.inner, reverse=True), *reversed(body.outer)]:
        extent = frame.field(f"extent{axis}", body.extents[axis])
        is_whole = axis in body.inner and not schedule.case.is_split
        span = (
            f"{{0, {extent}}}"
            if is_whole
            else f"ge_next_span(&digits, {extent}, {frame.field(f'tile{axis}')})"
        )
        frame.write(f"const ge_span span{axis} = {span};")
    if schedule.case.is_split:
        frame.write(f"const int64_t phase = launch->tiling[1], part = unit % {frame.field('parts')};")
    phase = 0
    with frame.nest(schedule.around, counts=False):
        for sweep in schedule.sweeps:
            _write_sweep(frame, sweep, phase)
            phase += bool(schedule.reductions(sweep))
    return frame


def _write_prefetches(frame: Frame, sweep: Sweep) -> None:
    """A row is read in its first sweep and written in its last. Keep memory busy during the one before that."""
    schedule, body = frame.schedule, frame.body
    if schedule.case is not Case.ROWS or not schedule.around or sweep not in schedule.sweeps[1:-1][-1:]:
        return
    row, prefetch = schedule.around[-1], "GE_PREFETCH" if _is_unrolled(frame, sweep) else "__builtin_prefetch"
    for number in body.numbers(Action.LOAD) + body.numbers(Action.STORE):
        (access,) = body.steps[number].accesses
        if access.strides[schedule.vector_axis] != 1 or access.strides[row] == 0 or not sweep.loops:
            continue
        if body.steps[number].action is Action.STORE:
            frame.write(f"{prefetch}({frame.address(access)}, 1);")
        else:
            frame.write(f"{prefetch}({frame.address(access, {row: f'(i{row} + 1)'})}, 0);")


def _is_unrolled(frame: Frame, sweep: Sweep) -> bool:
    is_along_rows = frame.schedule.vector_axis in frame.body.inner.intersection(sweep.loops)
    return is_along_rows and len(sweep.computed) <= MAX_UNROLLED_STEPS


@contextmanager
def _loops(frame: Frame, sweep: Sweep, reductions: list[ReduceCall]) -> Iterator[None]:
    """Open the loops of a sweep. If its totals ask for that, the last reduced axis is walked a stretch at a time."""
    is_unrolled, vector = _is_unrolled(frame, sweep), frame.schedule.vector_axis
    stretched = [call for call in reductions if call.is_stretched]
    if not stretched:
        with frame.nest(sweep.loops, unrolled=is_unrolled):
            yield
        return
    is_across = frame.schedule.is_across
    *outer, axis = (axis for axis in sweep.loops if axis in frame.body.inner)
    span, length = f"span{axis}", ROW_STRETCH if axis == vector else COLUMN_STRETCH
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
        scopes.enter_context(frame.loop(axis, "stretch", counts=not is_across, unrolled=is_unrolled))
        yield


def _write_sweep(frame: Frame, sweep: Sweep, phase: int) -> None:
    schedule, body = frame.schedule, frame.body
    calls = [API_CALLS[call_name(frame, number)](frame, number) for number in sweep.computed]
    reductions = [call for call in calls if isinstance(call, ReduceCall)]
    condition = ""
    if schedule.case.is_split and reductions:
        condition = f"if (phase == {phase})"
    elif (
        schedule.case.is_split
        and calls[-1].step.action is Action.STORE
        and not body.inner <= set(sweep.loops)
    ):
        condition = "if (part == 0)"  # every part knows the row's results, and one stores them
    with frame.block(condition) if condition else nullcontext():
        for call in calls:
            call.before_sweep()
        with ExitStack() as scopes:
            for call in calls:
                scopes.enter_context(call.around_sweep())
            scopes.enter_context(_loops(frame, sweep, reductions))
            for number in sweep.recalled:
                frame.recall(number)
            _write_prefetches(frame, sweep)
            for call in calls:
                call.emit()
                if call not in reductions:
                    frame.keep(call.number)
        for call in calls:
            call.after_sweep()
        if condition and reductions:
            frame.write("return;")
    for call in reductions if schedule.case.is_split else ():
        call.combine_parts()
