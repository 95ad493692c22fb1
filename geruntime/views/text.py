"""Plain text that is safe to print and fits its place."""

from collections.abc import Collection, Iterable, Sequence
from unicodedata import east_asian_width

MAX_CELL_WIDTH = 160


def printable(text: str) -> str:
    """Spell out control characters, which in a name from a file could drive a terminal or reorder a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def width_of(text: str) -> int:
    """Return how many columns of a fixed-width font `text` takes."""
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in text)


def clip(text: str, width: int, *, keep_end: bool = False) -> str:
    """Return `text` in at most `width` columns. The end of a long name says more than its start."""
    text = printable(text)
    if width_of(text) <= width:
        return text
    text = text[-width:] if keep_end else text[:width]
    while text and width_of(text) >= width:
        text = text[1:] if keep_end else text[:-1]
    return f"…{text}" if keep_end else f"{text}…"


def columns(header: Sequence[str], rows: Iterable[Sequence[object]], *, numeric: Collection[int] = ()) -> str:
    """Return a table, with the columns in `numeric` aligned to the right."""
    cells = [[clip(str(cell), MAX_CELL_WIDTH) for cell in row] for row in (header, *rows)]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]

    def padded(position: int, cell: str) -> str:
        room = " " * (widths[position] - width_of(cell))
        return room + cell if position in numeric else cell + room

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)


def abridged(lines: Sequence[str], limit: int) -> str:
    """Join lines, leaving out the middle if there are more than `limit`."""
    if len(lines) > limit:
        half = limit // 2
        lines = [*lines[:half], f"... {len(lines) - 2 * half:,} more lines ...", *lines[-half:]]
    return "\n".join(map(printable, lines))
