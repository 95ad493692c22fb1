"""The task list by stream, with measured times where there is a profile."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from geruntime.analysis.profile import Profile, TaskTime, task_name
from geruntime.runtime.plan import Plan
from geruntime.tasks.definitions import (
    EventTask,
    InstructionTask,
    KernelTask,
    PrebuiltTask,
    RecordTask,
    SubgraphTask,
    Task,
    WaitTask,
)
from geruntime.views.labels import (
    instruction_key,
    node_key,
    op_summary,
    place_of,
    short_name,
    tone_of_instruction,
    undecorated,
)
from geruntime.views.markup import (
    CHART_WIDTH,
    Content,
    Html,
    bar,
    join,
    label_within,
    note,
    svg,
    table,
    tag,
    text_at,
    tooltip,
)
from geruntime.views.text import abridged, clip, columns
from geruntime.views.units import count, format_seconds

LANE_HEIGHT = 30
LEFT = 68
MAX_LISTED = 300
MAX_DRAWN = 1000


@dataclass(frozen=True, slots=True)
class _Entry:
    """A task as it is shown. Unmeasured tasks each take one unit of time."""

    task: Task
    type: str
    name: str
    detail: str
    tone: str
    key: str | None
    start: float
    length: float
    time: TaskTime | None


def _entries(plan: Plan, profile: Profile | None) -> list[_Entry]:
    plan = profile.plan if profile else plan
    numbers = {instruction: number for number, instruction in enumerate(plan.program.instructions)}
    flat = [
        (own, task)
        for task in plan.tasks
        for own in (task.members if isinstance(task, SubgraphTask) else [task])
    ]
    times = {id(row.task): row for row in profile.tasks} if profile else {}
    entries = []
    slots = _slots([task for task, _ in flat])
    for position, (task, launch) in zip(slots, flat, strict=True):
        time = times.get(id(task))
        start, length = (time.start, time.seconds) if time else (position, 1)
        if isinstance(task, InstructionTask) and (time or not profile):
            instruction = task.instruction
            shown = (
                undecorated(task_name(instruction)),
                clip(op_summary(instruction), 36),
                tone_of_instruction(instruction),
                instruction_key(numbers[instruction]),
            )
            entries.append(_Entry(task, launch.type.name, *shown, start, length, time))
        elif isinstance(task, EventTask) and not profile:
            entries.append(
                _Entry(task, task.type.name, f"event {task.event}", "", "ge-plain", None, start, length, None)
            )
    return entries


def _slots(tasks: list[Task]) -> Iterator[int]:
    """Yield when each task could start if all took equally long, so that streams show side by side."""
    clocks: Counter[int] = Counter()
    recorded: dict[int, int] = {}
    for task in tasks:
        if isinstance(task, WaitTask):
            clocks[task.stream] = max(clocks[task.stream], recorded[task.event])
        elif isinstance(task, RecordTask):
            recorded[task.event] = clocks[task.stream]
        yield clocks[task.stream]
        clocks[task.stream] += 1


def _listing(entries: list[_Entry], is_timed: bool) -> tuple[list[str], list[list[str]], list[int]]:
    """Return a table's header, its rows, and which columns are numbers."""
    if not is_timed:
        rows = [
            [
                x.name,
                x.detail,
                x.type,
                str(x.task.stream),
                str(x.task.units) if isinstance(x.task, KernelTask | PrebuiltTask) else "",
            ]
            for x in entries
        ]
        return ["task", "ops", "type", "stream", "tiles"], rows, [3, 4]
    rows = [
        [
            x.name,
            x.detail,
            format_seconds(x.length),
            f"{x.time.gb_per_second:.1f}",
            f"{x.time.gflop_per_second:.1f}",
        ]
        for x in entries
        if x.time
    ]
    return ["task", "ops", "time", "GB/s", "GFLOP/s"], rows, [2, 3, 4]


def _loop_listing(profile: Profile) -> tuple[list[str], list[list[str]]]:
    rows = [
        [
            short_name(x.node, 44),
            clip(place_of(x.node.origin), 36),
            f"{x.trips:,}",
            format_seconds(x.seconds),
            format_seconds(x.seconds / x.trips) if x.trips else "",
        ]
        for x in profile.loops
    ]
    return ["loop", "from", "trips", "time", "a trip"], rows


def tasks_html(plan: Plan, profile: Profile | None = None, *, slowest_first: bool = False) -> Html:
    """Return a lane for each stream, above the list of tasks."""
    entries = _entries(plan, profile)
    if not entries:
        return note("There is nothing to run.")
    listed = (sorted(entries, key=lambda x: -x.length) if slowest_first else entries)[:MAX_LISTED]
    header, rows, numeric = _listing(listed, profile is not None)
    longest = max(x.length for x in entries) or 1
    cells: list[list[Content]] = [
        [
            tag("span", tag("i", class_=f"ge-dot {x.tone}"), name, class_="ge-name"),
            *rest,
            bar(x.length / longest, x.tone) if profile else None,
        ]
        for x, (name, *rest) in zip(listed, rows, strict=True)
    ]
    return join(
        _lanes(entries, profile),
        table(*_loop_listing(profile), numeric=[2, 3, 4], picks=[node_key(x.node) for x in profile.loops])
        if profile and profile.loops
        else None,
        table([*header, ""], cells, numeric=numeric, picks=[x.key for x in listed]),
        note(f"And {count(len(entries) - len(listed), 'more task')}.")
        if len(listed) < len(entries)
        else None,
    )


def tasks_text(plan: Plan, profile: Profile | None = None) -> str:
    """Return the list of tasks."""
    header, rows, numeric = _listing(_entries(plan, profile), profile is not None)
    lines = columns(header, rows, numeric=numeric).splitlines()
    if profile and profile.loops:
        lines = [*columns(*_loop_listing(profile), numeric=[2, 3, 4]).splitlines(), *lines]
    return abridged(lines, 100)


def _lanes(entries: list[_Entry], profile: Profile | None) -> Html:
    streams = max(x.task.stream for x in entries) + 1
    end = max(x.start + x.length for x in entries) or 1
    scale, bottom = (CHART_WIDTH - LEFT - 4) / end, streams * LANE_HEIGHT

    def axes() -> Iterator[Html]:
        for stream in range(streams):
            top = stream * LANE_HEIGHT + 2
            yield tag("rect", x=LEFT, y=top, width=end * scale, height=LANE_HEIGHT - 4, class_="ge-band")
            yield text_at(LEFT - 8, top + LANE_HEIGHT / 2 - 2, f"stream {stream}", "ge-quiet ge-end")
        for quarter in range(5) if profile else ():
            x = LEFT + end * scale * quarter / 4
            anchor = {0: "", 4: "ge-end"}.get(quarter, "ge-middle")
            yield tag("path", d=f"M{x:.1f},{bottom - 2}v5", class_="ge-grid")
            yield text_at(x, bottom + 11, format_seconds(end * quarter / 4), f"ge-quiet {anchor}")

    def block(x: _Entry) -> Html:
        left, top, width = LEFT + x.start * scale, x.task.stream * LANE_HEIGHT + 2, x.length * scale
        return tag(
            "g",
            tooltip(x.name, x.detail, x.type, format_seconds(x.length) if x.time else ""),
            tag(
                "rect",
                x=left,
                y=top,
                width=max(width - 1.5, 0.5),
                height=LANE_HEIGHT - 4,
                rx=2,
                class_="ge-block",
            ),
            label_within(left, top + LANE_HEIGHT / 2 - 2, width, x.name),
            class_=x.tone,
            data_pick=x.key,
        )

    drawn = entries[:: len(entries) // MAX_DRAWN + 1]
    return svg(
        CHART_WIDTH, bottom + (20 if profile else 2), axes(), map(block, drawn), label="Tasks by stream"
    )
