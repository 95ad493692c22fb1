"""weights= and compute=, in compile, files, compare and the command line."""

import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest

import geruntime as ge
from geruntime.analysis.bench import relative_error
from geruntime.analysis.compare_emulator import Emulator
from geruntime.compiler.options import Options
from geruntime.compiler.product_kernels import BYTES, CODES, HALVES
from geruntime.core.dtypes import BFLOAT16, FLOAT16
from geruntime.frontends.cli import main
from geruntime.graph import composites
from tests.lab.onnx_models import RESHAPE
from tests.onnx.onnx_support import parse
from tests.plans import normal
from tests.quantized_graphs import Cases, correlated, kernels_of

TABLE, HIDDEN = normal(520, 96), normal(96, 400)
IDS = {"ids": np.array([[3, 519, -7, 0, 41]])}
FORMS = [
    ({"weights": "float16"}, HALVES[FLOAT16], 0.52, 1e-3),
    ({"weights": "bfloat16"}, HALVES[BFLOAT16], 0.52, 1e-2),
    ({"weights": "int8"}, CODES[8, False], 0.29, 0.015),
    ({"weights": "int4"}, CODES[4, False], 0.2, 0.13),
    ({"weights": "int8", "compute": "int8"}, BYTES, 0.29, 0.02),
    ({"weights": "int4", "compute": "int8"}, CODES[4, True], 0.2, 0.13),
]


def tied():
    """A table that is also the last product's matrix, as in a language model."""
    steps = """(int64[1, n] ids) => (rows, hidden, logits) {
        rows = Gather(table, ids)  hidden = MatMul(rows, w)  turned = Transpose(table)  logits = MatMul(rows, turned)
    }"""
    return parse(steps, table=TABLE, w=HIDDEN)


def int8_rows(weights, *, pairs=False):
    """Round all that has one index along the first axis with one scale. Pairs lie along the second."""
    peaks = [weights, weights[:, ::2] + weights[:, 1::2]] if pairs else [weights]
    largest = np.max([np.abs(x).max(tuple(range(1, x.ndim)), keepdims=True) for x in peaks], 0)
    scales = largest / np.float32(127)
    return np.rint(weights / scales) * scales.astype(float)


def uint8_rows(x):
    low, high = np.minimum(x.min(-1, keepdims=True), 0), np.maximum(x.max(-1, keepdims=True), 0)
    step = -low / np.float32(255) + high / np.float32(255)
    zero = np.rint(-low / step)
    return ((np.rint(x / step) + zero).clip(0, 255) - zero) * step.astype(float)


@pytest.mark.parametrize(("options", "kernel", "share", "bound"), FORMS, ids=str)
def test_a_model_runs_narrow_and_is_saved_narrow(options, kernel, share, bound, tmp_path):
    graph, rows = ge.from_onnx(tied()), TABLE[IDS["ids"]]
    model = ge.compile(graph, **options)
    got = model.run(IDS)
    for actual, expected in zip(got.values(), (rows, rows @ HIDDEN, rows @ TABLE.T), strict=True):
        assert bound / 20 < relative_error(expected, actual) < bound
    assert kernels_of(model.plan(IDS)) == [kernel, kernel]

    emulator = Emulator(graph, Options.checked(**options))
    emulated = emulator.outputs(IDS, [layer.name for layer in emulator.layers])
    assert max(map(relative_error, emulated, got.values())) < 1e-6

    model.save(tmp_path / "model.ge")
    assert (tmp_path / "model.ge").stat().st_size < share * (TABLE.nbytes + HIDDEN.nbytes) + 8000
    for again in (ge.load_model(tmp_path / "model.ge"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(again.run(IDS), got)


def test_the_numbers_are_those_that_the_manual_describes():
    x, other, filters, image = normal(5, 96), normal(96, 7), normal(6, 4, 3, 3), normal(2, 4, 5, 5)

    def products(x, other, image):
        return x @ HIDDEN, HIDDEN.T @ x.T, HIDDEN.T @ x[0], x @ other, ge.ops.conv(image, filters)

    graph = ge.trace(products, x, other, image)
    for options, left, right, seen in [
        ({"weights": "int8"}, x, other, image),
        ({"compute": "int8"}, uint8_rows(x), int8_rows(other.T).T, int8_rows(image)),
    ]:
        narrow, narrow_filters = (int8_rows(w, pairs="compute" in options) for w in (HIDDEN.T, filters))
        expected = (
            left @ narrow.T,
            narrow @ left.T,
            narrow @ left[0],
            left @ right,
            correlated(seen, narrow_filters, 0, 1, 1, 1),
        )
        assert max(map(relative_error, expected, ge.compile(graph, **options)(x, other, image))) < 1e-6


def test_float64_and_float16_graphs_keep_their_dtypes():
    x, half = normal(3, 96, dtype=float), HIDDEN.astype(np.float16)
    graph = ge.trace(lambda x: (x @ HIDDEN.astype(float), x.astype(np.float16) @ half), x)
    wide, narrow = ge.compile(graph, weights="int8")(x)
    assert (wide.dtype, narrow.dtype) == (np.float64, np.float16)
    assert relative_error(x @ int8_rows(HIDDEN.T).T, wide) < 1e-6
    assert relative_error(x @ int8_rows(half.T.astype(np.float32)).T, narrow) < 1e-3
    rounded = HIDDEN.astype(ml_dtypes.bfloat16).astype(float)
    assert relative_error(x @ rounded, ge.compile(graph, weights=ml_dtypes.bfloat16)(x)[0]) < 1e-6


def test_rows_of_zeros_and_values_that_no_form_holds():
    x, huge, sparse = normal(3, 96), HIDDEN * 1e5, HIDDEN * (np.arange(400) > 9)
    x[1], x[2, 5], masked = 0, np.nan, np.where(HIDDEN > 3, -np.inf, HIDDEN)
    graph = ge.trace(lambda x: (x @ sparse, x @ huge, x @ masked), x)
    wide = ge.compile(graph)(x)
    for options in ({"weights": "float16"}, {"compute": "int8"}, {"weights": "int4", "compute": "int8"}):
        got = ge.compile(graph, **options)(x)
        assert not got[0][1].any()
        assert not got[0][0, :10].any()
        assert np.isnan(got[0][2]).all()
        assert relative_error(wide[1], got[1]) < 0.15
        np.testing.assert_array_equal(got[2], wide[2])


def test_products_in_a_loop():
    b = Cases()
    x, weights = normal(2, 200), normal(200, 200) / 14
    start, count = b.fed(x), b.scalar(0, ge.tensor(0).dtype)
    with b.body() as body:
        carried, trips = b.parameter(start.dtype, start.shape), b.parameter(count.dtype, ())
        successor, more = (
            composites.matmul(b, carried, b.constant(weights)),
            b.apply("add", trips, b.scalar(1, count.dtype)),
        )
        go_on = b.apply("less", more, b.scalar(3, count.dtype))
    first = b.apply("less", count, b.scalar(3, count.dtype))
    result, _ = b.loop(first, body, go_on, {carried: (start, successor), trips: (count, more)})
    b.expect("y", result, x @ np.linalg.matrix_power(int8_rows(weights.T).T, 3), 1e-4)
    assert kernels_of(b.plan(weights="int8")) == [CODES[8, False]]
    report = ge.compare(b.graph(), b.feeds, weights="int4")
    assert report.nodes[report.first_bad].total_error == pytest.approx(report.error, rel=1e-3)


def test_keep_and_names():
    graph, rows = ge.from_onnx(tied()), TABLE[IDS["ids"]]
    got = ge.compile(graph, weights="int8", keep=["rows", "logits"]).run(IDS, fetch="w")
    assert relative_error(rows @ TABLE.T, got["logits"]) < 1e-6
    assert relative_error(int8_rows(HIDDEN.T).T, got["w"]) < 1e-7
    np.testing.assert_array_equal(ge.compile(graph, weights="int4", keep="table").run(IDS)["rows"], rows)


def test_the_wide_weights_die():
    graph = ge.trace(lambda x: x @ (HIDDEN + 1), normal(2, 96))
    (wide,) = (weakref.ref(node.op.value) for node in graph.nodes if node.shape == HIDDEN.shape)
    model = ge.compile(graph, weights="int4")
    del graph
    gc.collect()
    assert wide() is None
    assert model(normal(2, 96)).shape == (2, 400)


def test_onnx_feeds_that_need_another_graph():
    steps = "(float[n, 96] x, float[n, 400] bias) => (y) { p = MatMul(x, w)  y = Add(p, bias) }"
    x, bias = normal(3, 96), normal(1, 400)
    got = ge.compile(ge.from_onnx(parse(steps, w=HIDDEN)), weights="int8")(x, bias)
    assert relative_error(x @ int8_rows(HIDDEN.T).T + bias, got) < 1e-6
    assert ge.compile(ge.from_onnx(RESHAPE), weights="int4")(normal(6), np.array([2, 3])).shape == (2, 3)


def test_compare_finds_the_product_that_does_harm():
    spiky = HIDDEN.copy()
    spiky[0] = 1e3  # which takes all of each column's range, and meets only zeros

    def two(x):
        mild = x @ HIDDEN
        harmful = x @ spiky
        return mild + harmful

    feeds = {"x": normal(4, 96) * (np.arange(96) > 0)}
    graph = ge.trace(two, **feeds)
    report = ge.compare(graph, feeds, weights="int8", compute="int8", tolerance=0.05)
    assert (report.first_bad, report.keep) == ("harmful", ["harmful"])
    assert report.kept_error < 0.02 < 0.4 < report.error
    assert "With int8 weights and int8 products the error is" in repr(report)
    again = ge.compare(graph, feeds, **report.options, keep=report.keep, tolerance=0.05)
    assert (again.error, again.keep, again.nodes["harmful"].own_error) == (report.kept_error, ["harmful"], 0)


def test_mistakes_are_named():
    graph = ge.from_onnx(tied())
    with pytest.raises(
        ge.GeError, match="weights= must be bfloat16, float16, int8, int4 or None, got 'int3'"
    ):
        ge.compile(graph, weights="int3")
    with pytest.raises(ge.GeError, match="compute= must be int8 or None"):
        ge.compile(graph, compute="int4")
    with pytest.raises(ge.GeError, match=r"geruntime\.trace"):
        ge.jit(lambda x: x @ HIDDEN, weights="int8")
    with pytest.raises(ge.GeError, match=r"geruntime\.trace"):
        ge.compare(ge.jit(lambda x: x @ HIDDEN), {"x": normal(2, 96)}, weights="int8")
    with pytest.raises(ge.GeError, match="give the graph"):
        ge.compare(ge.compile(graph, weights="int8"), IDS, weights="int4")


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tied(), "tied.onnx")
    np.savez("ids.npz", **IDS)
    assert (
        main(["run", "tied.onnx", "ids.npz", "--weights", "int4", "--compute", "int8", "-o", "out.npz"]) == 0
    )
    expected = ge.compile(ge.from_onnx(tied()), weights="int4", compute="int8").run(IDS)
    with np.load("out.npz") as saved:
        np.testing.assert_equal(dict(saved), expected)


@pytest.mark.parametrize("options", [{"compute": "int8"}, {"weights": "int4", "compute": "int8"}], ids=str)
def test_a_row_is_the_same_in_any_batch(options, set_threads):
    x = normal(70, 96)
    model = ge.compile(ge.trace(lambda x: np.tanh(x @ HIDDEN), x, dynamic={"x": {0: "n"}}), **options)
    whole = model(x)
    for threads in (1, 3):
        set_threads(threads)
        for rows in (0, 1, 2, 3, 4, 5, 7, 31, 32, 33, 1):  # across the edges of blocks and of buckets
            np.testing.assert_array_equal(model(x[:rows]), whole[:rows])
