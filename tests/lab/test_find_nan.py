import pickle

import numpy as np
import pytest

import geruntime as ge
from geruntime.views import render
from tests.looping_graphs import looped
from tests.view_support import HOSTILE, layered_onnx, parse, words


def found(function, **feeds):
    return ge.find_nan(ge.jit(function), feeds)


def test_it_names_the_first_node_with_its_line_and_its_operands_there():
    def loss(x, y):
        shifted = x - 1
        ratio = shifted / y
        return np.sqrt(ratio - 9).sum()

    x, y = np.full((3, 4), 20.0), np.ones(4)
    assert found(loss, x=x, y=y) is None
    x[:, 2], y[2] = 1, 0
    source = found(loss, x=x, y=y)
    assert (source, source.kind, source.number, source.place) == ("ratio", "NaN", 3, (0, 2))
    assert [(x.name, x.low) for x in source.operands] == [("shifted", 0), ("y", 0)]
    assert "ratio = shifted / y" in "".join(parse(render.html(source)).itertext())
    assert f"line {loss.__code__.co_firstlineno + 2} of loss" in render.text(source)
    assert type(pickle.loads(pickle.dumps(source))) is str


def test_a_masks_infinities_count_only_if_they_reach_an_output():
    def softmax(x, mask):
        masked = x + mask
        e = np.exp(masked - masked.max())
        return e / e.sum()

    mask = np.array([0, -np.inf])
    assert found(softmax, x=np.ones(2), mask=mask) is None
    assert found(lambda x, mask: x + mask, x=np.ones(2), mask=mask) == "mask"
    assert found(softmax, x=np.array([1, np.nan]), mask=mask) == "x"


def test_it_sees_an_overflow_of_the_models_precision_and_changes_no_variable():
    total = ge.Session().variable(np.zeros(2, np.float32))

    def step(x):
        squares = x * x
        total.assign(total + squares)
        return squares

    feeds = {"x": np.array([2, 300], np.float32)}
    assert ge.find_nan(ge.jit(step), feeds) is None
    source = ge.find_nan(ge.jit(step, precision="float16"), feeds)
    assert (source, source.kind, source.place) == ("squares", "infinity", (1,))
    assert not np.asarray(total.value).any()


def test_it_looks_inside_a_loop():
    graph, feeds = looped(lambda b, i, x: [b.apply("log", x)], np.array([50.0, 2.0]))
    source = ge.find_nan(graph, feeds | {"trips": 9})
    assert (source.node.op.name, source.trips, source.place) == ("log", (2,), (1,))


def test_an_onnx_node_is_named_as_in_its_file_and_the_name_stays_text():
    graph = ge.from_onnx(layered_onnx(2, HOSTILE))
    source = ge.find_nan(graph, {f"{HOSTILE}_x": np.full((1, 8), 3e38, np.float32)})
    assert source == f"/{HOSTILE}/layer.0/dense/MatMul"
    assert "<img src=x" in words(source._repr_html_())
    assert "\x1b" not in render.text(source)


def test_it_takes_no_function():
    with pytest.raises(ge.GeError, match="a Model or a graph"):
        ge.find_nan(np.sqrt, {})
