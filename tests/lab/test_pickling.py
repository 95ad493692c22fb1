import copy
import pickle
import sys

import cloudpickle
import numpy as np
import onnx
import pytest

import geruntime as ge
from geruntime.capture import pickling as function_pickling
from geruntime.graph.reference import run_reference
from geruntime.runtime import model as models
from geruntime.runtime import pickling
from geruntime.runtime.recent import Recent
from tests.lab.onnx_models import RESHAPE, two_blocks
from tests.onnx.onnx_support import parse
from tests.plans import normal
from tests.processes import python, run_script


def doubled(x, *, factor=2):
    return x * factor


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def compiles(monkeypatch):
    """Lists the compiles, in a process to which every pickle seems to come from another."""
    graphs, compiled = [], models.Compiled
    monkeypatch.setattr(
        models, "Compiled", lambda graph, *rest: graphs.append(graph) or compiled(graph, *rest)
    )
    for module in (pickling, function_pickling):
        monkeypatch.setattr(module, "this_process", object)
        monkeypatch.setattr(module, "_received", Recent(pickling.MAX_RECEIVED))
    return graphs


@pytest.mark.parametrize("clone", [again, copy.deepcopy])
def test_a_model_keeps_its_options(clone):
    original, x = ge.compile(ge.from_onnx(two_blocks()), precision="bfloat16", keep="Gemm"), normal(3, 8)
    cloned = clone(original)
    assert cloned is not original
    np.testing.assert_array_equal(cloned(x), original(x))
    assert cloned.plan({"x": x}).options == original.plan({"x": x}).options


def test_weights_may_arrive_out_of_band_at_odd_addresses():
    original, x, buffers = ge.compile(ge.from_onnx(two_blocks())), normal(3, 8), []
    data = pickle.dumps(original, protocol=5, buffer_callback=buffers.append)
    shifted = [memoryview(b"." + bytes(buffer))[1:] for buffer in buffers]
    assert len(shifted) == 3
    np.testing.assert_array_equal(pickle.loads(data, buffers=shifted)(x), original(x))


def test_a_deep_graph():
    def count(x):
        for _ in range(3 * sys.getrecursionlimit()):
            x = x + 1
        return x

    feeds = {"x": np.zeros(1)}
    (total,) = run_reference(again(ge.trace(count, **feeds)), feeds).values()
    assert total == 3 * sys.getrecursionlimit()


def test_jit_models():
    x = normal(4)
    plain = again(ge.jit(doubled, dynamic={"x": {0: "n"}}))
    assert (plain.__name__, plain(x, factor=3).tolist()) == ("doubled", (x * 3).tolist())
    np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(ge.jit(lambda y: y * x)))(x), x * x)


def test_a_decorated_function_of_a_script_reaches_other_processes(tmp_path, compiles):
    (tmp_path / "script.py").write_text(
        """
import multiprocessing, pathlib, cloudpickle, numpy as np, geruntime as ge

@ge.jit(strict=True)
def doubled(x, *, factor=2):
    return x * factor

if __name__ == "__main__":
    pathlib.Path("model.pickle").write_bytes(cloudpickle.dumps(doubled))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(doubled, [np.arange(3.0)]))
"""
    )
    assert python("script.py", cwd=tmp_path).stdout == "[0. 2. 4.]\n"
    assert pickle.loads((tmp_path / "model.pickle").read_bytes())(np.arange(3.0)).tolist() == [0, 2, 4]


def test_an_onnx_model_whose_feeds_decide_a_shape():
    original = ge.compile(ge.from_onnx(RESHAPE))
    assert again(original)(normal(6), np.array([3, -1])).shape == (3, 2)


def test_variables_stay_tied_to_their_model(compiles):
    total = ge.Session().variable(np.zeros(1))
    original = ge.compile(ge.trace(lambda x: total.assign(total + x), np.ones(1)))
    for expected in (1, 2):
        cloned, cloned_total = again((original, total))
        cloned(np.ones(1))
        original(np.ones(1))
        assert cloned_total.value[0] == total.value[0] == expected


def test_a_jit_model_brings_its_variables_latest_values(compiles):
    scale = ge.Session().variable(np.ones(1))
    original = ge.jit(lambda x: x * scale)
    pickle.loads(cloudpickle.dumps(original))
    for value in (2, 3):
        scale.assign(value)
        assert pickle.loads(cloudpickle.dumps(original))(np.ones(1)) == value


@pytest.mark.parametrize("make", [lambda: ge.jit(doubled), lambda: ge.compile(ge.trace(doubled, np.ones(3)))])
def test_a_process_compiles_once_and_only_to_run(compiles, make):
    data = pickle.dumps(make())
    compiles.clear()
    pickle.loads(data)
    assert not compiles
    for _ in range(3):
        assert pickle.loads(data)(np.ones(3)).tolist() == [2, 2, 2]
    assert len(compiles) == 1


# A closed scheduler lives on in a cache of Dask's, at times with a task's model. So it has a process of its own.
CLUSTER = """
import os, numpy as np, geruntime as ge
from distributed import Client, LocalCluster

def embed(text, model):
    tokens = np.frombuffer(text.encode(), np.uint8)
    seen = vars(ge).setdefault("programs_seen_by_the_test", set())
    seen.add(model.plan({"tokens": tokens}).program)
    return model(tokens), os.getpid(), len(seen)

model = ge.compile(ge.from_onnx("model.onnx"))
texts = [f"text number {number} " * (number + 1) for number in range(8)]
options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
    workers = list(client.nthreads())
    futures = [client.submit(embed, text, model, workers=workers[i % 2]) for i, text in enumerate(texts)]
    vectors, pids, programs = zip(*client.gather(futures), strict=True)
np.testing.assert_array_equal(vectors, [embed(text, model)[0] for text in texts])
print(len(set(pids) - {os.getpid()}), "workers with", max(programs), "program each")
"""


def test_texts_embedded_on_a_cluster_match_one_process(tmp_path):
    body = """(float[length] tokens) => (embedding) {
        ids = Cast<to = 7>(tokens)  rows = Gather(table, ids)  projected = MatMul(rows, projection)
        states = Tanh(projected)  embedding = ReduceMean<keepdims = 0>(states, first)
    }"""
    weights = {"table": normal(256, 32), "projection": normal(32, 32) / 6, "first": np.array([0])}
    onnx.save(parse(body, **weights), tmp_path / "model.onnx")
    assert run_script(CLUSTER, cwd=tmp_path).stdout == "2 workers with 1 program each\n"
