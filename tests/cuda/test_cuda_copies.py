import os
from itertools import product

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.core.dtypes import DTYPES
from geruntime.devices.kernel_cache import load_kernels

pytestmark = pytest.mark.usefixtures("gpu")
EXAMPLES = int(os.environ.get("GERUNTIME_EXAMPLES", "15"))
rng = np.random.default_rng(0)


def random_tensor(shape, dtype):
    """Random bits, which reach every exponent, NaN among them."""
    size = np.prod(shape) * ge.empty((), dtype).dtype.itemsize
    return (
        ge.tensor(rng.integers(0, 2 if dtype == "bool" else 256, size, np.uint8)).view(dtype).reshape(shape)
    )


def samples(dtype):
    edges = [
        0,
        -0.0,
        0.5,
        2.5,
        448,
        464,
        465,
        57344,
        65519,
        65520,
        2**31,
        2**63,
        1 + 2**-8 + 2**-40,
        np.inf,
        np.nan,
    ]
    values = ge.tensor(np.concatenate([edges, np.negative(edges), rng.standard_normal(99) * 8])).astype(dtype)
    bits = random_tensor(256, dtype)
    return ge.tensor(np.frombuffer(values.tobytes() + bits.tobytes(), np.uint8)).view(dtype)


def assert_same_bits(got, wanted):
    """Processors differ in the sign and the payload of a NaN, and in nothing else."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    if got.dtype.kind == "c":
        got, wanted = (x.view(f"float{4 * x.dtype.itemsize}") for x in (got, wanted))
    codes = [x.view(f"uint{8 * x.dtype.itemsize}").numpy() for x in (got, wanted)]
    is_nan = [np.isnan(x.to("cpu").astype("float64").numpy()) for x in (got, wanted)]
    np.testing.assert_array_equal(*is_nan)
    np.testing.assert_array_equal(*(x[~is_nan[0]] for x in codes))


def check_casts(gpu, casts):
    from geruntime.devices.cuda.copies import copy_ir, copy_kernel

    irs = [copy_ir(dst, src, saturate, [(9, 1, 1)])[0] for dst, src, saturate in casts]
    load_kernels(gpu.compiler, [copy_kernel(ir)[1] for ir in irs])  # in a few runs of the compiler
    for dst, src, saturate in casts:
        values = samples(src)
        assert_same_bits(
            values.to("cuda").astype(dst, saturate=saturate), values.astype(dst, saturate=saturate)
        )


def test_casts_into_and_out_of_every_dtype_have_the_bits_of_the_cpu(gpu):
    float32, float64 = DTYPES[11:13]
    casts = [
        cast for dtype in DTYPES for cast in ((dtype, float64, dtype.kind in "fc"), (float32, dtype, False))
    ]
    check_casts(
        gpu, casts + [(dst, src, False) for dst, src in zip(DTYPES, DTYPES[7:] + DTYPES[:7], strict=True)]
    )


@pytest.mark.slow_to_emulate
@pytest.mark.parametrize("dst", DTYPES, ids=str)
def test_all_casts_have_the_bits_of_the_cpu(gpu, dst):
    check_casts(gpu, list(product([dst], DTYPES, {False, dst.kind in "fc"})))


@st.composite
def views(draw, shape):
    """A way to cut a view of `shape` out of a larger tensor."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    whole = [shape[axis] * abs(steps[axis]) + draw(st.integers(0, 1)) for axis in order]
    stepped, cut = tuple(slice(None, None, step) for step in steps), tuple(map(slice, shape))
    return whole, lambda tensor: tensor.transpose(np.argsort(order))[stepped][cut]


@settings(max_examples=EXAMPLES, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.lists(st.sampled_from([9, 1, 3, 20, 70]), min_size=1, max_size=3))
def test_strided_copies_write_what_the_cpu_writes_and_nothing_else(data, shape):
    pairs = [("uint8", "uint8"), ("float32", "float32"), ("complex128", "complex128"), ("bfloat16", "int32")]
    dtypes = data.draw(st.sampled_from(pairs))
    (dst_shape, dst_view), (src_shape, src_view) = data.draw(views(shape)), data.draw(views(shape))
    dst, src = random_tensor(dst_shape, dtypes[0]), random_tensor(src_shape, dtypes[1])
    on_gpu = ge.to_device([dst, src], "cuda", batch=False)
    for to, source in (on_gpu, (dst, src)):
        ge.copy(dst_view(to), src_view(source))
    assert on_gpu[0].tobytes() == dst.tobytes()


def test_overlap_and_broadcast():
    a = ge.tensor(np.arange(9), device="cuda")
    ge.copy(a[::2], a[:5])
    assert a.tolist() == [0, 1, 1, 3, 2, 5, 3, 7, 4]
    a[2:] = 6
    assert a.tolist() == [0, 1, *[6] * 7]


def test_elements_at_odd_addresses():
    raw = random_tensor((12, 9), "uint8")
    on_gpu = raw.to("cuda")
    for tensor in (raw, on_gpu):
        ge.copy(tensor[:, 1:5].view("float32"), tensor[::-1, 5:].view("int32").copy())
    assert on_gpu.tobytes() == raw.tobytes()
    assert_same_bits(
        on_gpu[:, 1:].view("int64").astype("float64"), raw[:, 1:].view("int64").astype("float64")
    )


@pytest.mark.parametrize("layout", ["NC1HWC0", "FRACTAL_NZ"])
def test_blocked_layouts(layout):
    host = ge.tensor(rng.standard_normal((2, 19, 3, 18), np.float32))
    blocked = host.to("cuda").to_format(layout, dtype="float16")
    assert blocked.storage().tobytes() == host.to_format(layout, dtype="float16").storage().tobytes()
    assert blocked.tobytes() == host.astype("float16").tobytes()
