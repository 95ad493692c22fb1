"""Lays a constant matrix out the way the matrix kernel reads it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.core.tensor import empty
from geruntime.graph.dims import NO_SIZES, Shape, product
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array

MIN_RELEASED_BYTES = 1 << 18


def pack_panels(source: Array, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """Return a matrix within `source` as dense panels, the last padded with zeros."""
    (k, columns), width = shape, PANEL_COLUMNS
    matrix = np.lib.stride_tricks.as_strided(
        source.reshape(-1)[offset:], shape, [stride * source.itemsize for stride in strides], writeable=False
    )
    whole, rest = divmod(columns, width)
    # Our allocator aligns to cache lines, and NumPy's does not.
    panels: Array = empty((whole + bool(rest), k, width), source.dtype).numpy()
    panels[:whole] = matrix[:, : whole * width].reshape(k, whole, width).swapaxes(0, 1)
    if rest:
        panels[whole] = 0
        panels[whole, :, :rest] = matrix[:, whole * width :]
    return panels


class PackedConstant(Mapping[str, Array]):
    """The attributes of a constant that lives on only as panels, so that weights are held once.

    Whoever else wants the value, to save the graph or to compile it again, gets it unpacked.
    """

    def __init__(self, panels: Array, columns: int, shape: Shape, is_transposed: bool) -> None:
        self._panels = panels
        self._columns = columns
        self._shape = NO_SIZES.shape(shape)
        self._is_transposed = is_transposed

    def __getitem__(self, key: str) -> Array:
        if key != "value":
            raise KeyError(key)
        matrix = self._panels.swapaxes(0, 1).reshape(self._panels.shape[1], -1)[:, : self._columns]
        value = np.ascontiguousarray(matrix.T if self._is_transposed else matrix).reshape(self._shape)
        value.flags.writeable = False
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(["value"])

    def __len__(self) -> int:
        return 1

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (list(self.items()),)


def release_unpacked(constant: Node, panels: Array, shape: Sequence[int], strides: Sequence[int]) -> None:
    """Let `panels` stand for a large constant, if they hold all of it."""
    k, columns = shape
    is_whole = k * columns == product(constant.shape) and tuple(strides) in ((columns, 1), (1, k))
    if is_whole and panels.nbytes >= MIN_RELEASED_BYTES:
        constant.attributes = PackedConstant(panels, columns, constant.shape, strides[1] != 1)
