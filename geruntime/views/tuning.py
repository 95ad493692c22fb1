"""What `tune` found: the choice, and each form that it measured."""

from geruntime.analysis.compare import call_with
from geruntime.analysis.tuning import Candidate, Tuned
from geruntime.views.candidates import candidates_svg
from geruntime.views.markup import Html, facts, note, panel, table, tag
from geruntime.views.text import columns, printable
from geruntime.views.units import format_bytes, format_seconds

_HEADER = ("", "form", "error", "time", "speed", "weights", "")
_NUMERIC = range(2, 6)


def tuning_html(tuned: Tuned) -> Html:
    """Return the whole report."""
    figures = {
        "speed": f"{tuned.speedup:.2f}×",
        "error": f"{tuned.error:.2g}",
        "tolerance": f"{tuned.tolerance:g}",
    }
    listing = table(_HEADER, [_cells(tuned, x) for x in tuned.candidates], numeric=_NUMERIC)
    return panel(
        "Tuning",
        _chosen(tuned).label,
        note(tuned.inputs) if tuned.inputs else None,
        facts(figures),
        note(_verdict(tuned)),
        tag("pre", _advice(tuned), class_="ge-advice") if _advice(tuned) else None,
        candidates_svg(tuned, _chosen(tuned)),
        listing,
    )


def tuning_text(tuned: Tuned) -> str:
    """Return the choice and the table."""
    listing = columns(_HEADER, [_cells(tuned, x) for x in tuned.candidates], numeric=_NUMERIC)
    return "\n".join(
        [*map(printable, filter(None, [_verdict(tuned), _advice(tuned), tuned.inputs])), listing]
    )


def _chosen(tuned: Tuned) -> Candidate:
    options = {name: value for name, value in tuned.options.items() if name != "device"}
    return next(candidate for candidate in tuned.candidates if candidate.options == options)


def _verdict(tuned: Tuned) -> str:
    if not _chosen(tuned).options:
        return f"No narrow form is both faster and within the tolerance of {tuned.tolerance:g}, so it stays as it is."
    return f"{tuned.speedup:.2f}× as fast with an error of {tuned.error:.2g}."


def _advice(tuned: Tuned) -> str:
    return call_with(tuned.recompile, tuned.options) if _chosen(tuned).options else ""


def _cells(tuned: Tuned, candidate: Candidate) -> list[str]:
    role = (
        "chosen"
        if candidate is _chosen(tuned)
        else "over the tolerance" * (candidate.error > tuned.tolerance)
    )
    time, speed = format_seconds(candidate.seconds), f"{candidate.speedup:.2f}×"
    number = str(tuned.candidates.index(candidate) + 1)
    return [
        number,
        candidate.label,
        f"{candidate.error:.2g}",
        time,
        speed,
        format_bytes(candidate.nbytes),
        role,
    ]
