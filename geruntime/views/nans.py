"""Where a NaN or an infinity began: the node, its line and its operands there."""

from geruntime.analysis.nans import NAN, NanSource, Operand
from geruntime.views.code import python_html
from geruntime.views.labels import full_type, place_of
from geruntime.views.markup import Html, join, note, panel, table
from geruntime.views.text import clip, columns, printable
from geruntime.views.units import count

ALL_FINITE = "No node makes a NaN or an infinity from these inputs."
_HEADER = ("operand", "there")


def _sentence(source: NanSource) -> str:
    origin, number = source.node.origin, source.number
    faults = (
        count(number, "NaN") if source.kind == NAN else f"{number:,} infinit{'y' if number == 1 else 'ies'}"
    )
    at = f"{', the first' * (number > 1)} at {list(source.place)}" if source.place else ""
    if not source.node.inputs:
        return f"{clip(source, 120)} already holds {faults}{at}."
    where = f" on {place_of(origin)}" if origin.line else ""
    trips = f", in trip {', then '.join(map(str, source.trips))} of its loop" if source.trips else ""
    return f"The {origin.op_type or source.node.op.name} node {clip(source, 120)}{where} makes {faults}{at}{trips}."


def _there(operand: Operand) -> str:
    if operand.size == 1:
        return str(operand.low)
    nans = f", and {count(operand.nans, 'NaN')} among them" if operand.nans else ""
    return f"{count(operand.size, 'value')} from {operand.low!s} to {operand.high!s}{nans}"


def _rows(source: NanSource) -> list[list[str]]:
    return [[clip(operand.name, 80, keep_end=True), _there(operand)] for operand in source.operands]


def finding_html(source: NanSource) -> Html:
    """Return what was found, without the source line."""
    return join(
        note(_sentence(source), is_warning=True), table(_HEADER, _rows(source)) if source.operands else None
    )


def nan_html(source: NanSource) -> Html:
    """Return the whole view."""
    inputs = note(source.inputs) if source.inputs else None
    return panel(
        source, full_type(source.node), inputs, finding_html(source), python_html(source.node.origin)
    )


def nan_text(source: NanSource) -> str:
    """Return the finding and the operands."""
    operands = columns(_HEADER, _rows(source)) if source.operands else ""
    return "\n".join(filter(None, [printable(_sentence(source)), operands, printable(source.inputs)]))
