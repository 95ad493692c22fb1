"""Computes before a loop what is the same on every trip."""

from dataclasses import replace

from geruntime.compiler.nests import work_of
from geruntime.graph import dims, table
from geruntime.graph.bodies import body_graph
from geruntime.graph.builder import Builder
from geruntime.graph.control import Loop
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Graph, Node
from geruntime.graph.layers import view_chain
from geruntime.graph.op import Kind
from geruntime.graph.rewriting import rewrite

# Less work than this is not worth compiling a kernel for.
MIN_HOISTED_WORK = 256

_MOVABLE = {Kind.INDEX, Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCE, Kind.SCAN, Kind.MATMUL}


def hoist_invariants(b: Builder, node: Node) -> Node | None:
    """Make operands of a loop's invariant values. None can fail, so it does no harm if the loop takes no trip."""
    if not isinstance(node.op, Loop):
        return None
    body, carried = node.op.body, node.op.carried
    outside = dict([*zip(body.inputs.values(), node.inputs[1:], strict=True)][carried:])
    invariants = _invariants(body, set(outside))
    hoisted = dict.fromkeys(filter(_is_worth_storing, invariants))
    if not hoisted:
        return None
    for value in invariants:  # dead code removes those that were not needed
        outside[value] = b.add(value.op, *map(outside.__getitem__, value.inputs))
        outside[value].origin, outside[value].name = value.origin, f"{value.name}/hoisted"
    given = {x: replace(x, op=table.Input(x.dtype, x.shape), inputs=()) for x in hoisted}
    inner = rewrite(body, lambda own, _: given.get(own.original))
    parameters = [*body.inputs.values(), *given.values()]
    inner = body_graph([*given.values(), *inner.nodes], parameters, inner.results)
    return b.add(Loop(inner, carried), *node.inputs, *map(outside.__getitem__, hoisted))


def _invariants(body: Graph, known: set[Node]) -> list[Node]:
    found = []
    for node in body.nodes:
        fault = getattr(node.op, "fault", None)
        if fault is Fault.SIZE or node.op.binds:  # what follows may count on it
            break
        is_movable = node.op.kind in _MOVABLE or isinstance(node.op, table.Constant | table.Concat)
        if is_movable and fault is None and not node.op.has_effect and known.issuperset(node.inputs):
            known.add(node)
            found.append(node)
    return found


def _is_worth_storing(node: Node) -> bool:
    """Tell whether a value takes work, and is no larger than what a kernel would read to compute it."""
    if dims.when_large(work_of(node)) < MIN_HOISTED_WORK:
        return False
    own, *sources = (dims.when_large(dims.product(view_chain(x)[-1].shape)) for x in (node, *node.inputs))
    return node.op.kind is Kind.MATMUL or own <= sum(sources)
