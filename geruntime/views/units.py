"""Quantities, as people read them."""

from collections.abc import Iterable

from geruntime.graph.dims import Dim


def count(number: int, noun: str) -> str:
    """Return "1 kernel" or "1,200 kernels"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_bytes(nbytes: float) -> str:
    """Return a size in binary units, to three figures."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{_three_figures(nbytes)} {unit}"
        nbytes /= 1024
    return f"{_three_figures(nbytes)} TiB"


def format_seconds(seconds: float) -> str:
    """Return a duration to three figures."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_three_figures(seconds * scale)} {unit}"


def format_number(value: float) -> str:
    """Return an integer in full, and a float to four figures."""
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def format_extents(shape: Iterable[Dim]) -> str:
    """Return a shape as 2×3."""
    return "×".join(map(str, shape)) or "scalar"


def _three_figures(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
