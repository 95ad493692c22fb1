"""NumPy 2's promotion, extended so that every float under 32 bits behaves as float16 does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT16, FLOAT32, DType, as_dtype
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.graph.ir import Node
from geruntime.graph.meanings import is_narrow
from geruntime.graph.tracing.recording import Recording
from geruntime.graph.tracing.tracer import Tracer, is_weak, lift

_WEAK_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}


class OutOfRangeError(GeValueError, OverflowError):
    """A Python integer does not fit the dtype that it must take."""


class Operands:
    """The operands of one call, with their dtypes as NumPy should see them."""

    def __init__(self, recording: Recording, values: Sequence[Any]) -> None:
        self._recording = recording
        self._values = [value if is_weak(value) else lift(recording, value) for value in values]
        narrow = {value.dtype for value in self._values if isinstance(value, Node) and is_narrow(value.dtype)}
        self._narrow = FLOAT32 if len(narrow) > 1 else next(iter(narrow), FLOAT16)
        self._stand_ins = [self._stand_in(value) for value in self._values]

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, Node):
            return np.dtype(np.float16) if is_narrow(value.dtype) else value.dtype.numpy
        kind = _WEAK_TYPES[value.dtype.kind] if isinstance(value, Tracer) else type(value)
        return np.dtype(bool) if kind is bool else kind

    def _actual(self, dtype: np.dtype[Any]) -> DType:
        return self._narrow if dtype == np.float16 else as_dtype(dtype)

    def common_dtype(self) -> DType:
        """Return the dtype that np.result_type gives."""
        return self._actual(
            np.result_type(*(kind() if isinstance(kind, type) else kind for kind in self._stand_ins))
        )

    def loop_dtypes(self, ufunc: np.ufunc) -> list[DType]:
        """Return the dtypes that `ufunc` converts its operands to."""
        try:
            resolved = ufunc.resolve_dtypes((*self._stand_ins, *[None] * ufunc.nout))
        except TypeError as error:
            self._recording.fail(str(error), GeTypeError)
        if any(dtype.kind == "O" for dtype in resolved):
            self._recording.refuse("these operands need Python objects")
        return [self._actual(dtype) for dtype in resolved[: ufunc.nin]]

    def converted(self, dtypes: Sequence[DType]) -> list[Node]:
        """Return the operands as nodes of `dtypes`."""
        return [convert(self._recording, *pair) for pair in zip(self._values, dtypes, strict=True)]

    def promoted(self) -> list[Node]:
        """Return the operands as nodes of their common dtype."""
        return self.converted([self.common_dtype()] * len(self._values))


def fits(value: Any, dtype: DType) -> bool:
    """Tell whether `value` is anything but a Python integer outside the range of `dtype`."""
    if type(value) is not int or dtype.kind not in "iu":
        return True
    return bool(np.iinfo(dtype.numpy).min <= value <= np.iinfo(dtype.numpy).max)


def convert(recording: Recording, value: Any, dtype: DType) -> Node:
    """Return an array, a node or a Python number as a node of `dtype`."""
    if not fits(value, dtype):
        recording.fail(f"Python integer {value} is out of bounds for {dtype}", OutOfRangeError)
    if type(value) in (int, float, complex):
        return recording.scalar(float(value) if type(value) is int and dtype.kind in "fc" else value, dtype)
    return recording.cast(lift(recording, value), dtype)
