"""Sorts a graph into the boxes of a drawing: kernels or source lines, and name scopes folded around them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from geruntime.compiler.program import Buffer, Instruction, Jump
from geruntime.core.integers import ceil_div
from geruntime.graph import table
from geruntime.graph.control import Loop, Result
from geruntime.graph.ir import Graph, Node
from geruntime.graph.layers import scope_of
from geruntime.graph.op import Kind
from geruntime.runtime.plan import Plan
from geruntime.views.labels import (
    instruction_key,
    instruction_kind,
    node_key,
    nodes_of,
    place_of,
    short_name,
    tone_of_instruction,
    tone_of_nodes,
)

MAX_ROWS_OF_A_LINE = 12
# A graph with this many boxes is drawn whole, and a larger one is folded to about half as many.
MAX_BOXES = 32
# A scope with too many parts is cut into at most this many runs.
RUNS = 12


@dataclass(eq=False, slots=True)
class Box:
    """Nodes that are drawn together. A box with `parts` is a fold, and stands for all of them."""

    title: str
    tone: str
    nodes: list[Node]
    # What a click on it chooses.
    key: str
    scope: tuple[str, ...] = ()
    needs: list[Box] = field(default_factory=list)
    parts: list[Box] = field(default_factory=list)

    def leaves(self) -> Iterator[Box]:
        """Yield the boxes in it that are not folds."""
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.leaves()


class Outline:
    """The boxes of a graph, in running order. Only neighbours are folded, so no folding makes a cycle."""

    def __init__(self, graph: Graph, plan: Plan | None = None) -> None:
        """With the `plan` of `graph`, a box is a kernel. Without, it is a line of Python or an ONNX scope."""
        self.graph = graph
        self.plan = plan
        sources = {
            node: Box("", "ge-plain", [node], f"box:{node_key(node)}")
            for node in graph.nodes
            if isinstance(node.op, table.Input | table.Variable)
        }
        boxes = _kernel_boxes(plan, sources) if plan else _origin_boxes(graph, sources)
        self.top = _in_runs(list(sources.values()), "inputs") + _folded(boxes, 0)

    def visible(self, opened: Collection[str]) -> list[Box]:
        """Return the boxes that show when the folds with these keys are open."""

        def walk(boxes: list[Box]) -> Iterator[Box]:
            for box in boxes:
                yield from walk(box.parts) if box.parts and box.key in opened else [box]

        return list(walk(self.top))

    def open_folds(self, opened: Collection[str], boxes: list[Box] | None = None) -> Iterator[Box]:
        """Yield the folds that are open, and are not inside a closed one."""
        for box in self.top if boxes is None else boxes:
            if box.parts and box.key in opened:
                yield box
                yield from self.open_folds(opened, box.parts)

    def readable(self) -> set[str]:
        """Return the folds to open at first: all in a small graph, and else the largest while there is room."""
        is_small = sum(1 for box in self.top for _ in box.leaves()) <= MAX_BOXES
        opened: set[str] = set()
        while closed := [box for box in self.visible(opened) if box.parts]:
            # Folds of like size open together, so that the layers of a model all look the same.
            largest = max(len(box.nodes) for box in closed)
            more = opened | {box.key for box in closed if 2 * len(box.nodes) > largest}
            if not is_small and len(self.visible(more)) > MAX_BOXES // 2:
                break
            opened = more
        return opened

    def folds_around(self, node: Node) -> list[Box]:
        """Return the folds that hide `node`, outermost first."""
        found, boxes = [], self.top
        while fold := next((box for box in boxes if node in box.nodes), None):
            found.append(fold)
            boxes = fold.parts
        return found[:-1]


def _origin_boxes(graph: Graph, sources: dict[Node, Box]) -> list[Box]:
    def place(node: Node) -> object:
        origin = node.origin
        return node if node.bodies else (origin.file, origin.line) if origin.line else origin.scope

    owners, boxes = dict(sources), []
    computed = (node for node in graph.walk() if node.op.kind is not Kind.LOAD)
    for _, group in groupby(computed, place):
        run = list(group)
        for start in range(0, len(run), MAX_ROWS_OF_A_LINE):
            nodes = run[start : start + MAX_ROWS_OF_A_LINE]
            origin, scope = nodes[-1].origin, scope_of(nodes[-1])
            title = place_of(origin) if origin.line else ".".join(scope[-2:]) or f"up to {origin.op_type}"
            box = Box(title, tone_of_nodes(nodes), nodes, f"box:{node_key(nodes[-1])}", scope)
            box.needs = [owners[x] for node in nodes for x in _sources(node) if x in owners]
            owners |= dict.fromkeys(nodes, box)
            owners |= {x: box for node in nodes for body in node.bodies for x in body.inputs.values()}
            boxes.append(box)
    return boxes


def _sources(node: Node) -> Sequence[Node]:
    """Return a node's inputs and, for a result, what its bodies give for it."""
    if not isinstance(node.op, Result):
        return node.inputs
    (holder,) = node.inputs
    return [holder, *(body.results[node.op.index + isinstance(holder.op, Loop)] for body in holder.bodies)]


def _kernel_boxes(plan: Plan, sources: dict[Node, Box]) -> list[Box]:
    writers: defaultdict[Buffer, list[Box]] = defaultdict(list)
    order = {node: position for position, node in enumerate(plan.graph.walk())}
    seen: Counter[str] = Counter()
    boxes: list[Box] = []
    # The box that opens each loop or branch around the instruction.
    opened: dict[Node, Box] = {}

    def writers_of(buffer: Buffer) -> list[Box]:
        return writers.get(buffer) or ([sources[buffer.node]] if buffer.node in sources else [])

    for number, instruction in enumerate(plan.program.instructions):
        kind = instruction_kind(instruction)
        if kind in ("swap", "else"):
            continue
        if kind == "copy" and isinstance(instruction.node.op, Result):  # into a loop, or out of one
            (source,), (destination,) = instruction.reads, instruction.writes
            writers[destination] += writers_of(source)
            continue
        nodes = sorted(_with_views(instruction), key=lambda node: order.get(node, len(order)))
        title = kind if isinstance(instruction, Jump) else f"{kind} {seen[kind]}"
        seen[kind] += 1
        box = Box(
            title,
            tone_of_instruction(instruction),
            nodes,
            instruction_key(number),
            scope_of(instruction.node),
        )
        # A nest also reads what it updates.
        for buffer in instruction.reads + instruction.writes * (kind == "nest"):
            box.needs += writers_of(buffer)
        for buffer in instruction.writes:
            writers[buffer] = [box] if kind == "nest" else [*writers[buffer], box]
        if kind in ("loop", "if"):
            opened[instruction.node] = box
        elif kind in ("repeat", "end"):
            _enclose(boxes[boxes.index(opened[instruction.node]) :], box, writers)
        boxes.append(box)
    # An output that only reshapes what a kernel wrote has no instruction of its own, but has the name the user knows.
    drawn = {node for box in boxes for node in box.nodes}
    for buffer, node in zip(plan.program.outputs, plan.graph.outputs.values(), strict=True):
        if node not in drawn and writers[buffer]:
            writers[buffer][-1].nodes.append(node)
    return boxes


def _enclose(boxes: list[Box], last: Box, writers: dict[Buffer, list[Box]]) -> None:
    """Draw a body between the box that opens it, which comes first, and the `last`, which gives all that it wrote."""
    first, *body = boxes
    inside, needed = set(boxes), {source for box in body for source in box.needs}
    for box in body:
        box.needs += [first] * inside.isdisjoint(box.needs)
    last.needs += [box for box in body if box not in needed] or [first]
    writers |= {buffer: [last] for buffer, own in writers.items() if not inside.isdisjoint(own)}


def _with_views(instruction: Instruction) -> list[Node]:
    """Return the nodes of `instruction`, and the views that it reads through: they are free, but explain shapes."""
    stored = {buffer.node for buffer in instruction.reads}
    nodes = nodes_of(instruction)
    for node in nodes:
        nodes += [
            x for x in dict.fromkeys(node.inputs) if x.op.kind is Kind.VIEW and x not in (*nodes, *stored)
        ]
    return nodes


def _folded(boxes: list[Box], depth: int) -> list[Box]:
    """Fold each run of boxes that share a scope below `depth`."""
    result = []
    for name, group in groupby(boxes, lambda box: box.scope[depth : depth + 1]):
        run = list(group)
        parts = _folded(run, depth + 1) if name and len(run) > 1 else run
        is_fold = name and len(parts) > 1 and len(run) < len(boxes)
        result += [_fold(".".join(run[0].scope[: depth + 1]), parts)] if is_fold else parts
    return _in_runs(result)


def _in_runs(boxes: list[Box], title: str = "") -> list[Box]:
    if len(boxes) <= MAX_BOXES:
        return boxes
    length = ceil_div(len(boxes), RUNS)
    runs = (boxes[start : start + length] for start in range(0, len(boxes), length))
    return [
        _fold(title or f"up to {short_name(run[-1].nodes[-1])}", _in_runs(run, title)) if run[1:] else run[0]
        for run in runs
    ]


def _fold(title: str, parts: Sequence[Box]) -> Box:
    nodes = [node for part in parts for node in part.nodes]
    first = next(parts[0].leaves())
    return Box(title, "ge-plain", nodes, f"fold:{len(nodes)}:{first.key}", parts=list(parts))
