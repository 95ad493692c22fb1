from dataclasses import replace

import numpy as np
import pytest

import geruntime as ge
from geruntime.compiler import passes
from geruntime.core.dtypes import FLOAT32, FLOAT64, INT64
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.verifier import UnsoundGraphError, verify


def sound_graph():
    b = Builder()
    x, y = b.input("x", FLOAT32, (dims.symbol("n"), 6)), b.input("y", FLOAT32, (6, 4))
    at = b.input("at", INT64, ())
    names = {"product": b.matmul(x, y)}
    names["total"] = b.reduce(table.Sum, names["product"], [1])
    names["shares"] = b.apply("divide", names["product"], names["total"])
    names["corner"] = b.slice(y, (1, 1), (2, 1), (3, 3))
    names["flat"] = b.reshape(names["corner"], [9])
    names["row"] = b.dynamic_slice(y, (at, 0), (1, 1), (1, 4))
    names["count"] = b.scalar(x.shape[0], INT64)
    b.updates[y] = b.update_slice(y, names["row"], (5, 0), (1, 1))
    return b.finish({"shares": names["shares"], "flat": names["flat"]}, names)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("product", {"dtype": FLOAT64}, r"its op gives float32\(n, 4\)"),
        ("total", {"shape": (1, 4)}, r"its op gives float32\(n, 1\)"),
        ("total", {"op": table.Sum((2,))}, "axis 2 is out of bounds"),
        ("product", {"inputs": ("y", "x")}, "inner dimensions"),
        ("product", {"inputs": ("x",)}, "missing 1 required"),
        ("shares", {"inputs": ("product", "y")}, "do not broadcast"),
        ("shares", {"inputs": ("product", "at")}, "not defined for float32 and int64"),
        ("total", {"inputs": ("shares",)}, "before one of its inputs"),
        ("corner", {"op": table.Slice((3, 3), (2, 1), (2, 1))}, "does not lie within"),
        ("flat", {"op": table.Reshape((8,)), "shape": (8,)}, "cannot reshape"),
        ("row", {"inputs": ("y", "x")}, "needs a position"),
        ("count", {"op": table.Size(dims.symbol("m"))}, "does not follow from the inputs"),
    ],
)
def test_a_planted_fault_in_a_node_is_found(name, changes, message):
    graph = sound_graph()
    verify(graph)
    for key, value in changes.items():
        setattr(graph.find(name), key, tuple(map(graph.find, value)) if key == "inputs" else value)
    with pytest.raises(UnsoundGraphError, match=message):
        verify(graph)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: {"nodes": (*g.nodes, g.nodes[-1])}, "comes twice"),
        (lambda g: {"nodes": g.nodes[:-1]}, "not among the graph's nodes"),
        (lambda g: {"inputs": {"x": g.find("x")}}, "list of inputs"),
        (lambda g: {"updates": {g.find("y"): g.find("row")}}, "cannot be assigned"),
        (lambda g: {"updates": {g.find("product"): g.find("shares")}}, "cannot be assigned"),
    ],
)
def test_a_planted_fault_in_the_interface_is_found(damage, message):
    graph = sound_graph()
    with pytest.raises(UnsoundGraphError, match=message):
        verify(replace(graph, **damage(graph)))


def test_every_compile_in_the_tests_is_verified(monkeypatch):
    def careless(b, node):
        if isinstance(node.op, table.Slice):
            return b.add(replace(node.op, starts=(2,)), *node.inputs)
        return None

    monkeypatch.setattr(passes, "small_powers", careless)
    with pytest.raises(pytest.fail.Exception, match="unsound after small_powers"):
        ge.compile(ge.trace(lambda x: x[1:], np.ones(4)))
