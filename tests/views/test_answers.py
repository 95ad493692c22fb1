"""Where the NaNs are, where the time goes, and what is left of a view once it is sanitised."""

import numpy as np
import pytest
from bs4 import BeautifulSoup
from nbconvert.filters.strings import clean_html

import geruntime as ge
from geruntime.analysis.profile import median_run
from geruntime.analysis.statistics import next_place, statistics
from geruntime.views import render
from geruntime.views.code import source_html
from geruntime.views.plan import figures
from geruntime.views.plane import Plane, heat_map
from geruntime.views.selection import search
from tests.view_support import HOSTILE, attention, attention_feeds, images, layered_onnx, words


@pytest.fixture(scope="module")
def profile():
    model = ge.compile(ge.from_onnx(layered_onnx(3, HOSTILE)), disable="subgraphs")
    return model.profile({f"{HOSTILE}_x": np.ones((2, 8), np.float32)})


@pytest.mark.parametrize("shape", [(700, 900), (3, 300_001), (2, 500, 450)])
@pytest.mark.parametrize("number", [3, 9000])
def test_no_nan_is_lost_from_the_places_the_steps_or_the_heat_map(shape, number, monkeypatch):
    monkeypatch.setattr("geruntime.analysis.statistics.MAX_PLACES", 4096)
    array = np.zeros(shape[::-1], np.float32).T
    # Crowded into a few columns, so that most pixels have none.
    array[..., 1::97].flat[np.random.default_rng(0).integers(array[..., 1::97].size, size=number)] = np.nan
    places, tensor = np.argwhere(np.isnan(array)), ge.tensor(array)
    stats = statistics(tensor)
    assert np.isnan(array[*stats.nan_places.T]).all()
    assert len(stats.nan_places) == min(len(places), 4096)
    for at, following in ((0, 1), (-1, 0)):
        assert next_place(tensor, np.isnan, tuple(places[at])) == tuple(places[following])
    pixels = images(heat_map(Plane.first(tensor), stats))[0]
    steps = -(-np.array(shape[-2:]) // (200, 400))
    expected = np.argwhere(np.isnan(array.reshape(-1, *shape[-2:])[0])) // steps
    assert {*map(tuple, np.argwhere((pixels == (255, 47, 179, 255)).all(axis=-1)))} == {*map(tuple, expected)}


def test_an_integer_shows_its_bits():
    assert "11111110" in words(render.html(ge.tensor(np.int16(-258))))


def test_a_profile_sums_by_op_and_by_layer_and_names_a_product(profile):
    total = sum(row.seconds for row in profile.tasks)
    assert profile.by("op") == {"MatMul": pytest.approx(total)}
    layers = profile.by("scope")
    assert sorted(name.rpartition(".layer")[2] for name in layers) == [".0", ".1", ".2"]
    assert list(layers.values()) == sorted(layers.values(), reverse=True)
    assert all(name.endswith(".dense") for name in profile.by("scope", depth=2))
    assert [row.name for row in profile.tasks] == [f"/{HOSTILE}/layer.{n}/dense/MatMul" for n in range(3)]
    shown = words(render.html(profile))
    assert shown.index("share") < shown.index("stream 0") < shown.rindex("<img src=x onerror=alert(1)>")
    for key, depth in (("kind", 1), ("scope", 0)):
        with pytest.raises(ge.GeError):
            profile.by(key, depth=depth)


def test_a_stall_in_every_run_skews_no_task(profile):
    count = len(profile.plan.tasks)
    lengths = np.full((count, count), 10) + 1000 * np.eye(count, dtype=int)
    ends = lengths.cumsum(axis=1)
    times = median_run(profile.plan, np.stack([ends - lengths, ends, np.ones_like(ends)], axis=-1))
    assert times[:, 1].tolist() == list(range(10, 10 * count + 1, 10))
    assert profile.runs >= 5


def test_a_number_finds_a_layer_and_not_a_nodes_count():
    graph = ge.from_onnx(layered_onnx(13))
    assert {node.origin.scope.split(".")[2] for node in search(graph, "1")} == {"1"}
    assert len(search(graph, "layer.1 tanh")) == 1
    traced = ge.trace(lambda x: np.sin(np.cos(np.exp(x))), np.ones(2))
    assert not search(traced, traced.nodes[1].name.rpartition("_")[2])
    assert search(traced, traced.nodes[1].name) == [traced.nodes[1]]


def test_a_row_with_a_constant_is_an_expression():
    shown = words(render.html(ge.trace(lambda x: np.maximum(1 - x, 0) > 1.7, np.ones(2))))
    assert all(row in shown for row in ("1 - ·", "maximum(·, 0)", "· > 1.7"))


def test_roundings_are_no_temporaries():
    x = np.ones(1024, np.float32)
    plan = ge.jit(lambda x: np.exp(x) + 1, precision="float16").plan({"x": x})
    assert figures([plan]) == {"fusion": "2 ops → 1 kernel", "temporaries": "4 KiB → 0 B"}


def test_every_view_is_its_text_once_sanitised(profile):
    tensor, plan = ge.tensor(np.eye(3)), profile.plan
    for subject in (tensor, plan, plan.source, profile, ge.plan_copy(tensor.copy(), tensor.T)):
        page = BeautifulSoup(clean_html(subject._repr_html_()), "html.parser")
        for hidden in page.select(".lm-Widget.lm-mod-hidden"):
            hidden.extract()
        assert page.get_text() == page.pre.get_text() != ""
        assert "<svg" not in page.get_text().replace("</svg>", "")


def test_exported_code_keeps_its_indentation():
    kernel = ge.jit(attention).plan(attention_feeds()).kernels[0]
    lines = BeautifulSoup(source_html(kernel), "html.parser").select("pre > div > div")
    for label in (label for line in lines for label in line.select("i, em")):
        label.extract()
    assert [line.get_text() for line in lines] == kernel.source.splitlines()
