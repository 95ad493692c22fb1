import math
from fractions import Fraction

import numpy as np
import pytest

import geruntime as ge
from geruntime.analysis import statistics as module
from geruntime.analysis.statistics import statistics
from geruntime.core.dtypes import DTYPES

LAYOUTS = {
    "dense": lambda t: t,
    "transposed": lambda t: t.transpose(2, 0, 1),
    "stepped backwards": lambda t: t[::-1, 1::2, ::-3],
    "blocked": lambda t: t.to_format("FRACTAL_NZ"),
    "rank 11": lambda t: t[(None,) * 8][..., ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_figures_are_numpys_for_every_dtype_and_layout(dtype, layout, monkeypatch):
    monkeypatch.setattr(module, "PIECE", 50)
    source = np.random.default_rng(0).normal(5, 9, (3, 10, 21))
    source.flat[::7], source.flat[3::50], source.flat[4::90] = 0, np.nan, np.inf
    source[1] = np.nan  # whole pieces with nothing finite
    dense = ge.tensor(source).astype(dtype)
    values = dense.astype("complex128").numpy()
    values = np.asarray(LAYOUTS[layout](ge.tensor(np.abs(values) if dtype.kind == "c" else values.real)))
    finite = values[np.isfinite(values)]

    stats = statistics(LAYOUTS[layout](dense))
    assert (stats.nans, stats.infinities) == (np.isnan(values).sum(), np.isinf(values).sum())
    assert (stats.examined, stats.zeros, sum(stats.histogram)) == (
        values.size,
        (values == 0).sum(),
        finite.size,
    )
    expected = [finite.min(), finite.max(), finite.mean(), finite.std()]
    assert [stats.minimum, stats.maximum, stats.mean, stats.deviation] == pytest.approx(expected, rel=1e-5)


def test_the_histogram_is_numpys():
    values = np.random.default_rng(1).standard_normal(300_000)
    assert statistics(ge.tensor(values)).histogram == tuple(np.histogram(values, module.BINS)[0])


@pytest.mark.parametrize(
    "values",
    [
        np.array([1.7e308, -1.7e308, 1e308]),
        np.array([3e38, -3e38, 1e38], np.float32),
        np.array([1e-44, 3e-44], np.float32),
        np.array([2**63 - 1, -(2**63), 7]),
        np.array([2**64 - 1, 2**62 + 1], np.uint64),
    ],
    ids=lambda values: f"{values.dtype} {values[0]}",
)
def test_nothing_overflows_at_the_ends_of_a_range(values):
    stats, exact = statistics(ge.tensor(values)), list(map(Fraction, values.tolist()))
    scale, mean = max(map(abs, exact)), sum(exact) / len(exact)
    assert (stats.minimum, stats.maximum) == (min(exact), max(exact))
    assert stats.mean / scale == pytest.approx(float(mean / scale), abs=1e-6)
    variance = sum(((x - mean) / scale) ** 2 for x in exact) / len(exact)
    assert stats.deviation / scale == pytest.approx(math.sqrt(variance), abs=1e-6)
    assert stats.histogram[0] == stats.histogram[-1] == 1


def test_one_nan_among_millions_is_counted_though_the_histogram_samples():
    values = np.ones(1 << 22, np.float32)
    values[-2] = np.nan
    stats = statistics(ge.tensor(values))
    assert stats.nans == 1
    assert sum(stats.histogram) < 2 * module.HISTOGRAM_SAMPLE


def test_a_view_larger_than_memory_is_sampled(monkeypatch):
    monkeypatch.setattr(module, "MAX_ELEMENTS", 1 << 16)
    stats = statistics(ge.tensor(np.broadcast_to(np.float32(3), (1 << 20, 1 << 20))))
    assert (stats.examined <= 1 << 16, stats.mean, stats.deviation) == (True, 3, 0)
