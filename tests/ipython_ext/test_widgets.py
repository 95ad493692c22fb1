import gc

import numpy as np
import pytest
from ipywidgets.widgets import widget as widget_module

import geruntime as ge
from geruntime.core.dtypes import BOOL
from geruntime.graph.ir import Origin
from geruntime.runtime.introspection import definition_of
from ipython_ext.widgets.explorer import ModelExplorer
from ipython_ext.widgets.inspector import TensorInspector
from tests.looping_graphs import choose, every_control_op, looped
from tests.view_support import HOSTILE, attention, attention_feeds, layered_onnx, parse, picks, words

# The open widgets, in ipywidgets 8 and 7.
_instances = (
    widget_module._instances if hasattr(widget_module, "_instances") else widget_module.Widget.widgets
)


@pytest.fixture(autouse=True)
def closing():
    yield
    for widget in list(_instances.values()):
        widget.close()


def click(picture, key, x=0.5, y=0.5):
    assert key in picks(picture.html)
    picture._handle_custom_msg({"pick": key, "x": x, "y": y}, [])


def at_cursor(inspector):
    return picks(inspector.values.html)[inspector.values.chosen[0]].text


def explore(model, feeds):
    return ModelExplorer(model.plan(feeds), model=model, feeds=feeds)


def test_sliders_axes_and_clicks_move_the_cursor():
    array = np.arange(4 * 50 * 60).reshape(4, 1, 50, 60)
    inspector = TensorInspector(ge.tensor(array))
    assert list(inspector.sliders) == [0, 2, 3]
    first_plane = inspector.heat_map.html
    inspector.sliders[0].value = 3
    assert at_cursor(inspector) == str(array[3, 0, 0, 0])
    assert inspector.heat_map.html != first_plane

    click(inspector.heat_map, "plane", x=1.0, y=0.2)
    assert [slider.value for slider in inspector.sliders.values()] == [3, 10, 59]
    click(inspector.values, "cell:11:58")
    assert at_cursor(inspector) == str(array[3, 0, 11, 58])

    inspector.axes["down"].value = 3
    assert inspector.axes["across"].value == 2
    assert inspector.values.chosen == ["cell:58:11"]
    assert at_cursor(inspector) == str(array[3, 0, 11, 58])


@pytest.mark.parametrize(
    ("array", "expected"),
    [(np.zeros((0, 3)), "no elements"), (np.array(1.5), "1.5"), (np.full(5, np.nan), "No value is finite")],
)
def test_odd_tensors_open(array, expected):
    before = set(_instances)
    TensorInspector(ge.tensor(array), name=HOSTILE)
    shown = " ".join(
        words(getattr(widget, "html", "")) for key, widget in _instances.items() if key not in before
    )
    assert expected in shown
    assert "<img src=x" in shown


def test_the_browser_gets_only_a_screenful_of_a_large_tensor():
    inspector = TensorInspector(ge.tensor(np.random.default_rng(0).random((2, 2048, 2048), np.float32)))
    assert len(inspector.heat_map.html) + len(inspector.values.html) < 150_000


@pytest.mark.parametrize("kind", ["inspector", "explorer"])
def test_closing_returns_the_memory_though_the_widget_is_still_held(kind):
    gc.collect()
    before, widgets = ge.memory_stats().live_bytes, len(_instances)
    tensor = ge.zeros((512, 512))
    if kind == "inspector":
        widget = TensorInspector(tensor)
    else:
        widget = explore(ge.jit(lambda x: np.tanh(x) * x.sum()), {"x": tensor})
        click(widget.graph, "node:output")
        click(widget.graph, "node:x")
        widget.tabs.selected_index = 3
    del tensor
    assert ge.memory_stats().live_bytes >= before + 2**20
    widget.close()
    assert not ge.memory_stats().cached_bytes
    assert (ge.memory_stats().live_bytes, len(_instances)) == (before, widgets)


def test_choosing_a_node_selects_its_line_kernel_buffer_task_and_value():
    feeds = attention_feeds()
    explorer = explore(ge.jit(attention, disable="match_attention"), feeds)
    click(explorer.graph, "node:e")
    assert "e = np.exp(" in "".join(picks(explorer.details.html)["line"].itertext())
    scores = np.tanh(feeds["x"] @ feeds["w"]) @ feeds["w"]
    assert float(at_cursor(explorer.value.children[0])) == pytest.approx(
        np.exp(scores[0, 0] - scores[0].max()), rel=1e-5
    )

    def highlighted(index):
        explorer.tabs.selected_index = index
        picture = explorer.tabs.children[index]
        return " ".join(
            " ".join(x.itertext()) for x in parse(picture.html).iter() if x.get("data-pick") in picture.chosen
        )

    assert "exp" in highlighted(1)
    assert highlighted(2).startswith("p\n")
    assert "max subtract exp sum" in highlighted(3)
    assert "GB/s" in words(explorer.tasks.html)
    click(explorer.memory, "buffer:h")
    assert explorer.graph.chosen[0] == "node:h"
    click(explorer.tasks, "work:1")
    assert explorer.graph.chosen[0] == "node:scores"


def test_every_node_of_every_stage_has_a_value():
    x = np.array([[1 + 2**-10, 3]], np.float32)
    explorer = explore(ge.jit(lambda x: x**3, precision="bfloat16"), {"x": x})
    seen = set()
    for _, stage in explorer.stage.options:
        explorer.stage.value = stage
        for key in picks(explorer.graph.html):
            click(explorer.graph, key)
            seen.add(float(at_cursor(explorer.value.children[0])))
    assert {x[0, 0] ** 3, 1} <= set(map(np.float32, seen))


def test_a_pass_shows_before_and_after():
    explorer = explore(ge.jit(lambda x: np.exp(x) + np.exp(x)), {"x": np.ones(3)})
    explorer.stage.value = "common_subexpressions"
    assert explorer.stage.label.endswith("4 → 3 nodes")
    assert "removed" not in words(explorer.graph.html)
    explorer.side.value = "before"
    assert "removed" in words(explorer.graph.html)


def test_search_unfolds_to_a_node_and_a_scope_folds_again():
    model = ge.compile(ge.from_onnx(layered_onnx(18)))
    explorer = ModelExplorer(definition_of(model).source)
    key = "node:/net/layer.12/result"
    assert key not in picks(explorer.graph.html)
    explorer.query.value = "LAYER.12 tanh"
    assert list(picks(explorer.matches.html)) == [key]
    click(explorer.matches, key)
    assert key in picks(explorer.graph.html)
    assert "need the model's inputs" in words(explorer.value.children[0].html)
    click(
        explorer.graph,
        next(own for own, x in picks(explorer.graph.html).items() if x.text == "▾ net.layer.12"),
    )
    assert key not in picks(explorer.graph.html)


def test_exploring_leaves_variables_alone():
    counter = ge.Session().variable(np.zeros(4, np.float32))

    @ge.jit
    def step(x):
        total = counter + x
        counter.assign(total)
        return total * 2

    explorer = explore(step, {"x": np.ones(4, np.float32)})
    click(explorer.graph, "node:total")
    explorer.tabs.selected_index = 3
    assert at_cursor(explorer.value.children[0]) == "1.0"
    assert not np.asarray(counter.value).any()


def test_a_value_that_cannot_be_computed_says_why():
    explorer = explore(ge.jit(lambda x, at: x[at]), {"x": np.ones(3), "at": np.array([7])})
    click(explorer.graph, "node:output")
    assert "out of" in words(explorer.value.children[0].html)
    explorer.tabs.selected_index = 3
    assert "KERNEL" in words(explorer.tasks.html)


@pytest.mark.parametrize("disabled", [(), "nests"])
def test_the_explorer_shows_a_loops_body_its_code_and_its_time(disabled):
    def step(b, i, x):
        b.origin = Origin("for", HOSTILE)
        (y,) = choose(b, b.cast(i, BOOL), lambda: [b.apply("tanh", b.transpose(x, (1, 0)))], lambda: [x])
        return [y]

    graph, feeds = looped(step, np.eye(9))
    explorer = explore(ge.compile(graph, disable=disabled), feeds | {"trips": 1234})
    loop, tanh = (next(x for x in graph.walk() if x.op.name == name) for name in ("loop", "tanh"))
    for node in (loop, tanh):
        explorer.tabs.selected_index = 0
        click(explorer.graph, f"node:{node.name}")
        assert "no one value" in words(explorer.value.children[0].html)
        explorer.tabs.selected_index = 1
        assert "tanh" in words(explorer.code.html)
        assert ("const ge_nest" in " ".join(words(explorer.code.html).split())) == (not disabled)
    explorer.tabs.selected_index = 3
    assert "1,234" in picks(explorer.tasks.html)[f"node:{loop.name}"].itertext()
    for _, stage in explorer.stage.options:
        explorer.stage.value = stage
        assert f"node:{tanh.name}" in picks(explorer.graph.html)


def test_every_node_of_a_loop_with_bound_sizes_can_be_chosen():
    model, feeds = ge.compile(every_control_op()), {"x": np.ones(3), "ends": np.array([1, 3])}
    explorer = explore(model, feeds)
    for node in model.plan(feeds).graph.walk():
        explorer.choose(node)
        assert node.name in words(explorer.details.html)
    assert "const ge_nest" in " ".join(words(explorer.snapshot().html).split())


def test_the_inspector_steps_to_each_special_value_and_never_mixes_two_moments():
    array = np.zeros((3, 4, 5))
    array[1, 2, 3], array[2, 0, 1], array[0, 3, 3], array[2, 3, 0] = np.nan, np.nan, -np.inf, 7
    inspector = TensorInspector(ge.tensor(array))

    def step(name):
        inspector.steps[name].click()
        return [slider.value for slider in inspector.sliders.values()]

    assert [step("NaN") for _ in range(3)] == [[1, 2, 3], [2, 0, 1], [1, 2, 3]]
    assert [step(x) for x in ("infinity", "maximum", "minimum")] == [[0, 3, 3], [2, 3, 0], [2, 3, 1]]
    click(inspector.figures, "at:2:0:1")
    assert at_cursor(inspector) == "nan"
    array[...] = 4321
    inspector.sliders[0].value = 0
    assert at_cursor(inspector) == "4321.0"
    assert "4321" in words(inspector.figures.html)
    assert inspector.steps["NaN"].disabled


def test_the_explorer_keeps_the_inputs_it_was_opened_on_and_finds_their_nan():
    feeds = {"x": np.array([4.0, 0, -1, 0])[::2]}
    explorer = explore(ge.jit(lambda x: np.sqrt(x) + 1), feeds)
    feeds["x"][:] = 9
    feeds["x"] = np.ones(2)
    explorer.find_nan.click()
    assert "1 NaN at [1]" in words(explorer.finding.html)
    assert "np.sqrt(x)" in "".join(picks(explorer.details.html)["line"].itertext())
    assert at_cursor(explorer.value.children[0]) == "nan"


def test_search_hides_no_result():
    explorer = ModelExplorer(ge.from_onnx(layered_onnx(18)))
    explorer.query.value = "tanh"
    assert len(picks(explorer.matches.html)) == 18
