"""Fixtures that have every loop compiled, however short it is."""

from types import SimpleNamespace

import pytest

from geruntime.capture import cells, routing
from geruntime.capture.loops import staging
from geruntime.capture.loops.sites import Site
from geruntime.graph.reference import run_reference
from geruntime.graph.verifier import verify


@pytest.fixture
def eagerly(monkeypatch):
    """Loops are compiled before their first trip, and `jit` unrolls none."""
    for module in (cells, routing):
        monkeypatch.setattr(module, "WORTH_SECONDS", 0)
    monkeypatch.setattr(routing, "MAX_UNROLLED", 1)


class _OnReference:
    _last_plan = None

    def __init__(self, graph):
        verify(graph)
        self._graph = graph

    def __call__(self, *feeds):
        return tuple(run_reference(self._graph, dict(zip(self._graph.inputs, feeds, strict=True))).values())

    def plan(self, feeds):
        return SimpleNamespace(program=SimpleNamespace(instructions=[]))


@pytest.fixture
def on_reference(monkeypatch):
    """The reference engine runs the graphs of loops, which spares a C compiler for each."""
    compile_loop = staging.Stager.__init__
    monkeypatch.setattr(
        staging.Stager,
        "__init__",
        lambda self, source, _, **options: compile_loop(self, source, _OnReference, **options),
    )


@pytest.fixture
def trips(monkeypatch):
    """How many trips graphs have made of each run's outermost loop."""
    made, go = [], Site._go

    def counted(site, run, *rest):
        try:
            return go(site, run, *rest)
        finally:
            made.append(run.here.trips * (site.around is None))

    monkeypatch.setattr(Site, "_go", counted)
    return made
