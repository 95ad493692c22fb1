"""Draws from a NumPy `Generator`, made by the C functions that its own methods call, and so with its own stream."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from threading import RLock
from types import SimpleNamespace
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64, INT64, UINT64, DType
from geruntime.core.errors import GeTypeError
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind, Op, Type, row
from geruntime.graph.reference_ops import Array

_LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True, slots=True)
class Parameter:
    """A parameter of a method. NumPy takes every value from `low` to `high`, and any at all if `low` is None."""

    default: float | None = None
    low: float | None = None
    high: float = _LARGEST
    dtype: DType = FLOAT64


@dataclass(frozen=True, slots=True)
class Method:
    """A method of `Generator`, and the function of numpy/random/distributions.h that gives one element."""

    function: str
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    dtype: DType = FLOAT64


_TINY = float(np.finfo(np.float64).smallest_subnormal)
_PLACE, _SCALE, _POSITIVE = Parameter(0.0), Parameter(1.0, low=0.0), Parameter(low=_TINY)
_PLACED = {"loc": _PLACE, "scale": _SCALE}

METHODS = {
    "random": Method("random_standard_uniform"),
    "uniform": Method("random_uniform", {"low": _PLACE, "high": Parameter(1.0)}),
    "integers": Method(
        "random_bounded_uint64", dict.fromkeys(("low", "high"), Parameter(dtype=INT64)), INT64
    ),
    "standard_normal": Method("random_standard_normal"),
    "standard_exponential": Method("random_standard_exponential"),
    "standard_cauchy": Method("random_standard_cauchy"),
    "normal": Method("random_normal", _PLACED),
    "laplace": Method("random_laplace", _PLACED),
    "logistic": Method("random_logistic", _PLACED),
    "gumbel": Method("random_gumbel", _PLACED),
    "lognormal": Method("random_lognormal", {"mean": _PLACE, "sigma": _SCALE}),
    "exponential": Method("random_exponential", {"scale": _SCALE}),
    "rayleigh": Method("random_rayleigh", {"scale": _SCALE}),
    "gamma": Method("random_gamma", {"shape": Parameter(low=0.0), "scale": _SCALE}),
    "beta": Method("random_beta", {"a": _POSITIVE, "b": _POSITIVE}),
    "chisquare": Method("random_chisquare", {"df": _POSITIVE}),
    "standard_t": Method("random_standard_t", {"df": _POSITIVE}),
    "poisson": Method("random_poisson", {"lam": Parameter(1.0, low=0.0, high=2.0**62)}, INT64),
    "geometric": Method("random_geometric", {"p": Parameter(low=_TINY, high=1.0)}, INT64),
    "binomial": Method(
        "random_binomial",
        {"n": Parameter(low=0, high=2**62, dtype=INT64), "p": Parameter(low=0.0, high=1.0)},
        INT64,
    ),
}

# In 8-byte words, more than the binomial_t in which NumPy keeps what it has worked out of n and p.
BINOMIAL_WORDS = 32

_CAPSULE_NAME = b"BitGenerator"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def state_of(generator: "np.random.Generator") -> Array:
    """Return what a draw takes: the address of a generator's state. Hold its `bit_generator.lock` during a run."""
    return np.array(generator.bit_generator.ctypes.bit_generator.value, np.uint64)


def _generator_at(state: Array) -> "np.random.Generator":
    """Return a generator that advances that state. NumPy asks a bit generator only for its capsule and its lock."""
    bits: Any = SimpleNamespace(capsule=_new_capsule(int(state), _CAPSULE_NAME, None), lock=RLock())
    return np.random.Generator(bits)


@cache
def address_of(function: str) -> int:
    """Return where one of NumPy's functions lies. Its extension exports them for such callers."""
    library = ctypes.CDLL(import_module("numpy.random._generator").__file__)
    return ctypes.cast(library[function], ctypes.c_void_p).value or 0


@row("draw", Kind.CALL)
class Draw(Op):
    """Draws each element in row-major order. It takes a generator's state, and its C function's arguments.

    Those are the method's parameters, but that a range is its low end and its width, and that p comes before n.
    """

    method: str
    shape: Shape
    has_effect = True
    is_internal = True  # the state is an address

    def infer(self, check: Checks, state: Value, *arguments: Value) -> Type:
        if (state.dtype, state.shape) != (UINT64, ()) or len(arguments) != len(
            METHODS[self.method].parameters
        ):
            check.fail(f"{self.method} takes a generator's state and its own parameters", GeTypeError)
        return METHODS[self.method].dtype, check.common_shape(self.shape, *(x.shape for x in arguments))

    def reference(self, sizes: Sizes, state: Array, *arguments: Array) -> Array:
        generator, shape = _generator_at(state), sizes.shape(self.shape)
        match self.method, arguments:
            case "uniform", (low, width):
                return np.asarray(low + width * generator.random(shape))
            case "integers", (low, width):
                return generator.integers(low, low + width, shape, endpoint=True)
            case "binomial", (p, n):
                return generator.binomial(n, p, shape)
        return np.asarray(getattr(generator, self.method)(*arguments, size=shape))


@row("shuffle", Kind.CALL)
class Shuffle(Op):
    """A vector in the order that `Generator.permutation` gives it. It takes a generator's state first."""

    has_effect = True
    is_internal = True

    def infer(self, check: Checks, state: Value, x: Value) -> Type:
        if (state.dtype, state.shape, x.rank) != (UINT64, (), 1):
            check.fail("a shuffle takes a generator's state and a vector", GeTypeError)
        return x.dtype, x.shape

    def reference(self, sizes: Sizes, state: Array, x: Array) -> Array:
        return _generator_at(state).permutation(x)


def draw(b: Builder, state: Node, method: str, shape: Shape, *parameters: Node) -> Node:
    """Add a draw, with a check for each parameter that NumPy may refuse. `integers` never gives `high`."""
    arguments = []
    for value, parameter in zip(parameters, METHODS[method].parameters.values(), strict=True):
        arguments.append(b.cast(value, parameter.dtype))
        if parameter.low is not None:
            _require_within(b, arguments[-1], parameter.low, parameter.high)
    if method == "uniform":
        arguments[1] = b.apply("subtract", *reversed(arguments))
        _require_within(b, arguments[1], 0.0, _LARGEST)
    elif method == "integers":
        low, high = arguments
        _forbid(b, b.apply("less_equal", high, low))
        arguments[1] = b.apply("subtract", b.apply("subtract", high, low), b.scalar(1, INT64))
    elif method == "binomial":
        arguments.reverse()
    return b.add(Draw(method, shape), state, *(b.broadcast_to(x, shape) if x.rank else x for x in arguments))


def _require_within(b: Builder, x: Node, low: float, high: float) -> None:
    above, below = (
        b.apply("less_equal", b.scalar(low, x.dtype), x),
        b.apply("less_equal", x, b.scalar(high, x.dtype)),
    )
    is_outside = b.apply("invert", b.apply("bitwise_and", above, below))
    _forbid(b, b.apply("bitwise_or", is_outside, b.apply("signbit", x)) if x.dtype is FLOAT64 else is_outside)


def _forbid(b: Builder, condition: Node) -> None:
    is_met = b.reduce(table.Max, condition, range(condition.rank))
    b.check_indices(b.cast(is_met, INT64), 1, Fault.DISTRIBUTION)
