"""Plots the error of each form that `tune` tried against its time, and against its size."""

import math
from collections.abc import Callable, Iterator

from geruntime.analysis.tuning import Candidate, Tuned
from geruntime.views.markup import CHART_WIDTH, Html, join, legend, svg, tag, text_at, tooltip
from geruntime.views.units import format_bytes, format_seconds

LEFT, TOP, WIDTH, HEIGHT = 60, 26, 350, 170
RADIUS = 5
_CHOSEN, _WITHIN, _OVER = "ge-map", "ge-move", "ge-plain"


def candidates_svg(tuned: Tuned, chosen: Candidate) -> Html:
    """Return the two plots. A candidate is a dot with its number, and errors are on a logarithmic scale."""
    errors = [x for x in (tuned.tolerance, *(x.error for x in tuned.candidates)) if 0 < x < math.inf] or [1.0]
    low, high = math.floor(math.log10(min(errors))) - 1, math.floor(math.log10(max(errors))) + 1

    def height_of(error: float) -> float:
        """The bottom line stands for no error at all."""
        share = (min(math.log10(error), high) - low) / (high - low) if error > 0 else 0
        return TOP + HEIGHT * (1 - share)

    def plot(left: float, title: str, costs: list[float], written: Callable[[float], str]) -> Iterator[Html]:
        end = 1.1 * max(costs) or 1
        yield text_at(left, TOP - 16, f"error against {title}", "ge-quiet")
        for power in range(low, high + 1, (high - low) // 8 + 1):
            y = TOP + HEIGHT * (high - power) / (high - low)
            yield tag("path", d=f"M{left},{y:.1f}h{WIDTH}", class_="ge-grid")
            yield text_at(left - 6, y, f"1e{power}" if power > low else "0", "ge-quiet ge-end")
        for share, anchor in ((0, ""), (0.5, "ge-middle"), (1, "ge-end")):
            label = written(share * end) if share else "0"
            yield text_at(left + share * WIDTH, TOP + HEIGHT + 18, label, f"ge-quiet {anchor}")
        yield tag("path", d=f"M{left},{height_of(tuned.tolerance):.1f}h{WIDTH}", class_="ge-peak")
        yield text_at(left + WIDTH, height_of(tuned.tolerance) - 8, "tolerance", "ge-quiet ge-end")
        labels: dict[tuple[float, float], list[int]] = {}
        dots = enumerate(zip(tuned.candidates, costs, strict=True), 1)
        for number, (candidate, cost) in sorted(dots, key=lambda dot: dot[1][0] is chosen):
            x, y = left + WIDTH * cost / end, height_of(candidate.error)
            near = next((at for at in labels if math.dist(at, (x, y)) < 2 * RADIUS), (x, y))
            labels.setdefault(near, []).append(number)
            yield tag(
                "g",
                tooltip(candidate.label, f"error {candidate.error:.2g}", written(cost)),
                tag("circle", cx=x, cy=y, r=RADIUS, class_="ge-block"),
                tag("circle", cx=x, cy=y, r=RADIUS + 3, class_="ge-ring") if candidate is chosen else None,
                class_=_CHOSEN
                if candidate is chosen
                else _OVER
                if candidate.error > tuned.tolerance
                else _WITHIN,
            )
        for (x, y), numbers in labels.items():
            yield text_at(x + RADIUS + 6, y, ",".join(map(str, sorted(numbers))))

    # Each was timed in turns with the first, so its speed says more than its own seconds.
    seconds = [tuned.candidates[0].seconds / x.speedup for x in tuned.candidates]
    picture = svg(
        CHART_WIDTH,
        TOP + HEIGHT + 28,
        plot(LEFT, "time", seconds, format_seconds),
        plot(LEFT + CHART_WIDTH / 2, "size", [x.nbytes for x in tuned.candidates], format_bytes),
        label="Each candidate's error against its time and its size",
    )
    return join(picture, legend({_CHOSEN: "chosen", _WITHIN: "within the tolerance", _OVER: "over it"}))
