"""Runs a function in NumPy and through the tracer and the reference engine, and compares the two."""

import warnings

import numpy as np

import geruntime as ge
from geruntime.graph.reference import run_reference


def numpy_is_before(release):
    return np.lib.NumpyVersion(np.__version__) < f"{release}.0"


def calls_in(text):
    return [call for line in text.strip().splitlines() for call in line.split("; ")]


def function_of(parameters, body, **names):
    """Return the function whose line 2 is `body`."""
    namespace = {"np": np, **names}
    exec(compile(f"def function({parameters}):\n    {body}", "user.py", "exec"), namespace)
    return namespace["function"]


def traced(function, *arrays, dynamic=None, run_on=None):
    graph = ge.trace(function, *arrays, dynamic=dynamic)
    return list(run_reference(graph, dict(zip(graph.inputs, run_on or arrays, strict=True))).values())


def in_numpy(function, *arrays):
    with warnings.catch_warnings(action="ignore"):
        results = function(*arrays)
    return [np.asarray(result) for result in (results if isinstance(results, tuple | list) else [results])]


def assert_same(got, expected, *, ulps=0):
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ulps and ours.dtype.kind in "fc":
            tolerance = ulps * np.finfo(ours.dtype).eps
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def agree(function, *arrays, dynamic=None, ulps=0):
    assert_same(traced(function, *arrays, dynamic=dynamic), in_numpy(function, *arrays), ulps=ulps)


def sample(shape, dtype="float32", seed=0):
    random, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind in "biu":
        values = random.integers(*{"b": (0, 2), "i": (-5, 6), "u": (0, 6)}[kind], shape)
    else:
        values = random.standard_normal(shape) * 2 + (
            1j * random.standard_normal(shape) if kind == "c" else 0
        )
    return np.asarray(values).astype(dtype)


def laid_out_anyhow(array, random):
    """Return an equal array whose axes are in a random order, with gaps and reversals, or one that is a broadcast."""
    order, steps = random.permutation(array.ndim), random.choice([1, 1, 1, 2, -1], array.ndim)
    room = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[*(slice(None, None, step) for step in steps)]
    view[...] = array
    if random.random() < 0.15:
        return np.broadcast_to(view[*[slice(None)] * random.integers(array.ndim), :1], array.shape)
    return view
