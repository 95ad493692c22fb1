"""Where the time went: by phase, by kind of op, by layer and by source line."""

import linecache
from collections.abc import Mapping

from geruntime.analysis.line_times import COMPILED, COMPILING, NOWHERE, PHASES, PYTHON, LineProfile, Place
from geruntime.analysis.profile import UNPLACED, Profile
from geruntime.graph.ir import Origin
from geruntime.views.labels import place_of
from geruntime.views.markup import Content, Html, bar, facts, join, note, panel, table, tag
from geruntime.views.plan import signature
from geruntime.views.tasks import tasks_html, tasks_text
from geruntime.views.text import clip, columns, printable
from geruntime.views.units import count, format_seconds

MAX_TOTALS = 12
MAX_LINES = 30
# Layers are listed at the first depth where none has more than this share, unless that would make too many.
LARGEST_SHARE = 0.5
TONES = {COMPILING: "ge-plain", COMPILED: "ge-map", PYTHON: "ge-reduce"}


def phase_figures(whole: float, compiling: float, compiled: float) -> dict[str, float]:
    """Return the seconds of each phase. Python has what is left of the whole."""
    return {COMPILING: compiling, COMPILED: compiled, PYTHON: max(whole - compiling - compiled, 0)}


def phases_html(whole: float, phases: Mapping[str, float], others: Mapping[str, str] = {}) -> Html:
    """Return the whole time, its phases and some other figures, above a bar of the phases."""
    figures: dict[str, Content] = {"in all": format_seconds(whole)}
    for phase, seconds in phases.items():
        figures[phase] = [tag("i", class_=f"ge-dot {TONES[phase]}"), format_seconds(seconds)]
    parts = (
        tag("i", class_=TONES[phase], style=f"width:{seconds / whole:.2%}")
        for phase, seconds in phases.items()
        if seconds
    )
    return join(facts({**figures, **others}), tag("div", parts, class_="ge-split"))


def phases_text(whole: float, phases: Mapping[str, float]) -> str:
    """Return the whole time and its phases."""
    parts = ", ".join(f"{phase} {format_seconds(seconds)}" for phase, seconds in phases.items())
    return f"{format_seconds(whole)} in all" + f" ({parts})" * bool(parts)


def _listed(times: LineProfile) -> list[tuple[Place, dict[str, float]]]:
    """Return the slowest lines, in the order of the source."""
    slowest = sorted(times.lines.items(), key=lambda pair: -sum(pair[1].values()))[:MAX_LINES]
    return sorted(slowest, key=lambda pair: (pair[0] == NOWHERE, pair[0]))


def _line_table(times: LineProfile) -> tuple[list[str], list[list[str]]]:
    phases = [phase for phase in PHASES if times.total(phase)]
    rows = [
        [
            place_of(Origin(scope=place.function, line=place.line), place.last_line) or "on no line",
            clip(linecache.getline(place.file, place.line).rstrip().expandtabs(4), 60)
            + " …" * (place.last_line > place.line),
            *(format_seconds(own[phase]) if own[phase] else "" for phase in phases),
        ]
        for place, own in _listed(times)
    ]
    return ["where", "source", *phases], rows


def lines_html(times: LineProfile) -> Html:
    """Return each line's time beside its source."""
    if not times.lines:
        return note("It was too quick to be timed by line.")
    header, rows = _line_table(times)
    longest = max(sum(own.values()) for own in times.lines.values()) or 1
    cells: list[list[Content]] = []
    for (where, source, *figures), (_, own) in zip(rows, _listed(times), strict=True):
        parts = (tag("i", class_=TONES[x], style=f"width:{own[x] / longest:.1%}") for x in PHASES if own[x])
        cells.append(
            [where, tag("span", source, class_="ge-source"), *figures, tag("span", parts, class_="ge-bar")]
        )
    return table([*header, ""], cells, numeric=range(2, len(header)))


def lines_text(times: LineProfile) -> str:
    """Return each line's time beside its source."""
    header, rows = _line_table(times)
    return columns(header, rows, numeric=range(2, len(header))) if rows else "too quick to be timed by line"


def _phases_of(times: LineProfile) -> dict[str, float]:
    """Share the whole time out as the samples were. With none, nothing is known of the phases."""
    sampled = sum(map(times.total, PHASES))
    return {phase: times.seconds * times.total(phase) / sampled for phase in PHASES} if sampled else {}


def line_profile_html(times: LineProfile) -> Html:
    """Return the view of a call that was timed by line."""
    return panel("Profile", times.title, phases_html(times.seconds, _phases_of(times)), lines_html(times))


def line_profile_text(times: LineProfile) -> str:
    """Return the text of a call that was timed by line."""
    head = f"Profile of {printable(times.title)}: {phases_text(times.seconds, _phases_of(times))}"
    return f"{head}\n{lines_text(times)}"


def _layers(profile: Profile) -> dict[str, float]:
    layers = profile.by("scope")
    for depth in range(2, 5):
        deeper = profile.by("scope", depth=depth)
        if (
            max(layers.values(), default=0) <= LARGEST_SHARE * sum(layers.values())
            or len(deeper) > 4 * MAX_TOTALS
        ):
            break
        layers = deeper
    return layers


def _totals(profile: Profile) -> dict[str, dict[str, float]]:
    """Return the seconds by op and, if the model has layers, by layer. The smallest are summed."""
    totals = {}
    for title, seconds in {"op": profile.by("op"), "layer": _layers(profile)}.items():
        names, rest = list(seconds)[:MAX_TOTALS], list(seconds.values())[MAX_TOTALS:]
        if title == "op" or len({*seconds} - {UNPLACED}) > 1:
            totals[title] = {x: seconds[x] for x in names} | (
                {f"({len(rest):,} more)": sum(rest)} if rest else {}
            )
    return totals


def _total_rows(seconds: Mapping[str, float]) -> list[list[str]]:
    whole = sum(seconds.values()) or 1
    return [[name, format_seconds(own), f"{own / whole:.0%}"] for name, own in seconds.items()]


def _has_lines(profile: Profile) -> bool:
    return any(row.node.origin.line for row in profile.tasks)


def totals_html(profile: Profile) -> Html:
    """Return the time by kind of op, beside the time by layer."""
    tables = []
    for title, seconds in _totals(profile).items():
        longest = max(seconds.values(), default=0) or 1
        rows: list[list[Content]] = [
            [tag("span", name, class_="ge-name"), *figures, bar(own / longest, "ge-move")]
            for (name, *figures), own in zip(_total_rows(seconds), seconds.values(), strict=True)
        ]
        tables.append(table([title, "time", "share", ""], rows, numeric=[1, 2]))
    return tag("div", tables, class_="ge-beside")


def profile_html(profile: Profile) -> Html:
    """Return the totals of a run, its timeline, and its tasks from the slowest down."""
    seconds = profile.seconds or float("inf")
    figures = {
        f"median of {profile.runs} runs": format_seconds(profile.seconds),
        "tasks": f"{len(profile.tasks):,}",
        "GFLOP/s": f"{sum(row.flops for row in profile.tasks) / seconds / 1e9:.1f}",
        "GB/s": f"{sum(row.bytes for row in profile.tasks) / seconds / 1e9:.1f}",
    }
    return panel(
        "Profile",
        signature(profile.plan.graph),
        note(profile.inputs) if profile.inputs else None,
        facts(figures),
        totals_html(profile),
        lines_html(LineProfile.of(profile)) if _has_lines(profile) else None,
        tasks_html(profile.plan, profile, slowest_first=True),
    )


def profile_text(profile: Profile) -> str:
    """Return the totals of a run, and its tasks."""
    head = f"Profile: {count(len(profile.tasks), 'task')} in {format_seconds(profile.seconds)}"
    totals = (
        columns([x, "time", "share"], _total_rows(own), numeric=[1, 2]) for x, own in _totals(profile).items()
    )
    lines = lines_text(LineProfile.of(profile)) if _has_lines(profile) else ""
    parts = [
        f"{head}\n{printable(profile.inputs)}".rstrip(),
        *totals,
        lines,
        tasks_text(profile.plan, profile),
    ]
    return "\n\n".join(filter(None, parts))
