"""Every op in a nest, in every dtype, against the reference engine and NumPy's generators."""

import numpy as np
import pytest
from nesting import compare, in_a_loop, run_nest

import geruntime as ge
from geruntime.core.dtypes import DTYPES, FLOAT64, INT64, UINT64
from geruntime.devices.cpu.nests import scalars
from geruntime.graph import dims, draws, table
from geruntime.graph.builder import Builder
from geruntime.graph.op import OPS
from geruntime.graph.reference import run_reference
from geruntime.graph.reference_ops import cast

EDGES = [0, -0.0, 1, -1, 2, 3, -3, 0.5, -0.5, 2.5, 0.1, 7, -8, 31, 32, 63, 64, 127, -128, 255, 1e-7, 65520]
EDGES += [2**31, -(2**31), 2**32, 2**62, 2**63, -(2**63), 1e30, -1e30, np.inf, -np.inf, np.nan]
FUNCTIONS = [op for op in OPS.values() if isinstance(op, table.Function) and not op.expression]
EXACT = ("floor_divide", "remainder", "fmod")
SOME = ("bool", "int8", "uint16", "uint32", "int64", "uint64", "float32", "float64", "bfloat16", "complex128")


def samples(dtype):
    if dtype.kind == "c":
        return np.array([0.25 + 0.5j, -3 + 1j, 2 - 7j, -0.5j, 1.5], dtype.numpy)
    return cast(np.array(EDGES, np.float64), dtype)


def inputs(b, feeds):
    return [b.input(name, ge.tensor(x).dtype, x.shape) for name, x in feeds.items()]


def function_graph(dtype, functions):
    feeds = dict(
        zip("xy", (grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype))), strict=True)
    )
    b = Builder()
    operands = inputs(b, feeds)
    outputs = in_a_loop(b, lambda: {op.name: b.apply(op, *(operands * 2)[: op.arity]) for op in functions})
    rough = [
        op.name
        for op in functions
        if (op.cost > 4 or op.arity == 3) and op.name not in EXACT and dtype.kind in "fc"
    ]
    return b.finish(outputs), feeds, dict.fromkeys(rough + ["absolute"] * (dtype.kind == "c"), 10)


@pytest.mark.parametrize("dtype", [x for x in DTYPES if x in SOME], ids=str)
def test_every_function(dtype):
    functions = [op for op in FUNCTIONS if dtype.kind in op.accepts and scalars.has_c(op, dtype)]
    compare(*function_graph(dtype, functions))


def test_a_function_needs_nothing_but_its_vector_c(monkeypatch):
    monkeypatch.setitem(scalars._FORMS, "f", {})
    source = compare(*function_graph(FLOAT64, [OPS[name] for name in ("hypot", "less", "remainder")]))
    assert "ge_hypot_f64(" in source


@pytest.mark.parametrize("source", [x for x in DTYPES if x in SOME], ids=str)
def test_every_cast(source):
    b, feeds = Builder(), {"x": samples(source)}
    (x,) = inputs(b, feeds)
    compare(b.finish(in_a_loop(b, lambda: {dtype.name: b.cast(x, dtype) for dtype in DTYPES})), feeds)


def test_dividing_by_an_argument_is_exact():
    x = np.array([0, 1, 6, 7, 8, -1, -7, -8, 2**31, 2**62 + 1, 2**63 - 2, 2**63 - 1, -(2**63)])
    b = Builder()
    dividend, divisor = inputs(b, {"x": x, "d": x[0]})
    graph = b.finish(in_a_loop(b, lambda: {name: b.apply(name, dividend, divisor) for name in EXACT[:2]}))
    for d in (0, 1, -1, 2, 3, 7, -7, 32, 65521, 10**9 + 7, 2**62, 2**62 + 1, 2**63 - 1, -(2**63)):
        assert "ge_divisor_of" in compare(graph, {"x": x, "d": np.int64(d)})


@pytest.mark.parametrize("name", ["bool", "int8", "int64", "float16", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(3, 4), (21, 19), (0, 11)], ids=str)
def test_moves_totals_and_products(name, shape):
    dtype = next(x for x in DTYPES if x == name)
    b, feeds = Builder(), {"x": np.random.default_rng(0).integers(1, 3, shape).astype(dtype.numpy)}
    (x,), (rows, columns) = inputs(b, feeds), shape
    reductions = (
        [table.Sum] + [table.Max, table.Min] * (dtype.kind != "c") + [table.Prod] * (dtype.kind != "f")
    )

    def compute():
        turned = b.transpose(x, (1, 0))
        found = {f"{op.name}{axes}": b.reduce(op, x, axes) for op in reductions for axes in ([0], [1])}
        found["whole"] = b.reduce(table.Sum, turned, [0, 1])
        found["flat"] = b.reshape(turned, (rows * columns,))
        found["joined"] = b.concat([x, b.slice(x, (0, columns - 1), (1, -2), (rows, columns // 2))], 1)
        found["picked"] = b.gather(x, b.constant(np.array([[3, -1, 0]])), 1)
        found["windows"] = b.slide(x, 1, 2, step=2)
        if dtype.kind != "b":
            found["running"] = b.cumsum(x, 0)
        if dtype.itemsize >= 4:
            found |= {"outer": b.matmul(x, turned), "inner": b.matmul(turned, x)}
        return found

    compare(b.finish(in_a_loop(b, compute)), feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_in_blocks(dtype):
    rng, b = np.random.default_rng(0), Builder()
    feeds = {
        "x": rng.integers(-4, 5, (2, 9, 140)).astype(dtype),
        "y": rng.integers(-4, 5, (140, 37)).astype(dtype),
    }
    x, y = inputs(b, feeds)

    def compute():
        turned = b.transpose(y, (1, 0)), b.transpose(b.apply("negative", x), (0, 2, 1))
        return {"plain": b.matmul(x, y), "turned": b.matmul(*turned)}

    assert "ge_product" in compare(b.finish(in_a_loop(b, compute)), feeds)


def test_extremes_keep_a_nan_and_infinities():
    x = np.tile(np.linspace(-1, 1, 45), (5, 1))
    x[1, 3], x[2, 44], x[3], x[4] = np.nan, np.nan, np.inf, -np.inf
    b = Builder()
    (node,) = inputs(b, {"x": x})
    outputs = in_a_loop(b, lambda: {op.name: b.reduce(op, node, [1]) for op in (table.Max, table.Min)})
    compare(b.finish(outputs), {"x": x})


def test_a_product_is_rounded_before_it_is_added():
    b, feeds = Builder(), {"x": np.full(40, 1 + 2.0**-30), "y": np.full(40, -1 - 2.0**-29)}
    x, y = inputs(b, feeds)
    compare(b.finish(in_a_loop(b, lambda: {"z": b.apply("add", b.apply("multiply", x, x), y)})), feeds)


def test_a_users_op():
    ge.register_op("softsign_in_a_nest", numpy=lambda x: x / (1 + np.abs(x)), c="x / (1 + fabs(x))")
    try:
        b, feeds = Builder(), {"x": np.linspace(-3, 3, 7, dtype=np.float32)}
        (x,) = inputs(b, feeds)
        source = compare(b.finish(in_a_loop(b, lambda: {"y": b.apply("softsign_in_a_nest", x)})), feeds)
        assert "softsign" not in source
    finally:
        del OPS["softsign_in_a_nest"]


@pytest.mark.parametrize("n", [3, dims.symbol("n")], ids=str)
def test_a_solve_pivots_and_fails_on_a_singular_matrix(n):
    b = Builder()
    a, right = b.input("a", FLOAT64, (n, n)), b.input("b", FLOAT64, (n, 2))
    graph = b.finish(in_a_loop(b, lambda: {"x": b.add(table.Solve(), a, right)}))
    feeds = {"a": np.array([[0, 2, 1], [1e-20, 1, 5], [3, 1, 1]]), "b": np.arange(1.0, 7).reshape(3, 2)}
    compare(graph, feeds, {"x": 20})
    for run in (run_nest, run_reference):
        with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
            run(graph, feeds | {"a": np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])})


ARGUMENTS = {"integers": (-5, 2**40), "binomial": (90, 0.4), "geometric": (0.2,), "poisson": (14.5,)}


@pytest.mark.parametrize(
    "run", [lambda *given: run_nest(*given)[0], run_reference], ids=["nest", "reference"]
)
def test_draws_are_numpys_stream(run):
    calls = [
        (name, ARGUMENTS.get(name, (0.5, 2.0)[: len(x.parameters)])) for name, x in draws.METHODS.items()
    ]
    calls += [("integers", (0, 6)), ("integers", (3, 4)), ("integers", (-(2**63), 2**63 - 1))]
    b = Builder()
    state = b.input("state", UINT64, ())

    def compute():
        found = {}
        for name, arguments in calls:
            given = [b.scalar(x, INT64 if isinstance(x, int) else FLOAT64) for x in arguments]
            for shape in ((), (3, 11)):
                found[f"{name}{arguments}{shape}"] = draws.draw(b, state, name, shape, *given)
        return found | {"order": b.add(draws.Shuffle(), state, b.iota(30))}

    ours, theirs = np.random.default_rng(7), np.random.default_rng(7)
    got = run(b.finish(in_a_loop(b, compute)), {"state": draws.state_of(ours)})
    for name, arguments in calls:
        for shape in ((), (3, 11)):
            wanted = getattr(theirs, name)(*arguments, size=shape or None)
            np.testing.assert_array_equal(got[f"{name}{arguments}{shape}"], wanted, err_msg=name)
    np.testing.assert_array_equal(got["order"], theirs.permutation(30))
    assert ours.bit_generator.state == theirs.bit_generator.state


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("normal", (0, -1.0)), ("normal", (0, -0.0)), ("uniform", (0, np.inf)), ("integers", (3, 3))],
)
def test_a_parameter_that_numpy_refuses_is_a_fault(name, arguments):
    rng, b = np.random.default_rng(0), Builder()
    with pytest.raises((ValueError, OverflowError)):
        getattr(rng, name)(*arguments)
    feeds = {"state": draws.state_of(rng), "a": np.array(arguments[0]), "b": np.array(arguments[1])}
    state, *given = inputs(b, feeds)
    with pytest.raises(ValueError, match="out of range"):
        run_nest(b.finish(in_a_loop(b, lambda: {"x": draws.draw(b, state, name, (), *given)})), feeds)
