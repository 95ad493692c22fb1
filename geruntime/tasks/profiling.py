"""Finds the jobs that the profiling points belong to."""

from collections.abc import Sequence

from geruntime.compiler.jobs import Job
from geruntime.compiler.program import KernelWork, Space
from geruntime.core.errors import GeValueError
from geruntime.graph.ir import Node
from geruntime.graph.table import Kind
from geruntime.tasks.definitions import Point


def find_points(jobs: Sequence[Job], fp: Node | None, bp: Node | None) -> dict[Point, int | None]:
    """Return the job that fp comes before and the one that bp comes after.

    Unless the user names nodes, they are the first job that reads an input and the last that writes an output.
    """
    reading = [number for number, job in enumerate(jobs) if any(x.space is Space.INPUT for x in job.reads)]
    writing = [number for number, job in enumerate(jobs) if any(x.space is Space.OUTPUT for x in job.writes)]
    return {
        Point.FP: _job_of(jobs, fp) if fp else min(reading, default=None),
        Point.BP: _job_of(jobs, bp) if bp else max(writing, default=None),
        Point.END: None,
    }


def _job_of(jobs: Sequence[Job], named: Node) -> int:
    """Return the job that computes a node, or that first reads it if it has no task. A view stands for its base."""
    node = named
    while node.op.kind is Kind.VIEW:
        node = node.inputs[0]
    for number, job in enumerate(jobs):
        for work in job.works:
            inside = work.step_nodes if isinstance(work, KernelWork) else ()
            if node in inside or any(port.buffer.node is node for port in work.ports):
                return number
    raise GeValueError(f"{named.name!r} cannot be a profiling point: no task computes or reads it")
