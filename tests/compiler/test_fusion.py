import re
from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
from geruntime.compiler.fusion import MAX_GROUP_NODES
from geruntime.compiler.lowering import lower
from geruntime.compiler.options import Options
from tests.arena_checker import check_arena
from tests.plans import checked_plan, layer_norm, normal, softmax

ROW, SQUARE = normal(24), normal(24, 24)


def gelu(x):
    h = x + ROW
    return 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3)))


def every_step_of_a_norm(x):
    mean = x.mean(axis=-1, keepdims=True)
    centred = x - mean
    variance = (centred**2).mean(axis=-1, keepdims=True)
    return mean, centred, variance, centred / np.sqrt(variance)


ONE_KERNEL = {
    "softmax": softmax,
    "softmax down columns": lambda x: softmax(x, 0),
    "layer norm": layer_norm,
    "gelu": gelu,
    "group norm": lambda x: layer_norm(x.reshape(6, 2, -1)).reshape(x.shape) * ROW,
    "kept intermediates": every_step_of_a_norm,
    "through a transpose": lambda x: np.exp(x).transpose(2, 0, 1) + 1,
    "through a merging reshape": lambda x: np.tanh((x + ROW).reshape(6, -1)),
    "through a slice": lambda x: np.exp(x)[1:, ::-2] * 2,
    "cast and reduce": lambda x: (x > 0).astype(np.int32).sum(axis=(0, 2)),
    "argmax": lambda x: (x * 2).argmax(axis=-1),
    "lookup": lambda x: layer_norm(np.take(x, [5, 0, 5], axis=0) + ROW),
    "matmul, bias, activation, residual": lambda x: np.maximum(x @ SQUARE + ROW, 0) + x,
    "matmul between transposes": lambda x: (x.swapaxes(0, 1) @ SQUARE.T).swapaxes(0, 1),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_and_no_memory(name):
    plan = checked_plan(ONE_KERNEL[name], normal(6, 4, 24))
    assert (len(plan.tasks), plan.memory.arena_bytes) == (1, 0)


def test_fusion_can_be_turned_off():
    plan = checked_plan(softmax, normal(4, 24), disable=["fusion", "softmax_reciprocal"])
    assert [[node.op.name for node in kernel.nodes] for kernel in plan.kernels] == [
        ["max"], ["subtract"], ["exp"], ["sum"], ["divide"],
    ]  # fmt: skip


def test_producers_write_straight_into_a_concatenation():
    plan = checked_plan(lambda x: np.concatenate([np.exp(x), x @ SQUARE, softmax(x)], axis=1), normal(5, 24))
    assert (len(plan.tasks), plan.memory.arena_bytes) == (3, 0)


def test_each_refusal_has_a_reason():
    def function(x):
        h = np.exp(x)
        product = h @ SQUARE
        u = softmax(product)
        scale = np.sin(x[0])
        return (u[1:] - u[:-1]) * scale

    plan = checked_plan(function, normal(5, 24))
    assert plan.why("h") == ["h is not fused into product: the matrix product product reads it many times"]
    assert "already has a reduction" in plan.why("product")[0]
    assert "two different positions" in plan.why("u")[0]
    assert "broadcast" in plan.why("scale")[0]
    assert plan.why("output") == []


def test_an_elementwise_result_overwrites_an_input_only_if_that_dies():
    def function(x):
        a = x @ SQUARE
        b = softmax(a)
        c = b @ SQUARE
        d = softmax(c)
        return d @ SQUARE + c

    x = normal(64, 24)
    plan = checked_plan(function, x)
    placed = {allocation.name: allocation for allocation in plan.memory.allocations.values()}
    assert placed["b"].offset == placed["a"].offset
    assert plan.why("d")[-1] == "d does not overwrite c: output still reads it"
    assert plan.memory.arena_bytes == plan.memory.peak_live_bytes == check_arena(plan) == 2 * x.nbytes
    assert checked_plan(function, x, disable=["memory_reuse"]).memory.arena_bytes == 4 * x.nbytes


def test_a_view_keeps_its_base_alive():
    def function(x):
        view = (x + 1).reshape(-1, 24)
        t = view
        for _ in range(4):
            t = np.tanh(t @ SQUARE / 5)
        return t + view

    check_arena(checked_plan(function, normal(4, 6, 24)))


def test_the_plan_points_out_a_widening():
    (note,) = ge.jit(lambda x: x * np.sqrt(2)).plan({"x": ROW}).notes
    assert "widens float32 x" in note
    assert not ge.jit(lambda x: x.astype(np.float64) * 2).plan({"x": ROW}).notes


def deep(x):
    for _ in range(3334):
        x = np.abs(x - 0.25)
    return x


def wide(x):
    return np.stack([np.abs(x - index) for index in range(2500)])


@pytest.mark.parametrize("function", [deep, wide])
def test_ten_thousand_nodes(function):
    plan = checked_plan(function, ROW)
    assert len(plan.source.nodes) >= 10_000
    assert max(len(kernel.nodes) for kernel in plan.kernels) <= MAX_GROUP_NODES


def test_the_widest_kernel_has_room_for_its_operands():
    def function(mask, x):
        values = [x[0]]
        for row in range(1, 2 * MAX_GROUP_NODES):
            values.append(np.where(mask[row], x[row], values[-1]))
        return tuple(values[1:])

    x = normal(2 * MAX_GROUP_NODES, 9)
    program = lower(ge.trace(function, x > 0, x), lambda node: True, Options())
    header = Path(ge.__file__).with_name("tasks").joinpath("run_loop.h").read_text()
    room = int(re.search(r"#define GE_MAX_OPERANDS (\d+)", header)[1])
    widest = max(len(instruction.operands) for instruction in program.instructions)
    assert widest == 3 * MAX_GROUP_NODES + 1
    # The parts of a concatenation add at most one for each node, and a split reduction its workspace.
    assert widest + MAX_GROUP_NODES + 1 <= room


def rotate_halves(x, c, s):
    low, high = x[..., :12], x[..., 12:]
    return np.concatenate([low * c - high * s, high * c + low * s], axis=-1)


def test_parts_that_read_the_same_arrays_share_a_kernel():
    (kernel,) = checked_plan(rotate_halves, normal(5, 24), normal(5, 12), normal(12)).kernels
    assert kernel.source.count("ge_load_float32") == 4


def test_a_part_may_wait_for_a_reduction_of_its_sibling():
    def function(x):
        first = np.exp(x)
        return np.concatenate([first, x + 1, first / first.sum(0), x[::-1], -x], axis=1)

    checked_plan(function, normal(5, 24))
