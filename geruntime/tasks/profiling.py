"""Finds the launches that the profiling points belong to."""

from collections.abc import Sequence

from geruntime.compiler.launches import Launch
from geruntime.compiler.program import KernelInstruction, Space
from geruntime.core.errors import GeValueError
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind
from geruntime.tasks.definitions import Point


def find_points(launches: Sequence[Launch], fp: Node | None, bp: Node | None) -> dict[Point, int | None]:
    """Return the launch that fp comes before and the one that bp comes after.

    Unless the user names nodes, they are the first launch that reads an input and the last that writes an output.
    """
    reading = [
        number for number, launch in enumerate(launches) if any(x.space is Space.INPUT for x in launch.reads)
    ]
    writing = [
        number
        for number, launch in enumerate(launches)
        if any(x.space is Space.OUTPUT for x in launch.writes)
    ]
    return {
        Point.FP: _launch_of(launches, fp) if fp else min(reading, default=None),
        Point.BP: _launch_of(launches, bp) if bp else max(writing, default=None),
        Point.END: None,
    }


def _launch_of(launches: Sequence[Launch], named: Node) -> int:
    """Return the launch that computes a node, or that first reads it if it has no task. A view stands for its base."""
    node = named
    while node.op.kind is Kind.VIEW:
        node = node.inputs[0]
    for number, launch in enumerate(launches):
        for instruction in launch.instructions:
            inside = instruction.value_nodes if isinstance(instruction, KernelInstruction) else ()
            if node in inside or any(operand.buffer.node is node for operand in instruction.operands):
                return number
    raise GeValueError(f"{named.name!r} cannot be a profiling point: no task computes or reads it")
