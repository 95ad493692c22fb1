"""The ops that have no inputs."""

from typing import Any, Protocol

import numpy as np

from geruntime.core.dtypes import INT64, DType, as_dtype
from geruntime.graph.checks import Checks
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.op import Ints, Kind, Op, Type, row
from geruntime.graph.reference_ops import Array


@row("input", Kind.LOAD)
class Input(Op):
    """What a caller feeds. Each of its dimensions is an int or a bare symbol."""

    dtype: DType
    shape: Shape

    def infer(self, check: Checks) -> Type:
        return self.dtype, self.shape


class State(Protocol):
    """What a graph needs of a session's variable."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Ints: ...
    @property
    def value(self) -> Any: ...


@row("variable", Kind.LOAD)
class Variable(Op):
    """A session's variable, as it is when a run begins."""

    variable: State

    def infer(self, check: Checks) -> Type:
        return self.variable.dtype, self.variable.shape

    def reference(self, sizes: Sizes) -> Array:
        return np.asarray(self.variable.value)


@row("constant", Kind.LOAD)
class Constant(Op):
    """A dense array that nobody changes."""

    value: Array

    # Comparing elements would be slow.
    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def infer(self, check: Checks) -> Type:
        return as_dtype(self.value.dtype), self.value.shape

    def reference(self, sizes: Sizes) -> Array:
        return self.value


@row("size", Kind.INDEX)
class Size(Op):
    """A dimension's size, as a 0-d value."""

    dim: Dim

    def infer(self, check: Checks) -> Type:
        return INT64, ()

    def reference(self, sizes: Sizes) -> np.int64:
        return np.int64(sizes(self.dim))


@row("iota", Kind.INDEX)
class Iota(Op):
    """0, 1, 2 and so on, along one axis."""

    shape: Shape

    def infer(self, check: Checks) -> Type:
        check.require(len(self.shape), [1], "a range has one axis, not the shape {}", self.shape)
        return INT64, self.shape

    def reference(self, sizes: Sizes) -> Array:
        return np.arange(sizes(self.shape[0]), dtype=np.int64)
