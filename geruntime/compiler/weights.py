"""The store that owns the constants of compiled graphs, in each packing that some kernel reads.

A model keeps its own copy of a graph, whose constants are the store's `Weight`s. Equal constants are one Weight,
whichever graphs they came from, and it lives as long as one of those copies does.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from geruntime.compiler.geometry import PANEL_COLUMNS
from geruntime.compiler.headroom import rated
from geruntime.core.dtypes import as_dtype
from geruntime.core.forks import fork_safe_lock
from geruntime.core.integers import round_up
from geruntime.core.tensor import empty
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks
from geruntime.graph.ir import Graph, Node
from geruntime.graph.op import Type
from geruntime.graph.reference_ops import Array
from geruntime.graph.rewriting import everywhere, rewrite

# Elements that a constant is looked up by. Hashing all of them would read weights that no call ever touches.
SAMPLED_ELEMENTS = 64
# Constants are compared this many bytes at a time, to stop early and to need no memory.
COMPARED_BYTES = 1 << 18


class Panels(NamedTuple):
    """The packing that the matrix kernel reads: a matrix within a constant, as dense panels padded with zeros."""

    # In elements.
    offset: int
    k: int
    columns: int
    k_stride: int
    column_stride: int
    # How many of a column's elements lie side by side. Panels of int8 have four, and are rated.
    depth: int = 1

    def pack(self, source: Array) -> Array:
        """Return the panels."""
        strides = (self.k_stride * source.itemsize, self.column_stride * source.itemsize)
        matrix = np.lib.stride_tricks.as_strided(
            source.reshape(-1)[self.offset :], (self.k, self.columns), strides, writeable=False
        )
        if self.depth > 1:
            words = np.zeros((self.columns, round_up(self.k, self.depth)), source.dtype)
            words[:, : self.k] = matrix.T
            matrix = words.view(f"u{self.depth * source.itemsize}").T
        k, (whole, rest) = len(matrix), divmod(self.columns, PANEL_COLUMNS)
        # Our allocator aligns to cache lines, and NumPy's does not.
        panels: Array = empty((whole + bool(rest), k, PANEL_COLUMNS), matrix.dtype).numpy()
        panels[:whole] = matrix[:, : whole * PANEL_COLUMNS].reshape(k, whole, PANEL_COLUMNS).swapaxes(0, 1)
        if rest:
            panels[whole] = 0
            panels[whole, :, :rest] = matrix[:, whole * PANEL_COLUMNS :]
        packed = panels.view(source.dtype)
        return rated(packed) if packed.dtype == np.int8 else packed

    def holds_all(self, size: int) -> bool:
        """Tell whether the panels hold each element of a constant of `size`, so that `unpack` can give it back."""
        strides = (self.k_stride, self.column_stride)
        return 0 < self.k * self.columns == size and strides in ((self.columns, 1), (1, self.k))

    def unpack(self, panels: Array) -> Array:
        """Return the constant's elements in row-major order."""
        words = panels.reshape(*panels.shape[:2], PANEL_COLUMNS, self.depth)
        matrix = words.transpose(1, 3, 0, 2).reshape(-1, len(panels) * PANEL_COLUMNS)[
            : self.k, : self.columns
        ]
        return np.ascontiguousarray(matrix if self.column_stride == 1 else matrix.T)


class Weight(table.Constant):
    """A constant in the store. It keeps one complete packing alive, and shares the others while anyone holds them.

    None stands for the packing that it came in, which is dense.
    """

    def __init__(self, value: Array) -> None:
        self._type = as_dtype(value.dtype), value.shape
        self._size = value.size
        self._packings: WeakValueDictionary[Panels | None, Array] = WeakValueDictionary()
        self._packings[None] = value
        self._kept: tuple[Panels | None, Array] = None, value

    @property
    def value(self) -> Array:
        """The dense array, which is unpacked if nobody holds it any more."""
        with _lock:
            if (dense := self._packings.get(None)) is None:
                packing, panels = self._kept
                assert packing is not None
                dense = self._packings[None] = packing.unpack(panels).reshape(self._type[1])
                dense.flags.writeable = False
            return dense

    def packed(self, packing: Panels | None) -> Array:
        """Return it in a packing, for a kernel. If that is complete, it needs no other from now on."""
        with _lock:
            if (array := self._packings.get(packing)) is None:
                array = self._packings[packing] = packing.pack(self.value) if packing else self.value
            if packing is None or packing.holds_all(self._size):
                self._kept = packing, array
            return array

    def infer(self, check: Checks) -> Type:
        return self._type

    @property
    def attributes(self) -> Mapping[str, object]:
        return {}

    def __repr__(self) -> str:
        return f"<Weight of {self._size:,} elements in {len(self._packings)} packings>"

    def __reduce__(self) -> tuple[Callable[[Array], "Weight"], tuple[Array]]:
        return weight_for, (self.value,)


_store: WeakValueDictionary[Hashable, Weight] = WeakValueDictionary()
_lock = fork_safe_lock()


def weight_for(value: Array) -> Weight:
    """Return the store's Weight with these very bytes, which is new if it has none."""
    sample = value.reshape(-1)[:: value.size // SAMPLED_ELEMENTS + 1].tobytes()
    key: tuple[Hashable, ...] = (value.dtype, value.shape, sample)
    with _lock:
        known = _store.get(key)
        if known and not _same_bytes(known.value, value):
            # Masks and sparse matrices look alike in a sample, and there may be many.
            key = (*key, sha256(_bytes(value).data).digest())
            known = _store.get(key)
        return known or _store.setdefault(key, Weight(value))


def _bytes(value: Array) -> Array:
    return value.reshape(-1).view(np.uint8)


def _same_bytes(a: Array, b: Array) -> bool:
    left, right = _bytes(a), _bytes(b)
    return a is b or all(
        left[at : at + COMPARED_BYTES].tobytes() == right[at : at + COMPARED_BYTES].tobytes()
        for at in range(0, len(left), COMPARED_BYTES)
    )


def with_stored_weights(graph: Graph) -> Graph:
    """Return a graph whose constants, but for scalars, belong to the store."""

    def store(b: Builder, node: Node) -> Node | None:
        if type(node.op) is table.Constant and node.rank:
            return b.add(weight_for(node.op.value))
        return None

    return everywhere(graph, partial(rewrite, rule=store))
