"""Signals during runs that would take minutes."""

import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import geruntime as ge
from geruntime.devices.cpu import tiling
from tests.plans import normal
from tests.sanitizers import IS_SANITIZED

LENGTHS = {"a": {0: "n"}, "b": {0: "n"}}


@contextmanager
def ctrl_c(handler=signal.default_int_handler):
    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    started = time.process_time()
    timer.start()
    try:
        yield
    finally:
        timer.join()
        assert signal.signal(signal.SIGINT, previous) is handler
        assert IS_SANITIZED or time.process_time() - started < 10, "the run went on to its end"


def pair_sum(a, b):
    return np.abs(a[:, None] - b).sum()


def row_sums(a, b):
    return np.abs(a[:, None] - b).sum(axis=1)


def branches(a, b):
    return pair_sum(a, b), (a[1:, None] * b).max()


def products(a, b):
    square = a[:, None] * b
    for _ in range(200):
        square = np.abs(square @ square) / 8
    return square


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("function", "length", "streams"),
    [(pair_sum, 2_000_000, 1), (row_sums, 2_000_000, 1), (branches, 2_000_000, 2), (products, 3000, 1)],
)
def test_ctrl_c_stops_a_run_and_the_model_still_works(set_threads, function, length, streams, threads):
    set_threads(threads)
    model, short, long = ge.jit(function, dynamic=LENGTHS, streams=streams), normal(20) / 4, normal(length)
    expected = model(short, short)
    assert model.plan({"a": long, "b": long}).to_dict()["stream_num"] == streams
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        model(long, long)
    np.testing.assert_array_equal(model(short, short), expected)
    np.testing.assert_allclose(expected, function(short, short), rtol=1e-4)


def test_an_interrupted_run_leaves_the_variables_as_they_were():
    session = ge.Session()
    calls, total = session.variable(np.int32(0)), session.variable(np.float32(0))

    @ge.jit(dynamic=LENGTHS)
    def step(a, b):
        calls.assign(calls + 1)
        total.assign(pair_sum(a, b))

    short, long = np.arange(2, dtype=np.float32), normal(2_000_000)
    step(short, short)
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        step(long, long)
    assert (calls.value, total.value) == (1, 2)


def test_a_handler_runs_in_the_middle_of_a_call_which_stops_only_when_it_raises():
    model, short, long = ge.jit(row_sums, dynamic=LENGTHS), normal(20), normal(2_000_000)
    expected, results = model(short, short), []

    def handler(number, frame):
        results.append(model(short, short))
        if len(results) == 2:
            raise TimeoutError
        threading.Timer(0.05, signal.raise_signal, [number]).start()

    with pytest.raises(TimeoutError), ctrl_c(handler):
        model(long, long)
    np.testing.assert_array_equal(results, [expected, expected])


def test_a_kernel_with_more_units_than_one_launch_takes(monkeypatch):
    monkeypatch.setattr(tiling, "UNIT_WORK", 1)
    model, x = ge.jit(lambda x: x + x), normal(2_000_001)
    (kernel,) = model.plan({"x": x}).kernels
    assert kernel.tiling.units > 1 << 16
    np.testing.assert_array_equal(model(x), x + x)
