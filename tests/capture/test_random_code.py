"""Random functions and cells return, write, print and raise the same with geruntime as without."""

import os
import sys
from collections import Counter
from contextlib import contextmanager

import geruntime as ge
from geruntime.capture.jit import last_call_of
from tests.capture.observing import World, differences
from tests.capture.random_code import SURROUNDINGS, random_code

# Nearly every example starts the C compiler. GERUNTIME_EXAMPLES asks for a longer search, GERUNTIME_SEED for another.
EXAMPLES = int(os.environ.get("GERUNTIME_EXAMPLES", "40"))
FIRST = int(os.environ.get("GERUNTIME_SEED", "0")) * 1_000_000
CALL = "result = function(a, b, u, t, k, pack, flag=flag)\nearlier = [*earlier[-1:], result]"
# Between runs, so that no number outgrows the floats in which sums are exact.
SHRINK = """
for array in [a, b, u, G, H, box.w, box.total, state["v"], *items, read_held(), pack.m, pack.v]:
    if array.flags.writeable:
        array %= 16
del log[:-2]
"""


@contextmanager
def noting_entries(name, entries):
    """Note each time that Python enters a function of this name."""
    before = sys.getprofile()
    sys.setprofile(
        lambda frame, event, _: event == "call" and frame.f_code.co_name == name and entries.append(1)
    )
    try:
        yield
    finally:
        sys.setprofile(before)


def compare_calls(code, tally, **options):
    ours, plain = (World(SURROUNDINGS + "earlier = []\n" + code.function) for _ in range(2))
    function = ours.names["function"] = ge.jit(ours.names["function"], strict=False, **options)
    for number, change in enumerate(code.changes):
        for world in (ours, plain):
            world.run(SHRINK + change)
        entries = []
        with noting_entries("function", entries):
            seen = ours.observe(lambda: ours.run(CALL), ignoring=["function"])
        found = differences(seen, plain.observe(lambda: plain.run(CALL), ignoring=["function"]))
        assert not found, "\n".join([code.function, f"after {code.changes[: number + 1]}", *found])
        has_kernels = last_call_of(function).plan is not None
        tally.update(calls=1, compiled=has_kernels, replayed=has_kernels and not entries)
        tally.update(replayed_after_change=has_kernels and not entries and bool(change))


def compare_cells(code, tally):
    ours, plain = World(SURROUNDINGS), World(SURROUNDINGS)
    for number, change in enumerate(code.changes[1:-2]):
        for world in (ours, plain):
            world.run(SHRINK + change)
        runs = []
        seen = ours.observe(lambda runs=runs: runs.append(ours.run_as_cell(code.cell)))
        found = differences(seen, plain.observe(lambda: plain.run(code.cell)))
        assert not found, "\n".join([code.cell, f"after {code.changes[1 : number + 2]}", *found])
        tally.update(cells=1, compiled=any(run.graphs for run in runs))


def test_random_functions():
    tally = Counter()
    for seed in range(FIRST, FIRST + EXAMPLES):
        dynamic = {"a": {0: "n"}, "u": {0: "m"}} if seed % 4 == 3 else None
        compare_calls(random_code(seed), tally, dynamic=dynamic)
    assert tally["compiled"] >= 0.35 * tally["calls"]
    assert tally["replayed"] >= 0.2 * tally["calls"]
    assert tally["replayed_after_change"] >= 0.04 * tally["calls"]


def test_random_cells():
    tally = Counter()
    for seed in range(FIRST + 500_000, FIRST + 500_000 + EXAMPLES // 2):
        compare_cells(random_code(seed), tally)
    assert tally["compiled"] >= 0.6 * tally["cells"]
