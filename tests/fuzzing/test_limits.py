"""Each limit of docs/limits.md refuses what is past it, and deep graphs within them work."""

import pickle

import numpy as np
import onnx
import pytest

import geruntime as ge
from geruntime.compiler import passes
from geruntime.graph import builder, dims, limits
from geruntime.graph.limits import LimitError
from geruntime.tracing import functions
from tests.onnx.onnx_support import parse
from tests.processes import ROOT

X = np.arange(6, dtype=np.float32)
DYNAMIC = {"x": {0: "n"}}


def calling(depth, calls):
    """Return a model of `depth` functions, each of which calls the next `calls` times."""

    def function(number, callee):
        steps = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(calls))
        return f'<domain: "my", opset_import: ["": 20, "my": 1]> F{number}(v0) => (v{calls}) {{ {steps} }}'

    bodies = [function(i, f"my.F{i + 1}" if i + 1 < depth else "Neg") for i in range(depth)]
    return parse("(float[n] x) => (y) { y = my.F0(x) }" + "\n".join(bodies))


def test_the_page_gives_each_limit():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert f"| `{name}` | {value:,} |" in page


def test_nodes(monkeypatch):
    with pytest.raises(LimitError, match="over 1,000,000 nodes"):
        ge.from_onnx(calling(40, 2))
    monkeypatch.setattr(builder, "MAX_NODES", 50)
    with pytest.raises(LimitError, match="at most 50 nodes"):
        ge.trace(lambda x: sum(x for _ in range(50)), X)


def test_calls(monkeypatch):
    def endless(x):
        while True:
            x = x[:]

    monkeypatch.setattr(functions, "MAX_CALLS", 50)
    with pytest.raises(LimitError, match="at most 50 calls"):
        ge.trace(endless, X)


def test_nesting():
    np.testing.assert_array_equal(ge.compile(ge.from_onnx(calling(limits.MAX_NESTING, 1)))(X), -X)
    with pytest.raises(LimitError, match="over 64 deep"):
        ge.from_onnx(calling(limits.MAX_NESTING + 1, 1))
    cycle = calling(3, 1)
    cycle.functions[2].node[0].CopyFrom(cycle.functions[0].node[0])
    with pytest.raises(ge.GeError, match="calls itself"):
        ge.from_onnx(cycle)


def test_graphs_nested_deeper_than_protobuf_reads():
    model = parse("(float[n] x) => (y) { y = Neg(x) }")
    node = model.graph.node[0]
    for _ in range(1200):
        node = node.attribute.add(name="body", type=onnx.AttributeProto.GRAPH).g.node.add(op_type="Neg")
    with pytest.raises(ge.GeError, match=r"Neg \(y\)"):
        ge.from_onnx(model)


def test_rank():
    def widened(rank):
        return ge.jit(lambda x: -x.reshape(2, 3, *[1] * (rank - 2)).T)

    np.testing.assert_array_equal(widened(limits.MAX_RANK)(X).ravel(), -X.reshape(2, 3).T.ravel())
    with pytest.raises(LimitError, match="at most 32 axes, not 33"):
        widened(limits.MAX_RANK + 1)(X)


def test_elements_are_checked_once_the_sizes_are_known():
    def spread(x):
        return np.broadcast_to(x, (limits.MAX_ELEMENTS // 4, *x.shape))[-1] + 1

    model = ge.jit(spread, dynamic=DYNAMIC)
    np.testing.assert_array_equal(model(X[:4]), X[:4] + 1)
    for refusing in (model, ge.jit(spread)):
        with pytest.raises(LimitError, match=r"broadcast_to.*no array can have the shape \(\d+, 6\)"):
            refusing(X)


def test_a_step_too_long_for_an_offset():
    def function(x):
        return x.reshape(-1, 3)[:: 2**62] + 1

    np.testing.assert_array_equal(ge.jit(function)(X), function(X))
    with pytest.raises(LimitError, match="64 bits"):
        ge.jit(function, dynamic=DYNAMIC)(X)


def test_shape_arithmetic_on_a_huge_fill():
    steps = "c = ConstantOfShape<value = int64[1] {1}>(huge)  s = ReduceSum(c)  y = Reshape(x, s)"
    with pytest.raises(LimitError, match=r"ConstantOfShape \(c\): working out the model's shapes"):
        ge.from_onnx(parse(f"(float[n] x) => (y) {{ {steps} }}", huge=[2**40]))


def test_folding_does_not_double_a_constant_without_end(monkeypatch):
    monkeypatch.setattr(passes, "MAX_FOLDED_ELEMENTS", 10_000)
    steps = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(14))
    model = ge.compile(ge.from_onnx(parse(f"() => (c14) {{ {steps} }}", c0=X)))
    assert model.plan({}).to_dict()["weight_size"] <= 10_000 * X.itemsize
    np.testing.assert_array_equal(model(), np.tile(X, 2**14))


def test_streams():
    np.testing.assert_array_equal(ge.jit(lambda x: -x, streams=limits.MAX_STREAMS)(X), -X)
    with pytest.raises(ge.GeError, match="up to 256"):
        ge.jit(lambda x: -x, streams=limits.MAX_STREAMS + 1)


def test_formulas():
    size = dims.symbol("n")
    for _ in range(limits.MAX_FORMULA_DEPTH):
        size = (size + 1) // 2
    with pytest.raises(LimitError, match="nested over 1,000 deep"):
        size // 2
    for growing in (dims.symbol("n"), sum(map(dims.symbol, "abc")), 2**1000 * dims.symbol("n")):
        with pytest.raises(LimitError, match="over 10,000 factors"):
            list(squares(growing))


def squares(dim):
    for _ in range(20):
        yield (dim := dim * dim)


def test_an_onnx_model_whose_formulas_are_too_large_gets_a_graph_for_each_shape():
    steps = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(20))
    source = ge.from_onnx(parse(f"(float[n] x) => (y) {{ s0 = Shape(x) {steps} y = Reshape(x, s20) }}"))
    assert not isinstance(source, ge.Graph)
    assert ge.compile(source)(X[1:2]).tolist() == [1]


def travels(graph, path):
    """Return a model of `graph`, and those that come of pickling and of saving it."""
    model = ge.compile(graph)
    model.save(path)
    assert len(repr(graph)) + path.stat().st_size < 3000 * len(graph.nodes)
    return model, pickle.loads(pickle.dumps(model)), ge.load_model(path)


def test_a_dimension_nested_dozens_deep_prints_pickles_and_saves(tmp_path):
    def shuffled(x):
        for _ in range(16):
            x = np.concatenate([x[::2], x[1::2]])
        return x

    for model in travels(ge.trace(shuffled, X, dynamic=DYNAMIC), tmp_path / "model.ge"):
        np.testing.assert_array_equal(model(X[:5]), shuffled(X[:5]))


@pytest.mark.parametrize("op", ["Neg", "Transpose"])
def test_a_graph_deeper_than_pythons_stack(op, tmp_path):
    steps = " ".join(f"v{i + 1} = {op}(v{i})" for i in range(1280))
    graph = ge.from_onnx(parse(f"(float[n, 3] v0) => (v1280) {{ {steps} }}"))
    for model in travels(graph, tmp_path / "model.ge"):
        np.testing.assert_array_equal(model(X.reshape(2, 3)), X.reshape(2, 3))


def test_a_file_with_too_many_nodes_is_refused_before_any_is_built(tmp_path, monkeypatch):
    model = parse("(float[n] x) => (y) { a = Neg(x)  b = Neg(a)  y = Neg(b) }")
    onnx.save(model, tmp_path / "m.onnx")
    ge.compile(ge.from_onnx(model)).save(tmp_path / "m.ge")
    for module in ("onnx.functions", "graph.records"):
        monkeypatch.setattr(f"geruntime.{module}.MAX_NODES", 2)
    monkeypatch.delattr(builder.Builder, "add")
    for load, name in ((ge.from_onnx, "m.onnx"), (ge.load_model, "m.ge")):
        with pytest.raises(ge.GeError, match="2 nodes"):
            load(tmp_path / name)
