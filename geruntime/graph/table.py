"""The table of ops. A row is all that the passes, the fuser and the reference engine know about an op."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from geruntime.core.errors import GeValueError
from geruntime.graph import reference_ops

# What the C expression of a user's op calls its operands.
OPERAND_NAMES = "xyz"


class Kind(Enum):
    """An op's fusion class."""

    SOURCE = auto()  # already in memory
    GENERATOR = auto()  # computed from sizes and loop indices alone
    ELEMENTWISE = auto()  # broadcasts its inputs, as NumPy does
    VIEW = auto()  # only changes how its input is addressed
    GATHER = auto()
    REDUCE = auto()  # keeps the reduced axes, with size 1
    SCAN = auto()  # each element follows from the one before it along an axis
    MATMUL = auto()  # a sum of products: a matrix product or a convolution
    ASSEMBLE = auto()  # each input is written into a part of the result


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Op:
    """One row of the table."""

    name: str
    kind: Kind
    # The op in NumPy. Elementwise ops take the arrays alone, and others also `shape=` and the attributes.
    reference: Callable[..., Any] | None = None
    arity: int = 1
    # The kinds of dtype that it is defined for, as NumPy spells them.
    accepts: str = "biufc"
    is_predicate: bool = False
    # Roughly, vector instructions an element: decides between computing a value again and storing it.
    cost: int = 1
    # The C expression of a user's op, in x, y and z.
    expression: str | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], Op], tuple[str]]:
        return find_op, (self.name,)


OPS: dict[str, Op] = {}


def find_op(name: str) -> Op:
    """Return the row called `name`."""
    if name not in OPS:
        raise GeValueError(f"there is no op named {name!r}; an op of your own needs register_op first")
    return OPS[name]


def _row(name: str, kind: Kind, reference: Callable[..., Any] | None = None, **traits: Any) -> Op:
    OPS[name] = Op(name, kind, reference, **traits)
    return OPS[name]


def _ufuncs(names: str, accepts: str, **traits: Any) -> None:
    for name in names.split():
        ufunc = getattr(np, name)
        _row(name, Kind.ELEMENTWISE, ufunc, arity=ufunc.nin, accepts=accepts, **traits)


INPUT = _row("input", Kind.SOURCE)
VARIABLE = _row("variable", Kind.SOURCE)
CONSTANT = _row("constant", Kind.SOURCE, lambda *, shape, value: value)
SIZE = _row("size", Kind.GENERATOR, lambda *, shape, dim: np.int64(dim))
IOTA = _row("iota", Kind.GENERATOR, lambda *, shape: np.arange(shape[0], dtype=np.int64))

RESHAPE = _row("reshape", Kind.VIEW, lambda x, *, shape: x.reshape(shape))
TRANSPOSE = _row("transpose", Kind.VIEW, lambda x, *, shape, permutation: x.transpose(permutation))
BROADCAST = _row("broadcast", Kind.VIEW, lambda x, *, shape: np.broadcast_to(x, shape))
SLICE = _row("slice", Kind.VIEW, reference_ops.strided_slice)
SLIDE = _row("slide", Kind.VIEW, reference_ops.slide)

CONCAT = _row("concat", Kind.ASSEMBLE, lambda *parts, shape, axis: np.concatenate(parts, axis))
UPDATE_SLICE = _row("update_slice", Kind.ASSEMBLE, reference_ops.update_slice)
GATHER = _row("gather", Kind.GATHER, reference_ops.gather, cost=8)
MATMUL = _row("matmul", Kind.MATMUL, lambda a, b, *, shape: a @ b)
CONV = _row("conv", Kind.MATMUL, reference_ops.conv, accepts="f")
# What the layout pass makes of a convolution.
BLOCKED_CONV = _row("blocked_conv", Kind.MATMUL, reference_ops.blocked_conv, accepts="f")
CUMSUM = _row("cumsum", Kind.SCAN, reference_ops.cumsum, accepts="iufc", cost=8)

SUM = _row("sum", Kind.REDUCE, reference_ops.accumulating(np.sum))
PROD = _row("prod", Kind.REDUCE, reference_ops.accumulating(np.prod))
MAX = _row("max", Kind.REDUCE, reference_ops.largest, accepts="biuf")
MIN = _row("min", Kind.REDUCE, reference_ops.smallest, accepts="biuf")

# The reference engine casts every result to its node's dtype, which is all that a cast means.
CAST = _row("cast", Kind.ELEMENTWISE, lambda x: x)
WHERE = _row("where", Kind.ELEMENTWISE, np.where, arity=3)
POWER = _row("power", Kind.ELEMENTWISE, reference_ops.power, arity=2, accepts="iufc", cost=60)
_row("erf", Kind.ELEMENTWISE, reference_ops.each(math.erf), accepts="f", cost=20)
_row("erfc", Kind.ELEMENTWISE, reference_ops.each(math.erfc), accepts="f", cost=30)

_ufuncs("add multiply absolute", "biufc")
_ufuncs("subtract negative sign", "iufc")
_ufuncs("maximum minimum fmax fmin", "biuf", cost=2)
_ufuncs("divide sqrt", "fc", cost=6)
_ufuncs("floor_divide remainder fmod", "iuf", cost=30)
_ufuncs("floor ceil trunc rint copysign", "f")
_ufuncs("bitwise_and bitwise_or bitwise_xor invert", "biu")
_ufuncs("left_shift right_shift", "iu")
_ufuncs("equal not_equal", "biufc", is_predicate=True)
_ufuncs("less less_equal", "biuf", is_predicate=True)
_ufuncs("isnan isinf isfinite", "fc", is_predicate=True)
_ufuncs("signbit", "f", is_predicate=True)
_ufuncs("exp exp2 expm1 log log2 log10 log1p tanh sin cos", "fc", cost=20)
_ufuncs("sinh cosh tan arcsin arccos arctan arcsinh arccosh arctanh", "fc", cost=100)
_ufuncs("cbrt logaddexp arctan2 hypot", "f", cost=100)
