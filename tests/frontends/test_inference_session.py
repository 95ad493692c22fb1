"""ge.InferenceSession answers as ONNX Runtime's does."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import geruntime as ge
from geruntime.core.pool import num_threads, own_thread_count
from geruntime.runtime.compiled import Compiled
from tests.onnx.onnx_support import onnx_runtime, parse

FEEDS = {"x": np.arange(6, dtype=np.float32).reshape(2, 3), "ids": np.array([1, 0, 1])}


@pytest.fixture(scope="module")
def proto():
    model = parse(
        """(float[batch, 3] x, float[3] bias, int64[?] ids)
        => (float y, float[] picked, float[?, 3] sum, bool[m, n] z) {
            sum = Add(x, bias)
            picked = Gather(sum, ids)
            y = ReduceSum<keepdims = 0>(sum)
            z = Greater(sum, y)
        }""",
        bias=np.float32([1, 2, 3]),
    )
    model.producer_name, model.doc_string, model.graph.doc_string = "maker", "about it", "about its graph"
    onnx.helper.set_model_props(model, {"sample_rate": "22050"})
    return model


def fields(record, names):
    return [getattr(record, name) for name in names]


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_it_describes_values_alike(proto, method):
    ours, theirs = (
        [fields(x, ["name", "type", "shape"]) for x in getattr(session, method)()]
        for session in (ge.InferenceSession(proto.SerializeToString()), onnx_runtime(proto))
    )
    assert ours == theirs


def test_it_has_the_same_metadata_and_providers(proto, tmp_path):
    onnx.save(proto, tmp_path / "model.onnx")
    ours, theirs = ge.InferenceSession(tmp_path / "model.onnx"), onnx_runtime(proto)
    names = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    assert fields(ours.get_modelmeta(), names) == fields(theirs.get_modelmeta(), names)
    assert ours.get_providers() == theirs.get_providers()


@pytest.mark.parametrize("names", [None, [], ["z", "y"], ["picked", "picked"]])
@pytest.mark.parametrize("more", [{}, {"bias": np.float32([7, 8, 9])}, {"ids": [0]}])
def test_it_returns_the_same_arrays(proto, names, more):
    feeds = dict(reversed((FEEDS | more).items()))
    ours = ge.InferenceSession(proto.SerializeToString()).run(names, feeds)
    assert type(ours) is list
    for got, wanted in zip(ours, onnx_runtime(proto).run(names, feeds), strict=True):
        assert type(got) is np.ndarray
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (["pickd"], FEEDS, "no output named 'pickd'; did you mean 'picked'"),
        (None, {"x": FEEDS["x"]}, r"\['ids'\] are missing"),
        (None, FEEDS | {"other": FEEDS["x"]}, "no input named 'other'"),
        (None, FEEDS | {"x": np.zeros(3, np.float32)}, "wrong shape"),
    ],
)
def test_a_wrong_call_is_a_value_error(proto, names, feeds, message):
    with pytest.raises(ValueError, match=message):
        ge.InferenceSession(proto.SerializeToString()).run(names, feeds)


def test_a_provider_that_is_not_at_hand_is_passed_over(proto):
    providers = [("CUDAExecutionProvider", {"device_id": 99}), "CPUExecutionProvider", "Other"]
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not available"):
        session = ge.InferenceSession(proto.SerializeToString(), providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_each_session_has_its_own_count_of_threads(proto, monkeypatch):
    planned, new_plan = [], Compiled.new_plan

    def noting(*arguments, **keywords):
        plan = new_plan(*arguments, **keywords)
        planned.append(plan.task_def.threads)
        return plan

    monkeypatch.setattr(Compiled, "new_plan", noting)
    for count in (1, 5, 0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count
        planned.clear()
        ge.InferenceSession(proto.SerializeToString(), options).run(None, FEEDS)
        assert set(planned) == {count or num_threads()}


def test_one_threads_count_is_not_anothers():
    seen, usual = [], num_threads()
    with own_thread_count(usual + 3):
        other = threading.Thread(target=lambda: seen.append(num_threads()))
        other.start()
        other.join()
        seen.append(num_threads())
    assert [*seen, num_threads()] == [usual, usual + 3, usual]


def test_threads_share_a_session(proto):
    ours, theirs = ge.InferenceSession(proto.SerializeToString()), onnx_runtime(proto)
    calls = [FEEDS | {"x": np.full((2 + n % 9, 3), n, np.float32)} for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feeds: ours.run(None, feeds), calls))
    np.testing.assert_equal(results, [theirs.run(None, feeds) for feeds in calls])


def test_compile_takes_a_path(proto, tmp_path):
    onnx.save(proto, path := tmp_path / "model.onnx")
    for given in (path, str(path)):
        np.testing.assert_equal(list(ge.compile(given)(**FEEDS)), onnx_runtime(proto).run(None, FEEDS))
