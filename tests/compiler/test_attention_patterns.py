"""Attention as people write it out becomes the kernel, and gives what NumPy gives."""

import math

import numpy as np
import pytest

import geruntime as ge
from geruntime.compiler.attention_forms import TiledAttention
from geruntime.views.plan import plan_text
from geruntime.views.selection import Selection
from tests.plans import normal, softmax
from tests.view_support import words

Q, K, V, BIAS = normal(2, 4, 19, 16), normal(2, 4, 23, 16), normal(2, 4, 23, 32), normal(2, 1, 19, 23)
SEEN = np.tri(19, 23, 4, bool)


def t(x):
    return np.swapaxes(x, -1, -2)


def dropping_axes(x):
    powers = np.exp(x - x.max(-1)[..., None])
    return powers / powers.sum(-1)[..., None]


def repeated(x):
    return np.repeat(x[:, :2], 2, axis=1)


def stacked(k):
    return t(k.reshape(8, 23, 16)).reshape(2, 4, 16, 23) * 0.5


def cleared(weights):
    return np.where(np.isnan(weights), 0, weights)


MATCHED = {
    "plain": lambda q, k, v, bias: softmax(q @ t(k)) @ v,
    "one head": lambda q, k, v, bias: dropping_axes(q[0, 0] @ k[0, 0].T / math.sqrt(16)) @ v[0, 0],
    "widened": lambda q, k, v, bias: softmax(q @ t(k) / np.sqrt(16) + bias) @ v,
    "mask first": lambda q, k, v, bias: ge.ops.softmax(bias + 0.25 * (q @ t(k))) @ v,
    "seen": lambda q, k, v, bias: softmax(np.where(SEEN, q @ t(k) * 0.25, -np.inf)) @ v,
    "hidden": lambda q, k, v, bias: softmax(np.where(bias > 0, -3.0, q @ t(k))) @ v,
    "repeated heads": lambda q, k, v, bias: softmax(q @ t(repeated(k))) @ repeated(v),
    "repeated keys": lambda q, k, v, bias: softmax(q @ t(repeated(k))) @ v,
    "tiled heads": lambda q, k, v, bias: (
        softmax(q @ t(np.tile(k[:, :2], (2, 1, 1)))) @ np.tile(v[:, :2], (2, 1, 1))
    ),
    "broadcast": lambda q, k, v, bias: softmax(q[0, 0] @ t(k[:, :1]) + bias) @ v[0],
    "five axes": lambda q, k, v, bias: (
        softmax(q.reshape(2, 2, 2, 19, 16) @ t(k[:, :2, None]) + bias[:, None]) @ v[:, :2, None]
    ),
    "scaled operands": lambda q, k, v, bias: softmax((q * 0.5) @ (t(k) * 0.5)) @ v,
    "guarded": lambda q, k, v, bias: (
        cleared(softmax(q @ stacked(k) + np.where(SEEN[:, ::-1] & SEEN, bias, -np.inf))) @ v
    ),
}
LEFT = {
    "other axis": lambda q, k, v, bias: softmax(q @ t(k), axis=-2) @ v,
    "weights needed": lambda q, k, v, bias: (weights := softmax(q @ t(k))) @ v + weights[..., :1],
    "scores needed": lambda q, k, v, bias: softmax(np.where((scores := q @ t(k)) > 0, scores, -9)) @ v,
    "array of scales": lambda q, k, v, bias: softmax(q @ t(k) * bias) @ v,
    "constant keys": lambda q, k, v, bias: softmax(q @ K[0, 0].T) @ v,
    "tiny heads": lambda q, k, v, bias: softmax(q[:, :, :3] @ t(k[:, :, :4])) @ v[:, :, :4],
    "mask adds rows": lambda q, k, v, bias: softmax(q[:, :, :1] @ t(k) + bias) @ v,
}


def compiled(function, *arrays):
    graph = ge.trace(function, *arrays)
    model = ge.compile(graph)
    nodes = model.plan(dict(zip(graph.inputs, arrays, strict=True))).graph.nodes
    return model, {node.origin.line: node for node in nodes if isinstance(node.op, TiledAttention)}


@np.errstate(invalid="ignore")
def test_each_way_to_write_it_is_matched_and_no_other():
    functions = MATCHED | LEFT
    model, found = compiled(
        lambda q, k, v, bias: [f(q, k, v, bias) for f in functions.values()], Q, K, V, BIAS
    )
    for (name, function), got in zip(functions.items(), model(Q, K, V, BIAS), strict=True):
        np.testing.assert_allclose(got, function(Q, K, V, BIAS), atol=2e-5, strict=True, err_msg=name)
    names = {function.__code__.co_firstlineno: name for name, function in functions.items()}
    nodes = {names[max(first for first in names if first <= line)]: node for line, node in found.items()}
    assert list(nodes) == list(MATCHED)
    assert nodes["repeated heads"].inputs[1].shape[1] == 2


@pytest.mark.parametrize("queries", [1, 19])
def test_nan_spreads_as_it_does_in_numpy(queries):
    def attend(q, k, v, seen):
        return softmax(np.where(seen, q @ t(k), -np.inf)) @ v

    q, k, v = Q[:, :, :queries], normal(2, 4, 200, 16), normal(2, 4, 200, 16)
    seen = np.broadcast_to(np.arange(200) < 5, (2, 4, queries, 200)).copy()
    seen[0, 0, 0], v[0, 1, 150, 3], v[0, 2, 2, 4], k[1, 0, 150], k[1, 1, 1, 1] = (
        False,
        np.nan,
        np.inf,
        np.nan,
        np.nan,
    )
    model, found = compiled(attend, q, k, v, seen)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(model(q, k, v, seen), attend(q, k, v, seen), atol=1e-5)
    assert found


def test_what_the_kernel_absorbs_can_be_seen_and_fetched():
    def attend(q, k, v):
        weights = softmax(np.tanh(q) @ t(k))
        return weights @ v

    graph, feeds = ge.trace(attend, Q, K, V), {"q": Q, "k": K, "v": V}
    model = ge.compile(graph)
    plan = model.plan(feeds)
    assert "the attention kernel" in plan.why("weights")[0]
    picked = Selection.of(graph.find("weights"), graph, plan)
    assert "never stored" in words(picked.html())
    assert "ge_attend_f32" in words(picked.code_html())
    assert "prebuilt" in plan_text(plan)
    (timed,) = (task for task in model.profile(feeds).tasks if task.flops == 2 * 8 * 19 * 23 * (16 + 32))
    assert timed.task.origin.line == attend.__code__.co_firstlineno + 2
    np.testing.assert_allclose(
        model.run(feeds, fetch="weights")["weights"], softmax(np.tanh(Q) @ t(K)), atol=1e-5
    )


def test_the_keys_may_be_chosen_by_their_values():
    def attend(q, k, v):
        chosen = k[0, 0, :, 0] > 0
        keys, values = (np.concatenate([x[:, :, chosen], x[:, :, :1]], 2) for x in (k, v))
        y = softmax(q @ t(keys)) @ values
        return y[y > 0], keys

    model, found = compiled(attend, Q, K, V)
    assert found
    for k in (K, -K, np.abs(K), K + 0.5):
        for got, wanted in zip(model(Q, k, V), attend(Q, k, V), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)
