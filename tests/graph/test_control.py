"""Loops and branches in the graph: building, verifying, printing and the reference engine."""

from dataclasses import replace

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import BOOL, FLOAT64, INT64
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.control import BindSize
from geruntime.graph.faults import Fault
from geruntime.graph.limits import MAX_NESTING, LimitError
from geruntime.graph.reference import run_reference
from geruntime.graph.verifier import UnsoundGraphError, verify
from tests.looping_graphs import N, choose, element, ragged_sums, repeat


def referred(graph, feeds):
    verify(graph)
    return run_reference(graph, feeds)


def compiled(graph, feeds):
    return ge.compile(graph).run(feeds)


either_way = pytest.mark.parametrize("run", [referred, compiled])


@either_way
def test_a_slice_has_a_length_that_values_decide(run):
    assert run(ragged_sums(), {"x": np.arange(6.0), "ends": [0, 2, 2, 6]})["sums"].tolist() == [1, 0, 14]


@either_way
@pytest.mark.parametrize(("ends", "fault"), [([0, 2, 1, 6], Fault.SIZE), ([0, 2, 4, 7], Fault.INDEX)])
def test_a_slice_that_does_not_fit_is_a_fault(run, ends, fault):
    with pytest.raises(ge.GeError) as caught:
        run(ragged_sums(), {"x": np.arange(6.0), "ends": ends})
    assert caught.value.fault is fault


@either_way
def test_a_demand_on_a_bound_size_is_checked_as_it_runs(run):
    b = Builder()
    x, length = b.input("x", FLOAT64, (5,)), b.input("length", INT64, ())

    def step(i, total):
        part = b.slice(x, (0,), (1,), (b.bind_size(length, 5),))
        return [b.reduce(table.Sum, b.apply("add", part, b.constant(np.ones(3))), [0])]

    graph = b.finish({"y": repeat(b, 1, [b.constant(np.zeros(1))], step)[0]})
    assert run(graph, {"x": np.arange(5.0), "length": 3})["y"] == 6
    with pytest.raises(ValueError, match="does not fit another"):
        run(graph, {"x": np.arange(5.0), "length": 2})


@either_way
def test_a_branch_in_a_loop_stacks_results(run):
    b = Builder()
    x = b.input("x", FLOAT64, (N,))

    def step(i, *stack):
        value = element(b, x, i)
        is_positive = b.apply("less", b.scalar(0, FLOAT64), value)
        return choose(b, is_positive, lambda: b.push(*stack, value), lambda: stack)

    items, count = repeat(b, b.scalar(N, INT64), b.stack(FLOAT64, (), 2), step)
    graph = b.finish({"items": items, "count": count})
    found = run(graph, {"x": [-1.0, 5.0, 0.0, 7.0]})
    assert (found["items"].tolist(), found["count"]) == ([5, 7], 2)
    assert run(graph, {"x": np.zeros(1)})["count"] == 0
    with pytest.raises(IndexError, match="room for only 2") as caught:
        run(graph, {"x": np.ones(3)})
    assert caught.value.fault is Fault.STACK_FULL


@either_way
def test_a_branch_that_is_not_taken_raises_nothing(run):
    b = Builder()
    go, x = b.input("go", BOOL, ()), b.constant(np.arange(3.0))
    (y,) = choose(b, go, lambda: [element(b, x, b.scalar(7, INT64))], lambda: [b.scalar(1, FLOAT64)])
    graph = b.finish({"y": y})
    assert run(graph, {"go": False})["y"] == 1
    with pytest.raises(IndexError, match="index 7"):
        run(graph, {"go": True})


def test_a_body_prints_under_its_holder():
    lines = repr(ragged_sums()).splitlines()
    at = next(number for number, line in enumerate(lines) if " = loop(" in line)
    assert lines[at + 1] == "  body:"
    assert any(line.startswith("    ") and " = bind_size(" in line for line in lines[at:])


def test_a_successor_has_the_type_of_its_parameter():
    b = Builder()
    with pytest.raises(TypeError, match="outputs must be"):
        repeat(b, 2, [b.scalar(0, INT64)], lambda i, total: [b.cast(total, FLOAT64)])


def test_a_bound_size_stays_in_its_body():
    b = Builder()
    go, length, sizes = b.input("go", BOOL, ()), b.input("length", INT64, ()), []

    def arm():
        sizes.append(b.bind_size(length, 9))
        return [b.iota(sizes[0])]

    with pytest.raises(ValueError, match="cannot leave"):
        choose(b, go, arm, arm)


def test_the_verifier_wants_a_size_bound_before_its_use():
    graph = ragged_sums()
    loop = next(node for node in graph.nodes if node.bodies)
    nodes = sorted(loop.op.body.nodes, key=lambda node: isinstance(node.op, BindSize))
    loop.op = loop.op.with_bodies([replace(loop.op.body, nodes=tuple(nodes))])
    with pytest.raises(UnsoundGraphError, match="nothing binds"):
        verify(graph)


def test_nesting_has_a_limit():
    def nested(b, depth):
        return repeat(b, 1, [b.scalar(0, INT64)], lambda i, x: nested(b, depth - 1) if depth > 1 else [x])

    nested(Builder(), MAX_NESTING)
    with pytest.raises(LimitError, match="nest at most"):
        nested(Builder(), MAX_NESTING + 1)
