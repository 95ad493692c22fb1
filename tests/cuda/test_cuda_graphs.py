import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.core.dtypes import FLOAT32, INT64
from geruntime.devices.cuda import tiling
from geruntime.devices.cuda.dialect import emit_kernel, with_wide_indices
from geruntime.graph.builder import Builder
from geruntime.graph.reference import run_reference
from tests.arena_checker import check_arena
from tests.cuda.cuda_kernels import KERNELS, attention, everything, normal, softmax
from tests.cuda.user_expressions import all_of_tgmath
from tests.onnx.onnx_support import assert_agrees, parse
from tests.onnx.test_node_suite import SHARDS, cases, check_shard  # noqa: F401 (a fixture)
from tests.plans import seesaw
from tests.programs import programs
from tests.writing_graphs import writing_graph

pytestmark = pytest.mark.usefixtures("gpu")
EXAMPLES = int(os.environ.get("GERUNTIME_EXAMPLES", "15"))


def on_gpu(function, **options):
    return ge.jit(function, device="cuda", **options)


def check_kernel(function, arrays):
    graph = ge.trace(function, *arrays)
    feeds, model = dict(zip(graph.inputs, arrays, strict=True)), ge.compile(graph, device="cuda")
    for got, wanted in zip(model.run(feeds).values(), run_reference(graph, feeds).values(), strict=True):
        if wanted.dtype in (np.float32, np.complex64, np.float64):
            tolerance = 32 * np.finfo(wanted.dtype).eps * np.abs(wanted).max()
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
    plan = model.plan(feeds)
    assert not plan.reference_nodes
    return {kernel.tiling.layout.schedule.case for kernel in plan.kernels}


@pytest.fixture(scope="module")
def _compiled_together(device):
    ge.compile(everything(), device="cuda")


@pytest.mark.usefixtures("_compiled_together")
@pytest.mark.parametrize(("function", "arrays", "used"), [pytest.param(*k[1:], id=k[0]) for k in KERNELS])
def test_each_kind_of_kernel(gpu, monkeypatch, function, arrays, used):
    monkeypatch.setattr(gpu, "processors", 2)
    assert check_kernel(function, arrays) >= used


@pytest.mark.parametrize("name", ["transpose", "long_columns", "embedding"])
def test_64_bit_indices(monkeypatch, name):
    monkeypatch.setattr(tiling, "NARROW_LIMIT", 0)
    ((function, arrays, used),) = [kernel[1:] for kernel in KERNELS if kernel[0] == name]
    assert check_kernel(function, arrays) >= used


@pytest.mark.parametrize("seed", range(1, EXAMPLES // 3))
def test_random_writes_do_what_numpys_do(seed):
    case = writing_graph(seed)
    model = ge.compile(case.graph, device="cuda", streams=1 + seed % 2)
    case.check(model)
    check_arena(model.plan(case.feeds))


def test_no_part_of_a_product_overflows_by_itself(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "processors", 2)
    shapes = [((3, 256), 1), ((40_000,), 0), ((100, 40), 0), ((2000, 8), 0)]
    arrays = [seesaw(*case, dtype) for case, dtype in zip(shapes, [np.float32, np.float64] * 2, strict=True)]
    used = check_kernel(lambda a, b, c, d: (a.prod(1), b.prod(), c.prod(0), d.prod(0)), arrays)
    assert used == {"rows", "split_rows", "columns", "split_columns"}


def test_huge_terms_that_cancel_do_not_overflow_a_thin_product(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "processors", 2)
    for rows, k, columns in [(3000, 2, 3), (3, 4096, 3), (1, 1024, 50)]:
        a, b = np.full((rows, k), 2.0**127, np.float32), np.tile(np.float32([[-2], [2]]), (k // 2, columns))
        b[0] = -1
        model = ge.compile(ge.trace(lambda a, b: a @ b, a, b), device="cuda")
        assert "second_sum" in repr(model.plan({"a": a, "b": b}).kernels)
        np.testing.assert_array_equal(model(a, b), 2.0**127)
        np.testing.assert_array_equal(model(np.ones_like(a), b), 1)


def test_a_run_that_fails_has_written_nothing():
    b = Builder()
    z, at = b.input("z", FLOAT32, (5,)), b.input("at", INT64, ())
    one = b.constant(np.ones(1, np.float32))
    b.updates[z] = b.dynamic_update_slice(b.update_slice(z, one, (0,), (1,)), one, (at,), (1,))
    model = ge.compile(b.finish({}), device="cuda")
    array, five, last = (
        ge.tensor(x).to("cuda") for x in (np.zeros(5, np.float32), np.int64(5), np.int64(-1))
    )
    with pytest.raises(IndexError):
        model(array, five)
    assert array.numpy().tolist() == [0, 0, 0, 0, 0]
    model(array, last)
    assert array.numpy().tolist() == [1, 0, 0, 0, 1]


@settings(max_examples=EXAMPLES, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(programs(max_steps=14, sizes=(8, 1, 3, 17, 70, 0)), st.booleans(), st.sampled_from([1, 3]))
def test_random_graphs_agree_with_the_reference_engine(program, is_dynamic, streams):
    try:
        graph = ge.trace(program.function, **program.inputs, dynamic=program.dynamic if is_dynamic else None)
    except ge.GeError:  # a step that needs a fixed size
        graph = ge.trace(program.function, **program.inputs)
    model = ge.compile(graph, device="cuda", streams=streams)
    results = list(model.run(program.inputs).values())
    program.check(results, run_reference(graph, program.inputs).values())
    check_arena(model.plan(program.inputs))
    for again, first in zip(model.run(program.inputs).values(), results, strict=True):
        assert again.tobytes() == first.tobytes()


def test_an_onnx_network_with_convolutions():
    body = """(float[n, 3, 9, 9] x) => (y) {
        c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w, b) r = Relu(c)
        p = MaxPool<kernel_shape=[2, 2]>(r) f = Flatten(p) g = Gemm<transB=1>(f, v) y = LogSoftmax(g) }"""
    model = parse(body, w=normal(8, 3, 3, 3), b=normal(8), v=normal(10, 128))
    plan = assert_agrees(model, {"x": normal(1, 3, 9, 9)}, {"x": normal(3, 3, 9, 9)}, device="cuda")
    assert sum(kernel.tiling.gemm is not None for kernel in plan.kernels) == 2


@pytest.mark.slow_to_emulate
@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_onnx_node_suite(cases, shard):  # noqa: F811
    check_shard(cases, shard, "CUDA")


@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        ("ge_finish_copies();", "", "Arrays are not equal"),
        ("__syncthreads();", "", "Arrays are not equal"),
        ("span1.end - i1,", "GE_LANES,", "ILLEGAL_ADDRESS"),
        ("ge_store_float32(", "*(ge_f32 *)(tiles + 4) = v0, ge_store_float32(", "MISALIGNED_ADDRESS"),
    ],
)
def test_the_emulation_notices_a_broken_kernel(device, emulated, monkeypatch, right, wrong, symptom):
    def emit(backend, layouts):
        source = emit_kernel(layouts)
        assert right in source.functions
        return with_wide_indices(replace(source, functions=source.functions.replace(right, wrong)))

    monkeypatch.setattr(type(device.backend()), "emit", emit)
    x = normal(33, 70)
    with pytest.raises((AssertionError, ge.GeError), match=symptom):
        np.testing.assert_array_equal(on_gpu(lambda x: x.T.copy())(x), x.T)


def test_a_plan_is_replayed_on_new_addresses_without_a_wait(emulated):
    model, arrays = on_gpu(softmax), [normal(70, 37) for _ in range(3)]
    inputs = ge.to_device(arrays, "cuda")
    model(inputs[0])
    emulated.calls.clear()
    results = [model(x) for x in inputs]
    assert emulated.calls["cuLaunchKernel"] == 3
    assert set(emulated.calls) <= {"cuLaunchKernel", "cuMemAlloc", "cuCtxPushCurrent", "cuCtxPopCurrent"}
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_allclose(result.numpy(), softmax(array), rtol=1e-5)


def test_products_follow_their_operands_to_new_addresses():
    model, arrays = on_gpu(lambda x: x @ x), [normal(9, 9) for _ in range(12)]
    results = [model(x) for x in ge.to_device(arrays, "cuda")]
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_allclose(result.numpy(), array @ array, atol=1e-5)


@pytest.mark.parametrize(("tf32", "compute_type"), [(False, 68), (True, 77)])
def test_tf32_only_on_request(emulated, tf32, compute_type):
    on_gpu(lambda x: x @ x, tf32=tf32)(normal(9, 9))
    assert [name for name in emulated.calls if name.startswith("gemm")] == [f"gemm {compute_type}"]


@pytest.mark.parametrize(
    ("function", "shapes", "calls"),
    [
        (attention, [(8, 5, 24), (8, 7, 24)], 2),
        (lambda a, b: a[:, ::2] @ b, [(9, 14), (7, 9)], 1),
        (lambda a, b: a[::-1, ::-1] @ b[::-1, :, ::3], [(4, 9, 7), (4, 7, 27)], 1),
        (lambda a, b: a[:, None] @ b, [(2, 9, 7), (3, 7, 9)], 2),
    ],
)
def test_cublas_takes_any_strides_in_few_calls(emulated, function, shapes, calls):
    check_kernel(function, [normal(*shape) for shape in shapes])
    assert emulated.calls["gemm 68"] == calls


@pytest.mark.parametrize("seed", range(4))
def test_products_of_random_views(seed):
    rng = np.random.default_rng(seed)

    def view(shape):
        order, steps = rng.permutation(4), rng.choice([1, 1, 2, -1], 4)
        cut = tuple(slice(None, None, step) for step in steps.tolist())
        whole = normal(*(np.multiply(shape, abs(steps))[order]))
        return whole, lambda x: x.transpose(np.argsort(order).tolist())[cut]

    (a, left), (b, right) = (view([*rng.choice([1, 3, 3], 2), *sides]) for sides in ((9, 8), (8, 10)))
    check_kernel(lambda a, b: (left(a) @ right(b)).transpose(0, 2, 1, 3), [a, b])


def test_a_long_running_sum_occupies_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "processors", 132)
    feeds = {"x": np.empty(1 << 24, np.float32)}
    (kernel,) = ge.compile(ge.trace(lambda x: x.cumsum(), **feeds), device="cuda").plan(feeds).kernels
    assert kernel.tiling.grid * kernel.tiling.block >= 132 * 256


def test_an_op_of_the_users_computes_as_on_the_cpu():
    x = np.linspace(0.1, 0.9, 9, dtype=np.float32)
    graph = ge.trace(all_of_tgmath, x)
    np.testing.assert_allclose(ge.compile(graph, device="cuda")(x), ge.compile(graph)(x), rtol=1e-6)


def test_products_run_without_cublas(gpu, monkeypatch):
    monkeypatch.setitem(vars(gpu), "cublas_library", None)
    x = normal(9, 9)
    np.testing.assert_allclose(on_gpu(lambda x: x @ x)(x), x @ x, atol=1e-5)


def test_the_reference_engine_runs_between_two_stages_and_is_profiled():
    def function(z):
        return np.sin(z * z) * z, z + z

    z, model = normal(9, 2).view("c8") / 2, on_gpu(function, streams=2)
    np.testing.assert_allclose(model(z), function(z), rtol=1e-5)
    profile = model.profile({"z": z})
    assert [node.op.name for node in profile.plan.reference_nodes] == ["sin"]
    assert len(profile.tasks) == 4
    assert all(0 < row.seconds <= profile.seconds for row in profile.tasks)


def test_a_bad_index_raises_and_leaves_variables_alone():
    total = ge.Session(device="cuda").variable(np.zeros(3, np.float32))

    @ge.jit(session=total.session)
    def add(x, i):
        total.assign(total + x[i])

    x = np.arange(5, dtype=np.float32)
    with pytest.raises(IndexError, match=r"index 7 .* size 5"):
        add(x, np.array([0, 7, 1]))
    assert not total.value.any()
    add(x, np.array([4, -2, 1]))
    assert total.value.tolist() == [4, 3, 1]


def test_out_may_be_the_input_or_a_view():
    x = normal(70, 37)
    given, wide = ge.tensor(x, device="cuda"), ge.zeros((70, 74), device="cuda")
    model = on_gpu(softmax)
    model(given, out=wide[:, ::2])
    assert model(given, out=given) is given
    np.testing.assert_allclose(given.numpy(), softmax(x), rtol=1e-5)
    np.testing.assert_array_equal(wide.numpy()[:, ::2], given.numpy())


def test_tensors_on_mixed_devices_are_refused():
    host = ge.tensor(normal(4))
    there = host.to("cuda")
    with pytest.raises(ge.GeError, match="the model is on cuda:0, but got tensors on cpu and cuda:0"):
        on_gpu(lambda x, y: x + y)(host, there)
    with pytest.raises(ge.GeError, match="the model is on cpu, but got tensors on cuda:0"):
        ge.jit(lambda x, y: x + y)(there, there)


@pytest.mark.real_gpu
def test_threads_share_a_model():
    model, arrays = on_gpu(lambda x: softmax(x @ x)), [normal(64, 64) for _ in range(64)]
    with ThreadPoolExecutor(8) as pool:
        for result, x in zip(pool.map(model, arrays), arrays, strict=True):
            np.testing.assert_allclose(result, softmax(x @ x), atol=1e-4)


@pytest.mark.real_gpu
def test_more_elements_than_32_bits_count():
    x = ge.zeros((3, 2**30 + 1), "uint8", device="cuda")
    x[2, -1] = 5
    assert on_gpu(lambda x: (x + 1).max(axis=1))(x).tolist() == [1, 1, 6]


@pytest.mark.slow_to_emulate
@pytest.mark.parametrize("shape", [(1, 128), (3, 37)])
def test_minilm_is_close_to_the_cpu(shape):
    from tests.downloads import download

    path = os.environ.get("GERUNTIME_MINILM") or download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids % 2}
    results = [ge.compile(ge.from_onnx(path), device=device)(**feeds) for device in ("cuda", "cpu")]
    np.testing.assert_allclose(*results, rtol=0, atol=1e-3)
