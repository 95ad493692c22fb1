"""The summary that follows a `%%npu` cell."""

from collections.abc import Sequence

from geruntime.analysis.profile import Profile
from geruntime.runtime.plan import Plan
from geruntime.views.markup import facts, note, panel, section
from geruntime.views.plan import figures, fused_svg, kernels_text, signature, warnings_html
from geruntime.views.rendering import Rendering
from geruntime.views.tasks import tasks_html, tasks_text
from geruntime.views.text import abridged
from geruntime.views.units import count, format_seconds

# A loop that prints makes a graph on every turn.
MAX_GRAPHS = 4
MAX_TEXT_LINES = 24


class Card(Rendering):
    """The fused graphs, what fusing saved, and the time. `breaks` says where a cell had to go on in NumPy."""

    def __init__(
        self,
        plans: Sequence[Plan],
        *,
        name: str | None = None,
        seconds: float | None = None,
        compile_seconds: float | None = None,
        breaks: Sequence[str] = (),
        profile: Profile | None = None,
    ) -> None:
        shown = figures(plans) if plans else {}
        for label, time in {"run": seconds, "compile": compile_seconds}.items():
            if time is not None:
                shown[label] = format_seconds(time)
        remarks = list(dict.fromkeys([*breaks, *(line for own in plans for line in own.notes)]))
        subtitle = signature(plans[0].graph) if len(plans) == 1 else count(len(plans), "graph")
        drawn = sorted(dict.fromkeys(plans), key=lambda own: -len(own.graph.nodes))[:MAX_GRAPHS]
        largest = drawn[0] if drawn else None
        title = name or "%%npu"
        html = panel(
            title,
            subtitle,
            facts(shown),
            fused_svg(largest) if largest else note("Nothing was compiled: the cell ran in NumPy."),
            (section("Another graph", signature(own.graph), fused_svg(own)) for own in drawn[1:]),
            tasks_html(profile.plan, profile, slowest_first=True) if profile else None,
            warnings_html(remarks),
        )
        head = ", ".join([f"{title}: {subtitle}", *(f"{label} {value}" for label, value in shown.items())])
        listing = kernels_text(largest) if largest else []
        if profile:
            listing = tasks_text(profile.plan, profile).splitlines()
        lines = [head, *(f"  {line}" for line in listing), *(f"  note: {line}" for line in remarks)]
        super().__init__(html, abridged(lines, MAX_TEXT_LINES))
