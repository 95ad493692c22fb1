import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import geruntime as ge
from geruntime.compiler import cases, launches, thin_products, tiling
from geruntime.compiler.options import pass_names
from geruntime.devices.cpu import tiling as cpu_tiling
from geruntime.graph.dims import Sizes
from geruntime.graph.reference import run_reference
from tests.arena_checker import check_arena
from tests.layered_programs import LAYERS, layered_programs
from tests.programs import SIZES, programs

# Nearly every example starts the C compiler. GERUNTIME_EXAMPLES asks for a longer search, and
# GERUNTIME_SEED for another one.
EXAMPLES = int(os.environ.get("GERUNTIME_EXAMPLES", "40"))
SEED = os.environ.get("GERUNTIME_SEED")


def searching(examples=EXAMPLES):
    limited = settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(f"{SEED} {test.__name__}")(limited(test)) if SEED else limited(test)


def check(program, *, dynamic=False, **options):
    graph = ge.trace(program.function, **program.inputs, dynamic=program.dynamic if dynamic else None)
    model = ge.compile(graph, **options)
    results = list(model.run(program.inputs).values())
    program.check(results, run_reference(graph, program.inputs).values())
    plan = model.plan(program.inputs)
    assert not plan.reference_nodes
    check_arena(plan)
    for again, first in zip(model.run(program.inputs).values(), results, strict=True):
        assert again.tobytes() == first.tobytes()
    return graph, model


@pytest.fixture
def small_work_is_shared(monkeypatch):
    """Makes small graphs take the paths of large ones: many tiles, split reductions, subgraphs, thin products."""
    for module in (cases, cpu_tiling):
        monkeypatch.setattr(module, "MIN_SPLIT_ROW", 8)
        monkeypatch.setattr(module, "MIN_SPLIT_COLUMN", 8)
    for module in (tiling, cpu_tiling):
        monkeypatch.setattr(module, "PARALLEL_WORK", 1)
    monkeypatch.setattr(cases, "SHORT_ROW", 3)
    monkeypatch.setattr(cpu_tiling, "UNIT_WORK", 16)
    monkeypatch.setattr(launches, "MIN_SLICE_ROWS", 1)
    monkeypatch.setattr(thin_products, "MIN_THIN_WORK", 1)
    monkeypatch.setattr(thin_products, "THIN_TERMS", 1)


@searching()
@given(programs(max_steps=14))
def test_kernels_agree_with_the_reference_engine(program):
    check(program)


@searching()
@given(programs(sizes=(0, *SIZES)))
def test_empty_axes(program):
    check(program)


@searching()
@given(programs(steps=("elementwise", "elementwise", "reduce", "view", "matmul", "join", "cast")))
def test_dynamic_axes(program):
    check(program, dynamic=True)


@pytest.mark.parametrize("name", pass_names())
@searching(EXAMPLES // 5)
@given(program=programs())
@pytest.mark.usefixtures("small_work_is_shared")
def test_with_a_pass_off(name, program):
    check(program, disable=[name])


@pytest.mark.parametrize("threads", [1, 2, 7])
@searching()
@given(program=programs(max_steps=14, sizes=(8, 1, 3, 28, 56, 70)), streams=st.sampled_from([1, 3]))
@pytest.mark.usefixtures("small_work_is_shared")
def test_on_any_number_of_threads_and_streams(threads, set_threads, program, streams):
    set_threads(threads)
    check(program, streams=streams)


@pytest.mark.parametrize("layer", LAYERS)
@searching(EXAMPLES // 20)
@given(data=st.data(), threads=st.sampled_from([2, 1, 3, 7]), dynamic=st.booleans())
def test_the_layers_of_models(layer, set_threads, data, threads, dynamic):
    set_threads(threads)
    check_layers(data.draw(layered_programs(layer)), dynamic)


@searching(EXAMPLES // 10)
@given(
    program=st.sampled_from(LAYERS).flatmap(layered_programs),
    threads=st.integers(2, 7),
    dynamic=st.booleans(),
)
@pytest.mark.usefixtures("small_work_is_shared")
def test_layers_in_many_tiles(set_threads, program, threads, dynamic):
    set_threads(threads)
    check_layers(program, dynamic)


def check_layers(program, dynamic):
    graph, model = check(program, dynamic=dynamic)
    if dynamic:
        feeds = program.smaller_inputs
        try:
            expected = run_reference(graph, feeds)
        except ge.GeError:  # a varying size happened to equal a weight's, or a window no longer fits
            return
        program.check(model.run(feeds).values(), expected.values())


def test_the_checker_sees_two_live_values_in_one_place():
    def chain(x):
        a = x @ x
        b = a @ a
        return (b @ a) @ b

    x = np.eye(8, dtype=np.float32)
    plan = ge.jit(chain).plan({"x": x})
    assert check_arena(plan) == 3 * x.nbytes
    plan.tasks[:] = [
        replace(task, addresses=tuple(address._replace(offset=0) for address in task.addresses))
        for task in plan.tasks
    ]
    with pytest.raises(AssertionError, match="overlap while both are live"):
        check_arena(plan)


@pytest.mark.usefixtures("small_work_is_shared")
@searching(EXAMPLES // 4)
@given(programs(steps=("elementwise", "reduce", "view", "matmul", "join")), st.integers(0, 999).map(Random))
def test_a_bucket_gives_the_bits_and_the_errors_of_an_exact_plan(program, random):
    graph = ge.trace(program.function, **program.inputs, dynamic=program.dynamic)
    model, exact = ge.compile(graph), ge.compile(graph)

    def outcome(run, feeds):
        try:
            return [(x.shape, x.tobytes()) for x in run(feeds).values()]
        except ge.GeError as error:
            return str(error)

    for _ in range(30):
        sizes = Sizes({label: random.randrange(36) for label in sorted(graph.given_labels)})
        feeds = {
            name: np.resize(program.inputs[name], sizes.shape(x.shape)) for name, x in graph.inputs.items()
        }
        assert outcome(model.run, feeds) == outcome(lambda x: exact.plan(x) and exact.run(x), feeds)
