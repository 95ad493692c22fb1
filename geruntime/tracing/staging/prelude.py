"""Built-in functions that loop, written out so that they can be inlined as a user's own are."""

from collections.abc import Iterable
from typing import Any


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    """`sum`"""
    for item in items:
        start = start + item
    return start


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    """`math.prod`"""
    for item in items:
        start = start * item
    return start


def listed(items: Iterable[Any], /) -> list[Any]:
    """`list`"""
    result = []
    for item in items:
        result.append(item)
    return result


def first(items: Iterable[Any], /) -> Any:
    """`next(iter(items))`"""
    for item in items:
        return item
    raise StopIteration


def gathered(items: Iterable[Any], /, out: Any) -> int:
    """`list`, into an array that has room"""
    count = 0
    for item in items:
        out[count] = item
        count += 1
    return count


def fill_steps(array: Any, steps: range, value: Any, /) -> None:
    """`array[start:stop:step] = value`"""
    for at in steps:
        array[at] = value


def least(items: Iterable[Any], /) -> Any:
    """`min`"""
    best = None
    for item in items:
        if best is None or item < best:
            best = item
    assert best is not None
    return best


def greatest(items: Iterable[Any], /) -> Any:
    """`max`"""
    best = None
    for item in items:
        if best is None or item > best:
            best = item
    assert best is not None
    return best


def some(items: Iterable[Any], /) -> bool:
    """`any`"""
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def every(items: Iterable[Any], /) -> bool:
    """`all`"""
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def common_divisor(a: int, b: int, /) -> int:
    """`math.gcd`"""
    a, b = abs(a), abs(b)
    while b:
        a, b = b, a % b
    return a


def integer_root(n: int, /) -> int:
    """`math.isqrt`"""
    assert n >= 0
    root = int(float(n) ** 0.5) + 1
    while root * root > n:
        root -= 1
    return root


def bit_length(n: int, /) -> int:
    """`int.bit_length`"""
    n, length = abs(n), 0
    while n:
        n, length = n >> 1, length + 1
    return length


def bit_count(n: int, /) -> int:
    """`int.bit_count`"""
    n, count = abs(n), 0
    while n:
        n, count = n & (n - 1), count + 1
    return count


def factorial(n: int, /) -> int:
    """`math.factorial`"""
    assert n >= 0
    result = 1
    for factor in range(2, n + 1):
        result *= factor
    return result


def modular_power(base: int, exponent: int, modulus: int, /) -> int:
    """`pow` of three integers"""
    assert exponent >= 0
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result
