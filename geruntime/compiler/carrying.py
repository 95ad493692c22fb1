"""Makes loops and branches carry only what changes and is needed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from geruntime.compiler.dead_code import must_run
from geruntime.graph import table
from geruntime.graph.bodies import body_graph
from geruntime.graph.control import If, Loop, Result
from geruntime.graph.ir import Graph, Node


def trim_bodies(graph: Graph) -> Graph:
    """Drop the operands and results that nothing needs. A value that a body only hands on is not carried."""
    if not graph.depth:
        return graph
    new = _trimmed(graph, _live_nodes(graph))
    return replace(
        graph,
        nodes=tuple(dict.fromkeys(new.values())),
        outputs={name: new[node] for name, node in graph.outputs.items()},
        updates={target: new[value] for target, value in graph.updates.items()},
        aliases={name: new[node] for name, node in graph.aliases.items() if node in new},
    )


def _handed_on(holder: Node, index: int) -> Node | None:
    """Return the operand that a result always is, if there is one."""
    is_loop = isinstance(holder.op, Loop)
    positions = {body.input_positions.get(body.results[is_loop + index]) for body in holder.bodies}
    position = positions.pop()
    if positions or position is None or (is_loop and position != index):
        return None
    return holder.inputs[1 + position]


def _live_nodes(graph: Graph) -> set[Node]:
    """Return the nodes at any depth that a result, an error or an effect depends on."""
    needs: defaultdict[Node, list[Node]] = defaultdict(list)
    waiting = [*graph.results, *graph.updates, *graph.inputs.values()]
    for node in graph.walk():
        if isinstance(node.op, table.Check) or must_run(node):
            waiting.append(node)
        needs[node] += _needs(node)
        for body in node.bodies:
            for parameter, operand in zip(body.inputs.values(), node.inputs[1:], strict=True):
                needs[parameter].append(operand)
        if isinstance(node.op, Loop):
            for parameter, successor in zip(body.inputs.values(), body.results[1:], strict=False):
                needs[parameter].append(successor)
    live: set[Node] = set()
    while waiting:
        if (node := waiting.pop()) not in live:
            live.add(node)
            waiting += needs[node]
    return live


def _needs(node: Node) -> Sequence[Node]:
    match node:
        case Node(Loop(body)):
            return [node.inputs[0], body.results[0]]
        case Node(If()):
            return node.inputs[:1]
        case Node(Result(index), [holder]) if holder.bodies:
            if operand := _handed_on(holder, index):
                return [operand]
            if isinstance(holder.op, Loop):
                return [holder, holder.op.body.inputs[str(index)]]
            return [holder, *(body.results[index] for body in holder.bodies)]
    return node.inputs


def _trimmed(graph: Graph, live: set[Node]) -> dict[Node, Node]:
    """Return what stands for each live node of a graph or a body, in order."""
    new: dict[Node, Node] = {}
    read = {(x.inputs[0], x.op.index) for x in graph.nodes if isinstance(x.op, Result) and x in live}
    kept: dict[Node, list[int]] = {}
    for node in filter(live.__contains__, graph.nodes):
        if isinstance(node.op, Result) and node.inputs[0].bodies:
            holder, index = node.inputs[0], node.op.index
            if operand := _handed_on(holder, index):
                new[node] = new[operand]
            else:
                new[node] = replace(node, op=Result(kept[holder].index(index)), inputs=(new[holder],))
        elif isinstance(node.op, Loop | If):
            parameters = zip(*(body.inputs.values() for body in node.bodies), strict=True)
            positions = [at for at, own in enumerate(parameters) if not live.isdisjoint(own)]
            changed = [at for at in range(len(node.op.result_types)) if not _handed_on(node, at)]
            if isinstance(node.op, Loop):
                kept[node] = [at for at in changed if at in positions]
                positions = [*dict.fromkeys([*kept[node], *positions])]
                outputs = [0, *(1 + at for at in kept[node])]
                op: Loop | If = Loop(_trimmed_body(node.op.body, live, positions, outputs), len(kept[node]))
            else:
                kept[node] = [at for at in changed if (node, at) in read]
                op = If(*(_trimmed_body(body, live, positions, kept[node]) for body in node.bodies))
            operands = (node.inputs[0], *(node.inputs[1 + at] for at in positions))
            new[node] = replace(node, op=op, inputs=tuple(map(new.__getitem__, operands)))
        else:
            inputs = tuple(map(new.__getitem__, node.inputs))
            new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
    return new


def _trimmed_body(body: Graph, live: set[Node], inputs: Sequence[int], outputs: Sequence[int]) -> Graph:
    parameters, results = [*body.inputs.values()], body.results
    kept, new = [parameters[at] for at in inputs], _trimmed(body, live)
    return body_graph(dict.fromkeys([*kept, *new.values()]), kept, [new[results[at]] for at in outputs])
