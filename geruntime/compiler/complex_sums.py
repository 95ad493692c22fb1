"""The pass that sums complex numbers part by part, which gives them all that sums of floats have on each device."""

from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Node


def complex_sums(b: Builder, node: Node) -> Node | None:
    """Turn a sum or a running sum of complex numbers into two of floats."""
    if node.dtype.kind != "c" or type(node.op) not in (table.Sum, table.CumSum):
        return None
    parts = (b.add(table.ComplexPart(is_imaginary), node.inputs[0]) for is_imaginary in (False, True))
    sums = [b.add(node.op, part) for part in parts]
    return b.apply("join_parts", *(b.cast(total, node.dtype) for total in sums))
