"""Builds HTML and SVG. Every string is escaped unless it is an `Html`, and only `tag` makes those from data."""

from __future__ import annotations

import html
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import TypeAlias

from geruntime.views.text import clip, printable

# The advance of the 11-pixel fixed-width font that pictures use.
CHARACTER_WIDTH = 6.65
# Charts are drawn this wide, and shrink with the page.
CHART_WIDTH = 880


class Html(str):
    """Markup that is safe to put in a page."""

    __slots__ = ()


_REVEAL = Html(
    "div.ge-rich.lm-Widget.lm-mod-hidden.hidden { display: block !important } pre.ge-text { display: none !important }"
)
Content: TypeAlias = str | Iterable["Content"] | None


def join(*content: Content) -> Html:
    """Return the pieces as one, with plain strings escaped and None left out."""
    return Html(_written(content))


def _written(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(printable(content))
    return "".join(map(_written, content)) if content else ""


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Html:
    """Return an element. In an attribute's name, `_` stands for `-`, and `class_` for `class`."""
    written = ""
    for key, value in attributes.items():
        if value is not None:
            written += (
                f' {_attribute_name(key)}="{_written(value) if isinstance(value, str) else round(value, 1)}"'
            )
    return Html(f"<{name}{written}>{_written(content)}</{name}>")


@cache
def _attribute_name(keyword: str) -> str:
    return keyword.rstrip("_").replace("_", "-")


def svg(width: float, height: float, *content: Content, label: str) -> Html:
    """Return a picture that shrinks a little to fit the page, and beyond that scrolls."""
    picture = tag(
        "svg",
        content,
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=round(width),
        style=f"min-width:{width * 0.72:.0f}px",
        role="img",
        aria_label=label,
    )
    return tag("div", picture, class_="ge-scroll")


def text_at(x: float, y: float, content: Content, style: str | None = None) -> Html:
    """Return SVG text whose middle is at height `y`. `style` names classes."""
    return tag("text", content, x=x, y=y + 3.8, class_=style)


def label_within(x: float, y: float, width: float, label: str) -> Html | None:
    """Return as much of `label` as fits in a shape, or None if too little would."""
    room = int((width - 8) / CHARACTER_WIDTH)
    return text_at(x + 5, y, clip(label, room, keep_end=True)) if room >= min(len(label), 6) else None


def tooltip(*lines: str) -> Html:
    """Return what shows when the pointer rests on an SVG element."""
    return tag("title", Html("\n".join(join(clip(line, 200)) for line in lines if line)))


@cache
def stylesheet() -> str:
    """Return the CSS of every view."""
    return " ".join(files(__package__).joinpath("style.css").read_text("utf-8").split())


def panel(title: str, subtitle: Content, *content: Content) -> Html:
    """Return a whole view, which needs nothing from the page around it."""
    return tag(
        "div",
        tag("style", Html(stylesheet())),
        heading(title, subtitle),
        content,
        # Or a name between dollar signs would be typeset.
        class_="ge-view ge-panel tex2jax_ignore mathjax_ignore",
    )


def with_text_form(view: Html, text: str) -> Html:
    """Return a view for a notebook. Where a sanitiser has removed its styles, `text` shows in its place.

    A sanitiser may leave SVG and CSS behind as raw text, so the view is hidden in ways that outlive one: by an
    attribute, and by the classes of Jupyter's own pages. Only our style brings it back.
    """
    lines = Html("\n".join(map(join, text.split("\n"))))
    return join(
        tag("div", tag("style", _REVEAL), view, hidden="", class_="ge-rich lm-Widget lm-mod-hidden hidden"),
        tag("pre", lines, class_="ge-text tex2jax_ignore mathjax_ignore"),
    )


def heading(title: str, subtitle: Content = None) -> Html:
    """Return a name and, more quietly, what it is."""
    return tag("div", tag("b", clip(title, 80, keep_end=True)), tag("span", subtitle), class_="ge-heading")


def section(title: str, summary: str, *content: Content, is_open: bool = False) -> Html:
    """Return a part that the reader can open and close."""
    head = tag("summary", tag("b", title), tag("span", summary))
    return tag("details", head, content, open="" if is_open else None)


def facts(values: Mapping[str, Content]) -> Html:
    """Return a row of figures, each above its label."""
    items = (tag("div", tag("b", value), tag("span", label)) for label, value in values.items())
    return tag("div", items, class_="ge-facts")


def note(*content: Content, is_warning: bool = False) -> Html:
    """Return a remark."""
    return tag("div", content, class_="ge-warning" if is_warning else "ge-note")


def remarks(title: str, lines: Sequence[str], *, limit: int = 8) -> Html | None:
    """Return the first few of some things that are worth knowing, none of which is an error."""
    rows = [tag("div", clip(line, 300)) for line in lines[:limit]]
    more = tag("div", f"And {len(lines) - limit:,} more.") if lines[limit:] else None
    return tag("div", tag("span", title), tag("div", rows, more), class_="ge-remarks") if rows else None


def legend(entries: Mapping[str, str]) -> Html:
    """Return the meaning of each colour, given by its class."""
    keys = (tag("span", tag("i", class_=f"ge-dot {tone}"), meaning) for tone, meaning in entries.items())
    return tag("div", keys, class_="ge-legend")


def bar(share: float, tone: str = "") -> Html:
    """Return a bar for a table's cell, `share` of it filled."""
    return tag("span", tag("i", style=f"width:{share:.1%}"), class_=f"ge-bar {tone}")


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[Content]],
    *,
    numeric: Collection[int] = (),
    picks: Sequence[str | None] = (),
) -> Html:
    """Return a table. `picks` says what a click on each row chooses, in a widget."""

    def line(name: str, cells: Sequence[Content], pick: str | None = None) -> Html:
        written = (tag(name, x, class_="ge-number" if n in numeric else None) for n, x in enumerate(cells))
        return tag("tr", written, data_pick=pick)

    body = (line("td", row, picks[number] if picks else None) for number, row in enumerate(rows))
    whole = tag("table", tag("thead", line("th", header)), tag("tbody", body))
    return tag("div", whole, class_="ge-scroll ge-table")


def page(title: str, *content: Content) -> str:
    """Return a whole document that follows the reader's theme and may load nothing."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta name="color-scheme" content="light dark"><meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    body = tag("body", content, style="max-width:960px;margin:24px auto;padding:0 16px")
    return "<!doctype html>" + tag("html", tag("head", head, tag("title", title)), body, lang="en")


def chip(label: str, pick: str) -> Html:
    """Return a small button, for a widget."""
    return tag("button", label, type="button", class_="ge-chip", data_pick=pick)
