import random
import re
from itertools import combinations

import numpy as np
import pytest
from IPython.lib.pretty import pretty

import geruntime as ge
from geruntime.views import layered, memory
from geruntime.views.card import Card
from geruntime.views.code import code_text, source_html
from geruntime.views.graph import Mark, graph_svg
from geruntime.views.memory import live_bytes, memory_html, memory_text
from geruntime.views.outline import MAX_BOXES, Outline
from geruntime.views.plan import plan_text
from geruntime.views.selection import REMOVED, Selection, changes
from geruntime.views.tasks import tasks_html, tasks_text
from geruntime.views.units import format_bytes, format_seconds
from tests.view_support import HOSTILE, attention, attention_feeds, layered_onnx, parse, picks, words


@pytest.fixture
def plan():
    return ge.jit(attention, disable="match_attention").plan(attention_feeds())


def test_a_box_has_a_kernels_ops_and_needs_what_it_reads(plan):
    boxes = Outline(plan.graph, plan).top
    kernels = boxes[len(plan.graph.inputs) :]
    assert [box.nodes for box in kernels] == [
        sorted(x.nodes, key=plan.graph.nodes.index) for x in plan.kernels
    ]
    assert {box.nodes[-1].name for box in kernels[-1].needs} == {"p", "w", "h"}


def test_the_arena_chart_is_to_scale_and_marks_the_peak(plan):
    html = memory_html(plan)
    blocks = picks(html)
    scales = [
        float(blocks[f"buffer:{x.name}"].find("rect").get("height")) / x.nbytes
        for x in plan.memory.allocations.values()
    ]
    assert len(scales) > 1
    assert scales == pytest.approx([scales[0]] * len(scales), rel=0.01)
    assert max(live_bytes(plan)) == plan.memory.peak_live_bytes
    assert f"peak: {format_bytes(plan.memory.peak_live_bytes)}" in words(html)


def test_values_too_many_to_name_are_still_drawn(plan, monkeypatch):
    monkeypatch.setattr(memory, "MAX_DRAWN", 1)
    rest = parse(memory_html(plan)).find(".//path[@class='ge-solid ge-plain']")
    assert rest.get("d").count("M") == len(plan.memory.allocations) - 1


def test_highlighting_keeps_the_source(plan):
    for kernel in plan.kernels:
        lines = parse(source_html(kernel)).findall("pre/div/div")
        for extra in (x for line in lines for x in line if x.tag in ("i", "em")):
            extra.text = ""
        assert ["".join(line.itertext()) for line in lines] == kernel.source.splitlines()


def test_a_profile_lists_every_time_and_a_plan_every_stream():
    model = ge.jit(lambda x, w: (np.tanh(x @ w), np.exp(x) @ w), streams=2)
    profile = model.profile(attention_feeds())
    for form in (words(profile._repr_html_()), pretty(profile)):
        assert all(format_seconds(row.seconds) in form for row in profile.tasks)
    shown = words(tasks_html(model.plan(attention_feeds())))
    assert "stream 1" in shown
    assert "EVENT_WAIT" in shown


def test_a_model_shows_its_latest_call():
    model, feeds = ge.jit(attention), attention_feeds()
    assert "first called" in words(model._repr_html_())
    model(feeds["x"][:7], feeds["w"])
    assert "7×32" in words(model._repr_html_())
    assert "7×32" in pretty(model)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: None,
        lambda x: x[:0] + 1,
        lambda x: np.concatenate([x, x * 2]).T,
        lambda x: np.tan(x * 1j),
    ],
    ids=["identity", "no output", "empty", "concatenation", "reference engine"],
)
def test_odd_models_display(function):
    feeds = {"x": np.ones((3, 2), np.float32)}
    model = ge.compile(ge.trace(function, **feeds))
    plan, profile = model.plan(feeds), model.profile(feeds)
    for subject in (plan.source, plan, model, profile, Card([plan], profile=profile)):
        assert "(x) →" in words(subject._repr_html_())
        assert re.search(r"\bx\b|^Profile: \d", pretty(subject))
    for node in plan.source.nodes:
        assert node.name in words(Selection.of(node, plan.source, plan).html())


def test_hostile_names_stay_text_in_every_view():
    graph = ge.from_onnx(layered_onnx(20, HOSTILE))
    model, feeds = ge.compile(graph), {f"{HOSTILE}_x": np.ones((2, 8), np.float32)}
    plan, profile = model.plan(feeds), model.profile(feeds)
    subjects = [graph, plan, model, profile, Card([plan], name=HOSTILE, breaks=[HOSTILE], profile=profile)]
    for subject in subjects:
        assert "<img src=x" in words(subject._repr_html_())
    assert "onerror" in words(Selection.of(graph.nodes[-1], graph, plan).html())
    assert "<img src=x" in words(
        graph_svg(graph, marks={node: Mark(HOSTILE, HOSTILE) for node in graph.nodes})
    )
    for text in (*map(pretty, subjects), memory_text(plan), tasks_text(plan), code_text(plan)):
        assert text.replace("\n", "").isprintable()


def chain(x):
    for _ in range(5000):
        x = np.tanh(x) + x
    return x


def fan(x):
    return sum([x * float(n) for n in range(3400)])


@pytest.mark.parametrize("function", [chain, fan])
def test_ten_thousand_nodes_fold_to_a_page_and_each_can_be_reached(function):
    graph = ge.trace(function, np.ones(8, np.float32))
    assert len(graph.nodes) >= 10_000
    assert len(graph._repr_html_()) < 100_000
    assert len(pretty(graph).splitlines()) < 100
    outline = Outline(graph)
    shown = outline.visible({fold.key for fold in outline.folds_around(graph.nodes[7777])})
    assert any(graph.nodes[7777] in box.nodes for box in shown if not box.parts)
    assert len(shown) < 2 * MAX_BOXES


def test_a_model_folds_by_scope_and_a_fold_takes_its_worst_mark():
    graph = ge.from_onnx(layered_onnx(18))
    outline = Outline(graph)
    assert [box.title for box in outline.visible(outline.readable())[1:]] == [
        f"net.layer.{n}" for n in range(18)
    ]
    marks = {graph.nodes[-1]: Mark("red", "mild", 1), graph.nodes[-2]: Mark("blue", "worst", 2)}
    shown = words(graph_svg(graph, marks=marks))
    assert "worst" in shown
    assert "mild" not in shown


def test_a_pass_is_shown_by_what_it_removed():
    stages = ge.jit(lambda x: np.exp(x) + np.exp(x)).plan({"x": np.ones(3)}).stages()
    marks = changes(stages["source"], stages["common_subexpressions"], REMOVED)
    assert {node.op.name: mark.label for node, mark in marks.items()} == {"exp": "removed", "add": "rewired"}


@pytest.mark.parametrize("seed", range(30))
def test_boxes_never_overlap_and_no_edge_runs_through_one(seed):
    rng = random.Random(seed)
    extents = [(rng.randint(20, 200), rng.randint(20, 200)) for _ in range(rng.randint(1, 25))]
    needs = [rng.sample(range(n), min(n, rng.randint(0, 3))) for n in range(len(extents))]
    layout = layered.lay_out(tuple(extents), tuple(map(tuple, needs)))
    for a, b in combinations(layout.boxes, 2):
        assert (
            2 * abs(a.along - b.along) > a.length + b.length
            or 2 * abs(a.across - b.across) > a.breadth + b.breadth
        )
    assert sum(meets_box for _, meets_box in layout.links) == sum(map(len, needs))
    for box in layout.boxes:
        assert box.breadth / 2 - 1e-6 <= box.across <= layout.breadth - box.breadth / 2 + 1e-6
        for along, across in (point for points, _ in layout.links for point in points):
            assert (
                2 * abs(along - box.along) >= box.length - 1e-6 or 2 * abs(across - box.across) > box.breadth
            )


def test_a_plan_shows_strided_inputs_and_the_class_of_a_transpose():
    x = np.ones((20, 30, 16), np.float32).transpose(1, 0, 2)
    model = ge.compile(ge.trace(lambda x: x + 1, x.copy()))
    plan = model.plan({"x": x})
    for form in (words(plan._repr_html_()), plan_text(plan)):
        assert "x is read where it lies, with strides of (16, 480, 1) elements" in form
    assert "ND2ND_102" in words(plan._repr_html_())
    assert not {"lies", "ND2ND_102"} & set(words(model.plan({"x": x.copy()})._repr_html_()).split())
