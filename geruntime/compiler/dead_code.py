"""Drops the nodes that neither a result nor an error depends on."""

from dataclasses import replace

from geruntime.graph import table
from geruntime.graph.bounds import is_within
from geruntime.graph.control import Loop
from geruntime.graph.dims import Dim
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind


def dead_code(graph: Graph) -> Graph:
    """Drop what no result depends on. A check stays, unless a gather is sure to raise the same error."""
    checks = [node for node in graph.nodes if isinstance(node.op, table.Check)]
    # A check can run before a write that the gather has to wait for.
    sure = _computed_whole(graph) if checks and not graph.updates else ()
    implied = {_demand(node) for node in sure if type(node.op) is table.Gather} - {None}
    live = {*graph.results, *graph.updates, *graph.inputs.values()}
    live.update(check for check in checks if _demand(check) not in implied)
    live.update(node for node in graph.nodes if must_run(node))
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.inputs)
    aliases = {name: node for name, node in graph.aliases.items() if node in live}
    return replace(graph, nodes=tuple(node for node in graph.nodes if node in live), aliases=aliases)


def must_run(node: Node) -> bool:
    """Tell whether a node has an effect, or holds what may fail or never end."""
    inner = (x for body in node.bodies for x in body.nodes)
    if node.op.has_effect or isinstance(node.op, Loop):
        return True
    return any(isinstance(x.op, table.Gather) or must_run(x) for x in inner)


def fallible_nodes(graph: Graph) -> list[Node]:
    """Return the nodes at which a run may fail or be stopped. A gather of checked or safe indices is not one."""
    gathers = [node for node in graph.nodes if isinstance(node.op, table.Gather)]
    checked = {_demand(node) for node in gathers if isinstance(node.op, table.Check)} - {None}
    failing = [node for node in gathers if isinstance(node.op, table.Check) or _demand(node) not in checked]
    failing = [node for node in failing if not _is_safe(node)]
    return failing + [node for node in graph.nodes if must_run(node)]


def _is_safe(gather: Node) -> bool:
    assert isinstance(gather.op, table.Gather)
    source, indices = gather.inputs
    size = source.shape[gather.op.axis]
    return is_within({}, indices, -size, size - 1)


def _demand(gather: Node) -> tuple[Node, Dim, Fault] | None:
    """Return the indices that computing all of a gather tests, the size that it tests them against, and its fault."""
    assert isinstance(gather.op, table.Gather)
    source, indices = gather.inputs
    if not _reads_all_of(gather, indices):
        return None
    while isinstance(indices.op, table.Reshape):
        indices = indices.inputs[0]
    return indices, source.shape[gather.op.axis], gather.op.fault


def _computed_whole(graph: Graph) -> set[Node]:
    """Return the nodes of which every run computes every element, however they are fused."""
    whole = set(graph.results)
    for node in reversed(graph.nodes):
        if node in whole:
            whole.update(source for source in node.inputs if _reads_all_of(node, source))
    return whole


def _reads_all_of(node: Node, source: Node) -> bool:
    op = node.op
    if op.kind in (Kind.REDUCE, Kind.SCAN) or isinstance(op, table.Reshape | table.Transpose | table.Concat):
        return True
    if isinstance(op, table.Gather | table.Update):
        if source is node.inputs[0]:
            return False
    elif op.kind is not Kind.ELEMENTWISE and not isinstance(op, table.MatMul):
        return False
    # An axis of the result that the source is stretched along may be empty.
    return all((isinstance(size, int) and size > 0) or size in source.shape for size in node.shape)
