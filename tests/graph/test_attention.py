import numpy as np
import pytest
import torch

import geruntime as ge
from tests.plans import normal


def by_torch(q, k, v, mask=None, *, causal=False, scale=None):
    queries, keys = q.shape[-2], k.shape[-2]
    bias = np.zeros(()) if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    bias = bias + np.where(np.tri(queries, keys, keys - queries if causal else keys), 0, -np.inf)
    operands = (torch.tensor(x, dtype=torch.float64) for x in (q, k, v, bias))
    return torch.nn.functional.scaled_dot_product_attention(*operands, scale=scale, enable_gqa=True).numpy()


def forms(attend, q, k, v, bias):
    return (
        attend(q, k, v),
        attend(q, k, v, causal=True, scale=0.5),
        attend(q, k, v, bias),
        attend(q, k, v, bias > 0.5, causal=True),
    )


@pytest.mark.parametrize("disable", [(), "tile_attention"])
def test_attention_agrees_with_pytorch_eagerly_compiled_and_loaded(disable, tmp_path):
    def operands(queries, keys):
        shapes = (2, 6, queries, 8), (2, 2, keys, 8), (2, 2, keys, 5), (2, 1, queries, keys)
        return [normal(*shape) for shape in shapes]

    dynamic = {"q": {2: "t"}, "k": {2: "s"}, "v": {2: "s"}, "bias": {2: "t", 3: "s"}}
    graph = ge.trace(
        lambda q, k, v, bias: forms(ge.ops.attention, q, k, v, bias), *operands(3, 4), dynamic=dynamic
    )
    ge.compile(graph, disable=disable).save(tmp_path / "model.ge")
    model = ge.load_model(tmp_path / "model.ge")
    for arrays in (operands(1, 9), operands(7, 7), operands(5, 3)):
        expected = forms(by_torch, *arrays)
        np.testing.assert_allclose(model(*arrays), expected, atol=2e-6)
        np.testing.assert_allclose(forms(ge.ops.attention, *arrays), expected, atol=2e-6)
    assert not model.plan(dict(zip(graph.inputs, arrays, strict=True))).reference_nodes


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(4, 8)] * 3, {}, "heads, tokens, size"),
        ([(3, 4, 8), (2, 4, 8), (2, 4, 8)], {}, "do not fall into groups"),
        ([(2, 4, 8), (0, 4, 8), (0, 4, 8)], {}, "do not fall into groups"),
        ([(2, 4, 8), (2, 4, 7), (2, 4, 8)], {}, "do not fit one another"),
        ([(2, 4, 8), (2, 4, 8), (2, 5, 8)], {}, "do not fit one another"),
        ([(2, 4, 8)] * 3 + [(4, 5)], {}, "cannot broadcast"),
        ([(2, 4, 8)] * 3, {"mask": np.ones((4, 4), int)}, "truth values or floats"),
        ([(2, 4, 8)] * 3, {"scale": np.ones(2)}, "a real number"),
    ],
)
def test_operands_that_do_not_fit_are_refused(shapes, options, message):
    with pytest.raises(ge.GeError, match=message):
        ge.ops.attention(*(normal(*shape) for shape in shapes), **options)
