"""Loops, branches, writes in place and checks in nests."""

import signal
from dataclasses import replace

import numpy as np
import pytest
from looping_graphs import choose, element, random_feeds, random_graph, repeat
from nesting import compare, run_nest

import geruntime as ge
from geruntime.core.dtypes import BOOL, FLOAT64, INT64
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.reference import run_reference

N = dims.symbol("n")


def number(b, value):
    return b.scalar(value, INT64)


def linear(b, i, slope, offset):
    return b.apply("add", b.apply("multiply", i, slope), offset)


def put(b, x, value, *index):
    return b.dynamic_update_slice(x, b.reshape(value, (1,) * x.rank), index, (1,) * x.rank)


def cell(b, x, *index):
    return b.reshape(b.dynamic_slice(x, index, (1,) * x.rank, (1,) * x.rank), ())


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    side = (3, 5, 11)[seed % 3]
    graph = random_graph(seed, side)
    model = ge.compile(graph)
    with_a = replace(graph, outputs={**graph.outputs, "a": graph.updates[graph.inputs["a"]]})
    for feeds in (random_feeds(number, side) for number in range(3)):
        wanted = run_reference(with_a, feeds)
        np.testing.assert_equal(model.run(feeds) | {"a": feeds["a"]}, wanted)


def test_checks_that_are_taken_out_of_a_loop_still_wrap_and_fail():
    b = Builder()
    x = b.input("x", INT64, (N,))
    trips, slope, offset = (b.input(name, INT64, ()) for name in ("trips", "slope", "offset"))
    (y,) = repeat(b, trips, [x], lambda i, y: [put(b, y, element(b, x, linear(b, i, slope, offset)), i)])
    graph, given = b.finish({"y": y}), np.arange(10) ** 2

    def feeds(*numbers):
        return {"x": given} | dict(zip(("trips", "slope", "offset"), map(np.int64, numbers), strict=True))

    for numbers in [
        (10, 1, 0),
        (10, 1, -1),
        (10, -1, 9),
        (10, -2, 9),
        (4, 3, 0),
        (0, 1, 99),
        (1, 2**63 - 1, 3),
    ]:
        assert "ge_stays_inside" in compare(graph, feeds(*numbers))
    for numbers, index in [((10, 1, 1), 10), ((11, 0, 0), 10), ((5, -3, 0), -12), ((5, 2**62, 0), 2**62)]:
        with pytest.raises(IndexError, match=f"index {index} is out of bounds for an axis of size 10"):
            run_nest(graph, feeds(*numbers))


def test_an_overflow_is_found_on_its_trip():
    b = Builder()
    scale = b.input("scale", INT64, ())

    def step(i, count):
        return [b.apply("add", count, b.cast(b.apply("multiply_overflows", i, scale), INT64))]

    graph = b.finish({"count": repeat(b, 100, [number(b, 0)], step)[0]})
    for given in (3, 2**31, 2**57, -(2**57), 2**63 - 1):
        assert "ge_stays_small" in compare(graph, {"scale": np.int64(given)})


def test_a_loop_that_only_totals_runs_in_vectors():
    b = Builder()
    x = b.input("x", FLOAT64, (N,))
    (total,) = repeat(
        b, number(b, N), [b.scalar(5, FLOAT64)], lambda i, s: [b.apply("subtract", s, element(b, x, i))]
    )
    graph = b.finish({"total": total})
    for n in (1, 7, 70_001):
        got, source = run_nest(graph, {"x": np.arange(n, dtype=float)})
        assert (got["total"], "GE_SUMMING" in source) == (5 - n * (n - 1) / 2, True)


def test_arrays_that_trade_places_are_not_copied_on_each_trip():
    b = Builder()
    arrays = [b.input(name, INT64, (N,)) for name in "uvw"]
    results = repeat(
        b, b.input("trips", INT64, ()), arrays, lambda i, u, v, w: [v, put(b, w, element(b, u, i), i), u]
    )
    graph = b.finish(dict(zip("xyz", results, strict=True)))
    for trips in range(5):
        feeds = dict(zip("uvw", np.arange(60).reshape(3, 20), strict=True)) | {"trips": np.int64(trips)}
        source = compare(graph, feeds)
    assert "GE_RESERVE" not in source[: source.index("GE_POLL")]


def test_other_sizes_bounds_and_floats_give_the_same_source():
    def source(n, trips, factor):
        b = Builder()
        x = b.input("x", FLOAT64, (n,))
        scale = b.scalar(factor, FLOAT64)
        (y,) = repeat(
            b, trips, [x], lambda i, y: [put(b, y, b.apply("multiply", element(b, y, i), scale), i)]
        )
        return compare(b.finish({"y": y}), {"x": np.ones(n)})

    assert source(30, 20, 0.5) == source(41, 41, 3.0)


def rows_graph(row_read):
    """Each trip adds a row that `row_read(b, i)` names to its own, and notes the last column that is 7."""
    b = Builder()
    a, first = b.input("a", INT64, (N, N)), b.input("first", INT64, ())

    def row(trip, a, last):
        i = b.apply("add", trip, first)
        other = row_read(b, i)

        def column(j, a, last):
            old = cell(b, a, i, j)
            is_seven = b.apply("equal", old, number(b, 7))
            (last,) = choose(b, is_seven, lambda: [linear(b, i, number(b, N), j)], lambda: [last])
            return put(b, a, b.apply("add", old, cell(b, a, other, j)), i, j), last

        return repeat(b, number(b, N), [a, last], column)

    trips = b.input("trips", INT64, ())
    return b.finish(dict(zip(("out", "last"), repeat(b, trips, [a, number(b, -1)], row), strict=True)))


@pytest.mark.parametrize(
    ("row_read", "plain", "is_shared"),
    [
        (lambda b, i: i, lambda i: i, True),
        (lambda b, i: number(b, 2), lambda i: 2, True),
        (lambda b, i: number(b, -1), lambda i: -1, True),
        (lambda b, i: b.apply("subtract", i, number(b, 1)), lambda i: i - 1, False),
    ],
)
def test_only_independent_trips_are_shared(row_read, plain, is_shared):
    graph, n = rows_graph(row_read), 500
    for first, trips, sevens in [(0, n, [3, 250]), (3, n - 3, []), (-200, 600, [499]), (0, 2, [1])]:
        a = np.random.default_rng(0).integers(100, 200, (n, n))
        a[sevens, 5] = 7
        got, source = run_nest(graph, {"a": a, "first": np.int64(first), "trips": np.int64(trips)})
        last = -1
        for i in range(first, first + trips):
            last = i * n + 5 if a[i, 5] == 7 else last
            a[i] += a[plain(i)]
        np.testing.assert_equal(got, {"out": a, "last": last})
    assert ("_part" in source.partition("_loop(")[2]) == is_shared


def test_shared_trips_have_scratch_of_their_own_and_may_fail():
    b = Builder()
    x, lengths = b.input("x", FLOAT64, (N,)), b.input("lengths", INT64, (N,))

    def step(i, y):
        head = b.slice(x, (0,), (1,), (b.bind_size(element(b, lengths, i), N),))
        return [put(b, y, b.reduce(table.Sum, b.cumsum(head, 0), [0]), i)]

    graph = b.finish({"y": repeat(b, number(b, N), [x], step)[0]})
    feeds = {"x": np.arange(1500.0), "lengths": np.arange(1500)}
    assert "GE_SHARE" in compare(graph, feeds)
    feeds["lengths"][1400] = 1501
    with pytest.raises(ValueError, match="out of range"):
        run_nest(graph, feeds)


def test_a_temporary_that_is_too_large_is_a_memory_error():
    b = Builder()
    size = b.input("size", INT64, ())

    def step(i, total):
        sums = b.cumsum(b.iota(b.bind_size(size, 2**61)), 0)
        return [b.reshape(b.reduce(table.Max, sums, [0]), ())]

    with pytest.raises(MemoryError):
        run_nest(b.finish({"total": repeat(b, 1, [size], step)[0]}), {"size": np.int64(2**61)})


@pytest.mark.parametrize("is_counted", [False, True])
def test_a_signal_stops_an_endless_inner_loop(is_counted):
    b = Builder()
    x = b.input("x", FLOAT64, ())

    def endless(i, x):
        if is_counted:
            return repeat(b, 2**62, [x], lambda j, x: [b.apply("cos", x)])
        with b.body() as body:
            following = b.apply("cos", own := b.parameter(FLOAT64, ()))
            go_on = b.cast(following, BOOL)
        return b.loop(b.scalar(True, BOOL), body, go_on, {own: (x, following)})

    model = ge.compile(b.finish({"y": repeat(b, 2, [x], endless)[0]}))
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            model(0.5)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
