"""The tensor inspector."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ipywidgets

from geruntime.analysis.statistics import by_origin, statistics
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
from ipython_ext.widgets.frame import Frame, row
from ipython_ext.widgets.picture import Click, Picture


class TensorInspector(Frame):
    """A heat map of two axes, with the exact values around a cursor that sliders and clicks move."""

    def __init__(
        self, tensor: Tensor, *, name: str = "Tensor", sharers: Sequence[str] = (), is_nested: bool = False
    ) -> None:
        """`sharers` names the variables that share its memory."""
        super().__init__(is_nested=is_nested)
        holders = sharing(tensor, tensor.use_count, sharers)
        self._tensor, self._name, self._sharers = tensor, name, sharers
        self._plane = Plane.first(by_origin(tensor))
        self._stats = statistics(self._plane.tensor)
        title = None if is_nested else heading(name, subtitle_of(tensor))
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
        controls = ipywidgets.VBox(
            [Picture(histogram_html(self._stats)), row(*self.axes.values()), *self.sliders.values()]
        )
        self.fill(
            Picture(join(title, statistics_html(self._stats, tensor.size))),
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

    def _draw(self) -> None:
        self.heat_map.html = heat_map(self._plane, self._stats, has_cursor=True)
        with self.values.hold_sync():
            self.values.html = join(viewport_html(self._plane), element_html(self._plane))
            self.values.chosen = ["cell:{}:{}".format(*self._plane.cursor)]

    def _move(self, positions: dict[int | None, int]) -> None:
        index = tuple(positions.get(axis, at) for axis, at in enumerate(self._plane.index))
        if index != self._plane.index:
            self._plane = replace(self._plane, index=index)
            self._draw()
            for axis, slider in self.sliders.items():
                slider.value = index[axis]

    def _turn(self, side: str, change: Any) -> None:
        """Show another axis. Choosing the one that the other side has swaps them."""
        other = self.axes["across" if side == "down" else "down"]
        if other.value == change.new:
            other.value = change.old
        self._plane = replace(self._plane, down=self.axes["down"].value, across=self.axes["across"].value)
        self._draw()

    def _click(self, click: Click) -> None:
        if click.key == "plane":
            extents = zip((click.y, click.x), self._plane.matrix.shape, strict=True)
            down, across = (min(max(int(share * extent), 0), extent - 1) for share, extent in extents)
        else:
            down, across = map(int, click.key.split(":")[1:])
        self._move({self._plane.down: down, self._plane.across: across})
