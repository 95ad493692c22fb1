"""The summary that follows a `%%npu` cell."""

from collections.abc import Sequence

from geruntime.analysis.line_times import LineProfile
from geruntime.analysis.profile import Profile
from geruntime.runtime.plan import Plan
from geruntime.views.markup import note, panel, remarks, section
from geruntime.views.plan import figures, fused_svg, kernels_text, signature
from geruntime.views.rendering import Rendering
from geruntime.views.tasks import tasks_html, tasks_text
from geruntime.views.text import abridged
from geruntime.views.times import lines_html, lines_text, phase_figures, phases_html, phases_text
from geruntime.views.units import count

# A loop that prints makes a graph on every turn.
MAX_GRAPHS = 4
MAX_TEXT_LINES = 24


class Card(Rendering):
    """The cell's whole time and where it went, its fused graphs, and what else is worth knowing.

    `loops` says what became of each loop, `breaks` where the cell went on in NumPy, and `unset` which names `-o` left.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        *,
        name: str | None = None,
        seconds: float = 0.0,
        compile_seconds: float = 0.0,
        run_seconds: float = 0.0,
        loops: Sequence[str] = (),
        breaks: Sequence[str] = (),
        unset: Sequence[str] = (),
        profile: Profile | None = None,
        times: LineProfile | None = None,
    ) -> None:
        phases = phase_figures(seconds, compile_seconds, run_seconds)
        whole, shown = seconds or sum(phases.values()), figures(plans) if plans else {}
        groups = {
            "Loops": loops,
            "Left to Python": list(dict.fromkeys(breaks)),
            "Not kept": [f"-o gave no new value to {', '.join(unset)}"] if unset else [],
            "Could be faster": list(dict.fromkeys(line for own in plans for line in own.notes)),
        }
        subtitle = signature(plans[0].graph) if len(plans) == 1 else count(len(plans), "graph")
        drawn = sorted(dict.fromkeys(plans), key=lambda own: -len(own.graph.nodes))[:MAX_GRAPHS]
        largest = drawn[0] if drawn else None
        title = name or "%%npu"
        html = panel(
            title,
            subtitle,
            phases_html(whole, phases, shown),
            lines_html(times) if times else None,
            fused_svg(largest) if largest else note("Nothing was compiled: the cell ran in NumPy."),
            (section("Another graph", signature(own.graph), fused_svg(own)) for own in drawn[1:]),
            tasks_html(profile.plan, profile, slowest_first=True) if profile else None,
            (remarks(heading, lines) for heading, lines in groups.items()),
        )
        head = [
            f"{title}: {subtitle}",
            phases_text(whole, phases),
            *(f"{x} {value}" for x, value in shown.items()),
        ]
        listing = kernels_text(largest) if largest else []
        if profile:
            listing = tasks_text(profile.plan, profile).splitlines()
        parts = [
            lines_text(times).splitlines() if times else [],
            listing,
            [f"{heading.lower()}: {line}" for heading, lines in groups.items() for line in lines],
        ]
        body = (abridged([f"  {line}" for line in part], MAX_TEXT_LINES) for part in parts if part)
        super().__init__(html, "\n".join([abridged([", ".join(head)], 1), *body]))
