"""A tensor's elements beside the memory that holds them, and who else holds that memory."""

import math
from collections.abc import Mapping
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from geruntime.core.formats import FRACTAL_ROWS, Format
from geruntime.core.tensor import Tensor, zeros
from geruntime.transfer.layouts import Dimension, layout_of
from geruntime.views import raster
from geruntime.views.markup import Html, join, note, svg, tag, text_at
from geruntime.views.units import format_extents

# A tensor that spans more elements of memory is drawn as a smaller one with the same kind of layout.
MAX_CELLS = 8192
WIDTH, HEIGHT = 400, 130
LARGEST_CELL = 16


def storage_html(tensor: Tensor) -> Html:
    """Return the origin shape and the storage side by side. An element has the same colour in both."""
    if tensor.size < 2:
        return note("There is no order to show.")
    dimensions, length = _blocked(tensor) if tensor.format.blocked else (_strided(tensor), 0)
    shape = [own.extent for own in dimensions]
    offsets = reduce(
        np.add.outer, (np.array([own.offset(n) for n in range(own.extent)]) for own in dimensions)
    )
    offsets = (offsets - offsets.min()) // tensor.dtype.itemsize
    length = length or int(offsets.max()) + 1
    is_image = tensor.format.origin is Format.NCHW
    origin = offsets.reshape(-1, math.prod(shape[2:]) if is_image else shape[-1])
    memory = np.full(length, raster.UNUSED, np.uint8)
    memory[origin] = raster.levels_of(origin / max(length - 1, 1))
    if tensor.c0:
        height = shape[2] * shape[3] if tensor.format is Format.NC1HWC0 else FRACTAL_ROWS
        stored = _side_by_side(memory.reshape(-1, height, tensor.c0))
    else:
        strides = [abs(own.stride) // tensor.dtype.itemsize for own in dimensions if own.extent > 1]
        line = min(
            (x for x in [*strides, length] if x * x * 4 >= length and x),
            key=lambda x: abs(math.log(x * x / length / 2)),
        )
        stored = np.pad(memory, (0, -length % line), constant_values=raster.CLEAR).reshape(-1, line)

    remarks = ["Colour follows the address, from dark to light."]
    if tensor.c0:
        padding = 1 - tensor.size / math.prod(tensor.storage_shape)
        remarks.append(
            f"Grey is padding: {padding:.0%} of the storage." if padding else "There is no padding."
        )
    elif raster.UNUSED in memory:
        remarks.append("Grey is memory that this view steps over.")
    if tuple(shape) != tensor.shape:
        remarks.append(f"Drawn at {format_extents(shape)}, in the same layout.")
    pictures = (
        _picture(
            memory[origin],
            f"origin {format_extents(tensor.shape)}" + (", NC down and HW across" if is_image else ""),
        ),
        _picture(
            stored,
            f"storage {format_extents(tensor.storage_shape)}" if tensor.format is not Format.ND else "memory",
        ),
    )
    return join(tag("div", pictures, class_="ge-beside"), note(" ".join(remarks)))


def _blocked(tensor: Tensor) -> tuple[list[Dimension], int]:
    """Return the axes of a small tensor with the same format and the same last blocks, and its stored length."""
    shape = list(tensor.shape)
    if math.prod(tensor.storage_shape) > MAX_CELLS:
        blocks = [own.block for own in layout_of(tensor).dimensions]
        if tensor.format is not Format.NC1HWC0 and tensor.ndim > 1:
            blocks[0 if tensor.format is Format.FRACTAL_Z else -2] = FRACTAL_ROWS
        others = 1 if tensor.format is Format.FRACTAL_NZ else 2
        shape = [
            min(extent, 2 * block + (extent - 1) % block + 1 if block else others)
            for extent, block in zip(shape, blocks, strict=True)
        ]
    small = zeros(shape, tensor.dtype).to_format(tensor.format, c0=tensor.c0)
    return list(layout_of(small).dimensions), math.prod(small.storage_shape)


def _strided(tensor: Tensor) -> list[Dimension]:
    """Return the tensor's axes or, if it is large, shorter ones with the same order, directions and gaps."""
    dimensions = [Dimension(*own) for own in zip(tensor.shape, tensor.strides, strict=True)]
    itemsize = tensor.dtype.itemsize
    if (
        max(tensor.size, sum(abs(own.stride) * (own.extent - 1) for own in dimensions) // itemsize)
        <= MAX_CELLS
    ):
        return dimensions
    moving = sorted(
        (axis for axis, own in enumerate(dimensions) if own.extent > 1),
        key=lambda axis: abs(tensor.strides[axis]),
    )
    limit = max(int(600 ** (1 / len(moving))), 2)
    dense, drawn = itemsize, itemsize
    for rank, axis in enumerate(moving):
        extent, stride = min(tensor.shape[axis], limit if rank < 9 else 1), tensor.strides[axis]
        if abs(stride) > dense and rank < 3:
            drawn *= 2
        dimensions[axis] = Dimension(extent, drawn * int(np.sign(stride)))
        if stride:
            dense, drawn = abs(stride) * tensor.shape[axis], drawn * extent
    return dimensions


def _side_by_side(blocks: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Lay blocks out as text is, with a gap around each."""
    number, height, width = blocks.shape
    across = min(number, max(round(math.sqrt(3 * number * height / width)), 1))
    spaced = np.pad(blocks, ((0, -number % across), (0, 1), (0, 1)), constant_values=raster.CLEAR)
    lines = spaced.reshape(-1, across, height + 1, width + 1).transpose(0, 2, 1, 3)
    return lines.reshape(-1, across * (width + 1))[:-1, :-1]


def _picture(entries: NDArray[np.uint8], title: str) -> Html:
    rows, columns = entries.shape
    cell = min(WIDTH / columns, HEIGHT / rows, LARGEST_CELL)
    width, height = max(columns * cell, 16), max(rows * cell, 16)
    cells = raster.image(entries, raster.SEQUENTIAL, 0, 18, width, height)
    return svg(
        max(width, len(title) * 6.7), height + 20, text_at(0, 8, title, "ge-quiet"), cells, label=title
    )


def sharers(tensor: Tensor, variables: Mapping[str, object]) -> list[str]:
    """Return the names of the arrays and tensors whose span of memory overlaps that of `tensor`."""

    def span(address: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> range:
        reaches = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
        low, high = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
        return range(address + low, address + high + itemsize) if all(shape) else range(0)

    def span_of(value: object) -> range:
        if isinstance(value, Tensor) and value.device == tensor.device:
            shape = value.storage_shape if value.format.blocked else value.shape
            return span(value.address, shape, value.strides, value.dtype.itemsize)
        if isinstance(value, np.ndarray) and tensor.device == "cpu":
            return span(value.ctypes.data, value.shape, value.strides, value.itemsize)
        return range(0)

    own = span_of(tensor)
    spans = {name: span_of(value) for name, value in variables.items() if not name.startswith("_")}
    return [name for name, other in spans.items() if max(own.start, other.start) < min(own.stop, other.stop)]
