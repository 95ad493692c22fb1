"""Each piece of syntax does in a compiled loop what it does in Python. `loops.txt` has the cases."""

import ast
import re
from functools import partial
from pathlib import Path
from textwrap import indent

import pytest

import geruntime as ge
from geruntime.capture.instrument import names_in
from geruntime.capture.jit import last_call_of
from tests.capture.observing import World, compare

pytestmark = pytest.mark.usefixtures("eagerly")

SURROUNDINGS = """
import cmath, itertools, math
import numpy as np

class Box:
    def __init__(self):
        self.state, self.gain = np.zeros(5), 0.25
    @property
    def double(self):
        return 2 * self.gain
    def push(self, value):
        self.state += value

rng = np.random.default_rng(0)
n, k, half = 12, 5, 0.5
x, y, A, points = (rng.integers(-32, 33, shape) / 16 for shape in [n, n, (n, n), (n, 3)])
ids, octets, weights = rng.permutation(n), rng.integers(0, 256, n, np.uint8), np.arange(n) / 66
numbers, pairs, log, path = list(range(40)), [(1, 2), (3, 4)], [], []
box, settings = Box(), {"gain": 2.0, "table": np.arange(n)}
"""
PARAMETERS = "rng, n, k, x, y, A, points, ids, octets, log, box"
TEXT = Path(__file__).with_name("loops.txt").read_text()
CASES = re.findall(r"=== (?:compiled|declined (.*?)): (.*?)\n(.*?)(?=\n===|\Z)", TEXT, re.DOTALL)
each_case = pytest.mark.parametrize(
    ("reason", "source"), [pytest.param(reason, text, id=title) for reason, title, text in CASES]
)


def check(loops, trips, reason):
    if reason:
        assert any(reason in str(loop) for loop in loops), list(map(str, loops))
    else:
        assert any(trips), list(map(str, loops))
        assert all(loop.is_compiled and not loop.reason for loop in loops), list(map(str, loops))


@each_case
def test_in_a_function(trips, reason, source):
    deleted = re.findall(r"\w+", "".join(re.findall(r"^del (.*)", source, re.MULTILINE)))
    statements = [
        x for x in ast.parse(source).body if isinstance(x, ast.Assign) and "lambda" not in ast.unparse(x)
    ]
    kept = [name for name in names_in([x.targets[0] for x in statements], ast.Store) if name not in deleted]
    text = f"def function({PARAMETERS}):\n{indent(source, '    ')}\n    return [{', '.join(kept)}]\n"
    ours, plain = World(SURROUNDINGS + text), World(SURROUNDINGS + text)
    function = ours.names["function"] = ge.jit(ours.names["function"], strict=False)
    call = f"result = function({PARAMETERS})"
    compare(ours, partial(ours.run, call), plain, partial(plain.run, call), source)
    check(last_call_of(function).loops, trips, reason)


@each_case
@pytest.mark.usefixtures("on_reference")
def test_in_a_cell(trips, reason, source):
    ours, plain, runs = World(SURROUNDINGS), World(SURROUNDINGS), []
    compare(ours, lambda: runs.append(ours.run_as_cell(source)), plain, partial(plain.run, source), source)
    check(runs[0].loops if runs else (), trips, reason)
