"""Loops and branches in files, in pickles and in low precision."""

import pickle

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import FLOAT32
from geruntime.graph.ir import Origin
from geruntime.graph.limits import MAX_NESTING
from geruntime.runtime.introspection import definition_of
from tests.edited_files import edit_model
from tests.looping_graphs import every_control_op, looped, positive_sums, random_feeds, random_graph


def saved(model, tmp_path):
    model.save(tmp_path / "model.ge")
    return ge.load_model(tmp_path / "model.ge")


def pickled(model, tmp_path):
    return ge.compile(pickle.loads(pickle.dumps(definition_of(model).source)))


@pytest.mark.parametrize("again", [saved, pickled])
def test_a_model_comes_back(again, tmp_path):
    for seed in (1, 2):
        model = ge.compile(random_graph(seed))
        np.testing.assert_equal(again(model, tmp_path).run(random_feeds(0)), model.run(random_feeds(0)))
    x, ends = np.array([1.0, -2, 3]), np.array([1, 2, 3])
    items, count = again(ge.compile(every_control_op()), tmp_path)(x, ends)
    assert items[:count].tolist() == positive_sums(x, ends)


def loop_of(document):
    return next(node for node in document["graph"]["nodes"] if node["op"] == "loop")


def test_a_file_without_its_checks_gets_them_again(tmp_path):
    def lengthen(document):
        (part, *_) = (
            node
            for node in loop_of(document)["body"]["nodes"]
            if node["op"] == "dynamic_slice" and node["shape"] != [1]
        )
        part |= {"op": "slice", "starts": [2], "inputs": part["inputs"][:1]}

    ge.compile(every_control_op()).save(path := tmp_path / "model.ge")
    model = ge.load_model(edit_model(path, path, lengthen))
    assert model(np.arange(4.0), [2])[0].tolist() == [[5, 10]]
    with pytest.raises(ValueError, match="out of range"):
        model(np.arange(4.0), [3])


def test_a_file_that_nests_too_deep_is_refused(tmp_path):
    def nest(document):
        go = {"op": "input", "name": "go", "origin": 0, "inputs": [], "dtype": "bool", "shape": []}
        body = {"nodes": [go], "inputs": [0], "outputs": [0]}
        for _ in range(MAX_NESTING + 2):
            loop = {"op": "loop", "name": "loop", "origin": 0, "inputs": [0, 0], "carried": 0, "body": body}
            body = body | {"nodes": [go, loop]}
        document["graph"]["nodes"] = body["nodes"]

    ge.compile(every_control_op()).save(path := tmp_path / "model.ge")
    with pytest.raises(ValueError, match="nest at most"):
        ge.load_model(edit_model(path, path, nest))


def counting():
    """Return a graph that adds 1 on each trip, which float16 cannot do to 2048."""

    def step(b, i, x):
        b.origin = Origin("add", "step")
        y = b.apply("add", x, b.scalar(1, FLOAT32))
        b.origin = Origin("for")
        return [y]

    graph, feeds = looped(step, np.full(3, 2040, np.float32))
    return graph, feeds | {"trips": 100}


@pytest.mark.parametrize(("keep", "wanted"), [((), 2048), ("step", 2140), ("add", 2140), ("for", 2140)])
def test_the_layers_of_a_body_round_unless_they_are_kept(keep, wanted):
    graph, feeds = counting()
    assert ge.compile(graph, precision="float16", keep=keep).run(feeds)["y0"].tolist() == [wanted] * 3


def test_compare_takes_a_loop_as_one_node():
    graph, feeds = counting()
    report = ge.compare(graph, feeds)
    assert report.error == pytest.approx(92 / 2140) == report.nodes[report.first_bad].own_error
    assert report.nodes[report.first_bad].nodes[0].op.name == "loop"
    assert (report.keep, report.kept_error) == ([report.first_bad], 0)
