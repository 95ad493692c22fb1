"""Graphs, plans and models, each as one whole view."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence

from geruntime.capture.jit import JitFunction, last_call_of
from geruntime.graph import table
from geruntime.graph.dims import NO_SIZES
from geruntime.graph.ir import Graph
from geruntime.graph.op import Kind
from geruntime.runtime.absorbed import prebuilt_kernels
from geruntime.runtime.introspection import definition_of, last_plan_of
from geruntime.runtime.model import Model
from geruntime.runtime.plan import Plan
from geruntime.tracing.staging.staged import END
from geruntime.views import markup
from geruntime.views.code import code_html
from geruntime.views.graph import graph_svg, outline_svg
from geruntime.views.labels import full_type, op_summary, short_name
from geruntime.views.markup import Html, facts, join, note, panel, section
from geruntime.views.memory import eager_bytes, memory_html
from geruntime.views.outline import Outline
from geruntime.views.tasks import tasks_html
from geruntime.views.text import abridged, clip, columns, printable
from geruntime.views.units import count, format_bytes, format_extents

MAX_WARNINGS = 8
MAX_TEXT_LINES = 60


def signature(graph: Graph) -> str:
    """Return the names of a graph's inputs and outputs. Those of a Python loop's would say nothing."""
    if END in graph.inputs:
        lines = [node.origin.line for node in graph.nodes if node.bodies]
        return f"the loop on line {min(lines)}" if lines else "a loop"
    return f"({clip(', '.join(graph.inputs), 60)}) → {clip(', '.join(graph.outputs), 60)}"


def count_ops(graph: Graph) -> int:
    """Return the number of nodes that are neither inputs nor constants."""
    return sum(node.op.kind is not Kind.LOAD for node in graph.walk())


def count_kernels(plan: Plan) -> int:
    """Return the number of kernels and nests that a plan calls."""
    return len(plan.kernels) + len(plan.nests) + len(prebuilt_kernels(plan.program))


def graph_html(graph: Graph) -> Html:
    """Return the view of a graph."""
    held = f", {format_bytes(nbytes)} of constants" if (nbytes := _constant_bytes(graph)) else ""
    return panel("Graph", f"{signature(graph)} · {count(count_ops(graph), 'op')}{held}", graph_svg(graph))


def graph_text(graph: Graph) -> str:
    """Return a line for each node, as far as they fit a screen. `print(graph)` has them all."""
    return abridged(repr(graph).split("\n"), MAX_TEXT_LINES)


def graph_summary(graph: Graph) -> str:
    """Return a graph's inputs and outputs, and how many there are of each op."""
    ends = [
        (role, name, full_type(node))
        for role, nodes in (("input", graph.inputs), ("output", graph.outputs))
        for name, node in nodes.items()
    ]
    ops = Counter(node.op.name for node in graph.walk() if node.op.kind is not Kind.LOAD)
    tally = ", ".join(f"{number:,} {printable(name)}" for name, number in ops.most_common())
    totals = f"{count(ops.total(), 'op')}, and {format_bytes(_constant_bytes(graph))} of constants"
    return "\n".join([columns(["", "name", "type"], ends), totals, textwrap.fill(tally, 100)])


def _constant_bytes(graph: Graph) -> int:
    constants = (node for node in graph.walk() if isinstance(node.op, table.Constant))
    return sum(math.prod(NO_SIZES.shape(node.shape)) * node.dtype.itemsize for node in constants)


def figures(plans: Sequence[Plan]) -> dict[str, str]:
    """Return what compiling achieved, for plans that run one after another."""
    ops, kernels = sum(count_ops(plan.source) for plan in plans), sum(map(count_kernels, plans))
    eager, arena = sum(map(eager_bytes, plans)), sum(plan.memory.arena_bytes for plan in plans)
    return {
        "fusion": f"{count(ops, 'op')} → {count(kernels, 'kernel')}",
        "temporaries": f"{format_bytes(eager)} → {format_bytes(arena)}",
    }


def notes_html(notes: Sequence[str]) -> Html | None:
    """Return the first few of a plan's notes."""
    return markup.remarks("Could be faster", notes)


def fused_svg(plan: Plan) -> Html:
    """Return the graph with a box for each kernel."""
    return outline_svg(Outline(plan.graph, plan))


def bindings(plan: Plan) -> list[str]:
    """Return a sentence on each input that is strided, or written."""
    lines = []
    for name, buffer in zip(plan.graph.inputs, plan.program.inputs, strict=True):
        is_written = buffer.node in plan.graph.updates
        if buffer.strides or is_written:
            steps = f", with strides of {plan.sizes.shape(buffer.strides)} elements" if buffer.strides else ""
            lines.append(f"{clip(name, 60)} is {'written' if is_written else 'read'} where it lies{steps}")
    return lines


def plan_html(plan: Plan, *, title: str = "Plan", is_open: bool = False, remarks: Sequence[str] = ()) -> Html:
    """Return the view of a plan: its kernels, then its memory, tasks and code in sections."""
    streams = count(plan.streams.stream_count, "stream")
    return panel(
        title,
        signature(plan.graph),
        facts(figures([plan])),
        map(note, remarks[:MAX_WARNINGS]),
        fused_svg(plan),
        map(note, bindings(plan)[:MAX_WARNINGS]),
        notes_html(plan.notes),
        section(
            "Memory",
            f"an arena of {format_bytes(plan.memory.arena_bytes)}",
            memory_html(plan),
            is_open=is_open,
        ),
        section("Tasks", f"{len(plan.tasks):,} on {streams}", tasks_html(plan), is_open=is_open),
        section("Code", count(count_kernels(plan), "kernel"), join(code_html(plan)), is_open=is_open),
    )


def kernels_text(plan: Plan) -> list[str]:
    """Return a table of the kernels, as lines."""
    rows: list[tuple[str, ...]] = [
        (
            short_name(x.instruction.node, 44),
            x.tiling.layout.schedule.case,
            format_extents(x.tiling.extents),
            op_summary(x.instruction),
        )
        for x in plan.kernels
    ]
    rows += [(short_name(x.node, 44), "prebuilt", "", op_summary(x)) for x in prebuilt_kernels(plan.program)]
    rows += [(short_name(x.node, 44), "nest", "", clip(op_summary(x), 60)) for x in plan.nests]
    return columns(["kernel", "schedule", "loops", "ops"], rows).splitlines() if rows else []


def plan_text(plan: Plan, *, title: str = "Plan") -> str:
    """Return a plan's figures, kernels and notes."""
    head = f"{title} {signature(plan.graph)}: " + ", ".join(f"{k} {v}" for k, v in figures([plan]).items())
    notes = [f"note: {line}" for line in plan.notes]
    return abridged([head, *kernels_text(plan), *bindings(plan), *notes], MAX_TEXT_LINES)


def model_html(model: Model) -> Html:
    """Return the plan of a model's latest call or, before any, what is known of it."""
    title, remarks = getattr(model, "__name__", "Model"), _account(model)
    if plan := last_plan_of(model):
        return plan_html(plan, title=title, remarks=remarks)
    if remarks:
        return panel(title, "its last call", map(note, remarks[:MAX_WARNINGS]))
    source, device = definition_of(model).source, definition_of(model).device
    hint = note("Call it, or its plan(), to see its kernels, memory and tasks for those inputs.")
    if isinstance(source, Graph):
        return panel(title, f"{signature(source)} on {device}", graph_svg(source), hint)
    return panel(title, f"on {device}, compiled when it is first called", hint)


def model_text(model: Model) -> str:
    """Return the text form of `model_html`."""
    title, plan = getattr(model, "__name__", "Model"), last_plan_of(model)
    lines = (
        [plan_text(plan, title=title), *map(printable, _account(model))] if plan else [printable(repr(model))]
    )
    return "\n".join(lines)


def _account(model: Model) -> list[str]:
    """Return what happened to the last call of a `jit` function."""
    run = last_call_of(model) if isinstance(model, JitFunction) else None
    return [clip(line[0].upper() + line[1:], 300) for line in run.summary()] if run else []
