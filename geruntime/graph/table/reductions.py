"""The ops that total their input along some axes."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Sizes
from geruntime.graph.op import Ints, Kind, Op, Type, row
from geruntime.graph.reference_ops import ANY_KIND, Array, bounds


def _widest(x: Array) -> Any:
    return {"f": np.float64, "c": np.complex128}.get(x.dtype.kind, x.dtype)


def _require_long(check: Checks, x: Value, axes: Ints) -> None:
    """Insist on axes that a kernel has loops for."""
    check.require_axes(axes, x.rank)
    if not axes or list(axes) != sorted(axes) or any(x.shape[axis] == 1 for axis in axes):
        check.fail(f"the axes {axes} of shape {x.shape} are out of order, or leave nothing to total")


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces `axes` to size 1. Empty axes give the identity."""

    axes: Ints
    # The elementwise function that takes in one more term.
    combiner: ClassVar[str]
    accepts: ClassVar[str] = ANY_KIND

    def infer(self, check: Checks, x: Value) -> Type:
        _require_long(check, x, self.axes)
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return check.common_dtype(self.name, self.accepts, x), shape

    def _rows(self, x: Array) -> Array:
        """Return the terms of each result along a last axis, the only one along which NumPy sums pairwise."""
        rows = np.moveaxis(x, self.axes, range(-len(self.axes), 0)).astype(_widest(x), order="C", copy=False)
        shape = [1 if axis in self.axes else size for axis, size in enumerate(x.shape)]
        return rows.reshape(*shape, math.prod(x.shape[axis] for axis in self.axes))


@row("sum", Kind.REDUCE)
class Sum(Reduce):
    """The sum, in any order."""

    combiner = "add"

    def reference(self, sizes: Sizes, x: Array) -> Any:
        return self._rows(x).sum(-1, _widest(x))


@row("second_sum", Kind.REDUCE)
class SecondSum(Sum):
    """A sum that matters only where an earlier one, its second input, is not finite. Kernels skip it elsewhere."""

    is_internal = True

    def infer(self, check: Checks, x: Value, *earlier: Value) -> Type:
        result = super().infer(check, x)
        if [(first.dtype, first.shape) for first in earlier] != [result]:
            check.fail("the earlier sum is of another dtype or shape")
        return result

    def reference(self, sizes: Sizes, x: Array, *earlier: Array) -> Any:
        return super().reference(sizes, x)


@row("prod", Kind.REDUCE)
class Prod(Reduce):
    """The product. Only the result can overflow or vanish, and no part of it."""

    combiner = "multiply"

    def reference(self, sizes: Sizes, x: Array) -> Any:
        rows = self._rows(x)
        if x.dtype.kind != "f":
            return rows.prod(-1, _widest(x))
        exponents = np.zeros(rows.shape[:-1], np.int64)
        while rows.shape[-1] > 1:  # fractions are at least a half, so a stretch of them cannot vanish
            fractions, powers = np.frexp(rows)
            exponents += powers.sum(-1)
            rows = np.multiply.reduceat(fractions, np.arange(0, rows.shape[-1], 1000), -1)
        return np.ldexp(rows.prod(-1), exponents.clip(-9999, 9999).astype(np.int32))


@row("max", Kind.REDUCE)
class Max(Reduce):
    """The largest element, or NaN if there is one."""

    combiner, accepts = "maximum", "biuf"

    def reference(self, sizes: Sizes, x: Array) -> Any:
        return np.max(x, self.axes, keepdims=True, initial=bounds(x.dtype)[0])


@row("min", Kind.REDUCE)
class Min(Reduce):
    """The smallest element, or NaN if there is one."""

    combiner, accepts = "minimum", "biuf"

    def reference(self, sizes: Sizes, x: Array) -> Any:
        return np.min(x, self.axes, keepdims=True, initial=bounds(x.dtype)[1])


@row("cumsum", Kind.SCAN)
class CumSum(Op):
    """The running sums along `axis`. Floats accumulate in float64."""

    axis: int
    cost = 8

    def infer(self, check: Checks, x: Value) -> Type:
        _require_long(check, x, (self.axis,))
        return check.common_dtype(self.name, "iufc", x), x.shape

    def reference(self, sizes: Sizes, x: Array) -> Array:
        return np.cumsum(x, self.axis, _widest(x))
