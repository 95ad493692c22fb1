import math

import numpy as np
import pytest

import geruntime as ge
from geruntime.analysis import bench
from geruntime.analysis import compare as comparing
from geruntime.analysis.bench import Trials, relative_error
from geruntime.analysis.compare_search import Search
from tests.lab.onnx_models import two_blocks
from tests.onnx.onnx_support import parse
from tests.plans import normal

W = normal(16, 16) / 4


def l2(expected, actual):
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def planted(x):
    h = np.tanh(x @ W) * 20
    harmless = np.tanh(h**5)
    powers = np.exp(h)
    total = powers.sum(axis=-1, keepdims=True)
    weights = powers / total
    return (weights + harmless) @ W


@pytest.fixture
def compiles(monkeypatch):
    calls = []
    monkeypatch.setattr(bench, "compile", lambda *a, **k: calls.append(k) or ge.compile(*a, **k))
    return calls


def test_a_planted_overflow_is_named_and_mended(compiles):
    x = normal(8, 16)
    graph = ge.trace(planted, x)
    report = ge.compare(graph, {"x": x}, precision="float16")
    assert (report.error, report.first_bad, report.keep) == (
        math.inf,
        "powers",
        ["powers", "total", "weights"],
    )
    assert len(compiles) == 3
    mended = ge.compile(graph, precision="float16", keep=report.keep)(x)
    assert l2(planted(x), mended) == pytest.approx(report.kept_error, rel=0.01)
    assert report.kept_error < 1e-2
    h = ge.compile(graph, precision="float16").run({"x": x}, fetch="h")["h"]
    assert report.nodes["powers"].overflows == np.count_nonzero(np.exp(h) >= 65520) > 0
    assert report.nodes["powers"].flushed == np.count_nonzero(np.exp(h) <= 2**-25) > 0
    assert (report.nodes["total"].overflows, report.nodes["total"].inherited_error) == (0, math.inf)


def test_a_harmless_overflow_is_counted_and_not_blamed(compiles):
    x = normal(8, 16) * 50
    report = ge.compare(ge.trace(lambda x: np.tanh(x**3), x), {"x": x})
    assert (report.first_bad, report.keep, len(compiles)) == (None, [], 2)
    assert sum(row.overflows for row in report.nodes.values()) > 0
    assert "within the tolerance" in repr(report)


def test_own_error_is_apart_from_inherited_error():
    def cancel(x):
        raised = x + 1000
        lowered = raised - 1000
        return lowered * 3

    x = normal(64).astype(np.float16).astype(np.float32)
    report = ge.compare(ge.jit(cancel), {"x": x})
    raised, lowered = report.nodes["raised"], report.nodes["lowered"]
    low = (x.astype(np.float16) + np.float16(1000)).astype(np.float32)
    assert (raised.inherited_error, raised.own_error) == (0, pytest.approx(l2(x + 1000, low)))
    assert (lowered.own_error, lowered.inherited_error) == (0, pytest.approx(l2(x, low - 1000), rel=1e-3))
    # The error that spoils the output is the smallest of all where it arises.
    assert (report.first_bad, report.keep) == ("raised", ["raised", "lowered"])


def test_onnx_nodes_are_reported_with_their_module_path():
    report = ge.compare(ge.from_onnx(two_blocks()), {"x": normal(3, 8)})
    assert (report.first_bad, report.keep) == ("node_square", ["node_square", "node_y"])
    assert "net.1.norm (node_square)" in repr(report)
    assert list(report.nodes) == ["node_h", "node_t", "node_u", "node_square", "node_y"]


def test_the_worst_of_several_feeds_counts():
    def f(x):
        square = x * x
        return np.sqrt(square)

    tame, wild = {"x": normal(4)}, {"x": np.float32([1, 300, 400])}
    assert ge.compare(ge.jit(f), [tame]).first_bad is None
    report = ge.compare(ge.jit(f), [tame, wild, wild])
    assert (report.first_bad, report.nodes["square"].overflows) == ("square", 4)


def test_eight_bits_keep_the_product_that_meets_an_outlier():
    outlier = np.ones(16, np.float32)
    outlier[0] = 1e6
    undoing = W / outlier[:, None]

    def f(x):
        first = x @ W
        second = (first * outlier) @ undoing
        return second @ W

    report = ge.compare(ge.jit(f), {"x": normal(8, 16)}, precision="e4m3fn", tolerance=0.15)
    assert (report.first_bad, report.keep) == ("second", ["second"])
    assert report.nodes["second"].flushed > 0


def test_small_errors_that_add_up_blame_no_node_alone():
    def chain(x):
        for _ in range(12):
            x = x * 1.0078125
        return x

    report = ge.compare(ge.jit(chain), {"x": normal(4096)}, precision="bfloat16", tolerance=6e-3)
    assert report.error > 6e-3 >= report.kept_error
    assert not report.is_sole_cause
    assert report.first_bad in report.nodes
    assert 0 < len(report.keep) < 12


def test_it_says_so_when_no_short_list_will_do(monkeypatch):
    monkeypatch.setattr(comparing, "MAX_KEEP", 2)
    report = ge.compare(ge.jit(planted), {"x": normal(8, 16)})
    assert (report.first_bad, report.keep, report.kept_error) == ("powers", None, None)
    assert "No keep list of up to 2 nodes" in repr(report)


def test_a_list_that_fails_in_the_kernels_is_not_reported(monkeypatch):
    emulated = Trials.emulated_error
    monkeypatch.setattr(Trials, "emulated_error", lambda *a: min(emulated(*a), 1) * 1e-3)
    report = ge.compare(ge.from_onnx(two_blocks()), {"x": normal(3, 8)})
    assert {"node_square", "node_y"} <= set(report.keep)
    assert report.kept_error < 1e-2


def test_a_metric_replaces_the_l2_error():
    x = np.float32([[1, 1.0001, 0], [3, 2, 1]])
    graph = ge.trace(lambda x: x * 2, x)

    def changed_labels(expected, actual):
        return np.mean(expected.argmax(-1) != actual.argmax(-1))

    assert ge.compare(graph, {"x": x}).first_bad is None
    report = ge.compare(graph, {"x": x}, metric=changed_labels, tolerance=0)
    assert (report.error, report.keep, report.kept_error) == (0.5, ["output"], 0)
    hopeless = ge.compare(graph, {"x": x}, metric=lambda expected, actual: 1)
    assert hopeless.keep is None
    assert "in float32 too" in repr(hopeless)


def test_variables_are_compared_and_not_assigned():
    total = ge.Session().variable(np.float32([60000]))
    report = ge.compare(ge.jit(lambda x: total.assign(total + x)), {"x": np.float32([10000])})
    assert (report.error, report.kept_error, total.value[0]) == (math.inf, 0, 60000)


def test_a_model_whose_feeds_decide_a_shape():
    steps = "e = Exp(x)  r = Reshape(e, shape)  y = Log(r)"
    family = ge.from_onnx(parse(f"(float[6] x, int64[2] shape) => (y) {{ {steps} }}"))
    x = np.arange(10, 16, dtype=np.float32)
    report = ge.compare(family, [{"x": x, "shape": np.array(shape)} for shape in ([2, 3], [3, 2])])
    assert report.keep == ["e", "y"]


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        ([3, 4], [3, 4.5], 0.1),
        ([3e300, 4e300], [3e300, 4.5e300], 0.1),
        ([3, 4, -np.inf, np.nan], [3, 4.5, -np.inf, np.nan], 0.1),
        ([1, np.inf], [1, -np.inf], np.inf),
        ([1, 2], [1, np.nan], np.inf),
        ([0], [1], np.inf),
        ([0], [0], 0),
        ([], [], 0),
        ([True, False], [True, True], 1),
    ],
)
def test_relative_error(expected, actual, error):
    assert relative_error(np.array(expected), np.array(actual)) == pytest.approx(error)


def test_the_search_takes_few_trials():
    trials = []

    def error_with(narrow):
        trials.append(narrow)
        return math.hypot(*({"700": 1, "123": 0.5}.get(name, 1e-4) for name in narrow))

    search = Search([str(number) for number in range(1000)], error_with, 1e-2)
    worst = search.worst_first()
    assert (search.first_spoiler(), next(worst), next(worst)) == ("123", "700", "123")
    assert search.pruned(["700", "123", "5"]) == ["700", "123"]
    assert len(trials) < 50


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph": planted}, "expected a graph or a Model"),
        ({"feeds": []}, "feeds must be a dict"),
        ({"feeds": normal(3, 8)}, "feeds must be a dict"),
        ({"feeds": {}}, "input 'x' is missing"),
        ({"precision": "float32"}, "16 or 8 bits"),
        ({"tolerance": -1}, "tolerance= must be"),
        ({"tolerance": "tight"}, "tolerance= must be"),
        ({"metric": "l1"}, "metric= must be a function"),
        ({"metric": np.subtract}, "must return one real number"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compare(**{"graph": ge.from_onnx(two_blocks()), "feeds": {"x": normal(3, 8)}, **changes})


def test_reading_a_dynamic_size_does_not_rename_a_node():
    def f(x):
        square = x * x
        return np.sqrt(square / x.shape[0])

    assert ge.compare(ge.jit(f, dynamic={"x": {0: "n"}}), {"x": np.float32([300])}).first_bad == "square"


def test_an_index_that_rounds_out_of_range_is_a_finding():
    def look_up(table, x):
        index = x.astype(np.int64)
        return table[index]

    report = ge.compare(ge.jit(look_up), {"table": normal(4096), "x": np.float32([4095])})
    assert (report.error, report.first_bad, report.keep) == (math.inf, "index", ["index"])
