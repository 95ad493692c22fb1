"""Kernels, as the vendor's compiler judges them and as they run on the CPU."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import geruntime as ge
from geruntime.devices.ascend.emulation import build, launch
from tests.ascend.ascend_programs import (
    EVERYDAY,
    checked,
    column_variance,
    exhaustive,
    layer_norm,
    needs_tools,
    normal,
    planned,
    random_program,
    softmax,
)
from tests.downloads import download

pytestmark = needs_tools
CAPACITY = 192 * 1024


@pytest.mark.parametrize("function", EVERYDAY, ids=lambda function: function.__name__)
@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        ((101, 259), "float32"),
        ((64, 256), "float16"),
        exhaustive((64, 256), "float32"),
        exhaustive((101, 259), "float16"),
        exhaustive((1031, 1027), "float32"),
    ],
)
def test_everyday_kernels(function, size, dtype):
    checked(function, *normal(EVERYDAY[function](*size), dtype))


@pytest.mark.parametrize("function", EVERYDAY, ids=lambda function: function.__name__)
@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        ((4099, 1023), "float32"),
        exhaustive((4096, 4096), "float16"),
        *(
            exhaustive(x, y)
            for x in [(50, 100_003), (100_003, 50), (512, 9000)]
            for y in ["float32", "float16"]
        ),
    ],
)
def test_a_large_kernel_fills_at_least_half_of_the_buffer_and_does_not_overflow(function, size, dtype):
    plan = planned(function, *(np.empty(shape, dtype) for shape in EVERYDAY[function](*size)))
    for kernel in plan.check(run=False).kernels:
        assert CAPACITY / 2 <= kernel.planned_bytes <= CAPACITY
        assert 0 < kernel.vendor_bytes <= CAPACITY


@pytest.mark.parametrize(
    ("function", "size", "case"),
    [
        (softmax, (3, 30_001), "split_rows"),
        (layer_norm, (2, 20_000), "split_rows"),
        (column_variance, (1001, 70), "split_columns"),
    ],
)
def test_rows_that_are_longer_than_the_buffer_are_swept(function, size, case):
    (kernel,) = checked(function, *normal(EVERYDAY[function](*size))).kernels
    assert kernel.tiling.case == case
    assert "hivm.multi_buffer = 2" in kernel.source


def test_a_core_takes_several_tiles_and_loads_what_they_share_once():
    (kernel,) = checked(layer_norm, *normal(EVERYDAY[layer_norm](101, 4001))).kernels
    assert kernel.tiling.units > kernel.tiling.cores == 48
    assert kernel.source.partition("scf.for")[0].count("hivm.hir.load") == 2


@pytest.mark.parametrize(
    ("order", "moves_elements"),
    [((1, 0, 2), False), ((0, 2, 1), True), exhaustive((2, 1, 0), True), exhaustive((0, 2, 1, 3), False)],
)
def test_only_a_transpose_that_moves_the_last_axis_takes_an_instruction(order, moves_elements):
    (x,) = normal([(19, 35, 41, 24)[: len(order)]])
    (kernel,) = checked(lambda x: x.transpose(order) * 2, x).kernels
    assert ("vtranspose" in kernel.source) == moves_elements


def test_elements_that_lie_apart():
    def interleaved_rotary(x, cos, sin):
        even, odd = x[:, ::2], x[:, 1::2]
        return np.stack([even * cos - odd * sin, even * sin + odd * cos], -1)

    checked(interleaved_rotary, *normal([(37, 66), (37, 33), (37, 33)]))


DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", ml_dtypes.bfloat16, "float32"]


@pytest.mark.parametrize("source", [x if x == "float32" else exhaustive(x) for x in DTYPES])
def test_casts(source):
    x = np.float32(
        [0, 1, -1, 0.5, -2.5, 127, 128, -129, 255, 256, 40_000, -70_000, 3e9, -3e9, np.inf, np.nan]
    )
    with np.errstate(all="ignore"):
        x = (x if np.dtype(source).kind not in "iu" else x[:-2].astype(np.int64)).astype(source)
    checked(lambda x: [x.astype(dtype) for dtype in DTYPES], x)


@pytest.mark.parametrize("dtype", ["int8", *map(exhaustive, ["uint8", "int16", "int32", "int64"])])
def test_integers_wrap_and_compare(dtype):
    def function(x, y):
        z = np.where(x < y, x * y, ~x ^ y) - np.abs(np.maximum(x, 3))
        return z | np.sign(y), z.max(-1), (z == y).any(-1), z.sum(-1, dtype=np.int64)

    limits = np.iinfo(dtype)
    checked(function, *np.random.default_rng(0).integers(limits.min, limits.max, (2, 9, 70), dtype))


def test_positions_and_truth_values():
    checked(lambda x: (x.argmax(-1), np.where(np.tri(33, 70, dtype=bool), x, -np.inf)), *normal([(33, 70)]))


@pytest.mark.exhaustive
def test_special_values():
    special_values = np.float32([0, 1, -1, 2, -2, 0.5, -0.5, 3, 20, np.inf, -np.inf, np.nan])
    one = [np.tanh, special.erf, np.expm1, np.log1p, np.log2, np.log10, np.exp2, np.sign, np.ceil, np.rint]
    tests, two = [np.isnan, np.isinf, np.isfinite], [np.power, np.fmax, np.fmin, np.maximum, np.not_equal]
    x, y = np.meshgrid(special_values, special_values)
    with np.errstate(all="ignore"):
        checked(lambda x, y: [*(f(x) for f in one + tests), *(f(x, y) for f in two)], x.copy(), y.copy())


@pytest.mark.parametrize(
    ("function", "limit", "ulps"),
    [
        (special.erf, 5, 4),
        (np.tanh, 12, 4),
        (np.sin, 100_000, 4),
        exhaustive(np.cos, 100_000, 4),
        exhaustive(np.expm1, 80, 4),
        exhaustive(np.log1p, 0.99, 4),
    ],
)
def test_a_decomposed_function_is_within_its_bound(function, limit, ulps, tmp_path):
    x = np.concatenate([np.linspace(-limit, limit, 50_000), np.geomspace(1e-30, limit, 50_000)]).astype("f4")
    (kernel,) = planned(function, x).kernels
    _, got = launch(build(kernel.source, 2, tmp_path), kernel.tiling.cores, [x, np.empty_like(x)])
    exact = function(x.astype(np.float64))
    scale = np.float32(0.5) if function in (np.sin, np.cos) else np.abs(exact).astype("f4")
    assert (np.abs(got - exact) / np.spacing(scale)).max() <= ulps


@pytest.mark.parametrize("seed", [*range(6), *map(exhaustive, range(6, 60))])
def test_random_programs(seed):
    function, arrays = random_program(seed)
    checked(function, *arrays)


@pytest.mark.parametrize("seed", [*range(10), *map(exhaustive, range(10, 60))])
def test_large_random_programs_fill_the_buffer_and_never_overflow(seed):
    function, arrays = random_program(seed, is_large=True)
    plan = planned(function, *arrays)
    assert not plan.notes
    assert plan.check(run=False).accepted == len(plan.kernels)
    large = [x.tiling for x in plan.kernels if np.prod(x.tiling.extents) > 4 * 10**6]
    assert all(x.buffer.total_bytes >= CAPACITY / 2 for x in large)


@pytest.mark.parametrize(
    ("shape", "precision"),
    [
        ((1, 13), None),
        exhaustive((2, 32), None),
        exhaustive((1, 13), "float16"),
        exhaustive((2, 32), "float16"),
    ],
)
def test_minilm(shape, precision):
    model = ge.compile(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), precision=precision)
    ids = np.random.default_rng(0).integers(1000, 20_000, shape)
    mask = (np.arange(shape[1]) < 11) * np.ones_like(ids)
    plan = model.plan(
        {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}, target="ascend910b1"
    )
    assert {task.instruction.node.op.name for task in plan.tasks if task.reason} == {"matmul", "gather"}
    assert plan.check(run=True).agreed == len(plan.kernels) > 30
