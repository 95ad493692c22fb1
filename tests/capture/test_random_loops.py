"""Random loop nests return, write, draw and raise the same with geruntime as without."""

from collections import Counter
from functools import partial

import pytest

import geruntime as ge
from tests.capture.observing import World, compare
from tests.capture.random_loops import PARAMETERS, SURROUNDINGS, random_nest
from tests.capture.test_random_code import EXAMPLES, FIRST

pytestmark = pytest.mark.usefixtures("eagerly")

CALL = f"result = function({PARAMETERS})"


def compare_nest(seed, trips, tally):
    """Even seeds are functions, and odd ones cells."""
    nest = random_nest(seed)
    ours, plain = World(SURROUNDINGS + nest.function), World(SURROUNDINGS + nest.function)
    ours.names["function"] = ge.jit(ours.names["function"], strict=False)
    source, run = (nest.cell, ours.run_as_cell) if seed % 2 else (CALL, ours.run)
    for data in nest.data:
        for world in (ours, plain):
            world.run(data)
        trips.clear()
        context = f"seed {seed}\n{nest.cell if seed % 2 else nest.function}after {data.splitlines()[-1]}"
        has_raised = compare(ours, partial(run, source), plain, partial(plain.run, source), context)
        tally.update(runs=1, compiled=any(trips), raised=has_raised, raised_later=has_raised and any(trips))


@pytest.mark.usefixtures("on_reference")
def test_random_nests_on_the_reference_engine(trips):
    tally = Counter()
    for seed in range(FIRST, FIRST + EXAMPLES // 2):
        compare_nest(seed, trips, tally)
    assert tally["compiled"] >= 0.4 * tally["runs"]
    assert tally["raised_later"] >= 0.01 * tally["runs"]


def test_random_nests_in_c(trips):
    tally = Counter()
    for seed in range(FIRST + 500_000, FIRST + 500_000 + EXAMPLES // 5):
        compare_nest(seed, trips, tally)
    assert tally["compiled"] >= 0.4 * tally["runs"]
