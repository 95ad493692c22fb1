"""A view that can be clicked."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple

import anywidget
import traitlets

from geruntime.views.markup import Html, stylesheet

_FILES = files(__package__)


class Click(NamedTuple):
    """The `data-pick` of what was clicked, and where in it, as fractions of its size."""

    key: str
    x: float
    y: float


class Picture(anywidget.AnyWidget):
    """Shows markup from the views, in which the elements whose keys are `chosen` are highlighted."""

    _esm = _FILES.joinpath("picture.js").read_text("utf-8")
    _css = stylesheet() + _FILES.joinpath("widgets.css").read_text("utf-8")

    html = traitlets.Unicode().tag(sync=True)
    chosen = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, html: Html | None = None, *, on_click: Callable[[Click], None] | None = None) -> None:
        super().__init__(html=str(html or ""))
        self._on_click = on_click
        self.on_msg(self._receive)

    def _receive(self, _widget: object, content: dict[str, Any], _buffers: object) -> None:
        if self._on_click and "pick" in content:
            self._on_click(Click(content["pick"], content.get("x") or 0.0, content.get("y") or 0.0))
