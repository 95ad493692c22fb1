"""Ties a node to its source line, its kernel, its buffer and its tasks, and says what each pass changed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from geruntime.compiler.program import (
    Buffer,
    Instruction,
    Jump,
    NestInstruction,
    PrebuiltInstruction,
    Space,
    Swap,
)
from geruntime.graph.control import Result
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.runtime.absorbed import absorbing_kernel
from geruntime.runtime.plan import Kernel, Plan
from geruntime.views.code import code_html, nest_html, prebuilt_text, python_html, source_html, tiles_html
from geruntime.views.graph import Mark
from geruntime.views.labels import (
    buffer_key,
    full_type,
    instruction_key,
    is_named,
    node_key,
    nodes_of,
    short_name,
)
from geruntime.views.markup import Html, chip, heading, join, note, tag
from geruntime.views.text import clip
from geruntime.views.units import format_bytes

MAX_NEIGHBOURS = 8
REMOVED, ADDED, REWIRED = (
    Mark("#e5484d", "removed", 2),
    Mark("#12a88a", "new", 2),
    Mark("#e8890c", "rewired", 1),
)


@dataclass(frozen=True, slots=True)
class Selection:
    """A node of some stage, and what became of it in a plan."""

    node: Node
    graph: Graph
    plan: Plan | None
    # The instruction that computes it, and its memory. Either may be missing: a fused value has no memory.
    instruction: Instruction | None
    buffer: Buffer | None

    @classmethod
    def of(cls, node: Node, graph: Graph, plan: Plan | None) -> "Selection":
        """Follow `node` through the passes, and through any views to what they show."""
        if plan is None:
            return cls(node, graph, None, None, None)
        if kernel := absorbing_kernel(node, plan.source, plan.program):
            return cls(node, graph, plan, kernel, None)
        final = plan.graph.names.get(node.name)
        instructions = [x for x in plan.program.instructions if not isinstance(x, Swap)]
        buffers = {
            operand.buffer.node: operand.buffer
            for instruction in instructions
            for operand in instruction.operands
        }
        computing = {
            own: instruction for instruction in reversed(instructions) for own in nodes_of(instruction)
        }
        computing |= {
            buffer.node: instruction
            for instruction in instructions
            for buffer in instruction.writes
            if not instruction.node.bodies and buffer.node.op.kind is not Kind.CONTROL
        }
        while final and final.op.kind is Kind.VIEW and final not in computing:
            final = final.inputs[0]
        return cls(
            node, graph, plan, *((computing.get(final), buffers.get(final)) if final else (None, None))
        )

    @property
    def kernel(self) -> Kernel | None:
        """The generated kernel that computes it."""
        return (
            next((x for x in self.plan.kernels if x.instruction is self.instruction), None)
            if self.plan
            else None
        )

    @property
    def keys(self) -> list[str]:
        """What to highlight. For a value that stays in registers, the buffers are those that its kernel writes."""
        found = [node_key(self.node), "line"]
        if self.plan and self.instruction:
            found.append(instruction_key(self.plan.program.instructions.index(self.instruction)))
        buffers = [self.buffer] if self.buffer else self.instruction.writes if self.instruction else []
        return found + [buffer_key(buffer.node) for buffer in buffers]

    def html(self) -> Html:
        """Return what the node is, where it came from, where it lives, and its neighbours to click on."""
        node = self.node
        sizes = self.plan.sizes if self.plan else None
        readers = [x for x in self.graph.walk() if node in x.inputs]
        links = [
            [tag("span", label), [chip(short_name(x, 32), node_key(x)) for x in nodes[:MAX_NEIGHBOURS]]]
            for label, nodes in (("reads", list(dict.fromkeys(node.inputs))), ("read by", readers))
            if nodes
        ]
        origin = f"From {node.origin}." if node.origin.name and node.inputs else None
        return join(
            heading(node.name, f"{node.op.name} · {full_type(node, sizes)}"),
            tag("div", links, class_="ge-chips"),
            python_html(node.origin),
            note(" ".join(clip(x, 300) for x in (origin, *self._fate()) if x)),
        )

    def code_html(self) -> Html | None:
        """Return the code that computes it: a kernel's, a nest's, or that of all the kernels in its bodies."""
        if self.plan is None:
            return None
        if isinstance(self.node.op, Result):
            return Selection.of(self.node.inputs[0], self.graph, self.plan).code_html()
        if isinstance(self.instruction, NestInstruction):
            return nest_html(self.plan.nests[self.instruction])
        if isinstance(self.instruction, PrebuiltInstruction):
            return note(prebuilt_text(self.instruction))
        if isinstance(self.instruction, Jump):
            instructions = self.plan.program.instructions
            first, *_, last = (
                at
                for at, x in enumerate(instructions)
                if isinstance(x, Jump) and x.node is self.instruction.node
            )
            return join(code_html(self.plan, among=set(instructions[first:last]), open_first=True))
        return join(tiles_html(kernel, self.plan), source_html(kernel)) if (kernel := self.kernel) else None

    def _fate(self) -> Iterator[str]:
        if self.plan is None:
            return
        if isinstance(self.instruction, NestInstruction):
            yield f"All of {short_name(self.instruction.node)} runs as one function."
            return
        if self.node.bodies:
            yield self._sentence(self.plan.program.refusals.get((self.instruction or self).node, ""))
            return
        if self.buffer is None:
            if self.instruction:
                yield f"Fused into {short_name(self.instruction.node)}, so it is never stored."
            else:
                yield "It is gone after the passes, or needs no memory."
            return
        if self.buffer.node.name != self.node.name:
            yield f"It shares the memory of {short_name(self.buffer.node)}."
        size = format_bytes(self.plan.sizes(self.buffer.nbytes))
        if allocation := self.plan.memory.allocations.get(self.buffer):
            yield f"{size} in the arena, at offset {allocation.offset:,}."
            yield self._sentence(allocation.refusal)
        elif self.buffer.space is Space.ARENA:
            yield "It exists one slice at a time, inside a subgraph."
        else:
            yield f"{size} of {self.buffer.space} memory."
        yield self._sentence(self.plan.program.refusals.get(self.buffer.node, ""))

    def _sentence(self, reason: str) -> str:
        """Return one of the compiler's reasons with fewer long names in it."""
        reason = re.sub(rf"^{re.escape(self.node.name)} ", "It ", reason)
        return reason and re.sub(r"(?<!\S)/(\S*)_output_0\b", r"\1", reason) + "."


def changes(graph: Graph, other: Graph, absent: Mark) -> dict[Node, Mark]:
    """Mark the nodes of `graph` that `other` lacks, and those that have other inputs there."""
    theirs = {(node.name, node.op): [x.name for x in node.inputs] for node in other.walk()}
    return {
        node: REWIRED if (node.name, node.op) in theirs else absent
        for node in graph.walk()
        if theirs.get((node.name, node.op)) != [x.name for x in node.inputs]
    }


def search(graph: Graph, query: str) -> list[Node]:
    """Return the nodes whose name, op or scope has every word of `query`, with an exact name first.

    A number is matched whole. On its own it means a layer, and not the count in a name that was made up.
    """
    words = query.casefold().split()
    patterns = [
        re.compile(r"(?<!\d)" * word[0].isdigit() + re.escape(word) + r"(?!\d)" * word[-1].isdigit())
        for word in words
    ]

    def matches(node: Node) -> bool:
        origin = node.origin
        text = f"{node.name} {origin.name} {node.op.name} {origin.op_type} {origin.scope}".casefold()
        layer = f"{node.name if is_named(node) else ''} {node.name.rpartition('/')[0]} {origin.scope}"
        return all(
            x.search(layer if word.isdigit() else text) for word, x in zip(words, patterns, strict=True)
        )

    return sorted(filter(matches, graph.walk()), key=lambda node: node.name != query.strip()) if words else []
