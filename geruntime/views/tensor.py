"""The view of a tensor."""

from collections.abc import Iterator, Sequence

from geruntime.analysis.statistics import Statistics, by_origin, host_values, statistics
from geruntime.core.formats import Format
from geruntime.core.integers import ceil_div
from geruntime.core.tensor import Tensor
from geruntime.views.bits import bit_fields, bits_html
from geruntime.views.markup import Content, Html, chip, facts, join, note, panel, section, tag
from geruntime.views.plane import Plane, heat_map, histogram_html, viewport_cells, viewport_html
from geruntime.views.storage import storage_html
from geruntime.views.text import clip, columns, printable
from geruntime.views.units import count, format_bytes, format_extents, format_number

MAX_LISTED = 8


def describe(tensor: Tensor) -> str:
    """Return a tensor's dtype and shape, with its format and device unless they are the usual ones."""
    parts = [str(tensor.dtype), format_extents(tensor.shape)]
    parts += [tensor.format] if tensor.format is not Format.ND else []
    return " ".join(parts + ([f"on {tensor.device}"] if tensor.device != "cpu" else []))


def subtitle_of(tensor: Tensor) -> str:
    """Return what stands beside a tensor's name."""
    return f"{describe(tensor)} · {format_bytes(tensor.nbytes)}{' · read-only' if tensor.readonly else ''}"


def _figures(stats: Statistics) -> dict[str, str]:
    moments = {"min": stats.minimum, "max": stats.maximum, "mean": stats.mean, "std": stats.deviation}
    counts = {"zero": stats.zeros, "NaN": stats.nans, "infinite": stats.infinities}
    shown = {label: format_number(value) for label, value in moments.items() if stats.finite}
    return shown | {label: f"{number:,}" for label, number in counts.items()}


def statistics_html(stats: Statistics, size: int) -> Html:
    """Return the figures of a tensor with `size` elements."""
    figures: dict[str, Content] = {
        label: tag("span", value, class_="ge-alarm")
        if label in ("NaN", "infinite") and value != "0"
        else value
        for label, value in _figures(stats).items()
    }
    sample = note(f"These figures are of {count(stats.examined, 'element')}, evenly spread.")
    return join(facts(figures), sample if stats.examined < size else None, _places_html(stats))


def _places(stats: Statistics) -> Iterator[tuple[str, list[list[int]], str]]:
    """Yield for NaNs and for infinities a label, the first few indices, and how many more there are."""
    for label, number, places in (
        ("NaN at", stats.nans, stats.nan_places),
        ("infinite at", stats.infinities, stats.infinite_places),
    ):
        if number and places.size:
            yield (
                label,
                places[:MAX_LISTED].tolist(),
                f"and {number - MAX_LISTED:,} more" * (number > MAX_LISTED),
            )


def _places_html(stats: Statistics) -> Iterator[Html]:
    for label, indices, more in _places(stats):
        chips = (chip(str(index), ":".join(["at", *map(str, index)])) for index in indices)
        yield tag("div", tag("span", label), chips, tag("span", more), class_="ge-chips")


def element_html(plane: Plane) -> Html:
    """Return the value at the cursor, with its bit fields if it is a float or an integer."""
    element = plane.tensor[plane.index]
    values = host_values(element)
    # A narrow float has few enough digits to be written out in full.
    digits = str(values.item() if element.dtype.itemsize < 4 else values[()])
    value = facts({f"at {list(plane.index)}" if plane.index else "value": digits})
    return tag("div", value, bits_html(element) if element.dtype.kind in "fiu" else None, class_="ge-beside")


def sharing(tensor: Tensor, holders: int, names: Sequence[str] = ()) -> str:
    """Return the strides, and who holds the memory."""
    named = f" · shared by {clip(', '.join(names), 100)}" if names else ""
    return f"strides {tensor.strides} · use count {holders}{named}"


def tensor_html(
    tensor: Tensor, *, name: str = "Tensor", stats: Statistics | None = None, names: Sequence[str] = ()
) -> Html:
    """Return a tensor's statistics, its first plane, its first values and its layout."""
    holders = tensor.use_count
    if not tensor.size:
        return panel(name, subtitle_of(tensor), note("It has no elements."))
    plane = Plane.first(by_origin(tensor))
    if tensor.size == 1:
        return panel(name, subtitle_of(tensor), element_html(plane))
    stats = stats or statistics(plane.tensor)
    is_whole = tensor.size == len(plane.viewport[0]) * len(plane.viewport[1])
    return panel(
        name,
        subtitle_of(tensor),
        statistics_html(stats, tensor.size),
        tag(
            "div",
            heat_map(plane, stats),
            viewport_html(plane) if is_whole else histogram_html(stats),
            class_="ge-beside",
        ),
        None if is_whole else section("Values", "the first few", viewport_html(plane), element_html(plane)),
        section(
            "Storage", sharing(tensor, holders, names), storage_html(tensor), is_open=tensor.format.blocked
        ),
    )


def tensor_text(
    tensor: Tensor, *, name: str = "Tensor", stats: Statistics | None = None, names: Sequence[str] = ()
) -> str:
    """Return what the inspector shows, as far as text can. `names` are the variables that share the memory."""
    lines = [f"{printable(name)}: {subtitle_of(tensor)}", sharing(tensor, tensor.use_count, names)]
    if tensor.size:
        plane = Plane.first(by_origin(tensor))
        stats = stats or statistics(plane.tensor)
        lines.append(", ".join(f"{label} {value}" for label, value in _figures(stats).items()))
        lines += [f"{label} {' '.join(map(str, at))} {more}".rstrip() for label, at, more in _places(stats)]
        if stats.finite > 1:
            heights = (ceil_div(8 * number, max(stats.histogram)) for number in stats.histogram)
            bars = "".join(" ▁▂▃▄▅▆▇█"[height] for height in heights)
            lines.append(f"{format_number(stats.minimum)} {bars} {format_number(stats.maximum)}")
        header, rows = viewport_cells(plane)
        lines.append(columns([str(plane), *header[1:]], rows, numeric=range(len(header))))
        if tensor.dtype.kind in "fiu":
            fields = bit_fields(plane.tensor[plane.index])
            lines.append("first element: " + ", ".join(f"{field} {bits}" for field, bits in fields.items()))
    return "\n".join(lines)
