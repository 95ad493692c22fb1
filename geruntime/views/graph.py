"""Draws a graph: a box for each kernel, source line or folded scope, and in it a row for each op."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from geruntime.graph import table
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Kind
from geruntime.views import layered
from geruntime.views.labels import TONES, full_type, is_named, node_key, place_of, short_name, short_type
from geruntime.views.markup import CHARACTER_WIDTH, Html, join, legend, note, svg, tag, text_at, tooltip
from geruntime.views.outline import Box, Outline
from geruntime.views.text import clip, width_of
from geruntime.views.units import count

ROW_HEIGHT = 18
PADDING = 4
# Room at the left of the rows for the dots and the arcs between them.
GUTTER = 24
MAX_ROWS = 18
# A drawing runs to the right if it is then no wider than this, and otherwise down.
MAX_WIDTH = 1120
# So many boxes are drawn on each side of one that is to be in view.
NEIGHBOURS = 1
OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "power": "**",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>",
}  # fmt: skip
# The graph has 1.7 < x where the user wrote x > 1.7.
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!=", "+": "+", "*": "*"}


@dataclass(frozen=True, slots=True)
class Mark:
    """A colour and a label for a node. A folded box takes the mark of highest rank inside it."""

    colour: str
    label: str = ""
    rank: float = 0.0


class _Row(NamedTuple):
    node: Node | None
    op: str
    name: str
    detail: str


def graph_svg(graph: Graph, *, marks: Mapping[Node, Mark] | None = None) -> Html:
    """Draw a graph, folded as far as it takes to stay readable."""
    return outline_svg(Outline(graph), marks=marks)


def outline_svg(
    outline: Outline,
    *,
    opened: Collection[str] | None = None,
    marks: Mapping[Node, Mark] | None = None,
    max_rows: int = MAX_ROWS,
    around: Node | None = None,
) -> Html:
    """Draw an outline with the given folds open: all of it, or the few boxes `around` a node.

    A box with more than `max_rows` ops leaves out the middle.
    """
    boxes = outline.visible(outline.readable() if opened is None else opened)
    if around:
        middle = next((number for number, box in enumerate(boxes) if around in box.nodes), 0)
        boxes = boxes[max(middle - NEIGHBOURS, 0) : middle + NEIGHBOURS + 1]
    if not boxes:
        return note("Nothing is computed.")
    drawings = [_Drawing(box, outline, marks, max_rows) for box in boxes]
    shown_in = {leaf: number for number, box in enumerate(boxes) for leaf in box.leaves()}
    needs = tuple(
        tuple(sorted({shown_in.get(source, n) for leaf in box.leaves() for source in leaf.needs} - {n}))
        for n, box in enumerate(boxes)
    )
    layout = layered.lay_out(tuple((x.width, x.height) for x in drawings), needs)
    runs_down = layout.length > MAX_WIDTH
    if runs_down:
        layout = layered.lay_out(tuple((x.height, x.width) for x in drawings), needs)

    def on_page(along: float, across: float) -> layered.Point:
        return (across + PADDING, along + PADDING) if runs_down else (along + PADDING, across + PADDING)

    def at(along: float, across: float) -> str:
        return "{:.1f},{:.1f}".format(*on_page(along, across))

    lines, heads = [], []
    for (start, (leave, side), (enter, port), (end, _)), meets_box in layout.links:
        enter, stop = (min(enter, end - 6), end - 5) if meets_box else (enter, end)
        bend = (leave + enter) / 2
        lines.append(
            f"M{at(*start)}L{at(leave, side)}C{at(bend, side)} {at(bend, port)} {at(enter, port)}L{at(stop, port)}"
        )
        if meets_box:
            heads.append(f"M{at(end, port)}L{at(end - 6, port - 3)}L{at(end - 6, port + 3)}z")
    picture = svg(
        *on_page(layout.length + PADDING, layout.breadth + PADDING),
        tag("path", d="".join(lines), class_="ge-edge"),
        tag("path", d="".join(heads), class_="ge-arrow"),
        (
            x.centred_on(*on_page(slot.along, slot.across))
            for x, slot in zip(drawings, layout.boxes, strict=True)
        ),
        label=f"A graph of {count(len(outline.graph.nodes), 'node')}",
    )
    used = {leaf.tone for leaf in shown_in}
    keys = legend({tone: text for tone, text in TONES.items() if tone in used}) if marks is None else None
    return join(tag("div", picture, class_="ge-graph"), keys)


def _lines_of(nodes: list[Node]) -> str:
    """Return the lines that some nodes came from, within the function of the last."""
    last = nodes[-1].origin
    origins = [
        x.origin
        for x in nodes
        if x.origin.line and (x.origin.file, x.origin.scope) == (last.file, last.scope)
    ]
    return place_of(min(origins, key=lambda x: x.line), max(x.line for x in origins)) if origins else ""


def _end_of(scope: tuple[str, ...], width: int = 28) -> str:
    """Return as many of a scope's last parts as fit."""
    while scope[1:] and width_of(".".join(scope)) > width:
        scope = scope[1:]
    return clip(".".join(scope), width, keep_end=True)


def _operation(node: Node) -> str:
    """Return an op's name or, if it has constant scalars, an expression in which a dot is any other operand."""
    name = node.op.name
    operands = [
        f"{float(x.op.value):.3g}"
        if isinstance(x.op, table.Constant) and not x.rank and x.dtype.kind != "c"
        else "·"
        for x in (node.inputs if node.op.kind is Kind.ELEMENTWISE else ())
    ]
    if not {*operands} - {"·"}:
        return clip(str(node.op) if node.has_results else name, 24)
    if name not in OPERATORS:
        return f"{clip(name, 16)}({', '.join(operands)})"
    (left, right), sign = operands, OPERATORS[name]
    return f"· {MIRRORED[sign]} {left}" if right == "·" and sign in MIRRORED else f"{left} {sign} {right}"


class _Drawing:
    """One box, measured."""

    def __init__(self, box: Box, outline: Outline, marks: Mapping[Node, Mark] | None, max_rows: int) -> None:
        self._box = box
        self._sizes = outline.plan.sizes if outline.plan else None
        self._marks = marks or {}
        self._tone = box.tone if marks is None else "ge-plain"
        self._mark = max(
            (self._marks[x] for x in box.nodes if x in self._marks), key=lambda x: x.rank, default=None
        )
        self._title = ("▸ " if box.parts else "") + clip(box.title, 36, keep_end=True)
        self._aside = self._mark.label if self._mark and box.parts else ""
        if outline.plan and box.title and not box.parts:
            self._aside = _lines_of(box.nodes) or _end_of(box.scope)
        if box.parts:
            leaves = list(box.leaves())
            kernels = f" in {count(len(leaves), 'kernel')}" if outline.plan and leaves[0].title else ""
            self._rows = [_Row(None, "", "", count(len(box.nodes), "node") + kernels)]
        else:
            self._rows = list(self._describe(box.nodes, max_rows))
        self._indent = GUTTER if box.title and not box.parts else 10
        widths = [
            10 + CHARACTER_WIDTH * (width_of(self._title) + width_of(self._aside) + 2),
            *(
                self._indent + CHARACTER_WIDTH * (width_of(" ".join(filter(None, x[1:]))) + 1)
                for x in self._rows
            ),
        ]
        self.width = max(widths) + 8
        self._top = PADDING + (ROW_HEIGHT + 2 if box.title else 0)
        self.height = self._top + ROW_HEIGHT * len(self._rows) + PADDING + (6 if box.parts else 0)

    def _describe(self, nodes: list[Node], max_rows: int) -> Iterator[_Row]:
        hidden = range(max_rows // 2, len(nodes) - max_rows // 2) if len(nodes) > max_rows + 1 else range(0)
        previous = ("", "")
        for position, node in enumerate(nodes):
            if position in hidden:
                if position == hidden.start:
                    yield _Row(None, "", "", f"{len(hidden)} more")
                continue
            # A type is written where it changes.
            current = short_type(node, self._sizes)
            detail = " ".join(new for new, old in zip(current, previous, strict=True) if new and new != old)
            previous = current
            if node in self._marks:
                detail = clip(self._marks[node].label, 24)
            if not self._box.title:
                yield _Row(node, "", short_name(node, 24), detail)
                continue
            yield _Row(node, _operation(node), short_name(node, 20) if is_named(node) else "", detail)

    def centred_on(self, x: float, y: float) -> Html:
        """Return the box with its middle at a point."""
        box = self._box
        frame = tag(
            "g",
            tooltip(box.title),
            tag("rect", width=self.width, height=self.height, rx=7 if box.title else 13, class_="ge-box"),
            text_at(10, PADDING + ROW_HEIGHT / 2, self._title, "ge-toned"),
            text_at(self.width - 8, PADDING + ROW_HEIGHT / 2, self._aside, "ge-quiet ge-end"),
            data_pick=box.key,
        )
        return tag(
            "g",
            frame,
            self._contents() if box.parts else self._rails(),
            (self._row(position, row) for position, row in enumerate(self._rows)),
            class_=self._tone,
            style=f"--ge-tone:{self._mark.colour}" if self._mark else None,
            transform=f"translate({x - self.width / 2:.1f},{y - self.height / 2:.1f})",
        )

    def _middle(self, position: int) -> float:
        return self._top + ROW_HEIGHT * (position + 0.5)

    def _row(self, position: int, row: _Row) -> Html:
        y, node = self._middle(position), row.node
        if node is None:
            return text_at(self._indent, y, row.detail, "ge-quiet")
        mark, name = self._marks.get(node), row.name and tag("tspan", row.name, class_="ge-toned")
        return tag(
            "g",
            tooltip(repr(node), full_type(node, self._sizes), place_of(node.origin)),
            tag(
                "rect",
                x=3,
                y=y - ROW_HEIGHT / 2,
                width=self.width - 6,
                height=ROW_HEIGHT,
                rx=4 if row.op else 9,
                class_="ge-row",
            ),
            tag("circle", cx=GUTTER - 9, cy=y, r=2.5, class_="ge-solid") if row.op else None,
            text_at(self._indent, y, [row.op and f"{row.op} ", name]),
            row.detail and text_at(self.width - 8, y, row.detail, "ge-end" if mark else "ge-quiet ge-end"),
            data_pick=node_key(node),
            class_="ge-marked" if mark else None,
            style=f"--ge-tone:{mark.colour}" if mark else None,
        )

    def _rails(self) -> Html:
        """Return the edges within the box: a line to the next row, and an arc to any other."""
        rows = {row.node: position for position, row in enumerate(self._rows)}
        x, arcs = GUTTER - 9, []
        for node, position in rows.items():
            for source in (rows[own] for own in node.inputs if own in rows) if node else ():
                bulge = x - min(5 + 2 * (position - source), 15) * (position - source > 1)
                top, bottom = self._middle(source), self._middle(position)
                arcs.append(f"M{x},{top}C{bulge},{top} {bulge},{bottom} {x},{bottom}")
        return tag("path", d="".join(arcs), class_="ge-rail")

    def _contents(self) -> Iterator[Html]:
        """Yield a strip with the colour of each box that is folded away."""
        leaves = list(self._box.leaves())
        leaves = leaves[:: len(leaves) // 32 + 1]
        step = (self.width - 18) / len(leaves)
        for position, leaf in enumerate(leaves):
            place = {"x": 10 + position * step, "y": self.height - 9, "width": step - 1.5, "height": 3}
            yield tag(
                "rect", class_=f"ge-solid {'' if self._marks else leaf.tone}", pointer_events="none", **place
            )
