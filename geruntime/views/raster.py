"""Colour scales, and arrays of colours as images inside an SVG."""

import base64
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geruntime.views.markup import Html, tag

# Palette entries below LEVELS are a scale, and the others are special.
LEVELS = 252
NAN, INFINITY, UNUSED, CLEAR = range(LEVELS, 256)
SPECIAL_COLOURS = {NAN: "#ff2fb3", INFINITY: "#19d219", UNUSED: "#8b93a1", CLEAR: "#000000"}
_OPACITIES = bytes([255] * LEVELS + [255, 255, 70, 0])

SEQUENTIAL: tuple[str, ...] = ("#26235c", "#3b4fa3", "#2a86b0", "#27b39a", "#8fd466", "#f8e95a")
DIVERGING = ("#1d3f8f", "#3f83cf", "#a9cdea", "#f3f1ee", "#f6bd8b", "#e06c3c", "#9c1f24")


def levels_of(fractions: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the palette entries for places on a scale that runs from 0 to 1."""
    return np.array(np.clip(np.nan_to_num(fractions), 0, 1) * (LEVELS - 1) + 0.5, np.uint8)


def image(
    entries: NDArray[np.uint8], scale: tuple[str, ...], x: float, y: float, width: float, height: float
) -> Html:
    """Return a matrix of palette entries, stretched over a rectangle."""
    address = "data:image/png;base64," + base64.b64encode(_png(entries, scale)).decode()
    return tag("image", href=Html(address), x=x, y=y, width=width, height=height, preserveAspectRatio="none")


def _png(entries: NDArray[np.uint8], scale: tuple[str, ...]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in scale])
    places = np.linspace(0, len(scale) - 1, LEVELS)
    ramp = np.stack([np.interp(places, range(len(scale)), channel) for channel in stops.T], axis=1)
    specials = b"".join(bytes.fromhex(colour[1:]) for colour in SPECIAL_COLOURS.values())
    rows, columns = entries.shape
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        [
            chunk(b"IHDR", struct.pack(">IIBBBBB", columns, rows, 8, 3, 0, 0, 0)),
            chunk(b"PLTE", ramp.round().astype(np.uint8).tobytes() + specials),
            chunk(b"tRNS", _OPACITIES),
            # Each row starts with its filter, 0 for none.
            chunk(b"IDAT", zlib.compress(np.pad(entries, ((0, 0), (1, 0))).tobytes(), 1)),
            chunk(b"IEND", b""),
        ]
    )
