"""A loop whose points keep to themselves is one function at any size, and gives plain NumPy's values."""

import numpy as np
import pytest
from looping_graphs import element, repeat

import geruntime as ge
from geruntime.capture.jit import last_call_of
from geruntime.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT8
from geruntime.core.errors import GeIndexError
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder

N, LARGE = dims.symbol("n"), 70_001


def compiled(inputs, carried, step, **options):
    """Return the model of `for i in range(trips): carried = step(b, i, *inputs)`."""
    b = Builder()
    trips, given = b.input("trips", INT64, ()), [b.input(f"x{at}", *x) for at, x in enumerate(inputs)]
    results = repeat(b, trips, given[:carried], lambda i, *own: step(b, i, *own, *given[carried:]))
    return ge.compile(b.finish({f"y{at}": x for at, x in enumerate(results)}), **options)


def source_of(model, *arrays):
    """Return the text of a model's nest, or ""."""
    feeds = {"trips": np.int64(1)} | {f"x{at}": x for at, x in enumerate(arrays)}
    return "".join(nest.source.text for nest in model.plan(feeds).nests.values())


def test_points_that_settle_take_no_more_trips():
    def collatz(b, i, x, steps):
        one, two, three = (b.scalar(number, INT64) for number in (1, 2, 3))
        goes_on, is_odd = b.apply("less", one, x), b.cast(b.apply("bitwise_and", x, one), BOOL)
        up, down = b.apply("add", b.apply("multiply", x, three), one), b.apply("floor_divide", x, two)
        return [b.where(goes_on, b.where(is_odd, up, down), x), b.apply("add", steps, b.cast(goes_on, UINT8))]

    model = compiled([(INT64, (N,)), (UINT8, (N,))], 2, collatz)
    for size, trips in [(0, 5), (1, 9), (67, 0), (67, 8), (LARGE, 17), (LARGE, 10**7)]:
        x, steps = given = np.arange(size), np.zeros(size, np.uint8)
        for _ in range(min(trips, 400)):
            x, steps = np.where(x > 1, np.where(x & 1, 3 * x + 1, x // 2), x), steps + (x > 1)
        assert trips < 400 or x.max() == 1
        np.testing.assert_equal(model(np.int64(trips), *given), (x, steps))
    assert "settled" in source_of(model, *given)


def test_points_that_trade_places_have_not_settled():
    model = compiled([(FLOAT32, (N,))] * 2, 2, lambda b, i, x, y: [b.apply("negative", y), x])
    x, y = np.random.default_rng(0).random((2, LARGE), np.float32)
    np.testing.assert_equal(model(np.int64(33), x, y), (-y, x))
    assert "settled" in source_of(model, x, y)


def test_scalars_that_change_reach_every_trip_and_are_checked():
    def horner(b, i, y, x, terms):
        return [b.apply("add", b.apply("multiply", y, x), element(b, terms, i))]

    model = compiled([(FLOAT32, (N, 3)), (FLOAT32, (N, 3)), (FLOAT32, (20,))], 1, horner)
    x, terms = np.random.default_rng(0).random((LARGE, 3), np.float32), np.zeros(20, np.float32)
    terms[-3:] = 2, 3, 5  # nothing changes until then
    np.testing.assert_array_equal(model(np.int64(20), x * 0, x, terms), (2 * x + 3) * x + 5, strict=True)
    assert "now." in source_of(model, x, x, terms)
    with pytest.raises(GeIndexError):
        model(np.int64(21), x, x, terms)


def test_other_loops_over_large_arrays_are_kernels():
    def halved(b, i, x):
        return [b.apply("multiply", x, b.scalar(0.5, FLOAT64))]

    def centred(b, i, x):
        return [b.apply("subtract", x, b.reduce(table.Max, x, [0]))]

    x = np.arange(float(LARGE))
    for step, disabled, expected in [(halved, "pointwise_loops", x / 4), (centred, (), x - x.max())]:
        model = compiled([(FLOAT64, (N,))], 1, step, disable=disabled)
        np.testing.assert_array_equal(model(np.int64(2), x), expected)
        assert not source_of(model, x)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
def test_a_users_loop_with_functions_casts_and_masks(dtype):
    def orbit(z, turn):
        z, last, seen = z.copy(), np.zeros(z.shape, np.int16), np.zeros(z.shape, np.float16)
        for i in range(300):
            z = 0.5 * np.exp(-z * z) + turn / (i + 1)
            last[z.real * 0 + i < 200] = i
            seen += (last & 1).astype(np.float16)
        return z, last, seen

    z = np.linspace(0, 1, LARGE).astype(dtype)
    function, turn = ge.jit(orbit), 0.25j if z.dtype.kind == "c" else 0.25
    for got, expected in zip(function(z, turn), orbit(z[:1].repeat(2), turn), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected[0], rtol=16 * np.finfo(dtype).eps)  # every orbit ends alike
    (loop,) = last_call_of(function).loops
    assert ["now." in nest.source.text for nest in loop.plan.nests.values()] == [True]
