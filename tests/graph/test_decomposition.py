import numpy as np
import pytest

import geruntime as ge
from geruntime.devices.cpu.backend import CpuBackend
from geruntime.graph import table
from geruntime.graph.decomposition import Composite
from geruntime.graph.op import OPS, Kind, row
from geruntime.tracing.arguments import lift
from geruntime.tracing.primitives import traceable
from tests.plans import cases, normal


@pytest.fixture
def spread():
    """An op by decomposition, as the manual adds one, and its traced form."""

    @row("spread", Kind.REDUCE)
    class Spread(Composite):
        axis: int

        def infer(self, check, x):
            return table.Max((self.axis,)).infer(check, x)

        def decompose(self, b, x):
            return b.apply("subtract", *(b.reduce(op, x, [self.axis]) for op in (table.Max, table.Min)))

    yield lambda x, axis: traceable("spread", lambda t: t.add(Spread(axis), lift(t, x)), x)
    del OPS["spread"]


def test_an_op_by_decomposition_needs_nothing_but_its_row(spread, tmp_path):
    x = normal(5, 7)
    expected = np.ptp(x, 1, keepdims=True)
    np.testing.assert_array_equal(spread(x, 1), expected)
    graph = ge.trace(lambda x: spread(x, 1), x, dynamic={"x": {0: "n"}})
    ge.compile(graph).save(tmp_path / "model.ge")
    model = ge.load_model(tmp_path / "model.ge")
    np.testing.assert_array_equal(model(x[:3]), expected[:3])
    plan = model.plan({"x": x})
    assert "spread(x, axis=1)" in repr(plan.stages()["source"])
    assert (len(plan.kernels), plan.reference_nodes) == (1, [])
    whole = ge.compile(graph, disable="expand_spread")
    assert [node.op.name for node in whole.plan({"x": x}).reference_nodes] == ["spread"]
    np.testing.assert_array_equal(whole(x), expected)


def test_the_back_end_says_whether_it_takes_a_convolution_whole(monkeypatch):
    x, filters = normal(1, 16, 9, 9), normal(16, 16, 3, 3)
    graph = ge.trace(lambda x: ge.ops.conv(x, filters), x)
    whole = ge.compile(graph)
    monkeypatch.setattr(CpuBackend, "takes_whole", lambda self, node: False)
    decomposed = ge.compile(graph)
    assert "conv" in cases(whole.plan({"x": x}))
    assert "matmul" in cases(decomposed.plan({"x": x}))
    np.testing.assert_allclose(decomposed(x), whole(x), atol=1e-4)
