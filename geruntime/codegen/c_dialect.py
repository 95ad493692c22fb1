"""Writes a kernel in vector C: one function for each tiling case, and an entry point that picks among them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

from geruntime.codegen.frame import INDENT, Frame
from geruntime.codegen.source import Source
from geruntime.codegen.sweeps import write_sweep
from geruntime.compiler.options import Target
from geruntime.compiler.tile_layout import TileLayout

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
        if axis in body.inner and not schedule.case.is_split:
            span = f"{{0, {extent}}}"
        else:
            span = f"ge_next_span(&digits, {extent}, {frame.field(f'tile{axis}')})"
        frame.write(f"const ge_span span{axis} = {span};")
    if schedule.case.is_split:
        frame.write(f"const int64_t phase = launch->tiling[1], part = unit % {frame.field('parts')};")
    phase = 0
    with frame.nest(schedule.around, counts=False):
        for sweep in schedule.sweeps:
            write_sweep(frame, sweep, phase)
            phase += bool(schedule.reductions(sweep))
    return frame
