"""Loops and branches as kernels with jumps."""

import json
import signal
from collections import Counter

import numpy as np
import pytest

import geruntime as ge
from geruntime.compiler.program import Jump
from geruntime.core.dtypes import BOOL, FLOAT64, INT64
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.reference import run_reference
from geruntime.tasks.definitions import CopyTask, JumpTask, KernelTask, SubgraphTask, SwapTask
from tests.arena_checker import check_arena
from tests.looping_graphs import N, check_random_graph, choose, element, looped, ragged_sums, repeat
from tests.plans import integers

MATRIX = integers(80, 80, dtype=np.float64)


def checked(step, *arrays, disable=()):
    """Compare a loop with the reference engine for several numbers of trips, and return its plan."""
    graph, feeds = looped(step, *arrays)
    model = ge.compile(graph, disable=["nests", *disable])
    for trips in (0, 1, 2, 5):
        wanted = run_reference(graph, feeds | {"trips": trips})
        np.testing.assert_equal(model.run(feeds | {"trips": trips}), wanted)
    plan = model.plan(feeds | {"trips": 1})
    assert not plan.reference_nodes
    check_arena(plan)
    return plan


def in_the_loop(plan):
    """Return the tasks of the outermost loop that touch more than scalars."""
    back = next(x for x in reversed(plan.tasks) if isinstance(x, JumpTask) and x.instruction.is_back_edge)
    tasks = plan.tasks[back.target + 1 : plan.tasks.index(back)]
    members = (x for task in tasks for x in (task.members if isinstance(task, SubgraphTask) else [task]))
    return [x for x in members if any(operand.buffer.node.rank for operand in x.instruction.operands)]


def kinds(plan):
    return Counter(map(type, in_the_loop(plan)))


def elements_touched(plan):
    """Return the size of each kernel in the loop, which must copy nothing."""
    assert not kinds(plan)[CopyTask]
    return [np.prod(x.tiling.extents) for x in in_the_loop(plan) if isinstance(x, KernelTask)]


def test_random_graphs_agree_with_the_reference_engine():
    plans = [check_random_graph(seed, 5 if seed % 4 else 70, disable="nests") for seed in range(24)]
    assert {type(task) for plan in plans for task in plan.tasks} >= {JumpTask, SwapTask}


@pytest.mark.parametrize("disabled", ["fusion", "in_place", "dead_code", "memory_reuse"])
def test_they_agree_without_a_pass(disabled):
    for seed in (1, 2):
        check_random_graph(seed, 5, disable=["nests", disabled])


def test_an_elementwise_update_is_in_place():
    assert kinds(checked(lambda b, i, x: [b.apply("add", x, x)], MATRIX)) == {KernelTask: 1}


def test_a_value_that_is_read_elsewhere_is_swapped():
    plan = checked(lambda b, i, x: [b.apply("add", x, b.transpose(x, (1, 0)))], MATRIX)
    assert kinds(plan) == {KernelTask: 1, SwapTask: 1}


def test_values_that_change_places_are_not_copied():
    plan = checked(lambda b, i, x, y, z: [y, z, x], MATRIX, MATRIX + 1, MATRIX + 2)
    assert kinds(plan) == {SwapTask: 2}
    plan = checked(lambda b, i, old, now: [now, b.apply("subtract", now, old)], MATRIX, MATRIX + 1)
    assert kinds(plan) == {KernelTask: 1, SwapTask: 2}


def test_a_row_costs_a_row_in_an_inner_loop_and_a_branch():
    def step(b, i, x):
        def written(j, x):
            row = b.broadcast_to(b.cast(b.apply("add", i, j), FLOAT64), (1, 80))
            return choose(
                b, b.cast(j, BOOL), lambda: [b.dynamic_update_slice(x, row, [j, 0], (1, 1))], lambda: [x]
            )

        return repeat(b, 3, [x], written)

    assert max(elements_touched(checked(step, MATRIX))) == 80


def test_a_stencil_is_one_pass_and_its_border():
    def step(b, i, u):
        north, west = (b.slice(u, starts, (1, 1), (78, 78)) for starts in ((0, 1), (1, 0)))
        return [b.update_slice(u, b.apply("subtract", north, west), (1, 1), (1, 1))]

    assert sum(elements_touched(checked(step, MATRIX))) == MATRIX.size


@pytest.mark.parametrize("length", [0, 1, 2, 3, 100])
def test_a_stencil_on_a_dynamic_size(length):
    def smooth(x):
        y = x * 2
        y[1:-1] = y[2:] + y[:-2]
        return y

    model = ge.compile(ge.trace(smooth, np.zeros(9), dynamic={"x": {0: "n"}}))
    x = integers(length, dtype=np.float64)
    np.testing.assert_array_equal(model(x), smooth(x))


def test_invariant_work_is_done_once():
    def step(b, i, x, fixed):
        return [b.apply("add", x, b.matmul(b.inputs["x1"], b.transpose(b.inputs["x1"], (1, 0)))), fixed]

    plan = checked(step, MATRIX, MATRIX)
    assert [task.instruction.ir.product for task in in_the_loop(plan)] == [None]


def test_what_is_unused_or_unchanged_is_not_carried():
    b = Builder()
    x = b.input("x", FLOAT64, (3,))
    results = repeat(
        b, 4, [x, x, x], lambda i, a, same, unused: [b.apply("add", a, same), same, b.apply("exp", a)]
    )
    model = ge.compile(b.finish({"a": results[0], "same": results[1]}), disable="nests")
    np.testing.assert_equal(model(np.arange(3.0)), ([0, 5, 10], [0, 1, 2]))
    (loop,) = (node for node in model.plan({"x": np.zeros(3)}).graph.nodes if node.bodies)
    assert loop.op.carried == 2  # with the counter
    assert "exp" not in {node.op.name for node in loop.op.body.nodes}


def test_subgraphs_in_a_loop(set_threads):
    def step(b, i, x):
        low = b.apply("subtract", x, b.reduce(table.Max, x, [1]))
        return [b.apply("subtract", b.apply("sign", low), low)]

    set_threads(2)
    plan = checked(step, integers(2048, 512), disable=["fusion"])
    assert any(isinstance(task, SubgraphTask) for task in plan.tasks)


def test_a_fault_on_a_late_trip_writes_nothing():
    b = Builder()
    x = b.input("x", FLOAT64, (N,))

    def step(i, x):
        return [b.dynamic_update_slice(x, b.constant(np.ones(1)), [i], (1,))]

    (b.updates[x],) = repeat(b, b.input("trips", INT64, ()), [x], step)
    model, array = ge.compile(b.finish({}), disable="nests"), np.zeros(4)
    with pytest.raises(IndexError, match="index 4"):
        model(array, 5)
    assert not array.any()
    model(array, 3)
    assert array.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("disabled", [(), "nests"])
def test_an_endless_loop_can_be_stopped(disabled):
    b = Builder()
    go = b.input("go", BOOL, ())
    with b.body() as body:
        pass
    b.loop(go, body, go, {})
    model = ge.compile(b.finish({"go": go}), disable=disabled)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            model(True)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert not model(False)


def test_a_profile_has_each_loops_time_and_trips():
    def step(b, i, x):
        return repeat(b, 3, [x], lambda j, x: [b.apply("add", x, x)])

    graph, feeds = looped(step, MATRIX)
    profile = ge.compile(graph, disable="nests").profile(feeds | {"trips": 4})
    inner, outer = profile.loops
    assert (inner.trips, outer.trips) == (12, 4)
    busiest = max(profile.tasks, key=lambda row: row.flops)
    assert (busiest.runs, busiest.flops) == (12, 12 * MATRIX.size)
    assert 0 < busiest.seconds <= inner.seconds <= outer.seconds <= profile.seconds
    assert [
        loop.trips for loop in ge.compile(graph, disable="nests").profile(feeds | {"trips": 0}).loops
    ] == [0, 0]


def test_the_task_list_names_its_jumps():
    tasks = json.loads(json.dumps(checked(lambda b, i, x: [b.apply("add", x, x)], MATRIX).to_dict()))["tasks"]
    enter, back = (number for number, task in enumerate(tasks) if task["type"] == "JUMP")
    assert (tasks[enter]["target"], tasks[back]["target"]) == (back, enter)


def test_why_knows_the_values_in_a_body():
    def step(b, i, x):
        total = b.add(table.CumSum(0), x)
        total.name = "total"
        return [b.apply("add", total, x)]

    plan = checked(step, MATRIX)
    assert "running sum needs loops of its own" in plan.why("total")[0]
    loop = next(x.node for x in plan.program.instructions if isinstance(x, Jump))
    assert "runs as kernels with a back edge" in plan.why(loop.name)[0]


def test_a_size_that_no_kernel_can_have_is_reported():
    plan = ge.compile(ragged_sums(), disable="nests").plan({"x": np.zeros(6), "ends": [0, 1, 2, 3]})
    (loop,) = plan.reference_nodes
    assert "kernels cannot have the size" in plan.why(loop.name)[0]
    assert "loop runs on the reference engine" in plan.notes[0]


def test_a_result_can_be_fetched_and_a_value_in_a_body_cannot():
    b = Builder()
    x = b.input("x", FLOAT64, (3,))
    (total,) = repeat(
        b, 3, [b.scalar(0, FLOAT64)], lambda i, total: [b.apply("add", total, element(b, x, i))]
    )
    graph = b.finish({"y": b.apply("negative", total)}, {"total": total})
    model, feeds = ge.compile(graph), {"x": np.arange(3.0)}
    assert model.run(feeds, fetch="total") == {"y": -3, "total": 3}
    for node in (total.inputs[0], total.inputs[0].op.body.results[0]):
        with pytest.raises(ValueError, match="has no one value"):
            model.run(feeds, fetch=node.name)


def gram_by_batches(stride):
    """Return the model of the sum of part.T @ part over x[s : s + 40], for s in steps of `stride`."""
    b = Builder()
    x = b.input("x", FLOAT64, (N, 48))

    def step(i, total):
        start = b.apply("multiply", i, b.scalar(stride, INT64))
        length = b.apply("minimum", b.scalar(40, INT64), b.apply("subtract", b.scalar(N, INT64), start))
        left, right = (
            b.dynamic_slice(x, [start, 0], (1, 1), (b.bind_size(length, N, batch=40), 48)) for _ in "lr"
        )
        return repeat(
            b,
            1,
            [total],
            lambda j, total: [b.apply("add", total, b.matmul(b.transpose(left, (1, 0)), right))],
        )

    trips = b.scalar((N + stride - 1) // stride, INT64)
    return ge.compile(b.finish({"y": repeat(b, trips, [b.constant(np.zeros((48, 48)))], step)[0]}))


def test_batches_with_a_short_last_one_run_as_kernels():
    model = gram_by_batches(40)
    for rows in (1, 7, 40, 41, 80, 119):
        x = integers(rows, 48, dtype=np.float64)
        np.testing.assert_array_equal(model(x), x.T @ x)
    plan = model.plan({"x": x})
    assert not plan.reference_nodes
    assert sum(kernel.instruction.ir.product is not None for kernel in plan.kernels) == 2
    check_arena(plan)


def test_a_batch_of_a_third_size_is_a_fault():
    with pytest.raises(ValueError, match="size that depends on values"):
        gram_by_batches(30)(np.ones((95, 48)))
