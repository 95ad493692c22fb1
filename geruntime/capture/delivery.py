"""Turns a graph's outputs into the arrays that NumPy would have given: their order in memory, and their views."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from geruntime.core.tensor import Tensor
from geruntime.graph import table
from geruntime.graph.dims import NO_SIZES, Sizes
from geruntime.graph.reference_ops import Array
from geruntime.tracing.aliasing import Memory, ViewChain
from geruntime.tracing.memory_order import axis_order, ordered_strides
from geruntime.tracing.tracer import Tracer


def storage_order(memory: Memory) -> list[int]:
    """Return a memory's axes from outermost to innermost. A graph gives its output with the axes so."""
    return axis_order(memory.node.rank, [(memory.node.shape, memory.strides)] if memory.strides else [])


def in_axis_order(order: list[int], stored: Any) -> Any:
    """Return the array that such an output stores."""
    array = np.asarray(stored) if isinstance(stored, np.generic) else stored
    return array if order == sorted(order) else array.transpose(np.argsort(order).tolist())


def empty_home(memory: Memory) -> Array:
    """Return an array for a memory that owns its data, as NumPy's results do."""
    node = memory.node
    steps = NO_SIZES.shape(ordered_strides(node.shape, storage_order(memory)))
    strides = (
        [step * node.dtype.itemsize for step in steps] if memory.strides and 0 not in node.shape else None
    )
    return np.ndarray(NO_SIZES.shape(node.shape), node.dtype.numpy, strides=strides)


@dataclass(frozen=True, slots=True)
class View:
    """How a traced value shows its memory."""

    chain: ViewChain
    is_scalar: bool
    is_weak: bool
    is_view: bool

    @classmethod
    def of(cls, tracer: Tracer) -> Self:
        """Return a tracer's."""
        return cls(tracer.chain, tracer.is_scalar, tracer.is_weak, tracer.is_view)

    def __call__(self, array: Any, sizes: Sizes, *positions: Any) -> Any:
        """Return the value, given the array that holds the memory, and the values of the chain's positions."""
        remaining = iter(positions)
        for link in self.chain.links:
            if isinstance(array, Tensor) and isinstance(link.op, table.Broadcast | table.Slide):
                array = array.numpy()  # only NumPy has such views
            if isinstance(link.op, table.Slide):  # whose meaning is a copy
                array = sliding_window_view(array, sizes(link.shape[-1]), link.op.axis)
            else:
                array = link.op.reference(sizes, array, *islice(remaining, len(link.inputs) - 1))
        if self.is_scalar:
            number = (array.numpy() if isinstance(array, Tensor) else array)[()]
            return number.item() if self.is_weak else number
        view = array[...] if self.is_view else array
        if self.chain.is_read_only and isinstance(view, np.ndarray):
            view.flags.writeable = False
        return view
