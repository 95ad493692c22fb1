"""Tells whether a recorded graph with host tasks in it is quicker than the function that it came from."""

from geruntime.capture.pending import SMALL_ARRAY
from geruntime.compiler.nests import work_of
from geruntime.graph.dims import symbols_in, when_large
from geruntime.graph.host import HostCall
from geruntime.graph.ir import Graph
from geruntime.graph.op import Kind

# Getting to a host task and back takes as long as this many of NumPy's calls on small arrays.
CALLS_A_HOST_TASK = 16
# Fusing an op of this many elements saves about as much.
ELEMENTS_A_HOST_TASK = 1 << 13
_FREE = (Kind.LOAD, Kind.VIEW, Kind.INDEX, Kind.CONTROL)


def why_python_is_quicker(graph: Graph) -> str:
    """Return why the function should run as it was written, or ""."""
    tasks = sum(isinstance(node.op, HostCall) for node in graph.nodes)
    stages = sum(bool(node.op.binds) for node in graph.nodes)
    if not tasks and not stages:
        return ""
    fused = [node for node in graph.nodes if node.op.kind not in _FREE and not node.has_results]
    if not fused:
        return "NumPy does all of its work in any case"
    work = sum(when_large(work) for work in map(work_of, fused) if symbols_in(work) <= graph.given_labels)
    if stages:
        return "" if work >= stages * SMALL_ARRAY else "a size depends on values, and its arrays are small"
    is_worth_it = work >= tasks * ELEMENTS_A_HOST_TASK or len(fused) >= tasks * CALLS_A_HOST_TASK
    return "" if is_worth_it else "NumPy does most of its work in any case"
