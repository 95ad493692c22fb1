"""The elementwise functions, in the chip's instructions. What has no instruction is decomposed, floats in float32."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from geruntime.core.dtypes import FLOAT32, DType
from geruntime.devices.ascend.steps import Scalar, Value
from geruntime.devices.ascend.vector_unit import Operand, VectorUnit

Rule: TypeAlias = Callable[..., Value]


def _instruction(op: str) -> Rule:
    return lambda v, *operands: v.apply(op, *operands)


def _polynomial(v: VectorUnit, x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    constant, *middle, last = coefficients
    total = v.apply("vmul", x, last)
    for coefficient in reversed(middle):
        total = v.apply("vmul", v.apply("vadd", total, coefficient), x)
    return v.apply("vadd", total, constant)


def _odd_series(v: VectorUnit, x: Value, coefficients: Sequence[float]) -> Value:
    return v.apply("vmul", _polynomial(v, v.apply("vmul", x, x), coefficients), x)


def _negative(v: VectorUnit, x: Value) -> Value:
    return v.apply("vmul", x, -1)


def _with_sign_of(v: VectorUnit, magnitude: Value, x: Value) -> Value:
    return v.select(v.compare("lt", x, 0), _negative(v, magnitude), magnitude)


def _is_below(v: VectorUnit, x: Value, limit: float) -> Value:
    return v.compare("lt", v.apply("vabs", x), limit)


def _is_nan(v: VectorUnit, x: Value) -> Value:
    return v.compare("eq", x, x, holds=False)


def _sign(v: VectorUnit, x: Value) -> Value:
    return v.select(v.compare("lt", 0, x), 1, v.select(v.compare("lt", x, 0), -1, x))


def _skipping_nan(op: str, v: VectorUnit, a: Value, b: Value) -> Value:
    return v.select(_is_nan(v, a), b, v.select(_is_nan(v, b), a, v.apply(op, a, b)))


def _erf(v: VectorUnit, x: Value) -> Value:
    """Its Maclaurin series below 1, and formula 7.1.26 of Abramowitz and Stegun from there."""
    t = v.apply("vdiv", 1, _polynomial(v, v.apply("vabs", x), [1, 0.3275911]))
    tail = _polynomial(v, t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    gaussian = v.apply("vexp", _negative(v, v.apply("vmul", x, x)))
    far = _with_sign_of(v, v.apply("vsub", 1, v.apply("vmul", v.apply("vmul", tail, t), gaussian)), x)
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10)]
    return v.select(_is_below(v, x, 1), _odd_series(v, x, series), far)


def _expm1(v: VectorUnit, x: Value) -> Value:
    near = v.apply("vmul", _polynomial(v, x, [1 / math.factorial(n + 1) for n in range(8)]), x)
    return v.select(_is_below(v, x, 0.5), near, v.apply("vsub", v.apply("vexp", x), 1))


def _tanh(v: VectorUnit, x: Value) -> Value:
    # It is 1 from 9.1 on.
    grown = _expm1(v, v.apply("vmul", v.apply("vmin", v.apply("vmax", x, -10), 10), 2))
    return v.apply("vdiv", grown, v.apply("vadd", grown, 2))


def _log1p(v: VectorUnit, x: Value) -> Value:
    """Scale the logarithm of the rounded sum by what the rounding changed."""
    total = v.apply("vadd", x, 1)
    kept = v.apply("vsub", total, 1)
    scaled = v.apply("vmul", v.apply("vln", total), v.apply("vdiv", x, kept))
    return v.select(v.compare("eq", kept, 0), x, v.select(v.compare("eq", x, math.inf), x, scaled))


# Each but the last has at most eight bits, so its product with a count of half turns up to 32,768 is exact.
_PI_PARTS = (3.140625, 253 / 2**18, 170 / 2**26, math.pi - 3.140625 - 253 / 2**18 - 170 / 2**26)


def _wave(phase: float, v: VectorUnit, x: Value) -> Value:
    """Return sin(x + phase * pi)."""
    turns = v.whole(_polynomial(v, x, [phase, 1 / math.pi]), "rint")
    taken = v.apply("vsub", turns, phase)
    for part in _PI_PARTS:
        x = v.apply("vsub", x, v.apply("vmul", taken, part))
    parity = v.apply("vsub", turns, v.apply("vmul", v.whole(v.apply("vmul", turns, 0.5), "floor"), 2))
    sine = _odd_series(v, x, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    return v.apply("vmul", sine, _polynomial(v, parity, [1, -2]))


def _power(v: VectorUnit, base: Value, exponent: Value) -> Value:
    size = v.apply("vabs", base)
    result: Value = v.apply("vexp", v.apply("vmul", v.apply("vln", size), exponent))
    result = v.select(v.compare("eq", size, 1), 1, v.select(v.compare("eq", exponent, 0), 1, result))

    def if_whole(x: Value, yes: Operand, no: Operand) -> Value:
        return v.select(v.compare("eq", v.whole(x, "floor"), x), yes, no)

    signed = if_whole(v.apply("vmul", exponent, 0.5), result, _negative(v, result))
    no_root = v.select(v.compare("eq", size, math.inf), result, Scalar(math.nan, FLOAT32))
    return v.select(v.compare("lt", base, 0), if_whole(exponent, signed, no_root), result)


def _rounding(mode: str) -> Rule:
    return lambda v, x: v.whole(x, mode)


_ORDERED: dict[str, Rule] = {
    "maximum": _instruction("vmax"),
    "minimum": _instruction("vmin"),
    "absolute": _instruction("vabs"),
    "equal": lambda v, a, b: v.compare("eq", a, b),
    "not_equal": lambda v, a, b: v.compare("eq", a, b, holds=False),
    "less": lambda v, a, b: v.compare("lt", a, b),
    "less_equal": lambda v, a, b: v.compare("le", a, b),
}
_NUMBERS: dict[str, Rule] = _ORDERED | {
    "add": _instruction("vadd"),
    "subtract": _instruction("vsub"),
    "multiply": _instruction("vmul"),
    "negative": _negative,
    "sign": _sign,
}
_TRUTHS: dict[str, Rule] = _ORDERED | {
    **dict.fromkeys(("add", "bitwise_or"), _instruction("vmax")),
    **dict.fromkeys(("multiply", "bitwise_and"), _instruction("vmin")),
    "bitwise_xor": _ORDERED["not_equal"],
    "invert": lambda v, x: v.apply("vsub", 1, x),
}
_INTEGERS: dict[str, Rule] = _NUMBERS | {
    "absolute": lambda v, x: v.apply(
        "vmax", x, _negative(v, x)
    ),  # the lowering for a CPU has no vabs of these
    "bitwise_and": _instruction("vand"),
    "bitwise_or": _instruction("vor"),
    "bitwise_xor": lambda v, a, b: v.apply("vsub", v.apply("vor", a, b), v.apply("vand", a, b)),
    "invert": lambda v, x: v.apply("vadd", _negative(v, x), -1),
}
IN_FLOAT32: dict[str, Rule] = {
    **{mode: _rounding(mode) for mode in ("floor", "ceil", "trunc", "rint")},
    "erf": _erf,
    "tanh": _tanh,
    "expm1": _expm1,
    "log1p": _log1p,
    "power": _power,
    "exp2": lambda v, x: v.apply("vexp", v.apply("vmul", x, math.log(2))),
    "log2": lambda v, x: v.apply("vmul", v.apply("vln", x), 1 / math.log(2)),
    "log10": lambda v, x: v.apply("vmul", v.apply("vln", x), 1 / math.log(10)),
    "sin": partial(_wave, 0),
    "cos": partial(_wave, 0.5),
    "tan": lambda v, x: v.apply("vdiv", _wave(0, v, x), _wave(0.5, v, x)),
    "fused_multiply_add": lambda v, a, b, c: v.apply("vadd", v.apply("vmul", a, b), c),
}
_FLOATS: dict[str, Rule] = (_NUMBERS | IN_FLOAT32) | {
    "divide": _instruction("vdiv"),
    "exp": _instruction("vexp"),
    "log": _instruction("vln"),
    "sqrt": _instruction("vsqrt"),
    "fmax": partial(_skipping_nan, "vmax"),
    "fmin": partial(_skipping_nan, "vmin"),
    "isnan": _is_nan,
    "isinf": lambda v, x: v.compare("eq", v.apply("vabs", x), math.inf),
    "isfinite": lambda v, x: _is_below(v, x, math.inf),
}


def rule_for(name: str, dtype: DType) -> Rule | None:
    """Return what computes a function of operands of `dtype`, given the vector unit and those operands."""
    return {"b": _TRUTHS, "f": _FLOATS}.get(dtype.kind, _INTEGERS).get(name)
