"""The random ops have their distributions, and draw anew when they should."""

import pickle

import numpy as np
from scipy import stats

import geruntime as ge
from tests.onnx.onnx_support import parse

COUNT = 20_000
DRAWS = f"""(float[n] x) => (uniform, normal, coins, classes, trips) {{
    uniform = RandomUniform<shape = [{COUNT}], low = -1.0, high = 3.0, dtype = 11 SEED>()
    normal = RandomNormalLike<mean = 2.0, scale = 3.0 SEED>(x)
    coins = Bernoulli<dtype = 9 SEED>(x)
    classes = Multinomial<sample_size = {COUNT} SEED>(logits)
    trips = Loop(three, "") <body = b (int64 i, bool c) => (c, y) {{ y = RandomUniformLike<low = 0.0 SEED>(x) }}>
}}"""
CHANCES, X = [0.5, 0.0, 0.125, 0.375], np.full(COUNT, 0.25, np.float32)


def compiled(seed):
    logits = np.float32([[np.log(chance) if chance else -np.inf for chance in CHANCES]])
    return ge.compile(ge.from_onnx(parse(DRAWS.replace("SEED", seed), logits=logits, three=3)))


def test_seeded_draws_have_their_distributions_and_are_independent():
    model = compiled(", seed = 1.0")
    uniform, normal, coins, classes, trips = drawn = [*map(np.asarray, model(X))]
    assert stats.kstest(uniform, stats.uniform(-1, 4).cdf).pvalue > 0.001
    assert stats.kstest(normal, stats.norm(2, 3).cdf).pvalue > 0.001
    assert stats.kstest(trips.ravel(), "uniform").pvalue > 0.001
    assert stats.binomtest(int(coins.sum()), COUNT, 0.25).pvalue > 0.001
    np.testing.assert_allclose(np.bincount(classes[0]) / COUNT, CHANCES, rtol=0.06)
    series = np.vstack([*drawn, np.roll(uniform, 1)])
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 4 / COUNT**0.5


def test_a_seed_fixes_the_series_of_runs_and_no_run_repeats_another(tmp_path):
    def runs(model):
        return np.array([model(X)[1] for _ in range(3)])

    model = compiled(", seed = 1.0")
    series = runs(model)
    assert np.abs(np.corrcoef(series) - np.eye(3)).max() < 4 / COUNT**0.5
    model.save(tmp_path / "m.ge")
    loaded = [ge.load_model(tmp_path / "m.ge") for _ in range(2)]
    for again in (compiled(", seed = 1.0"), *loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(runs(again), series)


def test_the_graphs_of_a_family_go_on_with_one_series():
    family = ge.from_onnx(parse("(float[] x) => (y) { y = RandomUniformLike<seed = 1.0>(x) }"))
    assert not isinstance(family, ge.Graph)
    model = ge.compile(family)
    assert np.mean(model(X) == model(X[np.newaxis])) < 0.01


def test_without_a_seed_each_run_differs_also_in_a_loaded_model(tmp_path):
    compiled("").save(tmp_path / "m.ge")
    model = ge.load_model(tmp_path / "m.ge")
    for first, second in zip(model(X), model(X), strict=True):
        assert np.mean(np.asarray(first) != np.asarray(second)) > 0.3
