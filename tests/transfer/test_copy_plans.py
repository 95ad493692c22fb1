from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import geruntime as ge
from geruntime.transfer.variants import SUPPORTED_VARIANTS, VARIANTS
from tests.processes import run_script
from tests.transfer.copy_support import NUMPY, assert_same, expected_cast

NULLPTR, INVALID = 161001, 161002
SAME_TYPE = [(name, name) for name in ("int8", "int16", "int32", "float16", "float32", "bool")]
CASTS = [
    ("float64", "float16"), ("float32", "int32"), ("float64", "complex64"), ("complex64", "float32"),
    ("uint32", "uint16"), ("uint32", "uint64"), ("bfloat16", "float32"), ("float32", "bfloat16"),
]  # fmt: skip
BROADCAST_CASTS = [("float16", "int32"), ("float32", "float64"), ("int64", "int8"), ("float32", "bool")]


@pytest.mark.parametrize(
    ("dst_shape", "src_shape", "source", "target"),
    [
        ((2, 0), (2, 0), "float32", "float32"),
        *(((2, 3), (2, 3), *pair) for pair in SAME_TYPE + CASTS),
        ((4, 5), (4, 1), "float32", "float32"),
        *(((4, 5), (1, 5), *pair) for pair in BROADCAST_CASTS),
    ],
)
def test_the_cases_of_aclnn_inplace_copy(dst_shape, src_shape, source, target):
    src = (np.arange(np.prod(src_shape)) * 1.5).astype(NUMPY[source]).reshape(src_shape)
    dst = ge.zeros(dst_shape, target)
    plan = ge.plan_copy(dst, src)
    assert plan.workspace_size == 0
    assert not dst.numpy().any()
    plan.run()
    assert_same(dst.numpy(), np.broadcast_to(expected_cast(src, target), dst_shape))


def read_only(array):
    array.flags.writeable = False
    return array


# Each makes (dst, src) from 120 zeros.
REFUSED = {
    "no dst": (lambda a: (None, np.array(["x"])), NULLPTR, "dst is None"),
    "no src comes before a bad dtype": (lambda a: (a.view("m8[s]"), None), NULLPTR, "src is None"),
    "dst dtype": (lambda a: (a.view("m8[s]"), np.array(["x"])), INVALID, "dst: unknown dtype"),
    "src dtype comes before rank": (
        lambda a: (a.reshape((120,) + (1,) * 8), np.array(["x"])),
        INVALID,
        "src: ",
    ),
    "dst rank": (lambda a: (a.view(bool)[:120].reshape(5, 4, 6, *[1] * 6),) * 2, INVALID, "dst has 9 axes"),
    "src rank": (lambda a: (a, np.ones((1,) * 9)), INVALID, "src has 9 axes"),
    "shapes": (lambda a: (a, np.ones(7)), INVALID, r"\(7,\) does not broadcast .* \(120,\)"),
    "dst would grow": (lambda a: (a[:1], np.ones(7)), INVALID, "does not broadcast"),
    "src outranks dst": (lambda a: (a, np.ones((1, 120))), INVALID, "does not broadcast"),
    "empty but unlike": (lambda a: (a[:0], np.ones(2)), INVALID, "does not broadcast"),
    "read-only": (lambda a: (read_only(a[:]), np.ones(120)), INVALID, "read-only"),
    "a list": (lambda a: ([0.0], np.ones(1)), INVALID, "dst is a list"),
    "big-endian": (lambda a: (a.view(">f8"), np.ones(1)), INVALID, "big-endian"),
    "stride 0": (lambda a: (as_strided(a, (3,), (0,)), np.ones(3)), INVALID, "overlaps itself"),
    "sliding window": (lambda a: (as_strided(a, (3, 3), (16, 8)), np.ones(3)), INVALID, "overlaps itself"),
    "half a step": (lambda a: (as_strided(a, (3,), (4,)), np.ones(3)), INVALID, "overlaps itself"),
    "huge reach": (lambda a: (as_strided(a, (9,), (2**61,)), np.ones(9)), INVALID, "overflows"),
    "huge source": (lambda a: (a[:9], as_strided(a, (9,), (-(2**61),))), INVALID, "overflows"),
    "huge size": (lambda a: (as_strided(a.view("u1"), (2**62,), (1,)), np.ones(1)), INVALID, "overflows"),
}


@pytest.mark.parametrize("call", [ge.copy, ge.plan_copy])
@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_copy_has_a_status_and_writes_nothing(case, call):
    make, status, message = REFUSED[case]
    memory = np.zeros(120)
    with pytest.raises(ge.GeError, match=message) as refusal:
        call(*make(memory))
    assert refusal.value.status == status
    assert not memory.any()


def test_strides_that_interleave_without_meeting_are_accepted():
    memory = np.zeros(8, np.uint8)
    ge.copy(as_strided(memory, (3, 2), (2, 3)), [[1, 2], [3, 4], [5, 6]])
    assert memory.tolist() == [1, 0, 3, 2, 5, 4, 0, 6]


def test_a_stream_is_checked_before_anything_is_written():
    dst = np.zeros(3)
    with pytest.raises(ge.GeError, match="Stream"):
        ge.copy(dst, 1, stream="cpu")
    assert not dst.any()
    ge.copy(dst, 2, stream=ge.Stream())
    assert dst.tolist() == [2, 2, 2]


def test_only_true_overlap_needs_a_workspace():
    a = np.arange(48, dtype=np.float32).reshape(6, 8)
    assert ge.plan_copy(a[:, :4], a[:, 4:]).workspace_size == 0
    assert ge.plan_copy(a[:, ::2], a[:, 1::2]).workspace_size == 0
    assert ge.plan_copy(a, a).workspace_size == 0
    assert ge.plan_copy(a[1:], a[:-1]).workspace_size == a[1:].nbytes
    assert ge.plan_copy(a, np.broadcast_to(a[2], a.shape)).workspace_size == a[2].nbytes


def test_a_copy_allocates_nothing_when_apart_or_given_a_workspace():
    a, b = np.arange(1e6).reshape(1000, 1000), np.empty((1000, 1000), np.float16)
    expected, plan = a.T.copy(), ge.plan_copy(a, a.T)
    workspace = np.empty(plan.workspace_size, np.uint8)
    before = ge.memory_stats().allocations
    ge.copy(b, a.T)
    plan.run(workspace=workspace)
    assert ge.memory_stats().allocations == before
    assert_same(a, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: np.empty(63, np.uint8), "has 63 bytes, and the plan needs 64"),
        (lambda a: np.empty(128, np.uint8)[::2], "dense"),
        (lambda a: bytes(64), "writable"),
        (lambda a: a, "overlaps"),
    ],
)
def test_a_bad_workspace_is_refused(make, message):
    a = np.arange(8.0)
    with pytest.raises(ge.GeError, match=message):
        ge.plan_copy(a, a[::-1]).run(workspace=make(a))
    assert a.tolist() == list(range(8))


def test_a_plan_runs_again_and_on_other_tensors_even_if_those_overlap():
    src, dst, other = np.arange(9.0).reshape(3, 3), np.empty((3, 3)), np.empty((3, 3))
    plan = ge.plan_copy(dst, src.T)
    for _ in range(2):
        src += 1
        plan.run()
        assert_same(dst, src.T)
    plan.run(other)
    assert_same(other, src.T)
    plan.run(other, other.T)
    assert_same(other, src)


def test_a_plan_keeps_its_tensors_alive():
    dst = np.empty(1000)
    plan = ge.plan_copy(dst, ge.tensor(np.arange(1000)).copy())
    ge.copy(ge.empty(1000, "int64"), -1)
    plan.run()
    assert dst.tolist() == list(range(1000))


@pytest.mark.parametrize("other", [np.ones((1, 3)), np.ones((2, 3), np.int64), np.ones((3, 2)).T])
def test_a_plan_refuses_another_layout(other):
    dst = np.zeros((2, 3))
    with pytest.raises(ge.GeError, match=r"but the plan is for float64\[2, 3\]"):
        ge.plan_copy(dst, np.ones((2, 3))).run(src=other)
    assert not dst.any()


CUBE = np.zeros((4, 5, 6, 7), np.float32)


@pytest.mark.parametrize(
    ("src", "words"),
    [
        (CUBE, "contiguous: "),
        (CUBE[..., :3], "rows: "),
        (CUBE[..., ::2], "strided: "),
        (np.broadcast_to(CUBE[0], CUBE.shape), "broadcast: "),
        (np.broadcast_to(np.float32(1), CUBE.shape), "fill: "),
        (CUBE[:0], "nothing to do"),
        (
            CUBE.transpose(2, 3, 0, 1),
            "transpose ND2ND_ONLY: the axes merge to permutation 10; the last changes",
        ),
        (
            CUBE.transpose(2, 0, 1, 3),
            "transpose ND2ND_102: the axes merge to permutation 102; the last stays",
        ),
        (CUBE.transpose(0, 2, 1, 3), "ND2ND_0213"),
        (CUBE.transpose(2, 1, 0, 3), "ND2ND_2103"),
        (CUBE.transpose(0, 3, 1, 2), "ND2ND_021:"),
        (CUBE.transpose(3, 1, 2, 0), "ND2ND_210:"),
        (CUBE.transpose(0, 3, 2, 1), "ND2ND_0321"),
        (CUBE.transpose(1, 3, 0, 2), "transpose: the axes merge to permutation 1302"),
    ],
)
def test_a_plan_names_its_kernel(src, words):
    assert words in str(ge.plan_copy(np.empty(src.shape, np.float16), src))


def test_threads_can_share_a_plan():
    src = np.arange(400_000, dtype=np.int32).reshape(800, 500).T
    results = [np.empty(src.shape, np.float32) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ge.plan_copy(results[0], src).run, results))
    for result in results:
        assert_same(result, src.astype(np.float32))


PRINT_A_PLAN = "import geruntime as ge; print(ge.plan_copy(ge.empty(3), 1))"


@pytest.mark.parametrize("name", VARIANTS)
def test_the_environment_chooses_the_instruction_set(name):
    plan = run_script(PRINT_A_PLAN, GERUNTIME_SIMD=name).stdout
    if name not in SUPPORTED_VARIANTS:
        assert f", {SUPPORTED_VARIANTS[-1]}, " in plan
        pytest.skip(f"this processor lacks {name}, so no test runs its kernels")
    assert f", {name}, " in plan


def test_an_unknown_instruction_set_is_refused():
    ended = run_script(PRINT_A_PLAN, check=False, GERUNTIME_SIMD="mmx")
    assert "GERUNTIME_SIMD must be one of" in ended.stderr
