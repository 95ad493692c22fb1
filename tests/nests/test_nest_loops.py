"""Loops, branches, writes in place and checks in nests."""

from dataclasses import replace

import numpy as np
import pytest
from looping_graphs import random_feeds, random_graph

import geruntime as ge
from geruntime.graph.reference import run_reference


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    side = (3, 5, 11)[seed % 3]
    graph = random_graph(seed, side)
    model = ge.compile(graph)
    for feeds in (random_feeds(number, side) for number in range(3)):
        wanted = run_reference(
            replace(graph, outputs={**graph.outputs, "a": graph.updates[graph.inputs["a"]]}), feeds
        )
        np.testing.assert_equal(model.run(feeds) | {"a": feeds["a"]}, wanted)
