"""Quantised products on a GPU, which gets their decompositions."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.analysis.bench import relative_error
from tests.plans import normal

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_it_gives_the_numbers_of_the_cpu(weights):
    x, w = normal(3, 270), normal(270, 5)
    graph = ge.trace(lambda x: x @ w, x)
    on_cpu, on_gpu = (
        ge.compile(graph, weights=weights, compute="int8", device=name) for name in ("cpu", "cuda")
    )
    assert relative_error(on_cpu(x), on_gpu(x)) < 1e-6 < 1e-3 < relative_error(x @ w, np.asarray(on_gpu(x)))
    assert not on_gpu.plan({"x": x}).reference_nodes
