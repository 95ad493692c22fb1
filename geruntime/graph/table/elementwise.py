"""The ops that compute each element from those at the same place."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, COMPLEX64, FLOAT32, FLOAT64, DType
from geruntime.core.errors import GeTypeError, GeValueError, UnsupportedError
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Sizes
from geruntime.graph.op import OPS, Kind, Op, Type, row
from geruntime.graph.reference_ops import ANY_KIND, Array

# What the C expression of a user's op calls its operands.
OPERAND_NAMES = "xyz"


@row("cast", Kind.ELEMENTWISE)
class Cast(Op):
    """Converts to `dtype`."""

    dtype: DType

    def infer(self, check: Checks, x: Value) -> Type:
        return self.dtype, x.shape

    def reference(self, sizes: Sizes, x: Array) -> Array:
        return x  # the reference engine casts every result to its node's dtype


@row("where", Kind.ELEMENTWISE)
class Where(Op):
    """Chooses between two values of one dtype."""

    def infer(self, check: Checks, condition: Value, yes: Value, no: Value) -> Type:
        check.common_dtype(self.name, "b", condition)
        dtype = check.common_dtype(self.name, ANY_KIND, yes, no)
        return dtype, check.common_shape(condition.shape, yes.shape, no.shape)

    def reference(self, sizes: Sizes, condition: Array, yes: Array, no: Array) -> Array:
        return np.where(condition, yes, no)


@row("complex_part", Kind.ELEMENTWISE)
class ComplexPart(Op):
    """The real or the imaginary part."""

    is_imaginary: bool

    def infer(self, check: Checks, z: Value) -> Type:
        return FLOAT32 if check.common_dtype(self.name, "c", z) is COMPLEX64 else FLOAT64, z.shape

    def reference(self, sizes: Sizes, z: Array) -> Any:
        return np.imag(z) if self.is_imaginary else np.real(z)


@dataclass(frozen=True, eq=False, repr=False)
class Function(Op):
    """A function of operands of one dtype. The fields are its row, and it has no attributes."""

    name: str
    numpy: Callable[..., Any]
    arity: int = 1
    # The kinds of dtype that it is defined for, as NumPy spells them.
    accepts: str = ANY_KIND
    is_predicate: bool = False
    cost: int = 1
    # Where its C is, as ge_NAME_f32 and so on. If it takes floats, that for integers is in arithmetic.h.
    header: str = "arithmetic.h"
    # Where that for complex numbers is. Without any, they go to the reference engine.
    complex_header: str | None = None
    # The C expression of a user's op, in x, y and z.
    expression: str | None = None
    kind = Kind.ELEMENTWISE

    def infer(self, check: Checks, *operands: Value) -> Type:
        if len(operands) != self.arity:
            check.fail(f"{self.name} takes {self.arity} operands, not {len(operands)}", GeTypeError)
        dtype = check.common_dtype(self.name, self.accepts, *operands)
        return BOOL if self.is_predicate else dtype, check.common_shape(*(x.shape for x in operands))

    def reference(self, sizes: Sizes, *arrays: Array) -> Any:
        return self.numpy(*arrays)

    @property
    def attributes(self) -> Mapping[str, object]:
        return {}

    def __repr__(self) -> str:
        return self.name

    @property
    def digest(self) -> str | None:
        """What tells a user's op from another of its name, in a file that holds no code. Spacing does not count."""
        from hashlib import sha256  # slow to import, and seldom needed

        return (
            None if self.expression is None else sha256("".join(self.expression.split()).encode()).hexdigest()
        )

    def __reduce__(self) -> tuple[Callable[[str, str | None], Op], tuple[str, str | None]]:
        return function, (self.name, self.digest)


def function(name: str, digest: str | None = None) -> Function:
    """Return the elementwise function called `name`. With a `digest`, it must be that very op of a user's."""
    if not isinstance(op := OPS.get(name), Function):
        raise GeValueError(f"there is no op named {name!r}; an op of your own needs register_op first")
    if digest not in (None, op.digest):
        raise UnsupportedError(
            f"the op {name!r} is now c={op.expression!r}, which is not what the model was made with; "
            "call register_op with the earlier expression"
        )
    return op


def _define(name: str, numpy: Callable[..., Any], accepts: str, arity: int = 1, **traits: Any) -> None:
    OPS[name] = Function(name, numpy, arity, accepts, **traits)


def _ufuncs(names: str, accepts: str, **traits: Any) -> None:
    for name in names.split():
        _define(name, getattr(np, name), accepts, getattr(np, name).nin, **traits)


def _each(scalar: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(scalar, x.flat), np.float64, x.size).reshape(x.shape)


def _log_gamma(x: Array) -> Array:
    """Ask the C library, since `math.lgamma` has few correct digits beside its zeros."""
    import ctypes  # slow to import, and seldom needed

    lgamma = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("lgamma", ctypes.CDLL(None)))
    return np.where(np.isinf(x), x, _each(lgamma)(x))


def _power(base: Array, exponent: Array) -> Any:
    """Raise as NumPy does, except that an integer to a negative power is truncated, not refused."""
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    return np.where(
        exponent < 0, (np.abs(base) == 1) * base ** (exponent & 1), base ** np.maximum(exponent, 0)
    )


def _joined(a: Array, b: Array) -> Array:
    """Return the complex numbers whose parts are the real parts of these."""
    return np.stack(np.broadcast_arrays(a.real, b.real), -1).view(a.dtype)[..., 0]


def _overflows(ufunc: np.ufunc) -> Callable[[Array, Array], Any]:
    """Return the test of whether a ufunc's exact result is beyond int64."""

    def test(a: Array, b: Array) -> Any:
        exact = ufunc(a.astype(object), b.astype(object))
        return (exact < -(2**63)) | (exact >= 2**63)

    return test


_ufuncs("add multiply", "biufc", complex_header="arithmetic.h")
_ufuncs("subtract negative", "iufc", complex_header="arithmetic.h")
_ufuncs("absolute", "biufc", complex_header="arithmetic.h")
_ufuncs("conjugate", "c", complex_header="arithmetic.h")
_define("join_parts", _joined, "c", arity=2, complex_header="arithmetic.h")
_ufuncs("sign", "iufc")
# Rounded once where the processor can. No pass contracts to it: it is for ops that are defined by it.
_define("fused_multiply_add", lambda a, b, c: (a.astype(np.longdouble) * b + c).astype(a.dtype), "f", arity=3)
_ufuncs("maximum minimum fmax fmin", "biuf", cost=2)
_ufuncs("divide", "fc", cost=6, complex_header="arithmetic.h")
_ufuncs("sqrt", "fc", cost=6, complex_header="complex_functions.h")
_ufuncs("hypot", "f", cost=20)
_ufuncs("floor_divide remainder fmod", "iuf", cost=30)
_ufuncs("floor ceil trunc rint copysign", "f")
_ufuncs("nextafter", "f", cost=10)
_define("mantissa", lambda x: np.frexp(x)[0], "f", cost=10)
_define("exponent", lambda x: np.frexp(x)[1], "f", cost=10)
_ufuncs("gcd", "iu", cost=300, header="integer_functions.h")
_ufuncs("bitwise_count", "iu", cost=15, header="integer_functions.h")
_ufuncs("bitwise_and bitwise_or bitwise_xor invert", "biu")
_ufuncs("left_shift right_shift", "iu")
_ufuncs("equal not_equal", "biufc", is_predicate=True, complex_header="arithmetic.h")
_ufuncs("less less_equal", "biuf", is_predicate=True)
_ufuncs("isnan isinf isfinite", "fc", is_predicate=True, complex_header="arithmetic.h")
_ufuncs("signbit", "f", is_predicate=True)
for _growing in (np.add, np.subtract, np.multiply):
    _define(f"{_growing.__name__}_overflows", _overflows(_growing), "i", arity=2, is_predicate=True, cost=4)

_ufuncs("exp log", "fc", cost=20, header="exponential.h", complex_header="complex_functions.h")
_ufuncs("exp2 expm1 log2 log10 log1p tanh", "fc", cost=20, header="exponential.h")
_ufuncs("logaddexp logaddexp2", "f", cost=50, header="exponential.h")
_ufuncs("sinh cosh arcsinh arccosh arctanh", "fc", cost=40, header="hyperbolic.h")
_ufuncs("cbrt", "f", cost=50, header="power.h")
_define("power", _power, "iufc", arity=2, cost=60, header="power.h")

_ufuncs("sin cos", "fc", cost=20, header="trigonometry.h")
_ufuncs("tan arcsin arccos arctan", "fc", cost=40, header="trigonometry.h")
_ufuncs("arctan2", "f", cost=40, header="trigonometry.h")

_define("erf", _each(math.erf), "f", cost=20, header="erf.h")
_define("erfc", _each(math.erfc), "f", cost=30, header="erf.h")
_define("gammaln", _log_gamma, "f", cost=60, header="gamma.h")
