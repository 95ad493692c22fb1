"""Strided inputs on a GPU."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import geruntime as ge
from geruntime.runtime import binding
from tests.plans import integers
from tests.runtime.test_written_inputs import VIEWS, accumulating, check

pytestmark = pytest.mark.usefixtures("gpu")
W = integers(12, 20)


@pytest.fixture
def uploads(monkeypatch):
    """The size of each input that has been copied to the GPU."""
    sizes = []

    def counted(tensors, device):
        sizes.extend(tensor.nbytes for tensor in tensors)
        return ge.to_device(tensors, device)

    monkeypatch.setattr(binding, "to_device", counted)
    return sizes


@pytest.mark.parametrize(
    "view", [lambda x: x[:12, :8].T, lambda x: x[15::-2, ::-3][:, :12]], ids=["T", "steps"]
)
def test_a_view_on_the_gpu_is_read_where_it_lies(view):
    def function(x):
        return x @ W + x.sum(1, keepdims=True)

    base = integers(16, 40)
    model, given = (
        ge.compile(ge.trace(function, integers(8, 12)), device="cuda"),
        view(ge.tensor(base, device="cuda")),
    )
    for x in (view(base).copy(), given, view(base)):
        np.testing.assert_array_equal(ge.tensor(model(x)).numpy(), function(view(base)))
    assert model.plan({"x": given}).program.inputs[0].strides


@pytest.mark.parametrize(
    ("view", "elements"),
    [
        (np.broadcast_to(integers(100_000, 3)[:, 1], (100_000, 100_000)), 100_000),
        (sliding_window_view(integers(3000), 500)[::-1], 3000),
    ],
    ids=["broadcast", "windows"],
)
def test_only_the_cover_of_a_host_view_is_uploaded(view, elements, uploads):
    model = ge.compile(ge.trace(lambda b: b[7, :300] + 1, view), device="cuda")
    np.testing.assert_array_equal(model(view), view[7, :300] + 1)
    assert uploads == [4 * elements]


@pytest.mark.parametrize("target", ["reversed", "transposed", "even"])
def test_a_written_view_is_written_on_the_host_and_on_the_gpu(target):
    model, z_of, x_of = accumulating(device="cuda"), VIEWS[target], VIEWS["shifted"]
    base = integers(240)
    there = ge.tensor(base, device="cuda")
    check(model, base, z_of, x_of)
    for _ in range(2):
        model(z_of(there), x_of(there))
    np.testing.assert_array_equal(there.numpy(), base)
