"""Shorthand for tests that look inside a compiled function."""

import numpy as np

import geruntime as ge


def normal(*shape, dtype=np.float32):
    return np.random.default_rng([*shape, 0]).standard_normal(shape).astype(dtype)


def integers(*shape, dtype=np.float32):
    """Small enough that every sum of products is exact."""
    return np.round(normal(*shape) * 2).astype(dtype)


# A shape, an axis and the CPU's tiling case for it.
SEESAWS = [
    ((256,), 0, "rows"),
    ((200_000,), 0, "split_rows"),
    ((500, 4), 1, "short_rows"),
    ((100, 40), 0, "columns"),
    ((20_012, 24), 0, "split_columns"),
]


def seesaw(shape, axis, dtype):
    """Factors whose product is exact and finite in order, though any lane, stretch or part alone is not."""
    big = 2.0 ** (np.finfo(dtype).maxexp - 20)
    factors = np.resize([1 / big, big, big, 1 / big], shape[axis]) * np.where(
        np.arange(shape[axis]) == 1, -3, 1
    )
    along = [-1 if own == axis else 1 for own in range(len(shape))]
    return np.broadcast_to(factors.reshape(along), shape).astype(dtype, order="C")


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def layer_norm(x, axis=-1):
    return (x - x.mean(axis=axis, keepdims=True)) / np.sqrt(x.var(axis=axis, keepdims=True) + 1e-5)


def snapshot(function, *arrays, **options):
    """Return what `function` gives when it is compiled with the arrays that it closes over as constants."""
    return ge.compile(ge.trace(function, *arrays), **options)(*arrays)


def checked_plan(function, *arrays, tolerance=1e-5, dynamic=None, **options):
    """Compile `function`, check it against NumPy in float64, and return its plan."""
    graph = ge.trace(function, *arrays, dynamic=dynamic)
    model, feeds = ge.compile(graph, **options), dict(zip(graph.inputs, arrays, strict=True))
    expected = function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays))
    expected = expected if isinstance(expected, tuple) else (expected,)
    for got, wanted in zip(model.run(feeds).values(), expected, strict=True):
        scale = np.abs(wanted.astype(np.float64)).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
        assert got.shape == wanted.shape
    return model.plan(feeds)


def cases(plan):
    return [kernel.tiling.layout.schedule.case for kernel in plan.kernels]
