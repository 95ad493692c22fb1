"""The values of a nest. An array is in memory, or else a recipe that its reader follows for each element."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from geruntime.codegen import vocabulary
from geruntime.core.dtypes import DType
from geruntime.devices.cpu.nests import scalars
from geruntime.devices.cpu.nests.accesses import Access, Index, IndexMap
from geruntime.devices.cpu.nests.code import Code, Term, is_literal
from geruntime.graph import dims
from geruntime.graph.dims import NO_SIZES, Dim, Shape

# A temporary of up to this many elements is a local array, which the C compiler may keep in registers.
MAX_LOCAL_ELEMENTS = 64


@dataclass(frozen=True, eq=False)
class Value(ABC):
    """What a node is. Its shape is in terms of variables."""

    dtype: DType
    shape: Shape

    @abstractmethod
    def at(self, code: Code, index: Index) -> Term:
        """Return an element, and write what it takes to have it."""

    def accesses(self, index: Index) -> list[Access]:
        """Return what that reads."""
        return []

    @property
    def depth(self) -> int:
        """How many ops deep the recipe for an element is."""
        return 0

    @property
    def origin(self) -> Index:
        """The index of the first element."""
        return (0,) * len(self.shape)

    @property
    def pointers(self) -> set[str]:
        """The arrays that it reads."""
        return {access.pointer for access in self.accesses(self.origin)}

    @property
    def is_single(self) -> bool:
        """Whether it is known to have one element."""
        return all(size == 1 for size in self.shape)

    def viewed(self, shape: Shape, to_own: IndexMap, is_whole: bool = False) -> Value:
        """Return a view. It `is_whole` if it shows each element once."""
        return Recipe(
            self.dtype,
            shape,
            lambda code, index: self.at(code, to_own(index)),
            lambda index: self.accesses(to_own(index)),
            self.depth,
        )

    def stretched(self, shape: Shape) -> Value:
        """Return it broadcast to `shape`."""
        if shape == self.shape:
            return self
        skipped = len(shape) - len(self.shape)
        return self.viewed(
            shape, lambda index: tuple(0 if n == 1 else index[skipped + k] for k, n in enumerate(self.shape))
        )


@dataclass(frozen=True, eq=False)
class Uniform(Value):
    """One number in every place: a scalar, or its broadcast."""

    term: Term
    # In a loop whose trips are shared, a flag that is false while it is still the value from before the loop.
    is_new: Term = 1

    def at(self, code: Code, index: Index) -> Term:
        return self.term

    def viewed(self, shape: Shape, to_own: IndexMap, is_whole: bool = False) -> Value:
        return replace(self, shape=shape)


@dataclass(frozen=True, eq=False)
class Recipe(Value):
    """An array that is never stored."""

    compute: Callable[[Code, Index], Term]
    reads: Callable[[Index], list[Access]]
    ops: int

    def at(self, code: Code, index: Index) -> Term:
        return self.compute(code, index)

    def accesses(self, index: Index) -> list[Access]:
        return self.reads(index)

    @property
    def depth(self) -> int:
        return self.ops


@dataclass(frozen=True, eq=False)
class View(Value):
    """Some elements of a dense array in memory, whose own shape is `whole`."""

    pointer: str
    whole: Shape
    to_whole: IndexMap = field(default=lambda index: index)
    is_whole: bool = True

    def place(self, index: Index) -> Access:
        """Return where an element lies."""
        return Access(self.pointer, self.whole, self.to_whole(index))

    def offset(self, index: Index) -> Dim:
        """Return the same in elements from the pointer."""
        return sum(map(dims.product, zip(self.to_whole(index), dims.dense_strides(self.whole), strict=True)))

    def at(self, code: Code, index: Index) -> Term:
        code.reads.append(self.place(index))
        return scalars.load(code, self.dtype, f"{self.pointer}[{self.offset(index)}]")

    def put(self, code: Code, index: Index, term: Term) -> None:
        """Write an element."""
        code.writes.append(self.place(index))
        scalars.store(code, self.dtype, f"{self.pointer}[{self.offset(index)}]", term)

    def accesses(self, index: Index) -> list[Access]:
        return [self.place(index)]

    def viewed(self, shape: Shape, to_own: IndexMap, is_whole: bool = False) -> View:
        to_whole = self.to_whole
        return replace(
            self,
            shape=shape,
            to_whole=lambda index: to_whole(to_own(index)),
            is_whole=self.is_whole and is_whole,
        )

    @property
    def is_dense(self) -> bool:
        """Whether it is all of its array, in that array's order."""
        index = any_index(self.shape)
        dense = View(self.dtype, self.shape, self.pointer, self.shape)
        return self.is_whole and self.offset(index) == dense.offset(index)

    def is_same(self, other: Value) -> bool:
        """Tell whether `other` shows the same memory in the same way."""
        index = any_index(self.shape)
        return isinstance(other, View) and (other.pointer, other.offset(index)) == (
            self.pointer,
            self.offset(index),
        )


def any_index(shape: Shape) -> Index:
    """Return an index that stands for every index of `shape`."""
    return tuple(0 if size == 1 else dims.symbol(f"<{axis}>") for axis, size in enumerate(shape))


def combined(dtype: DType, shape: Shape, compute: Callable[..., Term], operands: Sequence[Value]) -> Recipe:
    """Return the array of `compute(code, *elements)`, for operands that broadcast to `shape`."""
    wide = [value.stretched(shape) for value in operands]
    return Recipe(
        dtype,
        shape,
        lambda code, index: compute(code, *(value.at(code, index) for value in wide)),
        lambda index: [access for value in wide for access in value.accesses(index)],
        1 + max(value.depth for value in operands),
    )


def temporary(code: Code, dtype: DType, shape: Shape) -> View:
    """Return memory that lasts to the end of the block. Scratch is only allocated when it has to grow."""
    element = vocabulary.element(dtype)
    name = code.name("t", f"{element} *")
    if is_literal(shape) and (count := math.prod(NO_SIZES.shape(shape))) <= MAX_LOCAL_ELEMENTS:
        code.write(f"{element} {name}[{max(count, 1)}];")
    else:
        sizes = ", ".join(map(str, shape))
        code.write(f"{element} *const {name} = GE_RESERVE({code.scratch_count}, sizeof *{name}, {sizes});")
        code.scratch_count += 1
    return View(dtype, shape, name, shape)


def copied(code: Code, value: Value) -> View:
    """Return a dense copy."""
    target = temporary(code, value.dtype, value.shape)
    write(code, target, value)
    return target


def computed(code: Code, value: Value) -> Value:
    """Return a value whose elements cost no more than a load, for one that reads them more than once."""
    return copied(code, value) if value.depth else value


def dense(code: Code, value: Value) -> View:
    """Return a value in dense memory, which is not to be written."""
    return value if isinstance(value, View) and value.is_dense else copied(code, value)


def write(code: Code, target: View, value: Value) -> None:
    """Assign to `target`, as if `value` were read whole first."""
    if target.is_same(value):
        return
    index = any_index(target.shape)
    written, start = target.place(index), target.to_whole(target.origin)
    if any(access.may_cross(written, start) for access in value.accesses(index)):
        value = copied(code, value)
    with code.each(target.shape, "GE_INDEPENDENT") as index:
        target.put(code, index, value.at(code, index))
