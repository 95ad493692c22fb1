"""Every row of the op table, in every dtype that it accepts, in generated code against the reference engine."""

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import DTYPES, FLOAT64
from geruntime.graph.builder import Builder
from geruntime.graph.op import OPS
from geruntime.graph.reference import run_reference
from geruntime.graph.reference_ops import cast, is_narrow, widen
from geruntime.graph.table import ComplexPart, Function

EDGES = [
    0,
    -0.0,
    1,
    -1,
    2,
    3,
    -3,
    0.5,
    -0.5,
    1.5,
    2.5,
    0.1,
    7,
    -8,
    31,
    32,
    64,
    100,
    127,
    -128,
    255,
    464,
    465,
    1e-7,
]
EDGES += [65520, 2**31, -(2**31), 2**63, -(2**63), 1e30, -1e30, 1 + 2**-8 + 2**-40, np.inf, -np.inf, np.nan]
ELEMENTWISE = [op for op in OPS.values() if isinstance(op, Function)]
APPROXIMATE = {op for op in ELEMENTWISE if op.cost >= 20 or op.arity == 3} - {
    OPS[x] for x in ("floor_divide", "remainder", "fmod")
}
# One dtype for each way of computing; the casts and the reductions below take all 19.
SOME = [
    dtype
    for dtype in DTYPES
    if dtype in ("bool", "int8", "uint16", "int64", "float32", "float64", "bfloat16", "complex64")
]


def samples(dtype):
    values = cast(np.array(EDGES, np.float64), dtype)
    return values + np.roll(values, 5).real.clip(-9, 9) * 1j if dtype.kind == "c" else values


def compare(builder, outputs, feeds, approximate=()):
    graph = builder.finish(outputs)
    model = ge.compile(graph)
    got = model.run(feeds)
    for name, wanted in run_reference(graph, feeds).items():
        assert got[name].dtype == wanted.dtype
        if name in approximate:
            # The headers' own tests hold each function to its bound in ulps.
            tolerance = 2**-7 if is_narrow(outputs[name].dtype) else 10 * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(
                widen(got[name]), widen(wanted), rtol=tolerance, atol=1e-38, err_msg=name
            )
        else:
            np.testing.assert_array_equal(widen(np.asarray(got[name])), widen(wanted), err_msg=name)
    return {node.op.name for node in model.plan(feeds).reference_nodes}


@pytest.mark.parametrize("dtype", SOME, ids=str)
def test_elementwise_ops(dtype):
    with np.errstate(invalid="ignore"):
        x, y = (grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype)))
    if (
        dtype.kind == "c"
    ):  # products of infinities are C's business, and NumPy's FMA may differ in the last bit
        x, y = (
            np.round(np.nan_to_num(z, posinf=9, neginf=-9).view(np.float32).clip(-99, 99)).view(z.dtype)
            for z in (x, y)
        )
    b = Builder()
    operands = b.input("x", dtype, x.shape), b.input("y", dtype, y.shape)
    outputs = {
        op.name: b.apply(op, *(operands * 2)[: op.arity])
        for op in ELEMENTWISE
        if dtype.kind in op.accepts and not op.expression
    }
    outputs["where"] = b.where(operands[0], *operands)
    if dtype.kind == "c":
        outputs |= {f"part{part}": b.add(ComplexPart(part), operands[0]) for part in (False, True)}
    approximate = {"f": [op.name for op in APPROXIMATE], "c": ["absolute", "exp", "log", "sqrt"]}.get(
        dtype.kind, []
    )
    declined = compare(b, outputs, {"x": x, "y": y}, approximate)
    assert bool(declined) == (dtype.kind == "c")
    assert not declined & {
        "add",
        "multiply",
        "divide",
        "absolute",
        "conjugate",
        "complex_part",
        "where",
        "exp",
        "log",
        "sqrt",
    }


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast_inside_a_graph(source):
    with np.errstate(invalid="ignore"):
        x = samples(source)
    b = Builder()
    node = b.input("x", source, x.shape)
    assert not compare(b, {dtype.name: b.cast(node, dtype) for dtype in DTYPES}, {"x": x})


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_moves_and_reduces(dtype):
    x = cast(np.random.default_rng(0).integers(1, 3, (21, 19)).astype(FLOAT64.numpy), dtype)
    b = Builder()
    node, picks = b.input("x", dtype, x.shape), b.constant(np.array([[3, -1, 0]]))
    outputs = {
        "transposed": b.transpose(node, [1, 0]),
        "gathered": b.gather(node, picks, 1),
        "joined": b.concat([node, b.slice(node, (0, 18), (1, -2), (21, 5))], 1),
        "sum": b.reduce(OPS["sum"], node, [1]),
    }
    if dtype.kind != "c":
        outputs |= {"max": b.reduce(OPS["max"], node, [0]), "min": b.reduce(OPS["min"], node, [0, 1])}
    assert compare(b, outputs, {"x": x}) == set()
