"""NumPy 2's promotion, extended so that every float under 32 bits behaves as float16 does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT16, FLOAT32, DType, as_dtype
from geruntime.core.errors import GeOverflowError, GeTypeError
from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import is_narrow
from geruntime.tracing.arguments import holds_tracer, lift, require_plain
from geruntime.tracing.bounds import require_fitting
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer, is_weak


def numpy_stand_in(dtype: DType) -> np.dtype[Any]:
    """Return the dtype to ask NumPy about."""
    return (FLOAT16 if is_narrow(dtype) else dtype).numpy


class Operands:
    """The operands of one call, with their dtypes as NumPy should see them."""

    def __init__(self, trace: Trace, values: Sequence[Any]) -> None:
        self._trace = trace
        self._values = [value if is_weak(value) else lift(trace, value) for value in values]
        narrow = {value.dtype for value in self._values if isinstance(value, Node) and is_narrow(value.dtype)}
        self._narrow = FLOAT32 if len(narrow) > 1 else next(iter(narrow), FLOAT16)
        self._stand_ins = [self._stand_in(value) for value in self._values]

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, Node):
            return numpy_stand_in(value.dtype)
        return np.dtype(bool) if value.__class__ is bool else value.__class__

    def _actual(self, dtype: np.dtype[Any]) -> DType:
        return self._narrow if dtype == np.float16 else as_dtype(dtype)

    def common_dtype(self) -> DType:
        """Return the dtype that np.result_type gives."""
        return self._actual(
            np.result_type(*(kind() if isinstance(kind, type) else kind for kind in self._stand_ins))
        )

    def loop_dtypes(self, ufunc: np.ufunc, result: DType | None = None) -> list[DType]:
        """Return the dtypes that `ufunc` converts its operands to, with `result` as its dtype= if that is given."""
        asked: dict[str, Any] = {}
        if result is not None:
            asked["signature"] = (*[None] * ufunc.nin, numpy_stand_in(result))
            self._narrow = result if is_narrow(result) else self._narrow
        try:
            resolved = ufunc.resolve_dtypes((*self._stand_ins, None), **asked)
        except TypeError as error:
            self._trace.fail(str(error), GeTypeError)
        if any(dtype.kind == "O" for dtype in resolved):
            self._trace.refuse("these operands need Python objects")
        return [self._actual(dtype) for dtype in resolved[: ufunc.nin]]

    def converted(self, dtypes: Sequence[DType]) -> list[Node]:
        """Return the operands as nodes of `dtypes`."""
        return [convert(self._trace, *pair) for pair in zip(self._values, dtypes, strict=True)]

    def promoted(self) -> list[Node]:
        """Return the operands as nodes of their common dtype."""
        return self.converted([self.common_dtype()] * len(self._values))


def promoted_arrays(trace: Trace, *values: Any) -> list[Node]:
    """Return nodes of one dtype for a function that first makes an array of each operand, Python numbers too."""
    return Operands(trace, [lift(trace, value) for value in values]).promoted()


def fits(value: Any, dtype: DType) -> bool:
    """Tell whether `value` is anything but a Python integer outside the range of `dtype`."""
    if type(value) is not int or dtype.kind not in "iu":
        return True
    return bool(np.iinfo(dtype.numpy).min <= value <= np.iinfo(dtype.numpy).max)


def convert(trace: Trace, value: Any, dtype: DType) -> Node:
    """Return an array, a node, a number or a list as a node of `dtype`. Python's numbers must fit, and are not cast."""
    if isinstance(value, Node):
        return trace.cast(value, dtype)
    if not fits(value, dtype):
        trace.fail(f"Python integer {value} is out of bounds for {dtype}", GeOverflowError)
    if holds_tracer(value):
        items = [stored(trace, item, dtype) for item in value]
        return trace.concat([composites.insert_axes(trace, item, [0]) for item in items], 0)
    if is_weak(value) and isinstance(value, complex) and dtype.kind not in "bc":
        trace.fail(f"cannot convert a complex number to {dtype}", GeTypeError)
    if isinstance(value, list | tuple) or (type(value) is float and dtype.kind in "iu"):
        require_plain(trace, value)
        if not is_narrow(dtype):
            return trace.constant(np.array(value, dtype.numpy))  # NumPy checks each number
    if type(value) in (int, float, complex):
        return trace.scalar(float(value) if type(value) is int and dtype.kind in "fc" else value, dtype)
    node = lift(trace, value)
    if is_weak(value) and dtype.kind in "iu":
        require_fitting(trace, node, dtype)
    return trace.cast(node, dtype)


def stored(trace: Trace, value: Any, dtype: DType) -> Node:
    """Convert as `a[0] = value` does, where a NumPy scalar too must fit, if `dtype` is a signed integer."""
    if dtype.kind == "i" and isinstance(value, np.generic):
        if isinstance(value, Tracer):
            require_fitting(trace, lift(trace, value), dtype)
        else:
            value = value.item()
    return convert(trace, value, dtype)
