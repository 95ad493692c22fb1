"""The arena, as offset against time."""

from collections.abc import Iterator
from itertools import accumulate

from geruntime.compiler.arena import Allocation
from geruntime.compiler.program import Space
from geruntime.core.integers import ceil_div
from geruntime.graph.dims import product
from geruntime.graph.layers import find_layers, view_chain
from geruntime.graph.op import Kind
from geruntime.runtime.plan import Plan
from geruntime.views.labels import buffer_key, full_type, known_shape, short_name, tone_of_instruction
from geruntime.views.markup import (
    CHART_WIDTH,
    Html,
    facts,
    join,
    label_within,
    note,
    svg,
    tag,
    text_at,
    tooltip,
)
from geruntime.views.text import abridged, columns
from geruntime.views.units import count, format_bytes

HEIGHT = 190
LEFT, TOP = 68, 22
# Beyond this many, the smaller values are drawn as one shape, with no names.
MAX_DRAWN = 1000


def eager_bytes(plan: Plan) -> int:
    """Return the total size of the temporaries that the user's calls would allocate, in one trip of each loop."""
    source = plan.source
    graphs = [source, *(body for node in source.walk() for body in node.bodies)]
    outputs = {view_chain(node)[-1] for node in source.results}
    results = {view_chain(x)[-1] for graph in graphs for layer in find_layers(graph) for x in layer.results}
    nbytes = (
        product(known_shape(node, plan.sizes)) * node.dtype.itemsize
        for node in results - outputs
        if node.op.kind not in (Kind.LOAD, Kind.CONTROL)
    )
    return sum(size for size in nbytes if isinstance(size, int))


def live_bytes(plan: Plan) -> list[int]:
    """Return how much of the arena is in use during each launch."""
    change = [0] * (len(plan.launches) + 1)
    for allocation in plan.memory.allocations.values():
        # What is written over its input adds nothing until that input has gone.
        change[allocation.launches[0] + bool(allocation.replaces)] += allocation.nbytes
        change[allocation.launches[-1] + 1] -= allocation.nbytes
    return list(accumulate(change[:-1]))


def _figures(plan: Plan) -> dict[str, str]:
    constants = {
        x for instruction in plan.program.instructions for x in instruction.reads if x.space is Space.CONSTANT
    }
    return {
        "arena": format_bytes(plan.memory.arena_bytes),
        "live at the peak": format_bytes(plan.memory.peak_live_bytes),
        "without reuse": format_bytes(plan.memory.unshared_bytes),
        "without fusion or reuse": format_bytes(eager_bytes(plan)),
        "constants": format_bytes(sum(plan.sizes(buffer.nbytes) for buffer in constants)),
    }


def memory_html(plan: Plan) -> Html:
    """Return the figures of the memory plan, and its chart."""
    private = [arena for arena in plan.memory.private.values() if arena.allocations]
    sliced = (
        f"Inside subgraphs, {count(sum(len(arena.allocations) for arena in private), 'more value')} exist one slice "
        f"at a time, in at most {format_bytes(max((arena.arena_bytes for arena in private), default=0))} a thread."
    )
    chart = (
        _chart(plan)
        if plan.memory.arena_bytes
        else note("No value passes between tasks, so there is no arena.")
    )
    return join(facts(_figures(plan)), chart, note(sliced) if private else None)


def memory_text(plan: Plan) -> str:
    """Return the figures of the memory plan, and each value's place."""
    rows = [
        (
            short_name(x.buffer.node, 60),
            f"{x.offset:,}",
            f"{x.nbytes:,}",
            f"{x.launches[0]}-{x.launches[-1]}",
            short_name(x.replaces.buffer.node) if x.replaces else "",
        )
        for x in plan.memory.allocations.values()
    ]
    listing = columns(["value", "offset", "bytes", "steps", "written over"], rows, numeric=[1, 2])
    summary = ", ".join(f"{label} {value}" for label, value in _figures(plan).items())
    return abridged([summary, *(listing.splitlines() if rows else [])], 100)


def _chart(plan: Plan) -> Html:
    memory, steps = plan.memory, len(plan.launches)
    step_width = (CHART_WIDTH - LEFT - 4) / steps

    def height_of(offset: float) -> float:
        return TOP + HEIGHT * (1 - offset / memory.arena_bytes)

    def axes() -> Iterator[Html]:
        for quarter in range(5):
            offset = memory.arena_bytes * quarter / 4
            yield tag("path", d=f"M{LEFT},{height_of(offset)}H{CHART_WIDTH - 4}", class_="ge-grid")
            yield text_at(LEFT - 8, height_of(offset), format_bytes(offset), "ge-quiet ge-end")
        yield text_at(LEFT - 8, TOP + HEIGHT + 14, "step", "ge-quiet ge-end")
        for step in range(0, steps, ceil_div(steps, 16)):
            yield text_at(
                LEFT + (step + 0.5) * step_width, TOP + HEIGHT + 14, str(step), "ge-quiet ge-middle"
            )

    replaced = {allocation.replaces for allocation in memory.allocations.values()}
    tones = {
        buffer: tone_of_instruction(instruction)
        for instruction in plan.program.instructions
        for buffer in instruction.writes
    }

    def rectangle(x: Allocation) -> tuple[float, float, float, float]:
        # A value and the one that is written over it each get half of the step that they share.
        start, end = x.launches[0] + 0.5 * bool(x.replaces), x.launches[-1] + 1 - 0.5 * (x in replaced)
        left, width, top = (
            LEFT + start * step_width,
            (end - start) * step_width,
            height_of(x.offset + x.nbytes),
        )
        return left, top, width, max(height_of(x.offset) - top, 1.5)

    def block(x: Allocation) -> Html:
        left, top, width, height = rectangle(x)
        node = x.buffer.node
        return tag(
            "g",
            tooltip(
                x.name, full_type(node, plan.sizes), f"{x.nbytes:,} bytes at offset {x.offset:,}", x.refusal
            ),
            tag("rect", x=left, y=top, width=max(width - 1, 1), height=height, rx=2, class_="ge-block"),
            label_within(left, top + height / 2, width, short_name(node)) if height > 13 else None,
            class_=tones.get(x.buffer, "ge-plain"),
            data_pick=buffer_key(node),
        )

    by_size = sorted(memory.allocations.values(), key=lambda x: -x.nbytes)
    rest = (
        f"M{x:.1f},{y:.1f}h{w:.2f}v{h:.1f}h{-w:.2f}z" for x, y, w, h in map(rectangle, by_size[MAX_DRAWN:])
    )
    live = live_bytes(plan)
    peak = live.index(max(live))
    middle = LEFT + (peak + 0.5) * step_width
    is_left = middle < CHART_WIDTH / 2
    return svg(
        CHART_WIDTH,
        TOP + HEIGHT + 24,
        axes(),
        tag("path", d="".join(rest), class_="ge-solid ge-plain"),
        map(block, by_size[:MAX_DRAWN]),
        tag("path", d=f"M{middle:.1f},2V{TOP + HEIGHT}", class_="ge-peak"),
        text_at(
            middle + (6 if is_left else -6),
            9,
            f"peak: {format_bytes(live[peak])} live",
            None if is_left else "ge-end",
        ),
        label="The arena: offset against time",
    )
