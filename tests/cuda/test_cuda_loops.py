"""Loops and branches on a GPU, where the host takes the jumps."""

import numpy as np
import pytest

import geruntime as ge
from tests.looping_graphs import check_random_graph, looped, ragged_sums

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("seed", [1, 2])
def test_a_random_graph(seed):
    assert (
        "the host reads the condition" in check_random_graph(seed, 5, device="cuda", disable="nests").notes[0]
    )


def test_nests_beside_kernels():
    assert check_random_graph(1, 5, device="cuda").nests


def test_a_profile_counts_trips():
    graph, feeds = looped(lambda b, i, x: [b.apply("add", x, b.transpose(x, (1, 0)))], np.eye(3, k=1))
    model = ge.compile(graph, device="cuda", disable="nests")
    np.testing.assert_array_equal(model(**feeds, trips=3), 4 * (np.eye(3, k=1) + np.eye(3, k=-1)))
    assert [model.profile(feeds | {"trips": trips}).loops[0].trips for trips in (0, 3)] == [0, 3]


def test_a_loop_that_binds_a_size_runs_on_the_host():
    model, feeds = ge.compile(ragged_sums(), device="cuda"), {"x": np.arange(6.0), "ends": [0, 2, 2, 6]}
    assert model.run(feeds)["sums"].tolist() == [1, 0, 14]
    assert "loop runs on the host, as one function" in model.plan(feeds).notes[0]
    assert model.profile(feeds).loops[0].trips == 3
    with pytest.raises(IndexError, match="out of bounds"):
        model.run(feeds | {"ends": [0, 2, 2, 7]})


def test_host_tasks_and_stages():
    def function(x):
        kept = np.exp(x)[x > 0]
        return np.sort(kept * 2), np.linalg.inv(x + 4 * np.eye(4)) + 1, x * kept.size

    x = np.random.default_rng(0).normal(size=(4, 4))
    model = ge.compile(ge.trace(function, x), device="cuda")
    for given in (x, ge.tensor(x), ge.tensor(x).to("cuda")):
        for found, wanted in zip(model(given), function(x), strict=True):
            assert type(found) is type(given)
            np.testing.assert_allclose(found if given is x else found.to("cpu").numpy(), wanted, rtol=1e-12)
    assert any("numpy.sort runs on the host" in note for note in model.plan({"x": x}).notes)
