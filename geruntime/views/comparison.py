"""What `compare` found: the verdict, each node's own error drawn on the graph, and the nodes to look at."""

import math

from geruntime.analysis.compare import Comparison, NodeError
from geruntime.graph.ir import Node
from geruntime.views.graph import NEIGHBOURS, Mark, outline_svg
from geruntime.views.markup import Html, facts, note, panel, section, table, tag
from geruntime.views.outline import Outline
from geruntime.views.text import clip, columns, printable
from geruntime.views.units import count

MAX_NOTABLE = 10
MAX_LISTED = 500

_BLAMED, _KEPT, _LARGE, _SMALL = "#e5484d", "#7466f0", "#e8890c", "#12a88a"
# An own error this many powers of ten under the tolerance has the colour of none.
_DECADES = 2
_HEADER = ("node", "op", "own error", "inherited", "overflows", "flushed", "")
_NUMERIC = range(2, 6)


def comparison_html(report: Comparison) -> Html:
    """Return the whole report."""
    figures = {"error": _error(report.error), "tolerance": _error(report.tolerance)}
    if report.keep and report.kept_error is not None:
        figures[f"with {count(len(report.keep), 'node')} kept"] = _error(report.kept_error)
    rows = list(report.nodes.values())
    extent = (
        f"the first {MAX_LISTED} of {len(rows):,}" if len(rows) > MAX_LISTED else count(len(rows), "node")
    )
    # The figures and the advice say what the first sentence does, and the last if there is a list.
    findings = report.verdict[1 : -1 if report.keep else None]
    return panel(
        "Comparison",
        f"{report.precision} beside float32",
        note(report.inputs) if report.inputs else None,
        facts(figures),
        [note(line, is_warning=True) for line in findings]
        or note("No other node needs keeping." if report.keep else "No node needs keeping."),
        tag("pre", report.advice, class_="ge-advice") if report.advice else None,
        _drawing(report),
        _table(report, _notable(report)),
        section("All nodes", extent, _table(report, rows[:MAX_LISTED])) if len(rows) > MAX_NOTABLE else None,
    )


def comparison_text(report: Comparison) -> str:
    """Return the verdict and the nodes to look at."""
    listing = columns(_HEADER, [_cells(report, row) for row in _notable(report)], numeric=_NUMERIC)
    return "\n".join(
        [*map(printable, filter(None, [*report.verdict, report.advice, report.inputs])), listing]
    )


def _error(value: float) -> str:
    return f"{value:.2g}" if value >= 0.01 or not value else f"{value:.1e}".replace("e-0", "e-")


def _role(report: Comparison, row: NodeError) -> str:
    return "first bad" if row.name == report.first_bad else "keep" if row.name in (report.keep or ()) else ""


def _cells(report: Comparison, row: NodeError) -> list[str]:
    numbers = [_error(row.own_error), _error(row.inherited_error), f"{row.overflows:,}", f"{row.flushed:,}"]
    return [clip(row.label, 64, keep_end=True), clip(row.origin.op_type, 24), *numbers, _role(report, row)]


def _table(report: Comparison, rows: list[NodeError]) -> Html:
    return table(_HEADER, [_cells(report, row) for row in rows], numeric=_NUMERIC)


def _rank(report: Comparison, row: NodeError) -> float:
    """Order nodes by how much they deserve a look: the culprit, those to keep, and then by their own error."""
    return 2 * ["", "keep", "first bad"].index(_role(report, row)) + math.atan(row.own_error)


def _notable(report: Comparison) -> list[NodeError]:
    chosen = set(sorted(report.nodes.values(), key=lambda row: -_rank(report, row))[:MAX_NOTABLE])
    return [row for row in report.nodes.values() if row in chosen]


def _colour(report: Comparison, row: NodeError) -> str:
    if role := _role(report, row):
        return _KEPT if role == "keep" else _BLAMED
    # A metric's tolerance may be 0 or less.
    ratio = row.own_error / (report.tolerance if report.tolerance > 0 else 1e-2)
    share = min(max(1 + math.log10(ratio) / _DECADES, 0), 1) if ratio > 0 else 0
    return f"color-mix(in oklab,{_LARGE} {share:.0%},{_SMALL})"


def _drawing(report: Comparison) -> list[Html]:
    marks: dict[Node, Mark] = {}
    for row in report.nodes.values():
        label = "overflows" if row.overflows else _error(row.own_error)
        marks |= dict.fromkeys(row.nodes, Mark(_colour(report, row), label, _rank(report, row)))
    outline = Outline(report.graph)
    opened = outline.readable()
    reference_ops = {_SMALL: "own error far below the tolerance", _LARGE: "near or over it"}
    culprit = None if report.first_bad is None else report.nodes[report.first_bad].nodes[-1]
    if culprit:
        opened |= {fold.key for fold in outline.folds_around(culprit)}
        reference_ops |= {_BLAMED: "first bad", _KEPT: "keep"}
    keys = (
        tag("span", tag("i", class_="ge-dot", style=f"--ge-tone:{x}"), text)
        for x, text in reference_ops.items()
    )
    whole, legend = outline_svg(outline, opened=opened, marks=marks), tag("div", keys, class_="ge-legend")
    if not culprit or len(outline.visible(opened)) <= 2 * NEIGHBOURS + 1:
        return [whole, legend]
    near = outline_svg(outline, opened=opened, marks=marks, around=culprit)
    return [near, legend, section("The whole graph", "above are the culprit and its neighbours", whole)]
