"""Plans for Ascend: what is not emitted, what is refused, the files, and that the checks can fail."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import geruntime as ge
from geruntime.devices.ascend import tools
from geruntime.devices.ascend.checking import CheckError
from geruntime.devices.ascend.chip import ASCEND_910B1, CHIPS
from geruntime.devices.ascend.unified_buffer import UnifiedBuffer
from tests.ascend.ascend_programs import bias_gelu, checked, needs_tools, normal, planned, softmax
from tests.onnx.onnx_support import parse

TARGET = "ascend910b1"


def edited(plan, old, new):
    (task,) = plan.tasks
    assert old in task.kernel.source
    kernel = replace(task.kernel, source=task.kernel.source.replace(old, new, 1))
    return replace(plan, tasks=[replace(task, kernel=kernel)])


@needs_tools
def test_an_oversized_tile_is_caught(monkeypatch):
    monkeypatch.setitem(CHIPS, TARGET, replace(ASCEND_910B1, buffer_bytes=256 * 1024))
    with pytest.raises(CheckError, match="ub overflow") as caught:
        planned(softmax, np.empty((8192, 1024), np.float32)).check(run=False)
    assert caught.value.check.accepted == 0


@needs_tools
@pytest.mark.parametrize(
    ("new", "message"), [("i0 * 99", "differs from the reference"), ("i0 * 100 + 1", "differs|outside")]
)
def test_a_wrong_index_is_caught(new, message):
    plan = edited(planned(softmax, *normal([(64, 100)])), "i0 * 100", new)
    with pytest.raises(CheckError, match=message) as caught:
        plan.check(run=True)
    assert (caught.value.check.accepted, caught.value.check.agreed) == (1, 0)


@needs_tools
def test_terms_that_cancel_are_no_failure():
    checked(lambda x: (x - x.mean(-1, keepdims=True)).sum(-1), *normal([(9, 300)]))


@needs_tools
def test_a_store_past_the_end_is_caught():
    plan = planned(np.negative, *normal([(100,)]))
    store = plan.kernels[0].source.rpartition("affine.apply")[2]
    with pytest.raises(CheckError, match="writes outside its buffers"):
        edited(plan, store, store.replace("-> (0)", "-> (1)")).check(run=True)


@needs_tools
def test_tiles_that_share_bytes_too_early_are_caught(monkeypatch):
    tenants = UnifiedBuffer.tenants.func
    on_top = property(lambda self: {tile: x._replace(offset=0) for tile, x in tenants(self).items()})
    monkeypatch.setattr(UnifiedBuffer, "tenants", on_top)
    with pytest.raises(CheckError, match="differs"):
        planned(np.subtract, *normal([(100,), (100,)])).check(run=True)


def test_results_go_over_dying_inputs_and_dead_tiles_lend_their_blocks():
    (kernel,) = planned(bias_gelu, np.empty((4096, 1024), "f4"), np.empty(1024, "f4")).kernels
    buffer = kernel.tiling.buffer
    assert len(buffer.tenants) > 5 * len(buffer.blocks)
    assert any(len(x.tensors) > 3 for block in buffer.blocks for x in block.live_ranges)
    assert {block.slots for block in buffer.blocks if block.kind.is_queue} == {2}


@needs_tools
def test_the_check_says_what_it_did_and_how_to_get_what_it_lacks(monkeypatch):
    plan = planned(np.negative, *normal([(8,)]))
    assert "accepted 1 of 1 kernels for Ascend910B1, and 1 ran on the CPU" in repr(plan.check())
    monkeypatch.setattr(tools, "LLVM_VERSION", 0)
    assert "and 0 ran on the CPU" in (summary := repr(plan.check()))
    assert "apt-get install mlir-19-tools llvm-19" in summary
    with pytest.raises(ge.GeError, match="apt-get install mlir-19-tools llvm-19"):
        plan.check(run=True)
    monkeypatch.setattr(tools, "find_spec", lambda name: None)
    with pytest.raises(ge.GeError, match=r"pip install 'geruntime\[ascend\]'"):
        plan.check()


def test_a_product_is_not_emitted_and_what_follows_it_is():
    plan = planned(lambda x, w: np.tanh(x @ w), *normal([(33, 40), (40, 70)], "float16"))
    product, kernel = (task for task in plan.tasks if task.reason or "vexp" in task.kernel.source)
    shapes = tuple(ge.zeros(x, "float16").to_format("FRACTAL_NZ").storage_shape for x in [(33, 40), (40, 70)])
    assert (product.kind, product.fractal_shapes, kernel.kind) == ("not emitted", shapes, "kernel")
    assert "cube" in plan.notes[0]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (np.sort, "on the host"),
        (lambda x: x[x > 0] * 2, "on the host"),
        (lambda x: x[x.argmax(0)], "depend on values"),
        (lambda x: np.roll(x, 1, 0), "depend on values"),
        (lambda x: x.cumsum(1), "cumsum has no"),
        (lambda x: x.prod(1), "overflow"),
        (np.arctan, "arctan of float32 has no instruction"),
        (lambda x: x.astype(np.uint32) + 1, "does not compute in uint32"),
        (lambda x: x[::-1, ::-1] + x, "backwards"),
    ],
)
def test_what_is_not_covered_says_why(function, reason):
    assert reason in " ".join(planned(function, *normal([(20, 30)])).notes)


def test_a_dtype_that_the_chip_lacks_is_refused_with_its_line():
    def widened(x):
        return x * np.arange(8.0)

    line = widened.__code__.co_firstlineno + 1
    with pytest.raises(NotImplementedError, match=rf"line {line}\) brings in float64, which Ascend910B1"):
        planned(widened, *normal([(8,)]))
    with pytest.raises(NotImplementedError, match="the input 'x' brings in complex64"):
        planned(lambda x: x + x, np.ones(8, np.complex64))
    with pytest.raises(ValueError, match="the targets are ascend910b1"):
        ge.jit(softmax).plan({"x": np.ones(8)}, target="ascend")


@needs_tools
def test_a_jit_function_with_a_python_float_a_view_and_a_write():
    @ge.jit
    def step(x, gradient, rate):
        x[1:-1] -= rate * gradient[1:-1]

    x, gradient = normal([(9, 40), (40, 9)])
    before = x.copy()
    plan = step.plan({"x": x, "gradient": gradient.T, "rate": 0.1}, target=TARGET)
    assert plan.check(run=True).agreed == len(plan.kernels) > 0
    np.testing.assert_array_equal(x, before)


@needs_tools
def test_the_kernels_in_a_loop_are_judged_and_not_run():
    body = """(float[64] x, int64 n) => (float[64] y) {
        y = Loop(n, , x) <body = g (int64 i, bool go, float[64] a) => (bool on, float[64] b) {
            on = Identity(go)  b = Tanh(a) }> }"""

    plan = ge.compile(ge.from_onnx(parse(body))).plan(
        {"x": np.ones(64, "f4"), "n": np.array(3)}, target=TARGET
    )
    check = plan.check(run=True)
    assert "steers a loop" in " ".join(plan.notes)
    assert check.agreed < check.accepted == len(plan.kernels)
    assert "a loop or a branch holds" in check.summary


@needs_tools
def test_dynamic_axes_of_length_one_and_single_numbers():
    model = ge.jit(lambda x: softmax(x) + x.mean(), dynamic={"x": {0: "rows", 1: "columns"}})
    model(*normal([(3, 5)]))
    for x in normal([(1, 5), (4, 1)]):
        plan = model.plan({"x": x}, target=TARGET)
        assert plan.check(run=True).agreed == len(plan.kernels) > 0
    checked(lambda x: x * x, np.float32(3))


@needs_tools
def test_the_saved_files_build(tmp_path):
    plan = planned(lambda x, w: softmax(x @ w), *normal([(40, 64), (64, 100)]))
    plan.save(folder := tmp_path / "new" / "kernels")
    (kernel,) = plan.kernels
    product, task = json.loads((folder / "tasks.json").read_text())["tasks"]
    assert (folder / f"{task['symbol']}.mlir").read_text() == kernel.source
    assert [x["space"] for x in task["arguments"]] == ["arena", "output"]
    assert task["arguments"][0]["offset"] == product["arguments"][-1]["offset"]
    tiling = json.loads((folder / "tiling.json").read_text())[kernel.symbol]
    assert (tiling["extents"], tiling["block_dim"]) == ([40, 100], task["block_dim"])
    path = f"{Path(tools.vendor_tool('bishengir-compile')).parent}:/usr/bin:/bin"
    done = subprocess.run(["sh", folder / "build.sh"], env={"PATH": path}, capture_output=True, check=False)
    assert b"External hivmc run fails" in done.stderr
    with pytest.raises(ge.GeError, match="cannot write"):
        plan.save(folder / "tasks.json")
