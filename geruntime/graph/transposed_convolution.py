"""A transposed convolution as ordinary ones, with no zeros stuffed into the input or the filters.

Element i of the input reaches the position i * stride + tap * dilation. So the positions that leave one remainder by
the stride, a phase, are all reached by the same few taps, and are an ordinary convolution with those.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from geruntime.core.integers import ceil_div
from geruntime.graph import composites, convolution, dims, windows
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node


class _Phase(NamedTuple):
    """Along one axis: result[remainder + q * stride] is the sum of x[q + shifts[n]] * filters[taps[n]]."""

    remainder: int
    taps: range
    shifts: range


def _phases(size: int, stride: int, dilation: int, start: int) -> list[_Phase]:
    """Return the phases that some tap reaches, for a result that begins at the position `start`."""
    period, phases = stride // math.gcd(stride, dilation), []
    for last in range(max(size - period, 0), size):
        back, remainder = divmod(last * dilation - start, stride)
        taps, gap = range(last, -1, -period), period * dilation // stride
        phases.append(_Phase(remainder, taps, range(-back, len(taps) * gap - back, gap)))
    return phases


def conv_by_phases(
    b: Builder,
    x: Node,
    filters: Node,
    *,
    starts: Sequence[int],
    lengths: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Node:
    """Return a part of the transposed convolution of x (N, C, ...) with filters (C, O / groups, ...) of a fixed shape.

    The filters have to be finite, since they meet the zeros that x is padded with.
    """
    channels, per_group, *sizes = dims.NO_SIZES.shape(filters.shape)
    grouped = b.reshape(filters, (groups, channels // groups, per_group, *sizes))
    swapped = b.transpose(grouped, (0, 2, 1, *range(3, grouped.rank)))
    filters = b.reshape(swapped, (groups * per_group, channels // groups, *sizes))

    axes = [_phases(*along) for along in zip(sizes, strides, dilations, starts, strict=True)]
    # A convolution cannot be empty, and those of one length share a kernel.
    counts = [dims.maximum(ceil_div(n, stride), 1) for n, stride in zip(lengths, strides, strict=True)]
    fronts = [max(-min(phase.shifts[0] for phase in phases), 0) for phases in axes]
    backs = [
        dims.maximum(count + max(phase.shifts[-1] for phase in phases) - length, 0)
        for phases, count, length in zip(axes, counts, x.shape[2:], strict=True)
    ]
    x = windows.pad(b, x, [(0, 0), (0, 0), *zip(fronts, backs, strict=True)])

    def convolved(phases: Sequence[_Phase]) -> Node:
        seen, taps = x, filters
        for axis, (phase, front, count) in enumerate(zip(phases, fronts, counts, strict=True), 2):
            first, last = phase.shifts[0], phase.shifts[-1]
            seen = composites.span(b, seen, axis, front + first, count + last - first)
            taps = composites.slice_axes(b, taps, {axis: slice(phase.taps.start, None, phase.taps.step)})
        gaps, rank = [phase.shifts.step for phase in phases], len(phases)
        return convolution.conv(
            b, seen, taps, widths=[(0, 0)] * rank, strides=[1] * rank, dilations=gaps, groups=groups
        )

    leading = (x.shape[0], groups * per_group)
    spans = (count * stride for count, stride in zip(counts, strides, strict=True))
    y = composites.full(b, (*leading, *spans), 0, x.dtype)
    for phases in itertools.product(*axes):
        remainders = (phase.remainder for phase in phases)
        y = b.update_slice(y, convolved(phases), (0, 0, *remainders), (1, 1, *strides))
    for axis, length in enumerate(lengths, 2):
        y = composites.span(b, y, axis, 0, length)
    return y
