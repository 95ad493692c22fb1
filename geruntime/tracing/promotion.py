"""NumPy 2's promotion, extended so that every float under 32 bits behaves as float16 does."""

from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType, as_dtype
from geruntime.core.errors import GeOverflowError, GeTypeError
from geruntime.graph import composites
from geruntime.graph.bounds import is_within, limits_of
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import is_narrow
from geruntime.tracing.arguments import holds_tracer, lift, require_plain
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import Tracer, is_weak

# For each operand its dtype, or the type of the Python number that it is.
Kinds: TypeAlias = tuple[DType | type, ...]


def numpy_stand_in(dtype: DType) -> np.dtype[Any]:
    """Return the dtype to ask NumPy about."""
    return (FLOAT16 if is_narrow(dtype) else dtype).numpy


def _kind_of(value: Any) -> DType | type:
    if type(value) is Node:
        return value.dtype
    return BOOL if value.__class__ is bool else value.__class__


def _stand_ins(kinds: Kinds) -> list[Any]:
    return [numpy_stand_in(kind) if isinstance(kind, DType) else kind for kind in kinds]


def _actual(dtype: np.dtype[Any], kinds: Kinds) -> DType:
    """Return the dtype that NumPy's answer means, where float16 has stood in for the narrow floats among `kinds`."""
    if dtype != np.float16:
        return as_dtype(dtype)
    narrow = {kind for kind in kinds if isinstance(kind, DType) and is_narrow(kind)}
    return FLOAT32 if len(narrow) > 1 else next(iter(narrow), FLOAT16)


@cache
def _loop_dtypes(ufunc: np.ufunc, kinds: Kinds, result: DType | None) -> tuple[DType, ...] | None:
    asked: dict[str, Any] = (
        {"signature": (*[None] * ufunc.nin, *[numpy_stand_in(result)] * ufunc.nout)} if result else {}
    )
    resolved = ufunc.resolve_dtypes((*_stand_ins(kinds), *[None] * ufunc.nout), **asked)
    if any(dtype.kind == "O" for dtype in resolved):
        return None
    deciding = (result,) if result and is_narrow(result) else kinds
    return tuple(_actual(dtype, deciding) for dtype in resolved[: ufunc.nin])


class Operands:
    """The operands of one call, with their dtypes as NumPy should see them."""

    def __init__(self, trace: Trace, values: Sequence[Any]) -> None:
        self._trace = trace
        self._values = [value if is_weak(value) else lift(trace, value) for value in values]
        self._kinds = tuple(map(_kind_of, self._values))

    def common_dtype(self) -> DType:
        """Return the dtype that np.result_type gives."""
        models = (kind() if isinstance(kind, type) else kind for kind in _stand_ins(self._kinds))
        return _actual(np.result_type(*models), self._kinds)

    def loop_dtypes(self, ufunc: np.ufunc, result: DType | None = None) -> Sequence[DType]:
        """Return the dtypes that `ufunc` converts its operands to, with `result` as its dtype= if that is given."""
        return _loop_dtypes(ufunc, self._kinds, result) or self._trace.refuse(
            "these operands need Python objects"
        )

    def converted(self, dtypes: Sequence[DType]) -> list[Node]:
        """Return the operands as nodes of `dtypes`."""
        return [*map(convert, repeat(self._trace), self._values, dtypes)]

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
    low, high = limits_of(dtype)
    return low <= value <= high


def convert(trace: Trace, value: Any, dtype: DType) -> Node:
    """Return an array, a node, a number or a list as a node of `dtype`. Python's numbers must fit, and are not cast."""
    if isinstance(value, Node):
        return trace.cast(value, dtype)
    if not fits(value, dtype):
        trace.fail(f"Python integer {value} is out of bounds for {dtype}", GeOverflowError)
    if type(value) in (int, float) and dtype.kind in "fc":
        return trace.scalar(float(value), dtype)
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
        return trace.scalar(value, dtype)
    node = lift(trace, value)
    if node.dtype.kind == "c" and dtype.kind not in "bc":
        trace.warn(np.exceptions.ComplexWarning("Casting complex values to real discards the imaginary part"))
    if is_weak(value) and dtype.kind in "iu":
        require_fitting(trace, node, dtype)
    return trace.cast(node, dtype)


def require_fitting(trace: Trace, number: Node, dtype: DType) -> None:
    """Insist that the integer `dtype` holds the whole part of a number, as Python's int() would have it."""
    limits = np.iinfo(dtype.numpy)
    if number.dtype.kind in "fc":
        whole = trace.apply("trunc", trace.cast(number, FLOAT64))
        trace.forbid(trace.apply("isnan", whole), Fault.NAN_AS_INTEGER)
        too_low = trace.apply("less", whole, trace.scalar(limits.min, FLOAT64))
        too_high = trace.apply("less_equal", trace.scalar(float(limits.max + 1), FLOAT64), whole)
        trace.forbid(trace.apply("bitwise_or", too_low, too_high), Fault.DOES_NOT_FIT)
    elif not is_within(trace.bounds, number, limits.min, limits.max):
        low, high = limits_of(number.dtype)
        clipped = trace.apply("maximum", number, trace.scalar(max(low, limits.min), number.dtype))
        clipped = trace.apply("minimum", clipped, trace.scalar(min(high, limits.max), number.dtype))
        trace.forbid(trace.apply("not_equal", number, clipped), Fault.DOES_NOT_FIT)


def stored(trace: Trace, value: Any, dtype: DType) -> Node:
    """Convert as `a[0] = value` does, where a NumPy scalar too must fit, if `dtype` is a signed integer."""
    if dtype.kind == "i" and isinstance(value, np.generic):
        if isinstance(value, Tracer):
            require_fitting(trace, lift(trace, value), dtype)
        else:
            value = value.item()
    return convert(trace, value, dtype)
