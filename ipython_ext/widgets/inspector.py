"""The tensor inspector."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets
import numpy as np
from IPython.core.getipython import get_ipython

from geruntime.analysis.statistics import by_origin, next_place, statistics
from geruntime.core.tensor import Tensor
from geruntime.views.markup import heading, join, note, section
from geruntime.views.plane import Plane, heat_map, histogram_html, viewport_html
from geruntime.views.rendering import Rendering
from geruntime.views.storage import storage_html
from geruntime.views.tensor import (
    element_html,
    sharing,
    statistics_html,
    subtitle_of,
    tensor_html,
    tensor_text,
)
from ipython_ext.widgets.frame import Frame, action, row
from ipython_ext.widgets.picture import Click, Picture

# A tensor may have been written since it was examined. Up to this size, looking again takes no noticeable time.
ALWAYS_EXAMINED = 1 << 22


def _cells_run() -> int:
    return getattr(get_ipython(), "execution_count", 0)


class TensorInspector(Frame):
    """A heat map of two axes, with the exact values around a cursor that sliders, clicks and buttons move.

    It shows the tensor itself. All that it shows is drawn together, and so is of one moment.
    """

    def __init__(
        self, tensor: Tensor, *, name: str = "Tensor", sharers: Sequence[str] = (), is_nested: bool = False
    ) -> None:
        """`sharers` names the variables that share its memory."""
        super().__init__(is_nested=is_nested)
        holders = sharing(tensor, tensor.use_count, sharers)
        self._tensor, self._name, self._sharers = tensor, name, sharers
        self._plane = Plane.first(by_origin(tensor))
        self._stats, self._examined_at = statistics(self._plane.tensor), _cells_run()
        self._title = title = None if is_nested else heading(name, subtitle_of(tensor))
        if tensor.size < 2:
            self.fill(
                Picture(
                    join(title, element_html(self._plane) if tensor.size else note("It has no elements."))
                )
            )
            return

        self.sliders = {
            axis: ipywidgets.IntSlider(max=extent - 1, description=f"axis {axis}", layout={"width": "288px"})
            for axis, extent in enumerate(tensor.shape)
            if extent > 1
        }
        for axis, slider in self.sliders.items():
            slider.observe(lambda change, axis=axis: self._move({axis: change.new}), "value")
        choices = [(f"axis {axis}", axis) for axis in self.sliders]
        self.axes = {
            side: ipywidgets.Dropdown(
                options=choices, value=getattr(self._plane, side), description=side, layout={"width": "134px"}
            )
            for side in (("down", "across") if len(choices) > 1 else ())
        }
        for side, choice in self.axes.items():
            choice.observe(lambda change, side=side: self._turn(side, change), "value")
        self.heat_map, self.values = Picture(on_click=self._click), Picture(on_click=self._click)
        self.heat_map.layout.width = "546px"
        self.figures, self.histogram = Picture(on_click=self._click), Picture()
        self.steps = {
            name: action(f"next {name}", partial(self._step, name))
            for name in ("NaN", "infinity", "minimum", "maximum")
        }
        controls = ipywidgets.VBox([self.histogram, row(*self.axes.values()), *self.sliders.values()])
        self.fill(
            self.figures,
            row(*self.steps.values()).add_class("ge-actions"),
            row(self.heat_map, controls),
            self.values,
            Picture(section("Storage", holders, storage_html(tensor), is_open=tensor.format.blocked)),
        )
        self._draw()

    def snapshot(self) -> Rendering:
        shown: dict[str, Any] = {"name": self._name, "stats": self._stats, "names": self._sharers}
        return Rendering(tensor_html(self._tensor, **shown), tensor_text(self._tensor, **shown))

    def release(self) -> None:
        del self._tensor, self._plane

    def go_to(self, index: Sequence[int]) -> None:
        """Put the cursor on an element."""
        if self._tensor.size > 1 and len(index) == self._tensor.ndim:
            self._move(dict(enumerate(index)))

    def _examine(self) -> None:
        """Bring the statistics up to date, if the tensor may have changed."""
        if self._tensor.size <= ALWAYS_EXAMINED or self._examined_at != _cells_run():
            self._plane = replace(self._plane, tensor=by_origin(self._tensor))
            self._stats, self._examined_at = statistics(self._plane.tensor), _cells_run()

    def _draw(self) -> None:
        stats = self._stats
        self.figures.html = join(self._title, statistics_html(stats, self._tensor.size))
        self.histogram.html = histogram_html(stats)
        for button, number in zip(
            self.steps.values(), (stats.nans, stats.infinities, stats.finite, stats.finite), strict=True
        ):
            button.disabled = not number
        self.heat_map.html = heat_map(self._plane, self._stats, has_cursor=True)
        with self.values.hold_sync():
            self.values.html = join(viewport_html(self._plane), element_html(self._plane))
            self.values.chosen = ["cell:{}:{}".format(*self._plane.cursor)]

    def _move(self, positions: dict[int | None, int]) -> None:
        index = tuple(positions.get(axis, at) for axis, at in enumerate(self._plane.index))
        if index != self._plane.index:
            self._examine()
            self._plane = replace(self._plane, index=index)
            self._draw()
            for axis, slider in self.sliders.items():
                slider.value = index[axis]

    def _step(self, name: str) -> None:
        """Go to the next NaN, infinity, minimum or maximum."""
        self._examine()
        extreme = self._stats.minimum if name == "minimum" else self._stats.maximum
        tests: dict[str, Any] = {"NaN": np.isnan, "infinity": np.isinf}
        place = next_place(
            self._plane.tensor, tests.get(name, lambda values: values == extreme), self._plane.index
        )
        if place in (None, self._plane.index):
            self._draw()
        else:
            self.go_to(place or ())

    def _turn(self, side: str, change: Any) -> None:
        """Show another axis. Choosing the one that the other side has swaps them."""
        other = self.axes["across" if side == "down" else "down"]
        if other.value == change.new:
            other.value = change.old
        self._examine()
        self._plane = replace(self._plane, down=self.axes["down"].value, across=self.axes["across"].value)
        self._draw()

    def _click(self, click: Click) -> None:
        if click.key.startswith("at:"):
            self.go_to([*map(int, click.key.split(":")[1:])])
            return
        if click.key == "plane":
            extents = zip((click.y, click.x), self._plane.matrix.shape, strict=True)
            down, across = (min(max(int(share * extent), 0), extent - 1) for share, extent in extents)
        else:
            down, across = map(int, click.key.split(":")[1:])
        self._move({self._plane.down: down, self._plane.across: across})
