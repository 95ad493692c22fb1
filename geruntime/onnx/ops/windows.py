"""Padding, and the window that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass

from geruntime.core.integers import ceil_div
from geruntime.graph import composites, dims, windows
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.windows import Widths
from geruntime.onnx.rules import OnnxBuilder, Static, lowers

NOT_SPATIAL = [(0, 0), (0, 0)]
PADDED_AWAY = "ceil_mode with end padding that holds a whole window"


def _pairs(pads: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """ONNX lists every axis's start, then every axis's end."""
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def pad_or_crop(
    b: OnnxBuilder, x: Node, widths: Widths, mode: str = "constant", value: Node | None = None
) -> Node:
    """Pad x, and crop it where a width is negative."""

    def grown(x: Node) -> Node:
        return windows.pad(b, x, [(dims.maximum(p, 0), dims.maximum(q, 0)) for p, q in widths], mode, value)

    # A crop may eat into a constant border at the other end, while the other modes repeat only what is left.
    return _cropped(b, grown(x), widths) if mode == "constant" else grown(_cropped(b, x, widths))


def _cropped(b: OnnxBuilder, x: Node, widths: Widths) -> Node:
    for axis, pair in enumerate(widths):
        front, back = (dims.maximum(-width, 0) for width in pair)
        b.require_at_most(front + back, x.shape[axis], "cannot crop {} from shape {}", front + back, x.shape)
        x = composites.span(b, x, axis, front, x.shape[axis] - front - back)
    return x


@lowers("Pad", static="pads axes")
def _pad(
    b: OnnxBuilder,
    x: Node,
    pads: Static,
    constant: Node | None = None,
    axes: Node | None = None,
    *,
    mode: str,
    value: float = 0.0,
) -> Node:
    chosen = range(x.rank) if axes is None else b.axes(b.ints(axes), x.rank)
    widths = dict(zip(chosen, _pairs(b.dims(pads)), strict=True))
    fill = b.scalar(value, x.dtype) if constant is None else b.reshape(constant, ())
    return pad_or_crop(b, x, [widths.get(axis, (0, 0)) for axis in range(x.rank)], mode, fill)


@dataclass(frozen=True, slots=True)
class SlidingWindow:
    """The attributes that convolutions and pools share, with their defaults filled in."""

    sizes: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]

    @classmethod
    def of(cls, sizes: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int]) -> "SlidingWindow":
        """Return the window of a pool."""
        if min([1, *strides, *dilations]) < 1:
            raise ValueError("strides and dilations must be positive")
        return cls(sizes, strides or [1] * len(sizes), dilations or [1] * len(sizes))

    @classmethod
    def of_filters(
        cls,
        b: OnnxBuilder,
        filters: Node,
        declared: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
    ) -> "SlidingWindow":
        """Return the window of a convolution, whose `kernel_shape` is `declared`."""
        sizes = filters.shape[2:]
        for size, wanted in zip(sizes, declared or sizes, strict=True):
            b.require(
                size,
                [wanted],
                "filters of shape {} do not have kernel_shape {}",
                filters.shape,
                tuple(declared),
            )
        return cls.of(sizes, strides, dilations)

    @property
    def reaches(self) -> list[Dim]:
        """How many elements it spans along each axis."""
        return [(size - 1) * gap + 1 for size, gap in zip(self.sizes, self.dilations, strict=True)]

    def padding(self, x: Node, auto_pad: str, pads: Sequence[int]) -> Widths:
        """Return the padding of the spatial axes."""
        if not auto_pad.startswith("SAME"):
            return _pairs(pads if pads and auto_pad != "VALID" else [0, 0] * len(self.sizes))
        totals = [
            dims.maximum((length - 1) // stride * stride + reach - length, 0)
            for length, reach, stride in zip(x.shape[2:], self.reaches, self.strides, strict=True)
        ]
        return shared_out(totals, auto_pad)

    def overhang(self, b: OnnxBuilder, x: Node, widths: Widths, ceil_mode: int) -> Widths:
        """Return the further padding for a last window that starts before the end padding and runs past it.

        Without `ceil_mode` only a first window may do so, by less than a stride.
        """
        extra: list[tuple[Dim, Dim]] = []
        for length, (before, after), reach, stride in zip(
            x.shape[2:], widths, self.reaches, self.strides, strict=True
        ):
            if ceil_mode and isinstance(after, int) and after >= b.fixed(reach):
                b.refuse(PADDED_AWAY)
            slack = length + before + after - reach
            last = dims.minimum(ceil_div(slack, stride), (length + before - 1) // stride)
            if isinstance(slack, int) and -stride < slack < 0:
                extra.append((0, -slack))
            else:
                extra.append((0, dims.maximum(last * stride - slack, 0) if ceil_mode else 0))
        return extra

    def over(self, b: OnnxBuilder, x: Node, widths: Widths, fill: Node) -> Node:
        """Return the windows of x, padded with `fill`. Where the first overhangs by one stride, there are none."""
        padded = windows.pad(b, x, [*NOT_SPATIAL, *widths], value=fill)
        along = zip(padded.shape[2:], self.reaches, self.strides, strict=True)
        counts = [_window_count(length - reach, stride) for length, reach, stride in along]
        if 0 in counts:
            return b.broadcast_to(fill, (*x.shape[:2], *counts, *self.sizes))
        return windows.slide_axes(b, padded, 2, self.sizes, self.strides, self.dilations)


def _window_count(slack: Dim, stride: int) -> Dim:
    """Count as ONNX Runtime does, whose division truncates. A formula leaves out a window that does not fit."""
    return ceil_div(slack, stride) + 1 if isinstance(slack, int) and slack < 0 else slack // stride + 1


def shared_out(totals: Sequence[Dim], auto_pad: str) -> Widths:
    """Split each total between the two ends of its axis. `auto_pad` says which end gets an odd element."""
    halves = [(total // 2, total - total // 2) for total in totals]
    return halves if auto_pad == "SAME_UPPER" else [(more, less) for less, more in halves]


def added(first: Widths, second: Widths) -> Widths:
    """Return one padding on top of another."""
    return [(a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True)]
