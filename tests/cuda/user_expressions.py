"""C expressions that between them use all of <tgmath.h>, each function on floats and on integers."""

import geruntime as ge

UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh erf erfc lgamma
tgamma ceil floor trunc round rint nearbyint lround llround lrint llrint logb ilogb fabs"""
BINARY = "hypot pow atan2 copysign fmax fmin fdim fmod remainder nextafter"
COMPARISONS = "isunordered isgreater isgreaterequal isless islessequal islessgreater"
CONSTANTS = "E LOG2E LOG10E LN2 LN10 PI PI_2 PI_4 1_PI 2_PI 2_SQRTPI SQRT2 SQRT1_2"

EXPRESSIONS = [
    " + ".join(f"{name}(x) + {name}(1)" for name in UNARY.split()),
    " + ".join(f"{name}(x, 2) + {name}(3, 2) + {name}(x, x)" for name in BINARY.split()),
    " + ".join(f"{n} * {name}(x, 0.5) + {name}(x, NAN)" for n, name in enumerate(COMPARISONS.split(), 1)),
    " + ".join(f"{n} * x * M_{name}" for n, name in enumerate(CONSTANTS.split(), 1)),
    "acosh(2) + atanh(0) + acosh(1 + x) + atanh(x) + fma(x, 2, 1) + ldexp(x, 2) + ldexp(3, 2) + scalbn(3, x < 1)",
    "fmin(x, HUGE_VAL) + fmin(x, HUGE_VALF) + fmin(x, INFINITY) + fmin(x, NAN) + (float_t)x + (double_t)x",
    "!isnan(x) + !isinf(x) + !isfinite(x) + !signbit(x) + !isnormal(x) + expf(x) + fmaxf(x, 0)",
]
OPS = [
    ge.register_op(f"tgmath_{number}", c=text, numpy=lambda x: x) for number, text in enumerate(EXPRESSIONS)
]


def all_of_tgmath(x):
    return tuple(op(x) for op in OPS)
