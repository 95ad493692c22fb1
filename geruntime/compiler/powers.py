"""The pass that multiplies out powers with small constant exponents."""

import math

from geruntime.core.dtypes import FLOAT32
from geruntime.graph import composites, table
from geruntime.graph.builder import Builder
from geruntime.graph.composites import apply
from geruntime.graph.ir import Node
from geruntime.graph.op import OPS

# Each factor of a float adds a rounding. Integers have none, and NumPy itself multiplies out complex numbers this far.
MAX_FLOAT_POWER = 8
MAX_WHOLE_POWER = 99

# The square of the largest float32 with a finite cube rounds up, and would carry that cube to infinity. Capped
# here, one ulp lower, it does not, and every larger cube still overflows.
_LARGEST_SAFE_SQUARE = float.fromhex("0x1.428a2ep+85")


def small_powers(b: Builder, node: Node) -> Node | None:
    """Multiply out x**y for a constant y, which for floats is a multiple of a half, and at most 8 in size.

    The result is within |y| + 1 ulp, and no step overflows or vanishes unless the power is that near to doing so.
    """
    if (
        node.op is not OPS["power"]
        or not isinstance((given := node.inputs[1]).op, table.Constant)
        or given.rank
    ):
        return None
    exponent = given.op.value.item()
    if node.dtype.kind != "f":
        is_whole = exponent in range(2, MAX_WHOLE_POWER + 1)
        return _multiplied_out(b, node.inputs[0], int(exponent.real)) if is_whole else None
    if not 0 < abs(exponent) <= MAX_FLOAT_POWER or exponent % 0.5 or exponent == 1:
        return None
    x, (count, half) = composites.widened(b, node.inputs[0]), divmod(int(2 * abs(exponent)), 2)
    roots = []
    if half:  # -0.0 and -inf have no sign here, unlike their roots
        size = b.apply("absolute", x)
        roots, x = [b.apply("absolute", b.apply("sqrt", b.where(b.apply("isinf", x), size, x)))], size
    if exponent > 0:
        power = _product(b, x, count, roots)
    else:  # in two steps, since 1 / x**3 would be 0 for a denormal result
        first = math.ceil(count / 2)
        power = b.scalar(1, x.dtype)
        for factors, rest in ((first, []), (count - first, roots)):
            power = b.apply("divide", power, _product(b, x, factors, rest)) if factors or rest else power
    return b.cast(power, node.dtype)


def _product(b: Builder, x: Node, count: int, roots: list[Node]) -> Node:
    factors = [_multiplied_out(b, x, count), *roots] if count else roots
    return b.apply("multiply", *factors) if len(factors) == 2 else factors[0]


def _multiplied_out(b: Builder, x: Node, exponent: int) -> Node:
    if exponent == 1:
        return x
    square = b.apply("multiply", x, x)
    if exponent == 3 and x.dtype is FLOAT32:
        square = apply(b, "minimum", _LARGEST_SAFE_SQUARE, square)
    even = _multiplied_out(b, square, exponent // 2)
    return b.apply("multiply", x, even) if exponent % 2 else even
