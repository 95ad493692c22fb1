from hypothesis import HealthCheck, given, settings

import geruntime as ge
from geruntime.graph.reference import run_reference
from tests.programs import programs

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
