"""Arithmetic, comparisons, activations and casts."""

import functools
import math

import numpy as np

from geruntime.core.dtypes import BOOL, FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT8_E8M0, FLOAT64, INT64, DType
from geruntime.graph import composites
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import cast, largest_finite
from geruntime.graph.table import Constant, function
from geruntime.onnx.containers import Value
from geruntime.onnx.rules import OnnxBuilder, Static, lowers
from geruntime.onnx.tensors import dtype_of

# Ops that are one primitive, applied to the inputs from left to right.
_PRIMITIVES = {
    "Abs": "absolute", "Acos": "arccos", "Acosh": "arccosh", "Add": "add", "And": "bitwise_and",
    "Asin": "arcsin", "Asinh": "arcsinh", "Atan": "arctan", "Atanh": "arctanh", "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "invert", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor", "Ceil": "ceil",
    "Cos": "cos", "Cosh": "cosh", "Equal": "equal", "Erf": "erf", "Exp": "exp", "Expm1": "expm1",
    "Floor": "floor", "IsNaN": "isnan", "Less": "less", "LessOrEqual": "less_equal", "Log1p": "log1p", "Max": "maximum",
    "Min": "minimum", "Mul": "multiply", "Neg": "negative", "Not": "invert", "Or": "bitwise_or",
    "Round": "rint", "Sign": "sign", "Sin": "sin", "Sinh": "sinh", "Sqrt": "sqrt", "Sub": "subtract",
    "Sum": "add", "Tan": "tan", "Tanh": "tanh", "Xor": "bitwise_xor",
}  # fmt: skip

# Gelu is 0 from where erfc is 5e-34. The denormals that follow make a product 15 times slower on a Xeon.
_END_OF_TAIL = 8.6


def _primitive(name: str, b: OnnxBuilder, *operands: Node) -> Node:
    if function(name).arity == 1:
        return b.apply(name, *operands)
    return functools.reduce(functools.partial(b.apply, name), operands)


for _op_type, _name in _PRIMITIVES.items():
    lowers(_op_type, widens=_op_type == "Sum")(functools.partial(_primitive, _name))


@lowers("Greater")
def _greater(b: OnnxBuilder, x: Node, y: Node) -> Node:
    return b.apply("less", y, x)


@lowers("GreaterOrEqual")
def _greater_or_equal(b: OnnxBuilder, x: Node, y: Node) -> Node:
    return b.apply("less_equal", y, x)


@lowers("Div")
def divide(b: OnnxBuilder, x: Node, y: Node) -> Node:
    """Divide, rounding an integer quotient towards zero."""
    if x.dtype.kind not in "iu":
        return b.apply("divide", x, y)
    return b.apply("floor_divide", b.apply("subtract", x, b.apply("fmod", x, y)), y)


@lowers("Mod")
def _mod(b: OnnxBuilder, x: Node, y: Node, *, fmod: int) -> Node:
    return b.apply("fmod" if fmod else "remainder", x, y)


@lowers("BitShift")
def _bit_shift(b: OnnxBuilder, x: Node, y: Node, *, direction: str) -> Node:
    return b.apply({"LEFT": "left_shift", "RIGHT": "right_shift"}[direction], x, y)


def _fits(x: Node, dtype: DType) -> bool:
    """Tell whether `dtype` is sure to hold each element of x exactly."""
    if isinstance(x.op, Constant):
        return np.array_equal(cast(x.op.value, dtype), x.op.value)
    return np.can_cast(x.dtype.numpy, dtype.numpy)


@lowers("Pow", widens=True)
def _pow(b: OnnxBuilder, x: Node, y: Node) -> Node:
    # Rounding the exponent could change whether it is whole, or odd.
    widest = FLOAT64 if "f" in (x.dtype.kind, y.dtype.kind) else INT64
    dtype = x.dtype if x.dtype.kind == widest.kind and _fits(y, x.dtype) else widest
    return b.apply("power", b.cast(x, dtype), b.cast(y, dtype))


@lowers("Reciprocal")
def _reciprocal(b: OnnxBuilder, x: Node) -> Node:
    return b.apply("divide", 1, x)


@lowers("Mean", widens=True)
def _mean(b: OnnxBuilder, *operands: Node) -> Node:
    return b.apply("divide", _primitive("add", b, *operands), len(operands))


@lowers("IsInf")
def _is_inf(b: OnnxBuilder, x: Node, *, detect_negative: int, detect_positive: int) -> Node:
    if detect_negative and detect_positive:
        return b.apply("isinf", x)
    if detect_negative or detect_positive:
        return b.apply("equal", composites.widened(b, x), math.inf if detect_positive else -math.inf)
    return composites.full(b, x.shape, False, BOOL)


@lowers("Where")
def _where(b: OnnxBuilder, condition: Node, yes: Node, no: Node) -> Node:
    return b.where(condition, yes, no)


@lowers("Clip")
def _clip(b: OnnxBuilder, x: Node, min: Node | float | None = None, max: Node | float | None = None) -> Node:
    for op, bound, sign in (("maximum", min, -1), ("minimum", max, 1)):
        if bound is not None:
            x = b.apply(op, x, b.reshape(bound, ()) if isinstance(bound, Node) else bound)
        elif x.dtype.kind == "f":
            # The bound is the largest finite value. Only an infinity is held to it, since float16 travels as float32.
            largest = b.scalar(sign * largest_finite(x.dtype), x.dtype)
            x = b.where(b.apply("equal", x, sign * math.inf), largest, x)
    return x


@lowers("Identity", containers=True, reads_packed=True)
def _identity(b: OnnxBuilder, x: Value) -> Value:
    return x


@lowers("Dropout", static="ratio training_mode", limits="not in training mode with a ratio above 0")
def _dropout(
    b: OnnxBuilder, x: Node, ratio: Static | None = None, training_mode: Static = (), *, seed: int = 0
) -> tuple[Node, Node]:
    if any(b.ints(training_mode)) and (ratio is None or any(b.floats(ratio))):
        b.refuse("dropping elements at random")
    # Before opset 12 the specification is silent on the mask, and ONNX Runtime gives zeros.
    return x, composites.full(b, x.shape, b.opset >= 12, BOOL if b.opset >= 10 else x.dtype)


# Casts


def _to_power_of_two(b: OnnxBuilder, x: Node, saturate: int, round_mode: str) -> Node:
    given = b.apply("absolute", b.cast(x, FLOAT64))
    size = _clip(b, given, 2.0**-127, 2.0**127)
    if not saturate:
        size = b.where(b.apply("equal", size, given), size, b.scalar(math.nan, FLOAT64))
    # The power at or below: a guess from the logarithm, which may be one too high but is then exact.
    guess = b.apply("exp2", b.apply("rint", b.apply("log2", size)))
    lower = b.where(b.apply("less", size, guess), b.apply("multiply", guess, 0.5), guess)
    goes_up = {
        "up": b.apply("less", lower, size),
        "nearest": b.apply("less_equal", b.apply("multiply", lower, 1.5), size),
        "down": b.scalar(False, BOOL),
    }[round_mode]
    return b.cast(b.where(goes_up, b.apply("multiply", lower, 2), lower), FLOAT8_E8M0)


def convert(b: OnnxBuilder, x: Node, dtype: DType, saturate: int, round_mode: str) -> Node:
    """Convert as ONNX's Cast does."""
    if x.dtype is dtype:
        return x
    if dtype is FLOAT8_E8M0:
        return _to_power_of_two(b, x, saturate, round_mode)
    if saturate and dtype in (FLOAT8_E4M3FN, FLOAT8_E5M2):
        return composites.saturating_cast(b, composites.as_floats(b, x), dtype)
    return b.cast(x, dtype)


@lowers("Cast")
def _cast(b: OnnxBuilder, x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    return convert(b, x, dtype_of(to, b.origin), saturate, round_mode)


@lowers("CastLike", unread="like")
def _cast_like(b: OnnxBuilder, x: Node, like: Node, *, saturate: int = 1, round_mode: str = "up") -> Node:
    return convert(b, x, like.dtype, saturate, round_mode)


# Activations


def _below_zero(b: OnnxBuilder, x: Node, instead: Node) -> Node:
    return b.where(b.apply("less", x, 0), instead, x)


@lowers("Relu")
def _relu(b: OnnxBuilder, x: Node) -> Node:
    return b.apply("maximum", x, 0)


@lowers("LeakyRelu", widens=True)
def leaky_relu(b: OnnxBuilder, x: Node, *, alpha: float) -> Node:
    """Return x, scaled by `alpha` below zero."""
    return _below_zero(b, x, b.apply("multiply", x, alpha))


@lowers("PRelu")
def _prelu(b: OnnxBuilder, x: Node, slope: Node) -> Node:
    return _below_zero(b, x, b.apply("multiply", x, slope))


@lowers("Elu", widens=True)
def _elu(b: OnnxBuilder, x: Node, *, alpha: float) -> Node:
    return _below_zero(b, x, b.apply("multiply", b.apply("expm1", x), alpha))


@lowers("Celu", widens=True)
def _celu(b: OnnxBuilder, x: Node, *, alpha: float) -> Node:
    """ONNX's definition by other ops takes the wrong branch for a negative alpha."""
    return _below_zero(b, x, b.apply("multiply", b.apply("expm1", b.apply("divide", x, alpha)), alpha))


@lowers("Selu", widens=True)
def _selu(b: OnnxBuilder, x: Node, *, alpha: float, gamma: float) -> Node:
    return b.apply("multiply", _elu(b, x, alpha=alpha), gamma)


@lowers("ThresholdedRelu", widens=True)
def _thresholded_relu(b: OnnxBuilder, x: Node, *, alpha: float) -> Node:
    return b.where(b.apply("less", alpha, x), x, b.scalar(0, x.dtype))


@lowers("Shrink", widens=True)
def _shrink(b: OnnxBuilder, x: Node, *, bias: float, lambd: float) -> Node:
    x = composites.as_floats(b, x)
    above = b.where(b.apply("less", lambd, x), b.apply("subtract", x, bias), b.scalar(0, x.dtype))
    return b.where(b.apply("less", x, -lambd), b.apply("add", x, bias), above)


@lowers("Softsign", widens=True)
def _softsign(b: OnnxBuilder, x: Node) -> Node:
    return b.apply("divide", x, b.apply("add", b.apply("absolute", x), 1))


@lowers("Sigmoid", widens=True)
def sigmoid(b: OnnxBuilder, x: Node) -> Node:
    """Return the logistic function."""
    return b.apply("divide", 1, b.apply("add", b.apply("exp", b.apply("negative", x)), 1))


@lowers("HardSigmoid", widens=True)
def _hard_sigmoid(b: OnnxBuilder, x: Node, *, alpha: float, beta: float) -> Node:
    return _clip(b, b.apply("add", b.apply("multiply", x, alpha), beta), 0, 1)


@lowers("HardSwish", widens=True)
def _hard_swish(b: OnnxBuilder, x: Node) -> Node:
    return b.apply("multiply", x, _hard_sigmoid(b, x, alpha=1 / 6, beta=0.5))


@lowers("Softplus", widens=True)
def _softplus(b: OnnxBuilder, x: Node) -> Node:
    tail = b.apply("log1p", b.apply("exp", b.apply("negative", b.apply("absolute", x))))
    return b.apply("add", _relu(b, x), tail)


@lowers("Gelu", widens=True)
def gelu(b: OnnxBuilder, x: Node, *, approximate: str) -> Node:
    """Return x times the normal distribution function, or its approximation by tanh."""
    if approximate == "tanh":
        cube = b.apply("multiply", b.apply("multiply", x, x), x)
        inner = b.apply("add", x, b.apply("multiply", cube, 0.044715))
        # (1 + tanh(z)) / 2 is 1 / (1 + exp(-2z)), which does not cancel for negative z.
        power = b.apply("exp", b.apply("multiply", inner, -2 * math.sqrt(2 / math.pi)))
        return b.apply("divide", x, b.apply("add", power, 1))
    if approximate != "none":
        b.refuse(f"approximate={approximate!r}")
    # Likewise, 1 + erf(z) is erfc(-z).
    z = b.apply("multiply", x, -math.sqrt(0.5))
    if x.dtype is FLOAT64:
        tail = b.apply("erfc", z)
    else:
        tail = b.apply("erfc", b.apply("minimum", z, _END_OF_TAIL))
        tail = b.where(b.apply("less", _END_OF_TAIL, z), b.scalar(0, x.dtype), tail)
    return b.apply("multiply", b.apply("multiply", x, 0.5), tail)
