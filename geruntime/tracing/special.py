"""The ufuncs of scipy.special that become generated code. Whoever calls one has imported SciPy; we never do."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from geruntime.graph.builder import Builder
from geruntime.graph.composites import apply
from geruntime.graph.ir import Node
from geruntime.tracing.trace import Trace


def is_special(function: object, name: str) -> bool:
    """Tell whether `function` is what scipy.special calls `name`."""
    return getattr(sys.modules.get("scipy.special"), name, None) is function


def _ndtr(b: Builder, x: Node) -> Node:
    return apply(b, "multiply", b.apply("erfc", apply(b, "multiply", x, -math.sqrt(0.5))), 0.5)


def _expit(b: Builder, x: Node) -> Node:
    return apply(b, "divide", 1, apply(b, "add", b.apply("exp", b.apply("negative", x)), 1))


def _log_expit(b: Builder, x: Node) -> Node:
    bend = b.apply("log1p", b.apply("exp", b.apply("negative", b.apply("absolute", x))))
    return b.apply("subtract", b.where(apply(b, "less", x, 0), x, b.scalar(-0.0, x.dtype)), bend)


def _logit(b: Builder, p: Node) -> Node:
    """Near a half the odds are near 1, and their excess over it keeps the digits."""
    rest = apply(b, "subtract", 1, p)
    excess = b.apply("divide", apply(b, "subtract", b.apply("add", p, p), 1), rest)
    return b.where(
        apply(b, "less", p, 0.3), b.apply("log", b.apply("divide", p, rest)), b.apply("log1p", excess)
    )


def _times_log(logarithm: str, b: Builder, x: Node, y: Node) -> Node:
    is_zero = b.apply("bitwise_and", apply(b, "equal", x, 0), b.apply("equal", y, y))
    return b.where(is_zero, b.scalar(0, x.dtype), b.apply("multiply", x, b.apply(logarithm, y)))


_RULES: dict[str, Callable[..., Node]] = {
    "erf": lambda b, x: b.apply("erf", x),
    "erfc": lambda b, x: b.apply("erfc", x),
    "gammaln": lambda b, x: b.apply("gammaln", x),
    "ndtr": _ndtr,
    "expit": _expit,
    "log_expit": _log_expit,
    "logit": _logit,
    "xlogy": partial(_times_log, "log"),
    "xlog1py": partial(_times_log, "log1p"),
}


def ufunc_rule(ufunc: np.ufunc) -> Callable[..., Node] | None:
    """Return the rule for one of these ufuncs, or None for any other."""
    name = ufunc.__name__
    return partial(_on_reals, _RULES[name]) if name in _RULES and is_special(ufunc, name) else None


def _on_reals(rule: Callable[..., Node], trace: Trace, *operands: Node) -> Node:
    if operands[0].dtype.kind != "f":
        trace.refuse("this call cannot be traced on complex numbers")
    return rule(trace, *operands)
