"""The prebuilt attention against the reference engine, for each instruction set that runs here or under QEMU."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
from geruntime.core.dtypes import BOOL, FLOAT32, INT64
from geruntime.devices.cpu import backend
from geruntime.devices.cpu.compiler import INCLUDE, compiler_command
from geruntime.devices.cpu.instruction_sets import INSTRUCTION_SETS
from geruntime.graph import dims
from geruntime.graph.attention import attention
from geruntime.graph.builder import Builder
from geruntime.graph.kv_cache import AppendTokens
from geruntime.graph.reference import run_reference
from geruntime.tasks.definitions import PrebuiltTask
from geruntime.transfer import variants
from tests import aarch64
from tests.plans import normal

SOURCE = INCLUDE.parent / "attention" / "attention.c"
# Queries and keys: around a vector, a block, a unit, a span and a tile, and with more queries than keys.
LENGTHS = [(1, 1), (1, 63), (2, 65), (1, 200), (3, 3), (5, 97), (11, 96), (22, 22), (43, 199), (9, 4), (2, 1)]
LENGTHS += [(3, 0), (1, 0), (0, 5)]


def forms(q, k, v, bias):
    attend = ge.ops.attention
    return (
        attend(q, k, v),
        attend(q, k, v, bias, causal=True, scale=0.7),
        attend(q, k, v, bias[:, :, :1] > -1),
        attend(q, k, v, bias[:1] > 1, causal=True),
    )


def operands(queries, keys, dtype, key_size, value_size):
    shapes = (
        (2, 6, queries, key_size),
        (2, 2, keys, key_size),
        (2, 2, keys, value_size),
        (2, 6, queries, keys),
    )
    q, k, v, bias = (normal(*shape, dtype=dtype) for shape in shapes)
    bias[1, ..., : keys * 3 // 4] = -np.inf  # whole tiles and spans
    return {"q": q, "k": k, "v": v[::-1].copy(), "bias": bias}


@cache
def graph_of(*kind):
    dynamic = {"q": {2: "t"}, "k": {2: "s"}, "v": {2: "s"}, "bias": {2: "t", 3: "s"}}
    return ge.trace(forms, *operands(3, 4, *kind).values(), dynamic=dynamic)


def prebuilt(plan):
    return [task for task in plan.tasks if isinstance(task, PrebuiltTask)]


def assert_like_reference(model, graph, feeds):
    for got, wanted in zip(model.run(feeds).values(), run_reference(graph, feeds).values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=100 * np.finfo(got.dtype).eps, strict=True)


def check_every_edge(*kind):
    graph = graph_of(*kind)
    model = ge.compile(graph)
    for lengths in LENGTHS:
        assert_like_reference(model, graph, feeds := operands(*lengths, *kind))
    assert sum("attend" in task.instruction.symbol for task in prebuilt(model.plan(feeds))) == 4


@pytest.mark.parametrize("variant", variants.SUPPORTED_VARIANTS)
@pytest.mark.parametrize("kind", [("f4", 32, 112), ("f4", 5, 11), ("f8", 16, 48)], ids=str)
def test_every_edge_is_the_references(variant, kind, monkeypatch):
    before = variants.active_variant()
    variants.limit_variant(variant)
    kernels = backend.attention_kernels()
    variants.limit_variant(before)
    monkeypatch.setattr(backend, "attention_kernels", lambda: kernels)
    check_every_edge(*kind)


def test_with_the_blocks_of_avx512(monkeypatch, tmp_path):
    """Vectors of any width are correct on any processor, so only the instructions differ from the real thing."""
    settings = [*INSTRUCTION_SETS["avx512"].product_flags(4), "-DREGISTER=f32", "-DVARIANT=test"]
    flags = ["-shared", "-fPIC", "-Wno-psabi", f"-I{INCLUDE}", "-o", tmp_path / "attention.so"]
    subprocess.run([*compiler_command(), SOURCE, *settings, *flags], check=True)
    library = ctypes.CDLL(tmp_path / "attention.so")
    symbols = ("ge_attend_f32", "ge_join_spans_f32")
    kernels = {name: ctypes.cast(library[f"{name}_test"], ctypes.c_void_p).value for name in symbols}
    monkeypatch.setattr(backend, "attention_kernels", lambda: kernels)
    check_every_edge("f4", 16, 32)


@aarch64.needs_tools
@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.exhaustive)])
def test_neon_under_qemu(dtype, tmp_path):
    itemsize = np.dtype(dtype).itemsize
    settings = [
        *INSTRUCTION_SETS["neon"].product_flags(itemsize),
        f"-DREGISTER=f{8 * itemsize}",
        "-DVARIANT=neon",
    ]
    flags = ["-O1", "-static", f"-I{INCLUDE}", f"-I{SOURCE.parent}", "-o", tmp_path / "driver"]
    subprocess.run(
        [aarch64.COMPILER, Path(__file__).with_name("attention_driver.c"), *settings, *flags], check=True
    )
    for lengths in [(2, 70), (7, 101)]:
        feeds = operands(*lengths, dtype, 16, 48)
        graph = ge.trace(lambda q, k, v, bias: forms(q, k, v, bias)[1], *feeds.values())
        plan, (q, k, v, bias) = ge.compile(graph).plan(feeds), feeds.values()
        attend, *join = prebuilt(plan)
        scale = np.array(0.7, dtype)
        written = [bytes(plan.sizes(buffer.nbytes)) for buffer in attend.instruction.writes]
        parts = written + [x.tobytes() for x in (q, k, v, k, v, bias, scale, scale, scale)]
        head = np.array(
            [*attend.tiling_data, attend.units, sum(task.units for task in join), *map(len, parts)]
        )
        got = subprocess.check_output([aarch64.EMULATOR, tmp_path / "driver"], input=b"".join([head, *parts]))
        (wanted,) = run_reference(graph, feeds).values()
        np.testing.assert_allclose(
            np.frombuffer(got, dtype), wanted.swapaxes(1, 2).ravel(), atol=100 * np.finfo(dtype).eps
        )


def test_operands_are_read_where_they_lie():
    graph = graph_of("f4", 16, 32)
    model = ge.compile(graph)
    for lengths in [(1, 70), (20, 101)]:
        feeds = operands(*lengths, "f4", 16, 32)
        for turned in (np.asfortranarray, lambda x: np.repeat(x, 2, 2)[:, :, ::-2]):
            strided = {name: turned(x) for name, x in feeds.items()}
            assert_like_reference(model, graph, strided)
            assert not model.plan(strided).notes


def step(q, k, v, past_k, past_v):
    keys, values = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    return ge.ops.attention(q, keys, values, causal=True), keys, values


@pytest.mark.parametrize("streams", [1, 2])
@pytest.mark.parametrize("count", [1, 3], ids=["dropped", "returned"])
def test_only_the_attention_touches_the_past(count, streams):
    def fed(tokens, past):
        shapes = (2, 4, tokens, 16), *[(2, 2, length, size) for length in (tokens, past) for size in (16, 32)]
        return dict(
            zip(["q", "k", "v", "past_k", "past_v"], (normal(*shape) for shape in shapes), strict=True)
        )

    dynamic = {name: {2: "past" if "past" in name else "tokens"} for name in fed(2, 3)}
    graph = ge.trace(
        lambda q, k, v, past_k, past_v: step(q, k, v, past_k, past_v)[:count],
        *fed(2, 3).values(),
        dynamic=dynamic,
    )
    model = ge.compile(graph, streams=streams)
    for lengths in [(7, 0), (1, 7), (1, 63), (1, 64), (1, 65), (3, 127), (70, 97), (0, 9), (1, 0)]:
        assert_like_reference(model, graph, feeds := fed(*lengths))
    assert_like_reference(
        model, graph, feeds | {name: fed(1, 140)[name][:, :, ::2] for name in ("past_k", "past_v")}
    )
    program = model.plan(feeds).program
    readers = [x for x in program.instructions if not set(program.inputs[3:]).isdisjoint(x.reads)]
    assert [x.symbol for x in readers] == ["ge_attend_f32"]


@pytest.mark.parametrize("queries", [1, 20])
def test_values_at_the_edge_of_the_range_do_not_overflow_and_nan_keeps_to_its_row(queries):
    q, k, v = np.zeros((2, queries, 16), "f4"), normal(2, 300, 16), np.full((2, 300, 16), 3e38, "f4")
    q[1, 0, 3] = np.nan
    expected = np.full(q.shape, 3e38, "f4")
    expected[1, 0] = np.nan
    model = ge.compile(ge.trace(lambda q, k, v: ge.ops.attention(q, k, v), q, k, v))
    np.testing.assert_allclose(model(q, k, v), expected, rtol=1e-5)


@pytest.mark.parametrize("disable", [(), "tile_attention"])
@pytest.mark.parametrize("size", [16, 5])
def test_each_row_of_a_batch_appends_at_its_own_start(size, disable, tmp_path):
    b, (held, tokens, spare) = Builder(), map(dims.symbol, ("held", "tokens", "spare"))
    q, starts = b.input("q", FLOAT32, (3, 4, tokens, size)), b.input("starts", INT64, (3, 1, 1, 1))
    caches = {}
    for name in "kv":
        past, new = (b.input(f"{n} {name}", FLOAT32, (3, 2, n, size)) for n in (held, tokens))
        caches[name] = b.add(AppendTokens(held + spare), past, new, starts)
    mask = b.input("spare", BOOL, (spare,))
    seen = b.concat([b.broadcast_to(b.scalar(True, BOOL), (held,)), mask], 0)
    graph = b.finish({"y": attention(b, q, *caches.values(), seen), **caches})
    ge.compile(graph, disable=disable).save(tmp_path / "model.ge")
    model = ge.load_model(tmp_path / "model.ge")
    for values in [(0, 5, 5), (70, 1, 1), (130, 1, 0), (100, 20, 7), (9, 0, 3)]:
        sizes = dims.Sizes(dict(zip(("held", "tokens", "spare"), values, strict=True)))
        feeds = {name: normal(*sizes.shape(x.shape)) for name, x in graph.inputs.items()}
        feeds["tokens v"], feeds["held v"] = -feeds["tokens v"], -feeds["held v"]
        feeds |= {"spare": feeds["spare"] > 0, "starts": np.reshape([999, 66, -4], (3, 1, 1, 1))}
        assert_like_reference(model, graph, feeds)
    plan = model.plan(feeds)
    assert (bool(prebuilt(plan)), plan.reference_nodes) == (not disable, [])


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize(("dtype", "kept", "denormal"), [("float32", 78, 90), ("float64", 698, 715)])
def test_a_small_weight_counts_unless_it_is_a_denormal(queries, dtype, kept, denormal):
    q, k = np.zeros((1, 1, queries, 16), dtype), np.zeros((1, 1, 3, 16), dtype)
    v, bias = np.eye(3, 16, dtype=dtype)[None, None], -np.array([0, kept, denormal], dtype)
    weights = ge.jit(ge.ops.attention)(q, k, v, bias)[0, 0, :, :3]
    np.testing.assert_allclose(weights, [[1, np.exp(-kept), 0]] * queries, rtol=1e-5)
