"""Graphs with loops and branches, written with the builder."""

import random
from dataclasses import replace
from functools import partial

import numpy as np

import geruntime as ge
from geruntime.core.dtypes import BOOL, FLOAT64, INT64, as_dtype
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Origin
from geruntime.graph.reference import run_reference
from tests.arena_checker import check_arena

N = dims.symbol("n")


def repeat(b, trips, initial, step):
    """Add `for i in range(trips): values = step(i, *values)`, and return the last values."""
    trips = b.scalar(trips, INT64) if isinstance(trips, int) else trips
    zero = b.scalar(0, INT64)
    with b.body() as body:
        i, *values = parameters = [b.parameter(x.dtype, x.shape) for x in (zero, *initial)]
        successors = step(i, *values)
        following = b.apply("add", i, b.scalar(1, INT64))
        go_on = b.apply("less", following, trips)
    pairs = zip((zero, *initial), (following, *successors), strict=True)
    carried = dict(zip(parameters, pairs, strict=True))
    return b.loop(b.apply("less", zero, trips), body, go_on, carried)[1:]


def choose(b, condition, then, otherwise):
    """Add `then() if condition else otherwise()`, where both give lists of values."""
    arms = []
    for arm in (then, otherwise):
        with b.body() as body:
            arms.append((body, arm()))
    return b.branch(condition, *arms)


def element(b, x, index):
    """Add x[index] of a vector."""
    return b.reshape(b.dynamic_slice(x, [index], (1,), (1,)), ())


def ragged_sums():
    """Return the graph of the three sums x[ends[i] : ends[i + 1]].sum()."""
    b = Builder()
    x, ends = b.input("x", FLOAT64, (N,)), b.input("ends", INT64, (4,))

    def step(i, sums):
        low, high = element(b, ends, i), element(b, ends, b.apply("add", i, b.scalar(1, INT64)))
        part = b.dynamic_slice(x, [low], (1,), (b.bind_size(b.apply("subtract", high, low), N),))
        return [b.dynamic_update_slice(sums, b.reduce(table.Sum, part, [0]), [i], (1,))]

    return b.finish({"sums": repeat(b, 3, [b.constant(np.zeros(3))], step)[0]})


def looped(step, *arrays):
    """Return the graph that repeats `step(b, i, *values)` on inputs like `arrays`, and feeds that lack the trips."""
    b = Builder()
    b.origin = Origin("for", line=1)
    feeds = {f"x{number}": array for number, array in enumerate(arrays)}
    inputs = [b.input(name, as_dtype(x.dtype), x.shape) for name, x in feeds.items()]
    results = repeat(b, b.input("trips", INT64, ()), inputs, partial(step, b))
    return b.finish({f"y{number}": result for number, result in enumerate(results)}), feeds


def every_control_op():
    """Return the graph of `positive_sums`, which version_2_loops.ge holds."""
    b = Builder()
    x, ends = b.input("x", FLOAT64, (N,)), b.input("ends", INT64, (dims.symbol("m"),))

    def step(i, low, *stack):
        high = element(b, ends, i)
        part = b.dynamic_slice(x, [low], (1,), (b.bind_size(b.apply("subtract", high, low), N),))
        total = b.apply("multiply", b.reduce(table.Sum, part, [0]), b.constant(np.array([1.0, 2.0])))
        is_positive = b.apply("less", b.scalar(0, FLOAT64), element(b, total, b.scalar(0, INT64)))
        return [high, *choose(b, is_positive, lambda: b.push(*stack, total), lambda: stack)]

    initial = [b.scalar(0, INT64), *b.stack(FLOAT64, (2,), ends.shape[0])]
    _, items, count = repeat(b, b.scalar(ends.shape[0], INT64), initial, step)
    return b.finish({"items": items, "count": count})


def positive_sums(x, ends):
    totals = [part.sum() for part in np.split(x, ends)[:-1]]
    return [[total, 2 * total] for total in totals if total > 0]


def random_graph(seed, side=5):
    """Return a graph of nested loops and branches over integer matrices, which writes into its input `a`."""
    rng, b = random.Random(seed), Builder()
    n = N if rng.random() < 0.5 else side
    matrices = [b.input(name, INT64, (n, n)) for name in "abc"]
    values = _Scope(b, rng, matrices, [b.input("k", INT64, ())]).filled(depth=0)
    b.updates[matrices[0]] = values.matrix()
    return b.finish({"x": values.matrix(), "y": values.matrices[-1], "z": values.scalars[-1]})


def random_feeds(seed, side=5):
    rng = np.random.default_rng(seed)
    return {name: rng.integers(-9, 9, (side, side)) for name in "abc"} | {"k": rng.integers(5)}


def check_random_graph(seed, side, **options):
    """Compare a random graph with the reference engine, and return its plan."""
    graph = random_graph(seed, side)
    model, pure = ge.compile(graph, **options), replace(graph, updates={})
    pure = replace(pure, outputs={**graph.outputs, "a": graph.updates[graph.inputs["a"]]})
    for feeds in (random_feeds(number, side) for number in range(3)):
        wanted = run_reference(pure, feeds)
        np.testing.assert_equal(model.run(feeds) | {"a": feeds["a"]}, wanted)
    plan = model.plan(feeds)
    assert not plan.reference_nodes
    check_arena(plan)
    return plan


class _Scope:
    """The values that one body may use. It favours the latest, so that most die young and some do not."""

    def __init__(self, b, rng, matrices, scalars):
        self.b, self.rng, self.matrices, self.scalars = b, rng, list(matrices), list(scalars)
        self.n = matrices[0].shape[0]

    def matrix(self):
        return self.rng.choice(self.matrices[-3:] if self.rng.random() < 0.8 else self.matrices)

    def scalar(self, modulus=None):
        value = self.rng.choice(self.scalars[-3:])
        return value if modulus is None else self.b.apply("remainder", value, self.b.scalar(modulus, INT64))

    def like(self, values):
        return [self.matrix() if value.rank else self.scalar() for value in values]

    def learn(self, values):
        for value in values:
            (self.matrices if value.rank else self.scalars).append(value)
        return self

    def filled(self, depth):
        for _ in range(self.rng.randint(depth == 0, 3) + 2 * (depth == 0)):
            holds = self.rng.random() < (0.6, 0.3, 0.15, 0)[depth]
            self.learn(self._holder(depth) if holds else [self._computed()])
        return self

    def _holder(self, depth):
        carried = [self.matrix() for _ in range(self.rng.randint(1, 3))] + [self.scalar()]

        def body(*given):
            inner = _Scope(self.b, self.rng, self.matrices, self.scalars).learn(given)
            return inner.filled(depth + 1).like(carried)

        if self.rng.random() < 0.6:
            return repeat(self.b, self.scalar(4), carried, body)
        return choose(self.b, self.b.cast(self.scalar(2), BOOL), body, body)

    def _computed(self):
        b, n, x, y = self.b, self.n, self.matrix(), self.matrix()
        match self.rng.randrange(10):
            case 8:
                return b.apply("multiply", self.matrices[1], self.matrices[2])  # the same on every trip
            case 0:
                return b.apply("add", x, self.scalar())
            case 1:
                return b.apply("subtract", x, y)
            case 2:
                return b.transpose(x, (1, 0))
            case 3:
                return b.reshape(b.reduce(table.Sum, x, (0, 1)), ())
            case 4:
                return b.apply("add", self.scalar(), self.scalar())
            case 5:
                row = b.dynamic_slice(y, [self.scalar(n), 0], (1, 1), (1, n))
                return b.dynamic_update_slice(x, b.apply("negative", row), [self.scalar(n), 0], (1, 1))
            case 6:
                inner = (dims.maximum(n - 2, 0),) * 2
                around = [b.slice(x, starts, (1, 1), inner) for starts in ((0, 1), (2, 2))]
                return b.update_slice(x, b.apply("add", *around), (1, 1), (1, 1))
            case 7:
                return b.broadcast_to(self.scalar(), (n, n))
        return b.matmul(x, y)
