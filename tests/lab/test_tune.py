"""ge.tune, with a clock that goes by the bytes that a model reads, so that the choice is the same anywhere."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.analysis import tuning
from geruntime.analysis.bench import relative_error
from geruntime.core import progress
from tests.plans import normal

WEIGHTS, SPIKY = normal(96, 400), normal(96, 16)
SPIKY[0] = 1e3  # which takes all of each column's range, and meets only zeros
FEEDS = {"x": normal(4, 96) * (np.arange(96) > 0)}


def two(x):
    mild = x @ WEIGHTS
    harmful = x @ SPIKY
    return mild, harmful


@pytest.fixture
def graph(monkeypatch):
    monkeypatch.setattr(tuning._Tuner, "_turn", tuning._Tuner._nbytes)
    return ge.trace(two, **FEEDS)


@pytest.mark.parametrize(
    ("tolerance", "options"),
    [
        (0, {}),
        (1e-3, {"weights": "float16"}),
        (0.02, {"weights": "int8", "keep": ["harmful"]}),
        (2, {"weights": "int4"}),
    ],
)
def test_it_takes_the_fastest_form_within_the_tolerance(graph, tolerance, options):
    tuned = ge.tune(graph, FEEDS, tolerance=tolerance)
    assert tuned.options == options
    assert (tuned.candidates[0].options, tuned.speedup > 1) == ({}, bool(options))
    got = tuned.model(**FEEDS)
    np.testing.assert_equal(ge.compile(graph, **tuned.options)(**FEEDS), got)
    assert tuned.error == max(map(relative_error, ge.compile(graph)(**FEEDS), got)) <= tolerance
    assert "chosen" in repr(tuned)
    assert "chosen" in tuned._repr_html_()


def test_a_metric_and_one_bar(graph, monkeypatch):
    reports = []
    monkeypatch.setattr(progress, "listeners", [lambda *report: reports.append(report)])
    tuned = ge.tune(
        ge.compile(graph), [FEEDS] * 2, tolerance=0.1, metric=lambda a, b: relative_error(a[0], b[0])
    )
    assert tuned.options == {"weights": "int4"}
    own = reports[reports.index(("tuning", 0, 11)) :]
    assert own == sorted(own)
    assert [report for report in own if report[0] != "tuning" or report[1] == 11] == [own[-1]]


def test_with_the_real_clock_and_nothing_to_narrow():
    tuned = ge.tune(ge.trace(np.tanh, x := normal(9)), {"x": x})
    assert (tuned.options, tuned.error, tuned.speedup, len(tuned.candidates)) == ({}, 0, 1, 1)
    assert 0 < tuned.candidates[0].seconds < 1
    with pytest.raises(ge.GeError, match=r"geruntime\.trace"):
        ge.tune(ge.jit(two), FEEDS)
