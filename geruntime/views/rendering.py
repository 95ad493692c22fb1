"""A view that has been rendered."""

from typing import Any

from geruntime.views.markup import Html, with_text_form


class Rendering:
    """HTML for a notebook and text for a terminal. It holds only strings, so it keeps no tensor alive."""

    def __init__(self, html: str | None, text: str) -> None:
        self.html = html and str(html)
        self.text = text

    def _repr_html_(self) -> str | None:
        return self.html and str(with_text_form(Html(self.html), self.text))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.text)

    def __repr__(self) -> str:
        return self.text
