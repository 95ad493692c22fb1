"""What an op's rule may insist on. Whoever applies the rule decides what becomes of a fact that cannot be proved."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NoReturn, Protocol

import numpy as np

from geruntime.core.dtypes import DType
from geruntime.core.errors import GeError, GeIndexError, GeTypeError, GeValueError
from geruntime.graph import dims
from geruntime.graph.dims import Dim, Shape


class GeAxisError(GeIndexError, np.exceptions.AxisError):
    """An axis is out of range. Like NumPy's error, it is both a ValueError and an IndexError."""


class Value(Protocol):
    """All that a rule sees of an operand."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def rank(self) -> int: ...


class Checks(ABC):
    """Demands on dtypes, axes and sizes."""

    @abstractmethod
    def fail(self, message: str, error: type[GeError] = GeValueError) -> NoReturn:
        """Raise an error that names the node in question."""

    @abstractmethod
    def defer(self, dim: Dim, allowed: Shape, message: str, details: tuple[Dim | Shape, ...]) -> None:
        """Take note of a demand that only the sizes can decide."""

    def require(self, dim: Dim, allowed: Sequence[Dim], message: str, *details: Dim | Shape) -> None:
        """Insist that `dim` is one of `allowed`: now if that can be decided, else when the sizes are known."""
        if dim in allowed:
            return
        if all(isinstance(dim - option, int) for option in allowed):
            self.fail(message.format(*details))
        self.defer(dim, tuple(allowed), message, details)

    def require_at_most(self, dim: Dim, limit: Dim, message: str, *details: Dim | Shape) -> None:
        """Insist that `dim` <= `limit`."""
        self.require(dims.maximum(dim, limit), [limit], message, *details)

    def require_broadcastable(self, x: Value, shape: Shape) -> None:
        """Insist that x can be stretched to `shape`."""
        message = "cannot broadcast shape {} to {}"
        self.require_at_most(x.rank, len(shape), message, x.shape, shape)
        for size in shape:
            self.require_at_most(0, size, message, x.shape, shape)
        for size, full in zip(x.shape[::-1], shape[::-1], strict=False):
            self.require(size, (full, 1), message, x.shape, shape)

    def axis(self, axis: int, rank: int) -> int:
        """Return `axis` counted from the front."""
        if not -rank <= axis < rank:
            self.fail(f"axis {axis} is out of bounds for an array of {rank} dimensions", GeAxisError)
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> tuple[int, ...]:
        """Return `axes` counted from the front, refusing repeats."""
        counted = tuple(self.axis(axis, rank) for axis in axes)
        if len(set(counted)) < len(counted):
            self.fail(f"an axis is repeated in {tuple(axes)}")
        return counted

    def require_axes(self, axes: Sequence[int], rank: int) -> None:
        """Insist that `axes` are distinct, and counted from the front."""
        if self.axes(axes, rank) != tuple(axes):
            self.fail(f"the axes {tuple(axes)} are not counted from the front")

    def common_dtype(self, name: str, accepts: str, *operands: Value) -> DType:
        """Return the one dtype of an op's operands, which is of a kind that it `accepts`."""
        dtype = operands[0].dtype
        if dtype.kind not in accepts or any(operand.dtype is not dtype for operand in operands):
            given = " and ".join(dict.fromkeys(operand.dtype.name for operand in operands))
            self.fail(f"{name} is not defined for {given}", GeTypeError)
        return dtype

    def common_shape(self, *shapes: Shape) -> Shape:
        """Return the shape that `shapes` stretch to. Only a literal 1 stretches: any other broadcast is a node."""
        if len(distinct := set(shapes) - {()}) == 1:
            return distinct.pop()
        result = []
        for axis in range(-max(map(len, shapes)), 0):
            sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
            if len(sizes) > 1:
                self.fail(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
            result.append(sizes.pop() if sizes else 1)
        return tuple(result)
