"""Reads and writes at a position that only a run knows are views and slice updates, as in NumPy."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph import table
from geruntime.graph.reference import run_reference
from tests.tracing.numpy_oracle import assert_same, function_of, in_numpy, sample

X = sample((10, 4), "float64")

BODIES = [
    "row = y[i]; y += 100; return row",
    "row = y[i]; row -= 1; return y",
    "column = y[:, i]; y[i] = 7; return column",
    "y[i, i] = y[i - 1, 0]; return y",
    "y[i] += y[i - 1]; return y",
    "y.T[i, ::-2] *= 2; return y",
    "y[i][i] = 5; return y",
    "y[i].reshape(2, 2)[0] = 5; return y",
    "y[y[:, 0].argmax()] = 0; return y",
    "part = y[i + 3 : i + 6]; y *= 2; return part",
    "y[i - 6 : i - 4, i] = 1; return y",
    "y[k[0] * 2 + 4 : (k[0] + 3) * 2] -= 1; return y",
    "y[i + 2 : i + 7 : 2] = 0; return y",
    "y.ravel()[i + 2 : i + 2 + y.shape[0]] = y[:, 0].copy(); return y",
    "row = y[k[0, ...]]; row += 1; return y + row",
    "y[k[0, ...]] = 3; return y",
    "number = y[i, 0]; y += 1; return number",
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("dynamic", [None, {"x": {0: "n"}}])
def test_one_graph_serves_every_position(body, dynamic):
    function = function_of("x, k", f"y = x * 2; i = k[0]; {body}")
    graph = ge.trace(function, X, np.array([0], np.int32), dynamic=dynamic)
    assert any(isinstance(node.op, table.DynamicSlice) for node in graph.nodes)
    model = ge.compile(graph)
    for position in (-2, 0, 2):
        k = np.array([position], np.int32)
        assert_same([model(X, k)], in_numpy(function, X, k))


@pytest.mark.parametrize("start", [8, -2, -12, 10])
def test_a_slice_that_an_end_cuts_short_is_refused_and_never_moved(start):
    model = ge.compile(ge.trace(lambda x, i: x[i : i + 3].sum(), X, np.int64(0)))
    with pytest.raises(ge.GeError, match="cuts the slice short"):
        model(X, np.int64(start))


@pytest.mark.parametrize("part", ["i:", ":i", "i : i * 2", "i + 3 : i : -1", "i : i + x.argmax()"])
def test_a_slice_of_unknown_length_binds_a_size(part):
    function = function_of("x, i", f"return x[{part}] * 2")
    graph = ge.trace(function, X, np.int64(0))
    for start in map(np.int64, (0, 2, -3, 99)):
        (found,) = run_reference(graph, {"x": X, "i": start}).values()
        np.testing.assert_array_equal(found, function(X, start), strict=True)
