import json
import threading
from dataclasses import replace

import numpy as np
import pytest

import geruntime as ge
from geruntime.graph.op import OPS
from geruntime.tasks import generator, task_def
from geruntime.tasks.definitions import Point, Region, TaskType
from tests.arena_checker import check_arena
from tests.plans import checked_plan, layer_norm, normal, softmax
from tests.processes import run_script
from tests.sanitizers import IS_SANITIZED

W = normal(24, 24) / 5


def outline(plan):
    return [f"{task.stream}:{task.type.name}:{getattr(task, 'event', task.op_name)}" for task in plan.tasks]


def diamond(x):
    top = x @ W
    left = np.tanh(top @ W)
    right = np.exp(top @ W.T)
    bottom = left @ right
    return bottom


def test_inputs_constants_and_views_have_no_task_and_tasks_know_their_line():
    def function(x):
        h = x.reshape(24, 24).T[::2] @ W
        return h.reshape(-1)

    (task,) = checked_plan(function, normal(576)).tasks
    assert (task.type, task.op_name) == (TaskType.KERNEL, "h")
    assert task.origin.line == function.__code__.co_firstlineno + 1


def test_branches_take_separate_streams_with_the_fewest_events():
    plan = checked_plan(diamond, normal(24, 24), streams=4)
    assert outline(plan) == [
        "0:KERNEL:top", "0:EVENT_RECORD:0", "0:KERNEL:left",
        "1:EVENT_WAIT:0", "1:KERNEL:right", "1:EVENT_RECORD:1",
        "0:EVENT_WAIT:1", "0:KERNEL:bottom",
    ]  # fmt: skip
    check_arena(plan)


def test_a_stream_that_nothing_orders_gets_a_start_and_a_join():
    def function(x):
        a, b = x @ W, np.exp(x)
        return a, b

    assert outline(checked_plan(function, normal(24, 24), streams=2)) == [
        "0:EVENT_RECORD:0", "0:KERNEL:a", "1:EVENT_WAIT:0", "1:KERNEL:b", "1:EVENT_RECORD:1", "0:EVENT_WAIT:1",
    ]  # fmt: skip


def test_the_arena_keeps_concurrent_branches_apart():
    def function(x):
        return tuple(np.tanh(f(x) @ W) @ W for f in (np.sin, np.cos))

    x = normal(32, 24)
    one, two = (checked_plan(function, x, streams=count) for count in (1, 2))
    assert (one.memory.arena_bytes, two.memory.arena_bytes) == (2 * x.nbytes, 4 * x.nbytes)
    check_arena(two)


@pytest.mark.parametrize(
    ("rows", "branches", "streams"), [(200, 8, 2), (200, 1, 1), (2, 8, 1), (20_000, 8, 1)]
)
def test_by_default_only_many_small_independent_kernels_get_streams(rows, branches, streams, set_threads):
    set_threads(2)

    def function(x):
        results = [x + offset for offset in range(branches)]
        for _ in range(16 // branches):
            results = [np.tanh(h @ W) for h in results]
        return tuple(results)

    assert checked_plan(function, normal(rows, 24)).to_dict()["stream_num"] == streams


def test_two_streams_really_overlap(set_threads, monkeypatch):
    """Each branch blocks in the reference engine until the other has begun."""
    set_threads(2)
    meeting = threading.Barrier(2, timeout=30)

    def meet(x):
        meeting.wait()
        return x

    for name in ("sin", "cos"):
        monkeypatch.setitem(OPS, name, replace(OPS[name], numpy=meet))
    x = np.ones(3, np.complex64)
    assert [y.tolist() for y in ge.jit(lambda x: (np.sin(x), np.cos(x)), streams=2)(x)] == [[1, 1, 1]] * 2


def test_generation_on_the_pool_gives_the_same_tasks_and_results(monkeypatch, set_threads):
    set_threads(3)

    def chain(x):
        for _ in range(150):  # several chunks of launches
            x = np.tanh(diamond(x))
        return x

    x = normal(24, 24)
    graph, lists, results = ge.trace(chain, x), [], []
    for threshold in (10**9, 0):
        monkeypatch.setattr(generator, "MIN_POOLED_LAUNCHES", threshold)
        model = ge.compile(graph, streams=2)
        lists.append([task.to_dict() for task in model.plan({"x": x}).tasks])
        results.append(model(x).tobytes())
    check_arena(model.plan({"x": x}))
    assert len(lists[0]) > 1000
    assert (lists[0], results[0]) == (lists[1], results[1])


@pytest.mark.skipif(IS_SANITIZED, reason="the fences are worked out from the tasks")
def test_a_call_makes_no_task_objects(monkeypatch):
    monkeypatch.setattr(task_def, "KernelTask", None)
    monkeypatch.setattr(task_def, "Address", None)
    x = normal(24, 24) / 5
    np.testing.assert_allclose(ge.compile(ge.trace(diamond, x))(x), diamond(x), rtol=1e-4, atol=1e-5)


def test_the_model_task_definition_is_the_same_json_in_every_process():
    script = """
import json, numpy as np, geruntime as ge
v = ge.Session().variable(np.ones((8, 8), np.float32))
def step(x):
    v.assign(v @ x)
    return np.tanh(x @ v).sum(0), x.T
print(json.dumps(ge.jit(step, streams=2).plan({"x": np.ones((8, 8), np.float32)}).to_dict()))
"""
    runs = [run_script(script).stdout for _ in range(2)]
    assert runs[0] == runs[1]
    definition = json.loads(runs[0])
    assert (definition["session_id"], definition["variable_size"], definition["memory_size"]) == (1, 256, 512)
    assert definition["op_names"] == [task["op_name"] for task in definition["tasks"]]


def test_variable_marks_follow_a_port_into_the_middle_of_a_variable():
    v = ge.Session().variable(np.arange(50, dtype=np.float32))
    model = ge.jit(lambda x: v.assign(np.concatenate([v[25:] + x, x])))
    first, _, commit = model.plan({"x": normal(25)}).tasks
    assert (first.input_is_var, first.output_is_var) == ([True, False], [False])
    assert first.addresses[0][:3] == (Region.VARIABLE, 0, 100)
    assert (commit.input_is_var, commit.output_is_var) == ([False], [True])
    model(np.ones(25, np.float32))
    assert v.value.tolist() == [*range(26, 51), *[1] * 25]


def test_the_phases_of_a_kernel_stay_together(set_threads):
    set_threads(2)
    plan = checked_plan(lambda x: (softmax(x), layer_norm(x)), normal(100_000), streams=2)
    assert [task.stream for task in plan.tasks if task.type is TaskType.KERNEL] == [0, 0, 0, 1, 1, 1]


def block(x):
    return layer_norm(softmax(np.tanh(x @ x.swapaxes(1, 2) / 5)) @ x @ W + x)


def test_a_subgraph_takes_slices_through_several_kernels(set_threads):
    set_threads(2)
    x = normal(8, 400, 24)
    whole, plain = (checked_plan(block, x, disable=disable) for disable in ([], ["subgraphs"]))
    (task,) = whole.tasks
    assert (task.type, task.slices, len(task.members)) == (TaskType.FFTS_PLUS, 8, len(plain.tasks))
    assert whole.memory.arena_bytes == 0 < task.private_bytes < plain.memory.arena_bytes / 7
    check_arena(whole)
    assert ge.jit(block)(x).tobytes() == ge.jit(block, disable=["subgraphs"])(x).tobytes()


@pytest.mark.parametrize("rows", [145, 147, 149])
def test_a_product_sliced_to_odd_rows_stays_within_its_tile(set_threads, rows):
    set_threads(2)

    def function(x):
        h = layer_norm(x)
        return layer_norm(h @ normal(64, 32)) + h[:, :32]

    assert checked_plan(function, normal(8 * rows, 64)).launches[0].slices == 8


def test_a_kernel_that_looks_across_slices_ends_the_subgraph(set_threads):
    set_threads(2)

    def function(x):
        y = block(x)
        return y * y[::-1]

    assert [task.type for task in checked_plan(function, normal(8, 400, 24)).tasks] == [
        TaskType.FFTS_PLUS,
        TaskType.KERNEL,
    ]


def test_what_generated_code_lacks_goes_to_the_reference_engine():
    z = normal(4, 5) + 1j * normal(5, 4).T

    def function(z):
        return np.abs(np.sin(z.T * z.T)) + 1

    model = ge.jit(function)
    np.testing.assert_allclose(model(z), function(z), rtol=1e-5)
    plan = model.plan({"z": z})
    assert [task.type.name for task in plan.tasks] == ["KERNEL", "KERNEL_EX", "KERNEL"]
    assert "sin on complex64 runs on the reference engine" in plan.notes[0]


def test_the_reference_engine_finds_a_value_that_a_later_kernel_also_reads():
    def function(z):
        doubled = z * 2
        return np.sin(doubled) + doubled

    z, model = normal(4, 5) + 1j * normal(5, 4).T, ge.jit(function)
    np.testing.assert_allclose(model(z), function(z), rtol=1e-5)
    assert "needs it earlier" in model.plan({"z": z}).why("doubled")[0]


class TestProfiling:
    @staticmethod
    def points(profile):
        return {
            task.point: task.op_name for task in profile.plan.tasks if task.type is TaskType.PROFILER_TRACE
        }

    def test_points_are_found_and_exist_only_when_profiling(self):
        model, feeds = ge.jit(lambda x: diamond(x.T[::-1])), {"x": normal(24, 24)}
        profile = model.profile(feeds)
        kernels = [kernel.name for kernel in profile.plan.kernels]
        assert self.points(profile) == {Point.FP: kernels[0], Point.BP: kernels[-1], Point.END: "end"}
        assert 0 <= profile.points["fp"] < profile.points["bp"] <= profile.points["end"]
        assert {task.type for task in model.plan(feeds).tasks} == {TaskType.KERNEL}

    def test_a_named_point_may_lie_inside_a_fused_kernel(self):
        def function(x):
            inside = (x @ W) @ W
            outside = np.tanh(inside)
            return outside @ W

        model, feeds = ge.jit(function), {"x": normal(24, 24)}
        points = self.points(model.profile(feeds, fp="x", bp="inside"))
        assert (points[Point.FP], points[Point.BP]) == (model.plan(feeds).kernels[0].name, "outside")
        with pytest.raises(ge.GeError, match="did you mean 'inside'"):
            model.profile(feeds, fp="insde")

    def test_rates_and_the_chrome_trace(self, tmp_path):
        x = normal(100, 24)
        profile = ge.jit(lambda x: x @ W).profile({"x": x})
        (row,) = profile.tasks
        assert (row.flops, row.bytes) == (2 * 100 * 24 * 24, 2 * x.nbytes + W.nbytes)
        assert row.gflop_per_second == pytest.approx(row.flops / row.seconds / 1e9)
        assert row.gb_per_second == pytest.approx(row.bytes / row.seconds / 1e9)
        profile.save(tmp_path / "trace.json")
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        assert [(event["name"], event["ph"]) for event in events] == [
            ("output", "X"),
            ("fp", "i"),
            ("bp", "i"),
            ("end", "i"),
        ]

    def test_a_subgraph_is_listed_as_its_kernels(self, set_threads):
        set_threads(2)
        profile = ge.jit(block).profile({"x": normal(8, 400, 24)})
        assert [row.name for row in profile.tasks] == [kernel.name for kernel in profile.plan.kernels]
        assert 0 < sum(row.seconds for row in profile.tasks) <= profile.seconds
