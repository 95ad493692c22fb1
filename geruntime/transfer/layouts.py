"""Where a tensor keeps each element, and the strided subcopies that a copy between two layouts falls into."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from geruntime.core.dtypes import DType
from geruntime.core.formats import Format
from geruntime.core.tensor import Tensor


class Dimension(NamedTuple):
    """One axis of the origin shape. If it is cut into blocks, `stride` is the step within one."""

    extent: int
    stride: int
    block: int = 0
    block_stride: int = 0

    def offset(self, index: int) -> int:
        """Return how many bytes element `index` lies from element 0."""
        if not self.block:
            return index * self.stride
        return index // self.block * self.block_stride + index % self.block * self.stride


class TensorLayout(NamedTuple):
    """All that a plan depends on: two tensors with equal layouts can take each other's place."""

    dtype: DType
    dimensions: tuple[Dimension, ...]

    def packed(self) -> tuple["TensorLayout", int]:
        """Return the densest row-major layout for the same values, and its size in bytes."""
        size, dimensions = self.dtype.itemsize, []
        for extent, stride, *_ in reversed(self.dimensions):
            dimensions.append(Dimension(extent if stride else 1, size))
            size *= dimensions[-1].extent
        return TensorLayout(self.dtype, tuple(reversed(dimensions))), size


class Subcopy(NamedTuple):
    """A part of a copy that strides describe. Each axis is (extent, destination stride, source stride)."""

    dst_offset: int
    src_offset: int
    axes: tuple[tuple[int, int, int], ...]


def layout_of(tensor: Tensor) -> TensorLayout:
    """Describe a tensor of any format by its origin axes."""
    dimensions = _blocked_dimensions(tensor) if tensor.c0 else map(Dimension, tensor.shape, tensor.strides)
    return TensorLayout(
        tensor.dtype, tuple(d if d.extent > 1 else Dimension(d.extent, 0) for d in dimensions)
    )


def _blocked_dimensions(tensor: Tensor) -> list[Dimension]:
    # Only one axis is really cut. The fractals of 16 rows follow each other, so rows are evenly spaced.
    shape, strides, c0 = tensor.shape, tensor.strides, tensor.c0 or 0
    if tensor.format is Format.FRACTAL_NZ:
        *batch, block, _, row, element = strides
        return [*map(Dimension, shape[:-1], (*batch, row)), Dimension(shape[-1], element, c0, block)]
    n, c, h, w = shape
    if tensor.format is Format.NC1HWC0:
        image, block, row, pixel, element = strides
    else:
        pixel, _, image, element = strides
        row, block = w * pixel, h * w * pixel
    return [Dimension(n, image), Dimension(c, element, c0, block), Dimension(h, row), Dimension(w, pixel)]


def subcopies(dst: TensorLayout, src: TensorLayout) -> Iterator[Subcopy]:
    """Cover a copy by origin index, broadcasting the source. An empty copy has none."""
    if not all(dimension.extent for dimension in dst.dimensions):
        return
    sources = [Dimension(1, 0)] * (len(dst.dimensions) - len(src.dimensions)) + list(src.dimensions)
    stretches = [
        list(_stretches(to, source if source.extent > 1 else Dimension(1, 0)))
        for to, source in zip(dst.dimensions, sources, strict=True)
    ]
    for parts in product(*stretches):
        yield Subcopy(
            sum(part.dst_offset for part in parts),
            sum(part.src_offset for part in parts),
            tuple(axis for part in parts for axis in part.axes),
        )


def _stretches(dst: Dimension, src: Dimension) -> Iterator[Subcopy]:
    """Cover one origin axis."""
    for start, loops in _loop_nests(dst.extent, sorted({dst.block, src.block} - {0, 1}, reverse=True)):
        if all(count for count, _ in loops):
            axes = tuple((count, dst.offset(step), src.offset(step)) for count, step in loops)
            yield Subcopy(dst.offset(start), src.offset(start), axes)


def _loop_nests(extent: int, blocks: list[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Cover range(extent) with (start, [(count, step), ...]) such that no loop of step 1 leaves a block."""
    if len(blocks) < 2 or blocks[0] % blocks[1] == 0:
        # Whole large blocks, then whole small blocks of what is left, then single elements.
        steps, start = [*blocks, 1], 0
        for level, step in enumerate(steps):
            count = (extent - start) // step
            yield start, [(count, step), *((a // b, b) for a, b in pairwise(steps[level:]))]
            start += count * step
        return
    # Blocks that do not nest line up again after a period: cut that wherever either of them ends.
    period = math.lcm(*blocks)
    cuts = sorted(
        {period, *(cut for block in blocks for cut in range(0, min(period, extent + block), block))}
    )
    periods, rest = divmod(extent, period)
    for start, end in pairwise(cuts):
        yield start, [(periods, period), (end - start, 1)]
        yield periods * period + start, [(max(0, min(end, rest) - start), 1)]
