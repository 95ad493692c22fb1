"""Writes a kernel in CUDA C++: one function for each tiling case, and an entry point that picks among them."""

from collections.abc import Sequence
from dataclasses import replace

from geruntime.codegen.api_call import ApiCall, write_calls
from geruntime.codegen.source import UNNAMED, KernelSource, function
from geruntime.compiler.schedule import Case, Sweep
from geruntime.compiler.tile_layout import TileLayout
from geruntime.devices.cuda.calls import PartTotalCall, TransposeCall, call_for
from geruntime.devices.cuda.cases import BLOCK
from geruntime.devices.cuda.frame import ThreadFrame
from geruntime.graph.op import Kind


def emit_kernel(cases: Sequence[TileLayout]) -> KernelSource:
    """Return the source of the kernel with these tiling cases, for 32-bit indices."""
    frames = [_write_case(ThreadFrame(layout)) for layout in cases]
    launch = f"ge_launch<{frames[0].operand_count + 1}, {2 + max(len(frame.fields) for frame in frames)}>"
    names = [f"{UNNAMED}_{frame.schedule.case}" for frame in frames]
    functions = [
        function(f"GE_INLINE void {name}(const {launch} *launch)", frame.lines())
        for name, frame in zip(names, frames, strict=True)
    ]
    choices = [
        f"if (launch.tiling[0] == {key}) return {name}(&launch);" for key, name in enumerate(names[1:], 1)
    ]
    entry = f'extern "C" __global__ __launch_bounds__({BLOCK})\n'
    entry += f"void {UNNAMED}(const __grid_constant__ {launch} launch)"
    text = "\n\n".join([*functions, function(entry, [*choices, f"{names[0]}(&launch);"])])
    draft = KernelSource(
        UNNAMED,
        (*frames[0].settings.items(), ("GE_INDEX", "int32_t")),
        ('"block.h"', *sorted(set().union(*(frame.includes for frame in frames)))),
        tuple(dict.fromkeys(definition for frame in frames for definition in frame.definitions)),
        text.replace("float _Complex", "ge_complex64").replace("double _Complex", "ge_complex128"),
        tuple(tuple(frame.fields.values()) for frame in frames),
    )
    return draft.named()


def with_wide_indices(source: KernelSource) -> KernelSource:
    """Return the same kernel for tensors too large for 32-bit indices."""
    return replace(source, settings=tuple((dict(source.settings) | {"GE_INDEX": "int64_t"}).items())).named()


def _write_case(frame: ThreadFrame) -> ThreadFrame:
    schedule = frame.schedule
    if schedule.case is Case.TRANSPOSE:
        _write_transposed(frame)
        return frame
    frame.spans("blockIdx.x")
    if frame.ir.inner:
        frame.pin(frame.ir.outer, is_shared=True)
    if schedule.case.is_split:
        frame.write(f"const ge_index phase = launch->tiling[1], part = blockIdx.x % {frame.field('parts')};")
    phase = 0
    for sweep in schedule.sweeps:
        if scans := [number for number in frame.ir.numbers(Kind.SCAN) if number in sweep.computed]:
            _write_scan(frame, sweep, scans[0], phase)
        else:
            _write_sweep(frame, sweep, phase)
        phase += bool(schedule.reductions(sweep))
    return frame


def _write_transposed(frame: ThreadFrame) -> None:
    """Take one tile after another, each arriving in one slot of its queue while the other slot is computed on."""
    schedule, units = frame.schedule, frame.field("units")
    staged = [TransposeCall(frame, number) for number in frame.layout.staged]
    loads = [call for call in staged if call.inst.kind is Kind.LOAD]
    with frame.block("const auto fetch = [&](uint32_t unit, int slot)", "};"):
        frame.spans("unit")
        frame.pin(schedule.around, is_shared=False)
        frame.write(*(call.through_tile(True) for call in loads))
    frame.write("fetch(blockIdx.x, 0);", "int slot = 0;")
    with frame.block(f"for (uint32_t unit = blockIdx.x; unit < {units}; unit += gridDim.x, slot ^= 1)"):
        frame.write("ge_finish_copies();", "__syncthreads();")
        frame.write(f"if (unit + gridDim.x < {units}) fetch(unit + gridDim.x, slot ^ 1);")
        frame.spans("unit")
        frame.pin(schedule.around, is_shared=False)
        for sweep in schedule.sweeps:
            _write_sweep(frame, sweep, 0)
        if stores := [call.through_tile(False) for call in staged if call not in loads]:
            frame.write("__syncthreads();", *stores)


def _write_sweep(frame: ThreadFrame, sweep: Sweep, phase: int) -> None:
    ir, is_split = frame.ir, frame.schedule.case.is_split
    calls = [call_for(frame, number) for number in sweep.computed if not frame.is_known(number)]
    condition = ""
    if is_split and frame.schedule.reductions(sweep):
        condition = f"phase == {phase}"
    elif ir.inner and any(call.inst.kind is Kind.STORE for call in calls):
        # Every thread of a team, and every part, knows a row's results. One of them stores those.
        alone = f" && {frame.team()}.leads(){' && part == 0' if is_split else ''}"
        condition = "live" if ir.inner <= set(sweep.loops) else f"live{alone}"
    write_calls(frame, sweep, calls, condition, frame.nest(sweep.loops))


def _write_scan(frame: ThreadFrame, sweep: Sweep, scan: int, phase: int) -> None:
    """Write the sweep that has a running sum. In a split kernel, an earlier launch totals each part's terms."""

    def calls(numbers: Sequence[int]) -> list[ApiCall]:
        return [call_for(frame, number) for number in numbers if not frame.is_known(number)]

    if frame.schedule.case.is_split:
        terms = [n for n in sweep.computed if n < scan and frame.ir.instructions[n].kind is not Kind.STORE]
        totalling = [*calls(terms), PartTotalCall(frame, scan)]
        write_calls(frame, sweep, totalling, f"phase == {phase}", frame.lockstep(sweep.loops))
    write_calls(frame, sweep, calls(sweep.computed), "", frame.lockstep(sweep.loops))
