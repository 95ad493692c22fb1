"""Derives the coefficients and constants of the kernels' math functions.

    python tools/fit_polynomials.py > geruntime/kernels/include/coefficients.h

Each fit minimises the largest weighted error by Lawson's iteration: least squares, repeated with more
weight wherever the error was large. Unlike Remez exchange it needs no starting guess for a rational
function, and no care where the weight vanishes. Coefficients are rounded one at a time, lowest power first,
so that those still free make up for the rounding of the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 80

SAMPLES = 160
FIRST_ROUNDS = 30
ROUNDS_AFTER_ROUNDING = 3

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Format:
    """A C floating-point type."""

    name: str
    c_type: str
    bits: int
    digits: int
    suffix: str

    def round(self, value: mp.mpf) -> mp.mpf:
        with mp.workprec(self.bits):
            return +value

    def literal(self, value: mp.mpf) -> str:
        return f"{float(self.round(value)):.{self.digits - 1}e}{self.suffix}"


F32 = Format("f32", "float", bits=24, digits=9, suffix="f")
F64 = Format("f64", "double", bits=53, digits=17, suffix="")


@dataclass(frozen=True)
class Problem:
    """Approximate `target` on an interval; `weight` turns its error into the result's relative error."""

    name: str
    formula: str
    interval: tuple[mp.mpf, mp.mpf]
    target: Function
    weight: Function


def horner(terms: Sequence[mp.mpf], x: mp.mpf) -> mp.mpf:
    """Evaluate a polynomial whose terms are listed from the lowest power up."""
    return mp.polyval(terms[::-1], x)


class Fit:
    """The best P / Q for a problem, with P of `p_terms` terms, Q of `q_terms` and Q(0) = 1; `p0` fixes P(0)."""

    def __init__(
        self, problem: Problem, form: Format, p_terms: int, q_terms: int = 1, *, p0: int | None = None
    ) -> None:
        self.problem, self.form = problem, form
        low, high = problem.interval
        # Chebyshev nodes, which leave out the removable singularities at the ends and in the middle.
        self.xs = [
            low + (high - low) * mp.sinpi((i + 0.5) / mp.mpf(2 * SAMPLES)) ** 2 for i in range(SAMPLES)
        ]
        self.targets = [problem.target(x) for x in self.xs]
        self.weights = [abs(problem.weight(x)) for x in self.xs]
        self.emphasis = [mp.mpf(1)] * SAMPLES
        self.p = [mp.mpf(p0 or 0)] + [mp.mpf(0)] * (p_terms - 1)
        self.q = [mp.mpf(1)] + [mp.mpf(0)] * (q_terms - 1)

        free = [(self.p, power) for power in range(0 if p0 is None else 1, p_terms)]
        free += [(self.q, power) for power in range(1, q_terms)]
        free.sort(key=lambda place: place[1])
        rounds = FIRST_ROUNDS
        while free:
            for _ in range(rounds):
                self._improve(free)
            terms, power = free.pop(0)
            terms[power] = form.round(terms[power])
            rounds = ROUNDS_AFTER_ROUNDING

    def errors(self) -> list[mp.mpf]:
        return [
            weight * (target - horner(self.p, x) / horner(self.q, x))
            for x, target, weight in zip(self.xs, self.targets, self.weights, strict=True)
        ]

    def _improve(self, free: Sequence[tuple[list[mp.mpf], int]]) -> None:
        """Take one least-squares step on P - target * Q, which is linear in the free coefficients."""
        roots = [mp.sqrt(emphasis) for emphasis in self.emphasis]
        scales = [r * w / horner(self.q, x) for r, w, x in zip(roots, self.weights, self.xs, strict=True)]
        residuals = [root * error for root, error in zip(roots, self.errors(), strict=True)]
        columns = [
            [
                scale * x**power * (1 if terms is self.p else -target)
                for scale, x, target in zip(scales, self.xs, self.targets, strict=True)
            ]
            for terms, power in free
        ]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
        steps = mp.lu_solve(gram, mp.matrix([mp.fdot(column, residuals) for column in columns]))
        for (terms, power), step in zip(free, steps, strict=True):
            terms[power] += step

        sizes = [abs(error) for error in self.errors()]
        raised = [emphasis * size for emphasis, size in zip(self.emphasis, sizes, strict=True)]
        largest = max(raised)
        # The floor lets a sample regain its weight when the error's peaks move.
        self.emphasis = [emphasis / largest + mp.mpf("1e-4") for emphasis in raised]

    def __str__(self) -> str:
        low, high = (f"{float(end):.4g}" for end in self.problem.interval)
        error = float(max(map(abs, self.errors())))
        lines = [f"/* {self.problem.formula}; argument in [{low}, {high}], relative error {error:.1e} */"]
        lines.append(array(f"{self.problem.name}_p", self.form, self.p))
        if len(self.q) > 1:
            lines.append(array(f"{self.problem.name}_q", self.form, self.q))
        return "\n".join(lines)


def array(name: str, form: Format, values: Sequence[mp.mpf]) -> str:
    """Write a C array."""
    literals = [form.literal(value) for value in values]
    width = 6 if form is F32 else 4
    rows = ["    " + ", ".join(literals[i : i + width]) + "," for i in range(0, len(literals), width)]
    return "\n".join([f"static const {form.c_type} ge_{name}_{form.name}[] = {{", *rows, "};"])


def split(name: str, meaning: str, value: mp.mpf, form: Format, bits: Sequence[int]) -> str:
    """Write a constant as a sum of ever smaller parts, each with so many significant bits."""
    parts: list[mp.mpf] = []
    for precision in bits:
        rest = value - sum(parts)
        with mp.workprec(precision):
            parts.append(+rest)
    widths = ", ".join(map(str, bits))
    return f"/* {meaning} as a sum of parts with {widths} bits */\n{array(f'{name}_parts', form, parts)}"


def in_root(function: Function) -> Function:
    """Turn a function of x into one of z = x * x."""
    return lambda z: function(mp.sqrt(z))


def odd_quotient(name: str, function: Function, end: float) -> Problem:
    """Pose an odd function on [-end, end] as x times a function of x * x."""
    return Problem(
        name,
        f"{name}(x) = x P(x^2) / Q(x^2)",
        (mp.mpf(0), mp.mpf(end) ** 2),
        in_root(lambda x: function(x) / x),
        in_root(lambda x: x / function(x)),
    )


# The ranges are a little wider than in theory, because the reductions pick their multiple inexactly.
HALF_LN2 = mp.ln2 / 2 * 1.0001
QUARTER_PI = mp.pi / 4 * 1.07
ATANH_END = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * 1.0001

EXP = Problem(
    "exp", "exp(r) = 1 + r P(r)", (-HALF_LN2, HALF_LN2), lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r)
)
EXPM1 = Problem(
    "expm1",
    "expm1(r) = r + r^2 P(r)",
    (-HALF_LN2, HALF_LN2),
    lambda r: (mp.expm1(r) - r) / r**2,
    lambda r: r**2 / mp.expm1(r),
)
LOG = Problem(
    "log",
    "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
    (mp.mpf(0), ATANH_END**2),
    in_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
    in_root(lambda s: s**3 / (2 * mp.atanh(s))),
)
POWER_LOG = Problem(
    "power_log",
    "log((1 + s) / (1 - s)) = 2 s + 2 s^3 / 3 + s^5 P(s^2)",
    (mp.mpf(0), ATANH_END**2),
    in_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
    in_root(lambda s: s**5 / (2 * mp.atanh(s))),
)
SIN = Problem(
    "sin",
    "sin(r) = r + r^3 P(r^2)",
    (mp.mpf(0), QUARTER_PI**2),
    in_root(lambda r: (mp.sin(r) - r) / r**3),
    in_root(lambda r: r**3 / mp.sin(r)),
)
COS = Problem(
    "cos",
    "cos(r) = 1 + r^2 P(r^2)",
    (mp.mpf(0), QUARTER_PI**2),
    in_root(lambda r: (mp.cos(r) - 1) / r**2),
    in_root(lambda r: r**2 / mp.cos(r)),
)
ATAN = Problem(
    "atan",
    "atan(t) = t + t^3 P(t^2)",
    (mp.mpf(0), (mp.tan(mp.pi / 8) * 1.0001) ** 2),
    in_root(lambda t: (mp.atan(t) - t) / t**3),
    in_root(lambda t: t**3 / mp.atan(t)),
)
ASIN = Problem(
    "asin",
    "asin(t) = t + t^3 P(t^2)",
    (mp.mpf(0), mp.mpf(1) / 4),
    in_root(lambda t: (mp.asin(t) - t) / t**3),
    in_root(lambda t: t**3 / mp.asin(t)),
)
LOG_GAMMA = Problem(
    "log_gamma",
    "log(gamma(1 + t)) = t (t - 1) P(t) / Q(t)",
    (mp.mpf(0), mp.mpf(7)),
    lambda t: mp.loggamma(1 + t) / (t * (t - 1)),
    lambda t: t * (t - 1) / mp.loggamma(1 + t),
)
STIRLING = Problem(
    "stirling",
    "log(gamma(x)) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
    (mp.mpf(0), mp.mpf(1) / 64),
    in_root(lambda u: (mp.loggamma(1 / u) + (1 / u - 0.5) * mp.log(u) + 1 / u - mp.log(2 * mp.pi) / 2) / u),
    in_root(lambda u: u / mp.loggamma(1 / u)),
)
LOG_ERFC = Problem(
    "log_erfc",
    "log(erfc(x)) = -2 x / sqrt(pi) + x^2 P(x) / Q(x)",
    (mp.mpf(0), mp.mpf(6)),
    lambda x: (mp.log(mp.erfc(x)) + 2 * x / mp.sqrt(mp.pi)) / x**2,
    lambda x: x**2 * mp.erfc(x) / mp.erf(x),
)


def scaled_erfc(end: float) -> Problem:
    """Pose erfc without its Gaussian factor, up to where it underflows."""

    def scaled(x: mp.mpf) -> mp.mpf:
        return mp.erfc(x) * mp.exp(x**2)

    formula = "erfc(x) = exp(-x^2) P(x) / Q(x)"
    return Problem("erfc", formula, (mp.mpf(0), mp.mpf(end)), scaled, lambda x: 1 / scaled(x))


def header() -> str:
    """Write coefficients.h."""
    sections = [
        "/* Written by tools/fit_polynomials.py; do not edit. The lowest power comes first. */\n"
        "#ifndef GE_COEFFICIENTS_H\n#define GE_COEFFICIENTS_H",
        # The short first parts multiply any exponent exactly, also with no fused multiply-add.
        split("ln2", "log(2)", mp.ln2, F32, (15, 24)),
        split("ln2", "log(2)", mp.ln2, F64, (41, 53)),
        split("log10_2", "log10(2)", mp.log10(2), F32, (15, 24)),
        split("log10_2", "log10(2)", mp.log10(2), F64, (41, 53)),
        split("half_pi", "pi / 2", mp.pi / 2, F32, (24, 24, 24)),
        split("half_pi", "pi / 2", mp.pi / 2, F64, (53, 53, 53)),
        Fit(EXP, F32, 5),
        Fit(EXP, F64, 11),
        Fit(EXPM1, F32, 5),
        Fit(EXPM1, F64, 10),
        Fit(LOG, F32, 3),
        Fit(LOG, F64, 7),
        Fit(SIN, F32, 3),
        Fit(SIN, F64, 6),
        Fit(COS, F32, 4),
        Fit(COS, F64, 7),
        # P(0) = 1 makes tanh(x) exactly x where x is tiny.
        Fit(odd_quotient("tanh", mp.tanh, 7.75), F32, 4, 5, p0=1),
        Fit(odd_quotient("erf", mp.erf, 3.625), F32, 5, 6),
        Fit(LOG_ERFC, F64, 7, 7),
        Fit(scaled_erfc(10.5), F32, 5, 6, p0=1),
        Fit(scaled_erfc(27.5), F64, 10, 11, p0=1),
        split("two_thirds", "2 / 3", mp.mpf(2) / 3, F32, (24, 24)),
        split("two_thirds", "2 / 3", mp.mpf(2) / 3, F64, (53, 53)),
        Fit(POWER_LOG, F32, 3),
        Fit(POWER_LOG, F64, 7),
        Fit(ATAN, F32, 4),
        Fit(ATAN, F64, 11),
        Fit(ASIN, F32, 5),
        Fit(ASIN, F64, 12),
        Fit(LOG_GAMMA, F32, 5, 5),
        Fit(LOG_GAMMA, F64, 9, 10),
        Fit(STIRLING, F32, 2),
        Fit(STIRLING, F64, 6),
        "#endif",
    ]
    return "\n\n".join(map(str, sections))


if __name__ == "__main__":
    print(header())
