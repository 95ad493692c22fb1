"""Two axes of a tensor: as a heat map, and as a viewport of exact values. Only what is shown is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geruntime.analysis.statistics import (
    MAX_ELEMENTS,
    Statistics,
    fractions,
    host_values,
    pieces,
    real_values,
)
from geruntime.core.integers import ceil_div
from geruntime.core.tensor import Tensor
from geruntime.views import raster
from geruntime.views.markup import Content, Html, join, note, svg, table, tag, text_at
from geruntime.views.units import format_number

# The most pixels, and the most elements, along each side of a heat map.
WIDTH, HEIGHT = 400, 200
LARGEST_CELL = 28
LEFT, TOP = 54, 18
RING, MAX_RINGS = 5, 64
WINDOW_ROWS, WINDOW_COLUMNS = 6, 8


@dataclass(frozen=True, slots=True)
class Plane:
    """The elements through `index` along two axes. A tensor with fewer has None for those that it lacks."""

    tensor: Tensor
    index: tuple[int, ...]
    down: int | None
    across: int | None

    @classmethod
    def first(cls, tensor: Tensor) -> "Plane":
        """Return the first plane along the last two axes, passing over those of length 1 where there is a choice."""
        ranked = sorted(range(tensor.ndim), key=lambda axis: (tensor.shape[axis] > 1, axis))
        down, across = [None, None, *sorted(ranked[-2:])][-2:]
        return cls(tensor, (0,) * tensor.ndim, down, across)

    @property
    def matrix(self) -> Tensor:
        """A view with two axes."""
        key = tuple(
            slice(None) if axis in (self.down, self.across) else at for axis, at in enumerate(self.index)
        )
        view = self.tensor[key]
        if self.down is None or self.across is None:
            return view[(None,) * (2 - view.ndim)]
        return view.T if self.down > self.across else view

    @property
    def cursor(self) -> tuple[int, int]:
        """The row and the column of `index`."""
        row, column = (0 if axis is None else self.index[axis] for axis in (self.down, self.across))
        return row, column

    @property
    def viewport(self) -> tuple[range, range]:
        """The rows and the columns around the cursor whose values are listed."""

        def around(at: int, length: int, extent: int) -> range:
            start = max(min(at - length // 2, extent - length), 0)
            return range(start, min(start + length, extent))

        is_long = self.tensor.dtype.itemsize >= 8 and self.tensor.dtype.kind in "fc"
        lengths = WINDOW_ROWS, WINDOW_COLUMNS // (1 + is_long)
        rows, columns = map(around, self.cursor, lengths, self.matrix.shape)
        return rows, columns

    def __str__(self) -> str:
        parts = (":" if axis in (self.down, self.across) else str(at) for axis, at in enumerate(self.index))
        return f"[{', '.join(parts)}]"


def heat_map(plane: Plane, stats: Statistics, *, has_cursor: bool = False) -> Html:
    """Return a plane in colour beside its scale, which is the whole tensor's, so that planes can be compared."""
    rows, columns = plane.matrix.shape
    steps = ceil_div(rows, HEIGHT), ceil_div(columns, WIDTH)
    values = real_values(plane.matrix[:: steps[0], :: steps[1]])
    low, high, scale = stats.minimum, stats.maximum, raster.SEQUENTIAL
    if low < 0 < high:
        high, scale = max(-low, high), raster.DIVERGING
        low = -high
    entries = raster.levels_of(fractions(values, low, high))
    entries[np.isnan(values)], entries[np.isinf(values)] = raster.NAN, raster.INFINITY
    if steps != (1, 1):
        _mark_specials(entries, plane, stats, steps)
    width, height = float(min(columns * LARGEST_CELL, WIDTH)), float(min(rows * LARGEST_CELL, HEIGHT))
    if 0.5 <= columns / rows <= 8:  # square cells, unless that leaves a sliver
        cell = min(width / columns, height / rows)
        width, height = columns * cell, rows * cell
    key_height = max(height, 56)

    def labels() -> Iterator[Html]:
        for x, at, anchor in ((LEFT, 0, ""), (LEFT + width, columns - 1, "ge-end"))[: 1 + (columns > 1)]:
            yield text_at(x, TOP - 9, str(at), f"ge-quiet {anchor}")
        for y, at in ((TOP + 6, 0), (TOP + height - 6, rows - 1)) if rows > 1 else ():
            yield text_at(LEFT - 6, y, str(at) if at < 10**7 else f"{at:.0e}", "ge-quiet ge-end")
        if stats.finite:
            ramp = raster.levels_of(np.linspace(1, 0, 64) if low < high else np.full(1, 0.5))[:, None]
            yield raster.image(ramp, scale, LEFT + width + 12, TOP, 10, key_height)
            yield text_at(LEFT + width + 27, TOP + 5, f"{high:.3g}", "ge-quiet")
            yield text_at(LEFT + width + 27, TOP + key_height - 5, f"{low:.3g}", "ge-quiet")

    def rings() -> Iterator[Html]:
        """Ring a few special values, since one pixel is easily missed."""
        for entry in (raster.INFINITY, raster.NAN) if min(width / columns, height / rows) < RING else ():
            found = np.argwhere(entries == entry)
            for y, x in (
                ((found + 0.5) / entries.shape * (height, width)).tolist() if len(found) <= MAX_RINGS else ()
            ):
                colour = raster.SPECIAL_COLOURS[entry]
                yield tag(
                    "circle", cx=LEFT + x, cy=TOP + y, r=RING, style=f"--ge-tone:{colour}", class_="ge-ring"
                )

    def cursor() -> Html:
        row, column = plane.cursor
        wide, tall = max(width / columns, 7), max(height / rows, 7)
        x, y = (
            LEFT + (column + 0.5) * width / columns - wide / 2,
            TOP + (row + 0.5) * height / rows - tall / 2,
        )
        return tag("rect", x=x, y=y, width=wide, height=tall, class_="ge-cursor")

    picture = svg(
        LEFT + width + 92,
        TOP + key_height + 5,
        tag("g", raster.image(entries, scale, LEFT, TOP, width, height), data_pick="plane"),
        tag("rect", x=LEFT, y=TOP, width=width, height=height, class_="ge-grid"),
        rings(),
        labels(),
        cursor() if has_cursor else None,
        label="A heat map of the values",
    )
    remarks: list[Content] = [f"{plane} " if plane.tensor.ndim > 2 else None]
    remarks += [
        f"1 {name} in {step:,} " for name, step in zip(("row", "column"), steps, strict=True) if step > 1
    ]
    remarks.append("magnitudes " if plane.tensor.dtype.kind == "c" else None)
    for name, entry, number in (
        ("NaN", raster.NAN, stats.nans),
        ("infinite", raster.INFINITY, stats.infinities),
    ):
        if number:
            remarks.append(
                [tag("i", class_="ge-dot", style=f"background:{raster.SPECIAL_COLOURS[entry]}"), name]
            )
    caption = tag(
        "div", (tag("span", x) for x in remarks if x), class_="ge-legend", style=f"margin-left:{LEFT}px"
    )
    return tag("div", picture, caption)


def _mark_specials(
    entries: NDArray[np.uint8], plane: Plane, stats: Statistics, steps: tuple[int, int]
) -> None:
    """Colour each pixel that stands for a NaN or an infinity among the elements that it steps over."""
    matrix, shown = plane.matrix, (plane.down, plane.across)
    fixed = [axis for axis in range(plane.tensor.ndim) if axis not in shown]
    for entry, test, number, places in (
        (raster.INFINITY, np.isinf, stats.infinities, stats.infinite_places),
        (raster.NAN, np.isnan, stats.nans, stats.nan_places),
    ):
        if number == len(places) or matrix.size > MAX_ELEMENTS:
            here = places[(places[:, fixed] == np.array(plane.index)[fixed]).all(axis=1)]
            rows, columns = (np.zeros(len(here), np.intp) if x is None else here[:, x] for x in shown)
            entries[rows // steps[0], columns // steps[1]] = entry
            continue
        length, starts = matrix.shape[1], np.arange(0, matrix.shape[1], steps[1])
        for offset, values in pieces(matrix):
            found, (row, column) = test(values), divmod(offset, length)
            if values.size < length:  # a part of one row
                entries[row // steps[0], (column + np.flatnonzero(found)) // steps[1]] = entry
            elif found.any():
                rows, columns = np.logical_or.reduceat(found.reshape(-1, length), starts, axis=1).nonzero()
                entries[(row + rows) // steps[0], columns] = entry


def _as_text(matrix: Tensor) -> Sequence[Sequence[str]]:
    """Return each element as the shortest text that reads back as it. Narrow floats are read back as float32."""
    return [[str(value) for value in row] for row in host_values(matrix)]


def viewport_cells(plane: Plane) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the values around the cursor."""
    rows, columns = plane.viewport
    values = _as_text(plane.matrix[rows.start : rows.stop, columns.start : columns.stop])
    return ["", *map(str, columns)], [[str(row), *line] for row, line in zip(rows, values, strict=True)]


def viewport_html(plane: Plane) -> Html:
    """Return the values around the cursor."""
    header, lines = viewport_cells(plane)
    cells: list[list[Content]] = [
        [
            tag("span", row, class_="ge-quiet"),
            *(
                tag("span", x, data_pick=f"cell:{row}:{column}")
                for column, x in zip(header[1:], line, strict=True)
            ),
        ]
        for row, *line in lines
    ]
    return tag("div", table(header, cells, numeric=range(len(header))), class_="ge-values")


def histogram_html(stats: Statistics) -> Html:
    """Return the distribution of the finite values."""
    if not stats.finite:
        return note("No value is finite.")
    width, height, tallest = 288, 110, max(stats.histogram)
    step = width / len(stats.histogram)
    # A bin with anything in it shows, since outliers are what people look for.
    tops = {
        position: max(height * number / tallest, 1.5)
        for position, number in enumerate(stats.histogram)
        if number
    }
    bars = "".join(
        f"M{n * step + 0.5:.1f},{TOP + height}v{-top:.1f}h{step - 1:.1f}v{top:.1f}z"
        for n, top in tops.items()
    )
    is_sample = sum(stats.histogram) < stats.finite
    return join(
        svg(
            width,
            TOP + height + 20,
            text_at(0, TOP - 9, "histogram" + (" of a sample" if is_sample else ""), "ge-quiet"),
            tag("path", d=bars, class_="ge-solid ge-move"),
            tag("path", d=f"M0,{TOP + height + 0.5}H{width}", class_="ge-grid"),
            text_at(0, TOP + height + 11, format_number(stats.minimum), "ge-quiet"),
            text_at(width, TOP + height + 11, format_number(stats.maximum), "ge-quiet ge-end"),
            label="A histogram of the values",
        )
    )
