"""Padding and sliding windows, written in the primitive ops."""

from collections.abc import Sequence
from typing import TypeAlias

from geruntime.graph import composites, dims
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node

# For each axis, how many elements come before it and after it.
Widths: TypeAlias = Sequence[tuple[Dim, Dim]]

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(b: Builder, x: Node, widths: Widths, mode: str = "constant", value: Node | None = None) -> Node:
    """Pad as np.pad does. A constant is the 0-d `value`, or zero."""
    if mode not in PAD_MODES:
        b.fail(f"the padding mode must be one of {', '.join(PAD_MODES)}, not {mode!r}")
    for width in (width for pair in widths for width in pair):
        b.require_at_most(0, width, "cannot pad by {} elements", width)
    if mode == "constant":
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        canvas = b.broadcast_to(value or b.scalar(0, x.dtype), shape)
        return b.update_slice(canvas, x, tuple(before for before, _ in widths), (1,) * x.rank)
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if (before, after) != (0, 0):
            b.require_at_most(1, size, f"cannot extend an empty axis of shape {{}} in {mode} mode", x.shape)
            x = composites.take(b, x, _sources(b, size, before, after, mode), axis)
    return x


def _sources(b: Builder, size: Dim, before: Dim, after: Dim, mode: str) -> Node:
    """Return, for each place on a padded axis, the element that it repeats."""
    places = b.iota(before + size + after)

    def number(dim: Dim) -> Node:
        return b.scalar(dim, places.dtype)

    places = b.apply("subtract", places, number(before))
    if mode == "edge":
        return b.apply("minimum", b.apply("maximum", places, number(0)), number(size - 1))
    if mode == "wrap":
        return b.apply("remainder", places, number(size))
    period, mirror = (2 * size, 2 * size - 1) if mode == "symmetric" else (dims.maximum(2 * size - 2, 1),) * 2
    phase = b.apply("remainder", places, number(period))
    return b.apply("minimum", phase, b.apply("subtract", number(mirror), phase))


def slide_axes(
    b: Builder, x: Node, first: int, sizes: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]
) -> Node:
    """Slide a window over the axes from `first` on. The window's own axes come last."""
    for axis, along in enumerate(zip(sizes, strides, dilations, strict=True), first):
        x = b.slide(x, axis, *along)
    return x
