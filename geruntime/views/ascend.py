"""A plan for an Ascend chip: its tasks, and each kernel's source and its map of the Unified Buffer over time."""

import re
from collections.abc import Iterator
from itertools import accumulate, groupby

from geruntime.compiler.tile_buffers import BlockKind
from geruntime.devices.ascend.kernels import VectorKernel
from geruntime.devices.ascend.plan import AscendPlan
from geruntime.devices.ascend.steps import PROLOGUE, UNIT, Step
from geruntime.devices.ascend.unified_buffer import Tenant
from geruntime.views.code import MAX_SOURCES, highlighted, listing, transpose_classes
from geruntime.views.labels import node_key, op_summary, short_name
from geruntime.views.markup import (
    CHART_WIDTH,
    Html,
    facts,
    join,
    label_within,
    legend,
    note,
    panel,
    remarks,
    section,
    svg,
    table,
    tag,
    text_at,
    tooltip,
)
from geruntime.views.plan import MAX_TEXT_LINES, signature
from geruntime.views.text import abridged, clip, columns, printable
from geruntime.views.units import count, format_bytes, format_extents

HEIGHT, LEFT, TOP, BOTTOM = 230, 68, 24, 62
MAX_TASKS = 400
NOT_RUN = (
    "This is a plan, and nothing of it has run on an NPU. check() has Huawei's compiler judge the kernels."
)
_TONES = {BlockKind.COPY_IN: "ge-move", BlockKind.COPY_OUT: "ge-reduce", BlockKind.CALC: "ge-map"}
_LEGEND = {"ge-move": "input queue", "ge-reduce": "output queue", "ge-map": "buffer", "ge-plain": "temporary"}


def buffer_map(kernel: VectorKernel) -> Html:
    """Return the Unified Buffer against the kernel's steps. The vendor's compiler may order the blocks otherwise."""
    buffer, steps = kernel.tiling.buffer, kernel.tiling.program.steps
    capacity, width = buffer.shared.chip.buffer_bytes, (CHART_WIDTH - LEFT - 4) / len(steps)
    *starts, spare = accumulate((size * x.slots for x, size in buffer.slot_bytes.items()), initial=0)
    floors = dict(zip(buffer.slot_bytes, starts, strict=True))

    def height_of(offset: float) -> float:
        return TOP + HEIGHT * (1 - offset / capacity)

    def box(first: int, last: int, offset: int, nbytes: int, label: str = "") -> Html:
        left, length, top = LEFT + first * width, (last + 1 - first) * width, height_of(offset + nbytes)
        height = max(height_of(offset) - top, 1.5)
        return join(
            tag("rect", x=left, y=top, width=max(length - 1, 1), height=height, rx=2, class_="ge-block"),
            label_within(left, top + height / 2, length, label) if label and height > 13 else None,
        )

    def tenant(x: Tenant) -> Iterator[Html]:
        node = kernel.instruction.value_nodes[steps[x.first].number]
        shape = f"{x.tile.dtype} {format_extents(buffer.shape(x.tile))}, {x.nbytes:,} bytes"
        for slot in range(x.block.slots):
            offset = floors[x.block] + slot * buffer.slot_bytes[x.block] + x.offset
            place = f"%{x.tile.name} in %{x.block.name}" + ", for the tile in transit" * slot
            yield tag(
                "g",
                tooltip(node.name, place, shape),
                box(x.first, x.last, offset, x.nbytes, "" if slot else short_name(node)),
                class_=_TONES[x.block.kind],
                style="opacity:.4" if slot else None,
                data_pick=node_key(node),
            )

    def temporary(number: int, step: Step) -> Html | None:
        nbytes = buffer.temporary_bytes(step)
        about = tooltip(f"up to {nbytes:,} bytes while {step.op} runs")
        is_seen = nbytes * HEIGHT > capacity
        return tag("g", about, box(number, number, spare, nbytes), class_="ge-plain") if is_seen else None

    def axes() -> Iterator[Html]:
        for offset in range(0, capacity + 1, capacity // 4):
            yield tag("path", d=f"M{LEFT},{height_of(offset)}H{CHART_WIDTH - 4}", class_="ge-grid")
            yield text_at(LEFT - 8, height_of(offset), format_bytes(offset), "ge-quiet ge-end")
        for scope, group in groupby(enumerate(steps), lambda pair: pair[1].scope):
            numbers = [number for number, _ in group]
            left, length = LEFT + numbers[0] * width, len(numbers) * width
            yield tag("path", d=f"M{left:.1f},4V{TOP + HEIGHT}", class_="ge-grid")
            yield join(
                label_within(left, 11, length, {PROLOGUE: "once", UNIT: "each unit"}.get(scope, "sweep"))
            )
        for number, step in enumerate(steps if width > 11 else []):
            turned = f"translate({LEFT + (number + 0.5) * width:.1f},{TOP + HEIGHT + 6}) rotate(-55)"
            yield tag("g", text_at(0, 0, step.op, "ge-quiet ge-end"), transform=turned)

    picture = svg(
        CHART_WIDTH,
        TOP + HEIGHT + (BOTTOM if width > 11 else 8),
        axes(),
        map(tenant, buffer.tenants.values()),
        (temporary(*pair) for pair in enumerate(steps)),
        label="The Unified Buffer against time",
    )
    return join(picture, legend(_LEGEND))


def _figures(kernel: VectorKernel) -> dict[str, str]:
    tiling, chip = kernel.tiling, kernel.tiling.buffer.shared.chip
    figures = {
        "schedule": tiling.case.replace("_", " "),
        "loops": format_extents(tiling.extents),
        "one tile": format_extents(tiling.tile),
        "cores": f"{tiling.cores} of {chip.vector_cores}",
        "Unified Buffer": f"{format_bytes(tiling.buffer.total_bytes)} of {format_bytes(chip.buffer_bytes)}",
    }
    classes = transpose_classes(tiling.program.ir, tiling.program.axes.columns)
    return figures | ({"transposes": ", ".join(classes)} if classes else {})


def kernel_html(kernel: VectorKernel) -> Html:
    """Return a kernel's tiling, its map and its source, with each node named beside its first line."""
    lines, picks = highlighted(kernel.source, "cpp"), {}
    for number, line in enumerate(kernel.source.splitlines(), 1):
        if found := re.match(r" *// v(\d+):", line):
            node = kernel.instruction.value_nodes[int(found[1])]
            picks[number] = node_key(node)
            lines[number - 1].append(tag("em", short_name(node, 24)))
    return join(facts(_figures(kernel)), buffer_map(kernel), listing(lines, 1, picks))


def _distinct(plan: AscendPlan) -> list[tuple[VectorKernel, str]]:
    """Return the first kernel with each source, and a summary."""
    users: dict[str, list[VectorKernel]] = {}
    for kernel in plan.kernels:
        users.setdefault(kernel.symbol, []).append(kernel)
    return [
        (
            first,
            clip(op_summary(first.instruction), 60) + f" · shared by {len(rest) + 1:,} kernels" * bool(rest),
        )
        for first, *rest in users.values()
    ]


def ascend_code_html(plan: AscendPlan) -> Iterator[Html | None]:
    """Yield a section for each distinct kernel, and what is not emitted."""
    distinct = _distinct(plan)
    for position, (kernel, summary) in enumerate(distinct[:MAX_SOURCES]):
        yield section(
            short_name(kernel.instruction.node, 60), summary, kernel_html(kernel), is_open=not position
        )
    if distinct[MAX_SOURCES:]:
        yield note(f"And {count(len(distinct) - MAX_SOURCES, 'more kernel')}: see plan.kernels[i].source.")
    yield remarks("Not emitted", plan.notes)


def ascend_code_text(plan: AscendPlan) -> str:
    """Return the source of each distinct kernel, and what is not emitted."""
    parts = [
        f"== {printable(kernel.name)}: {summary}\n"
        f"{', '.join(f'{label} {value}' for label, value in _figures(kernel).items())}\n{kernel.source}"
        for kernel, summary in _distinct(plan)
    ]
    return "\n".join([*parts, *(f"not emitted: {printable(line)}" for line in plan.notes), NOT_RUN])


def _task_rows(plan: AscendPlan) -> list[list[str]]:
    return [[short_name(task.instruction.node, 44), task.kind, task.detail] for task in plan.tasks]


def _totals(plan: AscendPlan) -> dict[str, str]:
    return {
        "vector kernels": f"{len(plan.kernels):,}",
        "tasks not emitted": f"{sum(task.reason is not None for task in plan.tasks):,}",
        "arena": format_bytes(plan.memory.arena_bytes),
    }


def ascend_html(plan: AscendPlan, *, title: str = "Plan", is_open: bool = False) -> Html:
    """Return the view of a plan: its kernels, and then its tasks."""
    rows = _task_rows(plan)
    more = (
        note(f"And {count(len(rows) - MAX_TASKS, 'more task')}: see plan.tasks.")
        if rows[MAX_TASKS:]
        else None
    )
    return panel(
        title,
        f"{signature(plan.graph)} for {plan.chip.name}",
        facts(_totals(plan)),
        note(NOT_RUN),
        ascend_code_html(plan),
        section(
            "Tasks", f"{len(rows):,}", table(["value", "task", ""], rows[:MAX_TASKS]), more, is_open=is_open
        ),
    )


def ascend_text(plan: AscendPlan) -> str:
    """Return a plan's figures and its tasks."""
    totals = ", ".join(f"{label} {value}" for label, value in _totals(plan).items())
    tasks = columns(["value", "task", ""], _task_rows(plan)).splitlines()
    return abridged(
        [f"Plan {signature(plan.graph)} for {plan.chip.name}: {totals}", *tasks, NOT_RUN], MAX_TEXT_LINES
    )


def node_html(plan: AscendPlan, name: str) -> Html | None:
    """Return the kernel that computes the node of this name, or why none does."""
    for task in plan.tasks:
        if task.kernel and any(node.name == name for node in task.kernel.nodes):
            return join(note(NOT_RUN), kernel_html(task.kernel))
        if task.reason and task.name == name:
            return note(f"Not emitted for {plan.chip.name}: {task.detail}.")
    return None
