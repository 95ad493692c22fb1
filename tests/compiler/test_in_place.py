import os

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import FLOAT32, INT64
from geruntime.devices.cpu.backend import CpuBackend
from geruntime.graph import composites, dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.reference import run_reference
from tests.arena_checker import check_arena
from tests.plans import integers
from tests.runtime.test_random_graphs import small_work_is_shared  # noqa: F401
from tests.writing_graphs import writing_graph

EXAMPLES = int(os.environ.get("GERUNTIME_EXAMPLES", "40"))
OPTIONS = [
    {},
    {"streams": 3},
    {},
    {"disable": "fusion"},
    {"streams": 2},
    {"disable": "in_place"},
    {"disable": "dead_code"},
]


def strided_copy(array):
    if not array.ndim:
        return array.copy()
    room = np.zeros([2 * size for size in array.shape[::-1]], array.dtype).T[
        (slice(None, None, -2),) * array.ndim
    ]
    room[...] = array
    return room


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.usefixtures("small_work_is_shared")
def test_random_writes_do_what_numpys_do(seed):
    case = writing_graph(seed)
    for name, value in run_reference(case.graph, case.feeds).items():
        np.testing.assert_array_equal(value, case.outputs[name])
    model = ge.compile(case.graph, **OPTIONS[seed % len(OPTIONS)])
    case.check(model)
    plan = model.plan(case.feeds)
    assert not plan.reference_nodes
    check_arena(plan)
    if seed % 3 == 0:
        case.check(model, strided_copy)


def test_random_writes_are_planned_safely_on_the_reference_engine_too(monkeypatch):
    monkeypatch.setattr(CpuBackend, "supports", lambda self, node: False)
    for seed in range(100, 160):
        case = writing_graph(seed)
        case.check(ge.compile(case.graph, streams=2))


def writing(build, shape=(1000, 8), **others):
    """A graph that assigns to its input z. `build` gives z's last value, or that and the outputs."""
    b = Builder()
    z = b.input("z", FLOAT32, shape)
    built = build(b, z, *(b.input(name, INT64, np.shape(value)) for name, value in others.items()))
    b.updates[z], outputs = built if isinstance(built, tuple) else (built, {})
    return b.finish(outputs, {"last": b.updates[z]})


def row(b, x, at):
    return b.dynamic_slice(x, (at, 0), (1, 1), (1, 8))


def put(b, x, at, value):
    value = composites.full(b, (1, 8), value, FLOAT32) if isinstance(value, int) else value
    return b.dynamic_update_slice(x, value, (at, 0), (1, 1))


def elements_stored(plan):
    return sum(np.prod(kernel.tiling.extents) for kernel in plan.kernels)


def swap(b, z, i, j):
    kept = row(b, z, i)
    return put(b, put(b, z, i, row(b, z, j)), j, kept)


def swap_fixed(b, z, i, j):
    return swap(b, z, 3, 998)


def add_to_row(b, z, i, j):
    return put(b, z, i, b.apply("add", row(b, z, i), row(b, z, j)))


def through_a_transpose(b, z, i, j):
    column = composites.full(b, (8, 1), 7, FLOAT32)
    return b.transpose(b.dynamic_update_slice(b.transpose(z, [1, 0]), column, (0, i), (1, 1)), [1, 0])


def through_a_slice(b, z, i, j):
    backwards = b.slice(z, (999, 0), (-1, 1), (999, 8))
    return b.update_slice(z, put(b, backwards, 996, 7), (999, 0), (-1, 1))


@pytest.mark.parametrize(
    ("build", "rows", "values"),
    [
        (swap, [3, -2], lambda z: z[[-2, 3]]),
        (swap_fixed, [3, -2], lambda z: z[[-2, 3]]),
        (add_to_row, 3, lambda z: z[3] + z[-2]),
        (through_a_transpose, 3, lambda z: 7),
        (through_a_slice, 3, lambda z: 7),
    ],
)
@pytest.mark.parametrize("copy", [np.copy, strided_copy])
def test_a_write_costs_the_slice(build, rows, values, copy):
    z, at = copy(integers(1000, 8)), {"i": np.int64(3), "j": np.int64(-2)}
    expected, model = z.copy(), ge.compile(writing(build, **at))
    expected[rows] = values(z)
    model.run({"z": z, **at})
    np.testing.assert_array_equal(z, expected)
    plan = model.plan({"z": z, **at})
    assert plan.memory.arena_bytes <= 512
    assert elements_stored(plan) <= 40


def test_one_element_of_128_mb_allocates_next_to_nothing():
    z = np.zeros(2**25, np.float32)
    model = ge.compile(
        writing(lambda b, z: b.update_slice(z, b.constant(np.float32([2])), (0,), (1,)), z.shape)
    )
    before = ge.memory_stats().live_bytes
    model.run({"z": z})
    assert ge.memory_stats().live_bytes - before < 2**20
    assert model.plan({"z": z}).memory.arena_bytes == 0
    assert z[:2].tolist() == [2, 0]


def test_a_whole_array_is_updated_in_one_pass():
    z = integers(1000, 8)
    expected, model = (
        z * z + z,
        ge.compile(writing(lambda b, z: b.apply("add", b.apply("multiply", z, z), z))),
    )
    model.run({"z": z})
    np.testing.assert_array_equal(z, expected)
    plan = model.plan({"z": z})
    assert (len(plan.kernels), plan.memory.arena_bytes) == (1, 0)


def test_a_chain_of_updates_of_a_result_fills_one_array():
    def fill(x):
        y = x * 2
        for at in range(1, 20):
            y[at] += y[at - 1]
        return y

    x = integers(1000, 8)
    model = ge.compile(ge.trace(fill, x))
    np.testing.assert_array_equal(model(x), fill(x))
    plan = model.plan({"x": x})
    assert plan.memory.arena_bytes <= 128
    assert elements_stored(plan) <= x.size + 2 * 19 * 8


@pytest.mark.parametrize("shift", [1, -1])
def test_an_overlapping_copy_reads_its_source_first(shift):
    size = 300_000  # many tiles, on every thread
    source, to = max(-shift, 0), max(shift, 0)

    def build(b, z):
        return b.update_slice(z, b.slice(z, (source,), (1,), (size - 1,)), (to,), (1,))

    z = np.arange(size, dtype=np.float32)
    expected = z.copy()
    expected[to:][: size - 1] = z[source:][: size - 1]
    ge.compile(writing(build, z.shape)).run({"z": z})
    np.testing.assert_array_equal(z, expected)


@pytest.mark.parametrize("streams", [1, 3])
@pytest.mark.parametrize("bad", [1000, -1001, 2**63 - 1, -(2**63)])
def test_a_run_that_fails_has_written_nothing(bad, streams):
    def build(b, z, i, j):
        return put(b, put(b, z, i, 1), j, 2)

    z = integers(1000, 8)
    model = ge.compile(writing(build, i=0, j=0), streams=streams)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for an axis of size 1000"):
        model.run({"z": z, "i": np.int64(0), "j": np.int64(bad)})
    np.testing.assert_array_equal(z, integers(1000, 8))


def test_a_write_that_a_gather_depends_on_waits_in_a_copy():
    def build(b, z, picks):
        first = put(b, z, 0, 5)
        return first, {"picked": composites.take(b, first, picks, 0)}

    z, model = integers(1000, 8), ge.compile(writing(build, picks=[0, 0]))
    with pytest.raises(IndexError):
        model.run({"z": z, "picks": np.array([0, 1000])})
    np.testing.assert_array_equal(z, integers(1000, 8))
    feeds = {"z": z, "picks": np.array([0, 1])}
    np.testing.assert_array_equal(model.run(feeds)["picked"], z[:2])
    assert z[0].tolist() == [5] * 8
    assert model.plan(feeds).why("last") == [
        "last is not written in place: picked could still fail, and then z must be unchanged"
    ]


def test_why_a_write_is_not_in_place():
    def function(x):
        copy = x.copy()
        copy[0] = 1
        old = np.exp(x)
        new = old.copy()
        new[0] = 1
        total = new + old
        return copy, total

    x = integers(5, 8)
    plan = ge.compile(ge.trace(function, x)).plan({"x": x})
    assert plan.why("copy") == ["copy is not written in place: the input x has to stay as it is"]
    assert plan.why("new") == ["new is not written in place: old is still read by total"]


def test_a_slice_of_a_variable_is_written_in_place_or_not_at_all():
    cache = ge.Session().variable(integers(1000, 8))
    b = Builder()
    old = b.add(table.Variable(cache))
    b.updates[old] = put(b, put(b, old, 0, 1), b.input("at", INT64, ()), 2)
    model = ge.compile(b.finish({}))
    expected = integers(1000, 8)
    with pytest.raises(IndexError):
        model.run({"at": np.int64(1000)})
    np.testing.assert_array_equal(cache.value, expected)
    model.run({"at": np.int64(7)})
    expected[0], expected[7] = 1, 2
    np.testing.assert_array_equal(cache.value, expected)
    assert elements_stored(model.plan({"at": np.int64(7)})) < 20


def test_dynamic_slices_of_a_varying_axis_are_saved_and_shown(tmp_path):
    b = Builder()
    z, at = b.input("z", FLOAT32, (dims.symbol("n"), 8)), b.input("at", INT64, ())
    window = b.dynamic_slice(z, (at, 2), (1, 1), (3, 4))
    b.updates[z] = b.dynamic_update_slice(z, b.apply("negative", window), (at, 2), (1, 1))
    ge.compile(b.finish({"window": window})).save(tmp_path / "model.ge")
    model = ge.load_model(tmp_path / "model.ge")
    for rows, at, start in [(3, 0, 0), (9, 6, 6), (9, -1, 6), (9, -7, 0)]:
        z, expected = integers(rows, 8), integers(rows, 8)
        np.testing.assert_array_equal(model(z, np.int64(at)), expected[start : start + 3, 2:6])
        expected[start : start + 3, 2:6] *= -1
        np.testing.assert_array_equal(z, expected)
    assert "dynamic_update_slice" in model.plan({"z": z, "at": np.int64(0)})._repr_html_()
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        model(z, np.int64(7))
    with pytest.raises(ge.GeError, match=r"a slice of shape \(3, 4\) does not fit in shape \(2, 8\)"):
        model(integers(2, 8), np.int64(0))


@pytest.mark.parametrize("indices", [lambda ids: [0, 2], lambda ids: ids % 1000])
def test_a_gather_that_cannot_fail_holds_no_write_back(indices):
    def function(z, ids):
        z[0] = 1
        z[1] = z[indices(ids)].sum(0)

    z, ids = integers(1000, 8), np.array([1000, 5])
    expected, model = z.copy(), ge.jit(function)
    function(expected, ids)
    model(z, ids)
    np.testing.assert_array_equal(z, expected)
    assert model.plan({"z": z, "ids": ids}).memory.arena_bytes <= 512
