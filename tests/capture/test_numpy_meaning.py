"""What the tracer checks, refuses or follows through a view comes out as in NumPy, under `jit` and in a cell."""

import pytest

import geruntime as ge
from geruntime.capture.jit import last_call_of
from tests.capture.observing import World, differences
from tests.tracing import test_checks, test_offsets

PRELUDE = """
import math, numpy as np
x = np.array([2.0, 10.0, 30.0, 50.0])
m = np.arange(12.0).reshape(3, 4)
"""


def compare(parameters, body, runs, **options):
    """Run `body` after each statement of `runs`. Return whether the first call, and the first cell, ran kernels."""
    source = f"{PRELUDE}def f({parameters}):\n    {body}\n"
    plain, jitted, in_cell = World(source), World(source), World(source)
    function = jitted.names["f"] = ge.jit(jitted.names["f"], strict=False, **options)
    call, compiled, cells = f"result = f({parameters})", [], []
    for run in runs:
        for world in (plain, jitted, in_cell):
            world.run(run)
        expected = plain.observe(lambda: plain.run(call), ignoring=["f"])
        assert not differences(jitted.observe(lambda: jitted.run(call), ignoring=["f"]), expected)
        seen = in_cell.observe(lambda: cells.append(in_cell.run_as_cell(call)), ignoring=["f"])
        assert not differences(seen, expected)
        compiled.append(bool(last_call_of(function).compiled))
    return compiled[0], bool(cells and cells[0].graphs)


@pytest.mark.parametrize(("body", "good", "bad"), test_checks.CASES[::2])
def test_an_error_is_numpys_own(body, good, bad):
    is_compiled, _ = compare("x, i", body, [f"i = np.array({i})" for i in (good, bad, good)])
    assert is_compiled


@pytest.mark.parametrize(("body", "size"), [*test_checks.SIZE_CASES[::2], ("return x[:1] / n**4", 60_000)])
def test_a_dynamic_size_is_pythons_integer(body, size):
    runs = ["", f"x = np.ones({size})"]
    assert compare("x", f"n = x.shape[0]; {body}", runs, dynamic={"x": {0: "n"}})[0]


@pytest.mark.parametrize("body", test_offsets.BODIES[::3])
def test_a_position_may_be_computed(body):
    runs = [f"k = np.array([{k}], np.int32); x = np.arange(40.0).reshape(10, 4)" for k in (0, -2, 5, 12)]
    assert compare("x, k", f"y = x * 2; i = k[0]; {body}", runs) == (True, True)


@pytest.mark.parametrize(
    "expression",
    ["m[:, [0, 2]]", "np.tile(m, 1)", "np.triu(m)", "np.einsum('ij,kj->ki', m, m)", "np.concatenate([m, m])"],
)
def test_a_write_through_ravel_lands_where_numpys_does(expression):
    body = f"t = {expression}; t.ravel()[1:] = 0; return t"
    assert compare("m", body, ["", "m = np.asfortranarray(m)"]) == (True, True)


@pytest.mark.parametrize(
    "body",
    [
        "y = m.copy(); y[:, :3].ravel()[:] = -1; return y",
        "y = m.astype(float, copy=False); y += 1; return y",
        "y = m * 2; y.shape = (-1,); return y",
        "return m * (m.argmax() in {8, 11})",
        "return m / math.sqrt(m.shape[1]) + math.ceil(m.shape[1] / 2)",
        "d = np.empty(2); d[0] = m[1, 1]; d[1] = 0; return d",
        "np.asarray(x, like=m)[:3] += m[0, :3]",
        "return (m - np.inf)[0, 0] ** 0.5, m.sum(np.int64(1))",
    ],
)
def test_what_a_trace_refuses_goes_on_in_numpy(body):
    compare("m", body, ["", "m = m[:, :3].copy()", "m = m.astype('>f8')"], dynamic={"m": {1: "n"}})
