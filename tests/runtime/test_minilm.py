import numpy as np
import onnxruntime
import pytest

import geruntime as ge
from geruntime.devices import kernel_cache
from tests.arena_checker import check_arena
from tests.downloads import download


@pytest.fixture(scope="module")
def minilm():
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    held = [ge.compile(ge.from_onnx(path)), onnxruntime.InferenceSession(path)]
    yield held
    held.clear()


def feeds_for(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    lengths = np.linspace(length, (length + 2) // 3, batch).astype(int)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": ids % 2}


@pytest.mark.parametrize("shape", [(1, 1), (1, 16), (3, 37), (8, 128)])
def test_matches_onnx_runtime_at_any_shape_without_a_compiler(minilm, shape, monkeypatch):
    model, session = minilm
    monkeypatch.delattr(kernel_cache, "_Shelf")  # which any kernel that is not yet loaded would come from
    feeds = feeds_for(*shape)
    np.testing.assert_allclose(model(**feeds), session.run(None, feeds)[0], rtol=0, atol=1e-4)
    assert not model.plan(feeds).reference_nodes


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(1, 128), (3, 37), (8, 128)])
def test_the_arena_is_tight_and_a_run_allocates_only_its_output(minilm, shape, threads, set_threads):
    set_threads(threads)
    model, feeds = minilm[0], feeds_for(*shape)
    plan = model.plan(feeds)
    assert plan.memory.arena_bytes <= 1.05 * check_arena(plan)
    model.run(feeds)
    before = ge.memory_stats().allocations
    model.run(feeds)
    assert ge.memory_stats().allocations == before + 1


def test_an_inner_value_can_be_fetched_by_its_node_or_its_name(minilm):
    model, feeds = minilm[0], feeds_for(1, 16)
    node = "/encoder/layer.0/attention/self/Softmax"
    results = model.run(feeds, fetch=[node, f"{node}_output_0"])
    assert results["last_hidden_state"].tobytes() == model(**feeds).tobytes()
    np.testing.assert_array_equal(results[node], results[f"{node}_output_0"])
    np.testing.assert_allclose(results[node].sum(-1), np.ones((1, 12, 16)), rtol=1e-6)


def test_text_that_is_too_long_and_an_unknown_token_get_clear_errors(minilm):
    model, feeds = minilm[0], feeds_for(1, 4)
    with pytest.raises(ge.GeError, match=r"input 'input_ids' of shape \(1, 513\).*\(1, 512, 384\)"):
        model.run(feeds_for(1, 513))
    with pytest.raises(
        IndexError, match=r"word_embeddings.*index 99999 is out of bounds for an axis of size 30522"
    ):
        model.run(feeds | {"input_ids": np.full((1, 4), 99999)})
