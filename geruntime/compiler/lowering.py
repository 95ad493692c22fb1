"""Turns a graph into a program: a kernel for each fusion group, and the copies into outputs and variables."""

from collections.abc import Callable, Sequence

from geruntime.compiler.buffers import Buffers, new_buffer
from geruntime.compiler.fusion import fuse
from geruntime.compiler.groups import Group
from geruntime.compiler.in_place import plan_writes
from geruntime.compiler.kernel_writer import write_kernel
from geruntime.compiler.loop_ir import LoopIR
from geruntime.compiler.options import Options
from geruntime.compiler.program import Buffer, Instruction, Operand, Program, ReferenceInstruction, Space
from geruntime.compiler.strides import Pattern, behind_views, strided_buffers
from geruntime.graph import table
from geruntime.graph.control import Result
from geruntime.graph.ir import Graph, Holder, Node
from geruntime.graph.op import Kind


def lower(
    graph: Graph, supports: Callable[[Node], bool], options: Options, patterns: Sequence[Pattern] = ()
) -> Program:
    """Return the program for a graph that the passes have finished with, and for inputs with such strides."""
    strided = strided_buffers(graph, patterns)
    writes = plan_writes(behind_views(graph, strided), enabled="in_place" not in options.disabled)
    graph, buffers = writes.graph, Buffers(writes, "pack_weights" not in options.disabled)
    buffers.of_node |= strided
    copies: list[Instruction] = []

    def copy(node: Node, source: Buffer, destination: Buffer) -> Instruction:
        operands = (Operand(source), Operand(destination, is_output=True))
        return Instruction(node, operands, overwrites=destination.space is Space.VARIABLE)

    outputs = []
    for node in graph.outputs.values():
        outputs.append(new_buffer(node, Space.OUTPUT))
        source = writes.home(node)
        if source.op.kind is Kind.LOAD or source in buffers.of_node:
            copies.append(copy(node, buffers[source], outputs[-1]))
        else:
            buffers.of_node[source] = outputs[-1]

    # A variable that is not written in place changes last and by a plain copy, so that
    # a run that fails leaves it as it was.
    commits = []
    for variable, value in graph.updates.items():
        new = buffers[value]
        if new is buffers[variable]:  # written in place
            continue
        if new.space is Space.VARIABLE:
            new = new_buffer(value, Space.ARENA)
            copies.append(copy(value, buffers[value], new))
        commits.append(copy(variable, new, buffers[variable]))

    fusion = fuse(writes, supports, enabled="fusion" not in options.disabled)
    instructions: list[Instruction] = []
    # Equal loop IRs become one object, which is quick to look up for each new shape.
    irs: dict[LoopIR, LoopIR] = {}
    for item in fusion.groups:
        if isinstance(item, Group):
            kernel = write_kernel(item, buffers)
            kernel.ir = irs.setdefault(kernel.ir, kernel.ir)
            instructions.append(kernel)
        elif not isinstance(item.op, Result):
            operands = (
                *(Operand(buffers[source]) for source in item.inputs),
                *(Operand(buffers[value], is_output=True) for value in _values_of(item, graph)),
            )
            instructions.append(ReferenceInstruction(item, operands, overwrites=item in writes.homes))
    inputs = [buffers[node] for node in graph.inputs.values()]
    variables = [buffers[node] for node in graph.nodes if isinstance(node.op, table.Variable)]
    return Program(
        graph,
        [*instructions, *copies, *commits],
        inputs,
        outputs,
        variables,
        fusion.refusals | writes.refusals,
    )


def _values_of(node: Node, graph: Graph) -> list[Node]:
    """Return what a node gives: itself, or each of its results, whether or not the graph reads that."""
    if not isinstance(node.op, Holder):
        return [node]
    read = {x.op: x for x in graph.nodes if isinstance(x.op, Result) and x.inputs[0] is node}
    return [
        read.get(Result(index))
        or Node(Result(index), (node,), dtype, shape, node.origin, f"{node.name}/{index}")
        for index, (dtype, shape) in enumerate(node.op.result_types)
    ]
