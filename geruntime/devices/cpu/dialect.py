"""Writes a kernel in vector C: one function for each tiling case, and an entry point that picks among them."""

from collections.abc import Sequence

from geruntime.codegen.frame import LARGEST_LITERAL, Frame
from geruntime.codegen.source import UNNAMED, KernelSource, function
from geruntime.compiler.options import Target
from geruntime.compiler.schedule import Schedule, assumed
from geruntime.compiler.tile_layout import TileLayout
from geruntime.core.dtypes import FLOAT32
from geruntime.devices.cpu.sweeps import write_sweep

# A kernel's instructions, times the turns of its unrolled loops.
MAX_UNROLLED_SIZE = 400

_PARAMETERS = "(const ge_launch *launch, int64_t unit, char *tiles)"


def emit_kernel(cases: Sequence[TileLayout], target: Target) -> KernelSource:
    """Return the source of the kernel with these tiling cases."""
    frames = [_write_case(Frame(layout, target)) for layout in cases]
    if len(frames) == 1:
        functions = {f"void {UNNAMED}": frames[0].lines()}
    else:
        names = [f"{UNNAMED}_{frame.schedule.case}" for frame in frames]
        functions = {f"static void {name}": frame.lines() for name, frame in zip(names, frames, strict=True)}
        choices = [f"case {key}: {name}(launch, unit, tiles); break;" for key, name in enumerate(names)]
        functions[f"void {UNNAMED}"] = ["switch (launch->tiling[0]) {", *choices, "}"]
    only_float32 = all(frame.dtypes == {FLOAT32} for frame in frames)
    draft = KernelSource(
        UNNAMED,
        (*frames[0].settings.items(), ("GE_ONLY_FLOAT32", str(int(only_float32)))),
        tuple(sorted({'"kernel.h"'}.union(*(frame.includes for frame in frames)))),
        tuple(dict.fromkeys(definition for frame in frames for definition in frame.definitions)),
        "\n\n".join(function(head + _PARAMETERS, lines) for head, lines in functions.items()),
        tuple(tuple(frame.fields.values()) for frame in frames),
    )
    return draft.named()


def _unrolled_axes(schedule: Schedule) -> set[int]:
    """Return the innermost loops over a window and a block of channels. A few turns cost as much as their body."""
    ir, axes = schedule.ir, set[int]()
    size = float(len(ir.instructions))
    window = sorted(ir.inner, reverse=True) if schedule.has_windows else []
    for axis in window + [schedule.vector_axis] * schedule.is_blocked:
        is_vector = axis == schedule.vector_axis
        turns = assumed(ir.extents[axis]) / (schedule.lanes if is_vector else 1)
        size *= turns
        if turns > LARGEST_LITERAL or size > MAX_UNROLLED_SIZE:
            break
        axes.add(axis)
    return axes


def _write_case(frame: Frame) -> Frame:
    schedule, ir = frame.schedule, frame.ir
    frame.unrolled_axes = _unrolled_axes(schedule)
    frame.write("int64_t digits = unit;")
    for axis in [*sorted(ir.inner, reverse=True), *reversed(ir.outer)]:
        extent = frame.field(f"extent{axis}", ir.extents[axis])
        # No tile is narrower than a vector. Knowing that it is whole, the compiler works out which lanes count.
        is_narrow = assumed(ir.extents[axis]) <= schedule.lanes or schedule.is_blocked
        if (axis == schedule.vector_axis and is_narrow) or (axis in ir.inner and not schedule.case.is_split):
            span = f"{{0, {extent}}}"
        else:
            span = f"ge_next_span(&digits, {extent}, {frame.tile_size(axis)})"
        frame.write(f"const ge_span span{axis} = {span};")
    if schedule.case.is_split:
        frame.write(f"const int64_t phase = launch->tiling[1], part = unit % {frame.field('parts')};")
    phase = 0
    with frame.nest(schedule.around, counts=False):
        for sweep in schedule.sweeps:
            write_sweep(frame, sweep, phase)
            phase += bool(schedule.reductions(sweep))
    return frame
