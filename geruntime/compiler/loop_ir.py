"""The loop IR of a fused kernel: loop axes, and instructions in dependency order.

It names no node and no buffer, so the layers of a model come out equal, and are scheduled, emitted, compiled and tiled
once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat

from geruntime.compiler.product_kernels import ProductKernel, kernel_of
from geruntime.core.dtypes import DType
from geruntime.core.forks import cached_property
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.op import Kind, Op

# The operand of an INDEX instruction, which has strides but no memory.
NO_OPERAND = -1


class ScaledProd(table.Prod):
    """The instruction that multiplies floats, in the form of scaled.h. Its dtype is complex128, which carries that."""

    combiner, cost = "multiply_scaled", 8


class ScaledComplexProd(table.Prod):
    """The instruction that multiplies complex128. Its totals have a third register, for their exponent."""

    cost = 16


# The instruction after a ScaledProd.
UNSCALED = table.Function("unscaled", lambda x: x.real * 2.0 ** (700 * x.imag), header="scaled.h", cost=16)


@dataclass(frozen=True, slots=True)
class Shift:
    """A part of an address that is known only as the kernel runs: a position, times a stride."""

    # The operand that points at the position, which picks one of `count` places.
    operand: int
    count: Dim
    stride: Dim


@dataclass(frozen=True, slots=True)
class Access:
    """How a kernel walks one of its operands."""

    operand: int
    # In elements, for each loop axis.
    strides: Shape
    # For the axis that a gather picks along or a matrix product sums over.
    private_stride: Dim = 0
    shifts: tuple[Shift, ...] = ()


@dataclass(frozen=True, slots=True)
class LoopInstruction:
    """One value of a kernel, or one store."""

    kind: Kind
    dtype: DType
    op: Op | None = None
    # Earlier instructions, by number.
    arguments: tuple[int, ...] = ()
    accesses: tuple[Access, ...] = ()
    # A gather's or a product's private extent, or the constant term of an index.
    size: Dim = 0
    # A convolution's private axis is several: the extent of each, and its stride in the image.
    window: tuple[tuple[Dim, Dim], ...] = ()
    # A roll has a further access, with no operand, for its position along each rolled axis. These are where they start.
    starts: Shape = ()

    @property
    def kernel(self) -> ProductKernel:
        """The prebuilt kernel of a product."""
        return kernel_of(self.op, self.dtype)

    @property
    def typed_accesses(self) -> Iterator[tuple[Access, DType]]:
        """Each access with the dtype of its elements, which for a product may be narrower than its own."""
        dtypes = self.kernel.operand_types if self.kind is Kind.MATMUL else repeat(self.dtype)
        return zip(self.accesses, dtypes, strict=False)

    @property
    def lane_bytes(self) -> int:
        """The size of its value in a register, where narrow types take 32 bits."""
        return 24 if isinstance(self.op, ScaledComplexProd) else max(self.dtype.itemsize, 4)


@dataclass(frozen=True)
class LoopIR:
    """All that decides a kernel's source."""

    extents: Shape
    # The axes that reductions run over.
    inner: frozenset[int]
    instructions: tuple[LoopInstruction, ...]
    # Whether the right operand of the matrix product comes as panels. Its columns are always the last axis.
    is_packed: bool = False

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.extents, self.instructions))

    @cached_property
    def outer(self) -> list[int]:
        """The axes that no reduction runs over."""
        return [axis for axis in range(len(self.extents)) if axis not in self.inner]

    @property
    def row_length(self) -> Dim:
        """The number of terms in each reduction."""
        return dims.product(self.extents[axis] for axis in self.inner)

    @property
    def transfers(self) -> list[int]:
        """The numbers of the loads, and then those of the stores."""
        return self.numbers(Kind.LOAD) + self.numbers(Kind.STORE)

    @cached_property
    def product(self) -> int | None:
        """The number of the matrix product's instruction."""
        return next(
            (number for number, inst in enumerate(self.instructions) if inst.kind is Kind.MATMUL), None
        )

    @cached_property
    def axes_of(self) -> list[frozenset[int]]:
        """For each instruction, the axes along which its value may change."""
        found: list[frozenset[int]] = []
        for inst in self.instructions:
            axes = {axis for x in inst.accesses for axis, stride in enumerate(x.strides) if stride != 0}
            # Even a store goes by its argument too, since the strides of an empty array are 0.
            axes.update(*(found[argument] for argument in inst.arguments))
            if inst.kind is Kind.REDUCE:
                axes = set(self.outer)
            elif inst.kind is Kind.SCAN:
                axes = set(range(len(self.extents)))
            elif inst.kind in (Kind.STORE, Kind.MATMUL):
                axes = set(range(len(self.extents))) if axes & self.inner else set(self.outer)
            found.append(frozenset(axes))
        return found

    def numbers(self, kind: Kind) -> list[int]:
        """Return the numbers of the instructions of a kind."""
        return [number for number, inst in enumerate(self.instructions) if inst.kind is kind]

    def with_merged_axes(self) -> "LoopIR":
        """Return the loop IR with neighbouring axes joined wherever every operand allows: fewer, longer loops."""
        ir = self
        # A product's columns stay an axis of their own.
        last = len(self.extents) - (1 if self.product is None else 2)
        for axis in range(last, 0, -1):
            accesses = [access for inst in ir.instructions for access in inst.accesses]
            if (axis in ir.inner) == (axis - 1 in ir.inner) and all(
                access.strides[axis - 1] == access.strides[axis] * ir.extents[axis] for access in accesses
            ):
                ir = ir._joined(axis)
        return ir

    def _joined(self, axis: int) -> "LoopIR":
        def narrowed(access: Access) -> Access:
            return replace(access, strides=access.strides[: axis - 1] + access.strides[axis:])

        extents = (
            *self.extents[: axis - 1],
            self.extents[axis - 1] * self.extents[axis],
            *self.extents[axis + 1 :],
        )
        return LoopIR(
            extents,
            frozenset(own if own < axis else own - 1 for own in self.inner),
            tuple(replace(inst, accesses=tuple(map(narrowed, inst.accesses))) for inst in self.instructions),
            self.is_packed,
        )
