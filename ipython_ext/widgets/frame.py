"""What both widgets are made in: a frame that survives saving as a picture, and lets go when it closes."""

import asyncio
import gc
import uuid
from collections.abc import Callable
from typing import Any

import ipywidgets
from IPython.display import display

from geruntime.core.memory import empty_cache
from geruntime.views.markup import Html, join, tag
from geruntime.views.rendering import Rendering
from ipython_ext.widgets.picture import Picture

# JupyterLab shows an error in place of a widget whose kernel has gone. The picture before it is enough.
_HIDE_DEAD_WIDGET = (
    ".jp-OutputArea-child:has(.ge-snapshot) + .jp-OutputArea-child:not(:has(.ge-widget)) { display: none }"
)
# A cell that is moved loses its views for a moment.
GRACE_SECONDS = 2.0


def action(label: str, on_click: Callable[[], None]) -> ipywidgets.Button:
    """Return a small button."""
    button = ipywidgets.Button(description=label).add_class("ge-action")
    button.on_click(lambda _: on_click())
    return button


def row(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    """Return widgets side by side, as far as there is room."""
    return ipywidgets.HBox(children).add_class("ge-wrap")


def close_tree(widget: ipywidgets.Widget) -> None:
    """Close a widget and all its parts. ipywidgets holds each until then, and they hold their callbacks."""
    for part in (
        *getattr(widget, "children", ()),
        getattr(widget, "layout", None),
        getattr(widget, "style", None),
    ):
        if part is not None:
            close_tree(part)
    if isinstance(widget, Frame) and widget.comm is not None:
        widget.release()
    ipywidgets.Widget.close(widget)


class Frame(ipywidgets.VBox):
    """A widget that displays twice: as a static view, which a saved notebook keeps, and live, hiding the first."""

    def __init__(self, *, is_nested: bool = False) -> None:
        super().__init__()
        self._snapshot_class = f"ge-{uuid.uuid4().hex}"
        self._fittings: list[ipywidgets.Widget] = []
        if not is_nested:
            button = ipywidgets.Button(description="✕", tooltip="Close, and release the memory").add_class(
                "ge-close"
            )
            button.on_click(lambda _: self.close())
            own = f".{self._snapshot_class}"
            self._fittings = [
                Picture(
                    tag("style", Html(f"{own}, .jp-OutputArea-child:has({own}) {{display: none !important}}"))
                ),
                button,
            ]
            self._dom_classes = ("ge-widget", "ge-view", "ge-panel")
            self._view_count = 0  # which asks the browser to count
            self.observe(self._views_changed, "_view_count")

    def fill(self, *children: ipywidgets.Widget) -> None:
        """Put the content in."""
        self.children = (*children, *self._fittings)

    def snapshot(self) -> Rendering:
        """Return the static view."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop every tensor and model."""
        raise NotImplementedError

    def close(self) -> None:
        """Remove the widget, and let go of what it showed, even if the notebook's history still holds it."""
        was_open = self.comm is not None
        close_tree(self)
        if was_open and self._fittings:
            gc.collect()
            empty_cache()

    def _views_changed(self, change: Any) -> None:
        """Close once the page shows it no more: its cell has been deleted, or its output cleared."""
        if not change.new:
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._close_if_unseen)

    def _close_if_unseen(self) -> None:
        if not self._view_count:
            self.close()

    def _ipython_display_(self) -> None:
        if self.comm is None:
            display({"text/plain": repr(self)}, raw=True)
            return
        view = self.snapshot()
        content = join(tag("style", Html(_HIDE_DEAD_WIDGET)), Html(view.html or ""))
        display(Rendering(tag("div", content, class_=f"ge-snapshot {self._snapshot_class}"), view.text))
        live = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"text/plain": "", "application/vnd.jupyter.widget-view+json": live}, raw=True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{'' if self.comm else ', closed'}>"
