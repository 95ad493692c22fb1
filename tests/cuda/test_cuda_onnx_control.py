"""ONNX's loops, sizes that depend on values, and random numbers on a GPU."""

import numpy as np
import pytest

import geruntime as ge
from tests.cuda.cuda_kernels import normal
from tests.onnx.onnx_support import assert_agrees, parse

pytestmark = pytest.mark.usefixtures("gpu")


def test_a_recurrent_layer_on_the_steps_that_are_kept():
    model = parse(
        """(float[n, 1, 3] x, bool[n] kept) => (y) {
            some = Compress<axis = 0>(x, kept)  y = GRU<hidden_size = 20, direction = "reverse">(some, W, R)
        }""",
        W=normal(1, 60, 3),
        R=normal(1, 60, 20) / 5,
    )
    assert_agrees(model, {"x": normal(4, 1, 3), "kept": np.array([True, False, True, True])}, device="cuda")


def test_a_seed_gives_the_numbers_that_it_gives_on_the_cpu():
    proto = parse("(float[n] x) => (y) { y = RandomUniformLike<seed = 3.0>(x) }")
    on_cpu, on_gpu = (
        ge.compile(ge.from_onnx(proto), device=device)(normal(100)) for device in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(on_gpu, on_cpu)
