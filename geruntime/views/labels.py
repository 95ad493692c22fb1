"""What the views call nodes and kernels, the colours that they give them, and the keys that tie them together."""

import re
from collections.abc import Iterable

from geruntime.compiler.program import (
    Instruction,
    Jump,
    KernelInstruction,
    NestInstruction,
    PrebuiltInstruction,
    ReferenceInstruction,
    Swap,
)
from geruntime.graph.dims import Shape, Sizes, symbols_in
from geruntime.graph.ir import Compound, Node, Origin
from geruntime.graph.op import OPS, Kind
from geruntime.views.text import clip, printable
from geruntime.views.units import count, format_extents

# The class of each colour, and its meaning.
TONES = {
    "ge-matmul": "matrix product",
    "ge-reduce": "reduction",
    "ge-map": "elementwise",
    "ge-move": "data movement",
    "ge-reference": "reference engine",
}
_TONE_OF_KIND = {Kind.MATMUL: "ge-matmul", Kind.REDUCE: "ge-reduce", Kind.ELEMENTWISE: "ge-map"}
_WORDS = {
    KernelInstruction: "kernel",
    PrebuiltInstruction: "kernel",
    NestInstruction: "nest",
    ReferenceInstruction: "reference",
    Swap: "swap",
}


def node_key(node: Node) -> str:
    """Return what stands for a node in every picture, and through every pass."""
    return f"node:{printable(node.name)}"


def buffer_key(node: Node) -> str:
    """Return what stands for the memory of a node."""
    return f"buffer:{printable(node.name)}"


def instruction_key(number: int) -> str:
    """Return what stands for a kernel and its tasks."""
    return f"work:{number}"


def nodes_of(instruction: Instruction) -> list[Node]:
    """Return the nodes that `instruction` computes or stores."""
    if isinstance(instruction, NestInstruction):
        inner = (node for body in instruction.node.bodies for node in body.walk())
        return [instruction.node, *(node for node in inner if node.op.kind is not Kind.LOAD)]
    if not isinstance(instruction, KernelInstruction):
        return [instruction.node]
    pairs = zip(instruction.value_nodes, instruction.ir.instructions, strict=True)
    return list(dict.fromkeys(node for node, inst in pairs if inst.kind is not Kind.LOAD))


def tone_of_nodes(nodes: Iterable[Node]) -> str:
    """Return the colour of the heaviest kind of op among `nodes`."""
    kinds = {node.op.kind for node in nodes}
    return next((tone for kind, tone in _TONE_OF_KIND.items() if kind in kinds), "ge-move")


def tone_of_instruction(instruction: Instruction) -> str:
    """Return the colour of an instruction."""
    if isinstance(instruction, KernelInstruction | NestInstruction | PrebuiltInstruction):
        return tone_of_nodes(nodes_of(instruction))
    if isinstance(instruction, Jump | Swap):
        return "ge-plain"
    return "ge-reference" if isinstance(instruction, ReferenceInstruction) else "ge-move"


def instruction_kind(instruction: Instruction) -> str:
    """Return what sort of instruction this is, in a word."""
    match instruction:
        case Jump(is_back_edge=True):
            return "repeat"
        case Jump(node, operands, target=target):
            return node.op.name if operands else "end" if target is instruction else "else"
        case ReferenceInstruction(node) if node.has_results and not node.bodies:
            return "host"
    return _WORDS.get(type(instruction), "copy")


def op_summary(instruction: Instruction) -> str:
    """Return the ops of `instruction`, each named once."""
    if isinstance(instruction, Jump | Swap):
        return instruction_kind(instruction)
    return " ".join(dict.fromkeys(str(node.op) for node in nodes_of(instruction)))


def is_named(node: Node) -> bool:
    """Tell whether a person chose the name, rather than the tracer, a pass or an exporter."""
    stem, _, number = node.name.rpartition("/")[2].rpartition("_")
    return not (number.isdigit() and (stem in OPS or stem.endswith("_output")))


def undecorated(name: str) -> str:
    """Return a name without what an exporter puts around it."""
    return re.sub(r"^/(.*?)(_output_0)?$", r"\1", name)


def short_name(node: Node, width: int = 40) -> str:
    """Return the end of a node's name, undecorated."""
    return clip(undecorated(node.name), width, keep_end=True)


def short_type(node: Node, sizes: Sizes | None = None) -> tuple[str, str]:
    """Return a node's dtype as `f32`, and its shape as `batch×384`."""
    if node.has_results:
        return "", ""
    dtype = re.sub(r"^(b?f|[iuc])[a-z]*(?=\d)", r"\1", node.dtype.name.removeprefix("float8_"))
    shape = known_shape(node, sizes)
    extents = (str(x) if isinstance(x, int) else clip(re.sub(r"_[a-z]+", "", str(x)), 8) for x in shape)
    return dtype, clip("×".join(extents), 28)


def full_type(node: Node, sizes: Sizes | None = None) -> str:
    """Return a node's dtype and shape."""
    if isinstance(node.op, Compound):
        return count(len(node.op.result_types), "result")
    return f"{node.dtype} {format_extents(known_shape(node, sizes))}"


def known_shape(node: Node, sizes: Sizes | None) -> Shape:
    """Return a node's shape in numbers, as far as `sizes` has them. It lacks those that a body binds."""
    if sizes is None:
        return node.shape
    return tuple(sizes(size) if symbols_in(size) <= sizes.values.keys() else size for size in node.shape)


def place_of(origin: Origin, last_line: int = 0) -> str:
    """Return the line or the ONNX node that something came from. A function's lines are not the cell's, and say so."""
    if not origin.line:
        return origin.name
    lines = f"lines {origin.line}-{last_line}" if last_line > origin.line else f"line {origin.line}"
    function = origin.scope.rpartition("<locals>.")[2]
    return lines if function[:1] in ("", "<") else f"{lines} of {clip(function, 24)}"
