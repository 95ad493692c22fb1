"""Host tasks, and sizes that depend on values at a graph's top level."""

import pickle

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import FLOAT64, INT64
from geruntime.graph import composites, dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.host import Number, call_host
from geruntime.graph.records import read_graph, write_graph
from geruntime.graph.reference import run_reference
from geruntime.graph.routines import Routine
from geruntime.runtime.introspection import last_plan_of

N = dims.symbol("n")
RNG = np.random.default_rng(0)


def spectrum():
    b = Builder()
    a = b.input("a", FLOAT64, (N, N))
    symmetric = b.apply("add", a, b.transpose(a, [1, 0]))
    values, vectors = call_host(
        b, "numpy.linalg.eigh", [(FLOAT64, (N,)), (FLOAT64, (N, N))], symmetric, UPLO="U"
    )
    (ordered,) = call_host(b, "numpy.sort", [(FLOAT64, (N, N))], b.apply("absolute", vectors), axis=0)
    return b.finish({"values": b.apply("exp", values), "ordered": ordered})


def positives():
    """Three sizes, of which the second follows from the first."""
    b = Builder()
    x = b.input("x", FLOAT64, (N,))
    y = b.apply("add", composites.span(b, x, 0, 1, dims.maximum(N - 1, 0)), b.scalar(1, FLOAT64))
    (places,) = call_host(
        b, "numpy.flatnonzero", [(INT64, (b.new_size(),))], b.apply("less", b.scalar(0, FLOAT64), y)
    )
    picked = b.apply("rint", composites.take(b, y, places, 0))
    size = b.new_size()
    distinct, counts = call_host(
        b, "numpy.unique", [(FLOAT64, (size,)), (INT64, (size,))], picked, return_counts=True
    )
    length = b.bind_size(b.reshape(b.reduce(table.Sum, counts, [0]), ()), N)
    steps = b.apply("multiply", b.cast(b.iota(length), FLOAT64), picked)
    return b.finish({"distinct": distinct, "again": distinct, "steps": steps, "y": y})


def positives_in_numpy(x):
    picked = np.rint((y := x[1:] + 1)[y > 0])
    return np.unique(picked), np.unique(picked), np.arange(len(picked)) * picked, y


def assert_all_close(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(np.asarray(a), b, rtol=1e-12, strict=True)


def test_a_call_has_several_results_among_fused_kernels():
    model = ge.compile(spectrum())
    for n in (4, 7):
        a = RNG.normal(size=(n, n))
        values, vectors = np.linalg.eigh(a + a.T, UPLO="U")
        assert_all_close(model(a), (np.exp(values), np.sort(abs(vectors), axis=0)))
    plan = model.plan({"a": a})
    assert [str(node.op) for node in plan.host_nodes] == ["numpy.linalg.eigh", "numpy.sort"]
    assert not plan.reference_nodes
    assert not plan.notes
    assert "on the host, as numpy.sort" in plan.why(plan.host_nodes[1].name)[0]


def test_a_loop_around_a_call_is_one_model_and_raises_numpys_error():
    b = Builder()
    a, zero = b.input("a", FLOAT64, (3, 3)), b.scalar(0, INT64)
    with b.body() as body:
        turn, x = b.parameter(INT64, ()), b.parameter(FLOAT64, (3, 3))
        (inverse,) = call_host(
            b, "numpy.linalg.matrix_power", [(FLOAT64, (3, 3))], x, Number(b.apply("negative", turn))
        )
        following, new = b.apply("add", turn, b.scalar(1, INT64)), b.apply("add", inverse, x)
        go_on = b.apply("less", following, b.scalar(3, INT64))
    _, last = b.loop(b.scalar(True, go_on.dtype), body, go_on, {turn: (zero, following), x: (a, new)})
    model, wanted = ge.compile(b.finish({"x": last})), (a := RNG.normal(size=(3, 3)))
    for power in range(3):
        wanted = wanted + np.linalg.matrix_power(wanted, -power)
    np.testing.assert_allclose(model(a), wanted)
    assert not model.plan({"a": a}).reference_nodes
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        model(-np.eye(3))


def test_sizes_are_bound_between_stages():
    graph = positives()
    model = ge.compile(graph)
    for x in (RNG.normal(size=50) * 3, RNG.normal(size=50), np.full(9, -5.0), np.zeros(0)):
        wanted = positives_in_numpy(x)
        assert_all_close(results := model(x), wanted)
        assert not np.shares_memory(*results[:2])
        assert_all_close(run_reference(graph, {"x": x}).values(), wanted)
        assert all(isinstance(result, ge.Tensor) for result in model(ge.tensor(x)))
        model(x, out=(out := [np.empty_like(result) for result in wanted]))
        assert_all_close(out, wanted)
    assert model.outputs["steps"].shape == (-1,)


def test_a_run_in_stages_can_be_seen():
    model, x = ge.compile(positives()), RNG.normal(size=50)
    model(x)
    for plan in (last_plan_of(model), model.plan({"x": x})):
        assert plan.sizes.shape(plan.graph.outputs["steps"].shape) == positives_in_numpy(x)[2].shape
        assert "a size depends on values" in plan.notes[0]
        assert not plan.reference_nodes
        assert "numpy.unique" in plan._repr_html_()
    assert "numpy.unique" in model.profile({"x": x})._repr_html_()


def test_sizes_that_do_not_fit_fail_before_anything_is_written():
    b = Builder()
    x, k = b.input("x", FLOAT64, (4,)), b.input("k", INT64, ())
    b.updates[x] = b.apply("add", x, b.cast(b.iota(b.bind_size(k, 10)), FLOAT64))
    model, x = ge.compile(b.finish({})), np.ones(4)
    for k, message in ((3, "do not broadcast"), (11, "out of range"), (-1, "out of range")):
        with pytest.raises(ValueError, match=message):
            model(x, k)
    model(x, 4)
    assert x.tolist() == [1, 2, 3, 4]


def test_graphs_are_saved_and_pickled(tmp_path):
    model, x = ge.compile(positives()), RNG.normal(size=20)
    model.save(tmp_path / "model.ge")
    for copy in (ge.load_model(tmp_path / "model.ge"), pickle.loads(pickle.dumps(model))):
        assert_all_close(copy(x), positives_in_numpy(x))


@pytest.mark.parametrize(
    "name", ["numpy.load", "os.system", "numpy.add.at", "numpy.linalg.test", "numpy", ""]
)
def test_a_file_may_name_only_what_is_allowed(name):
    record, arrays = write_graph(spectrum())
    next(node for node in record["nodes"] if node["op"] == "host")["routine"] = name
    with pytest.raises(ge.GeError, match="not among the functions"):
        read_graph(record, arrays, None)


def test_any_other_function_runs_but_is_not_saved_and_is_held_to_its_types(tmp_path):
    b = Builder()
    x = b.input("x", FLOAT64, (N,))
    model = ge.compile(b.finish({"y": call_host(b, Routine("numpy.sort", np.diff), [(FLOAT64, (2,))], x)[0]}))
    assert model(np.array([1.0, 2, 4])).tolist() == [1, 2]
    with pytest.raises(ValueError, match="gave the shape"):
        model(np.ones(2))
    with pytest.raises(ge.GeError, match="a model file can name"):
        model.save(tmp_path / "model.ge")
