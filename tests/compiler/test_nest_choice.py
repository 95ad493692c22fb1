"""Which loops become nests."""

import numpy as np
from looping_graphs import repeat

import geruntime as ge
from geruntime.compiler.nests import MAX_NEST_WORK
from geruntime.core.dtypes import FLOAT64
from geruntime.graph import dims
from geruntime.graph.builder import Builder


def test_the_sizes_of_a_call_choose_between_a_nest_and_kernels():
    b = Builder()
    x = b.input("x", FLOAT64, (dims.symbol("n"), 1))

    def step(i, x):
        return [b.apply("divide", x, b.matmul(b.transpose(x, (1, 0)), x))]

    model = ge.compile(b.finish({"y": repeat(b, 3, [x], step)[0]}))
    for n, is_nest in ((10, True), (MAX_NEST_WORK + 1, False), (MAX_NEST_WORK, True)):
        given = np.linspace(1, 2, n)[:, None]
        np.testing.assert_allclose(model(given), given / (given.T @ given), rtol=1e-12)
        nests = model.plan({"x": given}).nests.values()
        assert bool(nests) == is_nest
        assert all(nest.source.text.count("GE_SUMMING") == 1 for nest in nests)
