import os

from hypothesis import HealthCheck, given, settings

import geruntime as ge
from geruntime.graph.records import read_graph, write_graph
from geruntime.graph.reference import run_reference
from tests.programs import LIBRARY_STEPS, programs

seeded = settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@seeded
@given(programs())
def test_the_reference_engine_agrees_with_numpy(program):
    graph = ge.trace(program.function, **program.inputs)
    program.check(run_reference(graph, program.inputs).values())


@seeded
@given(programs(sizes=(2, 0, 1, 3), dtypes=("float32", "float16", "int8", "uint16", "uint64", "bool")))
def test_it_agrees_on_empty_arrays_and_rarer_dtypes(program):
    graph = ge.trace(program.function, **program.inputs)
    program.check(run_reference(graph, program.inputs).values())


@seeded
@given(programs())
def test_it_agrees_when_every_size_is_a_symbol(program):
    graph = ge.trace(program.function, dynamic=program.dynamic, **program.inputs)
    program.check(run_reference(graph, program.inputs).values())


@seeded
@given(programs(steps=LIBRARY_STEPS))
def test_it_agrees_with_host_tasks_and_sizes_that_depend_on_values(program):
    graph = read_graph(*write_graph(ge.trace(program.function, **program.inputs)), None)
    program.check(run_reference(graph, program.inputs).values())


@settings(seeded, max_examples=int(os.environ.get("GERUNTIME_EXAMPLES", "12")))
@given(programs(steps=LIBRARY_STEPS))
def test_so_does_a_model_that_runs_in_stages(program):
    program.check(ge.compile(ge.trace(program.function, **program.inputs)).run(program.inputs).values())
