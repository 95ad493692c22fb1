"""Model files of version 2 keep opening. No sample is ever written again."""

from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph.op import OPS
from geruntime.graph.table import Function
from tests.looping_graphs import positive_sums
from tests.plans import normal

DATA = Path(__file__).parent / "data"
CONTROL_OPS = {"loop", "if", "result", "bind_size"}


def positioned(x, at, picks):
    """What version_2.ge computes, with a user's op for the doubling."""
    y = x * 2
    y[at] = x[at] + 1
    return y, x[picks][:1]


def test_a_users_op_run_time_positions_and_checks(monkeypatch):
    monkeypatch.setitem(OPS, "scaled", Function("scaled", abs, expression=""))
    ge.register_op("scaled", c="x * 2", numpy=lambda x: x * 2)
    model = ge.load_model(DATA / "version_2.ge")
    feeds = {"x": normal(4, 3), "at": np.int64(-2), "picks": np.array([3, 0])}
    np.testing.assert_equal(model(**feeds), positioned(**feeds))
    ops = {node.op.name for node in model.plan(feeds).source.nodes}
    assert ops >= {"scaled", "check", "dynamic_slice", "dynamic_update_slice"}
    with pytest.raises(IndexError, match="index 9"):
        model.run(feeds | {"picks": np.array([0, 9])})


def test_onnx_models_with_their_weights_apart():
    """Both compute Reshape(x * w, t), with w = 0, 1, ..., 71. In the graph, t is optional."""
    graph, family = (ge.load_model(DATA / f"version_2_onnx_{kind}.ge") for kind in ("graph", "family"))
    x = normal(72)
    expected = x * np.arange(72, dtype=np.float32)
    np.testing.assert_array_equal(graph(x), expected.reshape(2, 36))
    for model in (graph, family):
        np.testing.assert_array_equal(model(x, t=[8, -1]), expected.reshape(8, 9))


def test_loops_branches_and_bound_sizes():
    model = ge.load_model(DATA / "version_2_loops.ge")
    x, ends = np.array([1.0, 2, -7, 4, 5, 0]), np.array([2, 3, 3, 5])
    items, count = model(x, ends)
    assert items[:count].tolist() == positive_sums(x, ends) == [[3, 6], [9, 18]]
    assert {node.op.name for node in model.plan({"x": x, "ends": ends}).source.walk()} >= CONTROL_OPS


def test_host_tasks_attention_and_quantised_products():
    x, n = normal(4, 4), np.arange(16, dtype=np.int8).reshape(4, 4)
    weights = np.tril(np.exp(x @ x.T / 4))
    expected = {
        "roll": np.roll(x, 1, 1),
        "solve": x / 2,
        "scatter": x + np.array([x[0] + x[1], x[3], 0 * x[0], x[2]]),
        "host": np.sort(x, 0),
        "attention": weights / weights.sum(1, keepdims=True) @ x,
        "append_tokens": np.vstack([x, x]),
        "integer_matmul": (n.astype(int) - 1) @ (n - 2),
        "integer_conv": np.vdot(n.astype(int) - 1, n - 2),
        "block_matmul": x @ [-0.5, 0, 0.5, 1],
    }
    found = ge.load_model(DATA / "version_2_ops.ge").run({"x": x, "n": n})
    assert list(found) == list(expected)
    for name, value in found.items():
        np.testing.assert_allclose(value.squeeze(), expected[name], atol=1e-5, err_msg=name)
