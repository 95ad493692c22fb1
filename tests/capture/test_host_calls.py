"""Host tasks and sizes that depend on values, in loops, in jit functions and in cells."""

import numpy as np
import pytest
from scipy import special

import geruntime as ge
from geruntime.capture.cells import run_cell
from geruntime.capture.jit import last_call_of
from geruntime.capture.pending import SMALL_ARRAY
from geruntime.capture.records import CellOptions

RNG = np.random.default_rng(0)


def spectral(u):
    for _ in range(300):
        u = np.fft.irfft(np.fft.rfft(u + 0.01 * np.sin(u)) * 0.99, len(u))
    return u


def eigenvalues(u):
    a = np.outer(u[:5], u[:5]) + np.diag(u[5:10])
    for _ in range(300):
        q, r = np.linalg.qr(a)
        a = np.linalg.solve(q, q @ r) @ q
    return np.sort(a.diagonal())


def fits(u):
    a, total = np.vander(u[:9], 3), np.zeros(3)
    for i in range(300):
        a[:, 0] *= i < 250  # from there on it has a lower rank, and no residuals
        fit, residuals, _, _ = np.linalg.lstsq(a, u[9:18] + i)
        total += fit + residuals.sum()
    return total


def gammas(u):
    total = 0.0
    for i in range(300):
        total += special.gamma(1 + u[i % 7])
    return total


def newton(u):
    x = np.array([2.0, 0.3])
    for _ in range(300):
        jacobian, f = np.array([2 * x, x[::-1]]), np.array([x @ x - 4, x[0] * x[1] - u[0]])
        x = x - np.linalg.inv(jacobian) @ f
        if np.allclose(f, 0, atol=1e-12):
            break
    return x


def survivors(u):
    total = 0.0
    for i in range(300):
        total += np.cumsum(u[u > i / 1000])[-1] + np.flatnonzero(u < 0.5)[0]
    return total


def look_ups(u):
    table, found = np.cumsum(u), np.zeros((300, 3))
    keys = np.concatenate([np.linspace(-1, 40, 290), table[:8], [np.nan, np.inf]])
    for i in range(300):
        found[i] = (
            np.searchsorted(table, keys[i]),
            table.searchsorted(keys[i], "right"),
            np.interp(keys[i], table, u),
        )
    return found


@pytest.mark.parametrize(
    ("function", "host_tasks"),
    [(spectral, 2), (eigenvalues, 2), (fits, 1), (gammas, 1), (newton, 0), (survivors, 0), (look_ups, 0)],
)
@pytest.mark.usefixtures("eagerly")
def test_a_loop_is_one_model(function, host_tasks):
    model, u = ge.jit(function, strict=False), RNG.random(64)
    np.testing.assert_allclose(model(u), function(u), rtol=1e-9)
    (loop,) = last_call_of(model).loops
    assert loop.plan, str(loop)
    assert (len(loop.plan.host_nodes), loop.plan.reference_nodes) == (host_tasks, [])


def test_a_loop_that_fails_in_a_host_task_keeps_its_progress():
    def shrink(a, log):
        for i in range(500):
            log[i] = np.linalg.cholesky(a)[0, 0]
            a[0, 0] -= 1

    ours, theirs = ((np.eye(2) * 300, np.zeros(500)) for _ in range(2))
    for function, arguments in ((ge.jit(shrink, strict=False), ours), (shrink, theirs)):
        with pytest.raises(np.linalg.LinAlgError, match=r"^Matrix is not positive definite"):
            function(*arguments)
    np.testing.assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize(
    ("function", "size", "reason"),
    [
        (lambda x: np.sort(x[::-1]), 4 * SMALL_ARRAY, "all of its work"),
        (lambda x: np.sort(x * 2), 10, "most of its work"),
        (lambda x: x[x > 0.5] * 2, 10, "arrays are small"),
        (lambda x: np.sort(x * 2), SMALL_ARRAY, ""),
        (lambda x: x[x > 0.5] * 2, SMALL_ARRAY, ""),
    ],
)
def test_jit_leaves_to_python_what_a_graph_would_only_slow(function, size, reason):
    model, x = ge.jit(function, strict=False), RNG.random(size)
    np.testing.assert_array_equal(model(x), function(x))
    run = last_call_of(model)
    assert reason in run.why_plain
    assert bool(run.compiled) == (not reason)


def test_jit_returns_named_results_lengths_and_views_of_what_it_has_selected():
    def function(x):
        kept = x[x[:, 0] > 0.5]
        kept[:, 1] += 1
        return np.linalg.slogdet(x[:3]), len(kept), kept.shape, kept.T, x[x > 0.5][::-2], kept.size / x.size

    model = ge.jit(function)
    for x in RNG.random((2, 9, 3)):
        ours, theirs = model(x), function(x)
        assert [*map(type, ours)] == [*map(type, theirs)]
        np.testing.assert_equal(ours, theirs)


def ran(source, **variables):
    ours, theirs = ({"np": np, **{name: x.copy() for name, x in variables.items()}} for _ in range(2))
    run = run_cell(source, ours, filename="<cell>", options=CellOptions())
    exec(source, theirs)
    for name in theirs.keys() - {"np", "__builtins__"}:
        assert type(ours[name]) is type(theirs[name])
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-9, atol=1e-9)
    return run


def test_a_cell_defers_the_calls_that_cannot_fail():
    source = """
spectrum = np.fft.rfft(x * np.hanning(len(x))) * (np.fft.rfftfreq(len(x), 0.5) < 0.2) + np.fft.fftfreq(len(x))[-1]
counts, edges = np.histogram(r := np.sqrt(abs(spectrum)), 20, (0, 9))
rings = np.bincount(np.minimum((r / 0.5).astype(int), 9), r, 10)
size = np.linalg.slogdet(x[:9].reshape(3, 3) * counts[0])
"""
    run = ran(source, x=RNG.random(SMALL_ARRAY + 1))
    assert (len(run.graphs), run.fallbacks) == (1, [])


def test_a_cell_goes_no_further_than_a_call_that_fails():
    names = {"np": np, "a": np.ones((2, 2))}
    with pytest.raises(np.linalg.LinAlgError, match=r"^Singular matrix"):
        run_cell("b = a * 2\nc = np.linalg.inv(b)\na += 1", names, filename="<cell>", options=CellOptions())
    assert (names["a"].sum(), names["b"].sum(), "c" in names) == (4, 8, False)


def test_a_histogram_counts_what_lies_on_its_edges_as_numpy_does():
    for dtype, ends in [("float64", (-0.3, 0.7)), ("float32", (0.1, 1e3)), ("float64", (1e15, 1e15 + 64))]:
        edges = np.histogram_bin_edges(np.zeros(0, dtype), 37, ends)
        x = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        function = lambda x, ends=ends: (np.histogram(x, 37, ends)[0], np.histogram(x[:38], 37)[0])  # noqa: E731
        np.testing.assert_array_equal(ge.compile(ge.trace(function, x))(x), function(x))
