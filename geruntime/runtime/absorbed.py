"""Finds the values of a user's graph that a prebuilt kernel computes, and that no pass has left a node for."""

from geruntime.compiler.program import PrebuiltInstruction, Program
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind


def prebuilt_kernels(program: Program) -> list[PrebuiltInstruction]:
    """Return the first instruction of each node that a prebuilt kernel computes."""
    found: dict[Node, PrebuiltInstruction] = {}
    for instruction in program.instructions:
        if isinstance(instruction, PrebuiltInstruction):
            found.setdefault(instruction.node, instruction)
    return list(found.values())


def absorbing_kernel(node: Node, source: Graph, program: Program) -> PrebuiltInstruction | None:
    """Return the kernel that stands for a node of the source graph, such as the softmax of an attention."""
    kept = program.graph.names
    kernels = {id(kernel.node.origin): kernel for kernel in prebuilt_kernels(program)}
    # From each kernel's own call back to the values that are still there.
    reached: dict[Node, PrebuiltInstruction] = {}
    for own in reversed(source.nodes) if node.name not in kept and node.op.kind is not Kind.LOAD else ():
        if kernel := kernels.get(id(own.origin)) or (own.name not in kept and reached.get(own)):
            if own is node:
                return kernel
            reached |= dict.fromkeys(own.inputs, kernel)
    return None
