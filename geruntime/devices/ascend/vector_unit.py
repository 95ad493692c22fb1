"""Arithmetic on tiles. Each method appends the steps that the chip needs for it: broadcasts, casts and masks too."""

from collections import Counter
from typing import TypeAlias

import numpy as np

from geruntime.compiler.loop_ir import Access
from geruntime.core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INT64, DType
from geruntime.devices.ascend.chip import Chip
from geruntime.devices.ascend.steps import PROLOGUE, Axes, Form, Scalar, Step, Tile, Value

# A bare number takes the dtype of the values beside it.
Operand: TypeAlias = Value | float

_COMMUTATIVE = ("vadd", "vmul", "vmax", "vmin")
_WITHOUT_SCALARS = ("vand", "vor")


def _typed(*operands: Operand) -> list[Value]:
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    return [x if isinstance(x, Value) else Scalar(x, dtype) for x in operands]


def _axes_of(*values: Value) -> frozenset[int]:
    return frozenset().union(*(x.axes for x in values))


class VectorUnit:
    """Collects the steps of one kernel. A truth value is a float16 0 or 1, which can be broadcast and reduced."""

    def __init__(self, chip: Chip, axes: Axes) -> None:
        self.chip, self.axes = chip, axes
        self.steps: list[Step] = []
        # Where the next steps go, and what they are for.
        self.scope, self.number = PROLOGUE, 0
        self._names: Counter[int] = Counter()
        # For a truth value that a comparison gave: its mask, and whether that is set where it is true.
        self._masks: dict[Value, tuple[Tile, bool]] = {}

    def tile(self, dtype: DType, axes: frozenset[int], form: Form = Form.PLAIN) -> Tile:
        """Return a new tile, named after its instruction."""
        count = self._names[self.number]
        self._names[self.number] += 1
        return Tile(f"v{self.number}_{count}" if count else f"v{self.number}", dtype, axes, form)

    def put(
        self,
        op: str,
        result: Tile,
        *sources: Value,
        mode: str = "",
        axis: int | None = None,
        access: Access | None = None,
    ) -> Tile:
        """Append one step."""
        self.steps.append(Step(op, sources, result, self.scope, self.number, mode, axis, access))
        return result

    def store(self, tile: Tile, access: Access) -> None:
        """Append a transfer to global memory."""
        self.steps.append(Step("store", (tile,), None, self.scope, self.number, access=access))

    def broadcast(self, x: Value, axes: frozenset[int]) -> Tile:
        """Return `x` as a tile along these axes."""
        if isinstance(x, Scalar):
            return self.put("vbrc", self.tile(x.dtype, axes), x)
        for axis in sorted(axes - x.axes, key=lambda axis: axis != self.axes.columns):
            x = self.put("vbrc", self.tile(x.dtype, x.axes | {axis}), x, axis=axis)
        return x

    def apply(self, op: str, *operands: Operand) -> Tile:
        """Return the result of an arithmetic instruction."""
        values = _typed(*operands)
        dtype, axes = values[0].dtype, _axes_of(*values)
        assert dtype in self.chip.instructions[op]
        if op in _COMMUTATIVE:
            values.sort(key=lambda x: isinstance(x, Scalar))
        needs_tiles = op in _WITHOUT_SCALARS or all(isinstance(x, Scalar) for x in values)
        along = None
        for position, x in enumerate(values):
            if isinstance(x, Scalar) and not needs_tiles:
                continue
            # An instruction broadcasts one operand along one axis as it goes, which saves a tile.
            if isinstance(x, Tile) and x.axes != axes and along is None and dtype is not INT64:
                along = min(axes - x.axes, key=lambda axis: axis == self.axes.columns)
                values[position] = self.broadcast(x, axes - {along})
            else:
                values[position] = self.broadcast(x, axes)
        return self.put(op, self.tile(dtype, axes), *values, axis=along)

    def compare(self, mode: str, left: Operand, right: Operand, *, holds: bool = True) -> Tile:
        """Return where "eq", "lt" or "le" holds, or where it does not."""
        a, b = _typed(left, right)
        if isinstance(a, Scalar):
            a, b, mode = b, a, {"lt": "gt", "le": "ge"}.get(mode, mode)
        axes = _axes_of(a, b)
        sources = self.broadcast(a, axes), b if isinstance(b, Scalar) else self.broadcast(b, axes)
        mask = self.put("vcmp", self.tile(BOOL, axes), *sources, mode=mode)
        truth = self._choose(mask, Scalar(holds, FLOAT16), Scalar(not holds, FLOAT16))
        self._masks[truth] = mask, holds
        return truth

    def select(self, condition: Value, yes: Operand, no: Operand) -> Value:
        """Choose element by element."""
        a, b = _typed(yes, no)
        if isinstance(condition, Scalar):
            return a if condition.value else b
        axes = _axes_of(condition, a, b)
        if condition.axes != axes or condition not in self._masks:
            condition = self.compare("eq", self.broadcast(condition, axes), 1)
        mask, holds = self._masks[condition]
        return self._choose(mask, a, b) if holds else self._choose(mask, b, a)

    def _choose(self, mask: Tile, *values: Value) -> Tile:
        dtype = values[0].dtype
        sources = [
            x if isinstance(x, Scalar) and dtype.kind == "f" else self.broadcast(x, mask.axes) for x in values
        ]
        return self.put("vsel", self.tile(dtype, mask.axes), mask, *sources)

    def whole(self, x: Value, mode: str) -> Tile:
        """Round float32 values to whole numbers: "floor", "ceil", "trunc" or "rint"."""
        return self.put("vcast", self.tile(FLOAT32, x.axes), self.broadcast(x, x.axes), mode=mode)

    def cast(self, x: Value, dtype: DType) -> Value:
        """Convert between dtypes of the chip, by way of others where it has no one step. Integers must fit."""
        if x.dtype is dtype:
            return x
        if isinstance(x, Scalar):
            return Scalar(x.value, dtype)
        if (x.dtype, dtype) not in self.chip.casts:
            pair = x.dtype, dtype
            between = FLOAT16 if min(own.itemsize for own in pair) == 1 else FLOAT32
            if INT64 in pair and x.dtype.kind == dtype.kind:
                between = INT32
            return self.cast(self.cast(x, between), dtype)
        mode = "trunc" if x.dtype.kind == "f" != dtype.kind else "rint"
        return self.put("vcast", self.tile(dtype, x.axes), x, mode=mode)

    def narrow(self, x: Value, dtype: DType) -> Value:
        """Return the nearest float of `dtype`, or an integer's low bits, in what carries that dtype."""
        if dtype is BFLOAT16:
            x = self.cast(x, dtype)
        elif dtype.kind in "iu" and dtype.itemsize < x.dtype.itemsize:
            # A cast may saturate, so it gets only values that fit.
            limits = np.iinfo(dtype.numpy)
            x = self.apply(
                "vand", self.apply("vsub", x, limits.min) if limits.min else x, limits.max - limits.min
            )
            x = self.apply("vadd", x, limits.min) if limits.min else x
        return self.cast(x, self.chip.carriers[dtype])

    def convert(self, x: Value, source: DType, dtype: DType) -> Value:
        """Convert a value of the graph as the reference engine does."""
        if source is dtype:
            return x
        if dtype is BOOL:
            return self.compare("eq", x, 0, holds=False)
        if x.dtype.kind != "f" or dtype.kind == "f":
            return self.narrow(self.cast(x, FLOAT32) if dtype is BFLOAT16 else x, dtype)
        if dtype.itemsize < 4:
            limits = np.iinfo(dtype.numpy)
            x = self.apply("vmin", self.apply("vmax", self.cast(x, FLOAT32), limits.min), limits.max)
        return self.cast(x, self.chip.carriers[dtype])
