import gc
import pickle
import weakref

import numpy as np
import pytest

import geruntime as ge
from geruntime.compiler import weights
from geruntime.core.dtypes import FLOAT32
from geruntime.graph.builder import Builder
from tests.plans import normal


def product_graph(matrix, *, transposed=False):
    b = Builder()
    constant = b.constant(matrix.copy())
    operand = b.transpose(constant, [1, 0]) if transposed else constant
    x = b.input("x", FLOAT32, (2, operand.shape[0]))
    return b.finish({"y": b.matmul(x, operand)}, {"w": constant})


def large_constants(*plans):
    """The address of each distinct array of over 10 kB that the plans' kernels read."""
    buffers = (x.buffer for plan in plans for inst in plan.program.instructions for x in inst.operands)
    return {x.data.ctypes.data for x in buffers if x.data is not None and x.data.nbytes > 10_000}


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}, {"disable": "pack_weights"}])
def test_compiling_leaves_a_graph_as_it_was(options):
    matrix, filters = normal(320, 300), normal(20, 3, 3, 3)

    def network(image):
        hidden = ge.ops.conv(image, filters) * 2 + 1
        return hidden.reshape(-1, 320) @ matrix

    image = normal(2, 3, 6, 6)
    graph = ge.trace(network, image, dynamic={"image": {0: "n"}})
    before, ops = pickle.dumps(graph), [node.op for node in graph.nodes]
    ge.compile(graph, **options).run({"image": image}, fetch="hidden")
    assert pickle.dumps(graph) == before
    assert all(node.op is op for node, op in zip(graph.nodes, ops, strict=True))


def test_a_graph_without_constants_pickles_the_same_too():
    graph = ge.trace(lambda x: x * x, normal(3))
    before = pickle.dumps(graph)
    ge.compile(graph)(normal(3))
    assert pickle.dumps(graph) == before


def test_shapes_models_traces_and_fetches_share_one_packed_copy():
    matrix = normal(200, 210)

    def layer(x):
        hidden = x @ matrix
        return np.tanh(hidden)

    inputs = [{"x": normal(rows, 200)} for rows in (2, 3, 7, 40)]
    graph = ge.trace(layer, inputs[0]["x"], dynamic={"x": {0: "n"}})
    models = [ge.compile(graph), ge.compile(graph, disable="fusion"), ge.compile(graph.computing(["hidden"]))]
    models.append(pickle.loads(pickle.dumps(models[0])))
    plans = [model.plan(feeds) for model in models for feeds in inputs]
    plans += [ge.compile(ge.trace(layer, feeds["x"])).plan(feeds) for feeds in inputs]
    assert all(plan.kernels[0].instruction.ir.is_packed for plan in plans)
    assert len(large_constants(*plans)) == 1

    before = ge.memory_stats().live_bytes
    fetched = models[0].run(inputs[0], fetch="hidden")["hidden"]
    assert ge.memory_stats().live_bytes - before < matrix.nbytes
    np.testing.assert_allclose(fetched, inputs[0]["x"] @ matrix, atol=1e-4)


def test_jit_holds_no_copy_of_a_weight_and_its_plan_says_what_that_costs():
    matrix = normal(200, 220)
    model = ge.jit(lambda x: x @ matrix)
    plans = [model.plan({"x": normal(rows, 200)}) for rows in (2, 3, 7, 40)]
    assert not large_constants(*plans)
    assert "matrix may change between calls, so it is not packed" in plans[-1].notes[0]
    assert not ge.jit(lambda x, w: x @ w).plan({"x": normal(40, 200), "w": matrix}).notes


def test_filters_that_passes_derive_are_shared_too():
    filters, image = normal(32, 32, 3, 3), normal(1, 32, 5, 5)
    graph = ge.trace(lambda image: ge.ops.conv(image, filters) * 3, image)
    assert len(large_constants(*(ge.compile(graph).plan({"image": image}) for _ in range(3)))) == 1


@pytest.mark.parametrize("transposed", [False, True])
def test_once_the_graph_is_dropped_only_panels_are_held_and_all_still_works(transposed):
    matrix = normal(300, 301)
    x = normal(2, 301 if transposed else 300)
    graph = product_graph(matrix, transposed=transposed)
    original = weakref.ref(graph.find("w").op.value.base)
    model = ge.compile(graph)
    assert original() is not None
    del graph
    assert original() is None
    np.testing.assert_allclose(model(x), x @ (matrix.T if transposed else matrix), atol=1e-4)
    np.testing.assert_array_equal(model.run({"x": x}, fetch="w")["w"], matrix)
    source = model.plan({"x": x}).stages()["source"]
    for again in (ge.compile(source, disable="pack_weights"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(again(x), model(x))


def test_constants_that_differ_in_one_bit_stay_apart():
    x, matrices = np.ones((2, 64), np.float32), np.zeros((4, 64, 64), np.float32)
    matrices[1, 0, 1], matrices[2, 0, 1], matrices[3, 0, 1] = 1, 2, -0.0
    models = [ge.compile(product_graph(matrix)) for matrix in (*matrices, *matrices)]
    assert [model(x)[0, 1] for model in models] == [0, 1, 2, 0] * 2
    assert len(large_constants(*(model.plan({"x": x}) for model in models))) == 4


def test_the_store_frees_what_nobody_uses():
    gc.collect()
    known, live = len(weights._store), ge.memory_stats().live_bytes
    graph = product_graph(normal(300, 302))
    first, second = ge.compile(graph), ge.compile(graph)
    del first
    gc.collect()
    assert ge.memory_stats().live_bytes - live >= 300 * 302 * 4
    del second
    gc.collect()
    assert (len(weights._store), ge.memory_stats().live_bytes) == (known, live)
